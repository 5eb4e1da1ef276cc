"""The made queries that a detector learns from and is tested on."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any

from nlpaudit.data.corpus import BUILTIN, everyday_sentences, load_corpus
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.progress import Progress
from nlpaudit.tasks.base import Task
from nlpaudit.types import Query
from nlpaudit.workflows.detector.real import Split
from nlpaudit_attacks.corpus import Corpus
from nlpaudit_attacks.generators import Recipe, restyled, shuffled

GENERATORS = {"wiki": 1.2, "random": 0.2, "shuffle": 0.5}
"""Training queries of each kind, for each real one."""
_PROSE = 0.6
_MOST_TESTED = 400


@dataclass(frozen=True)
class Material:
    synthetic: dict[str, list[Query]]
    everyday: list[Query]
    """Honest text that is not the owner's, so that a new topic alone raises no flag."""
    prose: list[Query]
    """Fluent text on the thief's own topics. Only the fluency head takes it as honest."""
    test: dict[str, list[Query]]


def gather(task: Task[Any], corpus: Corpus, real: Split, mix: bool, seed: int) -> Material:
    """Tests use the paper's generators as they are, on paragraphs kept out of training."""
    known, unseen = corpus.split()
    banned, size = Overlap(real.calibration + real.test), len(real.training)

    def rng(purpose: str) -> random.Random:
        return random.Random(f"detector {purpose} {seed}")

    def made(name: str, text: Corpus, queries: Sequence[Query], purpose: str) -> Iterator[Query]:
        if name == "shuffle":
            return _shuffles(queries, rng(purpose), vary_ends=purpose == "training")
        recipe = Recipe("wiki" if name == "wiki" else "random")
        return distinct(task.synthesise(text, recipe, rng(purpose + name)), banned)

    synthetic, test = {}, {}
    for name, share in GENERATORS.items():
        tested = made(name, unseen, real.test, "test")
        test[name] = list(islice(tested, min(_MOST_TESTED, max(100, len(real.test)))))
        if mix or name == "wiki":
            queries = islice(made(name, known, real.training, "training"), int(share * size))
            synthetic[name] = _in_style(queries, real.training, rng(name))

    def honest(sentences: list[str], paragraphs: list[str], count: int) -> list[Query]:
        stream = task.out_of_domain_queries(real.training, sentences, paragraphs, rng("honest"))
        return _in_any_style(islice(distinct(stream, banned), count), rng("style"))

    builtin = load_corpus(BUILTIN, Progress()).corpus
    prose = [
        honest(text.whole_sentences, text.paragraphs, int(_PROSE * size / 2))
        for text in (known, builtin)
    ]
    everyday = everyday_sentences()
    return Material(
        synthetic,
        honest(
            everyday,
            builtin.paragraphs,
            min(len(everyday), size // (5 if task.long_queries else 2)),
        ),
        list(chain(*prose)),
        test,
    )


def _shuffles(queries: Sequence[Query], rng: random.Random, vary_ends: bool) -> Iterator[Query]:
    """SHUFFLE. In training half keep their last word, or a stray full stop would be the sign."""
    for query in islice(cycle(queries), 3 * len(queries)):
        keep_last = vary_ends and rng.random() < 0.5
        mixed = Query(*(shuffled(text, rng, keep_last) for text in query.texts))
        if mixed.texts[0].split() != query.texts[0].split() or mixed.pair != query.pair:
            yield mixed


def _in_style(queries: Iterable[Query], real: Sequence[Query], rng: random.Random) -> list[Query]:
    """Half take a real query's casing and ending, so that neither gives the class away."""
    return [
        Query(*map(restyled, query.texts, rng.choice(real).texts)) if rng.random() < 0.5 else query
        for query in queries
    ]


def _in_any_style(queries: Iterable[Query], rng: random.Random) -> list[Query]:
    """Honest people leave out capitals and full stops too."""
    styles = ("As is.", "As is.", "As is.", "No stop", "neither")
    return [
        query if (style := rng.choice(styles)) == "As is." else _with_style(query, style)
        for query in queries
    ]


def _with_style(query: Query, style: str) -> Query:
    return Query(*(restyled(text, style) for text in query.texts))
