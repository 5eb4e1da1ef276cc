"""Opens an ONNX Runtime session on one device."""

from collections import Counter
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.run.gpu import CUDA, TENSORRT
from nlpaudit.storage.files import cache_folder, file_digest

CPU = "CPUExecutionProvider"
PROVIDERS = {CPU: "cpu", CUDA: "cuda", TENSORRT: "tensorrt"}
TENSORRT_ROWS = 32
"""TensorRT plans for the most rows at the greatest length, so rows are capped."""


def open_session(graph: Path, threads: int | None, provider: str = CPU) -> Any:
    runtime = libraries.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = libraries.thread_count(threads)
    options.log_severity_level = 4
    # Threads that spin on after a batch take the cores from torch and the tokenizer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers: list[Any] = [CPU]
    if provider != CPU:
        # TF32 would move logits by more than fp32 promises.
        providers.insert(0, (CUDA, {"use_tf32": "0"}))
    if provider == TENSORRT:
        providers.insert(0, (TENSORRT, _tensorrt_options(graph)))
    try:
        session = runtime.InferenceSession(
            str(graph),
            options,
            providers=providers,
            # See `unfuse_layer_norms`.
            disabled_optimizers=["SkipLayerNormFusion"] if provider == CPU else [],
            # Otherwise a failure would move the session to the CPU, and its reason be lost.
            enable_fallback=False,
        )
    except Exception as error:  # The runtime's errors share no other base class.
        fix = " Export it again in fp32." * (provider == CPU)
        raise InputError(f"{graph} does not load ({first_line(error)}).{fix}") from error
    # The runtime lists a provider as available even when it cannot load it. The session knows.
    if session.get_providers()[0] != provider:
        raise InputError(f"ONNX Runtime could not load {provider}.")
    return session


def on_the_cpu(session: Any) -> Counter[str]:
    """How many operators of each kind the session runs there."""
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU)
    return Counter(node.op_type for part in parts for node in part.get_nodes())


def _tensorrt_options(graph: Path) -> dict[str, str]:
    """No shape profiles: fused operators stay on CUDA, and the parts between them would each need
    one. TensorRT learns the ranges from the warm-up."""
    # Its own cache key leaves the weights out.
    weights = sorted(graph.parent.glob("*.onnx*"))
    cache = cache_folder("tensorrt/" + "".join(file_digest(file)[:8] for file in weights))
    return {"trt_engine_cache_enable": "True", "trt_engine_cache_path": str(cache)}
