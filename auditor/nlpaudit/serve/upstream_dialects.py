"""How to ask the owner's own server for its fullest answers, and to read them.

A client's request is never passed on. Its queries are, in a request made here. A reply that does
not fit the model raises one of `MISFITS`.
"""

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.onnx_engine import INPUT_NAMES
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve.backend import Encoded
from nlpaudit.serve.refusals import Refusal
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.classification.answer import reply_scores
from nlpaudit.tasks.embedding.answer import reply_vector
from nlpaudit.tasks.embedding.task import Prompted
from nlpaudit.tasks.spans.task import N_BEST
from nlpaudit.tasks.tagging.answer import tagged_parts

MISFITS = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError
_SMALLEST = 1e-30
# These leave room for indented JSON, and for a few fields that nobody asked for.
_BYTES_OF_ANY_REPLY, _BYTES_A_NUMBER, _BYTES_A_TOKEN = 50_000, 100, 400


class UpstreamDialect(ABC):
    name: ClassVar[str]
    by_query: ClassVar[bool] = False
    """Whether a reranker's request holds one query with its documents."""

    def __init__(self, model: NetworkModel, facts: Mapping[str, Any]) -> None:
        """`facts` are what the server says of itself."""
        self.model, self.task, self.facts = model, model.task, facts
        self.embeds, self.ranks = (
            self.task.can(Capability.VECTORS),
            self.task.can(Capability.RANKING),
        )
        self.most: int = facts.get("max_client_batch_size") or 32
        """Queries in a request."""
        self._default_prompt: str = getattr(self.task.head, "prompt", "")

    @abstractmethod
    def paths(self) -> Sequence[str]:
        """Those to try. None if it has no route for this task."""

    @abstractmethod
    def body(self, items: Sequence[Encoded]) -> Any: ...

    @abstractmethod
    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]: ...

    def parts(self, items: Sequence[Encoded]) -> list[list[int]]:
        """The places of each request's queries."""
        groups: dict[str, list[int]] = {}
        for place, item in enumerate(items):
            shared = item.query.text if self.by_query and self.ranks else ""
            groups.setdefault(self._prompt_name(item) or shared, []).append(place)
        return [
            own[n : n + self.most] for own in groups.values() for n in range(0, len(own), self.most)
        ]

    def most_reply_bytes(self, items: Sequence[Encoded]) -> int:
        """Bound a reply by what was asked, since parsing takes 30 times its size in memory."""
        windows = [window for item in items for window in item.windows]
        longest = max(len(window.ids) for window in windows)
        numbers = len(windows) * math.prod(self.task.head.shape(longest))
        name = max(map(len, self.task.labels), default=0) if not self.embeds else 0
        tokens = len(windows) * longest if self.task.kind.per_token else 0
        echoed = sum(len(text) for item in items for text in item.query.texts)
        per_number = _BYTES_A_NUMBER + 6 * name
        return _BYTES_OF_ANY_REPLY + numbers * per_number + _BYTES_A_TOKEN * tokens + 6 * echoed

    def _prompt_name(self, item: Encoded) -> str | None:
        """Name the customer's prompt, if the upstream must put it in place of a default one."""
        default = self._default_prompt
        if not (default and isinstance(item.query, Prompted)) or item.query.prompt == default:
            return None
        prompts = getattr(self.task.head, "prompts", ())
        return next(str(name) for name, text in prompts if text == item.query.prompt)

    def _text(self, item: Encoded, takes_names: bool = False) -> str:
        """Give the text to send. An upstream adds the model's default prompt by itself."""
        query = item.query
        if not (self._default_prompt and isinstance(query, Prompted)):
            return query.text
        if self._prompt_name(item) and not takes_names:
            raise Refusal("malformed", "This server can give only the model's default prompt.")
        return query.text.removeprefix(query.prompt)

    def _decoded(self, items: Sequence[Encoded], rows: Iterable[Any]) -> list[Output]:
        """From one row of logits for each query."""
        return [self._output(item, [row]) for item, row in zip(items, rows, strict=True)]

    def _output(self, item: Encoded, given: Sequence[Any]) -> Output:
        with np.errstate(over="ignore"):
            logits = [np.asarray(row, np.float32) for row in given]
        for window, row in zip(item.windows, logits, strict=True):
            if row.shape != self.task.head.shape(len(window.ids)) or not np.isfinite(row).all():
                raise ValueError("its scores are not of this model's shape")
        return Output(self.task.decode(item.query, item.windows, logits), logits)

    def _by_label(self, reply: Any) -> list[float]:
        scores, labels = reply_scores(reply), self.task.labels
        if len(scores) == len(labels) == 1:
            return [*scores.values()]
        if scores.keys() != set(labels):
            raise ValueError("its labels are not this model's")
        return [scores[label] for label in labels]

    def _logits(self, given: Sequence[float]) -> Any:
        """From scores that the head's function has been applied to."""
        scores, function = np.array(given, float), self.task.head.function
        if function == "none":
            return scores
        whole = function != "softmax" or abs(scores.sum() - 1) < 0.02
        if not (whole and scores.min() >= 0 and scores.max() <= 1):
            raise ValueError("its scores are not probabilities")
        logs = np.log(scores.clip(_SMALLEST))
        return logs - (logs.mean() if function == "softmax" else np.log((1 - scores).clip(1e-8)))


