"""The searching thief looks for texts of every class, so that its copy learns the rare ones too.

It opens with texts made from the labels' names. Each later round varies the texts that scored
highest for each class. `ClassSearch` makes the texts, and this module sends them.
"""

import random
from collections.abc import Callable, Iterator, Sequence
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

# These are judgements. Smaller rounds steer sooner, and have fewer answers to steer by.
_SMALLEST_ROUND = 100
_OPENINGS_PER_CLASS = 6
_VOCABULARY = 20_000
"""The search takes its words from this many tokens. Later ones are rarer, and slow it down."""
_SHORT_SENTENCE_WORDS = 25
"""Only sentences up to this long are used, as a changed word moves a long one's scores less."""
_LANGUAGE_SAMPLE = 200
"""The corpus's language is told from this many sentences."""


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
    """Send up to `budget` queries in rounds that grow by a quarter, and return all that were sent.

    A smaller budget gets a prefix of a larger one's queries. A `writer` gives every second query.
    """
    labels = sources.task.labels
    class_search = _class_search(sources, scout, topic, seed)
    written_texts = writer.texts(labels, topic, seed) if writer else iter(())
    written = distinct(map(Query, written_texts), sources.banned)
    # The search steers by its own queries alone, which did better on training rows.
    scored: dict[Query, list[float]] = {}
    sent: dict[Query, Answer] = {}
    while len(sent) < budget:
        if scored:
            scores = np.array(list(scored.values()), np.float32)
            texts = class_search.offspring([query.text for query in scored], scores)
            count = max(_SMALLEST_ROUND, len(scored) // 4)
        else:
            texts = class_search.openings()
            count = max(_SMALLEST_ROUND, _OPENINGS_PER_CLASS * len(labels))
        candidates = distinct(map(Query, texts), sources.banned)
        searched = list(islice((query for query in candidates if query not in sent), count))
        unsent = distinct(query for query in _alternate(searched, written) if query not in sent)
        answered = dict(send(list(islice(unsent, budget - len(sent)))))
        if not answered:
            break
        sent |= answered
        for query in searched:
            if query in answered:
                rows = score_rows(answered[query], labels)
                scored[query] = list(rows[0]) if rows else []
    return list(sent.items())


def _class_search(sources: Sources, scout: Prober, topic: str | None, seed: int) -> ClassSearch:
    """Set the search up with the labels' names, short sentences and the scout's similar words."""
    tokenizer = scout.student.tokenizer
    tokens = {tokenizer.word(token): token for token in range(min(_VOCABULARY, tokenizer.size))}
    tokens.pop("", None)
    embeddings = scout.encoder.get_input_embeddings().weight.detach().cpu().numpy()
    similar = similar_words(list(tokens), embeddings[list(tokens.values())])

    corpus = sources.corpus
    short = [text for text in corpus.whole_sentences if text.count(" ") < _SHORT_SENTENCE_WORDS]
    sentences = short or corpus.sentences
    if language_of(sentences[:_LANGUAGE_SAMPLE]) == ENGLISH:
        # Customers write more like this than like an encyclopedia.
        sentences = everyday_sentences()
    names = [*map(phrase, sources.task.labels), topic or ""]
    return ClassSearch(names, sentences, similar, random.Random(f"search {seed}"))


def _alternate(searched: Sequence[Query], written: Iterator[Query]) -> Iterator[Query]:
    """Yield each searched query, and after it a written one if there is any."""
    for query in searched:
        next_written = list(islice(written, 1))
        yield query
        yield from next_written
