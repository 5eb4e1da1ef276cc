"""This module encrypts a watermark's later keys under its first, so that a database can hold them.

A wrapped key is a random nonce, followed by the key encrypted with AES-256-GCM. The key's id is the
associated data, so that no wrapped key can pass for another.
"""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from nlpaudit_watermark.keys import Key

_NONCE_BYTES = 12
"""This is the length that GCM is designed for."""
_AES_256_BYTES = 32


def wrap_key(key: Key, first_key: Key) -> bytes:
    """Encrypt `key`, so that only a holder of `first_key` can read it."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(first_key).encrypt(nonce, key.secret, key.id.encode())


def unwrap_key(wrapped: bytes, key_id: str, first_key: Key) -> Key | None:
    """Give the key with this id, or None if `wrapped` is empty, damaged or another key."""
    nonce = wrapped[:_NONCE_BYTES]
    encrypted = wrapped[_NONCE_BYTES:]
    try:
        return Key(_cipher(first_key).decrypt(nonce, encrypted, key_id.encode()))
    except (InvalidTag, ValueError):
        return None


def _cipher(first_key: Key) -> AESGCM:
    return AESGCM(first_key.stream("key wrapping", _AES_256_BYTES))
