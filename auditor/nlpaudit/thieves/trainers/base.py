"""This module defines `Trainer`, and the two main ways to turn a victim's answers into a copy.

A fine-tuner trains the whole student, as the paper does. A prober leaves the student's encoder
frozen and fits only a head on its features, which is far quicker.
"""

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
from nlpaudit_attacks.extraction import probe
from nlpaudit_attacks.extraction.class_search import phrase
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.extraction.probe_network import can_fold, fold_probe
from nlpaudit_attacks.networks import (
    PLAIN_ENCODERS,
    frozen,
    last_states,
    mixed_precision,
    quantised,
)
from nlpaudit_attacks.training_types import TrainingExample, balancing_weights

PAPER_WIDTH = 1024
"""This is the hidden size of BERT-large, for which the paper chose its learning rates."""
_PARTIAL_RATE = 3
"""Partial fine-tuning multiplies the rate by this. A higher one learns faster, and may diverge."""

Transcript = Sequence[tuple[Query, Answer]]
"""This is what a thief sent, with as much of each answer as the API shows."""


@dataclass(frozen=True)
class Copy:
    """This is a thief's trained copy of the victim. It can be called like an `Api`."""

    answer: Api
    network: Callable[[], Any] | None
    """This builds the copy as a transformers network. It is None if the copy has no such form."""

    def __call__(self, queries: Sequence[Query]) -> Sequence[Answer]:
        return self.answer(queries)


@dataclass(frozen=True)
class TrainingContext:
    """This holds what every trainer of one command shares."""

    task: Task[Any]
    device: torch.device
    cache: Cache
    """A probe's features are stored here."""
    progress: Progress
    saves_copies: bool = False
    """This is true if a copy may be saved, so that its encoder must run as the saved one will."""


class Trainer(ABC):
    """A trainer turns a transcript into a copy. `tables.TRAINING_METHODS` lists the methods."""

    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        self.training = training
        self.student = student
        self.context = context
        self.task = context.task

    @property
    def identity(self) -> list[Any]:
        """This holds everything that decides the copy, apart from the transcript and the seed."""
        return [
            type(self).__name__,
            self.student.fingerprint,
            self.training.rebalance,
            self.context.saves_copies,
        ]

    @property
    def can_save(self) -> bool:
        """This is true if a copy can be written as a model folder."""
        return True

    @property
    def students(self) -> list[Student]:
        """These are all the public models that a copy is made of."""
        return [self.student]

    def check(self) -> None:  # noqa: B027
        """Raise an `InputError` if this method does not suit the student or the task."""

    @abstractmethod
    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        """Train a copy on the transcript. `title` is for the progress bar."""

    def unaided(self, hints: Transcript) -> Api | None:
        """Return the student as it answers with no training, or None if it cannot answer.

        The `hints` serve only to tell which of its labels is which of the victim's.
        """
        return None

    def forget(self, keep: Sequence[Query]) -> None:  # noqa: B027
        """Free what is held in memory for any query that is not in `keep`."""

    def encode(self, query: Query) -> list[Window]:
        return self.task.encode(self.student.tokenizer, query)

    def weights(self, transcript: Transcript) -> list[float]:
        """Return each row's weight in training, which is higher for a rare class if rebalancing."""
        if self.training.rebalance and self.task.kind.fixed_classes and transcript:
            return balancing_weights([self.task.outcome(answer) for _, answer in transcript])
        return [1.0] * len(transcript)


class FineTuner(Trainer):
    """This trains every weight of the student on the victim's answers, as the paper does."""

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, *vars(self._schedule(0)).values()]

    def train(
        self, transcript: Transcript, seed: int, title: str, start: Any = None, noise: float = 0.0
    ) -> Copy:
        """Fine-tune a new network, or go on training `start`. `noise` is added to each gradient."""
        examples = []
        for (query, answer), weight in zip(transcript, self.weights(transcript), strict=True):
            windows = self.encode(query)
            targets = self.task.targets(query, windows, answer)
            for window, target in zip(windows, targets, strict=True):
                if target is not None:
                    examples.append(TrainingExample(window, target, weight))
        network = (start or self.student.network(self.task, seed)).to(self.context.device)
        schedule = replace(self._schedule(seed), noise=noise)
        if examples:
            with self.context.progress.stage(title, schedule.epochs * len(examples)) as advance:
                finetune(network, examples, self.task.head, schedule, advance, by_length)
        engine = TorchEngine(network, self.context.device)
        model = NetworkModel(self.task, self.student.tokenizer, engine)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            stage = self.context.progress.stage("Scoring the copy", len(queries))
            with stage as advance, mixed_precision(network):
                return model(queries, advance)

        return Copy(answer_all, lambda: network)

    def _schedule(self, seed: int) -> Schedule:
        training = self.training
        paper = self.task.paper
        # The paper's rates are for BERT-large, and barely move a narrow student.
        scaled = paper.learning_rate * PAPER_WIDTH / self.student.config.hidden_size
        return Schedule(training.epochs, paper.batch_size, training.learning_rate or scaled, seed)


