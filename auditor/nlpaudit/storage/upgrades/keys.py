"""This function reads the watermark keys that release 0.1 stored in PostgreSQL."""

import hmac

from nlpaudit_watermark.keys import KEY_BYTES, Key

SEALED_ROW = "sealed key "
"""Such a row of the table `settings` has this name, followed by the key's id."""


def unseal_key(sealed: bytes, key_id: str, first_key: Key) -> Key | None:
    """Give the key with this id, or None if `sealed` is empty, damaged or another key.

    That release stored a later key XORed with a pad, which it made from the first key and the id.
    """
    if len(sealed) != KEY_BYTES:
        return None
    pad = hmac.digest(first_key.secret, f"nlpaudit/seal/{key_id}".encode(), "sha256")
    key = Key(bytes(byte ^ pad_byte for byte, pad_byte in zip(sealed, pad, strict=True)))
    if key.id != key_id:
        return None
    return key
