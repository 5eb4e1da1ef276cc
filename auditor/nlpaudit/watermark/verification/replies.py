"""This module bounds the size and shape of a suspect's replies.

A suspect can reply with anything, and one absurd reply must not stop the test of the others.
"""

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from nlpaudit.data.files import read_bytes
from nlpaudit.data.formats import as_text, read_table
from nlpaudit.data.json_rows import nests_deeper_than
from nlpaudit.data.table import Table
from nlpaudit.errors import InputError
from nlpaudit_watermark.evidence.label_matching import Scores

# These are meant to be above what a real model returns, while they bound time and memory.
MAX_REPLY_BYTES = 2**20
MAX_DEPTH = 32
MAX_LABELS = 4000
"""If a signature's replies name more labels than this in all, only the commonest are read."""
_COMMONEST = 500
"""This many labels are read in that case."""
_LONG_LINE = re.compile(rf"^.{{{2 * MAX_DEPTH},}}$", re.MULTILINE)
"""A shorter line has no room for the brackets that would nest it too deeply."""


def plain_reply(reply: Any, depth: int = 0) -> Any:
    """Return the reply as plain JSON values, which a bundle can hold.

    What is nested too deeply becomes None, and any other value that JSON lacks becomes text.
    """
    if depth > MAX_DEPTH:
        return None
    if isinstance(reply, Mapping):
        return {str(key): plain_reply(value, depth + 1) for key, value in reply.items()}
    if isinstance(reply, list | tuple):
        return [plain_reply(value, depth + 1) for value in reply]
    is_finite_float = isinstance(reply, float) and math.isfinite(reply)
    if is_finite_float or isinstance(reply, str | int | None):
        return reply
    return str(reply)


def read_reply_table(path: Path, columns: Collection[str]) -> Table:
    """Read a file of replies. A line of JSON that is too deep or too large becomes an empty row."""
    try:
        return read_table(path, columns)
    except InputError:
        with suppress(InputError), tempfile.TemporaryDirectory() as folder:
            text = as_text(read_bytes(path), path)
            mended = _LONG_LINE.sub(_emptied_if_absurd, text)
            if mended != text and mended.strip() != "{}":
                copy = Path(folder, "replies.jsonl")
                copy.write_text(mended, "utf-8")
                return read_table(copy, columns)
        raise


def with_few_labels(replies: Mapping[int, Scores]) -> Mapping[int, Scores]:
    """Drop the rarer labels if there are too many, as the test needs a column for each."""
    counts = Counter(label for reply in replies.values() for label in reply)
    if len(counts) <= MAX_LABELS:
        return replies
    commonest_first = sorted(counts, key=lambda label: (-counts[label], label))
    common_labels = set(commonest_first[:_COMMONEST])
    trimmed = {}
    for number, reply in replies.items():
        scores = {label: score for label, score in reply.items() if label in common_labels}
        if scores:
            trimmed[number] = scores
    return trimmed


def _emptied_if_absurd(match: re.Match[str]) -> str:
    line = match[0]
    return "{}" if _is_absurd(line) else line


def _is_absurd(line: str) -> bool:
    """Say whether the line is a JSON object that is too large or too deep to be a real reply."""
    if not line.lstrip().startswith("{"):
        return False
    if len(line) > MAX_REPLY_BYTES:
        return True
    try:
        reply = json.loads(line)
    except json.JSONDecodeError:
        return False
    except (ValueError, RecursionError):
        return True
    return nests_deeper_than([reply], MAX_DEPTH - 1)
