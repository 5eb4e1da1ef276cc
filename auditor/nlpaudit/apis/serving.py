"""Every API uses this module to read a customer's request. A bad request raises `Refusal`."""

import json
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, cast, final

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from nlpaudit.apis.refusals import SEND_FEWER, Refusal, too_many_inputs
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.tasks.answer_kind import Capability, Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.embedding.task import Embed
from nlpaudit.types import Query

MAX_DEPTH = 8
"""A body's JSON may be nested this deep, which leaves room above what any route needs."""

EXAMPLE_QUERY = "When did it open?"
EXAMPLE_DOCUMENTS = ["It opened in 1962.", "It is made of steel."]

# Not `min_length`: a constrained string may not hold half a surrogate pair, and a query may.
Text = Annotated[str, Field(json_schema_extra={"minLength": 1})]
OneOrTwoTexts = Annotated[list[Text], Field(min_length=1, max_length=2)]
TextOrBatch = Annotated[
    Text | Annotated[list[Text], Field(fail_fast=True)],
    Field(description="a string, or a list of strings"),
]
Count = Annotated[int | None, Field(ge=1, description="a whole number from 1")]
Flag = Annotated[bool | None, Field(description="true or false")]
TokenLimit = Annotated[int | None, Field(ge=0, description="a number of tokens, or 0 for all")]

_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} deep."
_OWN_TEMPLATE = "left out. Texts are always put together as the model's own files say"
_QUERY_PROMPTS = ("query",)
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")
_PROMPTS_BY_INPUT_TYPE = {
    "query": _QUERY_PROMPTS,
    "search_query": _QUERY_PROMPTS,
    "document": _DOCUMENT_PROMPTS,
    "passage": _DOCUMENT_PROMPTS,
    "search_document": _DOCUMENT_PROMPTS,
    "classification": (),
    "clustering": (),
}
"""These are the prompts that each `input_type` may mean, besides one of its own name.

They are the names that sentence-transformers tries in `encode_query` and `encode_document`.
"""


def _lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.lower()
    return value


AnyCase = BeforeValidator(_lower_case)

Render = Callable[[Sequence[Served[Any]]], Any]
"""This function makes a reply's JSON, or a `RawReply`, from the guarded answer to each query."""


@dataclass(frozen=True)
class RawReply:
    """This is a reply that is not JSON, with the headers that say how to read it."""

    content: bytes
    headers: Mapping[str, str]


@dataclass(frozen=True)
class Inference:
    """An inference is what a request asks of the model, whichever API it came through."""

    queries: Sequence[Query]
    render: Render
    truncate: bool = True
    keep_end: bool | None = None
    """If true, a long text keeps its end and not its start. None leaves that to the model."""
    max_tokens: int | None = None
    """The request wants texts cut at this length. A text that this would change is refused."""
    without_model: Callable[[Sequence[Query]], Any] | None = None
    """This makes the whole reply from the queries, if the request asks nothing of the model."""


class JsonObject(pydantic.BaseModel, strict=True):
    """This is an object in a body. Each field's description completes the error "... must be"."""

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _check(cls, value: Any, check: Callable[[Any], Any], info: pydantic.ValidationInfo) -> Any:
        """Refuse the first bad field. pydantic's own message would quote the customer's text."""
        try:
            return check(value)
        except pydantic.ValidationError:
            expected = cls.model_fields[str(info.field_name)].description
            raise Refusal("malformed", f'"{info.field_name}" must be {expected}.') from None


class PromptChoice(JsonObject):
    """These fields choose an embedding model's prompt. Other kinds of model ignore them."""

    prompt_name: str | None = Field(None, description="the name of one of the model's prompts")
    input_type: str | None = Field(None, description="a string, such as query or document")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _lift_from_parameters(cls, document: Any) -> Any:
        """Take either field from an object called `parameters`, where some APIs put options."""
        match document:
            case {"parameters": dict(parameters)}:
                names = [name for name in PromptChoice.model_fields if parameters.get(name)]
                return document | {name: parameters[name] for name in names}
        return document

    def _with_prompt(self, queries: Sequence[Query], model: NetworkModel) -> Sequence[Query]:
        """Put the chosen prompt before each query. `prompt_name` wins over `input_type`."""
        if self.prompt_name and model.task.can(Capability.RANKING):
            raise Refusal(
                "malformed", 'A reranker uses its default prompt. Leave out "prompt_name".'
            )
        if not model.task.can(Capability.VECTORS):
            return queries
        task = cast(Embed, model.task)
        prompts = dict(task.head.prompts)
        name = self.prompt_name
        if not name and self.input_type:
            name = _prompt_for(self.input_type, prompts)
        if not name:
            return queries
        if name not in prompts:
            raise Refusal("malformed", '"prompt_name" names no prompt of this model. See /info.')
        try:
            return [task.prompted(query, name) for query in queries]
        except KeyError:
            raise Refusal("malformed", "The model has no route of that name. See /info.") from None


