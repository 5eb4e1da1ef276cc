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
    one_counts = Counter(words(one))
    other_counts = Counter(words(other))
    if not one_counts or not other_counts:
        return float(one_counts == other_counts)
    return 2 * (one_counts & other_counts).total() / (one_counts.total() + other_counts.total())


def contains_any(text: str, answers: Sequence[str]) -> bool:
    """Say whether an answer's words stand in the text, as the metric reads them or as written."""
    for split in (words, _words_as_written):
        spaced_text = f" {' '.join(split(text))} "
        for answer_words in map(split, answers):
            if answer_words and f" {' '.join(answer_words)} " in spaced_text:
                return True
    return False


def _words_as_written(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())
