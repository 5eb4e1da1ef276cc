"""The queries on which a suspect is tested for the signature. None is a customer's."""

import random
import secrets
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from nlpaudit.data.builtin_text import everyday_sentences, informal_sentences
from nlpaudit.data.corpus import BUILTIN, load_corpus
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_detectors.words import pieces

PROBES, LONG_PROBES = 5000, 1500
SEED = "the seed of the signature's probes"
_SHARES = {"wiki": 0.4, "fluent": 0.3, "random": 0.3}
_BUILT_IN_SHARE = 0.4
"""Messages and plain prose widen the probes toward domains that the corpus does not cover."""
_FEWEST_SENDINGS = 3
"""A word that fewer of the owner's queries hold may say something about one customer."""
_FEWEST_SHARED_WORDS = 20
_FEWEST_WORDS = 4


def secret_rng(cache: Cache) -> random.Random:
    """Seed a generator secretly, so that a thief cannot list the probes.

    The seed is kept, so that an interrupted set-up resumes.
    """
    if not cache.get([SEED]):
        cache.put({SEED: secrets.token_bytes(16)})
    return random.Random(cache.get([SEED])[SEED])


def probe_count(task: Task[Any]) -> int:
    # A reranker's probes share their passages, so fewer would show too few topics.
    return LONG_PROBES if task.long_queries and not task.can(Capability.RANKING) else PROBES


def public_probes(
    model: Model, reserve: Corpus, public: Sequence[Query], count: int, rng: random.Random
) -> list[Query]:
    """Make text of each kind that a thief sends, as a copy shows the signature best on its own.

    `reserve` is prose that no simulated thief has, and `public` is text from the owner's domain.
    """
    task = model.task
    sources = Sources(task, reserve)
    parts = [rng.sample(public, min(len(public), count // 2))]
    if _reads_english(model):
        parts.append(_built_in_queries(task, reserve, int(_BUILT_IN_SHARE * count), rng))
    room = max(0, count - sum(map(len, parts)))
    parts += [list(islice(sources.stream(s, rng), int(n * room))) for s, n in _SHARES.items()]
    found = list(chain(*parts))
    # A small corpus runs out of sentences.
    probes = list(islice(distinct(chain(found, task.queries.vary(found, rng))), count))
    return rng.sample(probes, len(probes))


def shared_words(real: Sequence[Query]) -> list[str]:
    """List the words that several of the owner's queries hold, commonest first, without numbers."""
    sendings = Counter(
        word
        for query in real
        for word in dict.fromkeys(w.casefold() for text in query.texts for w in pieces(text))
    )
    return [
        word
        for word, count in sendings.most_common()
        if count >= _FEWEST_SENDINGS and not any(map(str.isdigit, word))
    ]


def look_alikes(
    task: Task[Any], real: Sequence[Query], usable: Container[str], count: int, rng: random.Random
) -> list[Query]:
    """Make queries with the vocabulary of the owner's traffic, and none of its sentences.

    Each `usable` word is drawn by itself, as often as the traffic holds it. A copy shows the
    signature on these about as well as on the real queries.
    """
    columns = list(zip(*(query.texts for query in real), strict=False))
    written = [[pieces(text) for text in column] for column in columns]
    pools = [[w for words in own for w in words if w.casefold() in usable] for own in written]
    if not pools or min(len(set(pool)) for pool in pools) < _FEWEST_SHARED_WORDS:
        return []

    def jumbles() -> Iterator[Query]:
        while True:
            row = rng.randrange(len(real))
            lengths = [max(_FEWEST_WORDS, len(own[row])) for own in written]
            drawn = (rng.choices(pool, k=n) for pool, n in zip(pools, lengths, strict=True))
            yield Query(*map(" ".join, drawn))

    stream = jumbles()
    if task.can(Capability.RANKING):
        # A suspect that shows only its order needs several documents for each query.
        stream = task.queries.vary(list(islice(stream, count)), rng)
    return list(islice(distinct(stream, Overlap(real)), count))


def _reads_english(model: Model) -> bool:
    """Text that it spells out would stand so far from the rest as to take up most features."""
    text = " ".join(everyday_sentences())
    return bool(model.tokenizer and len(model.tokenizer.pieces(text)) < 2 * len(text.split()))


def _built_in_queries(
    task: Task[Any], reserve: Corpus, count: int, rng: random.Random
) -> list[Query]:
    sentences = everyday_sentences() + informal_sentences()
    prose = load_corpus(BUILTIN, Progress()).corpus
    # If the corpus is the built-in one, the simulated thieves have most of it.
    if prose.counts != reserve.counts:
        sentences += rng.sample(prose.whole_sentences, len(sentences))
    stream = task.queries.out_of_domain(task.samples, sentences, reserve.paragraphs, rng)
    return list(islice(distinct(stream), min(count, len(sentences))))


def everyday_queries(task: Task[Any], corpus: Corpus, rng: random.Random) -> list[Query]:
    sentences = everyday_sentences()
    stream = task.queries.out_of_domain(task.samples, sentences, corpus.paragraphs, rng)
    return list(islice(distinct(stream), len(sentences)))
