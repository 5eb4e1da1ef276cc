"""This module checks the arguments of one call to the guard, and bundles them."""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from nlpaudit.errors import InputError
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Answer, Query
from nlpaudit_detectors.words import word_ids
from nlpaudit_watermark.keys import query_digest


class Call(NamedTuple):
    """A call holds one account's queries, with the token ids, digest and true answer of each."""

    queries: Sequence[Query]
    token_ids: Sequence[Sequence[int]]
    digests: Sequence[bytes]
    answers: Sequence[Answer]
    account: str
    request: str | None
    """This is the server's own id for the request, if it has one."""
    by_words: bool = False
    """This is true if the caller gave no token ids, so that hashes of the words stand in for them.
    """
    logits: Any = None
    features: Any = None
    """These two are the model's outputs for each query, as the caller gave them to the detector."""


def places_in_turn(sizes: Iterable[int]) -> list[range]:
    """Give the places that parts of these sizes take, when they are put end to end."""
    return [range(start, end) for start, end in pairwise(accumulate(sizes, initial=0))]


def checked_call(
    queries: Sequence[Any],
    token_ids: Sequence[Any] | None,
    answers: Sequence[Any],
    account: Any,
    request: Any,
    pad_id: int | None,
) -> Call:
    """Check the arguments of `Guard.protect`, drop any padding, and hash each query.

    Every call is checked in full. Otherwise a mistake would first show on the rare query that the
    watermark selects.
    """
    has_wrong_id_count = token_ids is not None and len(token_ids) != len(answers)
    if len(queries) != len(answers) or has_wrong_id_count:
        raise InputError("Give protect() one list of token ids and one answer for each query.")
    if not isinstance(account, str) or not isinstance(request, str | None):
        raise InputError("Give protect() the account and the request as strings.")
    for query, answer in zip(queries, answers, strict=True):
        is_valid_answer = isinstance(answer, Answer) and kind_of(answer).is_well_formed(answer)
        is_valid_query = isinstance(query, Query) and isinstance(query.text, str)
        if not (is_valid_answer and is_valid_query):
            raise InputError(
                "Give protect() each query as a Query, and each answer as a Span, Tags, an "
                "Embedding, a Relevance, or a Label whose scores include its label."
            )
    if token_ids is None:
        rows = [word_ids(query.texts) for query in queries]
        digests = [query_digest(row) for row in rows]
        return Call(queries, rows, digests, answers, account, request, by_words=True)
    try:
        rows = [_without_padding(ids, pad_id) for ids in token_ids]
        digests = [query_digest(row) for row in rows]
    except (struct.error, TypeError):
        raise InputError("Give protect() token ids as lists of whole numbers from 0.") from None
    return Call(queries, rows, digests, answers, account, request)


def _without_padding(ids: Any, pad_id: int | None) -> Any:
    """Give one query's token ids as plain numbers. They may come as an array or a tensor."""
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    if pad_id is None:
        return ids
    return [token for token in ids if token != pad_id]
