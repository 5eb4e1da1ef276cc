"""The adapting thief starts from a public model for the same task, and learns only the difference.

The public model keeps its own head. Its labels are matched to the victim's by how they follow the
victim's answers. A linear correction on its last layer is then fitted to what is left over.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from nlpaudit.errors import InputError
from nlpaudit.model.load.weights import load_network
from nlpaudit.model.run.engine import by_length
from nlpaudit.progress import Advance
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.trainers.base import Copy, Prober, Transcript
from nlpaudit.thieves.trainers.probers import smallest_trusted
from nlpaudit.types import Answer, Api, Query
from nlpaudit_attacks.extraction import probe
from nlpaudit_attacks.extraction.adapting import fit_token_correction
from nlpaudit_attacks.networks import frozen, mixed_precision, tensors, token_budget
from nlpaudit_watermark.evidence.label_matching import matching_columns

_RUNNING = "Running the public model"
_PENALTY = 20.0
"""The ridge is heavy, as the queries are unlike real traffic. It was chosen on MNLI's train set."""
_NAME_BONUS = 0.2
"""Two labels with one name gain this much correlation. More would trust names over answers."""
_LEAST_CORRELATION = 0.3
"""The public model's labels count as the victim's from this mean correlation up.

It is a judgement: a lower limit would also build on a head that was trained for other labels.
"""


class _ReadWindow(NamedTuple):
    """This is a window of a query, with the public model's logits and last layer for it."""

    window: Window
    logits: Floats
    states: Floats


class _Examples(NamedTuple):
    """These lists have one item for each window that the victim's answer gives a target."""

    logits: list[Floats]
    states: list[Floats]
    targets: list[Floats]


