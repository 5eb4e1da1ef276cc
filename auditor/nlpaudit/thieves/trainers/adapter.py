"""The thief who starts from a public model for the same task, and buys only the difference."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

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
from nlpaudit.types import Api, Query
from nlpaudit_attacks.extraction import probe
from nlpaudit_attacks.extraction.adapting import fit_token_correction
from nlpaudit_attacks.networks import frozen, mixed_precision, tensors, token_budget
from nlpaudit_watermark.evidence.label_matching import matching_columns

PENALTY = 20.0
"""Heavy, since the queries are unlike real traffic. Chosen on MNLI's training set."""
_NAME_BONUS = 0.2
_SAME_LABEL = 0.3
"""The least mean correlation at which the start's labels count as the victim's."""

Reading = list[tuple[Window, Floats, Floats]]
"""A query's windows, each with the start's logits and its last layer."""


class Adapter(Prober):
    """Keeps the start's own head, matched to the victim's labels, and fits a correction to it."""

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
    def _read(self) -> dict[Query, Reading]:
        """For a head that scores each token, whose states are too large for the cache."""
        return {}

    def states(self, rows: Sequence[Window]) -> Iterable[tuple[int, torch.Tensor]]:
        """Each row's logits, and beside them its last layer."""
        network, seen = self.encoder, []
        with network.base_model.register_forward_hook(lambda *io: seen.append(io[2][0].float())):
            for indices in by_length(rows, token_budget(network)):
                with torch.no_grad(), mixed_precision(network):
                    output = network(**tensors(network, [rows[index] for index in indices]))
                parts = zip(indices, self.task.head.logits(output).float(), seen.pop(), strict=True)
                for index, logits, states in parts:
                    own = states[: len(rows[index].ids)]
                    if self.task.kind.per_token:
                        yield index, torch.hstack([logits[: len(own)], own]).cpu()
                    else:
                        yield index, torch.hstack([logits, own[0], own.mean(dim=0)])[None].cpu()

    def embed(self, queries: Sequence[Query]) -> Floats:
        return np.stack([own[0][2].mean(axis=0) for own in self._readings(queries)])

    def forget(self, keep: Sequence[Query]) -> None:
        for query in self._read.keys() - set(keep):
            del self._read[query]

    def unaided(self, hints: Transcript) -> Api | None:
        matched = self._matching(*self._lessons(hints))
        return None if matched is None else self._copy(matched, None)

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        head, (logits, states, targets) = self.task.head, self._lessons(transcript)
        matched, correction = self._matching(logits, states, targets), None
        fallback = np.zeros((len(self._labels), len(head.columns)), np.float32)
        start = fallback if matched is None else matched
        if targets and self.task.can(Capability.SPAN_PROBE):
            with self.context.progress.stage(title):
                correction = fit_token_correction(logits, states, targets, head)
        elif targets:
            given, layer, wanted = self._rows(logits, states, targets)
            start = start * np.vdot(given @ start, wanted) / (np.square(given @ start).sum() + 1e-9)
            strength = probe.PENALTY if matched is None else PENALTY
            left, ones = wanted - given @ start, np.ones(len(given), np.float32)
            correction = probe.fit_ridge(layer, left, ones, np.asarray, strength)
        return Copy(self._copy(start, correction), None)

    def _copy(self, start: Floats, correction: probe.LinearHead | None) -> Api:
        def logits(own: Floats, states: Floats) -> Floats:
            moved = self._centred(own) @ start + (correction.logits(states) if correction else 0)
            return np.asarray(moved if self.task.kind.per_token else moved[0], np.float32)

        return lambda queries: [
            self.task.decode(query, [w for w, *_ in own], [logits(a, b) for _, a, b in own])
            for query, own in zip(queries, self._readings(queries), strict=True)
        ]

    def _matching(self, *lessons: list[Floats]) -> Floats | None:
        """From the start's columns to the victim's, by how each follows the answers."""
        head = self.task.head
        if self.task.can(Capability.SPAN_PROBE) or len(head.columns) == len(self._labels) == 1:
            return np.eye(len(head.columns), dtype=np.float32)
        if not lessons[0] or len(self._labels) < len(head.columns):
            return None
        given, _, wanted = self._rows(*lessons)
        ours, theirs = matching_columns(head.columns, wanted, self._labels, given, _NAME_BONUS)
        a, b = ((t - t.mean(axis=0)) / (t.std(axis=0) + 1e-9) for t in (wanted, given))
        matched = np.zeros((len(self._labels), len(head.columns)), np.float32)
        matched[theirs, ours] = 1
        return matched if (a[:, ours] * b[:, theirs]).mean() >= _SAME_LABEL else None

    def _lessons(self, transcript: Transcript) -> tuple[list[Floats], list[Floats], list[Floats]]:
        found: tuple[list[Floats], list[Floats], list[Floats]] = [], [], []
        readings = self._readings([query for query, _ in transcript])
        for (query, answer), own in zip(transcript, readings, strict=True):
            targets = self.task.targets(query, [window for window, *_ in own], answer)
            for (_, *arrays), target in zip(own, targets, strict=True):
                if target is not None:
                    for column, array in zip(found, (*arrays, target), strict=True):
                        column.append(array)
        return found

    def _rows(self, *lessons: list[Floats]) -> tuple[Any, Any, Any]:
        """The start's logits, its states and the victim's logits, for each row that is taught."""
        logits, states, targets = (np.vstack(arrays).astype(np.float32) for arrays in lessons)
        taught = targets.any(axis=1) if self.task.kind.per_token else slice(None)
        to_logits = partial(self.task.head.logits_for, smallest=smallest_trusted(targets[taught]))
        return (
            self._centred(logits)[taught],
            states[taught],
            to_logits(targets[taught].astype(float)),
        )

    def _centred(self, logits: Floats) -> Floats:
        centre = self.task.head.function == "softmax" and logits.shape[1] > 1
        return logits - logits.mean(axis=1, keepdims=True) if centre else logits

    def _readings(self, queries: Sequence[Query]) -> list[Reading]:
        cut, progress, title = len(self._labels), self.context.progress, "Running the public model"
        if not self.task.kind.per_token:
            scope = ["logits and features", self.student.fingerprint]
            kept = self.context.cache.each(scope, queries, self._pool, progress, title)
            rows = (np.frombuffer(value, np.float32)[None] for value in kept)
            return [[(Window((), ()), row[:, :cut], row[:, cut:])] for row in rows]
        new = {query: self.encode(query) for query in queries if query not in self._read}
        if windows := [window for own in new.values() for window in own]:
            done = {}
            with progress.stage(title, len(windows)) as advance:
                for index, row in self.states(windows):
                    done[index] = row[:, :cut].numpy().copy(), row[:, cut:].half().numpy()
                    advance(1)
            ordered = (done[index] for index in range(len(windows)))
            self._read.update({q: [(w, *next(ordered)) for w in own] for q, own in new.items()})
        return [self._read[query] for query in queries]

    def _pool(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        pooled = [b""] * len(queries)
        for index, row in self.states([self.encode(query)[0] for query in queries]):
            pooled[index] = row.numpy().tobytes()
            advance(1)
        return pooled
