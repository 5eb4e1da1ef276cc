"""This module holds a spec, which is all that the test of a signature needs apart from the key.

A spec has the probes, their features, and how unsigned models answer them. It is made once and
never changes, because commitments hold its hash. None of it may depend on the key: features that
lined up with the key would accuse innocent models. `reading` explains the test.

The guard reads specs too, and should not wait for SciPy to load. So `reading` is imported late.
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
from nlpaudit_watermark.signature.scales import Flags, Numbers, Scale

SCHEMA_VERSION = 2
_LARGEST_STORED = 60_000
"""Arrays are stored as 16-bit floats, which overflow a little above this."""
_TABLE_MIXES = np.array([[1.0, 0.0], [0.0, 1.0], [0.5**0.5, 0.5**0.5]])
"""A key gives a `LayerSpec` two tables of directions, and a copy may learn either or both.

So three mixes are tested. The squares of each row sum to 1, which keeps the mix standard normal.
"""
_WORD_TEST_SHARES = (0.55, 0.15, 0.15, 0.15)
"""A `WordSpec` runs the four tests that its `_coefficients` lists, with these shares of alpha.

They are a judgement that favours the test of all probes. Any that sum to 1 would be valid.
"""


class ProbeTables(NamedTuple):
    """Each table has a row for each probe that the suspect answered. `copies` stacks several."""

    features: Numbers
    reference: Numbers
    copies: Numbers
    suspect: Numbers


@dataclass(frozen=True, kw_only=True, eq=False)
class SemanticSpec(ABC):
    """This holds the probes, and what the owner knows of them. Arrays have a row for each probe."""

    name: ClassVar[str] = "semantic"

    answers: str = "label"
    """This is the kind of answer that the signature is put on."""
    ranked: bool = False
    """This says whether probes with the same first text are one list, which a suspect orders."""
    labels: Sequence[str]
    scale: Scale
    texts: Sequence[tuple[str, ...]]
    """This has each probe's text, or its pair of texts."""
    features: Floats
    reference: Floats
    """These are the unsigned score vectors of the owner's model."""
    copies: Floats
    """These are the same from some unsigned copies. Where they all err, an innocent one may too."""

    def __post_init__(self) -> None:
        probe_count = len(self.texts)
        has_features = (
            self.features.ndim == 2 and len(self.features) == probe_count and self.features.size > 0
        )
        scores_shape = (probe_count, len(self.labels))
        has_scores = self.reference.shape == self.copies.shape[1:] == scores_shape
        if not (has_features and has_scores):
            raise ValueError("a signature must have features and scores for each probe")

        probe_texts = [text for texts in self.texts for text in texts]
        are_texts = all(isinstance(text, str) for text in (*self.labels, *probe_texts))
        are_singles_or_pairs = all(len(texts) in (1, 2) for texts in self.texts)
        if not (are_texts and are_singles_or_pairs and len(self.probes) == probe_count):
            raise ValueError("a signature must have labels, and probes that all differ")

    def to_json(self) -> dict[str, Any]:
        """Return the document that commitments hash. For each version, it never changes."""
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
        """This is the spec's hash, which a commitment holds."""
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    @cached_property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """This has each probe's texts by its id, in the order of the arrays' rows."""
        return {_probe_id(texts): texts for texts in self.texts}

    @property
    def with_earlier(self) -> list["SemanticSpec"]:
        """This lists every spec that the workspace has signed with, oldest first."""
        return [self]

    @abstractmethod
    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        """Return each key's log p-value and its z-score. `replies` are by probe number."""

    def _no_coefficients(self) -> Numbers:
        """Return the coefficients of a suspect that answered too few probes to show anything."""
        return np.zeros((self.features.shape[1], len(self.labels)))

    def _tables(
        self, replies: Mapping[int, Any], rows: list[int], labels_only: bool
    ) -> ProbeTables:
        """Line the suspect's replies to the probes in `rows` up with what the spec has for them."""
        from nlpaudit_watermark.signature import reading

        reference = self.reference[rows].astype(float)
        suspect = reading.suspect_vectors(
            self.scale,
            self.labels,
            reference,
            replies=[replies[row] for row in rows],
            # Only a label can be read off its scores here. The caller reduces other kinds.
            labels_only=labels_only and self.answers == "label",
        )
        tables = ProbeTables(
            features=self.features[rows].astype(float),
            reference=reference,
            copies=self.copies[:, rows].astype(float),
            suspect=suspect,
        )
        if self.ranked and labels_only:
            first_texts = [self.texts[row][0] for row in rows]
            _, list_numbers = np.unique(first_texts, return_inverse=True)
            return ProbeTables(*reading.by_order(list_numbers, *tables))
        return tables


