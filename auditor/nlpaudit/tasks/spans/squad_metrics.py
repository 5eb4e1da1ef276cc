"""This module computes SQuAD's F1 and exact match (Rajpurkar et al., 2016 and 2018)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def words(answer: str) -> list[str]:
    """Split an answer as SQuAD does: in lower case, without punctuation or articles."""
    return _ARTICLE.sub(" ", answer.lower().translate(_NO_PUNCTUATION)).split()


def exact_match(first: str, second: str) -> float:
    return float(words(first) == words(second))


def f1(first: str, second: str) -> float:
    """Return the F1 of two answers' words. An empty answer matches only another empty one."""
    first_counts = Counter(words(first))
    second_counts = Counter(words(second))
    if not first_counts or not second_counts:
        return float(first_counts == second_counts)
    shared_counts = first_counts & second_counts
    return 2 * shared_counts.total() / (first_counts.total() + second_counts.total())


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
