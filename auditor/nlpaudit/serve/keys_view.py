"""This module lays out what `audit keys list` shows."""

from collections.abc import Sequence

from nlpaudit.report.blocks import Paragraph, Table, View
from nlpaudit.serve.access import ApiKey
from nlpaudit.storage.fleet import Fleet


def keys_view(keys: Sequence[ApiKey], fleet: Fleet | None) -> View:
    """Show each key's id, account, limits and dates, and with which models they are shared."""
    view: View = [_keys_block(keys)]
    if fleet:
        sharing = f"This model is {fleet.model!r}, and shares its keys through {fleet.place}."
        view.append(Paragraph(sharing))
    return view


def _keys_block(keys: Sequence[ApiKey]) -> Paragraph | Table:
    if not keys:
        return Paragraph("There are no keys, so a server answers anyone on its own machine.")
    rows = [
        {
            "Id": key.id,
            "Account": key.account,
            "Role": key.role,
            "Minute": str(key.rate_limit or ""),
            "Day": str(key.daily_quota or ""),
            "Month": str(key.monthly_quota or ""),
            "Added": key.added[:10],
            "Revoked": (key.revoked or "")[:10],
        }
        for key in keys
    ]
    return Table("", rows, word_columns=("Account", "Role", "Added", "Revoked"), id_column="Id")
