"""These are the query generators of the paper's appendix A.3, and the variants in tables 11 and 12.

The paper has two sources of queries. WIKI takes real text from a public corpus, and RANDOM strings
random words together. Each generator is an endless stream that depends only on its arguments, so
the queries of a smaller budget are the first of those of a larger one.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from nlpaudit_attacks.extraction.corpus import UNKNOWN, Corpus
from nlpaudit_attacks.spacing import joined, words_of

# The first words of questions, and the number of words after them, follow appendix A.3.
SQUAD_STARTERS = (
    *("A", "According", "After", "Along", "At", "By", "During", "For", "From", "How", "In"),
    *("On", "The", "To", "What", "What's", "When", "Where", "Which", "Who", "Whose", "Why"),
)
BOOLQ_STARTERS = ("is", "can", "does", "are", "do", "did", "was", "has", "will", "the", "have")
_FEWEST_QUESTION_WORDS = 5
_MOST_QUESTION_WORDS = 15

_STOPS = (".", "!", "?")


@dataclass(frozen=True)
class Recipe:
    """This says how queries are made. The defaults are the paper's."""

    source: Literal["wiki", "random"]
    sampling: Literal["uniform", "unigram"] | None = None
    """RANDOM draws words in this way. None means uniform for sentences and unigram for passages."""
    rare: Literal["replace", "keep"] = "replace"
    """WIKI does this with the words of a sentence that are not among the 10,000 most frequent."""
    hypothesis: Literal["edited", "shuffled", "independent"] = "edited"
    """This says how the second text of a pair is made from the first."""
    replace: int = 3
    """An edited hypothesis replaces this many words of the premise."""
    starters: bool = True
    """This says whether a question gets its starter word and its question mark."""


def sentences(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[str]:
    """Yield sentences. Those of RANDOM have the lengths of real ones."""
    top_words = set(corpus.top_words)
    for sentence in deal(corpus.sentences, rng):
        words = words_of(sentence)
        if recipe.source == "wiki":
            for position, word in enumerate(words):
                if UNKNOWN in word or (recipe.rare == "replace" and word not in top_words):
                    words[position] = rng.choice(corpus.top_words)
        elif recipe.sampling == "unigram":
            words = _words_by_frequency(corpus, len(words), rng)
        else:
            words = rng.choices(corpus.top_words, k=len(words))
        yield joined(words)


def pairs(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[tuple[str, str]]:
    """Yield premises, each with a hypothesis."""
    stream = sentences(corpus, recipe, rng)
    for premise in stream:
        words = words_of(premise)
        if recipe.hypothesis == "independent":
            words = words_of(next(stream))
        elif recipe.hypothesis == "shuffled":
            rng.shuffle(words)
        else:
            for _ in range(recipe.replace):
                new_word = rng.choice(corpus.top_words)
                words[rng.randrange(len(words))] = new_word
        yield premise, joined(words)


def paragraphs(corpus: Corpus, recipe: Recipe, rng: random.Random) -> Iterator[str]:
    """Yield passages. In those of WIKI, a random rare word fills each gap that `UNKNOWN` marks."""
    rare_words = corpus.words[len(corpus.words) // 2 :]
    for paragraph in deal(corpus.paragraphs, rng):
        words = words_of(paragraph)
        if recipe.source == "wiki":
            for position, word in enumerate(words):
                if UNKNOWN in word:
                    words[position] = word.replace(UNKNOWN, rng.choice(rare_words))
        elif recipe.sampling == "uniform":
            words = rng.choices(corpus.words, k=len(words))
        else:
            words = _words_by_frequency(corpus, len(words), rng)
        yield joined(words)


def span_question(paragraph: str, recipe: Recipe, rng: random.Random) -> str:
    """Make a question in the style of SQuAD from random words of the paragraph."""
    body = _question_body(paragraph, rng)
    if not recipe.starters:
        return body
    return f"{rng.choice(SQUAD_STARTERS)} {body}?"


def yes_no_question(paragraph: str, recipe: Recipe, rng: random.Random) -> str:
    """Make a question in the style of BoolQ, in lower case as in the paper's table 13."""
    body = _question_body(paragraph, rng).lower()
    if not recipe.starters:
        return body
    return f"{rng.choice(BOOLQ_STARTERS)} {body}"


def splices(texts: Sequence[str], rng: random.Random) -> Iterator[str]:
    """Yield the start of one text joined to the end of another, to make many texts from a few."""
    while True:
        first = words_of(rng.choice(texts))
        second = words_of(rng.choice(texts))
        start = first[: rng.randint(1, len(first))]
        end = second[rng.randrange(len(second)) :]
        yield joined(start + end)


def shuffled(text: str, rng: random.Random, keep_last: bool = False) -> str:
    """Put a real text's words in a random order. This is SHUFFLE in the paper's section 6.1."""
    words = words_of(text)
    movable = words[:-1] if keep_last else words
    fixed = words[len(movable) :]
    return joined(rng.sample(movable, len(movable)) + fixed)


def restyled(text: str, like: str) -> str:
    """Put the text in lower case if `like` is, and end it with a stop only if `like` has one."""
    if like.islower():
        text = text.lower()
    ending = like.rstrip()[-1:]
    if ending not in _STOPS:
        return text.rstrip(" .!?") or text
    if text.endswith(_STOPS):
        return text
    return text + ending


def deal(texts: Sequence[str], rng: random.Random) -> Iterator[str]:
    """Yield texts at random without end. A thief pays for each, so all are used before a repeat."""
    while texts:
        yield from rng.sample(texts, len(texts))


def _question_body(paragraph: str, rng: random.Random) -> str:
    length = rng.randint(_FEWEST_QUESTION_WORDS, _MOST_QUESTION_WORDS)
    return joined(rng.choices(words_of(paragraph), k=length))


def _words_by_frequency(corpus: Corpus, length: int, rng: random.Random) -> list[str]:
    return rng.choices(corpus.words, cum_weights=corpus.cumulative_counts, k=length)
