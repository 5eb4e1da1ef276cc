"""This module learns what a chat template puts around a query, by running it on trial texts.

A template is a program, and may come from a suspect. transformers runs it in a sandbox, which does
not bound its time or its memory, so that happens in a child process, which runs this module.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from nlpaudit.errors import InputError, first_line
from nlpaudit.tasks.template import Slot, Template
from nlpaudit.types import Query

_MARKERS = ("FirstTextGoesHere", "SecondTextGoesHere")
_SPACE = " \n\t "
_TRIAL_TEXTS = (
    "",
    "a",
    'It\'s <b>"Caf\u00e9" & \\ \u6771\u4eac</b>,\n\n  OK?',
    "long text " * 20_000,
)
"""These show whether a template changes a text's case, quotes, spacing or length."""
_MOST_CPU_SECONDS = 10
"""A real template takes milliseconds, and starting the child takes about a second."""
_MOST_BYTES = 2 * 2**30
_LONGEST_RENDERING = 2_000_000
"""A rendering may have this many characters, which holds the longest trial text several times."""


def learn_template(
    chat: Mapping[str, Any], special_tokens: Mapping[str, Any], path: Path
) -> Template:
    """Return the fixed text of the chat template that `chat` describes. See `scoring_folder`.

    A template is refused if that text and the query's own do not give exactly what it renders.
    """
    count = len(chat["roles"])
    markers = _MARKERS[:count]
    queries = [Query(*markers), Query(*(_SPACE + marker + _SPACE for marker in markers))]
    # The template's own source holds any words that it looks for in a text.
    queries += [Query(*[text] * count) for text in (*_TRIAL_TEXTS, chat["source"])]
    conversations = [
        _conversation(query, chat, content_format)
        for content_format in chat["formats"]
        for query in queries
    ]
    variables = {**special_tokens, **chat["variables"]}
    renderings = _render_in_child(chat["source"], conversations, variables, path)

    for start in range(0, len(renderings), len(queries)):
        attempt = renderings[start : start + len(queries)]
        if all(marker in attempt[0].get("text", "") for marker in markers):
            return _checked_template(queries, attempt, chat["source"], path)
    problem = renderings[0].get("error", "it leaves a text out")
    roles = " and ".join(f'"{role}"' for role in chat["roles"])
    raise InputError(
        f"The chat template for {path} does not take messages from {roles} ({problem}). Check "
        "--task, or give --chat-template a Jinja file that lays those messages out as in training."
    )


def _conversation(query: Query, chat: Mapping[str, Any], content_format: str) -> list[Any]:
    turns = list(zip(chat["roles"], query.texts, strict=True))
    if chat["system"]:
        turns.insert(0, ("system", chat["system"]))
    if content_format == "flat":
        return [{"role": role, "content": text} for role, text in turns]
    return [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns]


def _checked_template(
    queries: Sequence[Query], renderings: Sequence[Mapping[str, str]], source: str, path: Path
) -> Template:
    """Read the template off the first two renderings, and check it against all of them."""
    marked, spaced = (rendering.get("text", "") for rendering in renderings[:2])
    pattern = f"({'|'.join(_MARKERS)})"
    *pieces, after = re.split(pattern, marked)
    slots = []
    for before, marker in zip(pieces[::2], pieces[1::2], strict=True):
        slot = Slot(before, _MARKERS.index(marker))
        slot = replace(slot, strips_start=_SPACE + marker not in spaced)
        slots.append(replace(slot, strips_end=marker + _SPACE not in spaced))
    template = Template(tuple(slots), after)

    fix = "Give --chat-template a copy that does not, or give a function as the model."
    if "strftime_now" in source and str(date.today().year) in marked:
        raise InputError(
            f"The chat template for {path} writes today's date, so the answers would change every "
            f"day. {fix}"
        )
    for query, rendering in zip(queries, renderings, strict=True):
        # Where the template raises an error, its library has no answer to differ from.
        if "text" in rendering and rendering["text"] != template.fill(query)[0]:
            raise InputError(
                f"The chat template for {path} rewrites a text or depends on what it says, which "
                f"is not supported. {fix}"
            )
    return template


def _render_in_child(
    source: str, conversations: Sequence[Any], variables: Mapping[str, Any], path: Path
) -> list[dict[str, str]]:
    """Return for each conversation its `text`, or else the `error` that the template raised."""
    # -P keeps the current folder, which may be a model's, off the import path.
    command = [sys.executable, "-P", "-m", __name__]
    request = json.dumps([source, conversations, variables])
    child = subprocess.run(command, input=request.encode(), capture_output=True)
    if child.returncode:
        raise InputError(
            f"The chat template for {path} did not finish within {_MOST_CPU_SECONDS} seconds and "
            f"{_MOST_BYTES // 2**30} GB. Restore it."
        )
    renderings: list[dict[str, str]] = json.loads(child.stdout)
    return renderings


def _render_as_child() -> None:
    from transformers.utils.chat_template_utils import render_jinja_template

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS))
    if sys.platform == "linux":
        # Importing NumPy has already reserved memory for each core, which is not the template's.
        pages_in_use = int(Path("/proc/self/statm").read_text().split()[0])
        most_bytes = pages_in_use * resource.getpagesize() + _MOST_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (most_bytes, most_bytes))

    source, conversations, variables = json.load(sys.stdin)
    renderings = []
    for conversation in conversations:
        try:
            text = render_jinja_template([conversation], chat_template=source, **variables)[0][0]
        except MemoryError:
            raise
        except Exception as error:  # A template can raise anything.
            renderings.append({"error": first_line(error)[:200]})
            continue
        if len(text) > _LONGEST_RENDERING:
            raise MemoryError
        renderings.append({"text": text})
    json.dump(renderings, sys.stdout)


if __name__ == "__main__":
    _render_as_child()
