"""SQuAD's F1 and exact match (Rajpurkar et al., 2016 and 2018)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(one: str, other: str) -> float:
    return float(words(one) == words(other))


def f1(one: str, other: str) -> float:
    ours, theirs = Counter(words(one)), Counter(words(other))
    if not ours or not theirs:
        return float(ours == theirs)
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())


def contains_any(text: str, answers: Sequence[str]) -> bool:
    """Whether the words of an answer stand in the text, as the metric reads them or as written."""
    readings = words, lambda part: re.findall(r"\w+", part.lower())
    return any(
        f" {' '.join(read(answer))} " in f" {' '.join(read(text))} "
        for read in readings
        for answer in answers
        if read(answer)
    )
