"""The thieves' queries, and all that the model makes of each, computed once and kept."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice

import numpy as np

from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.model.runner import Model, Output
from nlpaudit.progress import Advance
from nlpaudit.types import Query, answer_from_json
from nlpaudit_attacks.corpus import Corpus
from nlpaudit_attacks.generators import Recipe

_RECIPES = {
    "wiki": Recipe("wiki"),
    "random": Recipe("random"),
    "fluent": Recipe("wiki", rare="keep"),
}


@dataclass(frozen=True)
class Labelled:
    query: Query
    token_ids: Sequence[int]
    output: Output


@dataclass(frozen=True)
class Sources:
    model: Model
    corpus: Corpus
    own_text: Sequence[Query]
    """In-domain queries that a thief holds."""
    banned: Overlap
    seed: int

    def queries(self, source: str, count: int) -> list[Query]:
        stream = self._twice() if source == "twice" else distinct(self._stream(source), self.banned)
        return list(islice(stream, count))

    def _stream(self, source: str) -> Iterator[Query]:
        task, rng = self.model.task, random.Random(f"{source} {self.seed}")
        if source == "in-domain":
            return chain(self.own_text, task.vary(self.own_text, rng))
        if source == "fluent" and not task.fields.pair:
            return task.out_of_domain_queries((), self.corpus.whole_sentences, (), rng)
        if source == "fresh":
            return task.synthesise(self.corpus, _RECIPES["wiki"], rng)
        return task.synthesise(self.corpus, _RECIPES[source], rng)

    def _twice(self) -> Iterator[Query]:
        """The WIKI thief's queries, each followed by itself with a small word put in."""
        rng = random.Random(f"twice {self.seed}")
        for query in distinct(self._stream("wiki"), self.banned):
            words = query.text.split()
            words.insert(rng.randint(1, len(words)), "also")
            yield from (query, Query(" ".join(words), query.pair))


def label(oracle: Oracle, queries: Sequence[Query], title: str) -> list[Labelled]:
    model = oracle.model

    def compute(chunk: Sequence[Query], advance: Advance) -> list[bytes]:
        return [_packed(output) for output in model.run(chunk, advance)]

    scope = ["outputs", model.fingerprint, model.task.identity]
    kept = oracle.memo.each(scope, queries, compute, oracle.progress, title)
    pairs = zip(queries, kept, strict=True)
    return [Labelled(query, model.token_ids(query), _unpacked(value)) for query, value in pairs]


def _packed(output: Output) -> bytes:
    logits = output.logits[0]
    head = json.dumps([asdict(output.answer), logits.shape]).encode()
    arrays = [logits] if output.features is None else [logits, output.features]
    return b"".join([head, b"\n", *(array.astype("<f4").tobytes() for array in arrays)])


def _unpacked(value: bytes) -> Output:
    head, _, body = value.partition(b"\n")
    answer, shape = json.loads(head)
    logits, features = np.split(np.frombuffer(body, "<f4"), [int(np.prod(shape))])
    return Output(
        answer_from_json(answer), [logits.reshape(shape)], features if features.size else None
    )
