"""This module opens an ONNX Runtime session, and makes sure that it is on the device asked for."""

import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.run.buckets import Shape
from nlpaudit.model.run.gpu import CUDA, TENSORRT
from nlpaudit.storage.files import cache_folder, file_digest

CPU = "CPUExecutionProvider"
DEVICES = {CPU: "cpu", CUDA: "cuda", TENSORRT: "tensorrt"}
"""This gives the name by which a user knows each of the runtime's providers."""
_PART_WITHOUT_PROFILE = "has no associated shape profiles provided"
"""The runtime says this if TensorRT takes the graph in parts, whose inputs a profile leaves out."""


class ShapeRange(NamedTuple):
    """These are the smallest and the largest batch that a session will get."""

    smallest: Shape
    largest: Shape


def open_session(
    graph: Path, threads: int | None, provider: str = CPU, shapes: ShapeRange | None = None
) -> Any:
    """Open the graph with this provider, or raise an error that says why that failed.

    TensorRT gets `shapes` as its profile, if it takes the graph whole. If not, it learns each
    part's profile from the batches that it runs, so the caller must run both shapes first.
    """
    runtime = libraries.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = libraries.thread_count(threads)
    options.log_severity_level = libraries.ONLY_FATAL_ERRORS
    # Threads that spin on after a batch take the cores from torch and the tokenizer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # `count_cpu_operators` reads this record.
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = _provider_chain(provider, graph, shapes)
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
        if shapes and _PART_WITHOUT_PROFILE in str(error):
            return open_session(graph, threads, provider)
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


def _provider_chain(provider: str, graph: Path, shapes: ShapeRange | None) -> list[Any]:
    """List the provider, and after it those that take the operators which it cannot run."""
    if provider == CPU:
        return [CPU]
    # TF32 would move logits by more than fp32 promises.
    cuda = (CUDA, {"use_tf32": "0"})
    if provider == TENSORRT:
        # The runtime has no such option for TensorRT, which reads this variable instead.
        os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        return [(TENSORRT, _tensorrt_options(graph, shapes)), cuda, CPU]
    return [cuda, CPU]


def _tensorrt_options(graph: Path, shapes: ShapeRange | None) -> dict[str, str]:
    """Return the options by which TensorRT builds one engine for all the shapes, and caches it."""
    # TensorRT's own cache key leaves the weights out, so they go into the folder's name.
    files = sorted(graph.parent.glob("*.onnx*"))
    key = "".join(file_digest(file)[:8] for file in files)
    cache = cache_folder(f"tensorrt/{key}")
    options = {
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": str(cache),
        # Without this flag TensorRT obeys the graph's types, so an fp16 graph runs in fp16. With
        # it, TensorRT may also use fp16 for the nodes that the conversion has kept in fp32.
        "trt_fp16_enable": "False",
    }
    if shapes:
        # A cached engine is built again unless the profile names exactly the graph's inputs.
        names = [item.name for item in open_session(graph, threads=1).get_inputs()]
        profile = {"min": shapes.smallest, "opt": shapes.largest, "max": shapes.largest}
        for kind, shape in profile.items():
            sizes = [f"{name}:{shape.rows}x{shape.length}" for name in names]
            options[f"trt_profile_{kind}_shapes"] = ",".join(sizes)
    return options
