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

from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.serve.refusals import Refusal, too_many_inputs
from nlpaudit.tasks.answer_kind import Served, Wire
from nlpaudit.tasks.embedding.task import Embed
from nlpaudit.tasks.zero_shot import TEMPLATE, ZeroShot, entailment, served_candidate_scores
from nlpaudit.types import Query

MAX_DEPTH = 8
_ZERO_SHOT = ("candidate_labels", "hypothesis_template", "multi_label")
_MOST_PAIRS, _LONGEST_TEMPLATE = 10_000, 1000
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
    without_model: Callable[[], Any] | None = None
    """This makes the whole response, for a request that asks nothing of the model."""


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
    batch_key: ClassVar[str] = "inputs"
    """The field that must be there, and that may hold a batch."""
    # text-embeddings-inference reads these at `/` too, so they hold in either dialect.
    raw_scores: Flag = None
    truncation_direction: Annotated[Literal["left", "right", "Left", "Right"] | None, AnyCase] = (
        Field(None, description="one of: left, right")
    )
    truncate: Flag = None

    @abstractmethod
    def inference(self, model: NetworkModel) -> Inference: ...

    def _asking(self, queries: Sequence[Query], render: Callable[[Any], Any]) -> Inference:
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


class ScoredEntity(Body):
    """A single token has `entity` and `index` in place of `entity_group`."""

    entity_group: str
    word: str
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


def as_query(item: str | list[str] | NamedTexts) -> Query:
    if isinstance(item, NamedTexts):
        item = [text for text in vars(item).values() if text is not None]
    texts = [item] if isinstance(item, str) else item
    if not all(map(str.strip, texts)):
        raise Refusal("empty", "An input has no text.")
    return Query(*texts)


AsQuery = AfterValidator(as_query)
"""So `inputs` is a query once it is read, or for a batch a list of them."""


class Parameters(Body):
    """A model reads those that apply to its answers, and ignores any other."""

    top_k: Count = None
    function_to_apply: Annotated[Literal["softmax", "sigmoid", "none"] | None, AnyCase] = Field(
        None, description="one of: softmax, sigmoid, none"
    )
    max_answer_len: Count = None
    handle_impossible_answer: Flag = None
    aggregation_strategy: Annotated[
        Literal["none", "simple", "first", "average", "max"] | None, AnyCase
    ] = Field(None, description="one of: none, simple, first, average, max")
    ignore_labels: list[str] | None = Field(None, description="a list of tags")
    normalize: Flag = None
    dimensions: Count = None
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")
    candidate_labels: list[str] | str | None = Field(None, description="a list of labels")
    hypothesis_template: str | None = Field(None, description="a sentence with {} for the label")
    multi_label: Flag = None


