"""This module turns a request log into a flat table with one query a row.

It finds the text, the labels and the accounts inside nested cells. Each becomes a new column after
the file's own, so that column numbers keep their meaning.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from nlpaudit.data.batches import one_query_a_row
from nlpaudit.data.conll import one_sentence_a_row
from nlpaudit.data.examples import is_prose
from nlpaudit.data.files import check_size
from nlpaudit.data.log_lines import with_bodies_for_lines
from nlpaudit.data.nested import (
    CellPath,
    Leaves,
    column_names,
    find_leaves,
    holds_mostly_objects,
    resolve_path,
)
from nlpaudit.data.searches import QUERY_NAMES, find_search, one_document_a_row
from nlpaudit.data.table import Row, Table, plain_name
from nlpaudit.errors import InputError
from nlpaudit.settings import DataSettings

_BATCH_NAMES = (
    "inputs",
    "input",
    "instances",
    "texts",
    "input.value",
    "textlist",
    "prompts",
    "queries",
    "data1",
)
"""Under these keys a list is several queries. Elsewhere it may be one text's sentences."""
_AMBIGUOUS_NAMES = ("message", "content", "query", "body", "input")
"""These are usual names for a text, but a log also uses them for other things."""
_REPLY_KEY = re.compile(r"response|output|reply|result|predict|completion|error|header|^resp?$")
"""A key that matches this holds a reply or a header, and not the customer's query."""


@dataclass(frozen=True)
class Names:
    """This lists the usual names of the columns to look for in a log."""

    text: Sequence[str]
    """The likeliest name comes first."""
    beside: Collection[str] = ()
    """These, such as "label", count only in the object that also holds the text."""
    accounts: Collection[str] = ()
    """These count wherever they are."""


class UnclearTextError(InputError):
    """A log has no place that is plainly the text, or has several."""

    problem: str
    """This is the message without its fix."""


def flatten(table: Table, settings: DataSettings, names: Names, paired: bool = False) -> Table:
    """Give nested texts, labels and accounts columns of their own, and each query its own row.

    `paired` says that the model takes two texts, so that `["a", "b"]` is one query.
    """
    if not settings.text_column:
        table = one_sentence_a_row(table)
    table = with_bodies_for_lines(table, [*names.text, *_BATCH_NAMES], settings.text_column)
    leaves = find_leaves(table)
    text_path = resolve_path(table, settings.text_column)
    pair_path = resolve_path(table, settings.pair_column)
    label_path = resolve_path(table, settings.label_column)
    search = find_search(table, _possible_queries(table, leaves, text_path), pair_path)
    if search and text_path is None:
        leaves = {path: values for path, values in leaves.items() if not search.holds(path)}
    if not paired and pair_path is None:
        # A model that takes one text is given the queries alone.
        search = None

    # A --text-column that leads nowhere is left for the column finder to refuse.
    if text_path is None and settings.text_column not in (None, table.split):
        search = None
    elif search:
        text_path = search.query
    else:
        text_path = (
            _find_text(table, leaves, names, text_path, [pair_path, label_path]) or text_path
        )

    requested_paths = {
        settings.text_column: text_path,
        settings.pair_column: pair_path,
        settings.label_column: label_path,
    }
    for account_name in names.accounts:
        if "." in account_name:
            requested_paths[account_name] = resolve_path(table, account_name)

    path_by_name = _usual_paths(leaves, names, text_path)
    for name, path in requested_paths.items():
        if name and path:
            path_by_name[plain_name(name)] = path
    if text_path and text_path.keys:
        has_usual_name = text_path.name in _plain_names(names.text)
        text_name = text_path.name if has_usual_name else "text"
        path_by_name[text_name] = text_path

    table, added_columns = _add_columns(table, path_by_name)
    if text_path is None:
        return table
    text_column = added_columns.get(text_path, text_path.column)
    if search:
        if not settings.text_column:
            table = _with_other_routes(table, text_column, text_path, leaves, QUERY_NAMES)
        return one_document_a_row(table, search, text_column, settings.pair_column)
    if text_path.is_dotted or text_path.name in _BATCH_NAMES:
        table = _prefer_text_column(table, text_column, names)
        if not settings.text_column:
            table = _with_other_routes(table, text_column, text_path, leaves, _BATCH_NAMES)
        return one_query_a_row(table, text_column, text_path, paired, settings.pair_column)
    return table


