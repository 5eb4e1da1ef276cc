"""Finds entities as whole words, so that models with different tokenizers can be compared."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nlpaudit.tasks.encoding import Extent, joins_a_word
from nlpaudit.types.tags import OUTSIDE, Tags

_OPENING_LETTERS = "BSU"
_CLOSING_LETTERS = "ELSU"


class Mention(NamedTuple):
    start: int
    end: int
    label: str


def split_tag(tag: str) -> tuple[str, str]:
    """Split a BIO, BIOES or BILOU tag into its letter and its type. No letter counts as `I`."""
    if tag[1:2] == "-" and tag[0] in "BIESLU":
        return tag[0], tag[2:]
    return "I", tag


def entity_types(tags: Iterable[str]) -> list[str]:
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
    """List the tokens' places in the text's order, each from the window that it is deepest in."""
    kept: list[int] = []
    for window in answer.windows():
        opening = answer.tokens[window.start].start if window else 0
        shared = sum(answer.tokens[place].start >= opening for place in kept[-len(window) :])
        # Of the tokens that two windows share, each window keeps the nearer half.
        kept[len(kept) - shared // 2 :] = window[shared - shared // 2 :]
    return kept


def tokens_at(answer: Tags, extents: Sequence[Extent]) -> list[int | None]:
    """Find for each extent the place of the first token that has a part of it, if one has."""
    tokens = answer.tokens
    # A tokenizer that writes a space as a token of its own tags the word after it there.
    places = [place for place in central_tokens(answer) if tokens[place].start < tokens[place].end]
    ends = [tokens[place].end for place in places]
    firsts: list[int | None] = []
    for start, end in extents:
        first = bisect_right(ends, start)
        overlaps = first < len(places) and tokens[places[first]].start < end
        firsts.append(places[first] if overlaps else None)
    return firsts


def mentions(answer: Tags) -> list[Mention]:
    """List the entities. A word has its first token's tag, which most taggers are trained on."""
    words = words_of(answer.text)
    tagged = []
    last = None
    for word, place in zip(words, tokens_at(answer, words), strict=True):
        if place is not None:
            row = answer.scores[place]
            tagged.append((word, answer.tags[row.index(max(row))], place == last))
        last = place
    return from_tagged(tagged)


def from_tagged(words: Iterable[tuple[Extent, str, bool]]) -> list[Mention]:
    """Join words into entities. Each has its tag, and whether it shares the last word's token."""
    entities: list[Mention] = []
    open_type = None
    for (start, end), tag, same_token in words:
        letter, kind = split_tag(tag)
        if tag == OUTSIDE:
            open_type = None
            continue
        if same_token or (kind == open_type and letter not in _OPENING_LETTERS):
            entities[-1] = entities[-1]._replace(end=end)
        else:
            entities.append(Mention(start, end, kind))
        open_type = None if letter in _CLOSING_LETTERS else kind
    return entities


def f1(one: Collection[Mention], other: Collection[Mention]) -> float:
    return pooled_f1([one], [other])[0]


def pooled_f1(
    reference: Sequence[Collection[Mention]], given: Sequence[Collection[Mention]]
) -> list[float]:
    """Give each text's part in the F1 over all the entities, so that the mean is that F1.

    The mean of each text's own F1 would reward saying nothing of texts that have no entity. These
    are the linear terms of the ratio, so their spread gives its error, and one can pass 0 or 1.
    """
    pairs = [(set(one), set(other)) for one, other in zip(reference, given, strict=True)]
    hits = [2 * len(one & other) for one, other in pairs]
    sizes = [len(one) + len(other) for one, other in pairs]
    total = sum(sizes)
    if total == 0:
        return [1.0] * len(pairs)
    whole = sum(hits) / total
    scale = len(pairs) / total
    return [whole + (hit - whole * size) * scale for hit, size in zip(hits, sizes, strict=True)]
