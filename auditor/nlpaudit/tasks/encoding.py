"""This module turns text into the token ids that a model sees, for every command.

A text that is too long for the model is either cut short or split into overlapping windows. The
`tokenizers` library only encodes whole texts here, and the cutting is done on its result. In an
encoding, `sequence_ids` says which text each token is from: 0 for the first, 1 for the second, and
None for a special token such as `[CLS]`.
"""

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

# These are the settings for SQuAD in "Thieves on Sesame Street!". The first two are also the
# defaults of transformers 4.57's question-answering pipeline.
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
"""A span grows to a whole word only if the word has at most this many characters.

It is a judgement. A higher limit would let an answer swallow a long address or code.
"""
_LONG_TEXT = 5000
"""A pair of at least this many characters is encoded by a route that suits long text.

Both routes give the same ids, so this affects only speed. The long route is slower to start.
"""
_SAMPLED_CHARS = 2000
"""Unknown tokens are counted in this many characters of each text, which bounds the time."""

Extent = tuple[int, int]
"""An extent is the start and the end of a range of characters."""


@dataclass(frozen=True)
class Window:
    """A window is one input row of the model."""

    ids: Sequence[int]
    type_ids: Sequence[int]
    passage: range = range(0)
    """These positions hold the passage, in a task whose answers point into it."""
    offsets: Sequence[Extent] = ()
    """Each of those positions covers these characters of the passage."""
    words: Sequence[Extent] = ()
    """Each of those positions is part of the whole word that covers these characters."""


def joined_ids(windows: Sequence[Window]) -> list[int]:
    """Join the ids of all of a query's windows. The guard identifies a query by the result."""
    return [token for window in windows for token in window.ids]


