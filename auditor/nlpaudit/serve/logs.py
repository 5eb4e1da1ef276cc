"""The server's log: a JSON object a line, on standard error, with no customer's text."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

log = logging.getLogger("nlpaudit.serve")


def record(event: str, **fields: object) -> None:
    log.info("", extra={"fields": {"event": event, **fields}})


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "message",
            **getattr(record, "fields", {}),
        }
        if message := record.getMessage():
            line["message"] = message
        if record.exc_info and (error := record.exc_info[1]):
            # Not the error's own message, which may quote a query.
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["where"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-5:]]
        return json.dumps(line)


@contextmanager
def json_logs() -> Iterator[None]:
    handler, root, ours = (
        logging.StreamHandler(),
        logging.getLogger(),
        logging.getLogger("nlpaudit"),
    )
    handler.setFormatter(_JsonLines())
    root.addHandler(handler)
    ours.setLevel(logging.INFO)
    try:
        yield
    finally:
        ours.setLevel(logging.NOTSET)
        root.removeHandler(handler)
