"""This is the Hugging Face Inference API, whose one route takes a pipeline's inputs."""

from collections import ChainMap, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pydantic
from pydantic import AfterValidator, Field, WithJsonSchema

from nlpaudit.apis.answers import AnswerOptions, ScoredEntity, ScoredLabel, ScoredSpan, as_json_list
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import SMALLEST_PROBABILITY, Encoded, Scale, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import (
    AnyCase,
    Count,
    Flag,
    Inference,
    OneOrTwoTexts,
    PromptChoice,
    RequestBody,
    Text,
    as_list,
    as_query,
    check_dimensions,
)
from nlpaudit.apis.verifying import BatchGuess, SuspectForm
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.tasks.answer_kind import AnswerKind, Served
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING, reply_vector
from nlpaudit.tasks.encoding import Extent
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.tasks.spans.task import N_BEST
from nlpaudit.tasks.tagging.answer import TAGS, tagged_parts
from nlpaudit.tasks.zero_shot import TEMPLATE, ZeroShot, entailment, served_candidate_scores
from nlpaudit.types import Query
from nlpaudit.types.tags import OUTSIDE

_INPUT_SHAPES = ({"question", "context"}, {"question", "passage"}, {"text", "text_pair"}, {"text"})
_ZERO_SHOT_PARAMETERS = ("candidate_labels", "hypothesis_template", "multi_label")
# These two bound the memory that building a zero-shot request's pairs can take.
_MAX_ZERO_SHOT_PAIRS = 10_000
_MAX_TEMPLATE_CHARS = 1000
_OUTSIDE_WEIGHT = 10.0
"""`O` is taken to be this many times likelier than another tag with a hidden score.

It is a guess.
"""


def _label_lists(answers: list[list[Any]], top_k: int | None, is_batch: bool) -> Any:
    """Give a list for each input, even if there was only one."""
    return [labels[:top_k] for labels in answers]


def _best_spans(answers: list[list[Any]], top_k: int | None, is_batch: bool) -> Any:
    """Give each question its best span, or a list if `top_k` asks for more."""
    if top_k is None or top_k == 1:
        best = [spans[0] for spans in answers]
    else:
        best = [spans[:top_k] for spans in answers]
    return best if is_batch else best[0]


def _whole_answers(answers: list[list[Any]], top_k: int | None, is_batch: bool) -> Any:
    return answers if is_batch else answers[0]


@dataclass(frozen=True)
class _Pipeline:
    """This says how the API carries one kind of answer."""

    parameters: tuple[str, ...]
    """The server reads these parameters, and ignores any other."""
    arrange: Callable[[list[list[Any]], int | None, bool], Any]
    """This makes a reply of the answers, given `top_k` and whether the inputs were a batch."""
    fullest: Mapping[str, Any] | None = None
    """These parameters ask someone else's server for its fullest answer."""
    pair_keys: tuple[str, str] = ("text", "text_pair")


# No pipeline reads the options for windows, such as `stride`. Other windows would give a customer
# a second look at the same text, which could undo a mark.
_PIPELINES: dict[AnswerKind[Any], _Pipeline] = {
    LABEL: _Pipeline(("top_k", "function_to_apply"), _label_lists, fullest={"top_k": 100}),
    RELEVANCE: _Pipeline(
        ("top_k", "function_to_apply"), _label_lists, fullest={"function_to_apply": "none"}
    ),
    SPAN: _Pipeline(
        ("top_k", "max_answer_len", "handle_impossible_answer"),
        _best_spans,
        pair_keys=("question", "context"),
    ),
    TAGS: _Pipeline(
        ("aggregation_strategy", "ignore_labels"),
        _whole_answers,
        fullest={"aggregation_strategy": "none", "ignore_labels": []},
    ),
    EMBEDDING: _Pipeline(("normalize", "dimensions"), _whole_answers),
}


def _request(kind: AnswerKind[Any], query: Query) -> dict[str, Any]:
    """Write the body that asks another server for its fullest answer to one query."""
    pipeline = _PIPELINES[kind]
    body: dict[str, Any] = {"inputs": query.text}
    if query.pair is not None:
        body["inputs"] = dict(zip(pipeline.pair_keys, query.texts, strict=True))
    if pipeline.fullest:
        body["parameters"] = pipeline.fullest
    return body


# Serving


