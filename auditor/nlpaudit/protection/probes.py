"""The queries on which a suspect is tested for the signature. None is a customer's."""

import random
import secrets
from collections.abc import Sequence
from itertools import chain, islice
from typing import Any

from nlpaudit.data.builtin_text import everyday_sentences
from nlpaudit.extraction.overlap import distinct
from nlpaudit.extraction.sources import Sources
from nlpaudit.model.runner import Model
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.kinds import Capability
from nlpaudit.types import Query
from nlpaudit_attacks.corpus import Corpus

PROBES, LONG_PROBES = 4000, 1500
SEED = "the seed of the signature's probes"
_SHARES = {"wiki": 0.45, "fluent": 0.25, "random": 0.2}


def make_probes(
    model: Model, reserve: Corpus, public: Sequence[Query], cache: Cache
) -> list[Query]:
    """Text of each kind that a thief sends, as a copy shows the signature best on its own kind.

    `reserve` is prose that no simulated thief has, and `public` is text from the owner's domain.
    The seed is secret, so that a thief cannot list the probes, and kept, so that a set-up resumes.
    """
    if not cache.get([SEED]):
        cache.put({SEED: secrets.token_bytes(16)})
    task, rng = model.task, random.Random(cache.get([SEED])[SEED])
    # A reranker's probes share their passages, so fewer would show too few topics.
    few = task.long_queries and not task.can(Capability.RANKING)
    count, sources = LONG_PROBES if few else PROBES, Sources(task, reserve)
    parts = [rng.sample(public, min(len(public), count // 2))]
    if _reads_english(model):
        parts.append(everyday_queries(task, reserve, rng))
    room = max(0, count - sum(map(len, parts)))
    parts += [list(islice(sources.stream(s, rng), int(n * room))) for s, n in _SHARES.items()]
    found = list(chain(*parts))
    # A small corpus runs out of sentences.
    probes = list(islice(distinct(chain(found, task.vary(found, rng))), count))
    return rng.sample(probes, len(probes))


def _reads_english(model: Model) -> bool:
    """Text that it spells out would stand so far from the rest as to take up most features."""
    text = " ".join(everyday_sentences())
    return bool(model.tokenizer and len(model.tokenizer.pieces(text)) < 2 * len(text.split()))


def everyday_queries(task: Task[Any], corpus: Corpus, rng: random.Random) -> list[Query]:
    sentences = everyday_sentences()
    stream = task.out_of_domain_queries(task.samples, sentences, corpus.paragraphs, rng)
    return list(islice(distinct(stream), len(sentences)))
