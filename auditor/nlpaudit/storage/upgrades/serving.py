"""These functions upgrade what the server stores about its customers."""

import struct

from nlpaudit.storage.files import Document

_ONE_TIME_BYTES = 8
"""The size of one time, stored as a 64-bit float."""
_TWO_COUNTS_BYTES = struct.calcsize("<2Q")
_SHIFTS_AND_CROSSINGS_BYTES = struct.calcsize("<2d8Q")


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


def upgrade_changes(stored: bytes) -> bytes:
    """Upgrade what the guard has changed in an account's answers, which is a row of a database.

    A row of release 0.1 holds only two counts: the answers, and those with a changed label. The
    sizes of the scores' moves and the crossings of eight thresholds came later, and start at zero.
    """
    if len(stored) == _TWO_COUNTS_BYTES:
        return stored + bytes(_SHIFTS_AND_CROSSINGS_BYTES)
    return stored