@dataclass(frozen=True, kw_only=True, eq=False)
class LayerSpec(SemanticSpec):
    """This spec's features come from the model's last layer. It is stored as version 1."""

    gains: Floats
    """A copy learns each feature only in part. This (features, features) table undoes that."""

    def __post_init__(self) -> None:
        super().__post_init__()
        feature_count = self.features.shape[1]
        if self.gains.shape != (feature_count, feature_count):
            raise ValueError("a signature must have a gain for each pair of features")

    def to_json(self) -> dict[str, Any]:
        return {"schema_version": 1, **super().to_json(), "gains": _packed(self.gains)}

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.signature import reading

        coefficients = self._coefficients(replies, labels_only)
        key_tables = np.stack([directions.for_layer(key, *coefficients.shape) for key in keys])
        # The letters stand for mix, table, key, feature and column.
        mixes = np.einsum("mt,ktfc->mkfc", _TABLE_MIXES, key_tables)
        log_tails = [reading.log_tail(self.scale, coefficients, mix) for mix in mixes]
        equal_shares = [1 / len(log_tails)] * len(log_tails)
        return reading.best_of(log_tails, equal_shares)

    @abstractmethod
    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        """Find how each feature moves each column of the suspect's replies, without the key."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingSpec(LayerSpec):
    """This spec finds the signature on embeddings."""

    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        rows = sorted(replies)
        if rows:
            # Vectors of another length than most have cannot be in the same table.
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
    """This many of the first probes are like the owner's traffic. The others are public text."""
    earlier: SemanticSpec | None = None
    """This is the spec that it replaced. Copies from before then still carry that signature."""

    @property
    def with_earlier(self) -> list[SemanticSpec]:
        if self.earlier is None:
            return [self]
        return [self.earlier, self]

    def to_json(self) -> dict[str, Any]:
        earlier = None if self.earlier is None else self.earlier.to_json()
        return {
            "schema_version": 2,
            **super().to_json(),
            "look_alikes": self.look_alikes,
            "earlier": earlier,
        }

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.signature import reading

        shape = (self.features.shape[1], len(self.labels))
        key_tables = np.stack([directions.for_scores(key, self.digest, *shape) for key in keys])
        log_tails = [
            reading.log_tail(self.scale, coefficients, key_tables)
            for coefficients in self._coefficients(replies, labels_only)
        ]
        return reading.best_of(log_tails, _WORD_TEST_SHARES)

    def _coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> list[Numbers]:
        """Find, for each of four tests, how each feature moves each score. The key plays no part.

        A copy shows the signature best on text like that which its thief sent, which is unknown. So
        all probes are tested, then the look-alikes, then the others. The last test reads all probes
        again as probabilities, for a copy that was fitted to those and not to their logarithms.
        """
        from nlpaudit_watermark.signature import reading

        rows = sorted(replies)
        if len(rows) < FEWEST_REPLIES:
            return [self._no_coefficients() for _ in _WORD_TEST_SHARES]
        tables = self._tables(replies, rows, labels_only)

        def coefficients_on(is_chosen: Flags, suspect: Numbers) -> Numbers:
            if is_chosen.sum() < FEWEST_REPLIES:
                return self._no_coefficients()
            return reading.residual_coefficients(
                self.scale,
                features=tables.features[is_chosen],
                reference=tables.reference[is_chosen],
                copies=tables.copies[:, is_chosen],
                suspect=suspect[is_chosen],
            )

        every_probe = np.full(len(rows), True)
        is_look_alike = np.array(rows) < self.look_alikes
        return [
            coefficients_on(every_probe, tables.suspect),
            coefficients_on(is_look_alike, tables.suspect),
            coefficients_on(~is_look_alike, tables.suspect),
            coefficients_on(every_probe, self.scale.scores(tables.suspect)),
        ]


def _probe_id(texts: tuple[str, ...]) -> str:
    return hashlib.sha256(json.dumps(["probe", texts]).encode()).hexdigest()[:20]


def _packed(array: Floats) -> dict[str, Any]:
    return packed(array.clip(-_LARGEST_STORED, _LARGEST_STORED), "float16")
