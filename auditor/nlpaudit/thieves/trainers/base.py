"""The ways of turning a victim's answers into a copy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch

from nlpaudit.errors import InputError
from nlpaudit.model.load.student import Student
from nlpaudit.model.run.engine import by_length
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.model.run.torch_engine import TorchEngine
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.thief import Training
from nlpaudit.types import Answer, Api, Query
from nlpaudit_attacks.extraction import probe, span_probe
from nlpaudit_attacks.extraction.class_search import phrase
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.extraction.probe_network import can_fold, fold_probe
from nlpaudit_attacks.lessons import Lesson, balancing_weights
from nlpaudit_attacks.networks import (
    PLAIN_ENCODERS,
    frozen,
    last_states,
    mixed_precision,
    quantised,
)

PAPER_WIDTH = 1024
_PARTIAL_RATE = 3

Transcript = Sequence[tuple[Query, Answer]]
"""What a thief sent, with as much of each answer as the API shows."""


@dataclass(frozen=True)
class Copy:
    """Calling a copy makes it an `Api`."""

    answer: Api
    network: Callable[[], Any] | None
    """Makes the copy as a transformers network, if it has that form."""

    def __call__(self, queries: Sequence[Query]) -> Sequence[Answer]:
        return self.answer(queries)


@dataclass(frozen=True)
class TrainingContext:
    task: Task[Any]
    device: torch.device
    cache: Cache
    """Keeps a probe's features."""
    progress: Progress
    saves_copies: bool = False
    """Whether a copy may be saved, so that its encoder must run as the saved one will."""


class Trainer(ABC):
    """A trainer turns a transcript into a copy. `tables.TRAINING_METHODS` lists the methods."""

    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        self.training, self.student = training, student
        self.context, self.task = context, context.task

    @property
    def identity(self) -> list[Any]:
        """All that decides the copy, beside the transcript and the seed."""
        how = self.training.rebalance, self.context.saves_copies
        return [type(self).__name__, self.student.fingerprint, *how]

    @property
    def can_save(self) -> bool:
        return True

    @property
    def students(self) -> list[Student]:
        return [self.student]

    def check(self) -> None:  # noqa: B027
        """Raise an `InputError` if this method does not suit the student or the task."""

    @abstractmethod
    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        """Train a copy on the transcript. `title` is for the progress bar."""

    def unaided(self, hints: Transcript) -> Api | None:
        """What the student can do with no training. `hints` only tell which label is which."""
        return None

    def forget(self, keep: Sequence[Query]) -> None:  # noqa: B027
        """Frees what is held in memory for other queries than these."""

    def encode(self, query: Query) -> list[Window]:
        return self.task.encode(self.student.tokenizer, query)

    def weights(self, transcript: Transcript) -> list[float]:
        if self.training.rebalance and self.task.kind.fixed_classes and transcript:
            return balancing_weights([self.task.outcome(answer) for _, answer in transcript])
        return [1.0] * len(transcript)


class FineTuner(Trainer):
    @property
    def identity(self) -> list[Any]:
        return [*super().identity, *vars(self._schedule(0)).values()]

    def train(
        self, transcript: Transcript, seed: int, title: str, start: Any = None, noise: float = 0.0
    ) -> Copy:
        """`start` is a network to go on training."""
        lessons = []
        for (query, answer), weight in zip(transcript, self.weights(transcript), strict=True):
            windows = self.encode(query)
            pairs = zip(windows, self.task.targets(query, windows, answer), strict=True)
            lessons += [Lesson(w, target, weight) for w, target in pairs if target is not None]
        network = (start or self.student.network(self.task, seed)).to(self.context.device)
        schedule = replace(self._schedule(seed), noise=noise)
        if lessons:
            with self.context.progress.stage(title, schedule.epochs * len(lessons)) as advance:
                finetune(network, lessons, self.task.head, schedule, advance, by_length)
        engine = TorchEngine(network, self.context.device)
        model = NetworkModel(self.task, self.student.tokenizer, engine)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            stage = self.context.progress.stage("Scoring the copy", len(queries))
            with stage as advance, mixed_precision(network):
                return model(queries, advance)

        return Copy(answer_all, lambda: network)

    def _schedule(self, seed: int) -> Schedule:
        training, paper = self.training, self.task.paper
        # The paper's rates are for BERT-large, and barely move a narrow student.
        scaled = paper.learning_rate * PAPER_WIDTH / self.student.config.hidden_size
        return Schedule(training.epochs, paper.batch_size, training.learning_rate or scaled, seed)


class PartialTuner(FineTuner):
    """Trains the upper half of the encoder, which stands a higher rate."""

    def check(self) -> None:
        if self.student.config.model_type not in PLAIN_ENCODERS:
            raise InputError(
                f"--method partial takes students of these types: {', '.join(PLAIN_ENCODERS)}. "
                f"For {self.student.name}, use finetune."
            )

    def _schedule(self, seed: int) -> Schedule:
        whole = super()._schedule(seed)
        rate = self.training.learning_rate or _PARTIAL_RATE * whole.learning_rate
        return replace(whole, learning_rate=rate, frozen=0.5)


