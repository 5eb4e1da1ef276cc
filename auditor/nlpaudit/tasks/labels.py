"""This module matches the labels in a data file to a classifier's, and notices a wrong match.

A file's label is matched by --label-map, by name, by number, by a synonym or as an abbreviation.
Numbers are risky, because a data set may number its classes in another order than the model does.
So the match is also checked against the model's own predictions.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.data.table import plain_name
from nlpaudit.errors import InputError

_NO_LABEL = {"", "-1", "-", "nan", "na", "n/a", "null", "none"}
_SYNONYMS = (("true", "yes", "positive"), ("false", "no", "negative"))
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})(?:[.,]0*)?(?:e\+?0+)?")
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")

# These are judgements. Lower values notice more misread files, and question more sound ones.
_FEWEST_ROWS_OF_A_CLASS = 5
"""The label -1 may be a class, and not a missing label, if this many rows have it."""
_SUSPICIOUS_GAIN = 0.15
"""A mapping is doubted only if another one raises the accuracy by more than this."""
_CHANCE_MARGIN = 3
"""The rows gained must also exceed this many times the square root of the number of rows.

The best of many mappings gains a few rows by chance alone.
"""

_MOST_LABELS_SHOWN = 12
"""An error lists at most this many of the model's labels."""


@dataclass(frozen=True)
class Truths:
    """This holds the data's own label for each example, with None where a row has none."""

    values: Sequence[Any]
    doubts: Sequence[str] = field(default_factory=list)
    """These are reasons to think that the labels are misread. If any, accuracy is withheld."""


def from_config(config: Mapping[str, Any], count: int, place: str) -> tuple[str, ...]:
    """Read the names of a model's `count` labels from the config.json at `place`."""
    names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(count)}
    keys = [str(index) for index in range(count)]
    labels = []
    if isinstance(names, dict):
        labels = [str(names[key]) for key in keys if key in names]
    if not len(set(labels)) == len(names) == count:
        raise InputError(
            f"{place} gives {count} scores, and id2label in its config.json does not give "
            f"each of 0 to {count - 1} a name of its own. Correct id2label."
        )
    return tuple(labels)


def normalise(cell: Any) -> str:
    """Spell a label in one way, so that `1` and `1.0` match, as do `Positive` and `POSITIVE`."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    text = unicodedata.normalize("NFKC", str(cell)).strip().casefold().removeprefix("__label__")
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else text


def guess(name: str, labels: Sequence[str]) -> str | None:
    """Return the model's label that a normalised cell stands for, or None if that is unclear."""
    by_name = {_key(label): label for label in labels}
    if _key(name) in by_name:
        return by_name[_key(name)]
    if name.isdecimal():
        return _numbered(name, labels)
    for synonyms in _SYNONYMS:
        matches = [by_name[word] for word in synonyms if word in by_name]
        if name in synonyms and matches:
            return matches[0]
    if len(labels) == 2 and name in ("false", "no"):
        return labels[0]
    if len(labels) == 2 and name in ("true", "yes"):
        return labels[1]
    alike = [label for key, label in by_name.items() if _abbreviates(_key(name), key)]
    return alike[0] if len(alike) == 1 else None


def _numbered(number: str, labels: Sequence[str]) -> str | None:
    """Return the label that a number stands for.

    A number is usually a position in `labels`. But if every label starts with a number, then "5"
    means "5 stars".
    """
    leading_numbers = [re.match(r"\d+", label.strip()) for label in labels]
    if not all(leading_numbers):
        position = int(number)
        return labels[position] if position < len(labels) else None
    for leading_number, label in zip(leading_numbers, labels, strict=True):
        if leading_number and leading_number[0] == number:
            return label
    return None


def explicit(label_map: Mapping[str, str], labels: Sequence[str]) -> dict[str, str]:
    """Resolve --label-map, from each normalised label of the file to one of the model's."""
    mapping = {}
    for file_label, model_label in label_map.items():
        label = guess(normalise(model_label), labels)
        if label is None:
            raise InputError(
                f"--label-map names {model_label!r}, which the model does not have. Write "
                f"FILE_LABEL=MODEL_LABEL, with one of: {_listed(labels)}."
            )
        mapping[normalise(file_label)] = label
    return mapping


def unknown_label(name: str, place: str, labels: Sequence[str], hint: str = "") -> InputError:
    """Make the error for a label in the file that the model does not have."""
    hint = hint or "Give --label-map FILE_LABEL=MODEL_LABEL, or --label-column for another column."
    return InputError(
        f"The label {name[:40]!r} on {place} is not one of the model's ({_listed(labels)}). {hint}"
    )


