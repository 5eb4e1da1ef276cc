"""From queries to the vectors that the detector reads, in one pass of the model."""

from collections.abc import Callable, Sequence

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.runner import Model
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.types import Query
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, Floats, describe

Vectors = Callable[[Sequence[Query], Advance], Floats]


def vectors_of(
    model: Model, features: Sequence[str], queries: Sequence[Query], advance: Advance
) -> Floats:
    outputs, per_token = model.run(queries, advance), model.task.kind.per_token
    return np.stack([describe(o.logits[0], o.features, features, per_token) for o in outputs])


def cached_vectors(model: Model, name: str, features: Sequence[str], cache: Cache) -> Vectors:
    """Keeps numbers only. `Oracle` would also keep each answer, which can be a customer's text."""
    output = model.run(model.task.samples[:1])[0]
    if not output.logits:
        raise InputError(
            f"{name} is a predict function, and the detector reads a network's logits and last "
            "layer. Give the model's folder."
        )
    if LAST_LAYER in features and output.features is None:
        raise InputError(
            f"The graph of {name} gives logits and no last layer. Give the PyTorch weights, or "
            "export it with last_hidden_state, or settle for the much weaker --features logits."
        )
    edge = len(describe(output.logits[0], None, [LOGITS], model.task.kind.per_token))
    columns = slice(0 if LOGITS in features else edge, None if LAST_LAYER in features else edge)

    def vectors(queries: Sequence[Query], advance: Advance) -> Floats:
        def compute(due: Sequence[Query], _: Advance) -> list[bytes]:
            # Every feature is kept, so that an ablation runs the model no more.
            rows = vectors_of(model, (LOGITS, LAST_LAYER), due, advance)
            return [row.tobytes() for row in rows.astype("<f4")]

        # Under the whole set: no key then confirms a guess at one query, and as batches move the
        # last digits, the fit does not depend on what ran before.
        scope = ["detector", model.fingerprint, model.task.identity, [q.texts for q in queries]]
        kept = cache.each(scope, queries, compute, Progress(), "")
        return np.stack([np.frombuffer(row, "<f4")[columns] for row in kept])

    return vectors
