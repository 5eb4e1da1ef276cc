"""All that a test of the semantic signature needs beside the key. It is made once and for good.

None of it may depend on the key. Features that lined up with it would accuse innocent models.
"""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nlpaudit_watermark.evidence.signatures import FEWEST_REPLIES
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.signature import directions, geometry
from nlpaudit_watermark.signature.arrays import packed
from nlpaudit_watermark.signature.features import Floats
from nlpaudit_watermark.signature.scales import Numbers, Scale

SCHEMA_VERSION = 2
_LARGEST = 60_000
"""Of a 16-bit float."""
_MIXES = np.array([[1.0, 0.0], [0.0, 1.0], [0.5**0.5, 0.5**0.5]])
"""A `LayerSpec` has two tables of directions. A copy learns the one, the other, or some of each."""
_SHARES = (0.55, 0.15, 0.15, 0.15)
"""A `WordSpec` tests all probes, the look-alikes, the others, and all again as probabilities."""


class ProbeTables(NamedTuple):
    """Each table has a row for each probe that the suspect answered. `copies` stacks several."""

    features: Numbers
    reference: Numbers
    copies: Numbers
    suspect: Numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class SemanticSpec(ABC):
    """Holds the probes, and what the owner knows about each. Arrays have a row for each probe."""

    name: ClassVar[str] = "semantic"

    answers: str = "label"
    """The kind of answer that it signs."""
    ranked: bool = False
    """Whether probes with the same first text are one list, of which a suspect shows the order."""
    labels: Sequence[str]
    scale: Scale
    texts: Sequence[tuple[str, ...]]
    features: Floats
    reference: Floats
    """The owner's unsigned score vectors."""
    copies: Floats
    """The same from some unsigned copies. Where they all err, an innocent copy would too."""

    def __post_init__(self) -> None:
        rows, table = len(self.texts), (len(self.texts), len(self.labels))
        shaped = self.features.ndim == 2 and len(self.features) == rows and self.features.size
        if not (shaped and self.reference.shape == self.copies.shape[1:] == table):
            raise ValueError("a signature has features and scores for each probe")
        named = all(isinstance(t, str) for texts in (self.labels, *self.texts) for t in texts)
        if not (named and {*map(len, self.texts)} <= {1, 2} and len(self.probes) == rows):
            raise ValueError("a signature has labels, and probes that all differ")

    def to_json(self) -> dict[str, Any]:
        """Give the document that commitments hash. For each version, it never changes."""
        return {
            "answers": self.answers,
            "ranked": self.ranked,
            "labels": list(self.labels),
            "scale": self.scale.to_json(),
            "probes": [list(texts) for texts in self.texts],
            "features": _packed(self.features),
            "reference": _packed(self.reference),
            "copies": _packed(self.copies),
        }

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    @cached_property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        ids = (hashlib.sha256(json.dumps(["probe", t]).encode()).hexdigest() for t in self.texts)
        return {name[:20]: texts for name, texts in zip(ids, self.texts, strict=True)}

    @property
    def with_earlier(self) -> list["SemanticSpec"]:
        """Every spec that the workspace has signed with, oldest first."""
        return [self]

    @abstractmethod
    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """Give each key's log p-value and its z. `replies` are by probe number."""

    def _no_coefficients(self) -> Numbers:
        """Give the coefficients of a suspect that answered too few probes to show anything."""
        return np.zeros((self.features.shape[1], len(self.labels)))

    def _tables(
        self, replies: Mapping[int, Any], rows: list[int], labels_only: bool
    ) -> ProbeTables:
        from nlpaudit_watermark.signature import reading

        reference = self.reference[rows].astype(float)
        given = [replies[row] for row in rows]
        # Only a label can be read off its scores here. Other kinds come hardened already.
        harden = labels_only and self.answers == "label"
        tables = ProbeTables(
            features=self.features[rows].astype(float),
            reference=reference,
            copies=self.copies[:, rows].astype(float),
            suspect=reading.suspect_vectors(self.scale, self.labels, reference, given, harden),
        )
        if not (self.ranked and labels_only):
            return tables
        lists = np.unique([self.texts[row][0] for row in rows], return_inverse=True)[1]
        return ProbeTables(*reading.by_order(lists, *tables))


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerSpec(SemanticSpec):
    """This spec's features come from the model's last layer. It is stored as version 1."""

    gains: Floats
    """(features, features). It undoes the shrinking of each feature by a copy that learns it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gains.shape != 2 * self.features.shape[1:]:
            raise ValueError("a signature has a gain for each pair of features")

    def to_json(self) -> dict[str, Any]:
        return {"schema_version": 1, **super().to_json(), "gains": _packed(self.gains)}

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.signature import reading

        coefficients = self._coefficients(replies, labels_only)
        keyed = np.stack([directions.for_layer(key, *coefficients.shape) for key in keys])
        mixes = np.einsum("mt,ktfc->mkfc", _MIXES, keyed)
        tails = [reading.log_tail(self.scale, coefficients, mix) for mix in mixes]
        return reading.best_of(tails, [1 / len(tails)] * len(tails))

    @abstractmethod
    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        """Find how each feature moves each column of the suspect's replies, without the key."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingSpec(LayerSpec):
    """This spec finds the signature on embeddings."""

    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        rows = sorted(replies)
        if rows:
            usual_length = mode(len(replies[row]) for row in rows)
            rows = [row for row in rows if len(replies[row]) == usual_length]
        if len(rows) < FEWEST_REPLIES:
            return self._no_coefficients()
        unsigned = [table[rows].astype(float) for table in (self.reference, *self.copies)]
        suspect = np.array([replies[row] for row in rows], float)
        return geometry.stretch(self.features[rows].astype(float), unsigned, suspect)


