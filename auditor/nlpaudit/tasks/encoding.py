"""Turns text into the token ids that a model sees. Every command tokenises through here."""

import json
import re
import string
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby

import tokenizers

from nlpaudit.types import Query

# The paper's settings for SQuAD.
WINDOW_TOKENS = 384
OVERLAP_TOKENS = 128
QUESTION_TOKENS = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces, and a Korean word holds
# particles that are no part of an answer.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1100-\u11ff\u1780-\u17ff\u2e80-\ud7af\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U000323af]"
)
_TRIMMING = re.compile(r'"trim_offsets":\s*true')
_LONGEST_WORD = 40
"""A span grows to a whole word of at most so many characters. A longer run is no word."""
_LONG_TEXT = 5000
"""From so many characters, text takes a route that is slower to start and gives the same ids."""

Extent = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """One input row of the model."""

    ids: Sequence[int]
    type_ids: Sequence[int]
    passage: range = range(0)
    """The positions that hold the passage, in a task whose answers point into it."""
    offsets: Sequence[Extent] = ()
    """For each of those positions, its characters in the passage."""
    words: Sequence[Extent] = ()
    """For each of those positions, the characters of the whole word that it is part of."""


def joined_ids(windows: Sequence[Window]) -> list[int]:
    """Join the ids of all a query's windows, which is how the guard knows the query."""
    return [token for window in windows for token in window.ids]