class NamedTexts(pydantic.BaseModel, strict=True):
    """This has "question" with "context" or "passage", or else "text" and perhaps "text_pair"."""

    question: Text | None = None
    text: Text | None = None
    context: Text | None = None
    passage: Text | None = None
    text_pair: Text | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check(cls, item: Any) -> Any:
        if isinstance(item, dict):
            names = {name for name, value in item.items() if value is not None}
            if names not in _INPUT_SHAPES:
                raise ValueError("unknown fields")
        return item


def _read_input(item: str | list[str] | NamedTexts) -> Query:
    if isinstance(item, NamedTexts):
        # The fields are declared so that a query's first text comes before its second.
        return as_query([text for text in vars(item).values() if text is not None])
    return as_query(item)


_AsQuery = AfterValidator(_read_input)


class Parameters(PromptChoice):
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
    candidate_labels: list[str] | str | None = Field(None, description="a list of labels")
    hypothesis_template: str | None = Field(None, description="a sentence with {} for the label")
    multi_label: Flag = None

    def candidates(self) -> list[str]:
        """Return the candidate labels, which may have come as one string with commas."""
        labels = self.candidate_labels or []
        if isinstance(labels, str):
            labels = [label.strip() for label in labels.split(",")]
        return [label for label in labels if label]


def _read_parameters(sent: Mapping[str, Any], names: Sequence[str]) -> Parameters:
    return Parameters.model_validate({name: sent.get(name) for name in names})


class HuggingFaceBody(RequestBody, title="The Hugging Face Inference API"):
    """A list of inputs is a batch.

    Labels come in one list for each input. A question gets one span, or a list if top_k is over 1.
    A tagger gives entities, and an embedding model vectors. With candidate_labels, an entailment
    model gives those labels, best first.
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

    # The Inference API's client puts these two beside `inputs`, and not in `parameters`.
    normalize: Flag = None
    dimensions: Count = None
    parameters: Annotated[dict[str, Any] | None, WithJsonSchema(Parameters.model_json_schema())] = (
        Field(None, description="an object")
    )
    inputs: (
        Annotated[Text | NamedTexts, _AsQuery]
        | Annotated[
            list[Annotated[Text | OneOrTwoTexts | NamedTexts, _AsQuery]], Field(fail_fast=True)
        ]
    ) = Field(
        description='a string, an object with "question" and "context" or with "text" and '
        '"text_pair", or a list of them'
    )

    def inference(self, model: NetworkModel) -> Inference:
        kind = model.task.kind
        pipeline = _PIPELINES[kind]
        sent = self.model_dump(include=set(pipeline.parameters), exclude_none=True)
        sent |= self.parameters or {}
        if "candidate_labels" in sent:
            return self._zero_shot(sent, model)

        parameters = _read_parameters(sent, pipeline.parameters)
        check_dimensions(parameters.dimensions, model)
        queries = as_list(self.inputs)
        default_function = "none" if self.wants_logits(model) else None
        options = AnswerOptions(
            function=parameters.function_to_apply or default_function,
            max_answer_len=parameters.max_answer_len,
            count_tokens=lambda text: len(model.tokenizer.pieces(text)),
            may_decline=parameters.handle_impossible_answer is not False,
            aggregation_strategy=parameters.aggregation_strategy,
            ignore_labels=parameters.ignore_labels,
            dimensions=parameters.dimensions,
            normalise=parameters.normalize,
        )

        def render(served: Sequence[Served[Any]]) -> Any:
            answers = [as_json_list(kind, answer, options) for answer in served]
            return pipeline.arrange(answers, parameters.top_k, isinstance(self.inputs, list))

        return self.ask(queries, render)

    def _zero_shot(self, sent: Mapping[str, Any], model: NetworkModel) -> Inference:
        """Pair each text with each candidate. The guard and the limits count every pair."""
        if not ZeroShot.takes(model.task.head):
            raise Refusal("malformed", "Zero-shot needs an entailment model, and this is none.")
        parameters = _read_parameters(sent, _ZERO_SHOT_PARAMETERS)
        texts: list[Query] = as_list(self.inputs)
        labels = parameters.candidates()
        template = parameters.hypothesis_template or TEMPLATE
        if not labels or template.count("{}") != 1 or any(query.pair for query in texts):
            raise Refusal(
                "malformed", "Zero-shot takes single texts, some labels, and one {} in a template."
            )
        if len(texts) * len(labels) > _MAX_ZERO_SHOT_PAIRS or len(template) > _MAX_TEMPLATE_CHARS:
            raise Refusal("over_limit", "Send fewer texts or labels, or a shorter template.")
        entails = entailment(model.task.labels) or 0

        def rank_labels(served: Sequence[Served[Any]]) -> list[dict[str, Any]]:
            scores = served_candidate_scores(served, entails, bool(parameters.multi_label))
            best_first = sorted(zip(labels, scores, strict=True), key=lambda pair: -pair[1])
            return [{"label": label, "score": score} for label, score in best_first]

        def render(served: Sequence[Served[Any]]) -> Any:
            starts = range(0, len(served), len(labels))
            answers = [rank_labels(served[start : start + len(labels)]) for start in starts]
            return answers if isinstance(self.inputs, list) else answers[0]

        hypotheses = [template.replace("{}", label) for label in labels]
        pairs = [Query(query.text, hypothesis) for query in texts for hypothesis in hypotheses]
        return self.ask(pairs, render)


# Proxying. Hugging Face's container spreads an object over its pipeline's arguments, which suits
# only a question. So other inputs go in a list, even if there is just one.


class HuggingFaceScoresUpstream(UpstreamForm):
    """This asks a classifier for every label's score."""

    paths = ("",)
    carries_pairs = True

    def body(self, items: Sequence[Encoded]) -> Any:
        inputs = [_request(self.task.kind, item.query)["inputs"] for item in items]
        # Many tuned models' tokenizers name no limit, and the pipeline would then cut nothing.
        cut = {"truncation": True, "max_length": self.model.tokenizer.max_tokens}
        parameters = {"top_k": len(self.task.labels), **cut}
        return {"inputs": inputs, "parameters": parameters}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        # Some servers leave out the list around a single answer.
        if len(items) == 1 and not isinstance(as_list(reply)[0], list):
            reply = [reply]
        return self.outputs(items, map(self.as_logits, map(self.in_label_order, reply)))


