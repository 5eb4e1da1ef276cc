"""This module lays out what `audit keys list` shows."""

from collections.abc import Sequence

from nlpaudit.report.blocks import Paragraph, Table, View
from nlpaudit.serve.access import ApiKey


def keys_view(keys: Sequence[ApiKey]) -> View:
    """Show each key's id, account, limits and dates."""
    if not keys:
        return [Paragraph("There are no keys, so a server answers anyone on its own machine.")]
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
    return [Table("", rows, word_columns=("Account", "Role", "Added", "Revoked"), id_column="Id")]
