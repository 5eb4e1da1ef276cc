"""Which real queries a stored detector was trained on. It keeps only their salted digests."""

from collections.abc import Callable

from nlpaudit.storage.detector_files import StoredDetector
from nlpaudit.storage.files import digest
from nlpaudit.types import Query
from nlpaudit_watermark.records import text_id


def salted(query: Query, salt: str) -> str:
    return digest([salt, text_id(query.texts)])[:12]


def learnt_by(stored: StoredDetector) -> Callable[[Query], bool]:
    """The detector is kind to these queries, so they must never calibrate or test it."""
    learnt = set(stored.learnt)
    return lambda query: salted(query, stored.salt) in learnt
