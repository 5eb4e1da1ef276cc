"""All that signing needs beside the key. Unlike the spec, it is remade for each model version."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nlpaudit_watermark.semantic.arrays import packed, unpacked
from nlpaudit_watermark.semantic.features import Floats, Projection, TokenTable
from nlpaudit_watermark.semantic.scales import Scale, scale_from_json
from nlpaudit_watermark.semantic.signing import Strength

SCHEMA_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class SignerSettings:
    labels: Sequence[str]
    scale: Scale
    model: str
    """The fingerprint of the only model whose last layer the projection can read."""
    vocabulary: str
    """A digest that tells whether another model has the same token ids."""
    projection: Projection | None
    table: TokenTable
    words: TokenTable | None = None
    """The same on hashes of words, for a guard that is given no token ids."""
    strength: Strength
    text_strength: Strength | None = None
    """For use with the detector that reads only words."""
    max_changed: float
    max_shift: float
    """The limits for which the strength was chosen."""
    axes: Floats | None = None
    """For an embedding model, whose projection reads the answer itself."""

    @property
    def shape(self) -> tuple[int, int]:
        """Of each of the key's two matrices."""
        width = self.table.vectors.shape[1]
        return width, len(self.labels) if self.axes is None else width

    def strength_at(self, max_shift: float, by_text: bool = False) -> Strength:
        """For a limit that was changed with no model at hand. The strong move never grows."""
        ratio, own = max_shift / self.max_shift, (by_text and self.text_strength) or self.strength
        return replace(own, reach=own.reach * ratio, strong=own.strong * min(1.0, ratio))

    def to_json(self) -> dict[str, Any]:
        projection = self.projection
        plain = ("model", "vocabulary", "max_changed", "max_shift")
        return {
            "schema_version": SCHEMA_VERSION,
            "labels": list(self.labels),
            "scale": self.scale.to_json(),
            **{name: getattr(self, name) for name in plain},
            "strength": asdict(self.strength),
            "projection": projection
            and {name: packed(array, "float32") for name, array in vars(projection).items()},
            "axes": None if self.axes is None else packed(self.axes, "float32"),
            "table": _table_json(self.table),
            "words": self.words and _table_json(self.words),
            "text_strength": self.text_strength and asdict(self.text_strength),
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "SignerSettings":
        given, table = fields["projection"], _table(fields["table"])
        projection = given and Projection(unpacked(given["mean"]), unpacked(given["weights"]))
        words, width = fields["words"] and _table(fields["words"]), len(table.mean)
        limits = {name: float(fields[name]) for name in ("max_changed", "max_shift")}
        axes = fields["axes"] and unpacked(fields["axes"])
        shaped = (
            (not projection or projection.weights.shape == (width, len(projection.mean)))
            and (axes is None or axes.shape == (width, len(fields["labels"])))
            and (not words or len(words.mean) == width)
        )
        if not (shaped and limits["max_shift"] and np.isfinite([*limits.values()]).all()):
            raise ValueError("its tables or its limits do not fit together")
        return cls(
            labels=[*map(str, fields["labels"])],
            scale=scale_from_json(fields["scale"], len(fields["labels"])),
            model=str(fields["model"]),
            vocabulary=str(fields["vocabulary"]),
            projection=projection,
            table=table,
            words=words,
            strength=_strength(fields["strength"]),
            text_strength=fields["text_strength"] and _strength(fields["text_strength"]),
            axes=axes,
            **limits,
        )


def _table(fields: Mapping[str, Any]) -> TokenTable:
    tokens, mean = [*map(int, fields["tokens"])], unpacked(fields["mean"])
    return TokenTable(tokens, unpacked(fields["vectors"]).reshape(len(tokens), len(mean)), mean)


def _table_json(table: TokenTable) -> dict[str, Any]:
    vectors, mean = packed(table.vectors, "float16"), packed(table.mean, "float32")
    return {"tokens": list(table.tokens), "vectors": vectors, "mean": mean}


def _strength(fields: Mapping[str, Any]) -> Strength:
    sizes = [float(fields[name]) for name in ("gentle", "reach", "strong", "released")]
    low, high = map(float, fields["saturation"])
    if not (low < high and np.isfinite(sizes).all()):
        raise ValueError("its strength is not one that can be used")
    return Strength(sizes[0], sizes[1], sizes[2], sizes[3], (low, high))
