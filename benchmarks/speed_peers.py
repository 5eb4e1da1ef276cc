"""Other ways to run a transformers model, each as its own guide advises.

A peer takes the place of our engine and nothing else. So it gets the same tokens and windows as
ours, and the same task decodes its outputs. The exceptions are the libraries that take text.
"""

import os
import queue
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch

import speed_llama
from nlpaudit.model import libraries
from nlpaudit.model.export.tracing import attempt
from nlpaudit.model.run.engine import GPU_TOKEN_BUDGET, Engine, Forward, pad
from nlpaudit.model.run.gpu import CUDA
from nlpaudit.model.run.openvino_session import multiplies_bf16
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.model.run.session import CPU, open_session
from speed_material import Material, Workload

CALIBRATION_ROWS = 300
"""This is NNCF's default."""
CPU_TOKEN_BUDGETS = (512, 1024, 2048)
"""A peer is timed with batches of each of these sizes, and its best turn counts."""


class Skipped(Exception):
    """A peer cannot take part. The message says why."""


class PeerEngine(Engine):
    """`forward` turns a batch into logits, and `at_once` threads may call it together."""

    description = "a peer"

    def __init__(self, forward, at_once: int, token_budgets) -> None:
        self.forward = forward
        self.at_once = at_once
        self.token_budgets = token_budgets
        self.token_budget = token_budgets[0]

    def lanes(self, tokens):
        return self, self.at_once

    def run(self, batch):
        return Forward(self.forward(batch), None)


class _Logits(torch.nn.Module):
    """This gives a network's outputs the shape that our task decodes, and pools an embedding."""

    def __init__(self, network, task: str) -> None:
        super().__init__()
        self.network = network
        self.task = task

    def forward(self, input_ids, attention_mask, token_type_ids=None):
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        outputs = self.network(input_ids=input_ids, attention_mask=attention_mask, **types)
        if self.task == "qa":
            return torch.stack([outputs.start_logits, outputs.end_logits], dim=-1).float()
        if self.task == "embedding":
            total = (outputs.last_hidden_state.float() * attention_mask[..., None]).sum(dim=1)
            return torch.nn.functional.normalize(total, dim=1)
        return outputs.logits.float()