class Tokenizer:
    """A model's tokenizer, with any padding or truncation saved in it replaced by ours."""

    def __init__(
        self,
        definition: str,
        max_tokens: int,
        pad_id: int,
        keep_end: bool = False,
        token_types: bool = True,
    ) -> None:
        """Without `token_types`, every token has the type 0, as for a model that is given none."""
        self.token_types = token_types
        self.max_tokens = max_tokens
        self.keep_end = keep_end
        self.pad_id = pad_id
        # Trimming drops a character for each leading space, even one that the tokenizer added.
        untrimmed = _TRIMMING.sub('"trim_offsets":false', definition)
        self._whole = _opened(untrimmed)
        self._trimming = None if untrimmed == definition else definition

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_long_pieces"}

    def truncated(self, query: Query) -> Window:
        """Cut a query as the library's "longest first" does, but not in quadratic time."""
        if _is_a_long_pair(query):
            return self._assembled(query)
        encoding = self._encoded(query)
        if len(encoding) <= self.max_tokens:
            return Window(encoding.ids, self.types(encoding))
        return self._part(encoding, self._kept(encoding, self.keep_end))

    def length(self, query: Query) -> int:
        """Count a query's tokens, before truncation."""
        if _is_a_long_pair(query):
            special = self._pair_frame.sequence_ids.count(None)
            return special + sum(len(self._long_pieces(text)) for text in query.texts)
        return len(self._encoded(query))

    def _assembled(self, query: Query) -> Window:
        """Cut a pair from each text's own tokens, so that a text in many pairs is read once."""
        frame = self._pair_frame
        owners = frame.sequence_ids
        first, second = (self._long_pieces(text) for text in query.texts)
        texts = _longest_first(first, second, self.max_tokens - owners.count(None), self.keep_end)
        ids: list[int] = []
        type_ids: list[int] = []
        for place, (owner, type_id) in enumerate(zip(owners, self.types(frame), strict=True)):
            if owner is None:
                tokens = [frame.ids[place]]
            elif owner in owners[:place]:
                continue
            else:
                tokens = texts[owner]
            ids += tokens
            type_ids += [type_id] * len(tokens)
        return Window(ids, type_ids)

    @cached_property
    def _pair_frame(self) -> tokenizers.Encoding:
        """This shows where the special tokens and each text stand in a pair."""
        return self._whole.encode("a", "a")

    @cached_property
    def _long_pieces(self) -> Callable[[str], list[int]]:
        whole = self._whole

        @lru_cache(maxsize=4)
        def pieces(text: str) -> list[int]:
            # Only the batch form lets other threads run meanwhile.
            return list(whole.encode_batch([_valid(text)], add_special_tokens=False)[0].ids)

        return pieces

    def whole_words(self, query: Query) -> tuple[Window, dict[int, Extent]]:
        """Cut a query, and give the characters of its last text's one-token words, by position."""
        encoding = self._encoded(query)
        text = query.texts[-1]
        kept = self._kept(encoding, self.keep_end)
        owners = encoding.sequence_ids
        offsets = encoding.offsets
        extents = {}
        for position, index in enumerate(kept):
            if owners[index] != len(query.texts) - 1:
                continue
            start, end = offsets[index]
            start = end - len(text[start:end].lstrip())
            neighbours = text[max(0, start - 1) : start] + text[end : end + 1]
            stands_alone = not re.search(r"[\w'\u2019-]", neighbours)
            if text[start:end].isalpha() and stands_alone:
                extents[position] = start, end
        return self._part(encoding, kept), extents

    def other_end(self, query: Query) -> tuple[Query, Window]:
        """Cut on the side that is not the default, and give what is left as text and as tokens."""
        encoding = self._encoded(query)
        kept = self._kept(encoding, not self.keep_end)
        owners = encoding.sequence_ids
        offsets = encoding.offsets
        texts = []
        for number, text in enumerate(query.texts):
            extents = [offsets[index] for index in kept if owners[index] == number]
            texts.append(text[extents[0][0] : extents[-1][1]] if extents else text)
        return Query(*texts), self._part(encoding, kept)

    def _encoded(self, query: Query) -> tokenizers.Encoding:
        return _encode(self._whole, query)

    def as_saved(self, text: str) -> tokenizers.Encoding:
        """Encode a whole text, with the offsets that the model's own tokenizer gives it."""
        return _encode(self._saved, Query(text))

    @cached_property
    def _saved(self) -> tokenizers.Tokenizer:
        return _opened(self._trimming) if self._trimming else self._whole

    @cached_property
    def decoder(self) -> str | None:
        """The decoder's definition in tokenizer.json."""
        definition = json.loads(self._whole.to_str())["decoder"]
        return None if definition is None else json.dumps(definition)

    @cached_property
    def marks_subwords(self) -> bool:
        return bool(getattr(self._whole.model, "continuing_subword_prefix", None))

    @cached_property
    def unknown_ids(self) -> frozenset[int | None]:
        return frozenset(self._whole.token_to_id(token) for token in ("[UNK]", "<unk>"))

    def types(self, encoding: tokenizers.Encoding) -> list[int]:
        return list(encoding.type_ids) if self.token_types else [0] * len(encoding)

    def _part(self, encoding: tokenizers.Encoding, positions: Sequence[int]) -> Window:
        ids = encoding.ids
        type_ids = self.types(encoding)
        return Window([ids[i] for i in positions], [type_ids[i] for i in positions])

    def _kept(self, encoding: tokenizers.Encoding, keep_end: bool) -> list[int]:
        """List the positions that are left when an encoding is cut to the model's length."""
        owners = encoding.sequence_ids
        special = [place for place, owner in enumerate(owners) if owner is None]
        first = [place for place, owner in enumerate(owners) if owner == 0]
        second = [place for place, owner in enumerate(owners) if owner == 1]
        first, second = _longest_first(first, second, self.max_tokens - len(special), keep_end)
        return sorted(special + first + second)

    def pieces(self, text: str) -> list[int]:
        """Give a text's token ids, without special tokens or truncation."""
        return list(self._whole.encode(_valid(text), add_special_tokens=False).ids)

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Decode the texts between a row's special tokens, which must number one or two."""
        added = self._whole.get_added_tokens_decoder()
        special = {number for number, token in added.items() if token.special} - self.unknown_ids
        runs = groupby(ids, key=lambda token: token in special)
        parts = [list(run) for is_special, run in runs if not is_special]
        if not (0 < len(parts) <= 2 and 0 <= min(ids) <= max(ids) < self.size):
            raise ValueError("these are not this tokenizer's ids")
        return [self._whole.decode(part, skip_special_tokens=False) for part in parts]

    @property
    def size(self) -> int:
        return int(self._whole.get_vocab_size())

    def word(self, token: int) -> str:
        """Give the word that is exactly this token in running text, or "" if there is none."""
        word = str(self._whole.decode([token])).strip()
        is_whole = word.isalpha() and self.pieces(f"a {word}") == [*self.pieces("a"), token]
        return word if is_whole else ""

    def unknown_share(self, texts: Sequence[str]) -> float:
        ids = [piece for text in texts for piece in self.pieces(text[:2000])]
        return sum(piece in self.unknown_ids for piece in ids) / max(1, len(ids))

    def windows(self, question: str, passage: str) -> list[Window]:
        """Split a passage into overlapping windows, each behind the question.

        The library is not used, as it panics when a question leaves the passage too little room.
        """
        encoding = self._encoded(Query(question, passage))
        ids = encoding.ids
        type_ids = self.types(encoding)
        owners = encoding.sequence_ids
        size = min(WINDOW_TOKENS, self.max_tokens)
        body = [i for i, owner in enumerate(owners) if owner == 1]
        question_places = [i for i, owner in enumerate(owners) if owner == 0]
        dropped = set(question_places[min(QUESTION_TOKENS, size // 3) :])
        frame = [i for i, owner in enumerate(owners) if owner != 1 and i not in dropped]
        before = [i for i in frame if not body or i < body[0]]
        after = frame[len(before) :]
        all_offsets = encoding.offsets
        all_words = encoding.word_ids
        offsets = [all_offsets[i] for i in body]
        words = _word_extents(passage, offsets, [all_words[i] for i in body])

        room = size - len(frame)
        overlap = min(OVERLAP_TOKENS, room // 2)
        windows = []
        for start in range(0, max(1, len(body) - overlap), room - overlap):
            part = slice(start, start + room)
            positions = before + body[part] + after
            windows.append(
                Window(
                    [ids[i] for i in positions],
                    [type_ids[i] for i in positions],
                    range(len(before), len(positions) - len(after)),
                    offsets[part],
                    words[part],
                )
            )
        return windows


def _longest_first(
    first: list[int], second: list[int], room: int, keep_end: bool
) -> tuple[list[int], list[int]]:
    """Cut two texts' tokens to fit the room. The shorter text gets up to half of it."""
    shorter_count = min(len(first), len(second), room // 2)
    first_count = shorter_count if len(first) <= len(second) else room - shorter_count
    second_count = room - first_count
    if keep_end:
        first_start = max(0, len(first) - first_count)
        second_start = max(0, len(second) - second_count)
        return first[first_start:], second[second_start:]
    return first[:first_count], second[:second_count]


def _is_a_long_pair(query: Query) -> bool:
    return query.pair is not None and len(query.text) + len(query.pair) >= _LONG_TEXT


def _opened(definition: str) -> tokenizers.Tokenizer:
    opened = tokenizers.Tokenizer.from_str(definition)
    opened.no_padding()
    opened.no_truncation()
    return opened


def _encode(tokenizer: tokenizers.Tokenizer, query: Query) -> tokenizers.Encoding:
    text = _valid(query.text)
    pair = None if query.pair is None else _valid(query.pair)
    if sum(map(len, query.texts)) < _LONG_TEXT:
        return tokenizer.encode(text, pair)
    # Only the batch form lets other threads run meanwhile.
    return tokenizer.encode_batch([text if pair is None else (text, pair)])[0]


def _valid(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can carry, and keep every offset."""
    return _SURROGATE.sub("\ufffd", text)


def _word_extents(
    text: str, offsets: Sequence[Extent], word_ids: Sequence[int | None]
) -> list[Extent]:
    """Grow each token to the word that it is part of.

    Some tokenizers split only at spaces, so their "word" can hold commas or a whole clause.
    """
    joins = {char: joins_a_word(char) for char in set(text)}
    limits: dict[int | None, Extent] = {}
    for word, (start, end) in zip(word_ids, offsets, strict=True):
        limits[word] = (limits.get(word, (start, end))[0], end)

    def grown(token: Extent, first: int, last: int) -> Extent:
        start, end = token
        while first < start < end <= start + _LONGEST_WORD and inside(start):
            start -= 1
        while start < end < last and end <= start + _LONGEST_WORD and inside(end):
            end += 1
        return (start, end) if end <= start + _LONGEST_WORD else token

    def inside(edge: int) -> bool:
        return joins[text[edge - 1]] and joins[text[edge]]

    return [grown(token, *limits[word]) for word, token in zip(word_ids, offsets, strict=True)]


def joins_a_word(char: str) -> bool:
    """Say whether a character makes one word with a neighbour that also does."""
    punctuation = char in string.punctuation or unicodedata.category(char).startswith("P")
    return not (punctuation or char.isspace() or _UNSPACED.match(char))
