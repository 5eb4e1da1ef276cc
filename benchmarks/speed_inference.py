"""Text in, answers out. The engines take turns, so that drift hits them alike."""

import statistics
import time

import numpy as np
import torch

from nlpaudit import ModelSettings, Progress
from nlpaudit.model import libraries
from nlpaudit.model.export import attempt
from nlpaudit.model.loader import load_model
from nlpaudit.model.session import open_session
from nlpaudit.report.rate import Rate
from speed_material import Material

BATCH, TURNS = 32, 2


def sentences(material: Material) -> None:
    queries, name = material.sentences, material.classifier
    pipeline = libraries.transformers().pipeline(
        "text-classification", name, device=material.device
    )
    small = "fp16" if material.device.type == "cuda" else "int8"
    engines = {
        "pipeline": lambda batch: [
            reply["label"] for reply in pipeline([q.text for q in batch], batch_size=BATCH)
        ],
        "torch, with features": _torch_features(pipeline.model, pipeline.tokenizer),
        "plain ONNX Runtime": _plain_onnx(pipeline.model, pipeline.tokenizer, material),
        "nlpaudit fp32": _ours(name, material),
        "nlpaudit fp32, with features": _ours(name, material, features=True),
        f"nlpaudit {small}": _ours(name, material, precision=small),
    }
    limit = _multiply_limit(material.device)
    rates = _race(engines, queries)
    limit = max(limit, _multiply_limit(material.device))
    tokens = statistics.fmean(map(len, pipeline.tokenizer([q.text for q in queries]).input_ids))
    *lower, last = _layer_weights(pipeline.model)
    whole, needed = (2 * tokens * weights for weights in (sum(lower) + last, sum(lower)))
    print(f"  matrix multiply: {limit / 1e9:.0f} GFLOP/s, or {limit / whole:.0f} queries a second")
    print(f"  for the whole network, and {limit / needed:.0f} without its last layer")
    for engine, work in (("nlpaudit fp32", needed), ("nlpaudit fp32, with features", whole)):
        print(f"  {engine} does its own work at {rates[engine] * work / limit:.0%} of that limit")


def questions(material: Material) -> None:
    """The peer only takes the best start and end. Ours also ranks the best spans."""
    transformers, name = libraries.transformers(), material.reader
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    network = transformers.AutoModelForQuestionAnswering.from_pretrained(name).to(material.device)

    @torch.inference_mode()
    def batched(queries):
        for batch in _batches(queries):
            texts = [query.text for query in batch], [query.pair for query in batch]
            inputs = tokenizer(
                *texts, padding=True, truncation="only_second", max_length=384, return_tensors="pt"
            )
            output = network(**inputs.to(material.device))
            output.start_logits.argmax(1).tolist(), output.end_logits.argmax(1).tolist()

    small = "fp16" if material.device.type == "cuda" else "int8"
    engines = {"batched torch": batched, "nlpaudit fp32": _ours(name, material)}
    _race(
        engines | {f"nlpaudit {small}": _ours(name, material, precision=small)}, material.questions
    )


def _race(engines, queries):
    rates, answers = {name: [] for name in engines}, {}
    for engine in engines.values():
        engine(queries[: len(queries) // 8])
    for _ in range(TURNS):
        for name, engine in engines.items():
            start = time.perf_counter()
            answers[name] = engine(queries)
            rates[name].append(len(queries) / (time.perf_counter() - start))
    means = {name: statistics.fmean(own) for name, own in rates.items()}
    reference = next(own for own in answers.values() if own)
    for name, own in rates.items():
        pairs = zip(reference, answers[name] or reference, strict=True)
        flips = Rate.of([float(one != other) for one, other in pairs])
        turns, ratio = (
            ", ".join(f"{rate:.1f}" for rate in own),
            means[name] / next(iter(means.values())),
        )
        print(f"  {name}: {means[name]:.1f} a second ({turns}), {ratio:.2f}x; {flips} differ")
    return means


def _ours(name, material, features=False, precision="fp32"):
    settings = ModelSettings(name, device=material.device.type, precision=precision)
    model = load_model(settings, None, Progress(), features).model
    return lambda batch: [
        getattr(answer, "answer", None) or answer.label for answer in model(batch)
    ]


def _torch_features(network, tokenizer):
    """What the detector needs: logits, and the last layer's first position and mean."""

    @torch.inference_mode()
    def run(queries):
        labels = []
        for batch in _batches(queries):
            inputs = tokenizer([q.text for q in batch], padding=True, return_tensors="pt")
            output = network(**inputs.to(network.device), output_hidden_states=True)
            states, mask = output.hidden_states[-1], inputs.attention_mask[..., None]
            torch.cat([states[:, 0], (states * mask).sum(1) / mask.sum(1)], 1).cpu()
            labels += [network.config.id2label[n] for n in output.logits.argmax(1).tolist()]
        return labels

    return run


def _plain_onnx(network, tokenizer, material):
    """An export as the guides make it, run on batches in the file's order."""
    graph, names = material.scratch / "plain.onnx", ["input_ids", "attention_mask"]
    sample = tokenizer(["a b c", "a"], padding=True, return_tensors="pt").to(network.device)
    with attempt():
        torch.onnx.export(
            network,
            tuple(sample[name] for name in names),
            graph,
            dynamo=False,
            input_names=names,
            dynamic_axes={name: {0: "rows", 1: "positions"} for name in names},
        )
    network.eval()
    session = open_session(graph, material.device.type, None, False)

    def run(queries):
        labels = []
        for batch in _batches(queries):
            inputs = tokenizer([query.text for query in batch], padding=True, return_tensors="np")
            (logits,) = session.run(None, {name: inputs[name].astype(np.int64) for name in names})
            labels += [network.config.id2label[int(n)] for n in logits.argmax(1)]
        return labels

    return run


def _batches(queries):
    return (queries[start : start + BATCH] for start in range(0, len(queries), BATCH))


def _layer_weights(network):
    layers = next(m for m in network.modules() if isinstance(m, torch.nn.ModuleList))
    return [sum(p.numel() for p in layer.parameters() if p.ndim == 2) for layer in layers]


def _multiply_limit(device):
    """The best fp32 rate that torch or NumPy reaches on large matrices."""
    size = 8192 if device.type == "cuda" else 1536
    matrix = torch.randn(size, size, device=device)
    best = 0.0
    for own in [matrix] if device.type == "cuda" else [matrix, matrix.numpy()]:
        for _ in range(10):
            start = time.perf_counter()
            float((own @ own)[0, 0])
            best = max(best, 2 * size**3 / (time.perf_counter() - start))
    return best
