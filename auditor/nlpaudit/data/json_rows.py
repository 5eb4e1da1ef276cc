"""This module reads rows from JSON, JSON Lines and SQuAD's nested layout."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from nlpaudit.data import telemetry
from nlpaudit.data.files import check_size
from nlpaudit.data.table import Row, Table, from_records
from nlpaudit.errors import InputError, first_line

MAX_DEPTH = 64
"""This is a judgement: far deeper than a real row, and far below Python's recursion limit."""
_RECORDS_PER_DEPTH_CHECK = 4096
"""Depth is checked for this many records at once, which is faster than one at a time."""
_SPLIT_NAME = re.compile(
    r"(?i)([a-z]+[_-])?(train(ing)?|dev|val(id|idation)?|eval|test)([_-]?(set|data|(mis)?matched))?"
)
_LINE = re.compile(r"^.*$", re.MULTILINE)
_NOT_BLANK = re.compile(r"\S")

_Records = Iterator[tuple[str, Any]]
"""Each item is a place, such as "line 12", and the JSON value that stands there."""


class InvalidJsonError(InputError):
    """A line of the file is not JSON."""


def read_json(text: str, path: Path, is_json_lines: bool, text_column: str | None) -> Table:
    """Read one JSON document, or one on each line.

    `is_json_lines` says that the file's name promises one row a line. In a document of several
    splits, `text_column` starts with the name of the split to read.
    """
    try:
        records, split = _parse_records(text, path, is_json_lines, text_column)
        return replace(_make_table(records, path), split=split)
    except RecursionError:
        raise _too_deep_error(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not usable JSON ({first_line(error)}). Mend it.") from None


def nests_deeper_than(values: list[Any], depth: int) -> bool:
    """Say whether any of these JSON values holds something more than `depth` levels down."""
    for _ in range(depth + 1):
        inner_values: list[Any] = []
        for value in values:
            if isinstance(value, dict):
                inner_values.extend(value.values())
            elif isinstance(value, list):
                inner_values.extend(value)
        if not inner_values:
            return False
        values = inner_values
    return True


def _parse_records(
    text: str, path: Path, is_json_lines: bool, text_column: str | None
) -> tuple[_Records, str]:
    """Give a file's records, and the name of the split that they come from, if there is one."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        # "Extra data" means that another value follows the first, as in JSON Lines.
        if error.msg != "Extra data":
            raise _invalid_json_error(path, error.lineno, error.msg) from None
        check_size(path, rows=text.count("\n"))
        if text.lstrip().startswith("{\n"):
            return _parse_indented(text, path), ""
        return _parse_lines(text, path), ""

    split = ""
    if isinstance(document, dict) and not is_json_lines:
        split = _choose_split(document, path, text_column)
        if split:
            document = document[split]
        if isinstance(document, dict):
            document = _rows_inside(document, path)
    return _number_rows(document, path), split


def _parse_lines(text: str, path: Path) -> _Records:
    """Yield a record for each line that is not blank."""
    for number, match in enumerate(_LINE.finditer(text), 1):
        line = match[0]
        if not line.strip():
            continue
        try:
            yield f"line {number}", json.loads(line)
        except json.JSONDecodeError as error:
            raise _invalid_json_error(path, number, error.msg) from None


def _parse_indented(text: str, path: Path) -> _Records:
    """Yield objects that each run over several lines, as jq and OpenTelemetry print them."""
    decoder = json.JSONDecoder()
    end = 0
    for number in count(1):
        start = _NOT_BLANK.search(text, end)
        if start is None:
            return
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise _invalid_json_error(path, error.lineno, error.msg) from None
        yield f"row {number}", value


def _choose_split(document: dict[str, Any], path: Path, text_column: str | None) -> str:
    """Give the key to read in a document such as {"train": [...], "test": [...]}, or else ""."""
    if isinstance(document.get("text"), str | list):
        return ""
    nested_keys = [key for key, part in document.items() if part and isinstance(part, list | dict)]
    if len(document) > 1 and all(_is_list_of_objects(part) for part in document.values()):
        splits = list(document)
    else:
        splits = [key for key in nested_keys if _SPLIT_NAME.fullmatch(key)]

    requested_split = (text_column or "").partition(".")[0]
    if requested_split in splits:
        return requested_split
    if len(splits) > 1:
        names = ", ".join(name[:30] for name in splits[:20])
        raise InputError(
            f"{path} holds several splits: {names}. Choose one as in --text-column "
            f"{splits[-1][:30]}, or save it in a file of its own."
        )
    if splits and len(nested_keys) == 1:
        return splits[0]
    return ""


def _rows_inside(document: dict[str, Any], path: Path) -> Any:
    """Give the list of rows that an object holds, or the object itself if it is a single row."""
    values = list(document.values())
    inputs = document.get("inputs")
    if isinstance(inputs, dict) and not _has_numbered_keys(inputs):
        # This is the body of one request.
        return document

    if values and all(isinstance(value, dict) for value in values):
        if _has_numbered_keys(document):
            # pandas calls this layout "index": {"0": {"text": "a"}}.
            return values
        # pandas calls this layout "columns": {"text": {"0": "a"}}.
        row_keys = values[0]
        check_size(path, rows=len(row_keys), values=len(row_keys) * len(document))
        return [{name: cells.get(key) for name, cells in document.items()} for key in row_keys]

    header = document.get("columns")
    rows = document.get("data")
    if isinstance(header, list) and _is_list_of_lists(rows):
        # pandas calls this layout "split": {"columns": ["text"], "data": [["a"]]}.
        check_size(path, rows=len(document["data"]))
        names = [str(name) for name in header]
        return [dict(zip(names, row, strict=False)) for row in document["data"]]

    if isinstance(document.get("text"), str):
        return document

    # The rows may stand under one key: {"data": [{"text": "a"}]}. A question's answers do not.
    row_lists = [
        value for key, value in document.items() if key != "answers" and _is_list_of_objects(value)
    ]
    if len(row_lists) == 1:
        return row_lists[0]

    # Columns may stand side by side: {"text": ["a"], "label": [1]}.
    all_are_lists = all(isinstance(value, list) and value for value in values)
    if all_are_lists and len({len(value) for value in values}) == 1:
        check_size(path, rows=len(values[0]))
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return document


def _has_numbered_keys(value: dict[str, Any]) -> bool:
    return all(key.isdecimal() for key in value)


def _is_list_of_objects(value: Any) -> bool:
    """Say whether a value is a list that starts with an object."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_list_of_lists(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, list) for item in value)


def _number_rows(rows: Any, path: Path) -> _Records:
    """Make records of a document's rows. A value that is not a list is a single row."""
    if not isinstance(rows, list):
        rows = [rows]
    if _is_list_of_objects(rows) and "paragraphs" in rows[0]:
        try:
            rows = list(_squad_rows(rows))
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{path} looks like SQuAD, but an entry is incomplete ({error}). Each paragraph "
                "needs 'context' and 'qas', and each question 'question'."
            ) from None
    check_size(path, rows=len(rows))
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def _squad_rows(articles: list[Any]) -> Iterator[dict[str, Any]]:
    """Yield a flat row for each question in SQuAD's articles."""
    for article in articles:
        for paragraph in article["paragraphs"]:
            for question in paragraph["qas"]:
                if not isinstance(question, dict):
                    raise TypeError("a question is not an object")
                answers = [] if question.get("is_impossible") else question.get("answers")
                yield {
                    "id": question.get("id"),
                    "question": question["question"],
                    "context": paragraph["context"],
                    "answers": answers,
                }