def _with_other_routes(
    table: Table, column: int, text_path: CellPath, leaves: Leaves, names: Sequence[str]
) -> Table:
    """Fill the rows that lack the text from another API's key, as one log may cover many routes."""
    other_paths = [
        path
        for path in leaves
        if path != text_path and path.name in names and path.parent_title == text_path.parent_title
    ]
    if not other_paths:
        return table
    rows = []
    for row in table.rows:
        cells = list(row.cells)
        for path in other_paths:
            if cells[column] is None:
                cells[column] = path.value_in(row)
                if not path.keys:
                    cells[path.column] = None
        rows.append(Row(row.place, cells))
    return replace(table, rows=rows)


def _possible_queries(table: Table, leaves: Leaves, flag_path: CellPath | None) -> list[CellPath]:
    """List the paths where a search's query may be. `flag_path` is what --text-column names."""
    if flag_path is None:
        return _without_replies_or_bodies(table, list(leaves))
    prefix = f"{flag_path.title}."
    return [flag_path, *(path for path in leaves if path.title.startswith(prefix))]


def _plain_names(names: Collection[str]) -> list[str]:
    return [plain_name(name) for name in names]


def _add_columns(
    table: Table, path_by_name: dict[str, CellPath]
) -> tuple[Table, dict[CellPath, int]]:
    """Add a column for each nested path, and make each name an alias of its path's column.

    Give the new table, and the column of each path that was added.
    """
    added_columns: dict[CellPath, int] = {}
    aliases = {}
    for name, path in path_by_name.items():
        if path.keys and path not in added_columns:
            added_columns[path] = table.width + len(added_columns)
        aliases[name] = added_columns.get(path, path.column)
    if not added_columns:
        return replace(table, aliases=aliases), added_columns

    header = column_names(table) + [path.title for path in added_columns]
    check_size(table.path, values=len(table.rows) * len(header))
    rows = []
    for row in table.rows:
        added_cells = [path.value_in(row) for path in added_columns]
        rows.append(Row(row.place, [*row.cells, *added_cells]))
    return replace(table, header=header, rows=rows, aliases=aliases), added_columns


def _prefer_text_column(table: Table, text_column: int, names: Names) -> Table:
    """Keep any other column, such as the one with the whole body, from being taken for the text."""
    if table.find(names.text) == text_column:
        return table
    aliases = dict(table.aliases)
    for name in _plain_names(names.text):
        if name in _AMBIGUOUS_NAMES:
            aliases.setdefault(name, None)
    if not any(table.find([name]) == text_column for name in names.text):
        aliases["text"] = text_column
    return replace(table, aliases=aliases)


def _find_text(
    table: Table,
    leaves: Leaves,
    names: Names,
    flag_path: CellPath | None,
    taken_paths: Sequence[CellPath | None],
) -> CellPath | None:
    """Find the one path that holds the text. Give None if there is nothing to find.

    `flag_path` is what --text-column names. If that is an object, the text is sought inside it.
    """
    paths = []
    for path, values in leaves.items():
        may_be_text = any(isinstance(value, str | bytes | list | dict) for value in values)
        if may_be_text and path not in taken_paths:
            paths.append(path)

    if flag_path is None:
        paths = _without_replies_or_bodies(table, paths)
    elif flag_path.name != "inputs" and holds_mostly_objects(table, flag_path):
        prefix = f"{flag_path.title.casefold()}."
        paths = [path for path in paths if path.title.casefold().startswith(prefix)]
    else:
        return None

    candidates = _paths_named_as_text(paths, leaves, names)
    nested_paths = [path for path in paths if path.keys]
    if nested_paths and not candidates:
        if any(is_prose(leaves[path]) for path in paths if not path.keys):
            # The text is in an ordinary column, which the column finder will choose.
            return None
        candidates = [path for path in nested_paths if is_prose(leaves[path])]
        if not candidates:
            raise _unclear_text_error(table, "has no value that is plainly the text", paths)
    if len(candidates) > 1:
        raise _unclear_text_error(table, "has text in several places", candidates)
    return candidates[0] if candidates else None


