"""This module reads the log of a web server or a program, whose lines may hold JSON bodies."""

import ast
import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nlpaudit.data.json_rows import MAX_DEPTH, nests_deeper_than
from nlpaudit.data.table import Row, Table, from_records, plain_name
from nlpaudit.errors import InputError

WHOLE_LINES_FIX = 'If the lines themselves are the texts, add a first line that says "text".'
NGINX_BODY_START = r"{\x22"
"""A body starts like this once nginx has escaped it. A line of JSON that holds it is invalid."""

_LEVEL = r"(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)"
_DATE = r"""(?:
    \d{1,4}[-/.](?:\d\d?|[A-Z][a-z]{2})(?:[-/.]\d{1,4})?  # 2026-01-05, 05/Jan/2026, 01-05
    | (?:[A-Z][a-z]{2}\ )?[A-Z][a-z]{2}\ {1,2}\d\d?       # Jan  5, as syslog writes it
    | [IWEF]\d{4}                                         # I0105, as glog and Triton write it
)"""
_LOG_LINE_START = re.compile(
    rf"""
    (?:[\w.-]+\ +\|\ )?                     # Docker Compose puts the service's name first.
    (?:(?:<\d+>\d?|\[[\w./-]+\]|\(\w+\ pid=\d+\)|[DIWEF],)\ ?)?  # So do syslog, vLLM and others.
    (?:\[?{_LEVEL}\]?[\ :|-]+)?
    (?:\[|(?:time|ts|timestamp)="?)?
    (?:{_DATE}[T\ :,_-]{{1,3}})?\d\d?:\d\d:\d\d  # A sentence seldom gives the seconds.
    | (?:\[?\d\S{{4,40}}\ ){{1,2}}[\[|\ -]{{0,3}}{_LEVEL}\b  # Any other time has a level after it.
    | \[{_LEVEL}\] | {_LEVEL}:(?:[\w.]+:|\ \ )   # Python's logging has no time by default.
    | .{{0,200}}?"(?:GET|POST|PUT|HEAD|OPTIONS)\ \S+\ HTTP/\d
    | \S+\ \S+\ \S+\ \[{_DATE}[:\ ]\d\d:\d\d:\d\d
    | (?:level|lvl)=\w+\ \w+=
    | [^{{]{{1,300}}\{{(?:\\x22|\\?")\w.*\}}"?\s*$  # Whatever its start, it ends in a JSON object.
    """,
    re.VERBOSE,
)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_CALLER = re.compile(r"(?P<address>\S+) \S+ (?P<user>\S+) \[\d\d/")
"""This is the start of the Common Log Format, which nginx and Apache write."""
_BODY_START = re.compile(
    r"""(?P<bytes>\bb')?\[?\{(?:\s|\\[nrt]|\\x0[9AD])*(?P<quote>\\x22|\\"|"|')"""
)
_BYTES_LITERAL = re.compile(r"b'(?:[^'\\]|\\.)*+'")
_HEX_ESCAPE = re.compile(rb"\\x([0-9A-Fa-f]{2})")
_REPLY_NAME = re.compile(r"(?i)(?:response|resp|reply|output|result|headers)(?:_body)?\W*$")
_QUOTED_TEXT = re.compile(
    r"""\b(?:text|prompt|inputs?)(?:=|: )("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
)
"""This finds a text in logfmt, or in the line that vLLM writes for a request."""
_LINE_COLUMNS = ("message", "@message", "msg", "log", "line", "textPayload")
"""Docker, CloudWatch, Loki and others keep each line of a log under one of these names."""
_MIN_REQUEST_SHARE = 0.1
"""This is a judgement. Most of a log may be other lines, but few ordinary messages hold a body."""
_MAX_NAME_CHARS = 30
"""The name that a line gives to a body is sought in this many characters before it."""
_MAX_BODIES = 4
"""This is a judgement. It allows for headers and a reply, and bounds the work on an odd line."""


def is_log_line(line: str) -> bool:
    """Say whether a line starts with a time or a log level, or records an HTTP request."""
    return _LOG_LINE_START.match(_COLOUR_CODE.sub("", line)) is not None


def read_log(lines: Sequence[tuple[int, str]], path: Path) -> Table:
    """Make a row of each numbered line, with its body and its caller. Refuse a log of no bodies."""
    table = from_records(path, ((f"line {number}", _record(line)) for number, line in lines))
    if table.find(["body"]) is None:
        raise InputError(
            f"{path} is an access log or a program's log, and no line holds a request's body as "
            "JSON. Log the bodies (in nginx, add $request_body to log_format), or give a file of "
            f"the texts alone. {WHOLE_LINES_FIX}"
        )
    return replace(table, remarks=[f"{path} is a log, so only the JSON in its lines is read."])


def with_bodies_for_lines(
    table: Table, text_names: Collection[str], text_column: str | None
) -> Table:
    """Replace a column of log lines by the requests in them, unless `text_column` asks for it.

    A request is a body that has one of `text_names` as a key.
    """
    column = table.find(_LINE_COLUMNS)
    # A table with texts or labels of its own is a data set, whatever its messages quote.
    if column is None or table.find(["text", "label"]) is not None:
        return table
    if text_column and column in (table.find([text_column]), table.find_numbered(text_column)):
        return table
    keys = {plain_name(name) for name in text_names}

    def request_in(row: Row) -> Any:
        line = row.cells[column]
        bodies = _bodies(line) if isinstance(line, str) else []
        for body in bodies:
            if isinstance(body, dict) and not keys.isdisjoint(map(plain_name, body)):
                return body
        return None

    sample = table.sample
    request_count = sum(1 for row in sample if request_in(row))
    if request_count <= _MIN_REQUEST_SHARE * len(sample):
        return table
    rows = []
    for row in table.rows:
        cells = list(row.cells)
        cells[column] = request_in(row)
        rows.append(Row(row.place, cells))
    remark = f"Column {table.title(column)} holds log lines, so only the JSON in them is read."
    return replace(table, rows=rows, remarks=[*table.remarks, remark])


def _record(line: str) -> dict[str, Any]:
    """Give a line's fields: `body`, any further `body_2`, and an access log's caller."""
    record: dict[str, Any] = {}
    for number, body in enumerate(_bodies(line), 1):
        name = "body" if number == 1 else f"body_{number}"
        record[name] = body
    if not record and (quoted := _QUOTED_TEXT.search(line)):
        with suppress(ValueError, SyntaxError):
            record["body"] = {"text": ast.literal_eval(quoted[1])}
    if caller := _CALLER.match(line):
        record["address"] = caller["address"]
        if caller["user"] != "-":
            record["user"] = caller["user"]
    return record


def _bodies(line: str) -> list[Any]:
    """List the JSON values in a line, but for those that it calls a reply or headers."""
    if line.startswith('{"') and NGINX_BODY_START in line:
        line = line[line.index(NGINX_BODY_START) :]
    bodies = []
    for _ in range(_MAX_BODIES):
        start = _BODY_START.search(line)
        if start is None:
            break
        before = line[: start.start()]
        try:
            body, line = _parse_body(line[start.start() :], start)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # The body was cut off. An object inside it is not a request.
            break
        is_reply = _REPLY_NAME.search(before[-_MAX_NAME_CHARS:])
        if not is_reply and not nests_deeper_than([body], MAX_DEPTH):
            bodies.append(body)
    return bodies


def _parse_body(text: str, start: re.Match[str]) -> tuple[Any, str]:
    """Parse the body that a text starts with, and give it with the rest of the text."""
    decoder = json.JSONDecoder()
    if start["bytes"] and (literal := _BYTES_LITERAL.match(text)):
        return json.loads(ast.literal_eval(literal[0])), text[literal.end() :]
    if start["quote"] == r"\x22":
        # By default nginx writes each quote, backslash and byte outside ASCII as \xHH.
        escaped, _, rest = text.partition('"')
        content = _HEX_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), escaped.encode())
        body, _ = decoder.raw_decode(content.decode())
        return body, rest
    if start["quote"] == r"\"":
        # With escape=json, the body is a JSON string whose opening quote has been passed.
        quoted = f'"{text}'
        unescaped, end = decoder.raw_decode(quoted)
        return json.loads(unescaped), quoted[end:]
    if start["quote"] == "'":
        # A Python program logged the parsed body.
        closing = "]" if text.startswith("[") else "}"
        end = text.rindex(closing) + 1
        as_json = json.dumps(ast.literal_eval(text[:end]))
        return json.loads(as_json), text[end:]
    body, end = decoder.raw_decode(text)
    return body, text[end:]
