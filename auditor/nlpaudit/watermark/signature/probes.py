"""This module makes the probes, which are the queries that test a suspect for the signature.

No probe is a customer's query, so they can all be stored and sent to a suspect.
"""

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

PROBES = 5000
"""More probes give a stronger test, but take longer to answer and cost more at a suspect's API."""
LONG_PROBES = 1500
"""A task with long queries gets fewer probes, as each takes longer to answer."""
SEED = "the seed of the signature's probes"
"""The cache holds the secret seed under this key."""

# These are judgements about which mix of text shows the signature in the most kinds of copy.
_SOURCE_SHARES = {"wiki": 0.4, "fluent": 0.3, "random": 0.3}
"""The probes that are left to fill come from the thieves' sources of text, in these shares."""
_BUILT_IN_SHARE = 0.4
"""Messages and plain prose widen the probes toward domains that the corpus does not cover."""
_FEWEST_QUERIES_WITH_WORD = 3
"""A word that fewer of the owner's queries hold may say something about one customer."""
_FEWEST_SHARED_WORDS = 20
"""No look-alikes are made from fewer different words, as they would all be much the same."""
_FEWEST_WORDS = 4
"""Each text of a look-alike has at least this many words."""
_MOST_TOKENS_FOR_A_WORD = 2
"""A tokenizer that needs this many tokens for each everyday word is taken not to know English."""


def secret_rng(cache: Cache) -> random.Random:
    """Seed a generator secretly, so that a thief cannot list the probes.

    The seed is kept, so that an interrupted set-up resumes.
    """
    if not cache.get([SEED]):
        cache.put({SEED: secrets.token_bytes(16)})
    return random.Random(cache.get([SEED])[SEED])


def probe_count(task: Task[Any]) -> int:
    """Return how many probes a signature for this task has."""
    # A reranker's probes share their passages, so fewer would show too few topics.
    if task.long_queries and not task.can(Capability.RANKING):
        return LONG_PROBES
    return PROBES


def public_probes(
    model: Model, held_out_corpus: Corpus, public: Sequence[Query], count: int, rng: random.Random
) -> list[Query]:
    """Make `count` probes from each kind of text that a thief sends, in a random order.

    A copy shows the signature best on the kind of text that it was trained on.
    `held_out_corpus` is prose
    that no simulated thief has, and `public` is text from the owner's domain.
    """
    task = model.task
    sources = Sources(task, held_out_corpus)
    candidates = rng.sample(public, min(len(public), count // 2))
    if _reads_english(model):
        candidates += _built_in_queries(task, held_out_corpus, int(_BUILT_IN_SHARE * count), rng)
    room = max(0, count - len(candidates))
    for source, share in _SOURCE_SHARES.items():
        candidates += islice(sources.stream(source, rng), int(share * room))
    # A small corpus runs out of sentences, so variations of the candidates fill any gap.
    with_variations = chain(candidates, task.queries.vary(candidates, rng))
    probes = list(islice(distinct(with_variations), count))
    return rng.sample(probes, len(probes))


def shared_words(real: Sequence[Query]) -> list[str]:
    """List the words that several of the owner's queries hold, commonest first, without numbers."""
    queries_with_word: Counter[str] = Counter()
    for query in real:
        words = [word.casefold() for text in query.texts for word in pieces(text)]
        # A set would make the order of equally common words differ from run to run.
        queries_with_word.update(list(dict.fromkeys(words)))
    return [
        word
        for word, count in queries_with_word.most_common()
        if count >= _FEWEST_QUERIES_WITH_WORD and not any(map(str.isdigit, word))
    ]


def look_alikes(
    task: Task[Any], real: Sequence[Query], usable: Container[str], count: int, rng: random.Random
) -> list[Query]:
    """Make queries with the vocabulary of the owner's traffic, and none of its sentences.

    Each `usable` word is drawn by itself, as often as the traffic holds it. A copy shows the
    signature on these about as well as on the real queries.
    """
    # A pair has two columns of text, such as questions and passages. Each has its own vocabulary.
    pools = []
    lengths_by_column = []
    for column in zip(*(query.texts for query in real), strict=False):
        words_by_text = [pieces(text) for text in column]
        pools.append([word for word in chain(*words_by_text) if word.casefold() in usable])
        lengths_by_column.append([max(_FEWEST_WORDS, len(words)) for words in words_by_text])
    if not pools or min(len(set(pool)) for pool in pools) < _FEWEST_SHARED_WORDS:
        return []

    def jumbles() -> Iterator[Query]:
        while True:
            # Each one is as long as a real query, which is picked at random.
            row = rng.randrange(len(real))
            texts = []
            for pool, lengths in zip(pools, lengths_by_column, strict=True):
                texts.append(" ".join(rng.choices(pool, k=lengths[row])))
            yield Query(*texts)

    stream = jumbles()
    if task.can(Capability.RANKING):
        # A suspect that shows only its order needs several documents for each query.
        stream = task.queries.vary(list(islice(stream, count)), rng)
    return list(islice(distinct(stream, Overlap(real)), count))


def _reads_english(model: Model) -> bool:
    """Say whether the model's tokenizer knows English words.

    If it has to spell them out, English probes would stand so far from the rest that they took up
    most of the signature's features.
    """
    if not model.tokenizer:
        return False
    text = " ".join(everyday_sentences())
    return len(model.tokenizer.pieces(text)) < _MOST_TOKENS_FOR_A_WORD * len(text.split())


def _built_in_queries(
    task: Task[Any], held_out_corpus: Corpus, count: int, rng: random.Random
) -> list[Query]:
    """Make up to `count` queries from the messages and prose that come with this package."""
    sentences = everyday_sentences() + informal_sentences()
    prose = load_corpus(BUILTIN, Progress()).corpus
    # If the corpus is the built-in one, the simulated thieves have most of it.
    if prose.counts != held_out_corpus.counts:
        sentences += rng.sample(prose.whole_sentences, len(sentences))
    stream = task.queries.out_of_domain(task.samples, sentences, held_out_corpus.paragraphs, rng)
    return list(islice(distinct(stream), min(count, len(sentences))))


def everyday_queries(task: Task[Any], corpus: Corpus, rng: random.Random) -> list[Query]:
    """Make queries from built-in everyday sentences, for an owner who gave no data."""
    sentences = everyday_sentences()
    stream = task.queries.out_of_domain(task.samples, sentences, corpus.paragraphs, rng)
    return list(islice(distinct(stream), len(sentences)))
