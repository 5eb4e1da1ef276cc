"""This module opens an ONNX Runtime session, and makes sure that it is on the device asked for."""

from collections import Counter
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.run.gpu import CUDA, TENSORRT
from nlpaudit.storage.files import cache_folder, file_digest

CPU = "CPUExecutionProvider"
DEVICES = {CPU: "cpu", CUDA: "cuda", TENSORRT: "tensorrt"}
"""This gives the name by which a user knows each of the runtime's providers."""


def open_session(graph: Path, threads: int | None, provider: str = CPU) -> Any:
    """Open the graph with this provider, or raise an error that says why that failed."""
    runtime = libraries.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = libraries.thread_count(threads)
    options.log_severity_level = libraries.ONLY_FATAL_ERRORS
    # Threads that spin on after a batch take the cores from torch and the tokenizer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # `count_cpu_operators` reads this record.
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = _provider_chain(provider, graph)
    # On a CPU the fused layer norm is the slower one, so the export took it apart.
    disabled_optimizers = ["SkipLayerNormFusion"] if provider == CPU else []
    try:
        session = runtime.InferenceSession(
            str(graph),
            options,
            providers=providers,
            disabled_optimizers=disabled_optimizers,
            # Otherwise a failure would move the session to the CPU, and its reason be lost.
            enable_fallback=False,
        )
    except Exception as error:  # The runtime's errors share no other base class.
        message = f"{graph} does not load ({first_line(error)})."
        if provider == CPU:
            message += " Export it again in fp32."
        raise InputError(message) from error
    # The runtime lists a provider as available even when it cannot load it. The session knows.
    if session.get_providers()[0] != provider:
        raise InputError(f"ONNX Runtime could not load {provider}.")
    return session


def count_cpu_operators(session: Any) -> Counter[str]:
    """Count the operators of each kind that the session runs on the CPU."""
    counts: Counter[str] = Counter()
    for subgraph in session.get_provider_graph_assignment_info():
        if subgraph.ep_name == CPU:
            counts.update(node.op_type for node in subgraph.get_nodes())
    return counts


def _provider_chain(provider: str, graph: Path) -> list[Any]:
    """List the provider, and after it those that take the operators which it cannot run."""
    if provider == CPU:
        return [CPU]
    # TF32 would move logits by more than fp32 promises.
    cuda = (CUDA, {"use_tf32": "0"})
    if provider == TENSORRT:
        return [(TENSORRT, _tensorrt_options(graph)), cuda, CPU]
    return [cuda, CPU]


def _tensorrt_options(graph: Path) -> dict[str, str]:
    """Return the options that make TensorRT cache the engines that it builds.

    No shape profiles are given. Fused operators stay on CUDA, and each part between them would
    need a profile of its own, so TensorRT learns the ranges of the shapes from the warm-up.
    """
    # TensorRT's own cache key leaves the weights out, so they go into the folder's name.
    files = sorted(graph.parent.glob("*.onnx*"))
    key = "".join(file_digest(file)[:8] for file in files)
    cache = cache_folder(f"tensorrt/{key}")
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache)}
