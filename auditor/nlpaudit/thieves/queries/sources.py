"""Where a thief's queries come from. A smaller budget gets a prefix of a larger one's."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.thief import SEARCHES
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.generators import Recipe

UNEDITED = Recipe("wiki", rare="keep")
RECIPES = {
    "wiki": Recipe("wiki"),
    "random": Recipe("random"),
    "fresh": Recipe("wiki"),
    "fluent": UNEDITED,
    "active": UNEDITED,
    **dict.fromkeys(SEARCHES, UNEDITED),
}
"""The sources that draw on the corpus. "fresh" is WIKI again, with other random draws."""


@dataclass(frozen=True)
class Sources:
    task: Task[Any]
    corpus: Corpus
    banned: Overlap | None = None
    """The evaluation rows, which no source gives."""
    own_text: Sequence[Query] = ()
    """The in-domain queries that a thief holds."""

    def queries(self, source: str, count: int, seed: int = 0) -> list[Query]:
        return list(islice(self.stream(source, seed), count))

    def stream(
        self, source: str, seed: int | random.Random, recipe: Recipe | None = None
    ) -> Iterator[Query]:
        """Different queries, until the text has no more. `recipe` replaces the source's own.

        "own" gives `own_text` in its order and "in-domain" at random, and then both give splices
        of it. The other sources are those of `RECIPES`.
        """
        name = "in-domain" if source == "own" else source
        rng = seed if isinstance(seed, random.Random) else random.Random(f"{name} {seed}")
        return distinct(self._endless(source, rng, recipe), self.banned)

    def _endless(self, source: str, rng: random.Random, recipe: Recipe | None) -> Iterator[Query]:
        task, own = self.task, self.own_text
        if source in ("own", "in-domain"):
            held = own if source == "own" else rng.sample(own, len(own))
            return chain(held, task.vary(held, rng))
        if source == "fluent" and not task.fields.pair:
            return task.out_of_domain_queries((), self.corpus.whole_sentences, (), rng)
        return task.synthesise(self.corpus, recipe or RECIPES[source], rng)
