"""From queries to the vectors that the detector reads, in one pass of the model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.model.runner import Model
from nlpaudit.progress import Advance, Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.types import Query
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, Floats, describe


def vectors_of(
    model: Model, features: Sequence[str], queries: Sequence[Query], advance: Advance
) -> Floats:
    outputs = model.run(queries, advance)
    return np.stack([describe(each.logits[0], each.features, features) for each in outputs])


@dataclass(frozen=True)
class CachedVectors:
    """Keeps numbers only. `Oracle` would also keep each answer, which can be a customer's text."""

    model: Model
    cache: Cache
    columns: slice
    """Of a vector with every feature. All are kept, so that an ablation runs the model no more."""

    @classmethod
    def open(
        cls, model: Model, name: str, features: Sequence[str], cache: Cache
    ) -> "CachedVectors":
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
        edge = len(describe(output.logits[0], None, [LOGITS]))
        columns = slice(0 if LOGITS in features else edge, None if LAST_LAYER in features else edge)
        return cls(model, cache, columns)

    def __call__(self, queries: Sequence[Query], progress: Progress) -> Floats:
        def compute(due: Sequence[Query], advance: Advance) -> list[bytes]:
            rows = vectors_of(self.model, (LOGITS, LAST_LAYER), due, advance)
            return [row.tobytes() for row in rows.astype("<f4")]

        scope = ["detector vectors", self.model.fingerprint, self.model.task.identity]
        kept = self.cache.each(scope, queries, compute, progress, "Running the model")
        return np.stack([np.frombuffer(row, "<f4")[self.columns] for row in kept])
