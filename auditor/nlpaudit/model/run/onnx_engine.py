"""This module runs an ONNX graph on ONNX Runtime or OpenVINO, without torch.

The graph may be the owner's and not our export, so it can have other names and types for its
inputs and outputs, and a fixed number of rows or tokens.
"""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.run.engine import CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET, Batch, Engine, Forward
from nlpaudit.model.run.openvino_session import OPENVINO, OpenVinoSession, multiplies_bf16
from nlpaudit.model.run.session import CPU, DEVICES, ShapeRange, count_cpu_operators, open_session
from nlpaudit.settings import STATIC_INT8
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.heads import ARCHITECTURES

_LANE_TOKENS = 256
"""A lane is one core that runs whole batches alone. This many tokens suit one core's cache."""
_BATCHES_TO_FILL_A_LANE = 8
"""Lanes need a second session, so they are used only if each would get this many batches."""
_MOST_FIXED_TOKENS = 2**17
"""A graph with a fixed shape runs that whole shape for each row, so a huge one is refused."""

DYNAMIC_AXES = "Export it again with dynamic axes for rows and tokens."
INPUT_NAMES = {
    "input_ids": "input_ids",
    "attention_mask": "attention_mask",
    "input_mask": "attention_mask",
    "token_type_ids": "token_type_ids",
    "segment_ids": "token_type_ids",
}
"""This maps each name that a graph's input may have to the name that transformers uses."""
_DTYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
_EXPORT_AGAIN = "Export it with inputs input_ids and attention_mask, and the output logits."


class OnnxEngine(Engine):
    """This is the `Engine` for an ONNX graph."""

    padding_cost = 1.0

    def __init__(
        self,
        graph: Path,
        threads: int | None,
        pad_id: int = 0,
        provider: str = CPU,
        one_row: bool = False,
        callers: int = 1,
        shapes: ShapeRange | None = None,
    ) -> None:
        """Open the graph and check it.

        `callers` is how many threads will run batches at once. TensorRT plans for `shapes`.
        """
        self._graph = graph
        self._pad_id = pad_id
        self._threads = thread_count(threads)
        self._session: Any
        if provider == OPENVINO:
            self._session = OpenVinoSession(graph, self._threads, callers)
            runtime = OPENVINO
        else:
            self._session = open_session(graph, threads, provider, shapes)
            runtime = "ONNX Runtime"

        self._inputs = self._session.get_inputs()
        self.takes_mask = "attention_mask" in _input_roles(self._inputs, graph)
        self.logits, self._features = _output_names(self._session.get_outputs(), graph)
        self._fixed_rows, self.fixed_length = _fixed_shape(self._inputs[0], graph)

        device = DEVICES.get(provider, "cpu")
        on_gpu = device != "cpu"
        self.provider = provider
        self.description = f"{runtime} on {device}"
        self.bind_to = "cuda" if on_gpu else None
        self.splits_cores = not on_gpu
        self.precisions = _fast_precisions(provider)
        self.token_budget = GPU_TOKEN_BUDGET if on_gpu else CPU_TOKEN_BUDGET
        if one_row or self._fixed_rows or not self.takes_mask:
            self.token_budget = 1

    def with_threads(self, threads: int) -> "OnnxEngine":
        """Open the same graph in a second session, for as many callers as fill the cores."""
        return OnnxEngine(
            self._graph,
            threads,
            self._pad_id,
            self.provider,
            one_row=self.token_budget == 1,
            callers=self._threads // threads,
        )

    def left_on_the_cpu(self) -> Counter[str]:
        if not self.bind_to:
            return Counter()
        return count_cpu_operators(self._session)

    def lanes(self, tokens: int) -> tuple["OnnxEngine", int]:
        """Return the engine to use for this many tokens, and how many threads should call it.

        Cores that share a batch wait for each other. A batch for each core is faster, once there
        is enough work to keep them all busy.
        """
        can_split = self.splits_cores and self._threads > 1 and self.token_budget > 1
        tokens_to_fill_lanes = self._threads * _BATCHES_TO_FILL_A_LANE * _LANE_TOKENS
        if can_split and tokens >= tokens_to_fill_lanes:
            return self._lane_engine, self._threads
        return self, 1

    @cached_property
    def _lane_engine(self) -> "OnnxEngine":
        """All the lanes call this one-thread engine, which holds the weights a second time."""
        engine = self.with_threads(1)
        engine.token_budget = _LANE_TOKENS
        if self.provider == OPENVINO:
            # OpenVINO runs in 8 or 16 bits, which leaves room in the cache for more tokens.
            engine.token_budget *= 4
        return engine

    def run(self, batch: Batch) -> Forward:
        feed = self._feed(batch)
        names = [*self.logits, *self._features]
        run_session = self._run_bound if self.bind_to else self._session.run
        # A graph with a fixed number of rows gives more rows than the batch has.
        rows = len(batch.ids)
        results = [
            result[:rows].astype(np.float32, copy=False) for result in run_session(names, feed)
        ]

        logits = results[0]
        if len(self.logits) > 1:
            logits = np.stack(results[: len(self.logits)], axis=-1)
        if logits.ndim == 1:
            logits = logits.reshape(rows, 1)

        features = results[-1] if self._features else None
        if features is not None and features.ndim == 3:
            features = _pool_states(features, batch)
        return Forward(logits, features)

    def _feed(self, batch: Batch) -> dict[str, Any]:
        """Return the batch's arrays with the names, types and shape that the graph takes."""
        arrays = batch.named()
        feed = {}
        for item in self._inputs:
            array = arrays[INPUT_NAMES[item.name]].astype(_DTYPES[item.type], copy=False)
            if self.fixed_length:
                filler = self._pad_id if item.name == "input_ids" else 0
                missing_positions = self.fixed_length - array.shape[1]
                array = np.pad(array, [(0, 0), (0, missing_positions)], constant_values=filler)
            if self._fixed_rows:
                # This repeats the rows until there are enough.
                array = np.resize(array, (self._fixed_rows, array.shape[1]))
            feed[item.name] = array
        return feed

    def _run_bound(self, names: list[str], feed: dict[str, Any]) -> Any:
        """Run with IO binding, which copies each input to the device and each output back once."""
        binding = self._session.io_binding()
        for name, array in feed.items():
            binding.bind_cpu_input(name, np.ascontiguousarray(array))
        for name in names:
            binding.bind_output(name, self.bind_to)
        self._session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()


