"""The server logs one JSON object a line to standard error. No line holds a query's text."""

import json
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

log = logging.getLogger("nlpaudit.serve")


def record(event: str, level: int = logging.INFO, /, **fields: object) -> None:
    """Log an event, with each keyword as a field of its line."""
    if log.isEnabledFor(level):
        # `log.info` would also search the stack for its caller, which no line shows.
        extra = {"fields": {"event": event, **fields}}
        log.handle(log.makeRecord(log.name, level, "", 0, "", (), None, extra=extra))


class _JsonLines(logging.Formatter):
    """This formats a log record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": "message",
            **getattr(record, "fields", {}),
        }
        if message := record.getMessage():
            line["message"] = message
        if record.exc_info and record.exc_info[1]:
            # The error's own message is left out, as it may quote a query.
            error = record.exc_info[1]
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = type(error).__name__
            line["where"] = [f"{frame.filename}:{frame.lineno}" for frame in frames[-5:]]
        return json.dumps(line)


@contextmanager
def json_logs() -> Iterator[None]:
    """Write all logging as JSON lines until the block ends, with this package's from INFO up."""
    root_logger = logging.getLogger()
    package_logger = logging.getLogger("nlpaudit")
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    root_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        package_logger.setLevel(logging.NOTSET)
        root_logger.removeHandler(handler)
