"""This module finds entities as whole words, so that any two taggers can be compared.

Two models may split a text into different tokens, but its words are the same for both.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nlpaudit.tasks.encoding import Extent, joins_a_word
from nlpaudit.types.tags import CLOSING_LETTERS, OPENING_LETTERS, OUTSIDE, Tags, split_tag


class Mention(NamedTuple):
    """A mention is an entity without a score: its characters in the text, and its type."""

    start: int
    end: int
    label: str


def entity_types(tags: Iterable[str]) -> list[str]:
    """List the distinct types that these tags name, such as `PER` for `B-PER` and `I-PER`."""
    return list(dict.fromkeys(split_tag(tag)[1] for tag in tags if tag != OUTSIDE))


def words_of(text: str) -> list[Extent]:
    """Find the runs of letters and digits. A punctuation mark or an ideograph is a word alone."""
    joins = {char: joins_a_word(char) for char in set(text)}
    words: list[Extent] = []
    for place, char in enumerate(text):
        if joins[char] and place > 0 and joins[text[place - 1]]:
            words[-1] = words[-1][0], place + 1
        elif not char.isspace():
            words.append((place, place + 1))
    return words


def central_tokens(answer: Tags) -> list[int]:
    """List indices into `answer.tokens` that cover the text once, in order.

    A token that is in two windows is taken from the one in which it is further from the edge.
    """
    places: list[int] = []
    for window in answer.windows():
        window_start = answer.tokens[window.start].start if window else 0
        recent = places[-len(window) :]
        shared = len([place for place in recent if answer.tokens[place].start >= window_start])
        # Of the tokens that two windows share, each window keeps the nearer half.
        handed_over = shared // 2
        del places[len(places) - handed_over :]
        places += window[shared - handed_over :]
    return places


def tokens_at(answer: Tags, extents: Sequence[Extent]) -> list[int | None]:
    """Return for each extent the index of the first token that overlaps it, or None."""
    tokens = answer.tokens
    # Some tokenizers make a token of a lone space, which covers no characters. It is left out.
    places = [place for place in central_tokens(answer) if tokens[place].start < tokens[place].end]
    ends = [tokens[place].end for place in places]
    firsts: list[int | None] = []
    for start, end in extents:
        first = bisect_right(ends, start)
        overlaps = first < len(places) and tokens[places[first]].start < end
        if overlaps:
            firsts.append(places[first])
        else:
            firsts.append(None)
    return firsts


def mentions(answer: Tags) -> list[Mention]:
    """List the entities. A word has its first token's tag, which most taggers are trained on."""
    words = words_of(answer.text)
    tagged = []
    previous_place = None
    for word, place in zip(words, tokens_at(answer, words), strict=True):
        if place is not None:
            row = answer.scores[place]
            tagged.append((word, answer.tags[row.index(max(row))], place == previous_place))
        previous_place = place
    return from_tagged(tagged)


def from_tagged(words: Iterable[tuple[Extent, str, bool]]) -> list[Mention]:
    """Join tagged words into entities.

    Each item has a word's extent, its tag, and whether it is in the same token as the word before.
    """
    entities: list[Mention] = []
    open_type = None
    for (start, end), tag, same_token in words:
        letter, entity_type = split_tag(tag)
        if tag == OUTSIDE:
            open_type = None
            continue
        if same_token or (entity_type == open_type and letter not in OPENING_LETTERS):
            entities[-1] = entities[-1]._replace(end=end)
        else:
            entities.append(Mention(start, end, entity_type))
        open_type = None if letter in CLOSING_LETTERS else entity_type
    return entities


def f1(first: Collection[Mention], second: Collection[Mention]) -> float:
    return pooled_f1([first], [second])[0]


def pooled_f1(
    reference: Sequence[Collection[Mention]], predicted: Sequence[Collection[Mention]]
) -> list[float]:
    """Return a number for each text, such that their mean is the F1 over all the entities.

    The mean of each text's own F1 would reward a model for finding nothing in texts that have no
    entity. The pooled F1 is a ratio of two sums, and these numbers are the terms of its linear
    approximation (the delta method). So their spread gives its standard error, and a single one may
    be below 0 or above 1.
    """
    pairs = [
        (set(expected), set(actual)) for expected, actual in zip(reference, predicted, strict=True)
    ]
    hits = [2 * len(expected & actual) for expected, actual in pairs]
    sizes = [len(expected) + len(actual) for expected, actual in pairs]
    total = sum(sizes)
    if total == 0:
        return [1.0] * len(pairs)
    overall_f1 = sum(hits) / total
    scale = len(pairs) / total
    return [
        overall_f1 + (hit - overall_f1 * size) * scale
        for hit, size in zip(hits, sizes, strict=True)
    ]
