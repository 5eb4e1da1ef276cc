"""Reads a request's JSON and its fields, trusting nothing."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.serve.refusals import Refusal, too_many_inputs
from nlpaudit.serve.views import Reply
from nlpaudit.types import Query

MAX_DEPTH = 8


@dataclass(frozen=True)
class Ask:
    """A request, in no dialect."""

    queries: Sequence[Query]
    render: Callable[[Sequence[Reply]], Any]
    truncate: bool = True
    keep_end: bool | None = None
    """Which end of a long text to keep. None is the model's own."""


def parse(body: bytes, max_batch: int) -> dict[str, Any]:
    too_deep = Refusal("over_limit", f"The JSON is nested more than {MAX_DEPTH} deep.")
    try:
        document = json.loads(body, parse_constant=int)
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise Refusal("malformed" if body else "empty", "The body is not valid JSON.") from None
    inputs = document.get("inputs") if isinstance(document, dict) else None
    # A list of two may be one pair.
    if isinstance(inputs, list) and len(inputs) > max(2, max_batch):
        raise too_many_inputs(max_batch)
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, dict | list)
        ]
    if level:
        raise too_deep
    if not isinstance(document, dict) or "inputs" not in document:
        raise Refusal("malformed", 'The body must be a JSON object with "inputs".')
    if document["inputs"] == []:
        raise Refusal("empty", '"inputs" is empty.')
    return document


def query(*texts: object) -> Query:
    strings = [text for text in texts if isinstance(text, str)]
    if len(strings) < len(texts) or len(texts) not in (1, 2):
        raise Refusal("malformed", "An input is one string, or two for a pair or a question.")
    if not all(map(str.strip, strings)):
        raise Refusal("empty", "An input has no text.")
    return Query(*strings)


def flag(fields: Mapping[str, Any], name: str) -> bool | None:
    value = fields.get(name)
    if not isinstance(value, bool | None):
        raise Refusal("malformed", f'"{name}" must be true or false.')
    return value


def count(fields: Mapping[str, Any], name: str) -> int | None:
    value = fields.get(name)
    if value is not None and (type(value) is not int or value < 1):
        raise Refusal("malformed", f'"{name}" must be a whole number from 1.')
    return value


def choice(fields: Mapping[str, Any], name: str, choices: Sequence[str]) -> str | None:
    value = fields.get(name)
    if value is None:
        return None
    if not isinstance(value, str) or value.lower() not in choices:
        raise Refusal("malformed", f'"{name}" must be one of: {", ".join(choices)}.')
    return value.lower()
