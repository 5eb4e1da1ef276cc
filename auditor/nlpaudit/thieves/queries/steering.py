"""A steered source chooses each round of queries by the answers to the rounds before."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nlpaudit.thieves.queries.sources import CorpusSource, Sources
from nlpaudit.thieves.queries.writer import QueryWriter
from nlpaudit.thieves.thief import Thief
from nlpaudit.thieves.trainers.base import Prober, Transcript
from nlpaudit.types import Query


@dataclass(frozen=True)
class Steering:
    """This is what a steered source works with."""

    sources: Sources
    candidates: Iterator[Query]
    """These are the different queries that the source's `generate` yields."""
    scout: Prober
    """It trains a quick copy between rounds."""
    send: Callable[[Sequence[Query]], Transcript]
    """It asks the victim."""
    writer: QueryWriter | None
    """This is the thief's language model, if it has one."""


class SteeredSource(CorpusSource):
    """This kind of source sees the victim's answers while it chooses."""

    @abstractmethod
    def steer(self, thief: Thief, steering: Steering) -> Transcript:
        """Send up to the thief's budget of queries, and give them with their answers."""
