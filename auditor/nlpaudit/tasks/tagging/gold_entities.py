"""Reads a file's own entities: a tag for each word, or spans with their offsets."""

import ast
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.tasks import labels as label_cells
from nlpaudit.tasks.labels import Truths
from nlpaudit.tasks.tagging.entities import Mention, entity_types, from_tagged, split_tag
from nlpaudit.types.tags import OUTSIDE

_TYPE_KEYS = ("label", "entity_group", "entity", "entity_type", "type", "tag", "labels")
_ENOUGH_ENTITIES = 10


def read_truths(
    examples: Sequence[Example],
    predicted: Sequence[Sequence[Mention]],
    tags: Sequence[str],
    label_map: Mapping[str, str],
) -> Truths:
    reader = _Reader(tags, label_map)
    values = [reader.mentions(example) for example in examples]
    if not any(values):
        # A test file has no entities anywhere: no labels, and not texts without entities.
        return Truths([None] * len(examples))
    pairs = [(gold, ours) for gold, ours in zip(values, predicted, strict=True) if gold]
    return Truths(values, _doubts(pairs, reader.numbered))


def _doubts(
    pairs: Sequence[tuple[Sequence[Mention], Sequence[Mention]]], numbered: bool
) -> list[str]:
    """Tags that are numbers follow the data set's order, which is often not the model's."""
    met: dict[str, list[str]] = {}
    for gold, ours in pairs:
        starting = {mention.start: mention.label for mention in ours}
        for mention in gold:
            if mention.start in starting:
                met.setdefault(mention.label, []).append(starting[mention.start])
    crossed = [
        label
        for label, given in met.items()
        if len(given) >= _ENOUGH_ENTITIES and 5 * given.count(label) < len(given)
    ]
    if not (numbered and crossed):
        return []
    return [
        f"The file's tags are numbers, and those read as {crossed[0]} seem to mean another type. "
        "Name them with --label-map, such as 0=O,1=B-PER,2=I-PER."
    ]


class _Reader:
    def __init__(self, tags: Sequence[str], label_map: Mapping[str, str]) -> None:
        self._tags, self._types = tags, entity_types(tags)
        self._known = [*self._types, OUTSIDE]
        self._map = {label_cells.normalise(k): v.strip() for k, v in label_map.items()}
        self.numbered = False

    def mentions(self, example: Example) -> list[Mention] | None:
        items, place = _items(example.label), example.place
        if items is None or example.query is None:
            return None
        text = example.query.text
        if all(isinstance(item, Mapping | list | tuple) for item in items):
            spans = (self._span(item, text, place) for item in items)
            return sorted(span for span in spans if span.label != OUTSIDE)
        words = [match.span() for match in re.finditer(r"\S+", text)]
        if len(words) != len(items):
            raise InputError(
                f"The text on {place} has {len(words)} words between spaces, and {len(items)} "
                "tags. Give a tag for each word, or spans with a start, an end and a label."
            )
        if all(label_cells.normalise(item) in ("-1", "-100") for item in items):
            return None
        tags = (self._tag(item, place) for item in items)
        return from_tagged((word, tag, False) for word, tag in zip(words, tags, strict=True))

    def _span(self, item: Any, text: str, place: str) -> Mention:
        if isinstance(item, Mapping):
            label = next((item[key] for key in _TYPE_KEYS if item.get(key) is not None), None)
            ends = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
            item = (*ends, label[0] if isinstance(label, list) and label else label)
        parts: Sequence[Any] = item if len(item) == 3 else (None, None, None)
        start, end, label = parts
        whole = isinstance(start, int) and isinstance(end, int) and label is not None
        if not (whole and 0 <= start < end <= len(text)):
            raise InputError(
                f"An entity on {place} is not a part of its text. Give it a label, and a start "
                "and an end that count characters."
            )
        own = text[start:end]
        start, end = end - len(own.lstrip()), start + len(own.rstrip())
        return Mention(start, end, split_tag(self._tag(label, place))[1])

    def _tag(self, cell: Any, place: str) -> str:
        name = label_cells.normalise(cell)
        if name not in self._map and name.isdecimal() and int(name) < len(self._tags):
            self.numbered = True
            return self._tags[int(name)]
        letter, kind = split_tag(self._map.get(name, str(cell).strip()))
        kind = self._map.get(label_cells.normalise(kind), kind) if name not in self._map else kind
        found = next((own for own in self._known if own.casefold() == kind.casefold()), None)
        if found is None:
            hint = "Give --label-map FILE_TYPE=MODEL_TYPE, or FILE_TYPE=O to leave a type out."
            raise label_cells.unknown_label(kind, place, self._types, hint)
        return OUTSIDE if found == OUTSIDE else f"{letter}-{found}"


def _items(cell: Any) -> list[Any] | None:
    """None for a row without labels."""
    if isinstance(cell, list | tuple):
        return list(cell)
    if not label_cells.normalise(cell):
        return None
    text = str(cell).strip()
    # A list that was saved into a CSV cell. numpy writes one without commas.
    if text.startswith("[") and "," in text:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return list(parse(text))
    return re.findall(r"""[^\s,'"\[\]]+""", text)
