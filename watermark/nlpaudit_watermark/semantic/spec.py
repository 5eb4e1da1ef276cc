"""All that a test of the semantic signature needs beside the key. It is made once and for good.

None of it may depend on the key. Features that lined up with it would accuse innocent models.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Any, ClassVar

import numpy as np

from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic.arrays import packed, unpacked
from nlpaudit_watermark.semantic.features import Floats
from nlpaudit_watermark.semantic.scales import Direction, Numbers, Scale, scale_from_json
from nlpaudit_watermark.semantic.signing import directions
from nlpaudit_watermark.signatures import FEWEST_REPLIES

SCHEMA_VERSION = 1
_ARRAYS = ("features", "reference", "copies", "gains")
_LARGEST = 60_000
"""Of a 16-bit float."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SemanticSpec:
    """The first three arrays have a row for each probe."""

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
    gains: Floats
    """(features, features). It undoes the shrinking of each feature by a copy that learns it."""

    def __post_init__(self) -> None:
        rows, table = len(self.texts), (len(self.texts), len(self.labels))
        shaped = self.features.ndim == 2 and len(self.features) == rows and self.features.size
        shaped = shaped and self.gains.shape == 2 * self.features.shape[1:]
        if not (shaped and self.reference.shape == self.copies.shape[1:] == table):
            raise ValueError("a signature has features and scores for each probe")
        named = all(isinstance(t, str) for texts in (self.labels, *self.texts) for t in texts)
        if not (named and {*map(len, self.texts)} <= {1, 2} and len(self.probes) == rows):
            raise ValueError("a signature has labels, and probes that all differ")

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "SemanticSpec":
        if fields["schema_version"] > SCHEMA_VERSION:
            raise ValueError("a later release wrote it")
        return cls(
            answers=str(fields["answers"]),
            ranked=bool(fields["ranked"]),
            labels=list(fields["labels"]),
            scale=scale_from_json(fields["scale"], len(fields["labels"])),
            texts=[tuple(texts) for texts in fields["probes"]],
            **{name: unpacked(fields[name]) for name in _ARRAYS},
        )

    def to_json(self) -> dict[str, Any]:
        """Published commitments hash exactly this, so it never changes."""
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {
            "schema_version": SCHEMA_VERSION,
            "answers": self.answers,
            "ranked": self.ranked,
            "labels": list(self.labels),
            "scale": self.scale.to_json(),
            "probes": [list(texts) for texts in self.texts],
            **{n: packed(a.clip(-_LARGEST, _LARGEST), "float16") for n, a in arrays.items()},
        }

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    @cached_property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        ids = (hashlib.sha256(json.dumps(["probe", t]).encode()).hexdigest() for t in self.texts)
        return {name[:20]: texts for name, texts in zip(ids, self.texts, strict=True)}

    def coefficients(self, replies: Mapping[int, Any], labels_only: bool) -> Numbers:
        """How each feature moves each of the suspect's scores. The key plays no part."""
        from nlpaudit_watermark.semantic import geometry, reading

        rows, embeds = sorted(replies), isinstance(self.scale, Direction)
        if embeds and rows:
            usual = mode(len(replies[row]) for row in rows)
            rows = [row for row in rows if len(replies[row]) == usual]
        if len(rows) < FEWEST_REPLIES:
            return np.zeros((self.features.shape[1], len(self.labels)))
        own, given = self.reference[rows].astype(float), [replies[row] for row in rows]
        features, copies = self.features[rows].astype(float), self.copies[:, rows].astype(float)
        if embeds:
            return geometry.stretch(features, [own, *copies], np.array(given, float))
        # Only a label can be read off its scores here. Other kinds come hardened already.
        harden = labels_only and self.answers == "label"
        theirs = reading.suspect_vectors(self.scale, self.labels, own, given, harden)
        if self.ranked and labels_only:
            lists = np.unique([self.texts[row][0] for row in rows], return_inverse=True)[1]
            features, own, copies, theirs = reading.by_order(lists, features, own, copies, theirs)
        return self.gains @ reading.coefficients(self.scale, features, own, copies, theirs)

    def log_p_values(
        self, replies: Mapping[int, Any], keys: Sequence[Key], labels_only: bool
    ) -> tuple[Numbers, Numbers]:
        from nlpaudit_watermark.semantic import reading

        found = self.coefficients(replies, labels_only)
        keyed = np.stack([directions(key, *found.shape) for key in keys])
        return reading.log_p_values(self.scale, found, keyed)
