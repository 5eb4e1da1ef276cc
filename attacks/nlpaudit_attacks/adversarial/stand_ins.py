"""These rules say which English word may replace another, so that a text keeps its right label.

Nearness of embeddings is not enough, because embeddings put opposites close together. A model that
answers differently for "good" and "bad" has not been fooled.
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
_NEGATING_PREFIXES = ("un", "in", "im", "dis", "non")


def is_swappable(word: str) -> bool:
    """Say whether a word may take part in a swap.

    Function words may not: another in their place breaks the sentence or reverses its meaning.
    """
    word = word.lower()
    if len(word) <= 1:
        return False
    return word not in english.FUNCTION_WORDS and word not in _NEGATIONS_AND_DEGREES


def may_replace(old_word: str, new_word: str) -> bool:
    """Say whether two different words share a grammatical form and a tone, and are no opposites."""
    old_word = old_word.lower()
    new_word = new_word.lower()
    if old_word == new_word or _are_opposites(old_word, new_word):
        return False
    old_tags = english.tags(old_word)
    new_tags = english.tags(new_word)
    # Two words that the lexicon lacks have no tags, and count as alike.
    if old_tags != new_tags and old_tags.isdisjoint(new_tags):
        return False
    return _is_favourable(old_word) == _is_favourable(new_word)


def _are_opposites(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    if any(longer == prefix + shorter for prefix in _NEGATING_PREFIXES):
        return True
    return opposite(first) == second or opposite(second) == first


def _is_favourable(word: str) -> bool | None:
    """Say whether VADER rates the word, or else its lemma, as favourable. None means neutral."""
    ratings = _ratings()
    for form in (word, *english.parts_of_speech(word).values()):
        if form in ratings:
            return ratings[form] > 0
    return None


@cache
def _ratings() -> dict[str, float]:
    return dict(SentimentIntensityAnalyzer().lexicon)
