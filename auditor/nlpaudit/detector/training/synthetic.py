"""This module makes the sets of queries that a detector learns from and is tested on.

- "training", "calibration" and "test" are the owner's real queries.
- "wiki", "random" and "shuffle" are a thief's queries, restyled to look like the owner's.
- "test wiki" and the like come from the same generators with no restyling, and from paragraphs or
  real queries that were kept out of training.
- "everyday" and "everyday calibration" are honest text that is not the owner's, so that a new topic
  alone raises no flag.
- "prose" is fluent text on the thief's own topics, which is flagged but is not nonsense.

The sizes of the sets are judgements. A larger set weighs more in the fit, and costs more time,
as the model answers every query.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any

from nlpaudit.data.builtin_text import everyday_sentences, informal_sentences
from nlpaudit.data.corpus import BUILTIN, load_corpus
from nlpaudit.detector.training.styles import in_any_style, like_real, posted
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.progress import Progress
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.generators import shuffled
from nlpaudit_attacks.spacing import words_of
from nlpaudit_detectors.splitting import FEWEST_TO_TRAIN, Split

GENERATORS = {"wiki": 1.2, "random": 0.2, "shuffle": 0.5}
"""For each real training query, the detector trains on this many of each kind."""
_PROSE_PER_REAL_QUERY = 0.6
_POSTED_PROSE_SHARE = 0.15
_EVERYDAY_PER_REAL_QUERY = 1 / 1.5
_EVERYDAY_PER_LONG_QUERY = 1 / 5
"""Queries that hold passages cost more to run, so fewer are made."""
_FEWEST_TESTED = 100
_MOST_TESTED = 400
_SHUFFLES_PER_QUERY = 3
"""Shuffling gives up after this many tries for each query, as some have no order to change."""


def query_sets(
    task: Task[Any], corpus: Corpus, real: Split[Query], mix: bool, seed: int
) -> tuple[dict[str, list[Query]], list[str]]:
    """Return each set that has any queries, by name, and the generators to train against.

    Without `mix`, the detector trains only against WIKI, as the paper's does.
    """
    training_corpus, test_corpus = corpus.split()
    maker = _QueryMaker(task, real, Overlap(real.calibration + real.test), seed)

    thief_training = {}
    thief_test = {}
    for generator in GENERATORS:
        thief_test[f"test {generator}"] = maker.thief_test(generator, test_corpus)
        if mix or generator == "wiki":
            thief_training[generator] = maker.thief_training(generator, training_corpus)
    if not thief_training["wiki"] or not thief_test["test wiki"]:
        raise InputError("The corpus is too small to train and test on. Give a larger --corpus.")
    if sum(map(len, thief_training.values())) < FEWEST_TO_TRAIN:
        raise TooLittleDataError("Too few synthetic queries could be made. Give a larger --corpus.")

    all_sets = {
        "training": real.training,
        "calibration": real.calibration,
        "test": real.test,
        **maker.honest_sets(training_corpus),
        **thief_training,
        **thief_test,
    }
    sets = {name: queries for name, queries in all_sets.items() if queries}
    return sets, [generator for generator in thief_training if generator in sets]


@dataclass(frozen=True)
class _QueryMaker:
    """This makes synthetic queries, in numbers that follow those of the real ones."""

    task: Task[Any]
    real: Split[Query]
    banned: Overlap
    """This recognises the real calibration and test queries, which must not reach training."""
    seed: int

    def thief_training(self, generator: str, corpus: Corpus) -> list[Query]:
        """Make a thief's queries to train on, styled like the real ones."""
        stream = self._thief_stream(generator, corpus, self.real.training, purpose="training")
        count = int(GENERATORS[generator] * len(self.real.training))
        return like_real(islice(stream, count), self.real.training, self._rng(generator))

    def thief_test(self, generator: str, corpus: Corpus) -> list[Query]:
        """Make a thief's queries to test on, just as the generator gives them."""
        stream = self._thief_stream(generator, corpus, self.real.test, purpose="test")
        count = min(_MOST_TESTED, max(_FEWEST_TESTED, len(self.real.test)))
        return list(islice(stream, count))

    def honest_sets(self, corpus: Corpus) -> dict[str, list[Query]]:
        """Make the sets "everyday", "everyday calibration" and "prose"."""
        real_count = len(self.real.training)
        builtin = load_corpus(BUILTIN, Progress()).corpus
        prose_per_corpus = int(_PROSE_PER_REAL_QUERY * real_count / 2)
        prose = []
        for text in (corpus, builtin):
            prose += self._honest(text.whole_sentences, text.paragraphs, prose_per_corpus)

        rng = self._rng("posts")
        sets = self._everyday_sets(builtin.paragraphs, rng)
        for place, query in enumerate(prose):
            if rng.random() < _POSTED_PROSE_SHARE:
                prose[place] = posted(query, rng)
        return sets | {"prose": prose}

    def _everyday_sets(self, paragraphs: list[str], rng: random.Random) -> dict[str, list[Query]]:
        """Make queries from the built-in sentences, of which a fifth are kept for calibration."""
        all_sentences = everyday_sentences() + informal_sentences()
        rng.shuffle(all_sentences)
        calibration_count = len(all_sentences) // 5
        sentences_by_set = {
            "everyday": all_sentences[calibration_count:],
            "everyday calibration": all_sentences[:calibration_count],
        }
        ratio = _EVERYDAY_PER_LONG_QUERY if self.task.long_queries else _EVERYDAY_PER_REAL_QUERY
        wanted_in_all = ratio * len(self.real.training)

        sets = {}
        for name, sentences in sentences_by_set.items():
            count = min(len(sentences), int(wanted_in_all * len(sentences) / len(all_sentences)))
            joined_pairs = [" ".join(rng.sample(sentences, 2)) for _ in range(count // 4)]
            plain = self._honest(sentences + joined_pairs, paragraphs, count + len(joined_pairs))
            posts = [posted(query, rng) for query in plain[: count // 2]]
            sets[name] = plain + posts
        return sets

    def _honest(self, sentences: list[str], paragraphs: list[str], count: int) -> list[Query]:
        """Make well-formed queries for the task out of text that is not the owner's."""
        stream = self.task.queries.out_of_domain(
            self.real.training, sentences, paragraphs, self._rng("honest")
        )
        queries = islice(distinct(stream, self.banned), count)
        return in_any_style(queries, self._rng("style"))

    def _thief_stream(
        self, generator: str, corpus: Corpus, real_queries: Sequence[Query], purpose: str
    ) -> Iterator[Query]:
        if generator == "shuffle":
            return _shuffles(real_queries, self._rng(purpose), vary_ends=purpose == "training")
        sources = Sources(self.task, corpus, self.banned)
        return sources.stream(generator, self._rng(purpose + generator))

    def _rng(self, purpose: str) -> random.Random:
        return random.Random(f"detector {purpose} {self.seed}")


def _shuffles(queries: Sequence[Query], rng: random.Random, vary_ends: bool) -> Iterator[Query]:
    """Yield the queries with their words shuffled, which is the paper's SHUFFLE.

    With `vary_ends`, half keep their last word in place. Otherwise a detector would learn to look
    only for a full stop in the middle.
    """
    for query in islice(cycle(queries), _SHUFFLES_PER_QUERY * len(queries)):
        keep_last = vary_ends and rng.random() < 0.5
        texts = [shuffled(text, rng, keep_last) for text in query.texts]
        mixed = Query(*texts)
        if words_of(mixed.text) != words_of(query.text) or mixed.pair != query.pair:
            yield mixed
