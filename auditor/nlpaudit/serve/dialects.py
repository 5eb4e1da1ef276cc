"""Request bodies, in each API that the server speaks, and what they ask of the model.

A kind of answer makes its own JSON. A new one only lists its reply and its parameters here.
"""

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from nlpaudit.model.runner import NetworkModel
from nlpaudit.serve.refusals import Refusal, too_many_inputs
from nlpaudit.tasks.kinds import Served, Wire
from nlpaudit.types import Query

MAX_DEPTH = 8
_SHAPES = ({"question", "context"}, {"question", "passage"}, {"text", "text_pair"}, {"text"})

# Not `min_length`: a constrained string may not hold half a surrogate pair, and a query may.
Text = Annotated[str, Field(json_schema_extra={"minLength": 1})]
Texts = Annotated[list[Text], Field(min_length=1, max_length=2)]
Count = Annotated[int | None, Field(ge=1, description="a whole number from 1")]
Flag = Annotated[bool | None, Field(description="true or false")]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


@dataclass(frozen=True)
class Inference:
    """A request, in no dialect."""

    queries: Sequence[Query]
    render: Callable[[Sequence[Served[Any]]], Any]
    truncate: bool = True
    keep_end: bool | None = None
    """Which end of a long text to keep. None is the model's own."""


class Body(pydantic.BaseModel, strict=True):
    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _check(cls, value: Any, check: Callable[[Any], Any], info: pydantic.ValidationInfo) -> Any:
        """Refuses the first bad field, in its description's words. pydantic's would quote it."""
        try:
            return check(value)
        except pydantic.ValidationError:
            expected = cls.model_fields[str(info.field_name)].description
            raise Refusal("malformed", f'"{info.field_name}" must be {expected}.') from None


class Dialect(Body):
    """Its docstring describes the route in the OpenAPI document."""

    examples: ClassVar[dict[str, Any]]
    reply: ClassVar[Any]
    # text-embeddings-inference reads these at `/` too, so they hold in either dialect.
    raw_scores: Flag = None
    truncation_direction: Annotated[Literal["left", "right", "Left", "Right"] | None, AnyCase] = (
        Field(None, description="one of: left, right")
    )
    truncate: Flag = None

    @abstractmethod
    def inference(self, model: NetworkModel) -> Inference: ...

    def _asking(self, queries: list[Query], render: Callable[[Any], Any]) -> Inference:
        keep_end = self.truncation_direction == "left" if self.truncation_direction else None
        return Inference(queries, render, self.truncate is not False, keep_end)


class ScoredLabel(Body):
    label: str
    score: float


class ScoredSpan(Body):
    answer: str
    start: int
    end: int
    score: float


class NamedTexts(pydantic.BaseModel, strict=True):
    """Has "question" and "context", "question" and "passage", or "text" and perhaps "text_pair"."""

    question: Text | None = None
    text: Text | None = None
    context: Text | None = None
    passage: Text | None = None
    text_pair: Text | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check(cls, item: Any) -> Any:
        if isinstance(item, dict) and {n for n in item if item[n] is not None} not in _SHAPES:
            raise ValueError("unknown fields")
        return item


def _query(item: str | list[str] | NamedTexts) -> Query:
    if isinstance(item, NamedTexts):
        item = [text for text in vars(item).values() if text is not None]
    texts = [item] if isinstance(item, str) else item
    if not all(map(str.strip, texts)):
        raise Refusal("empty", "An input has no text.")
    return Query(*texts)


AsQuery = AfterValidator(_query)
"""So `inputs` is a query once it is read, or for a batch a list of them."""


class Parameters(Body):
    """A model reads those that apply to its answers, and ignores any other."""

    top_k: Count = None
    function_to_apply: Annotated[Literal["softmax", "sigmoid", "none"] | None, AnyCase] = Field(
        None, description="one of: softmax, sigmoid, none"
    )
    max_answer_len: Count = None
    handle_impossible_answer: Flag = None


