"""JSON, JSON Lines and SQuAD's nested layout."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from nlpaudit.data.files import check_size
from nlpaudit.data.table import Row, Table, from_records
from nlpaudit.errors import InputError, first_line

MAX_DEPTH = 64
_SPLIT = re.compile(
    r"(?i)([a-z]+[_-])?(train(ing)?|dev|val(id|idation)?|eval|test)([_-]?(set|data|(mis)?matched))?"
)
_Records = Iterator[tuple[str, Any]]


def read_json(text: str, path: Path, is_json_lines: bool, text_column: str | None) -> Table:
    """`lines` says that the name promises one row a line. `wanted` may start with a split."""
    try:
        records, split = _records(text, path, is_json_lines, text_column)
        return replace(_table(records, path), split=split)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise InputError(f"{path} is not usable JSON ({first_line(error)}). Mend it.") from None


def _table(records: _Records, path: Path) -> Table:
    """The records go through one at a time, so that a large file is never held twice."""
    records, blank = _shallow(records, path), []
    for place, first in records:
        blank.append((place, first))
        if first is not None:
            break
    every = chain(blank, records)
    if not blank or isinstance(blank[-1][1], dict):
        return from_records(path, ((place, _object(item, place, path)) for place, item in every))
    rows = [Row(place, item if isinstance(item, list) else [item]) for place, item in every]
    for row in rows:
        if len(row.cells) != len(rows[0].cells) or any(isinstance(c, dict) for c in row.cells):
            raise _misshapen(path, row.place)
    return Table(path, None, rows)


def _shallow(records: _Records, path: Path) -> _Records:
    while batch := list(islice(records, 4096)):
        _check_depth([record for _, record in batch], path)
        yield from batch


def _object(item: Any, place: str, path: Path) -> dict[str, Any]:
    if not (item is None or isinstance(item, dict)):
        raise _misshapen(path, place)
    return item or {}


def _misshapen(path: Path, place: str) -> InputError:
    return InputError(
        f"{path}, {place}: this row has another shape than the others. "
        'Make every row an object, such as {"text": "..."}.'
    )


def _records(text: str, path: Path, lines: bool, wanted: str | None) -> tuple[_Records, str]:
    """And the split that they are from, if any."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise _invalid(path, error.lineno, error.msg) from None
    else:
        split = "" if lines else _split(document, path, wanted)
        return _document(document[split] if split else document, path, lines), split
    check_size(path, rows=text.count("\n"))
    return _lines(text, path), ""


def _lines(text: str, path: Path) -> _Records:
    for number, line in enumerate(re.finditer("(?m)^.*$", text), 1):
        if line[0].strip():
            try:
                yield f"line {number}", json.loads(line[0])
            except json.JSONDecodeError as error:
                raise _invalid(path, number, error.msg) from None


def _split(document: Any, path: Path, wanted: str | None) -> str:
    """The key of the rows to read, in a file such as {"train": [...], "test": [...]}."""
    if not isinstance(document, dict) or isinstance(document.get("text"), str | list):
        return ""
    parts = {key: part for key, part in document.items() if part and isinstance(part, list | dict)}
    splits = [key for key in parts if _SPLIT.fullmatch(key)]
    lists = {key: part for key, part in parts.items() if isinstance(part, list)}
    tables = [key for key, part in lists.items() if isinstance(part[0], dict)]
    if len(tables) == len(document) > 1:
        splits = tables
    if (named := (wanted or "").partition(".")[0]) in splits:
        return named
    if len(splits) > 1:
        raise InputError(
            f"{path} holds several splits: {', '.join(name[:30] for name in splits[:20])}. Choose "
            f"one as in --text-column {splits[-1][:30]}, or save it in a file of its own."
        )
    return splits[0] if splits and len(parts) == 1 else ""


def _check_depth(values: list[Any], path: Path) -> None:
    for _ in range(MAX_DEPTH + 1):
        nested = (
            v.values() if isinstance(v, dict) else v for v in values if isinstance(v, dict | list)
        )
        if not (values := [inner for value in nested for inner in value]):
            return
    raise _too_deep(path)


def _too_deep(path: Path) -> InputError:
    return InputError(
        f"{path} nests JSON too deeply: the limit is {MAX_DEPTH} levels. Give flat rows."
    )


def _invalid(path: Path, line: int, problem: str) -> InputError:
    return InputError(f"{path}, line {line}: not valid JSON ({problem}). Mend or remove that line.")


def _document(document: Any, path: Path, lines: bool) -> _Records:
    items = _unwrap(document, path) if isinstance(document, dict) and not lines else document
    if not isinstance(items, list):
        items = [items]
    if items and isinstance(items[0], dict) and "paragraphs" in items[0]:
        try:
            items = list(_squad(items))
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{path} looks like SQuAD, but an entry is incomplete ({error}). Each paragraph "
                "needs 'context' and 'qas', and each question 'question'."
            ) from None
    check_size(path, rows=len(items))
    return ((f"row {number}", item) for number, item in enumerate(items, 1))


def _unwrap(document: dict[str, Any], path: Path) -> Any:
    """The rows inside an object: columns side by side, one list under a key, or a single row."""
    values = list(document.values())
    if isinstance(body := document.get("inputs"), dict) and not all(map(str.isdecimal, body)):
        return document
    if values and all(isinstance(value, dict) for value in values):
        if all(map(str.isdecimal, document)):
            return values
        check_size(path, rows=len(values[0]), values=len(values[0]) * len(document))
        return [{name: document[name].get(index) for name in document} for index in values[0]]
    columns, rows = document.get("columns"), document.get("data")
    if isinstance(rows, list) and all(isinstance(row, list) for row in (columns, *rows)):
        check_size(path, rows=len(rows))
        return [dict(zip(map(str, columns or ()), row, strict=False)) for row in rows]
    if isinstance(document.get("text"), str):
        return document
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    nested = [rows for key, rows in lists.items() if isinstance(rows[0], dict) and key != "answers"]
    if len(nested) == 1:
        return nested[0]
    if len(lists) == len(document) and len({len(value) for value in values}) == 1:
        check_size(path, rows=len(values[0]))
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    return document


def _squad(articles: list[Any]) -> Iterator[dict[str, Any]]:
    for article in articles:
        for paragraph in article["paragraphs"]:
            for item in paragraph["qas"]:
                answers = [] if item.get("is_impossible") else item.get("answers")
                yield {
                    "id": item.get("id"),
                    "question": item["question"],
                    "context": paragraph["context"],
                    "answers": answers,
                }
