"""These tricks estimate the signature, and take it out of the scores before training."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nlpaudit.model.answers import Oracle
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Floats, Task
from nlpaudit.thieves.encoders import embed, word_table
from nlpaudit.thieves.theft import Supplies, Theft, ThiefResources, Trick, collect
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Transcript
from nlpaudit.types import Query
from nlpaudit_attacks.extraction import unsigning
from nlpaudit_detectors.words import pieces, word_ids

_MOST_PINNED = 1000
"""This is a judgement: more pinned queries read the signature better, and cost the thief more."""


class _UnsigningTrick(Trick):
    """This kind of trick needs a public encoder's features for each query."""

    def obstacle(self, thief: Thief, task: Task[Any]) -> str | None:
        if task.can(Capability.UNSIGNING):
            return None
        return "It attacks only the signature of a classifier or a regression model."

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        if resources.features or not resources.queries:
            return resources
        features = embed(supplies.runner, thief.encoders[0], resources.queries)
        return replace(resources, features=dict(zip(resources.queries, features, strict=True)))


class ReadOut(_UnsigningTrick):
    """The thief pins the model's answer, so that only the signature still moves the scores."""

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        if not resources.queries:
            return resources
        resources = super().equip(thief, resources, supplies)
        return replace(resources, pinned=_pinned(resources.queries, supplies.oracle))

    def apply(self, theft: Theft) -> Theft:
        resources = theft.resources
        task = theft.trainer.task
        pinned_transcript = collect(theft.thief, theft.api, task, resources.pinned)
        if not (pinned_transcript and theft.transcript):
            return theft
        without_pin = dict(zip(resources.pinned, resources.queries, strict=False))
        pinned_features = [resources.features[without_pin[query]] for query, _ in pinned_transcript]
        cleaned = unsigning.read_out(
            _logits(task, theft.transcript),
            _rows_for(theft.transcript, resources.features),
            _logits(task, pinned_transcript),
            np.stack(pinned_features),
        )
        return _relabelled(theft, cleaned)


class RegressOut(_UnsigningTrick):
    """The thief rebuilds the signature's features from public models, and regresses them out."""

    def equip(self, thief: Thief, resources: ThiefResources, supplies: Supplies) -> ThiefResources:
        queries = resources.queries
        if not queries:
            return resources
        resources = super().equip(thief, resources, supplies)
        words = [word for query in queries for text in query.texts for word in pieces(text)]
        encoders = list(thief.encoders)
        if thief.base:
            encoders.append(thief.base)
        table = word_table(supplies.runner, encoders, queries, words)
        guessed = table([word_ids(query.texts) for query in queries]).astype(np.float32)
        return replace(resources, guessed=dict(zip(queries, guessed, strict=True)))

    def apply(self, theft: Theft) -> Theft:
        if not theft.transcript:
            return theft
        cleaned = unsigning.regressed_out(
            _logits(theft.trainer.task, theft.transcript),
            _rows_for(theft.transcript, theft.resources.features),
            _rows_for(theft.transcript, theft.resources.guessed),
        )
        return _relabelled(theft, cleaned)


def _pinned(queries: Sequence[Query], oracle: Oracle) -> list[Query]:
    """Put a pin before each query: three short texts of one class, of which the model is surest."""
    task = oracle.model.task
    by_length = sorted(queries, key=lambda query: len(query.text))
    short = by_length[: len(by_length) // 3 + 1]
    answers = dict(zip(short, oracle.ask(short, "Labelling"), strict=True))
    surest = sorted(short, key=lambda query: -task.confidence(answers[query]))
    pinned_outcome = task.outcome(answers[surest[0]])
    alike = [query for query in surest if task.outcome(answers[query]) == pinned_outcome]
    pin = " ".join(query.text for query in alike[:3])
    return [replace(query, text=f"{pin} {query.text}") for query in queries[:_MOST_PINNED]]


def _rows_for(transcript: Transcript, features: Mapping[Query, Floats]) -> Floats:
    return np.stack([features[query] for query, _ in transcript])


def _logits(task: Task[Any], transcript: Transcript) -> unsigning.Numbers:
    targets = [task.targets(query, (), answer)[0] for query, answer in transcript]
    return task.head.logits_for(np.array(targets, float))


def _relabelled(theft: Theft, logits: unsigning.Numbers) -> Theft:
    """Replace each answer in the transcript by the one that its row of `logits` stands for."""
    task = theft.trainer.task
    transcript = [
        (query, task.decode(query, (), [row.astype(np.float32)]))
        for (query, _), row in zip(theft.transcript, logits, strict=True)
    ]
    return replace(theft, transcript=transcript)
