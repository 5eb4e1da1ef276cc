"""Whether there is an NVIDIA GPU, and what would keep ONNX Runtime from using it."""

import contextlib
import ctypes
import importlib
import io
import sys
from dataclasses import dataclass

from nlpaudit.errors import first_line
from nlpaudit.model import libraries

CUDA, TENSORRT = "CUDAExecutionProvider", "TensorrtExecutionProvider"
CARDS = (
    "ONNX Runtime's wheel has kernels for Turing, Ampere, Ada, Hopper and RTX Blackwell cards, and "
    "none for Pascal, V100 or B200."
)
NO_DRIVER = "No NVIDIA GPU was found. Check `nvidia-smi`, and in a container, `--gpus`."
_CUDA_13 = 13_000
_ON_WINDOWS = sys.platform == "win32"
_DRIVER = "nvcuda.dll" if _ON_WINDOWS else "libcuda.so.1"
_CUDA_LIBRARIES = (
    ("cudart64_13.dll", "cublas64_13.dll")
    if _ON_WINDOWS
    else ("libcudart.so.13", "libcublas.so.13", "libcurand.so.10")
)
_TENSORRT_LIBRARY = "nvinfer_10.dll" if _ON_WINDOWS else "libnvinfer.so.10"


@dataclass(frozen=True)
class Card:
    name: str
    cuda: int
    """The newest that its driver runs, as 1000 * major + 10 * minor."""

    def __str__(self) -> str:
        return f"{self.name}, with a driver for CUDA {self.cuda // 1000}.{self.cuda % 1000 // 10}"


def find_card() -> Card | None:
    """The first that this process may use."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    version, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetName(name, len(name), device)
    return Card(name.value.decode(errors="replace"), version.value)


def obstacle(card: Card | None, tensorrt: bool = False) -> str | None:
    """The cause and its fix. The runtime itself would only log it, and go on with the CPU."""
    runtime = libraries.onnxruntime()
    if card is None:
        return NO_DRIVER
    if CUDA not in runtime.get_available_providers():
        return f"This build of ONNX Runtime has no CUDA. {libraries.RUNTIME_REPAIR}"
    if card.cuda < _CUDA_13:
        return f"The GPU is a {card}. CUDA 13 is needed: upgrade the driver to 580 or later."
    with contextlib.redirect_stdout(io.StringIO()):
        runtime.preload_dlls()
    if problem := next(filter(None, map(_unloadable, _CUDA_LIBRARIES)), None):
        return (
            f"CUDA 13's libraries do not load ({problem}). A torch for the CPU or for CUDA 12 does "
            'not bring them. Run `pip install "onnxruntime-gpu[cuda,cudnn]"`.'
        )
    if tensorrt:
        # pip puts its libraries on no path. Importing their package loads them.
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt_libs")
        if problem := _unloadable(_TENSORRT_LIBRARY):
            return f'TensorRT 10 does not load ({problem}). Run `pip install "tensorrt-cu13<11"`.'
    return None


def _unloadable(library: str) -> str | None:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return first_line(error)
    return None
