"""From text to the token ids that a model sees. Every command tokenises through here."""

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
_LONG_TEXT = 5000

Extent = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """One input row of the model."""

    ids: Sequence[int]
    type_ids: Sequence[int]
    passage: range = range(0)
    """For span tasks: the positions that hold the passage."""
    offsets: Sequence[Extent] = ()
    """For each of those positions, its characters in the passage."""
    words: Sequence[Extent] = ()
    """For each of those positions, the characters of the whole word that it is part of."""


def joined_ids(windows: Sequence[Window]) -> list[int]:
    """What names a query to the guard: all its windows in a row."""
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
        """Cut as the library's "longest first" is, which takes quadratic time on a long pair."""
        if _is_a_long_pair(query):
            return self._assembled(query)
        encoding = self._encoded(query)
        if len(encoding) <= self.max_tokens:
            return Window(encoding.ids, self.types(encoding))
        return self._part(encoding, self._kept(encoding, self.keep_end))

    def length(self, query: Query) -> int:
        """In tokens, before truncation."""
        if _is_a_long_pair(query):
            special = self._pair_frame.sequence_ids.count(None)
            return special + sum(len(self._long_pieces(text)) for text in query.texts)
        return len(self._encoded(query))

    def _assembled(self, query: Query) -> Window:
        """Cut a pair from each text's own tokens, so that a text in many pairs is read once."""
        frame, texts = self._pair_frame, [self._long_pieces(text) for text in query.texts]
        owners = frame.sequence_ids
        room = self.max_tokens - owners.count(None)
        shorter = int(len(texts[1]) < len(texts[0]))
        counts = [room - min(len(texts[shorter]), room // 2)] * 2
        counts[shorter] = room - counts[shorter]
        ids: list[int] = []
        type_ids: list[int] = []
        for place, (owner, type_id) in enumerate(zip(owners, self.types(frame), strict=True)):
            if owner is None:
                tokens = [frame.ids[place]]
            elif owner in owners[:place]:
                continue
            elif self.keep_end:
                tokens = texts[owner][max(0, len(texts[owner]) - counts[owner]) :]
            else:
                tokens = texts[owner][: counts[owner]]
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
        """As `truncated`, with the characters of the last text's one-token words, by position."""
        encoding, text = self._encoded(query), query.texts[-1]
        kept = self._kept(encoding, self.keep_end)
        owners, offsets, places = encoding.sequence_ids, encoding.offsets, {}
        for position, index in enumerate(kept):
            start, end = offsets[index]
            start = end - len(text[start:end].lstrip())
            around = text[max(0, start - 1) : start] + text[end : end + 1]
            alone = not re.search(r"[\w'\u2019-]", around)
            if owners[index] == len(query.texts) - 1 and text[start:end].isalpha() and alone:
                places[position] = start, end
        return self._part(encoding, kept), places

    def other_end(self, query: Query) -> tuple[Query, Window]:
        """Cut on the side that is not the default: the text that is left, and its tokens."""
        encoding = self._encoded(query)
        kept = self._kept(encoding, not self.keep_end)
        owners, offsets, texts = encoding.sequence_ids, encoding.offsets, []
        for number, text in enumerate(query.texts):
            own = [offsets[i] for i in kept if owners[i] == number]
            texts.append(text[own[0][0] : own[-1][1]] if own else text)
        return Query(*texts), self._part(encoding, kept)

    def _encoded(self, query: Query) -> tokenizers.Encoding:
        return _encode(self._whole, query)

    def as_saved(self, text: str) -> tokenizers.Encoding:
        """A whole text, with the offsets that the model's own tokenizer gives it."""
        return _encode(self._saved, Query(text))

    @cached_property
    def _saved(self) -> tokenizers.Tokenizer:
        return _opened(self._trimming) if self._trimming else self._whole

    @cached_property
    def decoder(self) -> str | None:
        """As tokenizer.json defines it."""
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
        ids, type_ids = encoding.ids, self.types(encoding)
        return Window([ids[i] for i in positions], [type_ids[i] for i in positions])

    def _kept(self, encoding: tokenizers.Encoding, keep_end: bool) -> list[int]:
        owners = encoding.sequence_ids
        texts = ([i for i, owner in enumerate(owners) if owner == n] for n in (0, 1))
        short, long = sorted(texts, key=len)
        kept = [i for i, owner in enumerate(owners) if owner is None]
        room = self.max_tokens - len(kept)
        share = min(len(short), room // 2)
        for positions, count in ((short, share), (long, room - share)):
            kept += positions[max(0, len(positions) - count) :] if keep_end else positions[:count]
        return sorted(kept)

    def pieces(self, text: str) -> list[int]:
        """Token ids without special tokens or truncation."""
        return list(self._whole.encode(_valid(text), add_special_tokens=False).ids)

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Those between a row's special tokens. Raises ValueError unless there are one or two."""
        added = self._whole.get_added_tokens_decoder()
        special = {n for n, token in added.items() if token.special} - self.unknown_ids
        parts = [list(own) for apart, own in groupby(ids, special.__contains__) if not apart]
        if not (0 < len(parts) <= 2 and 0 <= min(ids) <= max(ids) < self.size):
            raise ValueError("these are not this tokenizer's ids")
        return [self._whole.decode(part, skip_special_tokens=False) for part in parts]

    @property
    def size(self) -> int:
        return int(self._whole.get_vocab_size())

    def word(self, token: int) -> str:
        """The word that is exactly this token in running text, or "" if there is none."""
        word = str(self._whole.decode([token])).strip()
        whole = word.isalpha() and self.pieces(f"a {word}") == [*self.pieces("a"), token]
        return word if whole else ""

    def unknown_share(self, texts: Sequence[str]) -> float:
        ids = [piece for text in texts for piece in self.pieces(text[:2000])]
        return sum(piece in self.unknown_ids for piece in ids) / max(1, len(ids))

    def windows(self, question: str, passage: str) -> list[Window]:
        """Overlapping views of the passage, each behind the question.

        Cut by hand because the library panics when a question leaves the passage too little room.
        """
        encoding = self._encoded(Query(question, passage))
        ids, type_ids, owners = encoding.ids, self.types(encoding), encoding.sequence_ids
        size = min(WINDOW_TOKENS, self.max_tokens)
        body = [i for i, owner in enumerate(owners) if owner == 1]
        asked = [i for i, owner in enumerate(owners) if owner == 0]
        dropped = set(asked[min(QUESTION_TOKENS, size // 3) :])
        frame = [i for i, owner in enumerate(owners) if owner != 1 and i not in dropped]
        before = [i for i in frame if not body or i < body[0]]
        after = frame[len(before) :]
        all_offsets, all_words = encoding.offsets, encoding.word_ids
        offsets = [all_offsets[i] for i in body]
        words = _word_extents(passage, offsets, [all_words[i] for i in body])

        room = size - len(frame)
        overlap = min(OVERLAP_TOKENS, room // 2)
        found = []
        for start in range(0, max(1, len(body) - overlap), room - overlap):
            part = slice(start, start + room)
            positions = before + body[part] + after
            found.append(
                Window(
                    [ids[i] for i in positions],
                    [type_ids[i] for i in positions],
                    range(len(before), len(positions) - len(after)),
                    offsets[part],
                    words[part],
                )
            )
        return found


def _is_a_long_pair(query: Query) -> bool:
    return query.pair is not None and len(query.text) + len(query.pair) >= _LONG_TEXT


def _opened(definition: str) -> tokenizers.Tokenizer:
    opened = tokenizers.Tokenizer.from_str(definition)
    opened.no_padding()
    opened.no_truncation()
    return opened


def _encode(tokenizer: tokenizers.Tokenizer, query: Query) -> tokenizers.Encoding:
    texts = tuple(map(_valid, query.texts))
    if sum(map(len, texts)) < _LONG_TEXT:
        return tokenizer.encode(texts[0], texts[1] if len(texts) == 2 else None)
    # Only the batch form lets other threads run meanwhile.
    return tokenizer.encode_batch([texts if len(texts) == 2 else texts[0]])[0]


def _valid(text: str) -> str:
    """JSON can carry half a surrogate pair. Replacing it in place keeps every offset."""
    return _SURROGATE.sub("\ufffd", text)


def _word_extents(
    text: str, offsets: Sequence[Extent], word_ids: Sequence[int | None]
) -> list[Extent]:
    """Some tokenizers split only at spaces, so their "word" can hold commas or a whole clause."""
    joins = {char: joins_a_word(char) for char in set(text)}
    limits: dict[int | None, Extent] = {}
    for word, (start, end) in zip(word_ids, offsets, strict=True):
        limits[word] = (limits.get(word, (start, end))[0], end)

    def grown(own: Extent, first: int, last: int) -> Extent:
        start, end = own
        while first < start < end <= start + _LONGEST_WORD and inside(start):
            start -= 1
        while start < end < last and end <= start + _LONGEST_WORD and inside(end):
            end += 1
        return (start, end) if end <= start + _LONGEST_WORD else own

    def inside(edge: int) -> bool:
        return joins[text[edge - 1]] and joins[text[edge]]

    return [grown(own, *limits[word]) for word, own in zip(word_ids, offsets, strict=True)]


def joins_a_word(char: str) -> bool:
    punctuation = char in string.punctuation or unicodedata.category(char).startswith("P")
    return not (punctuation or char.isspace() or _UNSPACED.match(char))