def _make_table(records: _Records, path: Path) -> Table:
    """Make a table of records. They pass one at a time, so a large file is never held twice."""
    records = _one_span_a_record(_with_depth_checked(records, path))
    # The first record that is not null decides the shape of all of them.
    leading_records = []
    first_value = None
    for place, first_value in records:
        leading_records.append((place, first_value))
        if first_value is not None:
            break
    records = chain(leading_records, records)
    if not leading_records or isinstance(first_value, dict):
        return from_records(path, _as_objects(records, path))

    rows = [Row(place, value if isinstance(value, list) else [value]) for place, value in records]
    for row in rows:
        holds_object = any(isinstance(cell, dict) for cell in row.cells)
        if holds_object or len(row.cells) != len(rows[0].cells):
            raise _wrong_shape_error(path, row.place)
    return Table(path, None, rows)


def _with_depth_checked(records: _Records, path: Path) -> _Records:
    """Pass records on, and refuse any that nests too deeply."""
    while batch := list(islice(records, _RECORDS_PER_DEPTH_CHECK)):
        if nests_deeper_than([value for _place, value in batch], MAX_DEPTH):
            raise _too_deep_error(path)
        yield from batch


def _one_span_a_record(records: _Records) -> _Records:
    """Pass records on, and replace each OpenTelemetry export by the spans in it."""
    for place, value in records:
        if not telemetry.is_export(value):
            yield place, value
            continue
        for number, span in enumerate(telemetry.records_in(value), 1):
            yield f"{place}, record {number}", span


def _as_objects(records: _Records, path: Path) -> _Records:
    """Pass on records that must all be objects. A null becomes an empty one."""
    for place, value in records:
        if not isinstance(value, dict | None):
            raise _wrong_shape_error(path, place)
        yield place, value or {}


def _wrong_shape_error(path: Path, place: str) -> InputError:
    return InputError(
        f"{path}, {place}: this row has another shape than the others. "
        'Make every row an object, such as {"text": "..."}.'
    )


def _too_deep_error(path: Path) -> InputError:
    return InputError(
        f"{path} nests JSON too deeply: the limit is {MAX_DEPTH} levels. Give flat rows."
    )


def _invalid_json_error(path: Path, line: int, problem: str) -> InputError:
    return InvalidJsonError(
        f"{path}, line {line}: not valid JSON ({problem}). Mend or remove that line."
    )
