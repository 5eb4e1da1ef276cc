"""This module reads a data file's entities, as a tag for each word or as spans with offsets."""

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
from nlpaudit.tasks.tagging.entities import Mention, entity_types, from_tagged
from nlpaudit.types.tags import OUTSIDE, split_tag

_TYPE_KEYS = ("label", "entity_group", "entity", "entity_type", "type", "tag", "labels")
_OFFSET_KEYS = (
    ("start", "end"),
    ("start_offset", "end_offset"),  # doccano
    ("start_position", "end_position"),  # Presidio's evaluation data
    ("start_char", "end_char"),  # spaCy and Stanza
    ("begin", "end"),  # UIMA
)
_INSIDE_A_WORD = re.compile(r"(?<=[A-Za-z])[A-Za-z]")
"""Other scripts are left out, since an entity may rightly end inside one of their words."""
_ENOUGH_ENTITIES = 10
"""A type is doubted only with this many entities. Fewer would doubt sound files by chance."""


def read_truths(
    examples: Sequence[Example],
    predicted: Sequence[Sequence[Mention]],
    tags: Sequence[str],
    label_map: Mapping[str, str],
) -> Truths:
    """Read each row's entities. `predicted` serves only to notice misread tag numbers."""
    reader = _Reader(tags, label_map)
    values = [reader.mentions(example) for example in examples]
    if not any(values):
        # A file with no entities anywhere is taken to be an unlabelled test file.
        return Truths([None] * len(examples))
    _check_offsets_count_characters(examples, values)
    pairs = [(gold, mentions) for gold, mentions in zip(values, predicted, strict=True) if gold]
    return Truths(values, _doubts(pairs, reader.numbered))


def _check_offsets_count_characters(
    examples: Sequence[Example], values: Sequence[Sequence[Mention] | None]
) -> None:
    """Refuse entities that mostly start or end inside a word, as their offsets are misread."""
    cut_places = []
    for example, mentions in zip(examples, values, strict=True):
        text = example.query.text if example.query else ""
        for start, end, _ in mentions or ():
            if _INSIDE_A_WORD.match(text, start) or _INSIDE_A_WORD.match(text, end):
                cut_places.append(example.place)
    if 2 * len(cut_places) > sum(len(mentions or ()) for mentions in values):
        raise InputError(
            f"Most entities start or end inside a word, as on {cut_places[0]}, so their offsets "
            "may count words. Count characters, and put each end just after the entity."
        )


def _doubts(
    pairs: Sequence[tuple[Sequence[Mention], Sequence[Mention]]], numbered: bool
) -> list[str]:
    """Return a warning if the file seems to number its tags in another order than the model.

    Each pair holds one text's entities from the file and from the model.
    """
    if not numbered:
        return []
    predictions_by_type: dict[str, list[str]] = {}
    for gold, predicted in pairs:
        type_starting_at = {mention.start: mention.label for mention in predicted}
        for mention in gold:
            if mention.start in type_starting_at:
                predictions_by_type.setdefault(mention.label, []).append(
                    type_starting_at[mention.start]
                )
    for label, predicted_types in predictions_by_type.items():
        # One in five is a judgement. A sound model agrees far more often, and a misread type less.
        is_seldom_agreed = 5 * predicted_types.count(label) < len(predicted_types)
        if len(predicted_types) >= _ENOUGH_ENTITIES and is_seldom_agreed:
            return [
                f"The file's tags are numbers, and those read as {label} seem to mean another "
                "type. Name them with --label-map, such as 0=O,1=B-PER,2=I-PER."
            ]
    return []


class _Reader:
    """This reads label cells as entities of the model's types, and notes if a tag was a number."""

    def __init__(self, tags: Sequence[str], label_map: Mapping[str, str]) -> None:
        self._tags = tags
        self._types = entity_types(tags)
        self._types_and_outside = [*self._types, OUTSIDE]
        self._label_map = {
            label_cells.normalise(name): tag.strip() for name, tag in label_map.items()
        }
        self.numbered = False

    def mentions(self, example: Example) -> list[Mention] | None:
        """Read a row's entities, or return None if it has no labels."""
        items = _items(example.label)
        place = example.place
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
        """Read one entity from an object or from (start, end, label), without outer spaces."""
        start = None
        end = None
        label = None
        if isinstance(item, Mapping):
            start, end = _offsets(item, place)
            label = next((item[key] for key in _TYPE_KEYS if item.get(key) is not None), None)
            if isinstance(label, list) and label:
                label = label[0]
        elif len(item) == 3:
            start, end, label = item
        if not (
            isinstance(start, int)
            and isinstance(end, int)
            and 0 <= start < end <= len(text)
            and label is not None
        ):
            raise InputError(
                f"An entity on {place} is not a part of its text. Give it a label, and a start "
                "and an end that count characters."
            )
        covered = text[start:end]
        trimmed_start = end - len(covered.lstrip())
        trimmed_end = start + len(covered.rstrip())
        _, entity_type = split_tag(self._tag(label, place))
        return Mention(trimmed_start, trimmed_end, entity_type)

    def _tag(self, cell: Any, place: str) -> str:
        """Translate one of the file's tags, by --label-map, by its number or by its name."""
        name = label_cells.normalise(cell)
        if name in self._label_map:
            letter, file_type = split_tag(self._label_map[name])
        elif name.isdecimal() and int(name) < len(self._tags):
            self.numbered = True
            return self._tags[int(name)]
        else:
            letter, file_type = split_tag(str(cell).strip())
            file_type = self._label_map.get(label_cells.normalise(file_type), file_type)
        for model_type in self._types_and_outside:
            if model_type.casefold() == file_type.casefold():
                return OUTSIDE if model_type == OUTSIDE else f"{letter}-{model_type}"
        hint = "Give --label-map FILE_TYPE=MODEL_TYPE, or FILE_TYPE=O to leave a type out."
        raise label_cells.unknown_label(file_type, place, self._types, hint)


def _offsets(entity: Mapping[str, Any], place: str) -> tuple[Any, Any]:
    """Give an entity's start and end, under whichever of the usual keys it has them."""
    for start_key, end_key in _OFFSET_KEYS:
        # Parquet gives every entity the keys of all the others, with null for those it lacks.
        if entity.get(start_key) is not None and end_key in entity:
            return entity[start_key], entity[end_key]
    keys = ", ".join(str(key)[:30] for key in list(entity)[:20])
    raise InputError(
        f"An entity on {place} has no offsets under a known key: it has {keys}. "
        'Name them "start" and "end", and count characters.'
    )


def _items(cell: Any) -> list[Any] | None:
    """Split a label cell into its tags or spans, or give None for a row without labels."""
    if isinstance(cell, list | tuple):
        return list(cell)
    if not label_cells.normalise(cell):
        return None
    text = str(cell).strip()
    # This may be a list that was saved into a CSV cell. numpy writes one without commas.
    if text.startswith("[") and "," in text:
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
                return list(parse(text))
    return re.findall(r"""[^\s,'"\[\]]+""", text)
