"""Opens an ONNX Runtime session on the best device, or on the one asked for."""

import contextlib
import ctypes
import io
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.storage.files import cache_folder, file_digest

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TENSORRT = "TensorrtExecutionProvider"
PROVIDERS = {_CPU: "cpu", _CUDA: "cuda", _TENSORRT: "tensorrt"}
TENSORRT_ROWS = 32
"""TensorRT plans for the most rows at the greatest length, so rows are capped."""


def may_use_gpu(device: str) -> bool:
    providers = libraries.onnxruntime().get_available_providers()
    return device != "cpu" and _CUDA in providers and _has_cuda_driver()


def open_session(graph: Path, device: str, threads: int | None, tensorrt: bool) -> Any:
    runtime = libraries.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = libraries.thread_count(threads)
    options.log_severity_level = 4
    # Threads that spin on after a batch take the cores from torch and the tokenizer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = [_CPU]
    # A failed CUDA load is printed, not raised.
    with contextlib.redirect_stdout(io.StringIO()):
        if may_use_gpu(device):
            runtime.preload_dlls()
            # TF32 would move logits by more than fp32 promises.
            providers.insert(0, (_CUDA, {"use_tf32": "0"}))
            if tensorrt:
                providers.insert(0, (_TENSORRT, _tensorrt_options(graph)))
        try:
            # See `unfuse_layer_norms`.
            slower = ["SkipLayerNormFusion"] if providers == [_CPU] else []
            session = runtime.InferenceSession(
                str(graph), options, providers=providers, disabled_optimizers=slower
            )
        except Exception as error:  # The runtime's errors share no other base class.
            raise InputError(
                f"{graph} does not load ({first_line(error)}). Export it again in fp32."
            ) from error
    # Otherwise one failed batch would move the session to the CPU, unannounced.
    session.disable_fallback()
    used = session.get_providers()[0]
    if tensorrt and used != _TENSORRT:
        raise InputError(
            "--tensorrt was asked for, and ONNX Runtime cannot use it. It needs a GPU, CUDA 13, "
            "cuDNN 9 and TensorRT's libraries. Or leave the flag out."
        )
    if device == "cuda" and used == _CPU:
        fix = libraries.runtime_conflict() or "It needs a GPU, CUDA 13 and cuDNN 9."
        raise InputError(
            f"--device cuda was asked for, and ONNX Runtime cannot use CUDA. {fix} "
            "Or use --device cpu."
        )
    return session


def _tensorrt_options(graph: Path) -> dict[str, str]:
    """No shape profiles: fused operators stay on CUDA, and the parts between them would each need
    one. TensorRT learns the ranges from the warm-up."""
    # Its own cache key leaves the weights out.
    weights = sorted(graph.parent.glob("*.onnx*"))
    cache = cache_folder("tensorrt/" + "".join(file_digest(file)[:8] for file in weights))
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache)}


def _has_cuda_driver() -> bool:
    for name in ("libcuda.so.1", "nvcuda.dll"):
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(name).cuInit(0) == 0)
    return False
