"""Which English word may stand in for another, so that a text keeps its right label.

Embeddings put opposites close together. A model that answers those differently is not fooled.
"""

from functools import cache

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from nlpaudit_attacks.adversarial.addsent import english
from nlpaudit_attacks.adversarial.addsent.mutation import opposite

_NEGATIONS_AND_DEGREES = {
    *("never", "nor", "neither", "nothing", "none", "nobody", "nowhere", "cannot", "hardly"),
    *("barely", "scarcely", "rarely", "seldom", "too", "enough", "little", "few", "less", "least"),
    *("more", "most", "only", "yet"),
}
_NEGATING = ("", "un", "in", "im", "dis", "non")


def is_swappable(word: str) -> bool:
    """Words of grammar stay: others in their place break the sentence, or turn it round."""
    word = word.lower()
    return len(word) > 1 and word not in english.CLOSED and word not in _NEGATIONS_AND_DEGREES


def may_replace(one: str, other: str) -> bool:
    one, other = one.lower(), other.lower()
    short, long = sorted((one, other), key=len)
    if long in [prefix + short for prefix in _NEGATING]:
        return False
    if opposite(one) == other or opposite(other) == one:
        return False
    own, theirs = english.tags(one), english.tags(other)
    return (own == theirs or bool(own & theirs)) and _tone(one) == _tone(other)


def _tone(word: str) -> bool | None:
    """Whether VADER's raters found the word, or else its lemma, favourable. None if neutral."""
    forms = word, *english.classes(word).values()
    return next((_ratings()[form] > 0 for form in forms if form in _ratings()), None)


@cache
def _ratings() -> dict[str, float]:
    return dict(SentimentIntensityAnalyzer().lexicon)