class HuggingFaceRelevanceUpstream(HuggingFaceScoresUpstream):
    """This asks a reranker that is run as a classifier. A regression head gets no sigmoid there."""

    def scales(self) -> Sequence[Scale]:
        return ["probabilities", "logits"]


class HuggingFaceRankingUpstream(UpstreamForm):
    """This asks the task sentence-ranking, which applies the cross-encoder's own activation."""

    paths = ("",)
    carries_pairs = True

    def scales(self) -> Sequence[Scale]:
        return self.scales_by_activation()

    def body(self, items: Sequence[Encoded]) -> Any:
        return {"inputs": [item.query.texts for item in items]}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self.outputs(items, [self.as_logits([score]) for score in reply["scores"]])


class HuggingFaceVectorsUpstream(UpstreamForm):
    """This asks an embedding model for its vectors."""

    paths = ("",)

    def body(self, items: Sequence[Encoded]) -> Any:
        return {"inputs": [self.text(item) for item in items]}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        # The container's task sentence-embeddings gives an object, and the Inference API a list.
        vectors = reply["embeddings"] if isinstance(reply, dict) else reply
        if len(items) == 1:
            vectors = [vectors]
        return self.outputs(items, map(reply_vector, vectors))


class HuggingFaceSpansUpstream(UpstreamForm):
    """This asks for one question's best spans. The API shows no logits, so the output has none."""

    paths = ("",)
    carries_pairs = True

    def batch_size(self, items: Sequence[Encoded]) -> int:
        return 1

    def body(self, items: Sequence[Encoded]) -> Any:
        may_decline = self.task.head.no_answer
        parameters = {"top_k": N_BEST, "handle_impossible_answer": may_decline}
        return _request(SPAN, items[0].query) | {"parameters": parameters}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        spans = [self.task.parse_reply(items[0].query, span) for span in as_list(reply)[:N_BEST]]
        # The pipeline adds up the scores of spans with the same text, which can exceed 1.
        if not all(0 <= span.score < 2 for span in spans):
            raise ValueError("its scores are not probabilities")
        return [Output(replace(spans[0], runners_up=tuple(spans[1:])))]


