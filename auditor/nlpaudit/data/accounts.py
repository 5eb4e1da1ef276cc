"""Finds the column of a log that says who sent each row."""

from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.data.examples import cell_text, find_column
from nlpaudit.data.table import Row, Table
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings

_WHO = ("account", "customer", "tenant", "user", "client")
ACCOUNT_COLUMNS = (*(who + end for who in _WHO for end in ("_id", "", "_name")), "api_key_id")
_FLAG = "--account-column"


def read_accounts(
    table: Table, given: str | None, settings: DataSettings, progress: Progress
) -> tuple[Table, list[str | None]]:
    """Each row's account, or None. In the table that comes back, they cannot be taken for text."""
    texts = {
        find_column(table, n, "--text-column", ())
        for n in (settings.text_column, settings.pair_column)
    }
    usual = dict.fromkeys(table.find([name]) for name in ACCOUNT_COLUMNS)
    columns = [c for c in usual if c is not None and c not in texts and _holds_names(table, c)]
    if given is not None:
        found = None if given == "none" else find_column(table, given, _FLAG, ())
        columns = [] if found is None else [found]
    if not columns:
        return table, [None] * len(table.rows)
    column, *others = columns
    names = _cells(table.rows, column)
    if None in names:
        raise InputError(
            f"{table.path}, {table.rows[names.index(None)].place}: the account is a nested value. "
            f"Give {_FLAG} a column of names, or none."
        )
    hint = f" For {' or '.join(map(table.title, others))}, give {_FLAG}." if others else ""
    progress.notice(f"Reading accounts from column {table.title(column)}.{hint}")
    rows = [
        Row(row.place, [*row.cells[:column], None, *row.cells[column + 1 :]]) for row in table.rows
    ]
    return replace(table, rows=rows), [(name or "").strip() or None for name in names]


def _cells(rows: Sequence[Row], column: int) -> list[str | None]:
    return [cell_text(row.cells[column]) for row in rows]


def _holds_names(table: Table, column: int) -> bool:
    """In a chat log, `user` is what the user wrote."""
    cells = _cells(table.rows, column)
    names = [cell for cell in cells if cell]
    wordy = {name for name in names if len(name.split()) > 3}
    return bool(names) and None not in cells and len(wordy) * 3 < max(4, len(names))