class HuggingFace(Dialect, title="The Hugging Face Inference API"):
    """A list of inputs is a batch. Labels come in one list for each input. A question gets one
    span, or a list if top_k is over 1. A tagger gives entities, and an embedding model vectors.
    With candidate_labels, an entailment model gives those labels, best first.
    """

    examples: ClassVar[dict[str, Any]] = {
        "text": {"inputs": "A warm, funny film.", "parameters": {"top_k": 1}},
        "pair": {"inputs": {"text": "It is raining.", "text_pair": "It is dry."}},
        "question": {"inputs": {"question": "When did it open?", "context": "It opened in 1962."}},
    }
    reply = (
        list[list[ScoredLabel]]
        | ScoredSpan
        | list[ScoredSpan]
        | list[list[ScoredSpan]]
        | list[ScoredLabel]
        | list[ScoredEntity]
        | list[list[ScoredEntity]]
        | list[float]
        | list[list[float]]
    )
    # The Inference API's client puts these beside `inputs`.
    normalize: Flag = None
    dimensions: Count = None
    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")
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

    def inference(self, model: NetworkModel) -> Inference:
        (queries, batch), kind = _queries(self.inputs), model.task.kind
        sent = self.model_dump(include=set(kind.parameters), exclude_none=True)
        sent |= self.parameters or {}
        if "candidate_labels" in sent:
            return self._zero_shot(queries, batch, sent, model)
        asked = Parameters.model_validate({name: sent.get(name) for name in kind.parameters})
        queries = prompted(queries, asked.prompt_name, asked.dimensions, model)
        wire = Wire(
            top_k=asked.top_k,
            function=asked.function_to_apply or ("none" if self.raw_scores else None),
            max_answer_len=asked.max_answer_len,
            may_decline=asked.handle_impossible_answer is not False,
            count_tokens=lambda text: len(model.tokenizer.pieces(text)),
            aggregation_strategy=asked.aggregation_strategy,
            ignore_labels=asked.ignore_labels,
            dimensions=asked.dimensions,
            normalise=asked.normalize,
        )
        return self._asking(queries, lambda served: kind.hugging_face(served, wire, batch))

    def _zero_shot(
        self, texts: list[Query], batch: bool, sent: dict[str, Any], model: NetworkModel
    ) -> Inference:
        """Each text with each candidate is a pair of its own, to the guard and to the limits."""
        if not ZeroShot.takes(model.task.head):
            raise Refusal("malformed", "Zero-shot needs an entailment model, and this is none.")
        asked = Parameters.model_validate({name: sent.get(name) for name in _ZERO_SHOT})
        given, template = asked.candidate_labels or (), asked.hypothesis_template or TEMPLATE
        names = list(
            filter(None, map(str.strip, given.split(",")) if isinstance(given, str) else given)
        )
        if not names or template.count("{}") != 1 or any(query.pair for query in texts):
            raise Refusal(
                "malformed", "Zero-shot takes single texts, some labels, and one {} in a template."
            )
        if len(texts) * len(names) > _MOST_PAIRS or len(template) > _LONGEST_TEMPLATE:
            raise Refusal("over_limit", "Send fewer texts or labels, or a shorter template.")
        entails, hypotheses = (
            entailment(model.task.labels) or 0,
            [template.replace("{}", n) for n in names],
        )

        def ranked(served: Sequence[Served[Any]]) -> list[dict[str, Any]]:
            found = served_candidate_scores(served, entails, bool(asked.multi_label))
            scores = zip(found, names, strict=True)
            return [{"label": n, "score": s} for s, n in sorted(scores, key=lambda own: -own[0])]

        def render(served: Sequence[Served[Any]]) -> Any:
            each = [
                ranked(served[at : at + len(names)]) for at in range(0, len(served), len(names))
            ]
            return each if batch else each[0]

        return self._asking([Query(q.text, own) for q in texts for own in hypotheses], render)


class Tei(Dialect, title="text-embeddings-inference"):
    """A list of two strings is one pair. A list of lists is a batch."""

    examples: ClassVar[dict[str, Any]] = {
        "text": {"inputs": "A warm, funny film.", "raw_scores": True},
        "batch": {"inputs": [["A warm film."], ["It is raining.", "It is dry."]]},
    }
    reply = (
        list[ScoredLabel]
        | list[list[ScoredLabel]]
        | list[ScoredSpan]
        | list[list[ScoredSpan]]
        | list[ScoredEntity]
        | list[list[ScoredEntity]]
        | list[float]
        | list[list[float]]
    )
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


def prompted(
    queries: list[Query], name: str | None, dimensions: int | None, model: NetworkModel
) -> list[Query]:
    """With the prompt of that name. Checks what else only an embedding model can be asked."""
    task = model.task
    if not isinstance(task, Embed):
        return queries
    if dimensions and dimensions > task.head.dimensions:
        raise Refusal("over_limit", f"The model has {task.head.dimensions} dimensions.")
    try:
        return [task.prompted(query, name) for query in queries] if name else queries
    except KeyError:
        raise Refusal("malformed", "The model has no prompt of that name. See /info.") from None


def parse(body: bytes, max_batch: int, key: str = "inputs") -> dict[str, Any]:
    """Not pydantic's parser, which refuses half a surrogate pair and a byte-order mark."""
    too_deep = Refusal("over_limit", f"The JSON is nested more than {MAX_DEPTH} deep.")
    try:
        document = json.loads(body, parse_constant=int)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Refusal("malformed" if body else "empty", "The body is not valid JSON.") from None
    inputs = document.get(key) if isinstance(document, dict) else None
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
    if not isinstance(document, dict) or key not in document:
        raise Refusal("malformed", f'The body must be a JSON object with "{key}".')
    if inputs == []:
        raise Refusal("empty", f'"{key}" is empty.')
    return document


def _queries(inputs: Any) -> tuple[list[Query], bool]:
    """And whether they came as a batch."""
    return (inputs, True) if isinstance(inputs, list) else ([inputs], False)
