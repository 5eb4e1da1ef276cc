"""Entities as whole words, which can be compared between models with different tokenizers."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from nlpaudit.tasks.encoding import Extent, joins_a_word
from nlpaudit.types.tags import OUTSIDE, Tags

_OPENS, _CLOSES = "BSU", "ELSU"


class Mention(NamedTuple):
    start: int
    end: int
    label: str


def split_tag(tag: str) -> tuple[str, str]:
    """Its letter and its type, in the BIO, BIOES or BILOU scheme. With no letter it is an `I`."""
    return (tag[0], tag[2:]) if tag[1:2] == "-" and tag[0] in "BIESLU" else ("I", tag)


def entity_types(tags: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(split_tag(tag)[1] for tag in tags if tag != OUTSIDE))


def words_of(text: str) -> list[Extent]:
    """Runs of letters and digits. A punctuation mark or an ideograph is a word by itself."""
    joins = {char: joins_a_word(char) for char in set(text)}
    words: list[Extent] = []
    for place, char in enumerate(text):
        if joins[char] and place and joins[text[place - 1]]:
            words[-1] = words[-1][0], place + 1
        elif not char.isspace():
            words.append((place, place + 1))
    return words


def central_tokens(answer: Tags) -> list[int]:
    """The places of its tokens in the text's order, each from the window that it is deepest in."""
    kept: list[int] = []
    for window in answer.windows():
        opening = answer.tokens[window.start].start if window else 0
        shared = sum(answer.tokens[place].start >= opening for place in kept[-len(window) :])
        kept[len(kept) - shared // 2 :] = window[shared - shared // 2 :]
    return kept


def tokens_at(answer: Tags, extents: Sequence[Extent]) -> list[int | None]:
    """For each extent, the place of the first token that has a part of it."""
    tokens = answer.tokens
    # A tokenizer that writes a space as a token of its own tags the word after it there.
    places = [p for p in central_tokens(answer) if tokens[p].start < tokens[p].end]
    ends = [tokens[place].end for place in places]
    firsts = (bisect_right(ends, start) for start, _ in extents)
    return [
        places[first] if first < len(places) and tokens[places[first]].start < end else None
        for first, (_, end) in zip(firsts, extents, strict=True)
    ]


def mentions(answer: Tags) -> list[Mention]:
    """A word has the tag of its first token, which is the one that most taggers are trained on."""
    words, tagged = words_of(answer.text), []
    last = None
    for word, place in zip(words, tokens_at(answer, words), strict=True):
        if place is not None:
            row = answer.scores[place]
            tagged.append((word, answer.tags[row.index(max(row))], place == last))
        last = place
    return from_tagged(tagged)


def from_tagged(words: Iterable[tuple[Extent, str, bool]]) -> list[Mention]:
    """Each word comes with its tag, and with whether that is the same token's as the last."""
    found: list[Mention] = []
    going = None
    for (start, end), tag, same_token in words:
        letter, kind = split_tag(tag)
        if tag == OUTSIDE:
            going = None
            continue
        if same_token or (kind == going and letter not in _OPENS):
            found[-1] = found[-1]._replace(end=end)
        else:
            found.append(Mention(start, end, kind))
        going = None if letter in _CLOSES else kind
    return found


def f1(one: Collection[Mention], other: Collection[Mention]) -> float:
    return pooled_f1([one], [other])[0]


def pooled_f1(
    reference: Sequence[Collection[Mention]], found: Sequence[Collection[Mention]]
) -> list[float]:
    """Each text's part in the F1 over all the entities, so that the mean is that F1.

    The mean of each text's own F1 would reward saying nothing of texts that have no entity. These
    are the linear terms of the ratio, so their spread gives its error, and one can pass 0 or 1.
    """
    pairs = [(set(one), set(other)) for one, other in zip(reference, found, strict=True)]
    hits = [2 * len(one & other) for one, other in pairs]
    sizes = [len(one) + len(other) for one, other in pairs]
    if not (total := sum(sizes)):
        return [1.0] * len(pairs)
    whole, scale = sum(hits) / total, len(pairs) / total
    return [whole + (hit - whole * size) * scale for hit, size in zip(hits, sizes, strict=True)]
