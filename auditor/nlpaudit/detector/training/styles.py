"""Rewrites text in the ways that people type, so that no such habit makes a query suspect."""

import random
import string
from collections.abc import Iterable, Sequence

from nlpaudit.types import Query
from nlpaudit_attacks.extraction.generators import restyled

_EMOJI = (*"😂😭😍🔥🙏👍🙄😡🎉💀✨😊❤", ":)", ":(", ":D", "<3", "xx")
_ASIDES = ("lol", "lmao", "omg", "smh", "tbh", "imo", "haha", "wtf", "fr", "ugh", "rn", "btw")
_SHORT = {
    **{"you": "u", "your": "ur", "are": "r", "and": "&", "with": "w/", "to": "2", "for": "4"},
    **{"please": "pls", "because": "cuz", "people": "ppl", "thanks": "thx", "about": "abt"},
}
_REDACTED = ("[NAME]", "[REDACTED]", "<PERSON>", "[EMAIL]", "[URL]", "{name}", "XXXX", "***")
_NAMES = ("Sam", "Maria", "Jordan", "Chen", "Priya", "Mike", "Davis", "Omar", "Kelly", "Lee")
_PEOPLE = {"he", "she", "him", "they", "them", "it", "this", "that", "someone", "everyone"}
_POSTED = 0.2


def like_real(queries: Iterable[Query], real: Sequence[Query], rng: random.Random) -> list[Query]:
    """Half take a real query's casing and ending, so that neither gives the class away."""
    styled = (
        Query(*map(restyled, query.texts, rng.choice(real).texts)) if rng.random() < 0.5 else query
        for query in queries
    )
    return [posted(query, rng) if rng.random() < _POSTED else query for query in styled]


def in_any_style(queries: Iterable[Query], rng: random.Random) -> list[Query]:
    """Honest people leave out capitals and full stops too."""
    styles = ("As is.", "As is.", "As is.", "No stop", "neither")
    return [
        query
        if (style := rng.choice(styles)) == "As is."
        else Query(*(restyled(text, style) for text in query.texts))
        for query in queries
    ]


def posted(query: Query, rng: random.Random) -> Query:
    """With some of a social post's mentions, hashtags, links, emoji, slang and names."""
    words = query.text.split()
    long = [word for word in words if word.isalpha() and len(word) > 3] or ["news"]

    def name() -> str:
        return "".join(rng.choice(long).title() for _ in range(rng.randint(1, 3)))

    def some(chance: float) -> range:
        return range(rng.randint(1, 3) if rng.random() < chance else 0)

    if rng.random() < 0.5:
        # Logs often have names masked.
        names = rng.choice([_REDACTED, _NAMES])
        words = [rng.choice(names) if word.lower() in _PEOPLE else word for word in words]
    if rng.random() < 0.3:
        words = [_SHORT.get(word, word).replace("'", "") for word in words]
    if rng.random() < 0.3:
        words = [f"#{word}" if word in long and rng.random() < 0.25 else word for word in words]
    start = [f"@{name()}{rng.choice(['', '_', rng.randrange(100)])}" for _ in some(0.45)]
    end = [rng.choice(_ASIDES) for _ in some(0.25)][:1] + [rng.choice(_EMOJI) for _ in some(0.35)]
    end += [f"#{name()}" for _ in some(0.45)]
    if rng.random() < 0.35:
        path = "".join(rng.choices(string.ascii_letters + string.digits, k=10))
        end.append(f"{rng.choice(['https://t.co', 'http://bit.ly', 'www.example.com'])}/{path}")
    start = ["RT", f"{start[0]}:"] if start and rng.random() < 0.25 else start
    return Query(" ".join([*start, *words, *end]), query.pair)
