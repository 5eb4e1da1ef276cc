"""AddAny and AddCommon (Jia and Liang, 2017) search for ten words that mislead a QA model.

The words are added to the passage, and need not be grammatical. In each epoch the search visits the
ten positions in a random order. At each, it tries some common words and the question's words, and
keeps the one that lowers the model's expected F1 most. AddCommon leaves out the question's words.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

# These three follow the paper, which also adds fresh sequences after the third epoch.
LENGTH = 10
_COMMON_WORDS_TRIED = 20
_EPOCHS_BEFORE_RESTART = 3

# These two are judgements. More starts or longer stretches of the question give the search a better
# beginning, but use up queries or leave fewer positions for other words.
_STARTS = 24
_FEWEST_QUESTION_WORDS = 4
_MOST_EPOCHS = 200
"""This ends a search that finds too few new texts to use up its budget."""
_QUERIES_AT_ONCE = 12
"""This is a judgement: larger batches run faster, but waste more queries after a success."""


@dataclass(frozen=True)
class Reply:
    """This says how well the model answered, with one text added to the passage."""

    f1: float
    """This is the F1 of the model's best answer."""
    expected_f1: float
    """This is the mean F1 of the best few answers, weighted by their scores.

    It equals `f1` if the API gives only one answer.
    """


@dataclass(frozen=True)
class Result:
    """This is the most harmful text that a search found, and the number of queries it sent."""

    text: str
    queries: int


Ask = Callable[[Sequence[str]], Sequence[Reply]]
"""Such a function adds each text to the passage, and returns the model's reply for each."""


def search(
    ask: Ask,
    common_words: Sequence[str],
    question_words: Sequence[str],
    budget: int,
    rng: random.Random,
) -> Result:
    """Search until the F1 is 0 or the budget is spent. With no question words, it is AddCommon."""
    replies: dict[str, Reply] = {}
    for candidates in _rounds(replies, common_words, question_words, rng):
        new_texts = [text for text in dict.fromkeys(candidates) if text not in replies]
        for start in range(0, len(new_texts), _QUERIES_AT_ONCE):
            batch_size = min(_QUERIES_AT_ONCE, budget - len(replies))
            batch = new_texts[start : start + batch_size]
            replies.update(zip(batch, ask(batch), strict=True))
            if len(replies) == budget or any(replies[text].f1 == 0 for text in batch):
                return _most_harmful(replies)
    return _most_harmful(replies)


def _rounds(
    replies: dict[str, Reply],
    common_words: Sequence[str],
    question_words: Sequence[str],
    rng: random.Random,
) -> Iterator[list[str]]:
    """Yield lists of texts to try. The caller must add their `replies` before it takes the next."""

    def expected_f1(text: str) -> float:
        return replies[text].expected_f1

    best = ""
    for epoch in range(_MOST_EPOCHS):
        if epoch % _EPOCHS_BEFORE_RESTART == 0:
            starts = [_random_start(common_words, question_words, rng) for _ in range(_STARTS)]
            yield starts
            best = min(starts, key=expected_f1)
        for position in rng.sample(range(LENGTH), LENGTH):
            words = best.split()
            options = [*rng.sample(common_words, _COMMON_WORDS_TRIED), *question_words]
            texts = [
                " ".join([*words[:position], option, *words[position + 1 :]]) for option in options
            ]
            yield texts
            # A tie goes to a random new text. An API that gives one answer makes many ties, and
            # would otherwise leave the search where it began.
            best = min([*rng.sample(texts, len(texts)), best], key=expected_f1)


def _random_start(
    common_words: Sequence[str], question_words: Sequence[str], rng: random.Random
) -> str:
    """Put a stretch of the question among common words, which saves the paper's first epoch."""
    words = rng.choices(common_words, k=LENGTH)
    size = min(len(question_words), rng.randint(_FEWEST_QUESTION_WORDS, LENGTH - 1))
    source = rng.randint(0, len(question_words) - size)
    destination = rng.randint(0, LENGTH - size)
    words[destination : destination + size] = question_words[source : source + size]
    return " ".join(words)


def _most_harmful(replies: dict[str, Reply]) -> Result:
    text = min(replies, key=lambda text: (replies[text].f1, replies[text].expected_f1))
    return Result(text, queries=len(replies))
