"""The secret behind a watermark, and the independent things that it decides."""

import hashlib
import hmac
import secrets
import struct
from collections.abc import Sequence

KEY_BYTES = 32
CONTROLS_PER_MARK = 4
MARK_SHARE = 1 / (1 + CONTROLS_PER_MARK)
"""The chance that a selected query is a mark. It is also the highest possible mark rate."""


def query_digest(token_ids: Sequence[int]) -> bytes:
    """A query is what the model sees, so spacing or case that it ignores changes nothing."""
    return hashlib.sha256(struct.pack(f"<{len(token_ids)}I", *token_ids)).digest()


class Key:
    def __init__(self, secret: bytes) -> None:
        if len(secret) != KEY_BYTES:
            raise ValueError(f"a key has {KEY_BYTES} bytes")
        self.secret = secret
        self.id = self._subkey("id").hex()
        """Public, and as long as a hash, so that publishing it commits to the key."""
        self._select = self._subkey("marks/select")
        self._draw = self._subkey("marks/draw")
        self._wrong = self._subkey("marks/wrong")
        self._decoy = self._subkey("decoys")

    @classmethod
    def generate(cls) -> "Key":
        return cls(secrets.token_bytes(KEY_BYTES))

    def __repr__(self) -> str:
        return f"Key({self.id[:12]})"

    def tag(self, digest: bytes) -> bytes:
        """Name a query. The tag decides whether the query is selected."""
        return hmac.digest(self._select, digest, "sha256")

    def account_tag(self, digest: bytes, account: str) -> bytes:
        """Name one account's record of a query in the ledger."""
        return self.tag(digest + b"/" + account.encode())

    def is_mark(self, digest: bytes, salt: str) -> bool:
        """Draw between a mark and a control. Call it last: nothing else may depend on it.

        A new random salt makes the draw independent of every earlier one, also for the same query.
        The records of release 0.1 were drawn with an empty salt.
        """
        draw = hmac.digest(self._draw, digest + salt.encode(), "sha256")
        return int.from_bytes(draw) % (1 + CONTROLS_PER_MARK) == 0

    def preference(self, digest: bytes, option: str) -> bytes:
        """A keyed order on the wrong answers that a query could get."""
        return hmac.digest(self._wrong, digest + option.encode(errors="replace"), "sha256")

    def decoy_preference(self, digest: bytes, option: str) -> bytes:
        return hmac.digest(self._decoy, digest + option.encode(errors="replace"), "sha256")

    def stream(self, purpose: str, size: int) -> bytes:
        """Give `size` secret bytes that are independent of those for any other purpose."""
        return hashlib.shake_256(self._subkey(purpose)).digest(size)

    def _subkey(self, purpose: str) -> bytes:
        return hmac.digest(self.secret, f"nlpaudit/{purpose}".encode(), "sha256")


def selection_bound(rate: float) -> bytes:
    """Tags below this are selected: enough for `rate` marks and their controls."""
    bound = int(rate / MARK_SHARE * 2**64)
    return bound.to_bytes(8) if bound < 2**64 else b"\xff" * 33