@dataclass(frozen=True, kw_only=True, eq=False)
class WordSpec(SemanticSpec):
    """This spec finds the signature on scores, whose features come from a query's words."""

    look_alikes: int
    """How many of the first probes are like the owner's traffic. The others are public text."""
    earlier: SemanticSpec | None = None
    """The spec that it took over from. Copies from before then still carry that signature."""

    @property
    def with_earlier(self) -> list[SemanticSpec]:
        return [self.earlier, self] if self.earlier else [self]

    def to_json(self) -> dict[str, Any]:
        return {
            "schema_version": 2,
            **super().to_json(),
            "look_alikes": self.look_alikes,
            "earlier": self.earlier and self.earlier.to_json(),
        }

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.signature import reading

        shape = self.features.shape[1], len(self.labels)
        keyed = np.stack([directions.for_scores(key, self.digest, *shape) for key in keys])
        found = self._coefficients(replies, labels_only)
        tails = [reading.log_tail(self.scale, each, keyed) for each in found]
        return reading.best_of(tails, _SHARES)

    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> list[Numbers]:
        """Find, for each test, how each feature moves each score. The key plays no part."""
        from nlpaudit_watermark.signature import reading

        nothing = self._no_coefficients()
        rows = sorted(replies)
        if len(rows) < FEWEST_REPLIES:
            return [nothing] * len(_SHARES)
        features, own, copies, suspect = self._tables(replies, rows, labels_only)

        def on(chosen: Any, theirs: Numbers) -> Numbers:
            if chosen.sum() < FEWEST_REPLIES:
                return nothing
            return reading.residual_coefficients(
                self.scale, features[chosen], own[chosen], copies[:, chosen], theirs[chosen]
            )

        every = np.full(len(rows), True)
        alike = np.array(rows) < self.look_alikes
        return [
            on(every, suspect),
            on(alike, suspect),
            on(~alike, suspect),
            on(every, self.scale.scores(suspect)),
        ]


def _packed(array: Floats) -> dict[str, Any]:
    return packed(array.clip(-_LARGEST, _LARGEST), "float16")
