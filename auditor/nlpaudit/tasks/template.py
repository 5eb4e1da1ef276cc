"""This module puts a query into the fixed text that its model expects, and then into tokens.

That text is a chat template or a prompt. A chat template is a program, which is run only while the
model is prepared. What is kept is the text that it puts around a query, so a server runs no
template. A long row is cut as sentence-transformers cuts it, with the template's tail put back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.tasks.encoding import Extent, Tokenizer, Window, longest_first
from nlpaudit.types import Query


@dataclass(frozen=True)
class Slot:
    """A slot is a place in a template where one of the query's texts goes."""

    before: str
    """This fixed text comes between the previous slot and this one."""
    text_index: int = 0
    strips_start: bool = False
    strips_end: bool = False


@dataclass(frozen=True)
class Template:
    """A template is the fixed text around a query's texts."""

    slots: tuple[Slot, ...]
    after: str = ""
    is_chat: bool = True
    """A chat template holds all the texts and special tokens. A prompt only precedes the first."""
    answer_start: tuple[int, ...] = ()
    """A language model's answer starts with these tokens, whichever label it goes on to give."""

    @property
    def takes_pairs(self) -> bool:
        return any(slot.text_index == 1 for slot in self.slots)

    def fill(self, query: Query) -> tuple[str, list[Extent]]:
        """Return the template with the query in it, and the characters that each slot took."""
        texts = (query.text, query.pair or "")
        filled = ""
        extents = []
        for slot in self.slots:
            text = texts[slot.text_index]
            if slot.strips_start:
                text = text.lstrip()
            if slot.strips_end:
                text = text.rstrip()
            filled += slot.before + text
            extents.append((len(filled) - len(text), len(filled)))
        return filled + self.after, extents


class TemplateTokenizer(Tokenizer):
    """This tokenizer puts every query into a template first."""

    def __init__(self, template: Template, *arguments: Any) -> None:
        """Take the template, and then the arguments of `Tokenizer`."""
        super().__init__(*arguments)
        self.template = template
        self._tail = list(template.answer_start)
        if template.is_chat:
            # A chat template writes its own special tokens.
            self._untrimmed.post_processor = None
            self._tail = self._fixed_tail() + self._tail

    def _fixed_tail(self) -> list[int]:
        """Return the tokens that end every row. The two fillers are sentence-transformers' own."""
        first, second = (
            self.pieces(self.template.fill(Query(text, text))[0]) for text in ("0", "1 2 3 4")
        )
        shared = 0
        while shared < min(len(first), len(second)) and first[-1 - shared] == second[-1 - shared]:
            shared += 1
        return first[len(first) - shared :]

    def _filled(self, query: Query) -> Query:
        text, _ = self.template.fill(query)
        return Query(text, None if self.template.is_chat else query.pair)

    def _finished(self, window: Window) -> Window:
        """Add the start of the answer to a row. If the row is then full, restore its tail."""
        ids = [*window.ids, *self.template.answer_start][: self.max_tokens]
        if len(ids) == self.max_tokens and self._tail:
            ids = (ids[: -len(self._tail)] + self._tail)[-self.max_tokens :]
        return Window(ids, [*window.type_ids, *[0] * (len(ids) - len(window.ids))])

    def truncated(self, query: Query) -> Window:
        return self._finished(super().truncated(self._filled(query)))

    def length(self, query: Query) -> int:
        return super().length(self._filled(query)) + len(self.template.answer_start)

    def whole_words(self, query: Query) -> tuple[Window, dict[int, Extent]]:
        filled = self._filled(query)
        window, words = super().whole_words(filled)
        if filled.pair is not None:
            return self._finished(window), words

        text_indices = [slot.text_index for slot in self.template.slots]
        slot_index = text_indices.index(len(query.texts) - 1)
        text_start, text_end = self.template.fill(query)[1][slot_index]
        shift = query.texts[-1].find(filled.text[text_start:text_end]) - text_start
        row = self._finished(window)
        return row, {
            position: (start + shift, end + shift)
            for position, (start, end) in words.items()
            if text_start <= start < end <= text_end and position < len(row.ids) - len(self._tail)
        }

    def other_end(self, query: Query) -> tuple[Query, Window]:
        """Cut the texts at the end that is usually kept, and leave the template whole."""
        offsets = [self.extents(text) for text in (query.text, query.pair or "")]
        room = self.max_tokens - self.length(Query(*[""] * len(query.texts)))
        first, second = (list(range(len(extents))) for extents in offsets)
        kept = longest_first(first, second, max(room, 0), not self.keep_end)
        texts = []
        for text, extents, positions in zip(query.texts, offsets, kept, strict=False):
            if positions:
                texts.append(text[extents[positions[0]][0] : extents[positions[-1]][1]])
            else:
                texts.append("")
        shorter = Query(*texts)
        return shorter, self.truncated(shorter)

    def texts(self, ids: Sequence[int]) -> list[str]:
        """Take the texts out of a row that holds the template, or raise ValueError."""
        ids = ids[: len(ids) - len(self.template.answer_start)]
        if not self.template.is_chat:
            first, *others = super().texts(ids)
            prompt = self._respelt(self.template.slots[0].before).strip()
            if not first.lstrip().startswith(prompt):
                raise ValueError("these ids do not start with the model's prompt")
            return [first.lstrip().removeprefix(prompt).lstrip(), *others]

        if not (ids and 0 <= min(ids) <= max(ids) < self.size):
            raise ValueError("these are not this tokenizer's ids")
        rest = self._untrimmed.decode(list(ids), skip_special_tokens=False)
        fixed_parts = [slot.before for slot in self.template.slots] + [self.template.after]
        opening, *separators, closing = map(self._respelt, fixed_parts)
        if not (rest.startswith(opening) and rest.endswith(closing)):
            raise ValueError("these ids do not hold the model's chat template")
        rest = rest.removeprefix(opening).removesuffix(closing)
        contents = []
        for separator in separators:
            content, found, rest = rest.partition(separator)
            if not found:
                raise ValueError("these ids do not hold the model's chat template")
            contents.append(content)
        indices = [slot.text_index for slot in self.template.slots]
        text_by_index = dict(zip(indices, [*contents, rest], strict=True))
        return [text_by_index[index] for index in sorted(text_by_index)]

    def _respelt(self, text: str) -> str:
        """Return a text as it reads once it has been encoded and decoded."""
        return str(self._untrimmed.decode(self.pieces(text), skip_special_tokens=False))


def make_tokenizer(template: Template | None, *arguments: Any) -> Tokenizer:
    """Make a tokenizer that applies the template, if any. The other arguments are `Tokenizer`'s."""
    if template is None:
        return Tokenizer(*arguments)
    return TemplateTokenizer(template, *arguments)
