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
    """`1`, `1.0` and ` 1 ` are one label, and so are `Positive` and `POSITIVE`."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    text = unicodedata.normalize("NFKC", str(cell)).strip().casefold().removeprefix("__label__")
    number = _WHOLE_NUMBER.fullmatch(text)
    return str(int(number[1])) if number else text


def guess(name: str, labels: Sequence[str]) -> str | None:
    """The model's label that a normalised cell stands for, if it is plain which."""
    by_name = {_key(label): label for label in labels}
    if _key(name) in by_name:
        return by_name[_key(name)]
    if name.isdecimal():
        # "5" is the label "5 stars", and not the label in position 5.
        numbered = [(re.match(r"\d*", label.strip()), label) for label in labels]
        if all(match and match[0] for match, _ in numbered):
            return next((label for match, label in numbered if match and match[0] == name), None)
        return labels[int(name)] if int(name) < len(labels) else None
    for synonyms in _SYNONYMS:
        if name in synonyms and (same := [by_name[word] for word in synonyms if word in by_name]):
            return same[0]
    if name in ("true", "false", "yes", "no") and len(labels) == 2:
        return labels[name in ("true", "yes")]
    short = [label for key, label in by_name.items() if _abbreviates(_key(name), key)]
    return short[0] if len(short) == 1 else None


def explicit(label_map: Mapping[str, str], labels: Sequence[str]) -> dict[str, str]:
    mapping = {}
    for theirs, ours in label_map.items():
        label = guess(normalise(ours), labels)
        if label is None:
            raise InputError(
                f"--label-map names {ours!r}, which the model does not have. Write "
                f"FILE_LABEL=MODEL_LABEL, with one of: {_listed(labels)}."
            )
        mapping[normalise(theirs)] = label
    return mapping


def unknown_label(name: str, place: str, labels: Sequence[str], hint: str = "") -> InputError:
    return InputError(
        f"The label {name[:40]!r} on {place} is not one of the model's ({_listed(labels)}). "
        + (hint or "Give --label-map FILE_LABEL=MODEL_LABEL, or --label-column for another column.")
    )


def match(
    examples: Sequence[Example],
    predicted: Sequence[str],
    labels: Sequence[str],
    label_map: Mapping[str, str],
) -> Truths:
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
        now, then = (sum(counts[pair] for pair in m.items()) for m in (mapping, best))
        # Far better: 15 points, and beyond what picking the best of many mappings gives by chance.
        if then - now > max(0.15 * total, 3 * math.sqrt(total)):
            doubts.append(
                f"The model gets {now / total:.0%} of the file's labels as they stand, and "
                f"{then / total:.0%} with {_flag(best)}. Give that if it is right, or "
                f"{_flag(mapping)} to keep them."
            )
    return Truths([mapping.get(name) for name in names], doubts)


def _single_labels(examples: Sequence[Example], labels: Sequence[str]) -> list[str]:
    """Labelling tools put even one label in a list, and some training code writes it one-hot."""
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
    """A list may have been saved into a CSV cell. `[NEG]` can also be a label's own name."""
    listed = isinstance(cell, str) and cell.startswith("[") and cell.endswith("]")
    if listed and not guess(normalise(cell), labels):
        cell = ["".join(parts) for parts in _LIST_ITEM.findall(cell[1:-1])]
    return list(filter(None, map(normalise, cell if isinstance(cell, list) else [cell])))


def _best_mapping(
    names: Sequence[str], labels: Sequence[str], counts: Counter[tuple[str, str]]
) -> dict[str, str] | None:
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
    """`pos` and `positive`, but not `label1` and `label10`."""
    short, long = sorted((one, other), key=len)
    return len(short) >= 3 and long.isalpha() and long.startswith(short) and short != "not"


def _flag(mapping: Mapping[str, str]) -> str:
    pairs = ",".join(f"{name}={label}" for name, label in sorted(mapping.items()))
    return f"--label-map='{pairs}'"


def _listed(labels: Sequence[str]) -> str:
    return ", ".join(labels[:12]) + (", …" if len(labels) > 12 else "")
