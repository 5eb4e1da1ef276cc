"""This module measures how much of a text an attacker recovers from its embedding."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from nlpaudit.errors import TooLittleDataError
from nlpaudit.exposure.result import Inversion
from nlpaudit.exposure.rows import shuffled
from nlpaudit.exposure.settings import FEWEST_ROWS
from nlpaudit.model.answers import Oracle
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.tagging.entities import words_of
from nlpaudit.thieves.overlap import Overlap, distinct
from nlpaudit.types import Query
from nlpaudit_attacks.privacy.inversion import Inverter

BUDGETS = (1000, 10_000)
"""The attacker embeds this many texts of its own, to learn how to read a vector."""
_SENTENCE_ENDS = ".!?"


def invert(
    queries: Sequence[Query], public_prose: Callable[[], Sequence[str]], oracle: Oracle, limit: int
) -> list[Inversion]:
    """Recover a sample of the queries. The attacker sends the others, and then public prose."""
    with_words = (query for query in shuffled(queries) if _words(query.text))
    rows = list(distinct(with_words))
    if len(rows) < FEWEST_ROWS:
        raise TooLittleDataError(
            f"The data has {len(rows)} different texts with words, and the test needs "
            f"{FEWEST_ROWS}. Give more: a few thousand are best."
        )
    targets = rows[:limit]
    banned = Overlap(targets)
    sent = list(islice(distinct(rows[limit:], banned), BUDGETS[-1]))
    own_count = len(sent)
    if own_count < BUDGETS[-1]:
        prose = map(Query, shuffled(public_prose()))
        sent = list(islice(distinct([*sent, *prose], banned), BUDGETS[-1]))
    if len(sent) < FEWEST_ROWS:
        raise TooLittleDataError("The attacker has too few texts to send. Give a larger --corpus.")
    if len(sent) < BUDGETS[-1]:
        oracle.progress.caution(
            f"The data and the corpus give the attacker only {len(sent):,} texts, and not "
            f"{BUDGETS[-1]:,}. Give more rows, or a larger --corpus."
        )

    target_vectors = _vectors(oracle, targets, "Embedding your texts")
    sent_vectors = _vectors(oracle, sent, "Embedding the attacker's texts")
    sent_words = [_words(query.text) for query in sent]
    inversions = []
    for budget in sorted({min(budget, len(sent)) for budget in BUDGETS}):
        inverter = Inverter(sent_words[:budget], sent_vectors[:budget])
        inversions.append(_score(inverter, targets, target_vectors, budget, min(budget, own_count)))
    return inversions


def _score(
    inverter: Inverter, targets: Sequence[Query], vectors: Floats, queries: int, own_queries: int
) -> Inversion:
    """Let the attacker name as many words as each text has, so that a long list gains nothing."""
    words = [set(_words(query.text)) for query in targets]
    names = [names_and_numbers(query.text) for query in targets]
    counts = [len(true_words) for true_words in words]
    recovered = inverter.recover(vectors, counts)
    recovered_rare = [
        inverter.recover_rare(vector, count) if true_names else set()
        for vector, count, true_names in zip(vectors, counts, names, strict=True)
    ]
    guessed = [inverter.guess(count) for count in counts]
    has_names = any(names)
    return Inversion(
        queries=queries,
        own_queries=own_queries,
        words=_share_found(words, recovered),
        words_guessed=_share_found(words, guessed),
        names_and_numbers=_share_found(names, recovered_rare) if has_names else None,
        names_and_numbers_guessed=_share_found(names, guessed) if has_names else None,
    )


def _share_found(wanted: Sequence[set[str]], named: Sequence[set[str]]) -> Rate:
    """Average over the texts that have any wanted word, since one text's words go together."""
    pairs = zip(wanted, named, strict=True)
    return Rate.of([len(words & found) / len(words) for words, found in pairs if words])


def _words(text: str) -> list[str]:
    pieces = (text[start:end] for start, end in words_of(text))
    return [piece.casefold() for piece in pieces if piece[0].isalnum()]


def names_and_numbers(text: str) -> set[str]:
    """Find the words that hold a digit, or have a capital without starting a sentence."""
    found = set()
    starts_sentence = True
    for start, end in words_of(text):
        piece = text[start:end]
        if not piece[0].isalnum():
            starts_sentence = starts_sentence or piece in _SENTENCE_ENDS
            continue
        # A lone capital is more often "I" than a name.
        is_name = piece[0].isupper() and len(piece) > 1 and not starts_sentence
        if is_name or any(character.isdigit() for character in piece):
            found.add(piece.casefold())
        starts_sentence = False
    return found


def _vectors(oracle: Oracle, queries: Sequence[Query], title: str) -> Floats:
    task = oracle.model.task
    answered = zip(queries, oracle.ask(queries, title), strict=True)
    return np.array([task.targets(query, (), answer)[0] for query, answer in answered])
