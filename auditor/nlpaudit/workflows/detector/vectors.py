"""From queries to what the detector reads, in one pass of the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Memory

from nlpaudit.errors import InputError
from nlpaudit.model.runner import Model
from nlpaudit.progress import Advance, ignore
from nlpaudit.storage.files import digest
from nlpaudit.types import Query
from nlpaudit_detectors.detector import LAST_LAYER, LOGITS, Floats, describe

CACHE = "features"
_VERSION = 1
_CHUNK = 500


def check_outputs(model: Model, features: Sequence[str], name: str) -> None:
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


@dataclass(frozen=True)
class Vectors:
    model: Model
    features: Sequence[str]
    cache: Path | None = None

    def __call__(self, queries: Sequence[Query], advance: Advance = ignore) -> Floats:
        # Every feature is kept, so that an ablation runs the model no more.
        cached = Memory(self.cache, verbose=0).cache(_outputs, ignore=["model", "queries"])
        order = sorted(range(len(queries)), key=lambda index: sum(map(len, queries[index].texts)))
        found = []
        for start in range(0, len(order), _CHUNK):
            chunk = [queries[index] for index in order[start : start + _CHUNK]]
            key = digest([_VERSION, self.model.fingerprint, [query.texts for query in chunk]])
            outputs = cached(key, self.model, chunk)
            found.append(np.hstack([outputs[name] for name in self.features]))
            advance(len(chunk))
        vectors: Floats = np.vstack(found)[np.argsort(order)]
        return vectors


def _outputs(key: str, model: Model, queries: Sequence[Query]) -> dict[str, Floats]:
    """`key` stands for the other two in the cache, so that no text is written there."""
    outputs = model.run(queries)
    names = [LOGITS] if outputs[0].features is None else [LOGITS, LAST_LAYER]
    return {
        name: np.stack([describe(o.logits[0], o.features, [name]) for o in outputs])
        for name in names
    }
