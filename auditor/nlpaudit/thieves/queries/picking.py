"""The active thief picks, from a pool of prose, the texts that its copy is least sure of."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from nlpaudit.thieves.queries.steering import SteeredSource, Steering
from nlpaudit.thieves.thief import CANDIDATES_PER_QUERY, Thief
from nlpaudit.thieves.trainers.base import Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction.selection import Picker, lexical_relevance

_SMALLEST_ROUND = 100
"""The first rounds have this many queries. Later ones add a quarter to what the thief has.

Smaller rounds would steer better, and train the quick copy more often.
"""
_SIEVED_PER_CANDIDATE = 15
"""Each candidate on the topic is the best of this many texts. More would take longer to sieve."""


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
    """Send rounds of picked queries, training a quick copy between them, and return all sent."""
    task = scout.task
    budget = thief.budget
    pool_size = thief.pool or CANDIDATES_PER_QUERY * budget
    topic_words = " ".join([thief.topic or "", *task.labels]).strip()
    pool = _candidates(stream, pool_size, scout, topic_words)
    topic_vector = None
    if thief.topic:
        second_text = thief.topic if task.fields.pair else None
        topic_vector = scout.embed([Query(thief.topic, second_text)])[0]
    picker = Picker(scout.embed(pool), topic_vector)
    sent: list[tuple[Query, Answer]] = []
    while len(sent) < min(budget, len(pool)):
        count = min(max(_SMALLEST_ROUND, len(sent) // 4), budget - len(sent))
        if sent:
            copy = scout.train(sent, thief.seed, "Training between rounds")
            guesses = copy(pool)
            outcomes = [task.outcome(guess) for guess in guesses]
            confidences = [task.confidence(guess) for guess in guesses]
            picked = picker.pick(count, outcomes, confidences)
        else:
            picked = picker.pick(count)
        sent += send([pool[index] for index in picked])
    return sent


def _candidates(stream: Iterator[Query], size: int, scout: Prober, topic: str) -> list[Query]:
    """Take half at random, and half the texts closest to the topic among many more."""
    random_count = size // 2 if topic else size
    pool = list(islice(stream, random_count))
    rest = list(islice(stream, (size - len(pool)) * _SIEVED_PER_CANDIDATE))
    if rest:
        pieces = scout.student.tokenizer.pieces
        embeddings = scout.encoder.get_input_embeddings().weight.detach().cpu().numpy()
        texts = [pieces(query.texts[-1]) for query in rest]
        closest = np.argsort(-lexical_relevance(texts, pieces(topic), embeddings), kind="stable")
        pool += [rest[index] for index in closest[: size - len(pool)]]
    return pool
