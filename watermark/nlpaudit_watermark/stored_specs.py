"""This module turns the stored document of a semantic signature's spec back into the spec.

Commitments hash that document, so it is never upgraded. Each version has a class instead.
"""

from collections.abc import Mapping
from typing import Any

from nlpaudit_watermark.signature.arrays import unpacked
from nlpaudit_watermark.signature.scales import Direction, scale_from_json
from nlpaudit_watermark.signature.spec import SCHEMA_VERSION, EmbeddingSpec, SemanticSpec, WordSpec
from nlpaudit_watermark.v1.layer_scores import LayerScoreSpec


def spec_from_json(document: Mapping[str, Any]) -> SemanticSpec:
    """Build the spec whose `to_json` returned this document."""
    if document["schema_version"] > SCHEMA_VERSION:
        raise ValueError("a later release wrote it")
    scale = scale_from_json(document["scale"], len(document["labels"]))
    common: dict[str, Any] = {
        "answers": str(document["answers"]),
        "ranked": bool(document["ranked"]),
        "labels": list(document["labels"]),
        "scale": scale,
        "texts": [tuple(texts) for texts in document["probes"]],
        "features": unpacked(document["features"]),
        "reference": unpacked(document["reference"]),
        "copies": unpacked(document["copies"]),
    }
    if document["schema_version"] == 1:
        gains = unpacked(document["gains"])
        if isinstance(scale, Direction):
            return EmbeddingSpec(**common, gains=gains)
        return LayerScoreSpec(**common, gains=gains)
    earlier = None
    if document["earlier"]:
        earlier = spec_from_json(document["earlier"])
    return WordSpec(**common, look_alikes=int(document["look_alikes"]), earlier=earlier)