class Adapter(Prober):
    """This matches a public model's head to the victim's labels, and fits a correction to it."""

    can_save = False

    def check(self) -> None:
        if not self.student.has_head_for(self.task):
            raise InputError(
                f"--method adapt starts from a model for the same task, and {self.student.name} is "
                f"not {self.task.head.description}. Give --student one that is, or use --method "
                "probe."
            )

    @cached_property
    def encoder(self) -> Any:
        return frozen(load_network(self.student.folder).to(self.context.device))

    @cached_property
    def _labels(self) -> list[str]:
        return [str(name) for _, name in sorted(self.encoder.config.id2label.items())]

    @cached_property
    def _in_memory(self) -> dict[Query, list[_ReadWindow]]:
        """This serves a head that scores each token, whose states are too large for the cache."""
        return {}

    def states(self, rows: Sequence[Window]) -> Iterable[tuple[int, torch.Tensor]]:
        """Yield each row's index, with its logits and its last layer side by side in one tensor."""
        network = self.encoder
        last_layers = []

        def keep_last_layer(_module: Any, _inputs: Any, output: Any) -> None:
            last_layers.append(output[0].float())

        with network.base_model.register_forward_hook(keep_last_layer):
            for indices in by_length(rows, token_budget(network)):
                with torch.no_grad(), mixed_precision(network):
                    output = network(**tensors(network, [rows[index] for index in indices]))
                all_logits = self.task.head.logits(output).float()
                for index, logits, padded in zip(
                    indices, all_logits, last_layers.pop(), strict=True
                ):
                    states = padded[: len(rows[index].ids)]
                    if self.task.kind.per_token:
                        joined = torch.hstack([logits[: len(states)], states])
                    else:
                        joined = torch.hstack([logits, states[0], states.mean(dim=0)])[None]
                    yield index, joined.cpu()

    def embed(self, queries: Sequence[Query]) -> Floats:
        return np.stack([reading[0].states.mean(axis=0) for reading in self._readings(queries)])

    def forget(self, keep: Sequence[Query]) -> None:
        for query in self._in_memory.keys() - set(keep):
            del self._in_memory[query]

    def unaided(self, hints: Transcript) -> Api | None:
        label_map = self._match_labels(self._examples(hints))
        if label_map is None:
            return None
        return self._copy(label_map, correction=None)

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        head = self.task.head
        examples = self._examples(transcript)
        label_map = self._match_labels(examples)
        penalty = _PENALTY
        if label_map is None:
            # The public head is of no use, so the correction is an ordinary probe.
            label_map = np.zeros((len(self._labels), len(head.columns)), np.float32)
            penalty = probe.PENALTY
        correction = None
        if examples.targets and self.task.can(Capability.SPAN_PROBE):
            with self.context.progress.stage(title):
                correction = fit_token_correction(
                    examples.logits, examples.states, examples.targets, head
                )
        elif examples.targets:
            public_logits, states, victim_logits = self._rows(examples)
            # Scale the public model's logits to the victim's, by least squares.
            mapped = public_logits @ label_map
            label_map = (
                label_map * np.vdot(mapped, victim_logits) / (np.square(mapped).sum() + 1e-9)
            )
            residuals = victim_logits - public_logits @ label_map
            weights = np.ones(len(public_logits), np.float32)
            correction = probe.fit_ridge(states, residuals, weights, np.asarray, penalty)
        return Copy(self._copy(label_map, correction), network=None)

    def _copy(self, label_map: Floats, correction: probe.LinearHead | None) -> Api:
        """Return the public model with its logits mapped to the victim's labels, and corrected."""

        def logits_of(read: _ReadWindow) -> Floats:
            logits = self._centred(read.logits) @ label_map
            if correction:
                logits = logits + correction.logits(read.states)
            if not self.task.kind.per_token:
                logits = logits[0]
            return np.asarray(logits, np.float32)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            answers = []
            for query, reading in zip(queries, self._readings(queries), strict=True):
                windows = [read.window for read in reading]
                logits = [logits_of(read) for read in reading]
                answers.append(self.task.decode(query, windows, logits))
            return answers

        return answer_all

    def _match_labels(self, examples: _Examples) -> Floats | None:
        """Return the matrix that maps the public model's logits to the victim's columns.

        The result is None if the public model's labels do not follow the victim's answers.
        """
        columns = self.task.head.columns
        if self.task.can(Capability.SPAN_PROBE) or len(columns) == len(self._labels) == 1:
            return np.eye(len(columns), dtype=np.float32)
        if not examples.logits or len(self._labels) < len(columns):
            return None
        public_logits, _, victim_logits = self._rows(examples)
        victim_columns, public_columns = matching_columns(
            columns, victim_logits, self._labels, public_logits, _NAME_BONUS
        )
        victim_scores = _standardised(victim_logits)[:, victim_columns]
        public_scores = _standardised(public_logits)[:, public_columns]
        correlation = (victim_scores * public_scores).mean()
        label_map = np.zeros((len(self._labels), len(columns)), np.float32)
        label_map[public_columns, victim_columns] = 1
        return label_map if correlation >= _LEAST_CORRELATION else None

    def _examples(self, transcript: Transcript) -> _Examples:
        examples = _Examples(logits=[], states=[], targets=[])
        readings = self._readings([query for query, _ in transcript])
        for (query, answer), reading in zip(transcript, readings, strict=True):
            targets = self.task.targets(query, [read.window for read in reading], answer)
            for read, target in zip(reading, targets, strict=True):
                if target is not None:
                    examples.logits.append(read.logits)
                    examples.states.append(read.states)
                    examples.targets.append(target)
        return examples

    def _rows(self, examples: _Examples) -> tuple[Any, Any, Any]:
        """Return the public model's logits, its states and the victim's logits, as matrices.

        They have one row for each text, or for each token that has a target.
        """
        logits = np.vstack(examples.logits).astype(np.float32)
        states = np.vstack(examples.states).astype(np.float32)
        targets = np.vstack(examples.targets).astype(np.float32)
        has_target = targets.any(axis=1) if self.task.kind.per_token else slice(None)
        scores = targets[has_target]
        victim_logits = self.task.head.logits_for(scores.astype(float), smallest_trusted(scores))
        return self._centred(logits)[has_target], states[has_target], victim_logits

    def _centred(self, logits: Floats) -> Floats:
        """Take each row's mean off a softmax's logits, as it has no effect on the scores."""
        if self.task.head.function == "softmax" and logits.shape[1] > 1:
            centred: Floats = logits - logits.mean(axis=1, keepdims=True)
            return centred
        return logits

    def _readings(self, queries: Sequence[Query]) -> list[list[_ReadWindow]]:
        """Return each query's windows. Only new queries go through the public model."""
        if self.task.kind.per_token:
            self._read_into_memory(queries)
            return [self._in_memory[query] for query in queries]
        scope = ["logits and features", self.student.fingerprint]
        label_count = len(self._labels)
        progress = self.context.progress
        readings = []
        for value in self.context.cache.each(scope, queries, self._pool, progress, _RUNNING):
            row = np.frombuffer(value, np.float32)[None]
            # Decoding an answer for a whole text needs no window, so an empty one stands in.
            read = _ReadWindow(Window((), ()), row[:, :label_count], row[:, label_count:])
            readings.append([read])
        return readings

    def _read_into_memory(self, queries: Sequence[Query]) -> None:
        new = {query: self.encode(query) for query in queries if query not in self._in_memory}
        rows = [window for windows in new.values() for window in windows]
        if not rows:
            return
        label_count = len(self._labels)
        by_row = {}
        with self.context.progress.stage(_RUNNING, len(rows)) as advance:
            for index, joined in self.states(rows):
                logits = joined[:, :label_count].numpy().copy()
                states = joined[:, label_count:].half().numpy()
                by_row[index] = _ReadWindow(rows[index], logits, states)
                advance(1)
        ordered = (by_row[index] for index in range(len(rows)))
        for query, windows in new.items():
            self._in_memory[query] = [next(ordered) for _ in windows]

    def _pool(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        """Return each query's logits and features as bytes, for the cache."""
        pooled = [b""] * len(queries)
        for index, row in self.states([self.encode(query)[0] for query in queries]):
            pooled[index] = row.numpy().tobytes()
            advance(1)
        return pooled


def _standardised(table: Floats) -> Floats:
    """Give each column a mean of 0 and a standard deviation of 1."""
    return np.asarray((table - table.mean(axis=0)) / (table.std(axis=0) + 1e-9))
