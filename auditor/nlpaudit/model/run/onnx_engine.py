"""Runs an ONNX graph, ours or the owner's, on ONNX Runtime or OpenVINO, and without torch."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.run.engine import CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET, Batch, Forward
from nlpaudit.model.run.gpu import TENSORRT
from nlpaudit.model.run.openvino_session import OPENVINO, OpenVinoSession, multiplies_bf16
from nlpaudit.model.run.session import CPU, PROVIDERS, TENSORRT_ROWS, on_the_cpu, open_session
from nlpaudit.settings import STATIC_INT8
from nlpaudit.tasks.heads import ARCHITECTURES

_LANE_TOKENS, _BATCHES_TO_FILL_A_LANE = 256, 8
_MOST_FIXED_TOKENS = 2**17
DYNAMIC_AXES = "Export it again with dynamic axes for rows and tokens."
INPUT_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "attention_mask",
    "input_mask": "attention_mask",
    "token_type_ids": "token_type_ids",
    "segment_ids": "token_type_ids",
}
_DTYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
_EXPORT_AGAIN = "Export it with inputs input_ids and attention_mask, and the output logits."


class OnnxEngine:
    padding_cost = 1.0

    def __init__(
        self,
        graph: Path,
        threads: int | None,
        pad_id: int = 0,
        provider: str = CPU,
        one_row: bool = False,
        callers: int = 1,
    ) -> None:
        """`callers` is how many threads will run batches at once."""
        self._graph, self._pad_id, self._threads = graph, pad_id, thread_count(threads)
        self._session: Any = (
            OpenVinoSession(graph, self._threads, callers)
            if provider == OPENVINO
            else open_session(graph, threads, provider)
        )
        self._most_rows = TENSORRT_ROWS if provider == TENSORRT else None
        self._inputs = self._session.get_inputs()
        for item in self._inputs:
            if item.name not in INPUT_NAMES or item.type not in _DTYPES or len(item.shape) != 2:
                raise InputError(f"{graph} wants the unknown input {item.name!r}. {_EXPORT_AGAIN}")
        roles = {INPUT_NAMES[item.name] for item in self._inputs}
        if "input_ids" not in roles:
            raise InputError(f"{graph} takes no input_ids. {_EXPORT_AGAIN}")
        self.logits, self._features = _outputs(self._session.get_outputs(), graph)

        rows, length = (n if isinstance(n, int) else None for n in self._inputs[0].shape)
        if (rows or 1) * (length or 1) > _MOST_FIXED_TOKENS:
            raise InputError(f"{graph} takes only {rows} rows of {length} tokens. {DYNAMIC_AXES}")
        self.masked = "attention_mask" in roles
        self._fixed_rows: int | None = rows
        self.fixed_length: int | None = length
        self.provider, device = provider, PROVIDERS.get(provider, "cpu")
        self.description = f"{OPENVINO if provider == OPENVINO else 'ONNX Runtime'} on {device}"
        on_gpu = device != "cpu"
        self.bind_to = "cuda" if on_gpu else None
        self.splits_cores = not on_gpu
        self.precisions: tuple[str, ...] = ("fp32", "fp16" if on_gpu else "int8")
        if provider == OPENVINO:
            self.precisions = (STATIC_INT8, *["bf16"] * multiplies_bf16())
        self.token_budget = GPU_TOKEN_BUDGET if on_gpu else CPU_TOKEN_BUDGET
        if one_row or rows or not self.masked:
            self.token_budget = 1

    def with_threads(self, threads: int) -> "OnnxEngine":
        """The same graph in a second session, for as many callers as fill the cores."""
        one_row, callers = self.token_budget == 1, self._threads // threads
        return OnnxEngine(self._graph, threads, self._pad_id, self.provider, one_row, callers)

    def left_on_the_cpu(self) -> Counter[str]:
        return on_the_cpu(self._session)

    def lanes(self, tokens: int) -> tuple["OnnxEngine", int]:
        """Cores that share a batch wait for each other. One each is faster, once all are busy."""
        alone = not self.splits_cores or self._threads == 1 or self.token_budget == 1
        if alone or tokens < self._threads * _BATCHES_TO_FILL_A_LANE * _LANE_TOKENS:
            return self, 1
        return self._lane, self._threads

    @cached_property
    def _lane(self) -> "OnnxEngine":
        """Any number of threads can call one session, which holds the weights a second time."""
        lane = self.with_threads(1)
        # Eight bits and sixteen leave room in the cache for more tokens.
        lane.token_budget = _LANE_TOKENS * (2 if self.provider == OPENVINO else 1)
        return lane

    def run(self, batch: Batch) -> Forward:
        if self._most_rows is None or len(batch.ids) <= self._most_rows:
            return self._run(batch)
        starts = range(0, len(batch.ids), self._most_rows)
        parts = [self._run(batch.rows(slice(start, start + self._most_rows))) for start in starts]
        features = [part.features for part in parts if part.features is not None]
        logits = np.concatenate([part.logits for part in parts])
        return Forward(logits, np.concatenate(features) if features else None)

    def _run(self, batch: Batch) -> Forward:
        rows, length = batch.ids.shape
        arrays, feed = batch.named(), {}
        for item in self._inputs:
            array = arrays[INPUT_NAMES[item.name]].astype(_DTYPES[item.type], copy=False)
            if self.fixed_length:
                filler = self._pad_id if item.name == "input_ids" else 0
                array = np.pad(
                    array, [(0, 0), (0, self.fixed_length - length)], constant_values=filler
                )
            if self._fixed_rows:
                array = np.resize(array, (self._fixed_rows, array.shape[1]))
            feed[item.name] = array
        names = [*self.logits, *self._features]
        results = self._run_bound(names, feed) if self.bind_to else self._session.run(names, feed)
        results = [result[:rows].astype(np.float32, copy=False) for result in results]
        count = len(self.logits)
        logits = np.stack(results[:count], axis=-1) if count > 1 else results[0]
        features = results[-1] if self._features else None
        if features is not None and features.ndim == 3:
            states, mask = features[:, :length], batch.mask[..., None].astype(np.float32)
            features = np.hstack([states[:, 0], (states * mask).sum(axis=1) / mask.sum(axis=1)])
        return Forward(logits.reshape(rows, 1) if logits.ndim == 1 else logits, features)

    def _run_bound(self, names: list[str], feed: dict[str, Any]) -> Any:
        """IO binding: one copy to the device for each input, and one back for each output."""
        binding = self._session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, np.ascontiguousarray(array))
        for name in names:
            binding.bind_output(name, self.bind_to)
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _outputs(outputs: list[Any], graph: Path) -> tuple[list[str], list[str]]:
    """The names of the logits, and of the features if the graph has any."""
    ranks = {output.name: len(output.shape) for output in outputs if _is_real(output)}
    features = [name for name in ("features", "last_hidden_state") if name in ranks][:1]
    for names in sorted((head.outputs for head in ARCHITECTURES.values()), key=len, reverse=True):
        if set(names) <= ranks.keys():
            return list(names), features
    others = [name for name in ranks if name not in features]
    if len(others) == 1 and ranks[others[0]] < 3 and not features and "embed" not in others[0]:
        return others, features
    given = ", ".join(output.name for output in outputs)
    raise InputError(f"{graph} gives {given} and no logits. {_EXPORT_AGAIN}")


def _is_real(output: Any) -> bool:
    """A label's index is no score."""
    return "float" in output.type or "double" in output.type
