"""This module tells which language texts are in, so that simulated thieves can write it too."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

ENGLISH = "en"
# The sizes are judgements, which trade accuracy for time.
_MAX_TEXTS = 400
_MAX_TEXT_CHARS = 500
_TEXTS_PER_GROUP = 10
"""Texts are judged in groups, as a short text alone is often taken for another language."""
# The thresholds are judgements too. Lower ones would name a language for mixed or unclear text.
_MIN_PROBABILITY = 0.9
_MIN_SHARE_OF_GROUPS = 0.7


def language_of(texts: Sequence[str]) -> str | None:
    """Give the ISO 639 code of the texts' language, or None if no one language prevails."""
    step = 1 + len(texts) // _MAX_TEXTS
    sample = [text[:_MAX_TEXT_CHARS] for text in texts[::step]]
    group_starts = range(0, len(sample), _TEXTS_PER_GROUP)
    votes: Counter[str] = Counter()
    for start in group_starts:
        group = " ".join(sample[start : start + _TEXTS_PER_GROUP])
        language, probability = _identifier().classify(group.encode(errors="replace"))
        if probability >= _MIN_PROBABILITY:
            votes[language] += 1
    for code, count in votes.items():
        if count >= _MIN_SHARE_OF_GROUPS * len(group_starts):
            return code
    return None


@cache
def _identifier() -> Any:
    """Load the language model on first use."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
