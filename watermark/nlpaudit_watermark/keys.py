"""This module holds the secret behind a watermark, and derives the secret choices from it.

Each purpose has a subkey of its own, made with HMAC. So what a client learns of one choice, such as
which queries are selected, tells it nothing about another, such as which of them are marks.
Published evidence depends on the exact bytes that are hashed here, so they can never change.
"""

import hashlib
import hmac
import secrets
import struct
from collections.abc import Sequence

KEY_BYTES = 32
"""A key is as long as the output of SHA-256, from which its subkeys are made."""
CONTROLS_PER_MARK = 4
"""A control is recorded like a mark but gets the true answer, so it shows what is usual.

The number is a judgement. More controls strengthen the test at no cost in wrong answers, but the
ledger holds more customer text. Stored records were drawn with this value, so it cannot change.
"""
MARK_SHARE = 1 / (1 + CONTROLS_PER_MARK)
"""This is the chance that a selected query is a mark. It is also the highest possible mark rate."""

_ABOVE_EVERY_TAG = b"\xff" * 33
"""A tag has 32 bytes, so even the highest one sorts before this."""


def query_digest(token_ids: Sequence[int]) -> bytes:
    """Hash a query as the model sees it, so spacing or case that it ignores changes nothing."""
    return hashlib.sha256(struct.pack(f"<{len(token_ids)}I", *token_ids)).digest()


class Key:
    """A key makes a watermark's choices. They look random to anyone who lacks its secret."""

    def __init__(self, secret: bytes) -> None:
        if len(secret) != KEY_BYTES:
            raise ValueError(f"a key has {KEY_BYTES} bytes")
        self.secret = secret
        self.id = self._subkey("id").hex()
        """The id is public. It is a whole hash, so publishing it commits the owner to the key."""
        self._selection_key = self._subkey("marks/select")
        self._draw_key = self._subkey("marks/draw")
        self._wrong_answer_key = self._subkey("marks/wrong")
        self._decoy_key = self._subkey("decoys")

    @classmethod
    def generate(cls) -> "Key":
        """Make a key with a new random secret."""
        return cls(secrets.token_bytes(KEY_BYTES))

    def __repr__(self) -> str:
        return f"Key({self.id[:12]})"

    def tag(self, digest: bytes) -> bytes:
        """Return a query's secret name. It is selected if that is below `selection_bound`."""
        return hmac.digest(self._selection_key, digest, "sha256")

    def account_tag(self, digest: bytes, account: str) -> bytes:
        """Return the name under which the ledger holds one account's record of a query."""
        return self.tag(digest + b"/" + account.encode())

    def is_mark(self, digest: bytes, salt: str) -> bool:
        """Draw between a mark and a control. Call it last: nothing else may depend on it.

        A new random salt makes the draw independent of every earlier one, also for the same query.
        The records of release 0.1 were drawn with an empty salt.
        """
        draw = hmac.digest(self._draw_key, digest + salt.encode(), "sha256")
        return int.from_bytes(draw) % (1 + CONTROLS_PER_MARK) == 0

    def preference(self, digest: bytes, option: str) -> bytes:
        """Return a value by which to sort the wrong answers that a query could get as a mark."""
        message = digest + option.encode(errors="replace")
        return hmac.digest(self._wrong_answer_key, message, "sha256")

    def decoy_preference(self, digest: bytes, option: str) -> bytes:
        """Return a value by which to sort a query's decoys. It is independent of `preference`."""
        message = digest + option.encode(errors="replace")
        return hmac.digest(self._decoy_key, message, "sha256")

    def stream(self, purpose: str, size: int) -> bytes:
        """Return `size` secret bytes that are independent of those for any other purpose."""
        return hashlib.shake_256(self._subkey(purpose)).digest(size)

    def _subkey(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, f"nlpaudit/{purpose}".encode(), "sha256")


def selection_bound(rate: float) -> bytes:
    """Return the value that a query's tag must be below for the query to be selected.

    Enough queries are selected for `rate` of all queries to be marks, and for their controls.
    """
    selected_share = rate / MARK_SHARE
    bound = int(selected_share * 2**64)
    if bound >= 2**64:
        return _ABOVE_EVERY_TAG
    return bound.to_bytes(8)
