"""This module runs an ONNX graph on OpenVINO, behind the interface of an ONNX Runtime session."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries

OPENVINO = "OpenVINO"
INSTALL_OPENVINO = "Install the `openvino` extra: pip install '.[openvino]'."
_TYPES = {"i64": "int64", "i32": "int32", "f32": "float", "f16": "float16", "f64": "double"}
"""This maps OpenVINO's names for element types to ONNX Runtime's."""


@dataclass(frozen=True)
class _Port:
    """This describes an input or an output as ONNX Runtime would. A dynamic axis is None."""

    name: str
    type: str
    shape: list[int | None]


@cache
def _core() -> Any:
    return libraries.openvino().Core()


def multiplies_bf16() -> bool:
    """Say whether OpenVINO is installed, and finds instructions for bf16 on this CPU."""
    if not libraries.version("openvino"):
        return False
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoSession:
    """This offers the few methods of an ONNX Runtime session that `OnnxEngine` calls."""

    def __init__(self, graph: Path, threads: int, callers: int) -> None:
        """Compile the graph, so that `callers` can run it at once, each on `threads` threads."""
        precision = "bf16" if multiplies_bf16() else "f32"
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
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
        # A request runs one batch at a time, so each caller borrows one from this queue.
        self._idle_requests: SimpleQueue[Any] = SimpleQueue()
        for _ in range(callers):
            self._idle_requests.put(self._model.create_infer_request())

    def get_providers(self) -> list[str]:
        return [OPENVINO]

    def get_inputs(self) -> list[_Port]:
        """Describe each input once, under its original name."""
        return [alias for port in self._model.inputs for alias in _aliases(port)[:1]]

    def get_outputs(self) -> list[_Port]:
        """Describe each output under every name that it has."""
        return [alias for port in self._model.outputs for alias in _aliases(port)]

    def run(self, names: Sequence[str], feed: Mapping[str, Any]) -> list[Any]:
        request = self._idle_requests.get()
        try:
            results = request.infer(feed)
            return [results[name] for name in names]
        finally:
            self._idle_requests.put(request)


def _aliases(port: Any) -> list[_Port]:
    """Describe a port under each of its names, with the shortest first, which is its original.

    A port also has the names of the tensors that OpenVINO merged into it.
    """
    element_type = _TYPES.get(port.element_type.get_type_name())
    shape: list[int | None] = []
    for axis in port.partial_shape:
        if axis.is_static:
            shape.append(axis.get_length())
        else:
            shape.append(None)
    return [_Port(name, f"tensor({element_type})", shape) for name in sorted(port.names, key=len)]