def match(
    examples: Sequence[Example],
    predicted: Sequence[str],
    labels: Sequence[str],
    label_map: Mapping[str, str],
) -> Truths:
    """Read one label from each row, as one of the model's labels.

    The result has a doubt if another mapping fits the model's `predicted` labels far better.
    """
    names = _single_labels(examples, labels)
    stated = explicit(label_map, labels)
    guessed = {name: stated.get(name) or guess(name, labels) for name in dict.fromkeys(names)}
    mapping = {name: label for name, label in guessed.items() if label is not None}
    counts = Counter(zip(names, predicted, strict=True))

    unknown = [name for name in guessed if name not in mapping and name not in _NO_LABEL]
    # In a file labelled -1 and 1, -1 is a class and not a missing label.
    lacks_one_class = 0 < len(mapping) == len(labels) - 1
    if lacks_one_class and "-1" not in mapping and names.count("-1") >= _FEWEST_ROWS_OF_A_CLASS:
        unknown.append("-1")
    if unknown:
        best = _best_mapping([*mapping, *unknown], labels, counts)
        hint = ""
        if best:
            hint = f"The model's answers fit {_flag(best)}: give that if it is right."
        example = examples[names.index(unknown[0])]
        raise unknown_label(unknown[0], example.place, labels, hint)

    values = [mapping.get(name) for name in names]
    if label_map:
        return Truths(values)
    return Truths(values, _doubts(mapping, labels, counts))


def _doubts(
    mapping: Mapping[str, str], labels: Sequence[str], counts: Counter[tuple[str, str]]
) -> list[str]:
    """Return a warning if another mapping fits the model's predictions far better than this one.

    `counts` has the number of rows for each pair of a file's label and a predicted label.
    """
    best = _best_mapping(list(mapping), labels, counts)
    if not best:
        return []
    total = sum(count for (name, _), count in counts.items() if name in mapping)
    right_as_read = sum(counts[pair] for pair in mapping.items())
    right_at_best = sum(counts[pair] for pair in best.items())
    tolerated_gain = max(_SUSPICIOUS_GAIN * total, _CHANCE_MARGIN * math.sqrt(total))
    if right_at_best - right_as_read <= tolerated_gain:
        return []
    return [
        f"The model gets {right_as_read / total:.0%} of the file's labels as they stand, "
        f"and {right_at_best / total:.0%} with {_flag(best)}. Give that if it is right, "
        f"or {_flag(mapping)} to keep them."
    ]


def _single_labels(examples: Sequence[Example], labels: Sequence[str]) -> list[str]:
    """Read each row's one label, which a labelling tool may put in a list or write one-hot."""
    rows = [_items(example.label, labels) for example in examples]
    one_hot = ["0"] * (len(labels) - 1) + ["1"]
    if all(sorted(row) == one_hot for row in rows if row):
        rows = [_from_one_hot(row, labels) for row in rows]
    for example, row in zip(examples, rows, strict=True):
        if len(set(row)) > 1:
            raise InputError(
                f"There are {len(row)} labels on {example.place}, and the model gives one. "
                "Keep one a row, or give --label-column for another column."
            )
    return [row[0] if row else "" for row in rows]


def _from_one_hot(row: Sequence[str], labels: Sequence[str]) -> list[str]:
    """Replace a row of flags by the one label that it selects. An empty row stays empty."""
    if not row:
        return []
    return [normalise(labels[row.index("1")])]


def _items(cell: Any, labels: Sequence[str]) -> list[str]:
    """List the labels in a cell, which may hold a list as text. `[NEG]` may also be one name."""
    looks_like_a_list = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
    if looks_like_a_list and not guess(normalise(cell), labels):
        cell = ["".join(parts) for parts in _LIST_ITEM.findall(cell[1:-1])]
    items = cell if isinstance(cell, list) else [cell]
    return [name for name in map(normalise, items) if name]


def _best_mapping(
    names: Sequence[str], labels: Sequence[str], counts: Counter[tuple[str, str]]
) -> dict[str, str] | None:
    """Find the one-to-one mapping under which the model gets most of the file's labels right."""
    from scipy.optimize import linear_sum_assignment

    if not 1 < len(names) <= len(labels):
        return None
    table = [[counts[name, label] for label in labels] for name in names]
    rows, columns = linear_sum_assignment(table, maximize=True)
    return {names[row]: labels[column] for row, column in zip(rows, columns, strict=True)}


def _key(label: str) -> str:
    """Reduce a label to the form in which names are compared."""
    name = normalise(label)
    if _WHOLE_NUMBER.fullmatch(name):
        return name
    return plain_name(name).rstrip(".")


def _abbreviates(first: str, second: str) -> bool:
    """Say whether either name is short for the other, as `pos` is for `positive`."""
    short, long = sorted((first, second), key=len)
    # One or two letters start too many words, and "not" is a word of its own.
    return len(short) >= 3 and long.isalpha() and long.startswith(short) and short != "not"


def _flag(mapping: Mapping[str, str]) -> str:
    """Write the --label-map flag that gives this mapping."""
    pairs = ",".join(f"{name}={label}" for name, label in sorted(mapping.items()))
    return f"--label-map='{pairs}'"


def _listed(labels: Sequence[str]) -> str:
    shown = ", ".join(labels[:_MOST_LABELS_SHOWN])
    if len(labels) > _MOST_LABELS_SHOWN:
        return f"{shown}, …"
    return shown