class HuggingFace(Dialect, title="The Hugging Face Inference API"):
    """A list of inputs is a batch. Labels come in one list for each input. A question gets one
    span, or a list if top_k is over 1.
    """

    examples: ClassVar[dict[str, Any]] = {
        "text": {"inputs": "A warm, funny film.", "parameters": {"top_k": 1}},
        "pair": {"inputs": {"text": "It is raining.", "text_pair": "It is dry."}},
        "question": {"inputs": {"question": "When did it open?", "context": "It opened in 1962."}},
    }
    reply = list[list[ScoredLabel]] | ScoredSpan | list[ScoredSpan] | list[list[ScoredSpan]]
    parameters: Annotated[dict[str, Any] | None, WithJsonSchema(Parameters.model_json_schema())] = (
        Field(None, description="an object")
    )
    inputs: (
        Annotated[Text | NamedTexts, AsQuery]
        | Annotated[list[Annotated[Text | Texts | NamedTexts, AsQuery]], Field(fail_fast=True)]
    ) = Field(
        description='a string, an object with "question" and "context" or with "text" and '
        '"text_pair", or a list of them'
    )

    @pydantic.field_validator("parameters")
    @classmethod
    def _no_zero_shot(cls, parameters: dict[str, Any] | None) -> dict[str, Any] | None:
        if "candidate_labels" in (parameters or {}):
            raise Refusal("malformed", "This server does no zero-shot classification.")
        return parameters

    def inference(self, model: NetworkModel) -> Inference:
        (queries, batch), sent, kind = _queries(self.inputs), self.parameters or {}, model.task.kind
        asked = Parameters.model_validate({name: sent.get(name) for name in kind.parameters})
        wire = Wire(
            top_k=asked.top_k,
            function=asked.function_to_apply or ("none" if self.raw_scores else None),
            max_answer_len=asked.max_answer_len,
            may_decline=asked.handle_impossible_answer is not False,
            count_tokens=lambda text: len(model.tokenizer.pieces(text)),
        )
        return self._asking(queries, lambda served: kind.hugging_face(served, wire, batch))


class Tei(Dialect, title="text-embeddings-inference"):
    """A list of two strings is one pair. A list of lists is a batch."""

    examples: ClassVar[dict[str, Any]] = {
        "text": {"inputs": "A warm, funny film.", "raw_scores": True},
        "batch": {"inputs": [["A warm film."], ["It is raining.", "It is dry."]]},
    }
    reply = list[ScoredLabel] | list[list[ScoredLabel]] | list[ScoredSpan] | list[list[ScoredSpan]]
    inputs: (
        Annotated[Text | Texts, AsQuery]
        | Annotated[list[Annotated[Texts, AsQuery]], Field(fail_fast=True)]
    ) = Field(description='a string, one pair as ["a", "b"], or a batch as [["a"], ["b"], ["c"]]')

    def inference(self, model: NetworkModel) -> Inference:
        queries, batch = _queries(self.inputs)
        wire = Wire(function="none" if self.raw_scores else None)
        ranked = partial(model.task.kind.ranked, wire=wire)
        return self._asking(
            queries, lambda served: list(map(ranked, served)) if batch else ranked(served[0])
        )


def dialects(root: str) -> dict[str, type[Dialect]]:
    """By route. `root` is one of `ROOT_DIALECTS`."""
    return {"/": Tei if root == "tei" else HuggingFace, "/predict": Tei}


def parse(body: bytes, max_batch: int) -> dict[str, Any]:
    """Not pydantic's parser, which refuses half a surrogate pair and a byte-order mark."""
    too_deep = Refusal("over_limit", f"The JSON is nested more than {MAX_DEPTH} deep.")
    try:
        document = json.loads(body, parse_constant=int)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Refusal("malformed" if body else "empty", "The body is not valid JSON.") from None
    inputs = document.get("inputs") if isinstance(document, dict) else None
    # A list of two may be one pair.
    if isinstance(inputs, list) and len(inputs) > max(2, max_batch):
        raise too_many_inputs(max_batch)
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    if level:
        raise too_deep
    if not isinstance(document, dict) or "inputs" not in document:
        raise Refusal("malformed", 'The body must be a JSON object with "inputs".')
    if inputs == []:
        raise Refusal("empty", '"inputs" is empty.')
    return document


def _queries(inputs: Any) -> tuple[list[Query], bool]:
    """And whether they came as a batch."""
    return (inputs, True) if isinstance(inputs, list) else ([inputs], False)
