"""These tricks change how the thief sends its queries."""

import random
from dataclasses import replace

from nlpaudit.thieves.theft import Theft, Trick
from nlpaudit.thieves.thief import Thief
from nlpaudit.types import Query

_SLOWEST_SHARE = 0.15
"""This is a judgement: dropping more replies removes more marks, and leaves less to learn from."""


class Spread(Trick):
    """The thief uses many accounts, so that none sends enough to raise an alert."""

    queries_per_account = 5
    """This is a judgement: fewer queries hide an account better, and need more accounts."""


class AskTwice(Trick):
    """The thief sends each query in two wordings, and drops both if the answers differ."""

    def edit_queries(self, thief: Thief, queries: list[Query]) -> list[Query]:
        rng = random.Random(f"twice {thief.seed}")
        doubled = []
        for query in queries:
            doubled += [query, _reworded(query, rng)]
        return doubled[: thief.budget]

    def apply(self, theft: Theft) -> Theft:
        answers = dict(theft.transcript)
        sent = theft.resources.queries
        agreed = set()
        for first, second in zip(sent[::2], sent[1::2], strict=False):
            if first not in answers or second not in answers:
                continue
            [agreement] = theft.trainer.task.comparison.per_query(
                [answers[first]], [answers[second]]
            )
            if agreement > 0.5:
                agreed |= {first, second}
        places = {place for place, (query, _) in enumerate(theft.transcript) if query in agreed}
        return theft.keeping(places)


def _reworded(query: Query, rng: random.Random) -> Query:
    words = query.text.split()
    words.insert(rng.randint(1, len(words)), "also")
    return replace(query, text=" ".join(words))


class DropSlow(Trick):
    """The thief drops the slowest replies, in the hope that recording a mark takes time."""

    times_replies = True

    def apply(self, theft: Theft) -> Theft:
        seconds = [theft.seconds[query] for query, _ in theft.transcript]
        return theft.without_highest(_SLOWEST_SHARE, seconds)
