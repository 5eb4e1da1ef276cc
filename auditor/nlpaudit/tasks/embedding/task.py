"""One vector for a text, as sentence-transformers gives."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks.base import Disclosure, Floats, Task
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.embedding import neighbours
from nlpaudit.tasks.embedding.answer import EmbeddingHead, as_matrix, reply_vector, unit
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.tasks.labels import Truths, normalise
from nlpaudit.tasks.queries import SentenceQueries
from nlpaudit.types import Query
from nlpaudit.types.retrieval import Embedding

_FEWEST_TO_COMPARE = 3


@dataclass(frozen=True)
class Prompted(Query):
    """A text that already starts with the prompt which its sender chose."""

    prompt: str = ""


class Embed(SentenceQueries, Task[Embedding]):
    name, rows_stand_alone = "embedding", False
    head_type = EmbeddingHead
    head: EmbeddingHead
    fields = replace(Sentence.fields, text=(*Sentence.fields.text, "passage", "context"))
    paper, samples = Sentence.paper, Sentence.samples
    metric, agreement_is = "neighbour accuracy", "overlap of nearest neighbours"
    what_changes = "nearest neighbours"

    def __init__(self, head: EmbeddingHead) -> None:
        self.head = head

    @classmethod
    def of(cls, head: EmbeddingHead) -> "Embed":
        return cls(head)

    @property
    def identity(self) -> list[Any]:
        return [*super().identity, astuple(self.head)]

    def prompted(self, query: Query, name: str | None = None) -> Prompted:
        """Raises KeyError for a prompt that the model does not have."""
        prompt = self.head.prompt if name is None else dict(self.head.prompts)[name]
        return Prompted(prompt + query.text, prompt=prompt)

    def encode(self, tokenizer: Tokenizer, query: Query) -> list[Window]:
        query = query if isinstance(query, Prompted) else self.prompted(query)
        window = tokenizer.truncated(query)
        if self.head.pools_prompt or not query.prompt:
            return [window]
        # A lone text has no use for token types, so they mark what the pooling leaves out.
        alone = tokenizer.truncated(Query(query.prompt)).ids
        closed = list(alone[-1:]) != tokenizer.pieces(query.prompt)[-1:]
        left_out = min(len(alone) - closed, len(window.ids) - 1)
        return [replace(window, type_ids=[int(n < left_out) for n in range(len(window.ids))])]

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

    def agreement(
        self, reference: Sequence[Embedding], answers: Sequence[Embedding]
    ) -> list[float]:
        """The overlap of nearest neighbours. A row with next to no others has only its cosine."""
        if len(reference) < _FEWEST_TO_COMPARE:
            return super().agreement(reference, answers)
        return neighbours.overlap(as_matrix(reference), as_matrix(answers))

    def measures(
        self, reference: Sequence[Embedding], answers: Sequence[Embedding]
    ) -> dict[str, list[float]]:
        if len(reference) < _FEWEST_TO_COMPARE:
            return {}
        found = neighbours.rank_correlation(as_matrix(reference), as_matrix(answers))
        return {"rank_correlation": [min(1.0, max(0.0, value)) for value in found]}

    def changed(self, reference: Sequence[Embedding], answers: Sequence[Embedding]) -> list[float]:
        return [1 - fit for fit in self.agreement(reference, answers)]

    def baseline(self, reference: Sequence[Embedding]) -> list[float]:
        return [neighbours.chance_overlap(len(reference))] * len(reference)

    def is_constant(self, answers: Sequence[Embedding]) -> bool:
        return float(np.linalg.norm(unit(as_matrix(answers)).mean(axis=0))) > 1 - 1e-5

    def truths(
        self,
        examples: Sequence[Example],
        answers: Sequence[Embedding],
        label_map: Mapping[str, str],
    ) -> Truths:
        """Any classes will do, as a row is only compared with its neighbour."""
        return Truths([normalise(example.label) or None for example in examples])

    def accuracy(self, answers: Sequence[Embedding], truths: Sequence[Any]) -> list[float]:
        """Whether each row's nearest neighbour has its label."""
        if len(answers) < _FEWEST_TO_COMPARE or len(set(truths)) == len(truths):
            return []
        found = neighbours.nearest(as_matrix(answers), 1)[:, 0]
        return [float(truth == truths[other]) for truth, other in zip(truths, found, strict=True)]

    def correctness(self, answer: Embedding, truth: Any) -> float:
        """A vector alone is right only in being the one that was given before."""
        return float(normalise(self.kind.text(answer)) == normalise(truth))

    def describe(self, answer: Embedding) -> str:
        return self.kind.text(answer)
