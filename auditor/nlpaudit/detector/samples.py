"""If the owner asks for it, each account's latest unfamiliar queries are kept for a few days."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from nlpaudit.storage.account_states import Kind
from nlpaudit.storage.files import validated

SAMPLE_SECONDS = 3 * 86400
"""A sample is shown for this long, and deleted within twice that."""
SAMPLE_CHARACTERS = 500


class Sample(NamedTuple):
    """A sample is the start of one query's text."""

    time: int
    text: str


def unexpired(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples that may still be shown."""
    return [sample for sample in samples if abs(time.time() - sample.time) < SAMPLE_SECONDS]


def _decode(stored: bytes) -> list[Sample]:
    if not stored:
        return []
    return validated(list[Sample], json.loads(bytes(stored)))


def _encode(samples: list[Sample]) -> bytes:
    return json.dumps(samples).encode()


def _samples_after(samples: list[Sample], events: Iterable[tuple[Sample, int]]) -> list[Sample]:
    for sample, most_kept in events:
        samples = [*unexpired(samples), sample][-most_kept:]
    return samples


SAMPLES = Kind("samples", _decode, _encode, _samples_after, idle_seconds=SAMPLE_SECONDS)
