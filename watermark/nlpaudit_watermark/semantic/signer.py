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
    strength: Strength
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

    def strength_at(self, max_shift: float) -> Strength:
        """For a limit that was changed with no model at hand. The strong move never grows."""
        ratio, own = max_shift / self.max_shift, self.strength
        return replace(own, reach=own.reach * ratio, strong=own.strong * min(1.0, ratio))

    def to_json(self) -> dict[str, Any]:
        projection, table = self.projection, self.table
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
            "table": {
                "tokens": list(table.tokens),
                "vectors": packed(table.vectors, "float16"),
                "mean": packed(table.mean, "float32"),
            },
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "SignerSettings":
        given, words, strength = fields["projection"], fields["table"], fields["strength"]
        projection = given and Projection(unpacked(given["mean"]), unpacked(given["weights"]))
        tokens = [*map(int, words["tokens"])]
        table = TokenTable(tokens, unpacked(words["vectors"]), unpacked(words["mean"]))
        width, (low, high) = len(table.mean), map(float, strength["saturation"])
        sizes = [float(strength[name]) for name in ("gentle", "reach", "strong", "released")]
        limits = {name: float(fields[name]) for name in ("max_changed", "max_shift")}
        shaped = table.vectors.shape == (len(tokens), width) and (
            not projection or projection.weights.shape == (width, len(projection.mean))
        )
        axes = fields["axes"] and unpacked(fields["axes"])
        shaped = shaped and (axes is None or axes.shape == (width, len(fields["labels"])))
        numbers = np.array([*sizes, *limits.values()])
        if not (shaped and low < high and limits["max_shift"] and np.all(abs(numbers) < np.inf)):
            raise ValueError("its tables or its strength do not fit together")
        return cls(
            labels=[*map(str, fields["labels"])],
            scale=scale_from_json(fields["scale"], len(fields["labels"])),
            model=str(fields["model"]),
            vocabulary=str(fields["vocabulary"]),
            projection=projection,
            table=table,
            strength=Strength(sizes[0], sizes[1], sizes[2], sizes[3], (low, high)),
            axes=axes,
            **limits,
        )
