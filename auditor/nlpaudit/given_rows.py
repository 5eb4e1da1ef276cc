"""Rows that a Python caller gives in place of a file."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.types import Query

_KINDS = "a file's path, a data frame, or a list of strings, of pairs or of dicts"


class GivenRows:
    """Holds rows as the JSON that a file of them would hold, so that one reader serves both.

    It stands where a path does, under a fixed name, so no report or workspace keeps its text.
    """

    def __init__(self, rows: object) -> None:
        try:
            self.json = _as_json(rows)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The data cannot be read ({error}). Give {_KINDS}.") from None

    def __fspath__(self) -> str:
        return "the given data"

    def __repr__(self) -> str:
        return self.__fspath__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GivenRows) and other.json == self.json

    def __hash__(self) -> int:
        return hash(self.json)


def _as_json(rows: Any) -> str:
    if hasattr(rows, "to_json") and hasattr(rows, "iloc"):
        # pandas knows its own missing values and dates.
        return str(rows.to_json(orient="records", date_format="iso"))
    for method in ("to_dicts", "to_pylist"):
        # These are a Polars frame's and an Arrow table's.
        if hasattr(rows, method):
            return json.dumps(getattr(rows, method)(), default=_plain)
    if isinstance(rows, bytes) or not isinstance(rows, Iterable):
        raise TypeError(f"it is of the type {type(rows).__name__}")
    listed = dict(rows) if isinstance(rows, Mapping) else list(rows)
    return json.dumps(listed, default=_plain)


def _plain(value: Any) -> object:
    if isinstance(value, Query):
        return value.texts
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"it holds a value of the type {type(value).__name__}")