def _prompt_for(input_type: str, prompts: Mapping[str, str]) -> str | None:
    """Name the prompt for an `input_type`, or return None if the model has none for it."""
    if input_type not in prompts and input_type not in _PROMPTS_BY_INPUT_TYPE:
        raise Refusal(
            "malformed",
            f'"input_type" must be one of: {", ".join(_PROMPTS_BY_INPUT_TYPE)}. '
            "It may also name one of the model's prompts. See /info.",
        )
    candidates = [input_type, *_PROMPTS_BY_INPUT_TYPE.get(input_type, ())]
    names = [name for name in candidates if name in prompts]
    # sentence-transformers saves an empty "document" prompt even beside a real "passage" one.
    for name in names:
        if prompts[name]:
            return name
    return names[0] if names else None


class RequestBody(PromptChoice):
    """This is the body of a POST route. A subclass's title and docstring go on the OpenAPI page."""

    examples: ClassVar[dict[str, Any]]
    """These example bodies are shown on the OpenAPI page, by name."""
    reply: ClassVar[Any]
    """This is the type of the reply, for the OpenAPI page."""
    batch_key: ClassVar[str] = "inputs"
    """This names the field that must be there, and that may hold a batch."""
    batch_advice: ClassVar[str] = SEND_FEWER
    """This tells a client whose request is too big what to change."""

    other_names: ClassVar[Mapping[str, str]] = {}
    """This gives a field's name for each other name that a request may use for it."""

    # These are text-embeddings-inference's. Its clients also send them to `/`.
    raw_scores: Flag = None
    truncation_direction: Annotated[Literal["left", "right", "Left", "Right"] | None, AnyCase] = (
        Field(None, description="one of: left, right")
    )
    truncate: Flag = None

    # These are vLLM's, which takes them in the other APIs that it speaks too.
    use_activation: Flag = None
    truncation_side: Literal["left", "right"] | None = Field(
        None, description="one of: left, right"
    )
    truncate_prompt_tokens: int | None = Field(
        None, ge=-1, description="a number of tokens, or -1 for the model's limit"
    )

    @classmethod
    def type_for(cls, document: Mapping[str, Any]) -> type["RequestBody"]:
        """Choose the type of a body, at a path where its fields tell several APIs apart."""
        return cls

    @classmethod
    def parse(cls, content: bytes, headers: Mapping[str, str], max_batch: int) -> "RequestBody":
        """Read a request's bytes. Override this if the API has a format besides JSON."""
        return parse_body(content, cls, max_batch)

    @classmethod
    def check_inputs(cls, inputs: Any) -> None:
        """Refuse inputs that no smaller request would mend. This runs before they are counted."""

    @final
    def prompted_inference(self, model: NetworkModel) -> Inference:
        """Return the route's inference with the chosen prompt. The server calls only this."""
        inference = self.inference(model)
        queries = self._with_prompt(inference.queries, model)
        if queries is inference.queries:
            return inference
        return replace(inference, queries=queries)

    @abstractmethod
    def inference(self, model: NetworkModel) -> Inference:
        """Say what to ask the model and how to write the reply, usually by calling `ask`.

        Leave the queries without a prompt, which is added afterwards.
        """

    def wants_logits(self, model: NetworkModel) -> bool:
        """Say whether the request asks for logits, in place of the model's usual scores."""
        return bool(self.raw_scores) or self.use_activation is False

    def ask(self, queries: Sequence[Query], render: Render) -> Inference:
        """Return an inference that cuts long texts as this request says."""
        keep_end = None
        if side := self.truncation_direction or self.truncation_side:
            keep_end = side == "left"
        max_tokens = None if self.truncate_prompt_tokens == -1 else self.truncate_prompt_tokens
        return Inference(queries, render, self.truncate is not False, keep_end, max_tokens)


class TemplateOptions(RequestBody):
    """These fields of vLLM's would each change the answer, so none may be passed over."""

    instruction: None = Field(None, description=_OWN_TEMPLATE)
    chat_template: None = Field(None, description=_OWN_TEMPLATE)
    chat_template_kwargs: None = Field(None, description=_OWN_TEMPLATE)
    add_special_tokens: Literal[True] | None = Field(None, description="true, or left out")


