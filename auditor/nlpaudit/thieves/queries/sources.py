"""A source makes a thief's queries. A smaller budget gets a prefix of a larger one's."""

import pkgutil
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar

from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.tables import QUERY_SOURCES
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.generators import Recipe

UNEDITED = Recipe("wiki", rare="keep")
"""This recipe leaves the corpus's sentences as they are, rare words included."""


@dataclass(frozen=True)
class Sources:
    """This holds the text that a thief can draw on, and gives the queries of any source."""

    task: Task[Any]
    corpus: Corpus
    banned: Overlap | None = None
    """These are the evaluation rows, which no source gives."""
    scraped_queries: Sequence[Query] = ()
    """These are the in-domain queries that a thief holds."""

    def queries(self, source: str, count: int, seed: int = 0) -> list[Query]:
        return list(islice(self.stream(source, seed), count))

    def stream(
        self, source: str, seed: int | random.Random, recipe: Recipe | None = None
    ) -> Iterator[Query]:
        """Yield different queries until the text has no more.

        A `recipe` varies the paper's generator of that name. It does nothing for other sources.
        """
        rng = seed if isinstance(seed, random.Random) else random.Random(f"{source} {seed}")
        if recipe and recipe.source == source:
            generated = self.task.queries.synthesise(self.corpus, recipe, rng)
        else:
            generated = source_named(source).generate(self, rng)
        return distinct(generated, self.banned)


class Source(ABC):
    """A source makes queries. `tables.QUERY_SOURCES` lists every one."""

    @abstractmethod
    def generate(self, sources: Sources, rng: random.Random) -> Iterator[Query]:
        """Yield queries, with `rng` as the only randomness.

        It may go on for ever and repeat itself. The caller drops repeats and evaluation rows.
        """

    def obstacle(self, task: Task[Any]) -> str | None:
        """Say in a sentence why the source cannot make queries for this task, or give None."""
        return None


def source_named(name: str) -> Source:
    """Load the source that has this name in the table."""
    source: Source = pkgutil.resolve_name(QUERY_SOURCES[name].code)()
    return source


class CorpusSource(Source):
    """This kind of source has the paper's generators make queries from the corpus."""

    recipe: ClassVar[Recipe] = UNEDITED

    def generate(self, sources: Sources, rng: random.Random) -> Iterator[Query]:
        return sources.task.queries.synthesise(sources.corpus, self.recipe, rng)


class GarbledProse(CorpusSource):
    """This is the paper's WIKI: sentences of the corpus, with their rare words replaced."""

    recipe = Recipe("wiki")


class WordSalad(CorpusSource):
    """This is the paper's RANDOM: words drawn at random."""

    recipe = Recipe("random")


class FluentProse(CorpusSource):
    """This gives sentences of the corpus as they stand, which a detector finds hardest to flag."""

    def generate(self, sources: Sources, rng: random.Random) -> Iterator[Query]:
        if sources.task.fields.pair:
            return super().generate(sources, rng)
        return sources.task.queries.out_of_domain((), sources.corpus.whole_sentences, (), rng)

    def obstacle(self, task: Task[Any]) -> str | None:
        if task.long_queries:
            return "No generator writes fluent questions. See in-domain."
        return None


class ScrapedText(Source):
    """This gives the real queries that the thief holds in random order, then splices of them."""

    def generate(self, sources: Sources, rng: random.Random) -> Iterator[Query]:
        shuffled = rng.sample(sources.scraped_queries, len(sources.scraped_queries))
        return chain(shuffled, sources.task.queries.vary(shuffled, rng))
