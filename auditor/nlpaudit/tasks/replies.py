"""The shapes in which other people's code reports a classification."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from nlpaudit.types import Label


def reply_scores(reply: Any) -> dict[str, float]:
    """Scores by label. Raises ValueError for a reply of no known shape."""
    try:
        scores = {str(label): float(score) for label, score in _pairs(reply)}
    except (TypeError, KeyError) as error:
        raise ValueError(f"{str(reply)[:60]!r} is neither a label nor scores") from error
    if not scores or not all(map(math.isfinite, scores.values())):
        raise ValueError(f"{str(reply)[:60]!r} holds no finite scores")
    return scores


def _pairs(reply: Any) -> list[tuple[Any, Any]]:
    if hasattr(reply, "tolist"):
        reply = reply.tolist()
    if isinstance(reply, Label):
        return list(reply.scores.items())
    if isinstance(reply, str | Integral):
        return [(reply, 1.0)]
    if isinstance(reply, Real):
        return [("LABEL_0", reply)]
    if isinstance(reply, Mapping):
        if isinstance(reply.get("scores"), Mapping):
            return list(reply["scores"].items())
        if "label" in reply:
            return [(reply["label"], reply.get("score", 1.0))]
        return list(reply.items())
    return [
        (item["label"], item["score"]) if isinstance(item, Mapping) else (f"LABEL_{index}", item)
        for index, item in enumerate(reply)
    ]