class Prober(Trainer):
    """Runs the frozen encoder once over each query, however many budgets use it."""

    @cached_property
    def encoder(self) -> Any:
        network = self.student.network(self.task, seed=0)
        encoder = network.base_model.to(self.context.device)
        return frozen(encoder) if self.context.saves_copies else quantised(encoder)

    def states(self, rows: Sequence[Window]) -> Iterable[tuple[int, torch.Tensor]]:
        return last_states(self.encoder, rows, by_length)

    def rehearse(self, queries: Sequence[Query]) -> None:
        """The encoder's work on them, with nothing kept, to time it."""
        list(self.states([window for query in queries for window in self.encode(query)]))

    @abstractmethod
    def embed(self, queries: Sequence[Query]) -> Floats:
        """One vector for each query."""


class RidgeProber(Prober):
    view: ClassVar[str] = "features"
    """Names its way of reading the encoder, in the cache."""

    @property
    def can_save(self) -> bool:
        return can_fold(self.student.config, len(self.task.labels))

    def embed(self, queries: Sequence[Query]) -> Floats:
        scope = [self.view, self.student.fingerprint, self.context.saves_copies]
        progress = self.context.progress
        kept = self.context.cache.each(scope, queries, self._pool, progress, "Running the encoder")
        return np.stack([np.frombuffer(value, np.float32) for value in kept])

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        if not transcript:
            # Every query was rejected. The head stays as it starts, as a fine-tuner's would.
            return FineTuner(self.training, self.student, self.context).train([], seed, title)
        return self.probed(transcript, self.embed, self.as_network)

    def scores(self, transcript: Transcript) -> Floats:
        return np.array([self.task.targets(q, (), answer)[0] for q, answer in transcript])

    def probed(
        self,
        transcript: Transcript,
        embed: Callable[[Sequence[Query]], Floats],
        as_network: Callable[[probe.LinearHead], Any],
    ) -> Copy:
        scores, weights = self.scores(transcript), np.array(self.weights(transcript), np.float32)
        features = embed([query for query, _ in transcript])
        head = self.fit(features, scores, weights)
        if self.task.head.function == "sigmoid" and len(self.task.labels) > 1:
            head = probe.with_true_shares(head, features, scores)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            rows = zip(queries, head.logits(embed(queries)) if queries else (), strict=True)
            return [self.task.decode(query, (), [logits]) for query, logits in rows]

        return Copy(answer_all, partial(as_network, head) if self.can_save else None)

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        return probe.fit_ridge(features, scores, weights, self.task.head.logits_for)

    def as_network(self, head: probe.LinearHead) -> Any:
        network = self.student.network(self.task, seed=0, extra_layers=1)
        fold_probe(network, head)
        return network

    def unaided(self, hints: Transcript) -> Api | None:
        """Each text gets the label whose name it is most like."""
        task, names = self.task, [phrase(label) for label in self.task.labels]
        if task.fields.pair or not (all(names) and task.can(Capability.WORD_SWAPS)):
            return None
        anchors = self.embed([Query(name) for name in names])

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            # Some names are near every text.
            likeness = self.embed(queries) @ anchors.T / anchors.shape[1]
            rows = zip(queries, likeness - likeness.mean(axis=0), strict=True)
            return [task.decode(query, (), [logits]) for query, logits in rows]

        return answer_all

    def pooled(self, window: Window, states: Floats) -> Floats:
        return probe.pool(states)

    def _pool(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        pooled = [b""] * len(queries)
        rows = [self.encode(query)[0] for query in queries]
        for index, states in self.states(rows):
            pooled[index] = self.pooled(rows[index], states.numpy()).tobytes()
            advance(1)
        return pooled


class SpanProber(Prober):
    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        super().__init__(training, student, context)
        self._read: dict[Query, list[tuple[Window, span_probe.Reading]]] = {}

    @property
    def can_save(self) -> bool:
        return False

    def embed(self, queries: Sequence[Query]) -> Floats:
        firsts = (windows[0][1].features for windows in self._readings(queries))
        width = self.student.config.hidden_size
        return np.stack([probe.pool(first[:, :width].float().numpy()) for first in firsts])

    def forget(self, keep: Sequence[Query]) -> None:
        self._read = {query: self._read[query] for query in keep if query in self._read}

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        readings, targets = [], []
        read = self._readings([query for query, _ in transcript])
        for (query, answer), windows in zip(transcript, read, strict=True):
            wanted = self.task.targets(query, [window for window, _ in windows], answer)
            for (_, reading), target in zip(windows, wanted, strict=True):
                if target is not None:
                    readings.append(reading)
                    targets.append(target)
        with self.context.progress.stage(title):
            head = span_probe.fit_span_head(
                readings, targets, self.student.config.hidden_size, seed
            )

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            return [
                self.task.decode(
                    query,
                    [window for window, _ in windows],
                    [head.logits(reading, len(window.ids)) for window, reading in windows],
                )
                for query, windows in zip(queries, self._readings(queries), strict=True)
            ]

        return Copy(answer_all, None)

    def _readings(self, queries: Sequence[Query]) -> list[list[tuple[Window, span_probe.Reading]]]:
        new = {query: self.encode(query) for query in queries if query not in self._read}
        rows = [window for windows in new.values() for window in windows]
        if rows:
            stops = {self.student.tokenizer.pieces(f"end{mark}")[-1] for mark in ".!?"}
            done = {}
            with self.context.progress.stage("Running the encoder", len(rows)) as advance:
                for index, states in self.states(rows):
                    done[index] = span_probe.read(rows[index], states, stops)
                    advance(1)
            ordered = (done[index] for index in range(len(rows)))
            for query, windows in new.items():
                self._read[query] = [(window, next(ordered)) for window in windows]
        return [self._read[query] for query in queries]
