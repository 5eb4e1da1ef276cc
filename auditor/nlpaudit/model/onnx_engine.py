"""Runs an ONNX graph, ours or the owner's, without torch."""

import contextlib
import io
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.engine import CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET, Forward
from nlpaudit_attacks.batching import Batch

_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_INPUT_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "attention_mask",
    "input_mask": "attention_mask",
    "token_type_ids": "token_type_ids",
    "segment_ids": "token_type_ids",
}
_DTYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
_EXPORT_AGAIN = "Export it with inputs input_ids and attention_mask, and the output logits."


class OnnxEngine:
    def __init__(self, graph: Path, device: str, threads: int | None, pad_id: int = 0) -> None:
        self._session = _session(graph, device, threads)
        self._pad_id = pad_id
        self._inputs = self._session.get_inputs()
        for item in self._inputs:
            if item.name not in _INPUT_NAMES or item.type not in _DTYPES or len(item.shape) != 2:
                raise InputError(f"{graph} wants the unknown input {item.name!r}. {_EXPORT_AGAIN}")
        roles = {_INPUT_NAMES[item.name] for item in self._inputs}
        if "input_ids" not in roles:
            raise InputError(f"{graph} takes no input_ids. {_EXPORT_AGAIN}")
        self._logits, self._features = _outputs(self._session.get_outputs(), graph)

        rows, length = (n if isinstance(n, int) else None for n in self._inputs[0].shape)
        self._fixed_rows: int | None = rows
        self.fixed_length: int | None = length
        # The runtime lists CUDA as available even when it cannot load it. The session knows.
        on_gpu = self._session.get_providers()[0] == _CUDA
        self.description = f"ONNX Runtime on {'cuda' if on_gpu else 'cpu'}"
        self.token_budget = GPU_TOKEN_BUDGET if on_gpu else CPU_TOKEN_BUDGET
        if rows or "attention_mask" not in roles:
            self.token_budget = 1

    def run(self, batch: Batch) -> Forward:
        rows, length = batch.ids.shape
        arrays, feed = batch.named(), {}
        for item in self._inputs:
            array = arrays[_INPUT_NAMES[item.name]].astype(_DTYPES[item.type], copy=False)
            if self.fixed_length:
                filler = self._pad_id if item.name == "input_ids" else 0
                array = np.pad(
                    array, [(0, 0), (0, self.fixed_length - length)], constant_values=filler
                )
            if self._fixed_rows:
                array = np.resize(array, (self._fixed_rows, array.shape[1]))
            feed[item.name] = array
        results = self._session.run([*self._logits, *self._features], feed)
        results = [result[:rows].astype(np.float32, copy=False) for result in results]
        logits = np.stack(results[:2], axis=-1) if len(self._logits) == 2 else results[0]
        if logits.ndim == 3:
            logits = logits[:, :length]
        features = results[-1] if self._features else None
        if features is not None and features.ndim == 3:
            states, mask = features[:, :length], batch.mask[..., None].astype(np.float32)
            features = np.hstack([states[:, 0], (states * mask).sum(axis=1) / mask.sum(axis=1)])
        return Forward(logits.reshape(rows, 1) if logits.ndim == 1 else logits, features)


def _session(graph: Path, device: str, threads: int | None) -> Any:
    runtime = libraries.onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = libraries.thread_count(threads)
    options.log_severity_level = 4
    # Threads that spin on after a batch take the cores from torch and the tokenizer.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = [_CPU]
    # A failed CUDA load is printed, not raised.
    with contextlib.redirect_stdout(io.StringIO()):
        if device != "cpu" and _CUDA in runtime.get_available_providers() and _has_cuda_driver():
            runtime.preload_dlls()
            # TF32 would move logits by more than fp32 promises.
            providers.insert(0, (_CUDA, {"use_tf32": "0"}))
        try:
            session = runtime.InferenceSession(str(graph), options, providers=providers)
        except Exception as error:  # The runtime's errors share no other base class.
            raise InputError(
                f"{graph} does not load ({first_line(error)}). Export it again in fp32."
            ) from error
    if device == "cuda" and session.get_providers()[0] != _CUDA:
        fix = libraries.runtime_conflict() or "It needs a GPU, CUDA 13 and cuDNN 9."
        raise InputError(
            f"--device cuda was asked for, and ONNX Runtime cannot use CUDA. {fix} "
            "Or use --device cpu."
        )
    return session


def _has_cuda_driver() -> bool:
    import ctypes

    for name in ("libcuda.so.1", "nvcuda.dll"):
        with contextlib.suppress(OSError):
            return bool(ctypes.CDLL(name).cuInit(0) == 0)
    return False


def _outputs(outputs: list[Any], graph: Path) -> tuple[list[str], list[str]]:
    """The names of the logits, and of the features if the graph has any."""
    ranks = {output.name: len(output.shape) for output in outputs}
    features = [name for name in ("features", "last_hidden_state") if name in ranks][:1]
    if {"start_logits", "end_logits"} <= ranks.keys():
        return ["start_logits", "end_logits"], features
    if "logits" in ranks:
        return ["logits"], features
    others = [name for name in ranks if name not in features]
    if len(others) == 1 and ranks[others[0]] < 3 and not features and "embed" not in others[0]:
        return others, features
    raise InputError(f"{graph} gives {', '.join(ranks)} and no logits. {_EXPORT_AGAIN}")
