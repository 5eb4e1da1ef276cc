"""The dialect of text-embeddings-inference, at `POST /predict`."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlpaudit.model.runner import NetworkModel
from nlpaudit.serve import payload
from nlpaudit.serve.payload import Ask
from nlpaudit.serve.refusals import Refusal
from nlpaudit.serve.views import Reply
from nlpaudit_attacks.lessons import Objective


def read(document: Mapping[str, Any], model: NetworkModel) -> Ask:
    inputs = document["inputs"]
    batch = isinstance(inputs, list) and all(isinstance(item, list) for item in inputs)
    if not batch and isinstance(inputs, list) and len(inputs) > 2:
        raise Refusal(
            "malformed", '["a", "b"] is one pair. Write a batch as [["a"], ["b"], ["c"]].'
        )
    items = inputs if batch else [inputs if isinstance(inputs, list) else [inputs]]
    function = "none" if payload.flag(document, "raw_scores") else None
    side = payload.choice(document, "truncation_direction", ("left", "right"))

    def ranked(reply: Reply) -> list[dict[str, Any]]:
        if model.task.objective is Objective.SPAN:
            return [span.to_json() for span in reply.spans()]
        return reply.labels(function)

    def render(replies: Sequence[Reply]) -> Any:
        return list(map(ranked, replies)) if batch else ranked(replies[0])

    return Ask(
        [payload.query(*item) for item in items],
        render,
        truncate=payload.flag(document, "truncate") is not False,
        keep_end=None if side is None else side == "left",
    )
