"""This module holds the rows that a Python caller gives in place of a file."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from nlpaudit.errors import InputError
from nlpaudit.types import Query


class GivenRows:
    """This keeps rows as the JSON that a file of them would hold, so one reader serves both.

    It can be used wherever a path is. Its name is fixed, so no report or workspace keeps its text.
    """

    def __init__(self, rows: object) -> None:
        try:
            self.json = _rows_as_json(rows)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"The data cannot be read ({error}). Give a file's path, a data frame, or a list "
                "of strings, of pairs or of dicts."
            ) from None

    def __fspath__(self) -> str:
        return "the given data"

    def __repr__(self) -> str:
        return self.__fspath__()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GivenRows) and other.json == self.json

    def __hash__(self) -> int:
        return hash(self.json)


def _rows_as_json(rows: Any) -> str:
    """Write rows as JSON. A data frame is known by its methods, so its library is not imported."""
    if hasattr(rows, "to_json") and hasattr(rows, "iloc"):
        # This is from pandas, which knows best how to write its missing values and dates.
        return str(rows.to_json(orient="records", date_format="iso"))
    if hasattr(rows, "to_dicts"):  # This is a Polars frame.
        plain_rows = rows.to_dicts()
    elif hasattr(rows, "to_pylist"):  # This is an Arrow table.
        plain_rows = rows.to_pylist()
    elif isinstance(rows, Mapping):
        plain_rows = dict(rows)
    elif isinstance(rows, Iterable) and not isinstance(rows, bytes):
        plain_rows = list(rows)
    else:
        raise TypeError(f"it is of the type {type(rows).__name__}")
    return json.dumps(plain_rows, default=_plain_value)


def _plain_value(value: Any) -> object:
    """Convert a query, a NumPy value or a date to something that JSON can hold."""
    if isinstance(value, Query):
        return value.texts
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    raise TypeError(f"it holds a value of the type {type(value).__name__}")