class HuggingFaceTagsUpstream(UpstreamForm):
    """This asks for the tag of every token of one text."""

    paths = ("",)

    def batch_size(self, items: Sequence[Encoded]) -> int:
        return 1

    def body(self, items: Sequence[Encoded]) -> Any:
        [item] = items
        body = _request(TAGS, item.query)
        if len(item.windows) > 1:
            # Given the whole text, a server cuts it, or merges its windows in a way of its own.
            body["inputs"] = [item.query.text[start:end] for start, end in self._pieces(item)]
        return body

    def _pieces(self, item: Encoded) -> list[Extent]:
        """Return the characters of each window, less any that would no longer fit in one.

        A word that a window's edge has cut can take more tokens when it stands alone. A server
        then drops the piece's end, or fails. What is left out here is in the neighbouring window.
        """
        tokenizer = self.model.tokenizer
        pieces = []
        for window in item.windows:
            tokens = deque(window.offsets)
            drop_token = tokens.pop if window is item.windows[0] else tokens.popleft
            while True:
                start = tokens[0][0]
                end = tokens[-1][1]
                if tokenizer.length(Query(item.query.text[start:end])) <= tokenizer.max_tokens:
                    break
                drop_token()
            pieces.append((start, end))
        return pieces

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        [item] = items
        all_windows = self._scores_by_window(reply, item)
        logits = []
        for window, this_window in zip(item.windows, all_windows, strict=True):
            # A word that a window's edge has cut is split otherwise, and its neighbour has it.
            scores_by_end = ChainMap(this_window, *all_windows)
            rows = np.ones(self.task.head.shape(len(window.ids)))
            for position, (_, end) in zip(window.passage, window.offsets, strict=True):
                [(tag, score)] = scores_by_end[end].items()
                rows[position] = self._every_score(tag, score)
            logits.append(np.log(rows.clip(SMALLEST_PROBABILITY)))
        return [self.output(item, logits)]

    def _every_score(self, best_tag: str, best_score: float) -> Any:
        """Share out the score that the best tag leaves, since the API shows no other tag."""
        tags = self.task.labels
        weights = np.ones(len(tags))
        # Below an even chance, a larger share could put `O` above the best tag.
        if best_score > 0.5 and OUTSIDE in tags:
            weights[tags.index(OUTSIDE)] = _OUTSIDE_WEIGHT
        weights[tags.index(best_tag)] = 0
        scores = (1 - best_score) * weights / weights.sum()
        scores[tags.index(best_tag)] = best_score
        return scores

    def _scores_by_window(self, reply: Any, item: Encoded) -> list[dict[int, Any]]:
        """Return each window's token scores, by where in the whole text each token ends."""
        if len(item.windows) == 1:
            return [{part.end: part.scores for part in tagged_parts(reply)}]
        return [
            {start + part.end: part.scores for part in tagged_parts(tokens)}
            for (start, _), tokens in zip(self._pieces(item), reply, strict=True)
        ]


# Verifying


class HuggingFaceSuspect(SuspectForm):
    """This sends one query of any kind. It is the first guess at an unrecognised address."""

    is_guess = True

    def fits(self, query: Query) -> bool:
        return True

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        return _request(self.suspect.kind, queries[0])


class HuggingFacePairInListSuspect(SuspectForm):
    """This sends a classifier a pair inside a list, as Hugging Face's own container requires."""

    is_guess = True

    def fits(self, query: Query) -> bool:
        return self.suspect.kind is LABEL and query.pair is not None

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        body = _request(LABEL, queries[0])
        return body | {"inputs": [body["inputs"]]}


class HuggingFaceBatchSuspect(BatchGuess):
    """This sends a list of queries of any kind."""

    def fits(self, query: Query) -> bool:
        return True

    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        bodies = [_request(self.suspect.kind, query) for query in queries]
        return bodies[0] | {"inputs": [body["inputs"] for body in bodies]}


API = Api(
    # Its one route is `/`, which `--root-dialect` can give to another API.
    routes={},
    upstream_forms={
        LABEL: HuggingFaceScoresUpstream,
        RELEVANCE: (HuggingFaceRelevanceUpstream, HuggingFaceRankingUpstream),
        EMBEDDING: HuggingFaceVectorsUpstream,
        SPAN: HuggingFaceSpansUpstream,
        TAGS: HuggingFaceTagsUpstream,
    },
    suspect_forms=[HuggingFaceSuspect, HuggingFacePairInListSuspect, HuggingFaceBatchSuspect],
    root_bodies=dict.fromkeys(_PIPELINES, HuggingFaceBody),
)
