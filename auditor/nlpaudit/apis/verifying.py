"""Every API uses this module to ask a suspect's server.

A suspect chooses its replies, so nothing here may raise on one, whatever its shape. A reply is only
divided among its queries. The kind of answer reads each part later, and skips a useless one.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlsplit

from nlpaudit.tasks.answer_kind import AnswerKind
from nlpaudit.types import Query

BATCH_SIZE = 32
"""A batch has at most this many queries, as text-embeddings-inference takes by default."""
_LIST_KEYS = ("data", "results", "embeddings")


@dataclass(frozen=True)
class Suspect:
    """This is what is known of a suspect's server before it is sent any probe."""

    url: str
    kind: AnswerKind[Any]
    model_name: str | None = None
    """This names the model to ask for, at a server that has several."""
    description: Any = None
    """This is the JSON from the first of its form's `description_urls` that answered."""
    ruled_out: tuple[type["SuspectForm"], ...] = ()
    """The suspect has refused these forms, although they suit its address."""

    def named(self, body: dict[str, Any]) -> dict[str, Any]:
        """Add the model's name to a request's JSON, if the owner gave one."""
        return body | {"model": self.model_name} if self.model_name else body

    def has_route(self, *paths: str) -> bool:
        """Say whether the address ends in one of these paths, such as `/rerank`."""
        return urlsplit(self.url).path.rstrip("/").endswith(paths)


class SuspectForm(ABC):
    """A form is one way to send queries to a suspect. By default, each has a request of its own."""

    is_guess: ClassVar[bool] = False
    """A guess is tried only if no API recognises the address, in turn with the other guesses."""
    shares_address: ClassVar[bool] = False
    """Set this if other APIs use the same path. They are then tried if this form is refused."""
    batch_size: ClassVar[int] = 1
    """A request holds at most this many queries, and fewer if the suspect fails on that many."""
    max_reply_megabytes: ClassVar[int] = 1

    def __init__(self, suspect: Suspect) -> None:
        self.suspect = suspect

    @abstractmethod
    def fits(self, query: Query) -> bool:
        """Say whether this form suits the suspect's address, its kind of answer and the query."""

    @abstractmethod
    def body(self, queries: Sequence[Query]) -> dict[str, Any]:
        """Write the JSON of one request."""

    def split(self, reply: Any, count: int) -> list[Any]:
        """Return the part of the reply for each of `count` queries, or None where there is none."""
        return [reply]

    def description_urls(self) -> list[str]:
        """List where the suspect may describe itself, if `body` needs that."""
        return []

    def batch_group(self, query: Query) -> str:
        """Return what all the queries of one request must have in common."""
        return ""


class BatchForm(SuspectForm):
    """This form's reply lists a result for each query, in order or with an `index`."""

    batch_size = BATCH_SIZE

    def split(self, reply: Any, count: int) -> list[Any]:
        parts: list[Any] = [None] * count
        for position, result in enumerate(_results(reply)[:count]):
            index, part = self.locate(position, result)
            if isinstance(index, int) and 0 <= index < count:
                parts[index] = part
        return parts

    def locate(self, position: int, result: Any) -> tuple[Any, Any]:
        """Return the index of the query that a result claims to answer, and what to keep of it."""
        if isinstance(result, Mapping):
            return result.get("index", position), result
        return position, result


class BatchGuess(SuspectForm):
    """This form is tried for batches once an unrecognised address has answered single queries.

    Its reply must list exactly one answer for each query, in order.
    """

    is_guess = True
    batch_size = BATCH_SIZE

    def split(self, reply: Any, count: int) -> list[Any]:
        if isinstance(reply, list) and len(reply) == count:
            return reply
        return [None] * count


class EmbeddingForm(BatchForm):
    """This form sends texts to embed.

    Each vector may take as much room as any other whole reply.
    """

    max_reply_megabytes = BATCH_SIZE


class RerankingForm(BatchForm):
    """This form sends a query with all its documents, as the reply may give only their order."""

    def batch_group(self, query: Query) -> str:
        return query.text

    def locate(self, position: int, result: Any) -> tuple[Any, Any]:
        if isinstance(result, int):
            return result, {"rank": position}
        index, _ = super().locate(position, result)
        if isinstance(result, Mapping) and result.keys() & {"score", "relevance_score"}:
            return index, result
        return index, {"rank": position}


def _results(reply: Any) -> list[Any]:
    """Find the list in a reply. A suspect that takes one API's request may answer in another's."""
    if isinstance(reply, Mapping):
        reply = next((reply[key] for key in _LIST_KEYS if key in reply), None)
    return reply if isinstance(reply, list) else []
