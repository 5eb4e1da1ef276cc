"""The thief who fine-tunes an encoder on the victim's logits, and then probes it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.run.engine import by_length
from nlpaudit.tasks.base import Floats
from nlpaudit.thieves.trainers.base import Copy, RidgeProber, Transcript
from nlpaudit.thieves.trainers.methods import prober_for
from nlpaudit.thieves.trainers.probers import smallest_trusted
from nlpaudit.types import Query
from nlpaudit_attacks.extraction import probe
from nlpaudit_attacks.extraction.distill import distill
from nlpaudit_attacks.extraction.finetune import Schedule
from nlpaudit_attacks.extraction.probe_network import fold_probe
from nlpaudit_attacks.networks import last_states

_BATCH, _RATE, _AT_WIDTH = 16, 3e-4, 384
"""Chosen on training rows of GoEmotions and BANKING77. A wider student gets a lower rate."""


class Distiller(RidgeProber):
    """The head that it was tuned under is dropped, as a ridge then fits the logits better."""

    def check(self) -> None:
        if prober_for(self.task) is not RidgeProber:
            raise InputError(
                "--method distill needs a classifier or a regression model. Use --method finetune."
            )

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, *vars(self._schedule(0)).values()]

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        if not transcript:
            return super().train(transcript, seed, title)
        encoder = self.student.network(self.task, seed).base_model.to(self.context.device)
        rows, scores = [self.encode(query)[0] for query, _ in transcript], self.scores(transcript)
        logits = self.task.head.logits_for(scores.astype(float), smallest_trusted(scores))
        weights = self.weights(transcript) if probe.are_bare(scores) else [1.0] * len(rows)
        schedule = self._schedule(seed)
        with self.context.progress.stage(title, schedule.epochs * len(rows)) as advance:
            distill(encoder, rows, logits, weights, schedule, advance, by_length)
        return self.probed(transcript, partial(self._embed, encoder), partial(self._fold, encoder))

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        to_logits = partial(self.task.head.logits_for, smallest=smallest_trusted(scores))
        return probe.fit_ridge(features, scores, weights, to_logits)

    def _embed(self, encoder: Any, queries: Sequence[Query]) -> Floats:
        rows, pooled = [self.encode(query)[0] for query in queries], {}
        with self.context.progress.stage("Running the tuned encoder", len(rows)) as advance:
            for index, states in last_states(encoder, rows, by_length):
                pooled[index] = probe.pool(states.numpy())
                advance(1)
        return np.stack([pooled[index] for index in range(len(rows))])

    def _fold(self, encoder: Any, head: probe.LinearHead) -> Any:
        network = self.student.network(self.task, seed=0, extra_layers=1)
        network.base_model.load_state_dict(encoder.state_dict(), strict=False)
        fold_probe(network, head)
        return network

    def _schedule(self, seed: int) -> Schedule:
        usual = _RATE * _AT_WIDTH / self.student.config.hidden_size
        return Schedule(self.training.epochs, _BATCH, self.training.learning_rate or usual, seed)
