"""Makes a request log a flat table with one query a row.

A dotted path reaches into nested JSON, and into JSON held in a string. What it reaches becomes a
new column, after the file's own, so that column numbers keep their meaning.
"""

import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nlpaudit.data.examples import cell_text, prose_columns
from nlpaudit.data.files import MAX_ROW_CHARS, check_size
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.settings import DataSettings

_SHAPES = (
    ("question", "context"),
    ("question", "passage"),
    ("premise", "hypothesis"),
    ("text", "text_pair"),
)
"""The keys of an input that is an object."""
_BATCHES = ("inputs", "input", "instances", "texts")
"""Under these keys a list is several queries. Elsewhere it may be one text's sentences."""
_LOG_WORDS = ("message", "content", "query", "body", "input")
"""Usual names for a text, which a log also uses for other things."""
_REPLY = re.compile(r"response|output|reply|result|predict|error|header|^resp?$")
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*["{[]|"\s*\{\\")')
_MAX_DEPTH, _MAX_PATHS = 12, 1000


@dataclass(frozen=True)
class Names:
    """The usual column names. Those of `beside` count only next to the text."""

    text: Sequence[str]
    beside: Collection[str] = ()
    accounts: Collection[str] = ()


@dataclass(frozen=True)
class _Path:
    column: int
    keys: tuple[str, ...]
    title: str

    @property
    def name(self) -> str:
        return plain_name((self.keys or self.title.split("."))[-1])

    def inner(self, key: str) -> "_Path":
        return _Path(self.column, (*self.keys, key), f"{self.title}.{key}")


def flatten(table: Table, settings: DataSettings, names: Names, paired: bool = False) -> Table:
    """`paired` says that the model takes two texts, so that `["a", "b"]` is one query."""
    flags = [settings.text_column, settings.pair_column, settings.label_column]
    text, *others = (_resolve(table, name) for name in flags)
    leaves = _leaves(table)
    if text or flags[0] in (None, table.split):
        text = _find_text(table, leaves, names, text, taken=others) or text
    given = dict(zip(flags, [text, *others], strict=True))
    given |= {name: _resolve(table, name) for name in names.accounts if "." in name}
    found = _usual_paths(leaves, names, text)
    found |= {plain_name(name): path for name, path in given.items() if name and path}
    if text and text.keys:
        found |= {text.name if text.name in map(plain_name, names.text) else "text": text}

    added = list(dict.fromkeys(path for path in found.values() if path.keys))
    columns = {path: table.width + index for index, path in enumerate(added)}
    aliases = {name: columns.get(path, path.column) for name, path in found.items()}
    table = replace(table, aliases=aliases)
    if added:
        header = [*(table.header or map(str, range(1, table.width + 1))), *(p.title for p in added)]
        check_size(table.path, values=len(table.rows) * len(header))
        rows = [Row(row.place, [*row.cells, *(_at(row, p) for p in added)]) for row in table.rows]
        table = replace(table, header=header, rows=rows)
    if text is None:
        return table
    column = columns.get(text, text.column)
    if text.keys or text.name in _BATCHES or "." in text.title:
        return _one_query_a_row(_with_text(table, column, names), column, text, paired, settings)
    if any(isinstance(row.cells[column], list) for row in table.sample):
        said = f'Each list in {text.title!r} is joined into one text. Name batches "inputs".'
        return replace(table, remarks=[*table.remarks, said])
    return table


def _with_text(table: Table, column: int, names: Names) -> Table:
    """No other column may then be taken for the text, such as the one with the whole body."""
    if table.find(names.text) == column:
        return table
    rivals = dict.fromkeys(name for name in map(plain_name, names.text) if name in _LOG_WORDS)
    rivals = {name: None for name in rivals if name not in table.aliases}
    own = {} if column in (table.find([name]) for name in names.text) else {"text": column}
    return replace(table, aliases={**table.aliases, **rivals, **own})


def _opened(value: Any) -> Any:
    """The JSON that a string holds, plainly or in base64, and otherwise the value itself."""
    if isinstance(value, bytes):
        value = cell_text(value)
    if not isinstance(value, str) or len(value) > MAX_ROW_CHARS:
        return value
    try:
        if value.startswith("eyJ"):  # How base64 writes {"
            return json.loads(base64.b64decode(value, validate=True))
        return _opened(json.loads(value)) if _JSON_START.match(value) else value
    except (ValueError, RecursionError):
        return value


def _at(row: Row, path: _Path) -> Any:
    value = row.cells[path.column]
    for key in path.keys:
        value = _step(_opened(value), key)
    return value


def _step(value: Any, key: str) -> Any:
    """In a list, a number is a position from 0, and a name is looked up in every item."""
    if isinstance(value, list):
        if key.isdecimal():
            return value[int(key)] if int(key) < len(value) else None
        return [_step(item, key) if isinstance(item, dict) else None for item in value]
    if not isinstance(value, dict):
        return None
    if key in value:
        return value[key]
    return next((v for k, v in value.items() if k.casefold() == key.casefold()), None)


def _resolve(table: Table, name: str | None) -> _Path | None:
    """What a flag names, if any row has it. A column's own name may have dots."""
    if not name:
        return None
    if table.split and table.find([name]) is None:
        name = name.removeprefix(f"{table.split}.")
    parts = name.split(".")
    for count in range(len(parts), 0, -1):
        head = ".".join(parts[:count])
        column = table.find([head])
        if column is None and head.isdecimal() and 1 <= int(head) <= table.width:
            column = int(head) - 1
        if column is None:
            continue
        title = ".".join([table.header[column] if table.header else head, *parts[count:]])
        rest = parts[count:]
        # So may the last key, as OpenTelemetry's do.
        for keys in ((*rest[:n], ".".join(rest[n:])) for n in range(len(rest) - 1, -1, -1)):
            path = _Path(column, keys, title)
            if any(_at(row, path) is not None for row in table.rows):
                return path
        if not rest:
            return _Path(column, (), title)
    return None


def _leaves(table: Table) -> dict[_Path, list[Any]]:
    """Every path to a plain value or a request's inputs, with its values in a sample of rows."""
    leaves: dict[_Path, list[Any]] = {}

    def walk(path: _Path, value: Any) -> None:
        inner = value if path.name == "inputs" else _opened(value)
        items = inner[:20] if isinstance(inner, list) else [inner]
        objects = [item for item in items if isinstance(item, dict)]
        if objects and path.name != "inputs" and len(path.keys) < _MAX_DEPTH:
            for key, item in (pair for each in objects for pair in each.items()):
                if len(leaves) < table.width + _MAX_PATHS:
                    walk(path.inner(key), item)
        elif value not in (None, ""):
            leaves.setdefault(path, []).append(value)

    for column in range(table.width):
        top = _Path(column, (), table.header[column] if table.header else str(column + 1))
        cells = [row.cells[column] for row in table.sample]
        for cell in cells:
            walk(top, cell)
    return leaves


def _find_text(
    table: Table,
    leaves: dict[_Path, list[Any]],
    names: Names,
    given: _Path | None,
    taken: Sequence[_Path | None],
) -> _Path | None:
    """The one place where the text is. `given` may be an object that holds it."""
    if given and (given.name == "inputs" or not _mostly_objects(table, given)):
        return None
    texts = (str, bytes, list, dict)
    paths = [p for p in leaves if p not in taken and any(isinstance(v, texts) for v in leaves[p])]
    # What is left beside nested values is a request that had no JSON body.
    holders = {p.column for p in paths if p.keys}
    stray = [p for p in paths if not p.keys and p.column in holders and _mostly_objects(table, p)]
    if given:
        paths = [p for p in paths if p.title.casefold().startswith(f"{given.title.casefold()}.")]
    else:
        replies = [p for p in paths if "." in p.title and any(map(_is_reply, p.title.split(".")))]
        paths = [p for p in paths if p not in stray + replies]

    candidates = _by_name(paths, leaves, names)
    inner = [p for p in paths if p.keys]
    if (
        not candidates
        and inner
        and not any(_is_prose(table, leaves[p]) for p in paths if not p.keys)
    ):
        candidates = [p for p in inner if _is_prose(table, leaves[p])]
        if not candidates:
            raise _choose(table, "has no value that is plainly the text", paths)
    if len(candidates) > 1:
        raise _choose(table, "has text in several places", candidates)
    return candidates[0] if candidates else None


def _by_name(paths: Sequence[_Path], leaves: dict[_Path, list[Any]], names: Names) -> list[_Path]:
    """The paths whose names say that they are the text."""
    order = [plain_name(name) for name in (*names.text, *_BATCHES)]
    usual = sorted((p for p in paths if p.name in order), key=lambda p: order.index(p.name))
    # Of several in one object, such as a question and its context, the best leads.
    best = {p.title.rpartition(".")[0]: p for p in reversed(usual)}
    top, nested = best.pop("", None), list(best.values())[::-1]
    if top and top.name not in _LOG_WORDS:
        return [top]
    sure = [p for p in usual if p.name == "inputs"] or [
        p for p in nested if p.name not in _LOG_WORDS
    ]
    if not top:
        return sure or nested
    # A logger's own message is the same on every line.
    constant = len(leaves[top]) > 1 and len(set(map(str, leaves[top]))) == 1
    return sure if sure and constant else [top, *sure]


def _is_reply(key: str) -> bool:
    return _REPLY.search(key.casefold()) is not None


def _choose(table: Table, problem: str, paths: Sequence[_Path]) -> InputError:
    choices = ", ".join(path.title[:80] for path in paths[:20])
    return InputError(f"{table.path} {problem}. Give --text-column one of: {choices}.")


def _is_prose(table: Table, values: Sequence[Any]) -> bool:
    return bool(prose_columns(Table(table.path, None, [Row("", [value]) for value in values])))


def _mostly_objects(table: Table, path: _Path) -> bool:
    values = [_opened(v) for row in table.sample if (v := _at(row, path)) not in (None, "")]
    items = (value[0] if isinstance(value, list) and value else value for value in values)
    return sum(isinstance(item, dict) for item in items) * 2 > len(values)


def _usual_paths(leaves: Collection[_Path], names: Names, text: _Path | None) -> dict[str, _Path]:
    """The labels and second texts beside a nested text, and accounts wherever they are."""
    found: dict[str, _Path] = {}
    beside, accounts = (set(map(plain_name, each)) for each in (names.beside, names.accounts))
    for path in (path for path in leaves if "." in path.title):
        near = text and path.title.rpartition(".")[0] == text.title.rpartition(".")[0]
        longer = plain_name("".join(path.title.split(".")[-2:]))
        for name in {path.name, longer} & accounts | ({path.name} & beside if near else set()):
            found.setdefault(name, path)
    own = {path.name for path in leaves if "." not in path.title}
    return {name: path for name, path in found.items() if name not in own}


def _one_query_a_row(
    table: Table, column: int, text: _Path, paired: bool, settings: DataSettings
) -> Table:
    """A batch's queries share their row's other cells, or take one each from a list as long."""
    # Where the text is a column of its own, a CSV file holds a batch as JSON in a string.
    opened: Callable[[Any], Any] = (lambda cell: cell) if text.keys else _opened
    if not any(isinstance(opened(row.cells[column]), list | dict) for row in table.rows):
        return table
    paired = paired and table.find([settings.pair_column or "", *(s[1] for s in _SHAPES)]) is None
    rows, shapes, sizes = list[Row](), Counter[tuple[str, str]](), Counter[int]()
    for row in table.rows:
        value = opened(row.cells[column])
        batch = value if isinstance(value, list) and value else [value]
        if paired and len(batch) == 2 and all(isinstance(item, str) for item in batch):
            batch = [batch]
        sizes[len(batch)] += 1
        if len(batch) > 1:
            count = len(rows) + len(batch)
            check_size(table.path, rows=count, values=count * table.width)
        for index, item in enumerate(batch):
            cells = [
                cell[index]
                if isinstance(cell, list) and len(cell) == len(batch) and batch is value
                else cell
                for cell in row.cells
            ]
            cells[column], second, shape = _texts(item)
            shapes.update([shape] if shape else [])
            place = f"{row.place}, query {index + 1}" if len(batch) > 1 else row.place
            rows.append(Row(place, [*cells, second]))

    remarks, aliases = list(table.remarks), dict(table.aliases)
    if len(rows) > len(table.rows):
        hint = ' If ["a", "b"] is one pair, give --task pair.' if max(sizes) == 2 else ""
        remarks.append(f"The {len(table.rows):,} rows hold {len(rows):,} queries.{hint}")
    # A few pairs among single texts do not make this a file of pairs.
    if shapes and (paired or shapes.total() * 2 > len(rows)):
        aliases |= dict(
            zip(
                map(plain_name, max(shapes, key=shapes.__getitem__)),
                (column, table.width),
                strict=True,
            )
        )
    header = [*(table.header or map(str, range(1, table.width + 1))), f"{text.title} (second text)"]
    return replace(table, header=header, rows=rows, remarks=remarks, aliases=aliases)


def _texts(item: Any) -> tuple[Any, Any, tuple[str, str] | None]:
    """An input's text, and its second text with their names. A malformed one has no text."""
    shape = _SHAPES[-1]
    if isinstance(item, dict):
        shape = next((each for each in _SHAPES if all(map(item.get, each))), shape)
        item = [item[key] for key in shape if item.get(key) is not None]
    texts = item if isinstance(item, list) else [item]
    if not 0 < len(texts) <= 2 or not all(isinstance(text, str | bytes) for text in texts):
        return None, None, None
    return (texts[0], texts[1], shape) if len(texts) == 2 else (texts[0], None, None)
