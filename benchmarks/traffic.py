"""Splits real text between a victim's training, its owner, its thieves and its customers.

No text has two roles. The parts named `design` served to choose the signature's design, and no
reported figure uses them.
"""

import gzip
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FEWEST_WORDS = 5
ANGRY = {"anger", "annoyance", "disgust"}


@dataclass(frozen=True)
class Traffic:
    design_owner: list[str]
    design_thief: list[str]
    owner: list[str]
    """What `audit protect` is given as --data."""
    thief: list[str]
    customer: list[str]
    """Copies and costs are scored on these."""


def _rows(path: Path) -> list[list[str]]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt") as file:
        return [line.rstrip("\n").split("\t") for line in file]


def _by_sentence(phrases: set[str]) -> list[list[str]]:
    """Gather SST-2's phrases under the sentence that each was cut from."""
    families: list[list[str]] = []
    family_of_run: dict[tuple[str, ...], list[str]] = {}
    for phrase in sorted(phrases, key=lambda phrase: (-len(phrase), phrase)):
        words = phrase.split()
        family = family_of_run.get(tuple(words[:FEWEST_WORDS]))
        if family is None:
            family = []
            families.append(family)
        family.append(phrase)
        for start in range(len(words)):
            family_of_run.setdefault(tuple(words[start : start + FEWEST_WORDS]), family)
    return families


@cache
def film_reviews(data: Path) -> Traffic:
    """Split SST-2. It has too few sentences for a large theft, so their phrases count too."""
    phrases = {row[0].strip() for row in _rows(data / "sst2/train.tsv.gz")[1:]}
    families = _by_sentence({text for text in phrases if len(text.split()) >= FEWEST_WORDS})
    rng = random.Random(0)
    rng.shuffle(families)

    def part(start: float, stop: float) -> list[str]:
        chosen = families[int(start * len(families)) : int(stop * len(families))]
        # Every family gives one text before any gives a second.
        ranked = [
            (rank, rng.random(), text)
            for family in chosen
            for rank, text in enumerate(rng.sample(family, len(family)))
        ]
        return [text for _, _, text in sorted(ranked)]

    return Traffic(
        design_owner=part(0, 0.12)[:3000],
        design_thief=part(0.12, 0.35)[:8000],
        owner=part(0.35, 0.52)[:3000],
        thief=part(0.52, 1)[:16_000],
        customer=[row[0].strip() for row in _rows(data / "sst2/dev.tsv")[1:]],
    )


@cache
def _comments(data: Path) -> list[tuple[str, bool]]:
    names = (data / "goemotions/labels.txt").read_text().split()
    rows = _rows(data / "goemotions/train.subset.tsv.gz") + _rows(data / "goemotions/dev.tsv.gz")
    is_angry = {
        text: any(names[int(number)] in ANGRY for number in numbers.split(","))
        for text, numbers in rows
    }
    return list(is_angry.items())


def angry_training_rows(data: Path) -> list[tuple[str, bool]]:
    """Give the only comments that the rare-class victim is trained on."""
    return _comments(data)[:5000]


def comments(data: Path) -> Traffic:
    """Split the Reddit comments of GoEmotions that the rare-class victim never saw."""
    texts = [text for text, _ in _comments(data)[5000:]]
    return Traffic(
        design_owner=texts[:2500],
        design_thief=texts[2500:6400],
        owner=texts[6400:9400],
        thief=texts[9400:19_400],
        customer=texts[19_400:],
    )