def _pool_states(last_layer: Floats, batch: Batch) -> Floats:
    """Make features from a whole last layer: its first position, then its mean over the text."""
    states = last_layer[:, : batch.ids.shape[1]]
    mask = batch.mask[..., None].astype(np.float32)
    mean = (states * mask).sum(axis=1) / mask.sum(axis=1)
    return np.hstack([states[:, 0], mean])


def _fast_precisions(provider: str) -> tuple[str, ...]:
    if provider == CPU:
        return ("fp32", "int8", STATIC_INT8)
    if provider != OPENVINO:
        return ("fp32", "fp16")
    if multiplies_bf16():
        return (STATIC_INT8, "bf16")
    return ()


def _input_roles(inputs: list[Any], graph: Path) -> set[str]:
    """Check that we can fill every input of the graph, and return transformers' names for them."""
    for item in inputs:
        if item.name not in INPUT_NAMES or item.type not in _DTYPES or len(item.shape) != 2:
            raise InputError(f"{graph} wants the unknown input {item.name!r}. {_EXPORT_AGAIN}")
    roles = {INPUT_NAMES[item.name] for item in inputs}
    if "input_ids" not in roles:
        raise InputError(f"{graph} takes no input_ids. {_EXPORT_AGAIN}")
    return roles


def _fixed_shape(graph_input: Any, graph: Path) -> tuple[int | None, int | None]:
    """Return the numbers of rows and of tokens that an input must have, or None where any does."""
    row_axis, token_axis = graph_input.shape
    rows = row_axis if isinstance(row_axis, int) else None
    length = token_axis if isinstance(token_axis, int) else None
    if (rows or 1) * (length or 1) > _MOST_FIXED_TOKENS:
        raise InputError(f"{graph} takes only {rows} rows of {length} tokens. {DYNAMIC_AXES}")
    return rows, length


def _output_names(outputs: list[Any], graph: Path) -> tuple[list[str], list[str]]:
    """Return the names of the graph's logits, and a list with the name of its features, if any."""
    # An integer output, such as a label's index, holds no scores.
    ranks = {
        output.name: len(output.shape)
        for output in outputs
        if "float" in output.type or "double" in output.type
    }
    features = [name for name in ("features", "last_hidden_state") if name in ranks][:1]
    usual_names = [head.outputs for head in ARCHITECTURES.values()]
    for names in sorted(usual_names, key=len, reverse=True):
        if set(names) <= ranks.keys():
            return list(names), features

    # A lone output under another name is taken for logits, unless it looks like an encoder's.
    if len(ranks) == 1 and not features:
        [(name, rank)] = ranks.items()
        if rank < 3 and "embed" not in name:
            return [name], features
    listed = ", ".join(output.name for output in outputs)
    raise InputError(
        f"{graph} gives {listed} and no logits. For an embedding model, add --task embedding. "
        f"For any other: {_EXPORT_AGAIN}"
    )
