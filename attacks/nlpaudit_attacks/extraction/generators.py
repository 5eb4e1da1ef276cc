"""The query generators of the paper's appendix A.3, and their variants (tables 11 and 12).

Each generator is an endless stream that depends only on its arguments, so a smaller budget
is a prefix of a larger one.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nlpaudit_attacks.extraction.corpus import UNKNOWN, Corpus
from nlpaudit_attacks.spacing import joined, words_of

SQUAD_STARTERS = (
    *("A", "According", "After", "Along", "At", "By", "During", "For", "From", "How", "In"),
    *("On", "The", "To", "What", "What's", "When", "Where", "Which", "Who", "Whose", "Why"),
)
_STOPS = (".", "!", "?")
BOOLQ_STARTERS = ("is", "can", "does", "are", "do", "did", "was", "has", "will", "the", "have")


@dataclass(frozen=True)
class Recipe:
    """How queries are made. The defaults of each source are the paper's."""

    source: Literal["wiki", "random"]
    sampling: Literal["uniform", "unigram"] | None = None
    """How RANDOM draws words. The paper: uniform for sentences, unigram for paragraphs."""
    rare: Literal["replace", "keep"] = "replace"
    """What WIKI does with a sentence's words outside the top 10,000."""
    hypothesis: Literal["edited", "shuffled", "independent"] = "edited"
    replace: int = 3
    """How many words of the premise an edited hypothesis replaces."""
    starters: bool = True
    """Whether a question gets its starter word and its question mark."""


def sentences(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[str]:
    top = set(corpus.top_words)
    for sentence in deal(corpus.sentences, rng):
        words = words_of(sentence)
        if recipe.source == "wiki":
            words = [
                rng.choice(corpus.top_words)
                if UNKNOWN in word or (recipe.rare == "replace" and word not in top)
                else word
                for word in words
            ]
        elif recipe.sampling == "unigram":
            words = _unigrams(corpus, len(words), rng)
        else:
            words = rng.choices(corpus.top_words, k=len(words))
        yield joined(words)


def pairs(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Premises with hypotheses."""
    stream = sentences(corpus, recipe, rng)
    for premise in stream:
        words = words_of(premise)
        if recipe.hypothesis == "independent":
            words = words_of(next(stream))
        elif recipe.hypothesis == "shuffled":
            rng.shuffle(words)
        else:
            for _ in range(recipe.replace):
                words[rng.randrange(len(words))] = rng.choice(corpus.top_words)
        yield premise, joined(words)


def paragraphs(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[str]:
    rare = corpus.words[len(corpus.words) // 2 :]
    for paragraph in deal(corpus.paragraphs, rng):
        words = words_of(paragraph)
        if recipe.source == "wiki":
            words = [w.replace(UNKNOWN, rng.choice(rare)) if UNKNOWN in w else w for w in words]
        elif recipe.sampling == "uniform":
            words = rng.choices(corpus.words, k=len(words))
        else:
            words = _unigrams(corpus, len(words), rng)
        yield joined(words)


def span_question(paragraph: str, recipe: Recipe, rng: random.Random) -> str:
    body = _question_body(paragraph, rng)
    return f"{rng.choice(SQUAD_STARTERS)} {body}?" if recipe.starters else body


def yes_no_question(paragraph: str, recipe: Recipe, rng: random.Random) -> str:
    # Lower case like BoolQ's own questions, as in the paper's table 13.
    body = _question_body(paragraph, rng).lower()
    return f"{rng.choice(BOOLQ_STARTERS)} {body}" if recipe.starters else body


def splices(texts: Sequence[str], rng: random.Random) -> Iterator[str]:
    """The start of one text joined to the end of another: more in-domain text from a little."""
    while True:
        head, tail = words_of(rng.choice(texts)), words_of(rng.choice(texts))
        yield joined(head[: rng.randint(1, len(head))] + tail[rng.randrange(len(tail)) :])


def shuffled(text: str, rng: random.Random, keep_last: bool = False) -> str:
    """SHUFFLE (section 6.1): a real text's words in a random order."""
    words = words_of(text)
    moved = words[:-1] if keep_last else words
    return joined([*rng.sample(moved, len(moved)), *words[len(moved) :]])


def restyled(text: str, like: str) -> str:
    """In lower case if `like` is, and ending with a stop only if `like` does."""
    text, ending = text.lower() if like.islower() else text, like.rstrip()[-1:]
    if ending not in _STOPS:
        return text.rstrip(" .!?") or text
    return text if text.endswith(_STOPS) else text + ending


def _question_body(paragraph: str, rng: random.Random) -> str:
    return joined(rng.choices(words_of(paragraph), k=rng.randint(5, 15)))


def _unigrams(corpus: Corpus, length: int, rng: random.Random) -> list[str]:
    return rng.choices(corpus.words, cum_weights=corpus.cumulative_counts, k=length)


def deal(texts: Sequence[str], rng: random.Random) -> Iterator[str]:
    """Texts at random, none twice before all have been used: a thief pays for each."""
    while texts:
        yield from rng.sample(texts, len(texts))
