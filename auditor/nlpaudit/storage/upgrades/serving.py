"""These functions upgrade what the server stores about its customers."""

from nlpaudit.storage.files import Document

_ONE_TIME_BYTES = 8
"""The size of one time, stored as a 64-bit float."""


def upgrade_api_keys(stored: Document) -> Document:
    """Upgrade `api-keys.json`. Version 2 added quotas, and an earlier key has none."""
    keys = [{"daily_quota": None, "monthly_quota": None} | key for key in stored["keys"]]
    return stored | {"keys": keys}


def upgrade_restrictions(stored: Document) -> Document:
    """Upgrade `restrictions.json`. Version 2 added the quota for accounts that are not vetted."""
    return {"monthly_quota": None, "vetted": []} | stored


def upgrade_rate_debt(stored: bytes) -> bytes:
    """Upgrade an account's use of its rate limit, which is a row of a database.

    The row holds two times: until when the account has spent its allowance, and when it was last
    charged. An earlier row holds only the first, which then stands for both.
    """
    if len(stored) == _ONE_TIME_BYTES:
        return stored + stored
    return stored
