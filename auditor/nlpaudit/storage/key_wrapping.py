"""Encrypts a watermark's later keys under its first, so that a database can carry them.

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


def wrap_key(key: Key, first: Key) -> bytes:
    """Encrypt `key`, so that only a holder of `first` can read it."""
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher(first).encrypt(nonce, key.secret, key.id.encode())


def unwrap_key(wrapped: bytes, key_id: str, first: Key) -> Key | None:
    """Give the key with this id, or None if `wrapped` is empty, damaged or another key."""
    nonce = wrapped[:_NONCE_BYTES]
    encrypted = wrapped[_NONCE_BYTES:]
    try:
        return Key(_cipher(first).decrypt(nonce, encrypted, key_id.encode()))
    except (InvalidTag, ValueError):
        return None


def _cipher(first: Key) -> AESGCM:
    return AESGCM(first.stream("key wrapping", _AES_256_BYTES))
