"""The Hugging Face Inference API's dialect, at `POST /`."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlpaudit.model.runner import NetworkModel
from nlpaudit.serve import payload
from nlpaudit.serve.payload import Ask
from nlpaudit.serve.refusals import Refusal
from nlpaudit.serve.views import FUNCTIONS, Reply
from nlpaudit.types import Query
from nlpaudit_attacks.lessons import Objective

_SHAPES = (("question", "context"), ("question", "passage"), ("text", "text_pair"), ("text",))


def read(document: Mapping[str, Any], model: NetworkModel) -> Ask:
    inputs, parameters = document["inputs"], document.get("parameters")
    if not isinstance(parameters, dict | None):
        raise Refusal("malformed", '"parameters" must be an object.')
    parameters, batch = parameters or {}, isinstance(inputs, list)
    if "candidate_labels" in parameters:
        raise Refusal("malformed", "This server does no zero-shot classification.")
    queries = [_query(item) for item in (inputs if batch else [inputs])]
    top_k = payload.count(parameters, "top_k")
    if model.task.objective is not Objective.SPAN:
        function = payload.choice(parameters, "function_to_apply", list(FUNCTIONS))
        return Ask(queries, lambda replies: [reply.labels(function)[:top_k] for reply in replies])

    # The window's own options are not read: another window could undo a mark.
    longest = payload.count(parameters, "max_answer_len")
    may_decline = payload.flag(parameters, "handle_impossible_answer") is not False

    def answer(reply: Reply) -> Any:
        spans = [
            span
            for span in reply.spans()
            if (span.answer or may_decline)
            and (longest is None or len(model.tokenizer.pieces(span.answer)) <= longest)
        ]
        best = [span.to_json() for span in spans or reply.spans()[:1]]
        return best[:top_k] if top_k and top_k > 1 else best[0]

    def render(replies: Sequence[Reply]) -> Any:
        return list(map(answer, replies)) if batch else answer(replies[0])

    return Ask(queries, render)


def _query(item: object) -> Query:
    if isinstance(item, list):
        return payload.query(*item)
    if not isinstance(item, dict):
        return payload.query(item)
    given = {name for name, value in item.items() if value is not None}
    for shape in _SHAPES:
        if given == set(shape):
            return payload.query(*(item[name] for name in shape))
    raise Refusal(
        "malformed", 'An input object has "question" and "context", or "text" and "text_pair".'
    )
