"""This module finds an NVIDIA GPU, and explains what would keep ONNX Runtime from using it."""

import contextlib
import ctypes
import importlib
import io
import sys
from dataclasses import dataclass

from nlpaudit.errors import first_line
from nlpaudit.model import libraries

CUDA = "CUDAExecutionProvider"
TENSORRT = "TensorrtExecutionProvider"
SUPPORTED_CARDS = (
    "ONNX Runtime's wheel has kernels for Turing, Ampere, Ada, Hopper and RTX Blackwell cards, and "
    "none for Pascal, V100 or B200."
)
NO_DRIVER = "No NVIDIA GPU was found. Check `nvidia-smi`, and in a container, `--gpus`."
_CUDA_13 = 13_000
"""The runtime's GPU wheel is built for CUDA 13, which a driver reports as this number."""

_CUDA_LIBRARIES: tuple[str, ...]
if sys.platform == "win32":
    _DRIVER_LIBRARY = "nvcuda.dll"
    _CUDA_LIBRARIES = ("cudart64_13.dll", "cublas64_13.dll")
    _TENSORRT_LIBRARY = "nvinfer_10.dll"
else:
    _DRIVER_LIBRARY = "libcuda.so.1"
    _CUDA_LIBRARIES = ("libcudart.so.13", "libcublas.so.13", "libcurand.so.10")
    _TENSORRT_LIBRARY = "libnvinfer.so.10"


@dataclass(frozen=True)
class Card:
    """This is a GPU, as its driver describes it."""

    name: str
    cuda: int
    """This is the newest version of CUDA that the driver runs, as 1000 * major + 10 * minor."""
    memory: int
    """This is all of the card's memory in bytes, whether it is free or not."""

    def __str__(self) -> str:
        major = self.cuda // 1000
        minor = self.cuda % 1000 // 10
        return f"{self.name}, with a driver for CUDA {major}.{minor}"


def find_card() -> Card | None:
    """Return the first GPU that this process may use, by asking NVIDIA's driver."""
    try:
        driver = ctypes.CDLL(_DRIVER_LIBRARY)
    except OSError:
        return None
    # The driver's functions return 0 for success, and write their results to their arguments.
    device = ctypes.c_int()
    if driver.cuInit(0) != 0 or driver.cuDeviceGet(ctypes.byref(device), 0) != 0:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    name = ctypes.create_string_buffer(256)
    driver.cuDeviceGetName(name, len(name), device)
    memory = ctypes.c_size_t()
    # The function without the suffix counts in 32 bits.
    driver.cuDeviceTotalMem_v2(ctypes.byref(memory), device)
    return Card(name.value.decode(errors="replace"), version.value, memory.value)


def obstacle(card: Card | None, tensorrt: bool = False) -> str | None:
    """Return why the GPU cannot be used and how to fix that, or None if nothing is in the way.

    The runtime itself would only log the cause, and go on with the CPU.
    """
    runtime = libraries.onnxruntime()
    if card is None:
        return NO_DRIVER
    if CUDA not in runtime.get_available_providers():
        return f"This build of ONNX Runtime has no CUDA. {libraries.RUNTIME_REPAIR}"
    if card.cuda < _CUDA_13:
        return f"The GPU is a {card}. CUDA 13 is needed: upgrade the driver to 580 or later."
    with contextlib.redirect_stdout(io.StringIO()):
        runtime.preload_dlls()
    for library in _CUDA_LIBRARIES:
        problem = _unloadable(library)
        if problem:
            return (
                f"CUDA 13's libraries do not load ({problem}). A torch for the CPU or for CUDA 12 "
                'does not bring them. Run `pip install "onnxruntime-gpu[cuda,cudnn]"`.'
            )
    if tensorrt:
        # pip puts TensorRT's libraries on no search path. Importing their package loads them.
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt_libs")
        problem = _unloadable(_TENSORRT_LIBRARY)
        if problem:
            return f'TensorRT 10 does not load ({problem}). Run `pip install "tensorrt-cu13<11"`.'
    return None


def _unloadable(library: str) -> str | None:
    """Return why a shared library does not load, or None if it does."""
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return first_line(error)
    return None
