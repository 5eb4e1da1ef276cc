"""This module finds the column of a log that says who sent each row."""

from dataclasses import replace

from nlpaudit.data.examples import cell_text, find_column
from nlpaudit.data.table import Row, Table
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings

ACCOUNT_COLUMNS = (
    *("account_id", "account", "account_name"),
    *("customer_id", "customer", "customer_name"),
    *("tenant_id", "tenant", "tenant_name"),
    *("user_id", "user", "user_name"),
    *("client_id", "client", "client_name"),
    "api_key_id",
)
"""These are the usual names of the column, with the likeliest first."""
_FLAG = "--account-column"
_MAX_NAME_WORDS = 3
"""This is a judgement: a company's name may be longer, but most messages are."""


def read_accounts(
    table: Table, account_column: str | None, settings: DataSettings, progress: Progress
) -> tuple[Table, list[str | None]]:
    """Take the accounts out of a table, and give each row's account or None.

    The table comes back with that column emptied, so that it cannot be taken for the text.
    """
    columns = _usual_account_columns(table, settings)
    if account_column == "none":
        columns = []
    elif account_column is not None:
        named_column = find_column(table, account_column, _FLAG, ())
        columns = [] if named_column is None else [named_column]
    if not columns:
        return table, [None] * len(table.rows)

    column, *alternatives = columns
    accounts: list[str | None] = []
    rows = []
    for row in table.rows:
        account = cell_text(row.cells[column])
        if account is None:
            raise InputError(
                f"{table.path}, {row.place}: the account is a nested value. "
                f"Give {_FLAG} a column of names, or none."
            )
        accounts.append(account.strip() or None)
        cells = list(row.cells)
        cells[column] = None
        rows.append(Row(row.place, cells))

    message = f"Reading accounts from column {table.title(column)}."
    if alternatives:
        titles = " or ".join(table.title(alternative) for alternative in alternatives)
        message += f" For {titles}, give {_FLAG}."
    progress.notice(message)
    return replace(table, rows=rows), accounts


def _usual_account_columns(table: Table, settings: DataSettings) -> list[int]:
    """List the columns that are named like an account's and hold names, the likeliest first."""
    text_columns = {
        find_column(table, settings.text_column, "--text-column", ()),
        find_column(table, settings.pair_column, "--pair-column", ()),
    }
    columns = []
    for name in ACCOUNT_COLUMNS:
        column = table.find([name])
        if column is None or column in columns or column in text_columns:
            continue
        if _holds_names(table, column):
            columns.append(column)
    return columns


def _holds_names(table: Table, column: int) -> bool:
    """Say whether a column holds names. In a chat log, `user` holds what the user wrote."""
    cells = [cell_text(row.cells[column]) for row in table.rows]
    values = [cell for cell in cells if cell]
    if not values or None in cells:
        return False
    # One long name is always allowed. More must fill under a third of the rows.
    long_values = {value for value in values if len(value.split()) > _MAX_NAME_WORDS}
    return len(long_values) <= 1 or len(long_values) < len(values) / 3
