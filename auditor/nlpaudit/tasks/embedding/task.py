"""This module defines the task of embedding a text, as sentence-transformers does."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.embedding.answer import EmbeddingHead, compact_numbers, reply_vector
from nlpaudit.tasks.embedding.scoring import NeighbourComparison, NeighbourGrading
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Embedding, SparseEmbedding, Vector

_ROUTES_BY_PROMPT = {
    "query": "query",
    "search_query": "query",
    "document": "document",
    "passage": "document",
    "corpus": "document",
    "search_document": "document",
}
"""A prompt for queries or for documents also chooses the router's route for those."""


@dataclass(frozen=True)
class Prompted(Query):
    """This query's text already starts with the prompt that its sender chose."""

    prompt: str = ""
    route: str = ""
    """This is one of the head's `other_routes`, or is empty for the default route."""
    prompt_name: str | None = None


@dataclass(frozen=True)
class RoutedWindow(Window):
    """This row is for one of the model's other routes, and has that route's tokens."""

    route: str = ""
    is_cut: bool = False


class Embed(Task[Vector]):
    """This task turns one text into one vector."""

    name = "embedding"
    head_type = EmbeddingHead
    head: EmbeddingHead
    fields = replace(Sentence.fields, text=(*Sentence.fields.text, "passage", "context"))
    samples = Sentence.samples
    paper = Sentence.paper
    queries = SentenceQueries()
    comparison = NeighbourComparison()
    grading = NeighbourGrading()
    routes: Mapping[str, tuple["Embed", Tokenizer]] = MappingProxyType({})
    """This has the task and the tokenizer of each other route, if this process runs the model."""

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, astuple(self.head)]

    def prompted(self, query: Query, name: str | None = None) -> Prompted:
        """Put the named prompt, or the default, before a text. Raise KeyError for a wrong name."""
        if name is None:
            return Prompted(self.head.prompt + query.text, prompt=self.head.prompt)
        prompt = dict(self.head.prompts)[name]
        route = self._route_for(name)
        return Prompted(prompt + query.text, prompt=prompt, route=route, prompt_name=name)

    def _route_for(self, prompt_name: str) -> str:
        """Name the other route that a prompt chooses. Raise KeyError if it needs a missing one."""
        head = self.head
        if not head.other_routes:
            return ""
        route = prompt_name
        if route not in (*head.default_routes, *head.other_routes):
            route = _ROUTES_BY_PROMPT.get(prompt_name, "")
        if not route or route in head.default_routes:
            return ""
        if route not in head.other_routes:
            raise KeyError(route)
        return route

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        """Return the row for the default route, and then one for any other that was chosen.

        The guard reads the first. Its detector was fitted to the default route, so it would take
        another route's outputs for those of strange text.
        """
        if not isinstance(query, Prompted):
            query = self.prompted(query)
        windows = [self._window(tokenizer, query)]
        if query.route in self.routes:
            task, route_tokenizer = self.routes[query.route]
            row = task._window(route_tokenizer, query)
            is_cut = route_tokenizer.length(query) > route_tokenizer.max_tokens
            windows.append(RoutedWindow(row.ids, row.type_ids, route=query.route, is_cut=is_cut))
        return windows

    def answering_windows(self, windows: Sequence[Window]) -> Sequence[Window]:
        return windows[-1:]

    def _window(self, tokenizer: Tokenizer, query: Prompted) -> Window:
        window = tokenizer.truncated(query)
        if self.head.pools_prompt or not query.prompt:
            return window
        # A lone text has no use for token types, so they mark what the pooling leaves out.
        prompt_ids = list(tokenizer.truncated(Query(query.prompt)).ids)
        ends_in_special_token = prompt_ids[-1:] != tokenizer.pieces(query.prompt)[-1:]
        if ends_in_special_token:
            prompt_ids = prompt_ids[:-1]
        left_out = min(len(prompt_ids), len(window.ids) - 1)
        type_ids = [1 if position < left_out else 0 for position in range(len(window.ids))]
        return replace(window, type_ids=type_ids)

    def decode(self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]) -> Vector:
        return self.head.answer(logits[-1])

    def parse_reply(self, query: Query, reply: Any) -> Vector:
        vector = reply_vector(reply)
        if len(vector) != self.head.dimensions:
            raise ValueError(f"it gave {len(vector)} numbers, and at first {self.head.dimensions}")
        return self.decode(query, (), [vector])

    def disclose(self, answer: Vector, disclosure: Disclosure) -> Vector:
        if not disclosure.scores:
            raise InputError(
                "An embedding model has no labels to answer with. Use --answers scores or rounded."
            )
        if disclosure.decimals is None:
            return answer
        if isinstance(answer, SparseEmbedding):
            values = tuple(round(value, disclosure.decimals) for value in answer.values)
            return replace(answer, values=values)
        return Embedding(tuple(round(number, disclosure.decimals) for number in answer.embedding))

    def targets(
        self, query: Query, windows: Sequence[Window], answer: Vector
    ) -> list[Floats | None]:
        return [np.array(compact_numbers(answer), np.float32)]

    def outcome(self, answer: Vector) -> str:
        return "vector"

    def describe(self, answer: Vector) -> str:
        return self.kind.text(answer)
