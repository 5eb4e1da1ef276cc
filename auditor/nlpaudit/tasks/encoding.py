"""From text to the token ids that a model sees. Every command tokenises through here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import tokenizers

from nlpaudit.types import Query

# The paper's settings for SQuAD.
WINDOW_TOKENS = 384
OVERLAP_TOKENS = 128
QUESTION_TOKENS = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
# Some scripts have no spaces, and the tokenizer's "word" is then a whole clause.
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
        self, definition: str, max_tokens: int, pad_id: int, keep_end: bool = False
    ) -> None:
        self.max_tokens = max_tokens
        self.keep_end = keep_end
        self.pad_id = pad_id
        self._whole = tokenizers.Tokenizer.from_str(definition)
        self._whole.no_padding()
        self._whole.no_truncation()

    def truncated(self, query: Query) -> Window:
        """Cut as the library's "longest first" is, which takes quadratic time on a long pair."""
        encoding = self._encoded(query)
        if len(encoding) <= self.max_tokens:
            return Window(encoding.ids, encoding.type_ids)
        return _part(encoding, self._kept(encoding, self.keep_end))

    def length(self, query: Query) -> int:
        """In tokens, before truncation."""
        return len(self._encoded(query))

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
        return _part(encoding, kept), places

    def other_end(self, query: Query) -> tuple[Query, Window]:
        """Cut on the side that is not the default: the text that is left, and its tokens."""
        encoding = self._encoded(query)
        kept = self._kept(encoding, not self.keep_end)
        owners, offsets, texts = encoding.sequence_ids, encoding.offsets, []
        for number, text in enumerate(query.texts):
            own = [offsets[i] for i in kept if owners[i] == number]
            texts.append(text[own[0][0] : own[-1][1]] if own else text)
        return Query(*texts), _part(encoding, kept)

    def _encoded(self, query: Query) -> tokenizers.Encoding:
        texts = tuple(map(_valid, query.texts))
        if sum(map(len, texts)) < _LONG_TEXT:
            return self._whole.encode(texts[0], texts[1] if len(texts) == 2 else None)
        # Only the batch form lets other threads run meanwhile.
        return self._whole.encode_batch([texts if len(texts) == 2 else texts[0]])[0]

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

    @property
    def size(self) -> int:
        return int(self._whole.get_vocab_size())

    def word(self, token: int) -> str:
        """The word that is exactly this token in running text, or "" if there is none."""
        word = str(self._whole.decode([token])).strip()
        whole = word.isalpha() and self.pieces(f"a {word}") == [*self.pieces("a"), token]
        return word if whole else ""

    def unknown_share(self, texts: Sequence[str]) -> float:
        unknown = {self._whole.token_to_id(token) for token in ("[UNK]", "<unk>")}
        ids = [piece for text in texts for piece in self.pieces(text[:2000])]
        return sum(piece in unknown for piece in ids) / max(1, len(ids))

    def windows(self, question: str, passage: str) -> list[Window]:
        """Overlapping views of the passage, each behind the question.

        Cut by hand because the library panics when a question leaves the passage too little room.
        """
        encoding = self._encoded(Query(question, passage))
        ids, type_ids, owners = encoding.ids, encoding.type_ids, encoding.sequence_ids
        size = min(WINDOW_TOKENS, self.max_tokens)
        body = [i for i, owner in enumerate(owners) if owner == 1]
        asked = [i for i, owner in enumerate(owners) if owner == 0]
        dropped = set(asked[min(QUESTION_TOKENS, size // 3) :])
        frame = [i for i, owner in enumerate(owners) if owner != 1 and i not in dropped]
        before = [i for i in frame if not body or i < body[0]]
        after = frame[len(before) :]
        all_offsets, all_words = encoding.offsets, encoding.word_ids
        offsets = [all_offsets[i] for i in body]
        words = _word_extents(offsets, [all_words[i] for i in body])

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


def _part(encoding: tokenizers.Encoding, positions: Sequence[int]) -> Window:
    ids, type_ids = encoding.ids, encoding.type_ids
    return Window([ids[i] for i in positions], [type_ids[i] for i in positions])


def _valid(text: str) -> str:
    """JSON can carry half a surrogate pair. Replacing it in place keeps every offset."""
    return _SURROGATE.sub("\ufffd", text)


def _word_extents(offsets: Sequence[Extent], word_ids: Sequence[int | None]) -> list[Extent]:
    extents: dict[int | None, Extent] = {}
    for word, (start, end) in zip(word_ids, offsets, strict=True):
        extents[word] = (extents.get(word, (start, end))[0], end)
    return [
        extents[word] if extents[word][1] - extents[word][0] <= _LONGEST_WORD else own
        for word, own in zip(word_ids, offsets, strict=True)
    ]
