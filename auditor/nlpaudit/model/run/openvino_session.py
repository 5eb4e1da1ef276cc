"""Runs an ONNX graph on OpenVINO, behind the few calls of an ONNX Runtime session that we use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries

OPENVINO = "OpenVINO"
INSTALL = "Install the `openvino` extra: pip install '.[openvino]'."
_TYPES = {"i64": "int64", "i32": "int32", "f32": "float", "f16": "float16", "f64": "double"}


@dataclass(frozen=True)
class _Port:
    name: str
    type: str
    shape: list[int | None]


@cache
def _core() -> Any:
    return libraries.openvino().Core()


def multiplies_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoSession:
    def __init__(self, graph: Path, threads: int, callers: int) -> None:
        """Each of the `callers` has its own `threads`."""
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if multiplies_bf16() else "f32",
            "NUM_STREAMS": callers,
            "INFERENCE_NUM_THREADS": callers * threads,
            "ENABLE_HYPER_THREADING": True,
            # A server's other threads, and other processes, need the cores too.
            "ENABLE_CPU_PINNING": False,
            # Its fused attention is a tenth slower on short rows, and no faster on long ones.
            "SNIPPETS_MODE": "DISABLE",
        }
        try:
            self._model = _core().compile_model(str(graph), "CPU", settings)
        except RuntimeError as error:
            raise InputError(
                f"OpenVINO cannot run this model ({first_line(error)}). Use --precision fp32 or "
                "int8."
            ) from error
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(callers):
            self._idle.put(self._model.create_infer_request())

    def get_providers(self) -> list[str]:
        return [OPENVINO]

    def get_inputs(self) -> list[_Port]:
        return [own for port in self._model.inputs for own in _ports(port)[:1]]

    def get_outputs(self) -> list[_Port]:
        return [own for port in self._model.outputs for own in _ports(port)]

    def run(self, names: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        request = self._idle.get()
        try:
            results = request.infer(feed)
            return [results[name] for name in names]
        finally:
            self._idle.put(request)


def _ports(port: Any) -> list[_Port]:
    """A port also has the names of the tensors that were merged into it. Its own is shortest."""
    kind = f"tensor({_TYPES.get(port.element_type.get_type_name())})"
    shape = [size.get_length() if size.is_static else None for size in port.partial_shape]
    return [_Port(name, kind, shape) for name in sorted(port.names, key=len)]
