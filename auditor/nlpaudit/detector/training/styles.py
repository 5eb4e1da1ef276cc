"""This module rewrites text in the ways that people type, so that no habit looks suspect.

Real and synthetic training queries both get these styles, so the detector learns nothing from them.
The chances here are judgements, and no measurement of real posts. Each is meant to make its habit
common in training while most queries stay as they were.
"""

import random
import string
from collections.abc import Iterable, Sequence

from nlpaudit.types import Query
from nlpaudit_attacks.extraction.generators import restyled

_EMOJI = (*"😂😭😍🔥🙏👍🙄😡🎉💀✨😊❤", ":)", ":(", ":D", "<3", "xx")
_ASIDES = ("lol", "lmao", "omg", "smh", "tbh", "imo", "haha", "wtf", "fr", "ugh", "rn", "btw")
_SHORT_FORMS = {
    "you": "u",
    "your": "ur",
    "are": "r",
    "and": "&",
    "with": "w/",
    "to": "2",
    "for": "4",
    "please": "pls",
    "because": "cuz",
    "people": "ppl",
    "thanks": "thx",
    "about": "abt",
}
_REDACTED = ("[NAME]", "[REDACTED]", "<PERSON>", "[EMAIL]", "[URL]", "{name}", "XXXX", "***")
_NAMES = ("Sam", "Maria", "Jordan", "Chen", "Priya", "Mike", "Davis", "Omar", "Kelly", "Lee")
_PRONOUNS = {"he", "she", "him", "they", "them", "it", "this", "that", "someone", "everyone"}
_LINK_HOSTS = ("https://t.co", "http://bit.ly", "www.example.com")

_UNCHANGED = "As is."
_STYLES = (_UNCHANGED, _UNCHANGED, _UNCHANGED, "No stop", "neither")
"""Each is an example of the casing and the ending that a text is given."""
_LIKE_REAL_SHARE = 0.5
_POSTED_SHARE = 0.2


def like_real(queries: Iterable[Query], real: Sequence[Query], rng: random.Random) -> list[Query]:
    """Give some queries a real query's casing and ending, so that neither marks them as synthetic.

    Some also become social posts.
    """
    styled = []
    for query in queries:
        result = query
        if rng.random() < _LIKE_REAL_SHARE:
            example = rng.choice(real)
            result = Query(*map(restyled, query.texts, example.texts))
        if rng.random() < _POSTED_SHARE:
            result = posted(result, rng)
        styled.append(result)
    return styled


def in_any_style(queries: Iterable[Query], rng: random.Random) -> list[Query]:
    """Leave the capital or the full stop out of some queries, as honest people do."""
    styled = []
    for query in queries:
        style = rng.choice(_STYLES)
        if style == _UNCHANGED:
            styled.append(query)
        else:
            texts = [restyled(text, style) for text in query.texts]
            styled.append(Query(*texts))
    return styled


def posted(query: Query, rng: random.Random) -> Query:
    """Rewrite a query as a social post, with some mentions, hashtags, links, emoji and slang."""
    words = query.text.split()
    long_words = [word for word in words if word.isalpha() and len(word) > 3] or ["news"]
    body = _post_body(words, long_words, rng)

    mentions = []
    for _ in range(_none_or_a_few(0.45, rng)):
        name = _made_up_name(long_words, rng)
        suffix = rng.choice(["", "_", rng.randrange(100)])
        mentions.append(f"@{name}{suffix}")
    ending = _post_ending(long_words, rng)

    opening = mentions
    if mentions and rng.random() < 0.25:
        opening = ["RT", f"{mentions[0]}:"]
    return Query(" ".join([*opening, *body, *ending]), query.pair)


def _post_body(words: list[str], long_words: Sequence[str], rng: random.Random) -> list[str]:
    """Perhaps replace pronouns with names, shorten common words, and turn words into hashtags."""
    body = list(words)
    if rng.random() < 0.5:
        # Logs often have names masked.
        names = rng.choice([_REDACTED, _NAMES])
        for place, word in enumerate(body):
            if word.lower() in _PRONOUNS:
                body[place] = rng.choice(names)
    if rng.random() < 0.3:
        body = [_SHORT_FORMS.get(word, word).replace("'", "") for word in body]
    if rng.random() < 0.3:
        for place, word in enumerate(body):
            if word in long_words and rng.random() < 0.25:
                body[place] = f"#{word}"
    return body


def _post_ending(long_words: Sequence[str], rng: random.Random) -> list[str]:
    """Draw what may follow a post's text: one aside, some emoji and hashtags, and a link."""
    asides = [rng.choice(_ASIDES) for _ in range(_none_or_a_few(0.25, rng))]
    emoji = [rng.choice(_EMOJI) for _ in range(_none_or_a_few(0.35, rng))]
    hashtags = [f"#{_made_up_name(long_words, rng)}" for _ in range(_none_or_a_few(0.45, rng))]
    ending = [*asides[:1], *emoji, *hashtags]
    if rng.random() < 0.35:
        path = "".join(rng.choices(string.ascii_letters + string.digits, k=10))
        ending.append(f"{rng.choice(_LINK_HOSTS)}/{path}")
    return ending


def _made_up_name(words: Sequence[str], rng: random.Random) -> str:
    """Join up to three words into a name such as "GreatFilm"."""
    count = rng.randint(1, 3)
    return "".join(rng.choice(words).title() for _ in range(count))


def _none_or_a_few(chance: float, rng: random.Random) -> int:
    """Return a number from 1 to 3 with this chance, and otherwise 0."""
    if rng.random() < chance:
        return rng.randint(1, 3)
    return 0