def _in_order(results: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    ordered = sorted(results, key=lambda result: result["index"])
    if [result["index"] for result in ordered] != list(range(len(ordered))):
        raise ValueError("it left out or repeated an input")
    return ordered


class Tei(UpstreamDialect):
    name, by_query = "tei", True

    def paths(self) -> Sequence[str]:
        path = "/embed" if self.embeds else "/rerank" if self.ranks else "/predict"
        return [] if self.task.kind.per_token else [path]

    def body(self, items: Sequence[Encoded]) -> Any:
        if self.embeds:
            texts = [self._text(item, takes_names=True) for item in items]
            name = self._prompt_name(items[0])
            named = {"prompt_name": name} if name else {}
            return {"inputs": texts, "normalize": False, "truncate": True, **named}
        asked: dict[str, Any] = {"inputs": [item.query.texts for item in items]}
        if self.ranks:
            asked = {"query": items[0].query.text, "texts": [item.query.pair for item in items]}
        return asked | {"raw_scores": True, "truncate": True}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        if self.ranks:
            return self._decoded(items, ([own["score"]] for own in _in_order(reply)))
        return self._decoded(items, map(reply_vector if self.embeds else self._by_label, reply))


class OpenAi(UpstreamDialect):
    name = "openai"

    def paths(self) -> Sequence[str]:
        return ["/v1/embeddings", "/embeddings"] * self.embeds

    def body(self, items: Sequence[Encoded]) -> Any:
        texts = [self._text(item) for item in items]
        return {"input": texts, "model": self.facts["model"], "encoding_format": "base64"}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        return self._decoded(items, map(reply_vector, _in_order(reply["data"])))


class Cohere(UpstreamDialect):
    name, by_query = "cohere", True

    def paths(self) -> Sequence[str]:
        return ["/v2/rerank", "/v1/rerank", "/rerank"] * self.ranks

    def body(self, items: Sequence[Encoded]) -> Any:
        documents = [item.query.pair for item in items]
        return {"query": items[0].query.text, "documents": documents, "model": self.facts["model"]}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        results = _in_order(reply["results"])
        return self._decoded(items, (self._logits([own["relevance_score"]]) for own in results))


class HuggingFace(UpstreamDialect):
    """Its servers differ in how they take a batch of pairs or questions, so those go one by one."""

    name = "hugging-face"

    def paths(self) -> Sequence[str]:
        return [""]

    def parts(self, items: Sequence[Encoded]) -> list[list[int]]:
        alone = self.task.kind.per_token or any(item.query.pair is not None for item in items)
        return [[place] for place in range(len(items))] if alone else super().parts(items)

    def body(self, items: Sequence[Encoded]) -> Any:
        body, kind = self.task.kind.request(items[0].query), self.task.kind
        if len(items) > 1:
            body["inputs"] = [self._text(item) for item in items]
        elif self.embeds:
            body["inputs"] = self._text(items[0])
        elif self.task.can(Capability.TOKEN_PROBE) and len(items[0].windows) > 1:
            # Given the whole text, a server cuts it, or merges its windows in a way of its own.
            text, windows = items[0].query.text, items[0].windows
            body["inputs"] = [text[own.offsets[0][0] : own.offsets[-1][1]] for own in windows]
        if self.task.can(Capability.SPAN_PROBE):
            may_decline = self.task.refusal is not None
            body["parameters"] = {"top_k": N_BEST, "handle_impossible_answer": may_decline}
        elif not (self.embeds or kind.per_token):
            body["parameters"] = {"top_k": len(self.task.labels), "truncation": True}
        return body

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        if self.task.kind.per_token:
            spans = self.task.can(Capability.SPAN_PROBE)
            return [(self._spans if spans else self._tags)(reply, items[0])]
        replies = reply if len(items) > 1 else [reply]
        if self.embeds:
            return self._decoded(items, map(reply_vector, replies))
        flat = (
            own[0] if isinstance(own, list) and isinstance(own[0], list) else own for own in replies
        )
        return self._decoded(items, (self._logits(self._by_label(own)) for own in flat))

    def _spans(self, reply: Any, item: Encoded) -> Output:
        given = reply if isinstance(reply, list) else [reply]
        best, *others = (self.task.parse_reply(item.query, own) for own in given[:N_BEST])
        if not all(0 <= span.score < 2 for span in (best, *others)):
            raise ValueError("its scores are not probabilities")
        return Output(replace(best, runners_up=tuple(others)))

    def _tags(self, reply: Any, item: Encoded) -> Output:
        """It shows each token's best tag alone. The rest of the score goes mostly to `O`."""
        labels, replies = self.task.labels, _by_window(reply, item)
        logits, odds = [], np.array([10.0 if label == "O" else 1.0 for label in labels])
        for window, own in zip(item.windows, replies, strict=True):
            # A word that a window's edge has cut is split otherwise, and its neighbour has it.
            given = ChainMap(own, *replies)
            rows = np.ones(self.task.head.shape(len(window.ids)))
            for place, (_, end) in zip(window.passage, window.offsets, strict=True):
                [(tag, score)] = given[end].items()
                # Below an even chance, O could come out above the best tag.
                rest = (odds if score > 0.5 else 1) * np.not_equal(labels, tag)
                rows[place] = (1 - score) * rest / rest.sum()
                rows[place, labels.index(tag)] = score
            logits.append(np.log(rows.clip(_SMALLEST)))
        return self._output(item, logits)


def _by_window(reply: Any, item: Encoded) -> list[dict[int, Any]]:
    """Give each window's tokens' scores, by where in the whole text each token ends."""
    if len(item.windows) == 1:
        return [{part.end: part.scores for part in tagged_parts(reply)}]
    return [
        {window.offsets[0][0] + part.end: part.scores for part in tagged_parts(own)}
        for window, own in zip(item.windows, reply, strict=True)
    ]


class KServe(UpstreamDialect):
    """The open inference protocol, in JSON. The address ends in /v2/models/NAME."""

    name = "kserve"
    outputs: Sequence[str] = ()
    """Settled by the first reply."""

    def paths(self) -> Sequence[str]:
        return ["/infer"] * ("inputs" in self.facts)

    def body(self, items: Sequence[Encoded]) -> Any:
        rows, tensors = [window for item in items for window in item.windows], []
        arrays = pad(rows, self.model.tokenizer.pad_id).named()
        for place, own in enumerate(self.facts["inputs"]):
            if own["datatype"] == "BYTES":
                data: list[Any] = [
                    item.query.texts[place] if place else self._text(item) for item in items
                ]
                shape = [len(items), 1][: len(own["shape"])]
            else:
                array = arrays[INPUT_NAMES[own["name"]]]
                data, shape = array.ravel().tolist(), list(array.shape)
            tensors.append(
                {"name": own["name"], "datatype": own["datatype"], "shape": shape, "data": data}
            )
        asked = {"outputs": [{"name": name} for name in self.outputs]} if self.outputs else {}
        return {"inputs": tensors, **asked}

    def read(self, reply: Any, items: Sequence[Encoded]) -> list[Output]:
        given = {
            own["name"]: np.array(own["data"], float).reshape(own["shape"])
            for own in reply["outputs"]
        }
        head, windows = self.task.head, [window for item in items for window in item.windows]
        shape = len(windows), *head.shape(max(len(window.ids) for window in windows))
        named = set(head.outputs) <= given.keys()
        names = self.outputs or (
            head.outputs if named else [n for n in given if given[n].shape == shape][:1]
        )
        table = np.stack([given[name] for name in names], axis=-1).reshape(shape)
        cut = [len(window.ids) if self.task.kind.per_token else None for window in windows]
        rows, self.outputs = (row[:length] for row, length in zip(table, cut, strict=True)), names
        return [self._output(item, list(islice(rows, len(item.windows)))) for item in items]


DIALECTS: dict[str, type[UpstreamDialect]] = {
    own.name: own for own in (KServe, Tei, OpenAi, Cohere, HuggingFace)
}
