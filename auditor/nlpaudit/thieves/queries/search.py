"""The queries of the thief who searches for every class."""

import random
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from nlpaudit.data.builtin_text import everyday_sentences
from nlpaudit.data.language import ENGLISH, language_of
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.tasks.base import Task
from nlpaudit.tasks.heads import score_rows
from nlpaudit.thieves.overlap import distinct
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.queries.steering import SteeredSource, Steering
from nlpaudit.thieves.queries.writer import QueryWriter
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction.class_search import ClassSearch, phrase, similar_words

_ROUND, _OPENINGS_A_CLASS = 100, 6
_VOCABULARY, _SHORT = 20_000, 25


def can_search(task: Task[Any]) -> bool:
    """Say whether the task is to classify single texts."""
    return task.kind.fixed_classes and not task.fields.pair and task.can(Capability.BARE_LABELS)


class SearchedPhrases(SteeredSource):
    """This source searches for texts of every class, so that the copy learns the rare ones too."""

    def obstacle(self, task: Task[Any]) -> str | None:
        if can_search(task):
            return None
        return "It needs a classifier of single texts, which wiki and active do not."

    def steer(self, thief: Thief, steering: Steering) -> Transcript:
        return search(
            steering.sources,
            steering.scout,
            steering.send,
            thief.budget,
            thief.seed,
            thief.topic,
            steering.writer,
        )


def search(
    sources: Sources,
    scout: Prober,
    send: Callable[[Sequence[Query]], Transcript],
    budget: int,
    seed: int,
    topic: str | None = None,
    writer: QueryWriter | None = None,
) -> Transcript:
    """In rounds that grow by a quarter. A smaller budget gets a prefix of a larger one's.

    A `writer` gives every second query.
    """
    task, tokenizer, prose = sources.task, scout.student.tokenizer, sources.corpus.whole_sentences
    words = {tokenizer.word(token): token for token in range(min(_VOCABULARY, tokenizer.size))}
    words.pop("", None)
    table = scout.encoder.get_input_embeddings().weight.detach().cpu().numpy()
    similar = similar_words(list(words), table[list(words.values())])
    short = [text for text in prose if text.count(" ") < _SHORT] or sources.corpus.sentences
    # Customers write more like this than like an encyclopedia.
    short = everyday_sentences() if language_of(short[:200]) == ENGLISH else short
    names = [*map(phrase, task.labels), topic or ""]
    hunt = ClassSearch(names, short, similar, random.Random(f"search {seed}"))
    prompted = writer.texts(task.labels, topic, seed) if writer else iter(())
    written = distinct(map(Query, prompted), sources.banned)
    # The search steers by its own queries alone, which did better on training rows.
    scored: dict[Query, list[float]] = {}
    sent: dict[Query, Answer] = {}
    while len(sent) < budget:
        texts, scores = [query.text for query in scored], np.array([*scored.values()], np.float32)
        stream = hunt.offspring(texts, scores) if scored else hunt.openings()
        count = max(_ROUND, len(scored) // 4 if scored else _OPENINGS_A_CLASS * len(task.labels))
        new = (q for q in distinct(map(Query, stream), sources.banned) if q not in sent)
        own = list(islice(new, count))
        turns = (turn for query in own for turn in (query, *islice(written, 1)))
        due = distinct(query for query in turns if query not in sent)
        answered = dict(send(list(islice(due, budget - len(sent)))))
        if not answered:
            break
        sent |= answered
        for query in filter(answered.__contains__, own):
            scored[query] = list((score_rows(answered[query], task.labels) or [[]])[0])
    return list(sent.items())