def _without_replies_or_bodies(table: Table, paths: Sequence[CellPath]) -> list[CellPath]:
    """Drop the paths into a reply, and the columns that hold whole bodies.

    Such a column is among the paths only because a few of its requests had no JSON body.
    """
    nested_columns = {path.column for path in paths if path.keys}
    request_paths = []
    for path in paths:
        parts = path.title.casefold().split(".")
        if path.is_dotted and any(_REPLY_KEY.search(part) for part in parts):
            continue
        if not path.keys and path.column in nested_columns and holds_mostly_objects(table, path):
            continue
        request_paths.append(path)
    return request_paths


def _paths_named_as_text(paths: Sequence[CellPath], leaves: Leaves, names: Names) -> list[CellPath]:
    """List the paths whose names say that they are the text. Several mean that it is unclear."""
    ranking = _plain_names([*names.text, *_BATCH_NAMES])
    named_paths = [path for path in paths if path.name in ranking]
    named_paths.sort(key=lambda path: ranking.index(path.name))

    # Of several in one object, such as a question and its context, the likeliest name is kept.
    best_by_parent: dict[str, CellPath] = {}
    for path in named_paths:
        best_by_parent.setdefault(path.parent_title, path)
    top_level = best_by_parent.pop("", None)
    nested = list(best_by_parent.values())
    if top_level and top_level.name not in _AMBIGUOUS_NAMES:
        return [top_level]

    unambiguous = [path for path in named_paths if path.name == "inputs"]
    if not unambiguous:
        unambiguous = [path for path in nested if path.name not in _AMBIGUOUS_NAMES]
    if top_level is None:
        return unambiguous or nested

    # A logger's own message is the same on every line.
    values = [str(value) for value in leaves[top_level]]
    is_constant = len(values) > 1 and len(set(values)) == 1
    if unambiguous and is_constant:
        return unambiguous
    return [top_level, *unambiguous]


def _usual_paths(leaves: Leaves, names: Names, text_path: CellPath | None) -> dict[str, CellPath]:
    """Find, by plain name, the nested accounts, and the labels and second texts beside the text."""
    beside_names = set(_plain_names(names.beside))
    account_names = set(_plain_names(names.accounts))
    top_level_names = {path.name for path in leaves if not path.is_dotted}
    path_by_name: dict[str, CellPath] = {}
    for path in leaves:
        if not path.is_dotted:
            continue
        # The last two parts together may be a usual name, as `user.id` is `user_id`.
        two_part_name = plain_name("".join(path.title.split(".")[-2:]))
        usual_names = {path.name, two_part_name} & account_names
        is_beside_text = text_path is not None and path.parent_title == text_path.parent_title
        if is_beside_text and path.name in beside_names:
            usual_names.add(path.name)
        for name in usual_names - top_level_names:
            path_by_name.setdefault(name, path)
    return path_by_name


def _unclear_text_error(table: Table, fault: str, paths: Sequence[CellPath]) -> UnclearTextError:
    """Make the error that lists the paths among which the user must choose."""
    problem = f"{table.path} {fault}."
    choices = ", ".join(path.title[:80] for path in paths[:20])
    error = UnclearTextError(f"{problem} Give --text-column one of: {choices}.")
    error.problem = problem
    return error
