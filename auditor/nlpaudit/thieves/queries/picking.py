"""The queries of the active thief, who picks from a pool those that its copy is least sure of."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from nlpaudit.thieves.queries.steering import SteeredSource, Steering
from nlpaudit.thieves.thief import CANDIDATES_A_QUERY, Thief
from nlpaudit.thieves.trainers.base import Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction.selection import Picker, lexical_relevance

ROUND = 100
"""The first rounds have this many queries. Later ones add a quarter to what the thief has."""
SIEVED_PER_CANDIDATE = 15


class PickedProse(SteeredSource):
    """This source picks, from a pool of prose, the texts that a quick copy is least sure of."""

    def steer(self, thief: Thief, steering: Steering) -> Transcript:
        return pick(thief, steering.candidates, steering.scout, steering.send)


def pick(
    thief: Thief,
    stream: Iterator[Query],
    scout: Prober,
    send: Callable[[Sequence[Query]], Transcript],
) -> Transcript:
    task, budget, topic = scout.task, thief.budget, thief.topic
    pool_size = thief.pool or CANDIDATES_A_QUERY * budget
    pool = _candidates(stream, pool_size, scout, " ".join([topic or "", *task.labels]).strip())
    about = None
    if topic:
        about = scout.embed([Query(topic, topic if task.fields.pair else None)])[0]
    picker = Picker(scout.embed(pool), about)
    sent: list[tuple[Query, Answer]] = []
    while len(sent) < min(budget, len(pool)):
        count = min(max(ROUND, len(sent) // 4), budget - len(sent))
        if sent:
            guesses = scout.train(sent, thief.seed, "Training between rounds")(pool)
            outcomes = [task.outcome(guess) for guess in guesses]
            picked = picker.pick(count, outcomes, [task.confidence(g) for g in guesses])
        else:
            picked = picker.pick(count)
        sent += send([pool[index] for index in picked])
    return sent


def _candidates(stream: Iterator[Query], size: int, scout: Prober, topic: str) -> list[Query]:
    """Take half at random, and half the texts closest to the topic among many more."""
    pool = list(islice(stream, size // 2 if topic else size))
    rest = list(islice(stream, (size - len(pool)) * SIEVED_PER_CANDIDATE))
    if rest:
        pieces = scout.student.tokenizer.pieces
        embeddings = scout.encoder.get_input_embeddings().weight.detach().cpu().numpy()
        texts = [pieces(query.texts[-1]) for query in rest]
        closest = np.argsort(-lexical_relevance(texts, pieces(topic), embeddings), kind="stable")
        pool += [rest[index] for index in closest[: size - len(pool)]]
    return pool
