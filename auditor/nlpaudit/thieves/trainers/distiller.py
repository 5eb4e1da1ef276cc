"""The distilling thief fine-tunes an encoder on the victim's logits, and then probes it."""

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

# These were chosen on training rows of GoEmotions and BANKING77.
_BATCH_SIZE = 16
_LEARNING_RATE = 3e-4
_REFERENCE_WIDTH = 384
"""The learning rate is for a student of this hidden size. A wider one gets a lower rate."""


class Distiller(RidgeProber):
    """This tunes the encoder, and then replaces its head by a ridge, which fits logits better."""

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
        rows = [self.encode(query)[0] for query, _ in transcript]
        scores = self.scores(transcript)
        logits = self.task.head.logits_for(scores.astype(float), smallest_trusted(scores))
        has_only_labels = probe.are_labels_only(scores)
        weights = self.weights(transcript) if has_only_labels else [1.0] * len(rows)
        schedule = self._schedule(seed)
        with self.context.progress.stage(title, schedule.epochs * len(rows)) as advance:
            distill(encoder, rows, logits, weights, schedule, advance, by_length)
        return self.probed(transcript, partial(self._embed, encoder), partial(self._fold, encoder))

    def fit(self, features: Floats, scores: Floats, weights: Floats) -> probe.LinearHead:
        to_logits = partial(self.task.head.logits_for, smallest=smallest_trusted(scores))
        return probe.fit_ridge(features, scores, weights, to_logits)

    def _embed(self, encoder: Any, queries: Sequence[Query]) -> Floats:
        """Return the tuned encoder's features. They belong to one copy, so they are not cached."""
        rows = [self.encode(query)[0] for query in queries]
        pooled = {}
        with self.context.progress.stage("Running the tuned encoder", len(rows)) as advance:
            for index, states in last_states(encoder, rows, by_length):
                pooled[index] = probe.pool(states.numpy())
                advance(1)
        return np.stack([pooled[index] for index in range(len(rows))])

    def _fold(self, encoder: Any, head: probe.LinearHead) -> Any:
        """Build a transformers network from the tuned encoder and the head."""
        network = self.student.network(self.task, seed=0, extra_layers=1)
        network.base_model.load_state_dict(encoder.state_dict(), strict=False)
        fold_probe(network, head)
        return network

    def _schedule(self, seed: int) -> Schedule:
        usual_rate = _LEARNING_RATE * _REFERENCE_WIDTH / self.student.config.hidden_size
        rate = self.training.learning_rate or usual_rate
        return Schedule(self.training.epochs, _BATCH_SIZE, rate, seed)
