"""Matches the labels in a data file to a classifier's, and notices when the match is wrong."""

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


@dataclass(frozen=True)
class Truths:
    """The data's own labels, one for each example, and None where a row has none."""

    values: Sequence[Any]
    doubts: Sequence[str] = field(default_factory=list)
    """Reasons to think that the labels are misread. Accuracy is withheld if there are any."""


def from_config(config: Mapping[str, Any], count: int, place: str) -> tuple[str, ...]:
    """Read the names of a model's `count` labels from the config.json at `place`."""
    names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(count)}
    keys = [str(index) for index in range(count)]
    labels = [str(names[key]) for key in keys if key in names] if isinstance(names, dict) else []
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
    """Give the model's label that a normalised cell stands for, if it is plain which."""
    by_name = {_key(label): label for label in labels}
    if _key(name) in by_name:
        return by_name[_key(name)]
    if name.isdecimal():
        return _numbered(name, labels)
    for synonyms in _SYNONYMS:
        if name in synonyms and (same := [by_name[word] for word in synonyms if word in by_name]):
            return same[0]
    if len(labels) == 2 and name in ("false", "no"):
        return labels[0]
    if len(labels) == 2 and name in ("true", "yes"):
        return labels[1]
    alike = [label for key, label in by_name.items() if _abbreviates(_key(name), key)]
    return alike[0] if len(alike) == 1 else None


def _numbered(number: str, labels: Sequence[str]) -> str | None:
    """Give the label in that position. If all start with a number, "5" means "5 stars"."""
    openings = [re.match(r"\d+", label.strip()) for label in labels]
    if not all(openings):
        return labels[int(number)] if int(number) < len(labels) else None
    for opening, label in zip(openings, labels, strict=True):
        if opening and opening[0] == number:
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
    """Read one label a row, and doubt the reading if another fits `predicted` far better."""
    names = _single_labels(examples, labels)
    given = explicit(label_map, labels)
    guessed = {name: given.get(name) or guess(name, labels) for name in dict.fromkeys(names)}
    mapping = {name: label for name, label in guessed.items() if label is not None}
    counts = Counter(zip(names, predicted, strict=True))

    unknown = [name for name in guessed if name not in mapping and name not in _NO_LABEL]
    # In a file labelled -1 and 1, -1 is a class and not a missing label.
    if names.count("-1") >= 5 and "-1" not in mapping and 0 < len(mapping) == len(labels) - 1:
        unknown.append("-1")
    if unknown:
        best = _best_mapping([*mapping, *unknown], labels, counts)
        hint = f"The model's answers fit {_flag(best)}: give that if it is right." if best else ""
        raise unknown_label(unknown[0], examples[names.index(unknown[0])].place, labels, hint)

    doubts = []
    best = _best_mapping(list(mapping), labels, counts)
    if best and not label_map:
        total = sum(name in mapping for name in names)
        right_as_read = sum(counts[pair] for pair in mapping.items())
        right_at_best = sum(counts[pair] for pair in best.items())
        # Far better: 15 points, and beyond what picking the best of many mappings gives by chance.
        if right_at_best - right_as_read > max(0.15 * total, 3 * math.sqrt(total)):
            doubts.append(
                f"The model gets {right_as_read / total:.0%} of the file's labels as they stand, "
                f"and {right_at_best / total:.0%} with {_flag(best)}. Give that if it is right, "
                f"or {_flag(mapping)} to keep them."
            )
    return Truths([mapping.get(name) for name in names], doubts)


def _single_labels(examples: Sequence[Example], labels: Sequence[str]) -> list[str]:
    """Read each row's one label, which a labelling tool may put in a list or write one-hot."""
    rows = [_items(example.label, labels) for example in examples]
    one_hot = ["0"] * (len(labels) - 1) + ["1"]
    if all(sorted(row) == one_hot for row in rows if row):
        return [normalise(labels[row.index("1")]) if row else "" for row in rows]
    for example, row in zip(examples, rows, strict=True):
        if len(set(row)) > 1:
            raise InputError(
                f"There are {len(row)} labels on {example.place}, and the model gives one. "
                "Keep one a row, or give --label-column for another column."
            )
    return [row[0] if row else "" for row in rows]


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
    name = normalise(label)
    return name if _WHOLE_NUMBER.fullmatch(name) else plain_name(name).rstrip(".")


def _abbreviates(one: str, other: str) -> bool:
    """Say whether one is short for the other, as `pos` is for `positive`."""
    short, long = sorted((one, other), key=len)
    return len(short) >= 3 and long.isalpha() and long.startswith(short) and short != "not"


def _flag(mapping: Mapping[str, str]) -> str:
    pairs = ",".join(f"{name}={label}" for name, label in sorted(mapping.items()))
    return f"--label-map='{pairs}'"


def _listed(labels: Sequence[str]) -> str:
    shown = ", ".join(labels[:12])
    return f"{shown}, …" if len(labels) > 12 else shown
