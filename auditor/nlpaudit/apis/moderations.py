"""This is OpenAI's moderations API, for a classifier whose labels name kinds of harm.

The categories are the model's own labels, and not OpenAI's. A model's files do not say which labels
are harmful, so that is read from their names. If any name is unclear, the route is refused: a guess
could flag every harmless text, or let harmful ones through.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, cast

from pydantic import Field

from nlpaudit.apis.answers import AnswerOptions, as_json_list
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import Encoded, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import (
    Inference,
    JsonObject,
    RequestBody,
    Text,
    as_list,
)
from nlpaudit.apis.verifying import BatchForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.classification.flagged import is_harmful
from nlpaudit.tasks.classification.heads import ClassifierHead
from nlpaudit.types import Label, Query

_MOST_LABELS_SHOWN = 5
"""A refusal names at most this many unclear labels."""


def _harmful_labels(model: NetworkModel) -> list[str]:
    """List the labels that flag a text, or refuse a model from which no honest flag can be had."""
    task = model.task
    if task.kind is not LABEL or task.head.function not in ("softmax", "sigmoid"):
        raise _cannot_moderate("it gives no probabilities of labels.")
    unclear = [label for label in task.labels if is_harmful(label) is None]
    if unclear:
        raise _cannot_moderate(
            "its labels do not all say whether they are harmful "
            f"({', '.join(unclear[:_MOST_LABELS_SHOWN])}). The server's owner can start each such "
            "name with unsafe/ or safe/, in id2label in the model's config.json."
        )
    harmful = [label for label in task.labels if is_harmful(label)]
    if not harmful:
        raise _cannot_moderate("none of its labels is harmful.")
    if task.head.function == "softmax" and len(harmful) == len(task.labels):
        raise _cannot_moderate(
            "it always picks one label and all are harmful, so it would flag every text. If its "
            "labels are independent, the server's owner can set problem_type to "
            "multi_label_classification in the model's config.json."
        )
    return harmful


def _cannot_moderate(reason: str) -> Refusal:
    return Refusal(
        "wrong_model", f"This model cannot moderate: {reason} For its answers, POST to /predict."
    )


def _result(
    served: Served[Label], head: ClassifierHead, harmful: Collection[str]
) -> dict[str, Any]:
    """Write one guarded answer. A category is true if the answer picks it and it is harmful."""
    answer = served.answer
    picked = dict(zip(head.labels, head.harden(answer), strict=True))
    categories = {label: label in harmful and bool(picked[label]) for label in head.labels}
    shown = {item["label"]: item["score"] for item in as_json_list(LABEL, served, AnswerOptions())}
    scores = {label: shown[label] for label in answer.scores}
    return {
        "flagged": any(categories.values()),
        "categories": categories,
        "category_scores": scores,
        "category_applied_input_types": {label: ["text"] for label in head.labels},
    }


class TextPart(JsonObject):
    """This is a text that is given as a part of a multi-modal input."""

    type: Literal["text"] = Field(description='"text". Images are not taken')
    text: Text = Field("", description="a string")


class ModerationsBody(RequestBody, title="OpenAI: moderations"):
    """The categories are the model's own labels. A text is flagged if it gets a harmful one."""

    examples: ClassVar[dict[str, Any]] = {"batch": {"input": ["A warm film.", "A dull film."]}}
    reply = dict[str, Any]
    batch_key = "input"

    # A list of parts makes up one input, and the model reads only one text at a time.
    input: (
        Text
        | Annotated[list[Text], Field(fail_fast=True)]
        | Annotated[list[TextPart], Field(max_length=1)]
    ) = Field(description='a string, a list of strings, or a list of one part of type "text"')
    model: str | None = Field(None, max_length=200, description="a name")

    def inference(self, model: NetworkModel) -> Inference:
        harmful = _harmful_labels(model)
        head = cast(ClassifierHead, model.task.head)

        def render(served: Sequence[Served[Any]]) -> dict[str, Any]:
            return {
                "id": f"modr-{uuid.uuid4().hex}",
                "model": self.model or "",
                "results": [_result(guarded, head, harmful) for guarded in served],
            }

        # A blank comment is ordinary here, and must not cost the rest of its batch their answers.
        return self.ask([Query(_text_of(item)) for item in as_list(self.input)], render)


def _text_of(item: str | TextPart) -> str:
    if isinstance(item, str):
        return item
    return item.text


def _body(texts: Sequence[str], model_name: str | None) -> dict[str, Any]:
    body: dict[str, Any] = {"input": texts}
    if model_name:
        body["model"] = model_name
    return body


class ModerationsUpstream(UpstreamForm):
    """This reads `category_scores`, which must have a score for each of the model's labels."""

    paths = ("/v1/moderations", "/moderations")

    def body(self, items: Sequence[Encoded]) -> Any:
        return _body([self.text(item) for item in items], self.facts.model_name)

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        rows = []
        for result in reply["results"]:
            scores = [result["category_scores"][label] for label in self.task.labels]
            rows.append(self.as_logits(scores))
        return self.outputs(items, rows)


class ModerationsSuspect(BatchForm):
    """This asks an address that ends in `/moderations`, and keeps each result's scores."""

    def fits(self, query: Query) -> bool:
        is_one_text = query.pair is None
        return self.suspect.kind is LABEL and is_one_text and self.suspect.has_route("/moderations")

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return _body([query.text for query in queries], self.suspect.model_name)

    def locate(self, position: int, result: Any) -> tuple[Any, Any]:
        match result:
            case {"category_scores": Mapping() as scores}:
                # A server may give null for those of OpenAI's categories that its model lacks.
                given = {label: score for label, score in scores.items() if score is not None}
                return position, given
        return position, None


API = Api(
    routes={"/v1/moderations": ModerationsBody, "/moderations": ModerationsBody},
    upstream_forms={LABEL: ModerationsUpstream},
    suspect_forms=[ModerationsSuspect],
)