class Tokenizer:
    """This wraps a model's tokenizer, and replaces any padding or truncation saved in it."""

    def __init__(
        self,
        definition: str,
        max_tokens: int,
        pad_id: int,
        keep_end: bool = False,
        token_types: bool = True,
        splits_special_tokens: bool = False,
    ) -> None:
        """Load `definition`, which is the text of a tokenizer.json.

        With `keep_end`, a long text loses its start and not its end. Without `token_types`, every
        token has the type 0, which is what a model assumes when it is given no types. With
        `splits_special_tokens`, a special token that is written in a text is read as plain text.
        """
        self.splits_special_tokens = splits_special_tokens
        self.token_types = token_types
        self.max_tokens = max_tokens
        self.keep_end = keep_end
        self.pad_id = pad_id
        # With "trim_offsets", a token's offsets lose a character for each leading space, even one
        # that the tokenizer added itself. So it is switched off, except in `as_saved`.
        untrimmed = _TRIMMING.sub('"trim_offsets":false', definition)
        self._untrimmed = _load(untrimmed, splits_special_tokens)
        self._trimming_definition = None if untrimmed == definition else definition

    def __getstate__(self) -> dict[str, object]:
        """Leave out of a pickle what is made on demand. A closure could not be pickled."""
        on_demand = ("_long_pieces", "_saved")
        return {name: value for name, value in vars(self).items() if name not in on_demand}

    def __setstate__(self, state: dict[str, object]) -> None:
        """Restore the one setting that the library leaves out of its own pickle."""
        vars(self).update(state)
        self._untrimmed.encode_special_tokens = self.splits_special_tokens

    def truncated(self, query: Query) -> Window:
        """Cut a query to fit as the library's "longest_first" does, but not in quadratic time."""
        if _is_a_long_pair(query):
            return self._truncated_long_pair(query)
        encoding = self._encoded(query)
        if not encoding:
            # GPT-2's tokenizer adds no special tokens, and a model cannot run on no token at all.
            return Window([self.pad_id], [0])
        if len(encoding) <= self.max_tokens:
            return Window(encoding.ids, self.types(encoding))
        return self._window_at(encoding, self._positions_that_fit(encoding, self.keep_end))

    def length(self, query: Query) -> int:
        """Count a query's tokens, before truncation."""
        if _is_a_long_pair(query):
            special = self._pair_frame.sequence_ids.count(None)
            return special + sum(len(self._long_pieces(text)) for text in query.texts)
        return len(self._encoded(query))

    def _truncated_long_pair(self, query: Query) -> Window:
        """Encode a pair's texts separately and join them, so a text in many pairs is read once."""
        frame = self._pair_frame
        sequence_ids = frame.sequence_ids
        first, second = (self._long_pieces(text) for text in query.texts)
        room = self.max_tokens - sequence_ids.count(None)
        texts = longest_first(first, second, room, self.keep_end)
        ids: list[int] = []
        type_ids: list[int] = []
        for place, (sequence_id, type_id) in enumerate(
            zip(sequence_ids, self.types(frame), strict=True)
        ):
            if sequence_id is None:
                tokens = [frame.ids[place]]
            elif sequence_id in sequence_ids[:place]:
                # The frame's stand-in text took several tokens, and the real text is already in.
                continue
            else:
                tokens = texts[sequence_id]
            ids += tokens
            type_ids += [type_id] * len(tokens)
        return Window(ids, type_ids)

    @cached_property
    def _pair_frame(self) -> tokenizers.Encoding:
        """This tiny pair shows where the special tokens and each text stand in any pair."""
        return self._untrimmed.encode("a", "a")

    @cached_property
    def _long_pieces(self) -> Callable[[str], list[int]]:
        """This function does what `pieces` does, and remembers the last few texts."""
        tokenizer = self._untrimmed

        @lru_cache(maxsize=4)
        def pieces(text: str) -> list[int]:
            # Only the batch form lets other threads run meanwhile.
            return list(
                tokenizer.encode_batch([_without_surrogates(text)], add_special_tokens=False)[0].ids
            )

        return pieces

    def whole_words(self, query: Query) -> tuple[Window, dict[int, Extent]]:
        """Cut a query to fit, and find the words of its last text that are a single token.

        Return the window, and a map from each such token's position to the word's characters.
        """
        encoding = self._encoded(query)
        text = query.texts[-1]
        fitting = self._positions_that_fit(encoding, self.keep_end)
        sequence_ids = encoding.sequence_ids
        offsets = encoding.offsets
        extents = {}
        for position, index in enumerate(fitting):
            if sequence_ids[index] != len(query.texts) - 1:
                continue
            start, end = offsets[index]
            start = end - len(text[start:end].lstrip())
            neighbours = text[max(0, start - 1) : start] + text[end : end + 1]
            stands_alone = not re.search(r"[\w'\u2019-]", neighbours)
            if text[start:end].isalpha() and stands_alone:
                extents[position] = start, end
        return self._window_at(encoding, fitting), extents

    def other_end(self, query: Query) -> tuple[Query, Window]:
        """Cut a query at the end that is usually kept. Return the rest as text and as tokens."""
        encoding = self._encoded(query)
        fitting = self._positions_that_fit(encoding, not self.keep_end)
        sequence_ids = encoding.sequence_ids
        offsets = encoding.offsets
        texts = []
        for sequence_id, text in enumerate(query.texts):
            extents = [offsets[index] for index in fitting if sequence_ids[index] == sequence_id]
            if extents:
                start, _ = extents[0]
                _, end = extents[-1]
                texts.append(text[start:end])
            else:
                texts.append(text)
        return Query(*texts), self._window_at(encoding, fitting)

    def _encoded(self, query: Query) -> tokenizers.Encoding:
        return _encode(self._untrimmed, query)

    def as_saved(self, text: str) -> tokenizers.Encoding:
        """Encode a whole text, with the offsets that the model's own tokenizer gives it."""
        return _encode(self._saved, Query(text))

    @cached_property
    def _saved(self) -> tokenizers.Tokenizer:
        if self._trimming_definition:
            return _load(self._trimming_definition, self.splits_special_tokens)
        return self._untrimmed

    @cached_property
    def decoder(self) -> str | None:
        """This is the JSON of the "decoder" in tokenizer.json, or None if there is none."""
        definition = json.loads(self._untrimmed.to_str())["decoder"]
        return None if definition is None else json.dumps(definition)

    @cached_property
    def marks_subwords(self) -> bool:
        """This is true if a piece that continues a word has a prefix, such as `##`."""
        return bool(getattr(self._untrimmed.model, "continuing_subword_prefix", None))

    @cached_property
    def unknown_ids(self) -> frozenset[int | None]:
        return frozenset(self._untrimmed.token_to_id(token) for token in ("[UNK]", "<unk>"))

    def types(self, encoding: tokenizers.Encoding) -> list[int]:
        """Return an encoding's token type ids, or zeros if the model takes none."""
        if self.token_types:
            return list(encoding.type_ids)
        return [0] * len(encoding)

    def _window_at(self, encoding: tokenizers.Encoding, positions: Sequence[int]) -> Window:
        """Make a window from these positions of an encoding."""
        ids = encoding.ids
        type_ids = self.types(encoding)
        return Window([ids[i] for i in positions], [type_ids[i] for i in positions])

    def _positions_that_fit(self, encoding: tokenizers.Encoding, keep_end: bool) -> list[int]:
        """List the positions that are left when an encoding is cut to the model's length."""
        sequence_ids = encoding.sequence_ids
        special = [place for place, sequence_id in enumerate(sequence_ids) if sequence_id is None]
        first = [place for place, sequence_id in enumerate(sequence_ids) if sequence_id == 0]
        second = [place for place, sequence_id in enumerate(sequence_ids) if sequence_id == 1]
        room = self.max_tokens - len(special)
        first, second = longest_first(first, second, room, keep_end)
        return sorted(special + first + second)

    def pieces(self, text: str) -> list[int]:
        """Give a text's token ids, without special tokens or truncation."""
        return list(self._untrimmed.encode(_without_surrogates(text), add_special_tokens=False).ids)

    def extents(self, text: str) -> list[Extent]:
        """Give the characters that each of a text's `pieces` covers."""
        texts = [_without_surrogates(text)]
        # Only the batch form lets other threads run meanwhile.
        return list(self._untrimmed.encode_batch(texts, add_special_tokens=False)[0].offsets)

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Decode the one or two texts between a row's special tokens, or raise ValueError."""
        added = self._untrimmed.get_added_tokens_decoder()
        special = {
            token_id for token_id, token in added.items() if token.special
        } - self.unknown_ids
        runs = groupby(ids, key=lambda token: token in special)
        parts = [list(run) for is_special, run in runs if not is_special]
        if not (0 < len(parts) <= 2 and 0 <= min(ids) <= max(ids) < self.size):
            raise ValueError("these are not this tokenizer's ids")
        return [self._untrimmed.decode(part, skip_special_tokens=False) for part in parts]

    @property
    def size(self) -> int:
        return int(self._untrimmed.get_vocab_size())

    def word(self, token: int) -> str:
        """Give the word that is exactly this token in running text, or "" if there is none."""
        word = str(self._untrimmed.decode([token])).strip()
        is_whole = word.isalpha() and self.pieces(f"a {word}") == [*self.pieces("a"), token]
        return word if is_whole else ""

    def unknown_share(self, texts: Sequence[str]) -> float:
        """Return the share of tokens that the vocabulary lacks, over the start of each text."""
        ids = [piece for text in texts for piece in self.pieces(text[:_SAMPLED_CHARS])]
        unknown = [piece for piece in ids if piece in self.unknown_ids]
        return len(unknown) / max(1, len(ids))

    def windows(self, question: str, passage: str) -> list[Window]:
        """Split a passage into overlapping windows, each behind the question.

        The library is not used, as it panics when a question leaves the passage too little room.
        """
        encoding = self._encoded(Query(question, passage))
        ids = encoding.ids
        type_ids = self.types(encoding)
        sequence_ids = encoding.sequence_ids
        size = min(WINDOW_TOKENS, self.max_tokens)
        body = [place for place, sequence_id in enumerate(sequence_ids) if sequence_id == 1]
        question_places = [
            place for place, sequence_id in enumerate(sequence_ids) if sequence_id == 0
        ]
        # On a model with a short input, a question may fill only a third of a window.
        longest_question = min(QUESTION_TOKENS, size // 3)
        dropped = set(question_places[longest_question:])
        # The frame is what every window repeats: the question and the special tokens.
        frame = [
            place
            for place, sequence_id in enumerate(sequence_ids)
            if sequence_id != 1 and place not in dropped
        ]
        before = [place for place in frame if not body or place < body[0]]
        after = frame[len(before) :]
        all_offsets = encoding.offsets
        all_words = encoding.word_ids
        offsets = [all_offsets[place] for place in body]
        words = _word_extents(passage, offsets, [all_words[place] for place in body])

        room = size - len(frame)
        overlap = min(OVERLAP_TOKENS, room // 2)
        windows = []
        for start in range(0, max(1, len(body) - overlap), room - overlap):
            part = slice(start, start + room)
            positions = before + body[part] + after
            windows.append(
                Window(
                    [ids[place] for place in positions],
                    [type_ids[place] for place in positions],
                    range(len(before), len(positions) - len(after)),
                    offsets[part],
                    words[part],
                )
            )
        return windows


def longest_first(
    first: list[int], second: list[int], room: int, keep_end: bool
) -> tuple[list[int], list[int]]:
    """Cut two texts' tokens to fit the room. The shorter text gets up to half of it."""
    shorter_count = min(len(first), len(second), room // 2)
    longer_count = room - shorter_count
    first_count = shorter_count if len(first) <= len(second) else longer_count
    second_count = room - first_count
    if keep_end:
        first_start = max(0, len(first) - first_count)
        second_start = max(0, len(second) - second_count)
        return first[first_start:], second[second_start:]
    return first[:first_count], second[:second_count]


def _is_a_long_pair(query: Query) -> bool:
    return query.pair is not None and len(query.text) + len(query.pair) >= _LONG_TEXT


def _load(definition: str, splits_special_tokens: bool) -> tokenizers.Tokenizer:
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    tokenizer.encode_special_tokens = splits_special_tokens
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _encode(tokenizer: tokenizers.Tokenizer, query: Query) -> tokenizers.Encoding:
    text = _without_surrogates(query.text)
    item = text if query.pair is None else (text, _without_surrogates(query.pair))
    # Only the batch form lets other threads run meanwhile.
    return tokenizer.encode_batch([item])[0]


def _without_surrogates(text: str) -> str:
    """Replace any half of a surrogate pair, which JSON can carry, without moving any offset."""
    return _SURROGATE.sub("\ufffd", text)


def _word_extents(
    text: str, offsets: Sequence[Extent], word_ids: Sequence[int | None]
) -> list[Extent]:
    """Grow each token to the word that it is part of.

    Some tokenizers split only at spaces, so their "word" can hold commas or a whole clause.
    """
    joins = {char: joins_a_word(char) for char in set(text)}
    word_limits: dict[int | None, Extent] = {}
    for word, (start, end) in zip(word_ids, offsets, strict=True):
        word_start, _ = word_limits.get(word, (start, end))
        word_limits[word] = (word_start, end)

    def grown(token: Extent, first: int, last: int) -> Extent:
        start, end = token
        while first < start < end <= start + _LONGEST_WORD and splits_a_word(start):
            start -= 1
        while start < end < last and end <= start + _LONGEST_WORD and splits_a_word(end):
            end += 1
        if end > start + _LONGEST_WORD:
            return token
        return start, end

    def splits_a_word(edge: int) -> bool:
        return joins[text[edge - 1]] and joins[text[edge]]

    return [grown(token, *word_limits[word]) for word, token in zip(word_ids, offsets, strict=True)]


def joins_a_word(char: str) -> bool:
    """Say whether a character can be part of a longer word.

    Spaces and punctuation cannot. Nor can the characters of scripts that put no spaces between
    words.
    """
    punctuation = char in string.punctuation or unicodedata.category(char).startswith("P")
    return not (punctuation or char.isspace() or _UNSPACED.match(char))
