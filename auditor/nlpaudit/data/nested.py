"""This module reaches into nested cells by dotted paths, such as `request.body.inputs`.

A path goes into JSON objects and lists, and into JSON that is held in a string.
"""

import base64
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nlpaudit.data.examples import cell_text
from nlpaudit.data.files import MAX_ROW_CHARS
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.data.telemetry import attributes_as_object

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{[]|"\s*\{\\")')
_BASE64_JSON_START = "eyJ"
"""This is how base64 writes an opening brace and a quote."""
# These limits are judgements. They bound the search of an odd file, and may miss a remote text.
_MAX_DEPTH = 12
_MAX_NESTED_PATHS = 1000
_MAX_LIST_ITEMS = 20


@dataclass(frozen=True)
class CellPath:
    """This leads to a value in each row: first to a column, and then through keys inside it."""

    column: int
    keys: tuple[str, ...]
    title: str
    """This is the whole path as a user would type it."""

    @property
    def name(self) -> str:
        """Give the last part of the path, as a plain name."""
        parts = self.keys or self.title.split(".")
        return plain_name(parts[-1])

    @property
    def parent_title(self) -> str:
        """Give the title without its last part. It is empty for a column at the top level."""
        return self.title.rpartition(".")[0]

    @property
    def is_dotted(self) -> bool:
        """Say whether the path is nested, or is a column that was flattened from nested data."""
        return "." in self.title

    def child(self, key: str) -> "CellPath":
        """Give the path that goes one key further."""
        return CellPath(self.column, (*self.keys, key), f"{self.title}.{key}")

    def value_in(self, row: Row) -> Any:
        """Give the value that the path leads to in a row, or None."""
        value = row.cells[self.column]
        for key in self.keys:
            value = _look_up(parse_if_json(value), key)
        return value


Leaves = dict[CellPath, list[Any]]
"""This maps each path that ends in a plain value to its values in a sample of rows."""


def parse_if_json(value: Any) -> Any:
    """Give the JSON that a string holds, plainly or in base64, and otherwise the value itself."""
    if isinstance(value, bytes):
        value = cell_text(value)
    if not isinstance(value, str) or len(value) > MAX_ROW_CHARS:
        return value
    try:
        if value.startswith(_BASE64_JSON_START):
            return json.loads(base64.b64decode(value, validate=True))
        if _JSON_START.match(value):
            # Some loggers encode the body twice.
            return parse_if_json(json.loads(value))
    except (ValueError, RecursionError):
        return value
    return value


def column_names(table: Table) -> list[str]:
    """Give the header, or the columns' numbers if there is none."""
    if table.header:
        return list(table.header)
    return [str(column + 1) for column in range(table.width)]


def resolve_path(table: Table, dotted_name: str | None) -> CellPath | None:
    """Find the path that a flag names, if it is a column or any row has a value there."""
    if not dotted_name:
        return None
    if table.split and table.find([dotted_name]) is None:
        dotted_name = dotted_name.removeprefix(f"{table.split}.")
    parts = dotted_name.split(".")
    # A column's own name may have dots, so the longest name is tried first.
    for part_count in range(len(parts), 0, -1):
        column_name = ".".join(parts[:part_count])
        column = table.find([column_name])
        if column is None:
            column = table.find_numbered(column_name)
        if column is None:
            continue
        if table.header:
            column_name = table.header[column]
        keys = parts[part_count:]
        title = ".".join([column_name, *keys])
        if not keys:
            return CellPath(column, (), title)
        for joined_keys in _ways_to_join(keys):
            path = CellPath(column, joined_keys, title)
            if any(path.value_in(row) is not None for row in table.rows):
                return path
    return None


def _ways_to_join(parts: list[str]) -> Iterator[tuple[str, ...]]:
    """Yield the keys that a path's parts may mean. One key may have dots, as OpenTelemetry's do."""
    yield tuple(parts)
    for end in range(len(parts), 1, -1):
        for start in reversed(range(end - 1)):
            yield (*parts[:start], ".".join(parts[start:end]), *parts[end:])


def find_leaves(table: Table) -> Leaves:
    """Find every path that ends in a plain value, or in a request's `inputs`."""
    leaves: Leaves = {}

    def walk(path: CellPath, value: Any) -> None:
        is_input = path.name == "inputs" or path.title.endswith("messages.content")
        may_go_deeper = not is_input and len(path.keys) < _MAX_DEPTH
        objects = _objects_in(value) if may_go_deeper else []
        if not objects and value not in (None, ""):
            leaves.setdefault(path, []).append(value)
        for json_object in objects:
            for key, inner_value in json_object.items():
                if len(leaves) < table.width + _MAX_NESTED_PATHS:
                    walk(path.child(key), inner_value)

    sample = table.sample
    for column, name in enumerate(column_names(table)):
        column_path = CellPath(column, (), name)
        for row in sample:
            walk(column_path, row.cells[column])
    return leaves


def holds_mostly_objects(table: Table, path: CellPath) -> bool:
    """Say whether over half of a path's values are JSON objects, or lists that start with one."""
    value_count = 0
    object_count = 0
    for row in table.sample:
        value = path.value_in(row)
        if value in (None, ""):
            continue
        value_count += 1
        value = parse_if_json(value)
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, dict):
            object_count += 1
    return object_count > value_count / 2


def _objects_in(value: Any) -> list[dict[str, Any]]:
    """List the JSON object that a value is, or the objects among its first items."""
    value = attributes_as_object(parse_if_json(value))
    items = value[:_MAX_LIST_ITEMS] if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _is_another_partys_message(item: Any) -> bool:
    """Say whether an item of a chat request is an instruction or a reply, and not the user's."""
    return isinstance(item, dict) and item.get("role") in ("system", "developer", "assistant")


def _look_up(container: Any, key: str) -> Any:
    """Take one step along a path.

    In a list, a number is a position from 0, and a name is looked up in every item.
    """
    if not key.isdecimal():
        container = attributes_as_object(container)
    if isinstance(container, list):
        if key.isdecimal():
            position = int(key)
            return container[position] if position < len(container) else None
        items = [item for item in container if not _is_another_partys_message(item)]
        return [_look_up(item, key) if isinstance(item, dict) else None for item in items]
    if not isinstance(container, dict):
        return None
    if key in container:
        return container[key]
    for other_key, value in container.items():
        if other_key.casefold() == key.casefold():
            return value
    return None