class PairLimits(TemplateOptions):
    """These fields shorten a query or a document before they are paired, as in Cohere and vLLM."""

    max_tokens_per_query: TokenLimit = None
    max_tokens_per_doc: TokenLimit = None


def first_tokens(texts: Sequence[str], count: int | None, model: NetworkModel) -> list[str]:
    """Keep this many tokens of each text. The defences then see only the text that is left."""
    # The model's own limit cuts a text at least as short, and a long text is slow to encode.
    if not count or count >= model.tokenizer.max_tokens:
        return list(texts)
    shortened = []
    for text in texts:
        extents = model.tokenizer.extents(text)
        end = extents[count - 1][1] if len(extents) > count else len(text)
        shortened.append(text[:end])
    return shortened


def as_query(texts: str | list[str]) -> Query:
    """Make a query of one text or two, and refuse a blank one."""
    if isinstance(texts, str):
        texts = [texts]
    if not all(map(str.strip, texts)):
        raise Refusal("empty", "An input has no text.")
    return Query(*texts)


AsQuery = AfterValidator(as_query)
"""This turns a field's text, or its list of two texts, into a query as the body is read."""


def as_list(inputs: Any) -> list[Any]:
    """Return a batch as it is, and a single input as a batch of one."""
    return inputs if isinstance(inputs, list) else [inputs]


def embedding_queries(inputs: str | list[str], model: NetworkModel) -> list[Query]:
    """Make a query of each text, for a route that only an embedding model can answer."""
    if model.task.kind is not EMBEDDING:
        raise Refusal("wrong_model", "This model gives no embeddings. POST to / or /predict.")
    return [as_query(text) for text in as_list(inputs)]


def classifying_queries(inputs: str | list[str], model: NetworkModel) -> list[Query]:
    """Make a query of each text, for a route that only a classifier can answer."""
    if model.task.kind is not LABEL:
        raise Refusal("wrong_model", "This model is no classifier. POST to / or /predict.")
    return [as_query(text) for text in as_list(inputs)]


def reranking_queries(query: str, documents: Sequence[str], model: NetworkModel) -> list[Query]:
    """Pair a query with each document. Any model with one output can rank them."""
    if len(model.task.labels) != 1 or model.task.kind.per_token:
        raise Refusal("wrong_model", "This model is no reranker. POST to / or /predict.")
    return [as_query([query, document]) for document in documents]


def check_dimensions(dimensions: int | None, model: NetworkModel) -> None:
    """Refuse a request for longer vectors than an embedding model gives."""
    if dimensions is None:
        return
    available = cast(Embed, model.task).head.dimensions
    if dimensions > available:
        raise Refusal("over_limit", f"The model has {available} dimensions.")


def parse_body(content: bytes, body_type: type[RequestBody], max_batch: int) -> RequestBody:
    """Read a request's bytes, holding them to the limits before any field is looked at."""
    try:
        # pydantic's own parser refuses half a surrogate pair and a byte-order mark.
        document = json.loads(content, parse_constant=int)
    except RecursionError:
        raise Refusal("over_limit", _TOO_DEEP) from None
    except ValueError:
        kind = "malformed" if content else "empty"
        raise Refusal(kind, "The body is not valid JSON.") from None
    if isinstance(document, dict):
        body_type = body_type.type_for(document)
        document = {body_type.other_names.get(key, key): value for key, value in document.items()}
    key = body_type.batch_key
    inputs = document.get(key) if isinstance(document, dict) else None
    body_type.check_inputs(inputs)
    # A list of two may be one pair.
    if isinstance(inputs, list) and len(inputs) > max(2, max_batch):
        raise too_many_inputs(max_batch, body_type.batch_advice)
    if _is_too_deep(document):
        raise Refusal("over_limit", _TOO_DEEP)
    if not isinstance(document, dict) or key not in document:
        raise Refusal("malformed", f'The body must be a JSON object with "{key}".')
    if inputs == []:
        raise Refusal("empty", f'"{key}" is empty.')
    return body_type.model_validate(document)


def _is_too_deep(document: Any) -> bool:
    containers = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for container in containers:
            values = container.values() if isinstance(container, dict) else container
            inner += [value for value in values if isinstance(value, dict | list)]
        if not inner:
            return False
        containers = inner
    return True
