"""Text in, answers out. The engines take turns, so that drift hits them alike."""

import time
from dataclasses import replace

import numpy as np
import onnx
import torch

from nlpaudit import ModelSettings, Progress
from nlpaudit.model import libraries
from nlpaudit.model.export.graph_builder import Builder
from nlpaudit.model.export.static_int8 import quantise
from nlpaudit.model.fastest import changed, offered
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.openvino_session import OpenVinoSession, multiplies_bf16
from nlpaudit.model.run.session import open_session
from speed_material import Material, Workload
from speed_peers import Peers

TURNS, FP32_TURNS = 4, 2
"""Each engine's best turn counts. A shared host slows the matrix units for seconds at a time."""


def sentences(material: Material) -> None:
    work = material.workloads["sentences"]
    pipeline = libraries.transformers().pipeline(
        "text-classification", work.model, device=material.device
    )
    others = {"pipeline, fp32": lambda batch: pipeline([q.text for q in batch], batch_size=32)}
    found = _race(work, material, others)
    exact = np.argmax(found["torch, fp32"], axis=1)
    for name in found.keys() - others.keys():
        if not name.startswith("nlpaudit"):
            print(f"  {name} changes {sum(np.argmax(found[name], axis=1) != exact)} labels")
    ours = [np.argmax([*answer.scores.values()]) for answer in found["nlpaudit fp32"]]
    print(f"  nlpaudit fp32 changes {sum(ours != exact)} of torch's {len(exact)}")


def questions(material: Material) -> None:
    """The peers stop at the logits of one window. Ours reads all windows, and ranks the spans."""
    _race(material.workloads["qa"], material, {})


def embeddings(material: Material) -> None:
    from sentence_transformers import SentenceTransformer

    work = material.workloads["embeddings"]
    theirs = SentenceTransformer(work.model, device=material.device.type)
    others = {"sentence-transformers, fp32": lambda batch: theirs.encode([q.text for q in batch])}
    _race(work, material, others)


def reranking(material: Material) -> None:
    from sentence_transformers import CrossEncoder

    work = material.workloads["reranking"]
    theirs = CrossEncoder(work.model, device=material.device.type)
    others = {"sentence-transformers, fp32": lambda batch: theirs.predict([q.texts for q in batch])}
    _race(work, material, others)


def _race(work: Workload, material: Material, others):
    """`fastest` is chosen, and the peers are calibrated, on other rows than are timed."""
    device, queries = material.device, work.queries
    peers = Peers(work.model, work.head, work.batch, device, material.scratch)
    engines = others | peers.all(work.others)
    settings = ModelSettings(work.model, task=work.task, device=device.type, precision="fastest")
    chosen = load_model(settings, None, Progress(), sample=work.others).precision
    for precision in ("fp32", *offered(device.type == "cuda")):
        model = load_model(replace(settings, precision=precision), None, Progress()).model
        engines[f"nlpaudit {precision}"] = model
    rates, found = {name: [] for name in engines}, {}
    for engine in engines.values():
        engine(queries[: len(queries) // 8])
    for turn in range(TURNS):
        for name, engine in engines.items():
            if turn < FP32_TURNS or not name.endswith("fp32"):
                start = time.perf_counter()
                found[name] = engine(queries)
                rates[name].append(len(queries) / (time.perf_counter() - start))
    rate = {name: max(own) for name, own in rates.items()}
    for name, own in rates.items():
        ours = name.startswith("nlpaudit")
        flips = ours and changed(model.task, found["nlpaudit fp32"], found[name]).value
        print(
            f"  {name}: {rate[name]:.1f} a second {np.round(own, 1)}", f"{flips:.2%} changed" * ours
        )
    theirs = [name for name in rate if not name.startswith("nlpaudit")]
    for ours, names in ((chosen, theirs), ("fp32", [n for n in theirs if n.endswith("fp32")])):
        best = max(names, key=rate.get)
        ratio = rate[f"nlpaudit {ours}"] / rate[best]
        print(f"  {'fastest is ' * (names is theirs)}{ours}: {ratio:.2f} times {best}", flush=True)
    return found


def limits(material: Material) -> None:
    """The best rate that any library at hand reaches on one feed-forward product."""
    device = material.device
    rows = 16_384 if device.type == "cuda" else 2048
    states, weight = torch.randn(rows, 768, device=device), torch.randn(768, 3072, device=device)
    products = {
        (name, "torch"): lambda a=states.to(kind), b=weight.to(kind): float((a @ b)[0, 0])  # noqa: B008
        for name, kind in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    }
    if device.type == "cpu":
        states, weight = states.numpy(), weight.numpy()
        products["fp32", "NumPy"] = lambda: states @ weight
        if not multiplies_bf16():
            del products["bf16", "torch"]
        for precision in ("bf16", "int8")[not multiplies_bf16() :]:
            graph = _product(states, weight, precision == "int8", material.scratch)
            sessions = {"OpenVINO": OpenVinoSession(graph, libraries.thread_count(None), 1)}
            sessions |= {"ONNX Runtime": open_session(graph, None)} if precision == "int8" else {}
            for name, session in sessions.items():
                products[precision, name] = lambda s=session: s.run(["y"], {"x": states})
    best = dict.fromkeys(sorted(products), 0.0)
    for name, product in [*products.items()] * 30:
        start = time.perf_counter()
        product()
        best[name] = max(best[name], 2 * rows * 768 * 3072 / (time.perf_counter() - start))
    for (precision, library), rate in best.items():
        print(f"  {precision}, {library}: {rate / 1e9:.0f} billion operations a second")


def _product(states, weight, int8: bool, scratch):
    builder = Builder("product")
    builder.op("MatMul", "x", weight, output="y")
    ports = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [len(states), width])]
        for name, width in zip("xy", weight.shape, strict=True)
    ]
    graph = onnx.helper.make_graph(builder.nodes, "product", *ports, builder.constants)
    if int8:
        quantise(graph, lambda _: {"x": (states.min(axis=0), states.max(axis=0))})
    opsets = [onnx.helper.make_opsetid("", 17)]
    path = scratch / f"product{int8}.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
    return path
