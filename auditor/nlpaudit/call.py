"""One account's call to the guard."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from nlpaudit.errors import InputError
from nlpaudit.tasks.heads import kind_of
from nlpaudit.types import Answer, Query
from nlpaudit_detectors.words import word_ids
from nlpaudit_watermark.keys import query_digest


class Call(NamedTuple):
    queries: Sequence[Query]
    token_ids: Sequence[Sequence[int]]
    digests: Sequence[bytes]
    answers: Sequence[Answer]
    account: str
    request: str | None
    by_words: bool = False
    """Whether hashes of the words stand in for token ids."""


def checked_call(
    queries: Sequence[Any],
    token_ids: Sequence[Any] | None,
    answers: Sequence[Any],
    account: Any,
    request: Any,
    pad_id: int | None,
) -> Call:
    """On every call, or a mistake would first show on the rare query that is selected."""
    if len(queries) != len(answers) or (token_ids is not None and len(token_ids) != len(answers)):
        raise InputError("Give protect() one list of token ids and one answer for each query.")
    if not isinstance(account, str) or not isinstance(request, str | None):
        raise InputError("Give protect() the account and the request as strings.")
    for query, answer in zip(queries, answers, strict=True):
        known = isinstance(answer, Answer) and kind_of(answer).is_well_formed(answer)
        if not (known and isinstance(query, Query) and isinstance(query.text, str)):
            raise InputError(
                "Give protect() each query as a Query, and each answer as a Span, Tags, an "
                "Embedding, a Relevance, or a Label whose scores include its label."
            )
    if token_ids is None:
        rows = [word_ids(query.texts) for query in queries]
        return Call(queries, rows, [*map(query_digest, rows)], answers, account, request, True)
    try:
        rows = [ids.tolist() if hasattr(ids, "tolist") else ids for ids in token_ids]
        if pad_id is not None:
            rows = [[token for token in row if token != pad_id] for row in rows]
        digests = [query_digest(row) for row in rows]
    except (struct.error, TypeError):
        raise InputError("Give protect() token ids as lists of whole numbers from 0.") from None
    return Call(queries, rows, digests, answers, account, request)
