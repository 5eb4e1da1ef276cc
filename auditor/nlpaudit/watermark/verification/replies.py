"""A suspect chooses its replies, and one absurd reply must not stop the test of the others."""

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

MAX_REPLY_BYTES = 2**20
MAX_DEPTH = 32
MAX_LABELS = 4000
"""Over all of a signature's replies. Past it, only the commonest are read."""
_COMMONEST = 500
_LONG_LINE = re.compile(rf"^.{{{2 * MAX_DEPTH},}}$", re.MULTILINE)


def plain_reply(reply: Any, depth: int = 0) -> Any:
    """As JSON can hold it in a bundle. What it cannot hold becomes text, or null."""
    if depth > MAX_DEPTH:
        return None
    if isinstance(reply, Mapping):
        return {str(key): plain_reply(value, depth + 1) for key, value in reply.items()}
    if isinstance(reply, list | tuple):
        return [plain_reply(value, depth + 1) for value in reply]
    finite = isinstance(reply, float) and math.isfinite(reply)
    return reply if finite or isinstance(reply, str | int | None) else str(reply)


def read_reply_table(path: Path, columns: Collection[str]) -> Table:
    """A line of JSON that is too deep or too large to read is a row with no reply."""
    try:
        return read_table(path, columns)
    except InputError:
        with suppress(InputError), tempfile.TemporaryDirectory() as folder:
            text = as_text(read_bytes(path), path)
            mended = _LONG_LINE.sub(lambda line: "{}" if _is_absurd(line[0]) else line[0], text)
            if mended != text and mended.strip() != "{}":
                copy = Path(folder, "replies.jsonl")
                copy.write_text(mended, "utf-8")
                return read_table(copy, columns)
        raise


def with_few_labels(replies: Mapping[int, Scores]) -> Mapping[int, Scores]:
    """A signature's test has a column for each label name."""
    counts = Counter(name for reply in replies.values() for name in reply)
    if len(counts) <= MAX_LABELS:
        return replies
    kept = set(sorted(counts, key=lambda name: (-counts[name], name))[:_COMMONEST])
    cut = {n: {k: v for k, v in reply.items() if k in kept} for n, reply in replies.items()}
    return {number: reply for number, reply in cut.items() if reply}


def _is_absurd(line: str) -> bool:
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
