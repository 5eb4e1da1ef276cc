"""AddAny and AddCommon (Jia and Liang, 2017): a search for ten words that mislead a reader."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

LENGTH = 10
_COMMON_TRIED = 20
_STARTS = 24
_EPOCHS_BEFORE_RESTART = 3
_MOST_EPOCHS = 200
_ASKED_AT_ONCE = 12


@dataclass(frozen=True)
class Reply:
    f1: float
    """Of the best answer."""
    expected_f1: float
    """Over the best few. The same as `f1` for an API that gives one answer."""


@dataclass(frozen=True)
class Result:
    text: str
    queries: int


Ask = Callable[[Sequence[str]], Sequence[Reply]]
"""The model's replies when each of these texts is added to the passage."""


def search(
    ask: Ask, common: Sequence[str], question: Sequence[str], budget: int, rng: random.Random
) -> Result:
    """Stops at F1 0, or at the budget. With no `question` words, it is AddCommon."""
    seen: dict[str, Reply] = {}
    for candidates in _rounds(seen, common, question, rng):
        texts = [text for text in dict.fromkeys(candidates) if text not in seen]
        for start in range(0, len(texts), _ASKED_AT_ONCE):
            batch = texts[start : start + _ASKED_AT_ONCE][: budget - len(seen)]
            seen.update(zip(batch, ask(batch), strict=True))
            if len(seen) == budget or any(seen[text].f1 == 0 for text in batch):
                return _best(seen)
    return _best(seen)


def _rounds(
    seen: dict[str, Reply], common: Sequence[str], question: Sequence[str], rng: random.Random
) -> Iterator[list[str]]:
    """Sets of texts to try. The caller puts their replies in `seen` before it takes the next."""
    best = ""
    for epoch in range(_MOST_EPOCHS):
        if epoch % _EPOCHS_BEFORE_RESTART == 0:
            starts = [_start(common, question, rng) for _ in range(_STARTS)]
            yield starts
            best = min(starts, key=lambda text: seen[text].expected_f1)
        for place in rng.sample(range(LENGTH), LENGTH):
            words, options = best.split(), [*rng.sample(common, _COMMON_TRIED), *question]
            texts = [" ".join([*words[:place], word, *words[place + 1 :]]) for word in options]
            yield texts
            # A tie moves on, or an API with one answer would leave the search where it began.
            best = min([*rng.sample(texts, len(texts)), best], key=lambda t: seen[t].expected_f1)


def _start(common: Sequence[str], question: Sequence[str], rng: random.Random) -> str:
    """Common words around a stretch of the question, which saves the paper's first epoch."""
    words = rng.choices(common, k=LENGTH)
    size = min(len(question), rng.randint(4, LENGTH - 1))
    source, place = rng.randint(0, len(question) - size), rng.randint(0, LENGTH - size)
    words[place : place + size] = question[source : source + size]
    return " ".join(words)


def _best(seen: dict[str, Reply]) -> Result:
    return Result(min(seen, key=lambda text: (seen[text].f1, seen[text].expected_f1)), len(seen))