class Peers:
    """This opens the peers for one workload. Their conversions are kept in `folder`."""

    def __init__(
        self, work: Workload, ours: NetworkModel, material: Material, folder: Path, stack: ExitStack
    ) -> None:
        self.work = work
        self.ours = ours
        self.device = material.device
        self.folder = folder
        self.stack = stack
        self.threads = libraries.thread_count(None)
        self.config = libraries.transformers().AutoConfig.from_pretrained(work.model)
        self.is_distilbert = self.config.model_type == "distilbert"
        self.inputs = ["input_ids", "attention_mask"]
        if not self.is_distilbert:
            self.inputs.append("token_type_ids")

    def openers(self) -> dict[str, Callable]:
        """Give a function for each peer, which opens it or raises `Skipped`."""
        openers = {
            "torch, fp32": partial(self._torch, torch.float32),
            "ONNX Runtime, fp32": self._onnx_runtime,
        }
        if self.work.task == "sentence":
            openers["pipeline, fp32"] = self._pipeline
        elif self.work.task != "qa":
            openers["sentence-transformers, fp32"] = self._sentence_transformers
        if self.device.type == "cuda":
            return openers | {"torch, fp16": partial(self._torch, torch.float16)}
        zen_precision = "bf16" if multiplies_bf16() else "fp32"
        return openers | {
            "torch, bf16": partial(self._torch, torch.bfloat16),
            "ONNX Runtime, int8": self._onnx_runtime_int8,
            "OpenVINO, fp32": partial(self._openvino, "f32"),
            "OpenVINO, bf16": partial(self._openvino, "bf16"),
            "OpenVINO, static int8": self._openvino_int8,
            "CTranslate2, int8": self._ctranslate2,
            "llama.cpp, f16": partial(self._llama, "f16"),
            "llama.cpp, Q8_0": partial(self._llama, "Q8_0"),
            # It comes last, as its import makes its native symbols global.
            f"zentorch, {zen_precision}": partial(self._zentorch, zen_precision),
        }

    def _model(self, forward, at_once: int = 1) -> NetworkModel:
        budgets = (GPU_TOKEN_BUDGET,) if self.device.type == "cuda" else CPU_TOKEN_BUDGETS
        engine = PeerEngine(forward, at_once, budgets)
        return NetworkModel(self.ours.task, self.ours.tokenizer, engine)

    def _arrays(self, batch):
        return {name: batch.named()[name] for name in self.inputs}

    def _network(self, attention: str = "sdpa"):
        loader = getattr(libraries.transformers(), f"AutoModel{self.work.head}")
        return loader.from_pretrained(self.work.model, attn_implementation=attention).eval()

    def _converted(self, package: str, name: str, convert: Callable[[Path], object]) -> Path:
        """Give the file or folder that `convert` writes, once for each version of the package."""
        path = self.folder / f"{package}-{libraries.version(package)}" / name
        if not path.exists():
            unfinished = self.folder / f"unfinished-{name}"
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            with attempt():
                convert(unfinished / name)
            path.parent.mkdir(exist_ok=True)
            # A conversion may write several files, and the one that we look for moves last.
            for file in sorted(unfinished.iterdir(), key=lambda file: file.name == name):
                file.replace(path.parent / file.name)
            unfinished.rmdir()
        return path

    def _decoded(self, queries, logits):
        decode = self.ours.task.decode
        return [decode(query, (), [row]) for query, row in zip(queries, logits, strict=True)]

    def _pipeline(self):
        pipeline = libraries.transformers().pipeline(
            "text-classification", self.work.model, device=self.device
        )
        columns = pipeline.model.config.label2id

        def answer(queries):
            texts = [query.text for query in queries]
            replies = pipeline(texts, batch_size=32, top_k=None, function_to_apply="none")
            logits = np.zeros((len(texts), len(columns)), np.float32)
            for row, reply in zip(logits, replies, strict=True):
                for entry in reply:
                    row[columns[entry["label"]]] = entry["score"]
            return self._decoded(queries, logits)

        return answer

    def _sentence_transformers(self):
        _require("sentence-transformers")
        from sentence_transformers import CrossEncoder, SentenceTransformer

        if self.work.task == "embedding":
            embedder = SentenceTransformer(self.work.model, device=self.device.type)
            return lambda queries: self._decoded(
                queries, embedder.encode([query.text for query in queries])
            )
        reranker = CrossEncoder(
            self.work.model, device=self.device.type, activation_fn=torch.nn.Identity()
        )
        return lambda queries: self._decoded(
            queries, reranker.predict([query.texts for query in queries])[:, None]
        )

    def _torch(self, dtype):
        if dtype == torch.bfloat16:
            _require_bf16()
        return self._on_torch(_Logits(self._network().to(self.device, dtype), self.work.task))

    def _on_torch(self, network):
        @torch.no_grad()
        def forward(batch):
            arrays = self._arrays(batch).values()
            return network(*(torch.from_numpy(a).to(self.device) for a in arrays)).cpu().numpy()

        return self._model(forward)

    def _zentorch(self, precision: str):
        """The settings are those that AMD's guide gives for the throughput of NLP models."""
        _require("zentorch")
        os.environ.setdefault("ZENDNNL_MATMUL_ALGO", "5")
        try:
            import zentorch  # noqa: F401
        except ImportError as error:
            raise Skipped(f"it does not load ({error})") from error
        torch._inductor.config.freezing = True
        # Otherwise the graphs of earlier workloads would count against the limit on recompiling.
        torch.compiler.reset()
        dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        network = _Logits(self._network().to(dtype), self.work.task).eval()
        compiled = torch.compile(network, backend="zentorch", dynamic=True)

        def forward(*tensors):
            # A batch of one row would need a compilation of its own, which takes many seconds.
            return (network if len(tensors[0]) == 1 else compiled)(*tensors)

        return self._on_torch(forward)

    def _export(self, attention: str, path: Path) -> None:
        tokenizer = libraries.transformers().AutoTokenizer.from_pretrained(self.work.model)
        sample = tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
        torch.onnx.export(
            _Logits(self._network(attention), self.work.task).eval(),
            tuple(sample[name] for name in self.inputs),
            path,
            dynamo=False,
            input_names=self.inputs,
            dynamic_axes={name: {0: "rows", 1: "positions"} for name in self.inputs},
        )

    def _plain_graph(self) -> Path:
        return self._converted("torch", "plain.onnx", partial(self._export, "sdpa"))

    def _fused_graph(self) -> Path:
        """ONNX Runtime's optimiser for transformers fuses attention only in its eager form."""

        def fuse(path):
            libraries.onnxruntime()
            from onnxruntime.transformers.optimizer import optimize_model

            self._export("eager", path)
            sizes = self.config.num_attention_heads, self.config.hidden_size
            optimize_model(str(path), "bert", *sizes, opt_level=0).save_model_to_file(str(path))

        return self._converted("onnxruntime-gpu", "fused.onnx", fuse)

    def _onnx_runtime(self, graph: Path | None = None):
        provider = CPU if self.device.type == "cpu" else CUDA
        session = open_session(graph or self._fused_graph(), None, provider)
        return self._model(lambda batch: session.run(None, self._arrays(batch))[0])

    def _onnx_runtime_int8(self):
        """Its guide advises dynamic int8 for transformers, with 7-bit weights if there is no VNNI.

        Every CPU with bf16 instructions has VNNI too.
        """
        weight_bits = 8 if multiplies_bf16() else 7

        def quantise(path):
            libraries.onnxruntime()
            from onnxruntime.quantization import quantize_dynamic

            quantize_dynamic(
                self._fused_graph(),
                path,
                per_channel=True,
                reduce_range=weight_bits == 7,
                extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
            )

        graph = self._converted("onnxruntime-gpu", f"fused-{weight_bits}-bits.onnx", quantise)
        return self._onnx_runtime(graph)

    def _openvino(self, precision: str, graph: Path | None = None):
        """It runs as many requests at once as its hint for throughput asks for."""
        _require("openvino")
        if precision == "bf16":
            _require_bf16()
        settings = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": precision}
        core = libraries.openvino().Core()
        compiled = core.compile_model(graph or self._plain_graph(), "CPU", settings)
        at_once = compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        idle_requests = queue.SimpleQueue()
        for _ in range(at_once):
            idle_requests.put(compiled.create_infer_request())

        def forward(batch):
            request = idle_requests.get()
            try:
                request.start_async(self._arrays(batch))
                request.wait()
                return request.get_output_tensor(0).data.copy()
            finally:
                idle_requests.put(request)

        return self._model(forward, at_once)

    def _openvino_int8(self):
        """This is NNCF's transformer preset, with the rest in bf16 where the CPU has it."""
        _require("openvino", "nncf")

        def quantise(path):
            openvino = libraries.openvino()
            # This switches NNCF's telemetry off.
            os.environ["NNCF_CI"] = "1"
            import nncf

            task, tokenizer = self.ours.task, self.ours.tokenizer
            queries = self.work.others[:CALIBRATION_ROWS]
            batches = [pad(task.encode(tokenizer, query), tokenizer.pad_id) for query in queries]
            rows = nncf.Dataset(batches, self._arrays)
            plain = openvino.Core().read_model(self._plain_graph())
            small = nncf.quantize(plain, rows, model_type=nncf.ModelType.TRANSFORMER)
            openvino.save_model(small, path, compress_to_fp16=False)

        graph = self._converted("nncf", f"int8-{self.work.others_digest}.xml", quantise)
        return self._openvino("bf16" if multiplies_bf16() else "f32", graph)

    def _ctranslate2(self):
        """Its guide advises one batch on each core. It runs the encoder, and leaves us the head."""
        _require("ctranslate2")
        import ctranslate2

        converter = ctranslate2.converters.TransformersConverter(self.work.model)
        folder = self._converted(
            "ctranslate2", "int8", lambda path: converter.convert(str(path), quantization="int8")
        )
        encoder = ctranslate2.Encoder(
            str(folder), compute_type="int8", inter_threads=self.threads, intra_threads=1
        )
        head = {
            name: (layer.weight.detach().numpy().T.copy(), layer.bias.detach().numpy().copy())
            for name, layer in self._network().named_children()
            if isinstance(layer, torch.nn.Linear)
        }

        def linear(name, values):
            weight, bias = head[name]
            return values @ weight + bias

        def forward(batch):
            ids = [list(row.ids) for row in batch.windows]
            types = None if self.is_distilbert else [list(row.type_ids) for row in batch.windows]
            outputs = encoder.forward_batch(ids, token_type_ids=types)
            states = np.asarray(outputs.last_hidden_state)
            if self.work.task == "qa":
                return linear("qa_outputs", states)
            if self.work.task == "embedding":
                total = states.sum(axis=1, where=batch.mask[..., None] == 1)
                return total / np.linalg.norm(total, axis=1, keepdims=True)
            if self.is_distilbert:
                return linear("classifier", np.maximum(linear("pre_classifier", states[:, 0]), 0))
            return linear("classifier", np.asarray(outputs.pooler_output))

        return self._model(forward, self.threads)

    def _llama(self, precision: str):
        if self.work.task != "embedding":
            raise Skipped(speed_llama.WHY_NOT[self.work.task])
        _require("gguf")
        if not shutil.which("llama-server"):
            raise Skipped("llama-server is not on the PATH")
        path = self._converted(
            "gguf",
            f"{precision}.gguf",
            partial(speed_llama.convert, self.work.model, precision),
        )
        return self._model(self.stack.enter_context(speed_llama.serving(path, self.threads)))


def _require(*packages: str) -> None:
    for package in packages:
        if not libraries.version(package):
            raise Skipped(f"{package} is not installed")


def _require_bf16() -> None:
    if not multiplies_bf16():
        raise Skipped("this CPU has no bf16 instructions")
