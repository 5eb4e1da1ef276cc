"""This module defines the task of embedding a text, as sentence-transformers does."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from nlpaudit.errors import InputError
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.embedding.answer import EmbeddingHead, reply_vector
from nlpaudit.tasks.embedding.scoring import NeighbourComparison, NeighbourGrading
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Embedding


@dataclass(frozen=True)
class Prompted(Query):
    """This query's text already starts with the prompt that its sender chose."""

    prompt: str = ""


class Embed(Task[Embedding]):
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

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, astuple(self.head)]

    def prompted(self, query: Query, name: str | None = None) -> Prompted:
        """Put the named prompt, or the default, before a text. Raise KeyError for a wrong name."""
        prompt = self.head.prompt
        if name is not None:
            prompt = dict(self.head.prompts)[name]
        return Prompted(prompt + query.text, prompt=prompt)

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        if not isinstance(query, Prompted):
            query = self.prompted(query)
        window = tokenizer.truncated(query)
        if self.head.pools_prompt or not query.prompt:
            return [window]
        # A lone text has no use for token types, so they mark what the pooling leaves out.
        prompt_ids = list(tokenizer.truncated(Query(query.prompt)).ids)
        ends_in_special_token = prompt_ids[-1:] != tokenizer.pieces(query.prompt)[-1:]
        if ends_in_special_token:
            prompt_ids = prompt_ids[:-1]
        left_out = min(len(prompt_ids), len(window.ids) - 1)
        type_ids = [1 if position < left_out else 0 for position in range(len(window.ids))]
        return [replace(window, type_ids=type_ids)]

    def decode(
        self, query: Query, windows: Sequence[Window], logits: Sequence[Floats]
    ) -> Embedding:
        return Embedding(tuple(logits[0].tolist()))

    def parse_reply(self, query: Query, reply: Any) -> Embedding:
        vector = reply_vector(reply)
        if len(vector) != self.head.dimensions:
            raise ValueError(f"it gave {len(vector)} numbers, and at first {self.head.dimensions}")
        return self.decode(query, (), [vector])

    def disclose(self, answer: Embedding, disclosure: Disclosure) -> Embedding:
        if not disclosure.scores:
            raise InputError(
                "An embedding model has no labels to answer with. Use --answers scores or rounded."
            )
        if disclosure.decimals is None:
            return answer
        return Embedding(tuple(round(number, disclosure.decimals) for number in answer.embedding))

    def targets(
        self, query: Query, windows: Sequence[Window], answer: Embedding
    ) -> list[Floats | None]:
        return [np.array(answer.embedding, np.float32)]

    def outcome(self, answer: Embedding) -> str:
        return "vector"

    def describe(self, answer: Embedding) -> str:
        return self.kind.text(answer)