class PartialTuner(FineTuner):
    """This trains only the upper half of the encoder, which tolerates a higher learning rate."""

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
    """This fits a head on a frozen encoder, which reads each query once for all budgets."""

    @cached_property
    def encoder(self) -> Any:
        """This is the frozen encoder. It is quantised for speed, unless copies may be saved."""
        network = self.student.network(self.task, seed=0)
        encoder = network.base_model.to(self.context.device)
        return frozen(encoder) if self.context.saves_copies else quantised(encoder)

    def states(self, rows: Sequence[Window]) -> Iterable[tuple[int, torch.Tensor]]:
        """Yield each row's index with the encoder's last layer for it, in any order."""
        return last_states(self.encoder, rows, by_length)

    def rehearse(self, queries: Sequence[Query]) -> None:
        """Run the encoder on the queries and keep nothing, so that the caller can time it."""
        list(self.states([window for query in queries for window in self.encode(query)]))

    @abstractmethod
    def embed(self, queries: Sequence[Query]) -> Floats:
        """Return one vector for each query."""


class RidgeProber(Prober):
    """This fits a ridge regression from the mean of the last layer to the victim's logits."""

    view: ClassVar[str] = "features"
    """This names the class's way of reading the encoder, as part of the features' cache key."""

    @property
    def can_save(self) -> bool:
        return can_fold(self.student.config, len(self.task.labels))

    def embed(self, queries: Sequence[Query]) -> Floats:
        scope = [self.view, self.student.fingerprint, self.context.saves_copies]
        progress = self.context.progress
        cache = self.context.cache
        stored = cache.each(scope, queries, self._pool, progress, "Running the encoder")
        return np.stack([np.frombuffer(value, np.float32) for value in stored])

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        if not transcript:
            # Every query was rejected. The head stays as it starts, as a fine-tuner's would.
            return FineTuner(self.training, self.student, self.context).train([], seed, title)
        return self.probed(transcript, self.embed, self.as_network)

    def scores(self, transcript: Transcript) -> Floats:
        """Return the victim's scores, with one row for each query."""
        return np.array([self.task.targets(query, (), answer)[0] for query, answer in transcript])

    def probed(
        self,
        transcript: Transcript,
        embed: Callable[[Sequence[Query]], Floats],
        as_network: Callable[[probe.LinearHead], Any],
    ) -> Copy:
        """Fit a head on the features from `embed`. `as_network` makes a network of that head."""
        scores = self.scores(transcript)
        weights = np.array(self.weights(transcript), np.float32)
        features = embed([query for query, _ in transcript])
        head = self.fit(features, scores, weights)
        if self.task.head.function == "sigmoid" and len(self.task.labels) > 1:
            head = probe.with_true_shares(head, features, scores)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            if not queries:
                return []
            rows = zip(queries, head.logits(embed(queries)), strict=True)
            return [self.task.decode(query, (), [logits]) for query, logits in rows]

        network = partial(as_network, head) if self.can_save else None
        return Copy(answer_all, network)

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        return probe.fit_ridge(features, scores, weights, self.task.head.logits_for)

    def as_network(self, head: probe.LinearHead) -> Any:
        """Build a transformers network that answers as the encoder with this head does."""
        network = self.student.network(self.task, seed=0, extra_layers=1)
        fold_probe(network, head)
        return network

    def unaided(self, hints: Transcript) -> Api | None:
        """Return a model that gives each text the label whose name it is most like."""
        task = self.task
        names = [phrase(label) for label in task.labels]
        if task.fields.pair or not (all(names) and task.can(Capability.WORD_SWAPS)):
            return None
        name_vectors = self.embed([Query(name) for name in names])

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            similarity = self.embed(queries) @ name_vectors.T / name_vectors.shape[1]
            # Some names are near every text, so each name's mean is taken off.
            rows = zip(queries, similarity - similarity.mean(axis=0), strict=True)
            return [task.decode(query, (), [logits]) for query, logits in rows]

        return answer_all

    def pooled(self, window: Window, states: Floats) -> Floats:
        """Reduce the states of a window's tokens to one vector."""
        return probe.pool(states)

    def _pool(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        """Return each query's vector as bytes, for the cache."""
        pooled = [b""] * len(queries)
        rows = [self.encode(query)[0] for query in queries]
        for index, states in self.states(rows):
            pooled[index] = self.pooled(rows[index], states.numpy()).tobytes()
            advance(1)
        return pooled
