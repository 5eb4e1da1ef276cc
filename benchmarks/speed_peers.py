"""Other ways to run a transformers model, each as its own guides advise: text in, logits out."""

from pathlib import Path

import numpy as np
import torch

from nlpaudit.model import libraries
from nlpaudit.model.export.tracing import attempt
from nlpaudit.model.run.gpu import CUDA
from nlpaudit.model.run.openvino_session import multiplies_bf16
from nlpaudit.model.run.session import CPU, open_session

CALIBRATION_ROWS = 150


class _ByName(torch.nn.Module):
    def __init__(self, network, names) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)))[0]


class Peers:
    def __init__(self, name: str, head: str, batch: int, device: torch.device, scratch: Path):
        transformers = libraries.transformers()
        self.load = lambda: getattr(transformers, f"AutoModel{head}").from_pretrained(name).eval()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.batch, self.device, self.graph = batch, device, scratch / f"plain{head}.onnx"
        self.inputs = list(self.tokenizer("a"))
        if "distilbert" in name:
            self.inputs = ["input_ids", "attention_mask"]

    def all(self, calibration):
        self._export()
        engines = {
            "torch, fp32": self._torch(torch.float32),
            "ONNX Runtime, fp32": self._onnx_runtime(),
        }
        if self.device.type == "cuda":
            return engines | {"torch, fp16": self._torch(torch.float16)}
        if multiplies_bf16():
            engines["torch, bf16"] = self._torch(torch.bfloat16)
        return engines | self._openvino(calibration[:CALIBRATION_ROWS])

    def _batches(self, queries):
        """Sorted by length."""
        texts = zip(*(query.texts for query in queries), strict=True)
        rows = self.tokenizer(*map(list, texts), truncation=True, max_length=384)
        order = np.argsort([len(ids) for ids in rows["input_ids"]], kind="stable")
        for start in range(0, len(order), self.batch):
            places = order[start : start + self.batch]
            part = {name: [rows[name][n] for n in places] for name in self.inputs}
            yield places, dict(self.tokenizer.pad(part, return_tensors="np"))

    def _engine(self, forward):
        def run(queries):
            found = [None] * len(queries)
            for places, arrays in self._batches(queries):
                for place, row in zip(places, forward(arrays), strict=True):
                    found[place] = row
            return found

        return run

    def _torch(self, dtype):
        network = self.load().to(self.device, dtype)

        @torch.inference_mode()
        def forward(arrays):
            tensors = {name: torch.from_numpy(own).to(self.device) for name, own in arrays.items()}
            return network(**tensors)[0].float().cpu().numpy()

        return self._engine(forward)

    def _export(self) -> None:
        sample = self.tokenizer(["a b c", "a"], padding=True, return_tensors="pt")
        names = sorted(self.inputs, key=["input_ids", "attention_mask", "token_type_ids"].index)
        with attempt():
            torch.onnx.export(
                _ByName(self.load(), names).eval(),
                tuple(sample[name] for name in names),
                self.graph,
                dynamo=False,
                input_names=names,
                dynamic_axes={name: {0: "rows", 1: "positions"} for name in names},
            )

    def _onnx_runtime(self):
        session = open_session(self.graph, None, CPU if self.device.type == "cpu" else CUDA)
        return self._engine(lambda arrays: session.run(None, arrays)[0])

    def _openvino(self, calibration):
        """Static int8 is NNCF's transformer preset, with the rest in bf16 where the CPU has it."""
        core = libraries.openvino().Core()
        import nncf

        rows = nncf.Dataset([next(self._batches([query]))[1] for query in calibration])
        with attempt():
            plain = core.read_model(self.graph)
            small = nncf.quantize(plain.clone(), rows, model_type=nncf.ModelType.TRANSFORMER)

        def engine(model, **settings):
            compiled = core.compile_model(model, "CPU", settings)
            return self._engine(lambda arrays: compiled(arrays)[0])

        return {
            "OpenVINO, fp32": engine(plain, INFERENCE_PRECISION_HINT="f32"),
            **({"OpenVINO, bf16": engine(plain)} if multiplies_bf16() else {}),
            "OpenVINO, static int8": engine(small),
        }
