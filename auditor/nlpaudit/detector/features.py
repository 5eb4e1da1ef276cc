"""This module turns queries into the features that the detector reads, and caches them.

The model runs once on each query, whichever features are wanted.
"""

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
    """This holds the detector's features of some queries, and the model's confidence in each."""

    rows: Rows
    top_scores: list[float]


Describe = Callable[[Sequence[Query], Advance], Described]


def only_words(queries: Sequence[Query]) -> Rows:
    """Describe queries by their words alone, which needs no model."""
    no_model_features = np.zeros((len(queries), 0), np.float32)
    return Rows(no_model_features, [words.read(query.texts) for query in queries])


def usable_features(
    model: Model, model_name: str, requested: Sequence[str], progress: Progress
) -> list[str]:
    """Return the requested features that the model gives.

    A missing one is an error, unless the request is the default of all features.
    """
    output = model.run(model.task.samples[:1])[0]
    is_available = {
        WORDS: True,
        LOGITS: bool(output.logits),
        LAST_LAYER: output.features is not None,
    }
    missing = [feature for feature in requested if not is_available[feature]]
    if missing:
        problem = f"{model_name} gives the detector no {' or '.join(missing)} features"
        if tuple(requested) != FEATURES:
            raise InputError(
                f"{problem}. Give the PyTorch weights, or a graph with last_hidden_state, or leave "
                "out --features."
            )
        progress.notice(f"{problem}, so it goes mainly by each query's words, which is weaker.")
    return [feature for feature in requested if is_available[feature]]


def describer(model: Model, features: Sequence[str], cache: Cache) -> Describe:
    """Return a function that runs the model on queries, and gives these features of each.

    It caches only numbers. `Oracle` would also cache each answer, which can be a customer's text.
    A cached row holds the top score, then the logits' features, then the last layer's. It holds
    them all, so that trying other features does not run the model again.
    """
    sample_logits = model.run(model.task.samples[:1])[0].first_logits
    per_token = model.task.kind.per_token
    last_layer_start = 1 + len(describe(sample_logits, None, [LOGITS], per_token))
    first_column = 1 if LOGITS in features else last_layer_start
    end_column = None if LAST_LAYER in features else last_layer_start

    def describe_queries(queries: Sequence[Query], advance: Advance) -> Described:
        def compute(uncached: Sequence[Query], _: Advance) -> list[bytes]:
            encoded_rows = []
            for output in model.run(uncached, advance):
                values = describe(output.first_logits, output.features, FEATURES, per_token)
                encoded_rows.append(np.array([output.answer.score, *values], "<f4").tobytes())
            return encoded_rows

        # Each cache key depends on the whole set of queries, so no key can confirm a guess at one
        # query. Also, batching moves the last digits, and this way the fit never depends on what
        # was run before.
        all_texts = [query.texts for query in queries]
        scope = ["described", model.fingerprint, model.task.identity, all_texts]
        cached_rows = cache.each(scope, queries, compute, Progress(), "")
        table = np.stack([np.frombuffer(row, "<f4") for row in cached_rows])
        rows = Rows(table[:, first_column:end_column], only_words(queries).words)
        return Described(rows, top_scores=table[:, 0].tolist())

    return describe_queries
