"""This module gives each query a row of its own, where a logged request holds a batch or a pair."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from nlpaudit.data.files import check_size
from nlpaudit.data.nested import CellPath, column_names, parse_if_json
from nlpaudit.data.table import Row, Table, plain_name

_PairKeys = tuple[str, str]
_DEFAULT_PAIR_KEYS = ("text", "text_pair")
_PAIR_KEYS = (
    ("question", "context"),
    ("question", "passage"),
    ("premise", "hypothesis"),
    _DEFAULT_PAIR_KEYS,
)
"""An input that is an object holds its two texts under one of these pairs of keys."""


class _Input(NamedTuple):
    """This is one input of a request. A malformed input has no text."""

    text: Any = None
    second_text: Any = None
    pair_keys: _PairKeys | None = None
    """These name the two texts of a pair. This is None for a single text."""


def one_query_a_row(
    table: Table, column: int, text_path: CellPath, takes_pairs: bool, pair_column: str | None
) -> Table:
    """Split the batches in `column` into rows, and add a last column for second texts.

    `text_path` is where that column came from, and `takes_pairs` says that the model takes two
    texts. A table with no batch and no pair comes back as it is.
    """
    requests = [row.cells[column] for row in table.rows]
    if not text_path.keys:
        # A CSV file holds a batch as JSON in a string.
        requests = [parse_if_json(request) for request in requests]
    if not any(isinstance(request, list | dict) for request in requests):
        return table

    requests = [_by_rows(request) for request in requests]
    second_text_names = [pair_column or "", *(second for _first, second in _PAIR_KEYS)]
    inputs_are_pairs = takes_pairs and table.find(second_text_names) is None
    rows: list[Row] = []
    pair_counts: Counter[_PairKeys] = Counter()
    largest_batch = 0
    for row, request in zip(table.rows, requests, strict=True):
        is_batch = _is_batch(request, inputs_are_pairs)
        items = request if is_batch else [request]
        largest_batch = max(largest_batch, len(items))
        if len(items) > 1:
            row_count = len(rows) + len(items)
            check_size(table.path, rows=row_count, values=row_count * table.width)
        for index, item in enumerate(items):
            cells = cells_for_item(row.cells, index, len(items)) if is_batch else list(row.cells)
            parsed = _parse_input(item)
            cells[column] = parsed.text
            if parsed.pair_keys:
                pair_counts[parsed.pair_keys] += 1
            place = row.place
            if len(items) > 1:
                place = f"{row.place}, query {index + 1}"
            rows.append(Row(place, [*cells, parsed.second_text]))

    remarks = list(table.remarks)
    if len(rows) > len(table.rows):
        remark = f"The {len(table.rows):,} rows hold {len(rows):,} queries."
        if largest_batch == 2:
            remark += ' If ["a", "b"] is one pair, give --task pair.'
        remarks.append(remark)

    aliases = dict(table.aliases)
    # A few pairs among single texts do not make this a file of pairs.
    is_mostly_pairs = pair_counts.total() > len(rows) / 2
    if pair_counts and (inputs_are_pairs or is_mostly_pairs):
        (first_key, second_key), _count = pair_counts.most_common(1)[0]
        aliases[plain_name(first_key)] = column
        aliases[plain_name(second_key)] = table.width
    header = [*column_names(table), f"{text_path.title} (second text)"]
    return replace(table, header=header, rows=rows, remarks=remarks, aliases=aliases)


def _by_rows(request: Any) -> Any:
    """List the inputs of a request that holds them by columns, as KServe's and MLflow's do."""
    columns = request
    if isinstance(request, list) and request and all(_is_tensor(item) for item in request):
        columns = {str(tensor.get("name")): _flat(tensor["data"]) for tensor in request}
    if not isinstance(columns, dict) or not columns:
        return request
    if not all(_is_list_of_texts(column) for column in columns.values()):
        return request
    rows = list(zip(*columns.values(), strict=False))
    if len(columns) == 1:
        return [[text] for (text,) in rows]
    if columns.keys() >= set(_pair_keys_of(columns)):
        return [dict(zip(columns, row, strict=True)) for row in rows]
    return [list(row) for row in rows]


def _is_tensor(item: Any) -> bool:
    return isinstance(item, dict) and "datatype" in item and isinstance(item.get("data"), list)


def _flat(data: list[Any]) -> list[Any]:
    """Give a tensor's values, which may be nested as one list for each row."""
    return [value for row in data for value in (row if isinstance(row, list) else [row])]


def _is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_batch(request: Any, inputs_are_pairs: bool) -> bool:
    """Say whether a request is a list of inputs. A list of two strings may be one pair instead."""
    if not isinstance(request, list) or not request:
        return False
    is_two_strings = len(request) == 2 and all(isinstance(item, str) for item in request)
    return not (inputs_are_pairs and is_two_strings)


def cells_for_item(cells: Sequence[Any], index: int, batch_size: int) -> list[Any]:
    """Give a row's cells for one item of its batch. A list as long as the batch is shared out."""
    item_cells = []
    for cell in cells:
        if isinstance(cell, list) and len(cell) == batch_size:
            item_cells.append(cell[index])
        else:
            item_cells.append(cell)
    return item_cells


def _parse_input(item: Any) -> _Input:
    """Take the texts from a string, from a list of one or two strings, or from an object."""
    pair_keys = _DEFAULT_PAIR_KEYS
    parts = item.get("content") if isinstance(item, dict) else item
    if isinstance(parts, list) and parts and all(_is_part(part) for part in parts):
        # OpenAI's and Cohere's inputs may be made of parts, some of which are images.
        return _Input("\n".join(str(part["text"]) for part in parts if "text" in part))
    if isinstance(item, dict):
        pair_keys = _pair_keys_of(item)
        texts = [item[key] for key in pair_keys if item.get(key) is not None]
    elif isinstance(item, list):
        texts = item
    else:
        texts = [item]

    if not all(isinstance(text, str | bytes) for text in texts):
        return _Input()
    if len(texts) == 1:
        return _Input(texts[0])
    if len(texts) == 2:
        return _Input(texts[0], texts[1], pair_keys)
    return _Input()


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and ("type" in part or part.keys() == {"text"})


def _pair_keys_of(item: dict[str, Any]) -> _PairKeys:
    for first_key, second_key in _PAIR_KEYS:
        if item.get(first_key) and item.get(second_key):
            return first_key, second_key
    return _DEFAULT_PAIR_KEYS
