"""From queries to what the detector reads, in one pass of the model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nlpaudit.detector.settings import FEATURES
from nlpaudit.errors import InputError
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.types import Query
from nlpaudit_detectors import words
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, WORDS, Rows, describe


class Described(NamedTuple):
    rows: Rows
    top_scores: list[float]


Describe = Callable[[Sequence[Query], Advance], Described]


def only_words(queries: Sequence[Query]) -> Rows:
    return Rows(np.zeros((len(queries), 0), np.float32), [words.read(q.texts) for q in queries])


def usable_features(model: Model, name: str, asked: Sequence[str], progress: Progress) -> list[str]:
    output = model.run(model.task.samples[:1])[0]
    given = {WORDS: True, LOGITS: bool(output.logits), LAST_LAYER: output.features is not None}
    if lacking := [feature for feature in asked if not given[feature]]:
        problem = f"{name} gives the detector no {' or '.join(lacking)} features"
        if tuple(asked) != FEATURES:
            raise InputError(
                f"{problem}. Give the PyTorch weights, or a graph with last_hidden_state, or leave "
                "out --features."
            )
        progress.notice(f"{problem}, so it goes mainly by each query's words, which is weaker.")
    return [feature for feature in asked if given[feature]]


def describer(model: Model, features: Sequence[str], cache: Cache) -> Describe:
    """Keeps numbers only. `Oracle` would also keep each answer, which can be a customer's text."""
    logits, per_token = model.run(model.task.samples[:1])[0].first_logits, model.task.kind.per_token
    edge = 1 + len(describe(logits, None, [LOGITS], per_token))
    columns = slice(1 if LOGITS in features else edge, None if LAST_LAYER in features else edge)

    def described(queries: Sequence[Query], advance: Advance) -> Described:
        def compute(due: Sequence[Query], _: Advance) -> list[bytes]:
            # Every feature is kept, so that an ablation runs the model no more.
            rows = (
                [o.answer.score, *describe(o.first_logits, o.features, FEATURES, per_token)]
                for o in model.run(due, advance)
            )
            return [np.array(row, "<f4").tobytes() for row in rows]

        # Under the whole set: no key then confirms a guess at one query, and as batches move the
        # last digits, the fit does not depend on what ran before.
        scope = ["described", model.fingerprint, model.task.identity, [q.texts for q in queries]]
        kept = cache.each(scope, queries, compute, Progress(), "")
        table = np.stack([np.frombuffer(row, "<f4") for row in kept])
        return Described(Rows(table[:, columns], only_words(queries).words), table[:, 0].tolist())

    return described
