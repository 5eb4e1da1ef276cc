"""This module splits a text into the windows and tokens that transformers' pipeline would use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nlpaudit.tasks.encoding import OVERLAP_TOKENS, Tokenizer, Window
from nlpaudit.types.tags import Token


@dataclass(frozen=True)
class TokenWindow(Window):
    """This is a tagger's input row, with what is needed to turn its logits into `Tags`."""

    tokens: Sequence[Token] = ()
    """There is a token for each position of `passage`."""
    decoder: str | None = None
    """This is the tokenizer's decoder. See `Tags.decoder`."""


def token_windows(tokenizer: Tokenizer, text: str) -> Iterator[TokenWindow]:
    """Split a text into overlapping windows that fit the model, each with the special tokens."""
    encoding = tokenizer.as_saved(text)
    ids = encoding.ids
    pieces = encoding.tokens
    offsets = encoding.offsets
    type_ids = tokenizer.types(encoding)
    body = [place for place, sequence_id in enumerate(encoding.sequence_ids) if sequence_id == 0]
    first = body[0] if body else len(ids)
    stop = body[-1] + 1 if body else len(ids)
    room = tokenizer.max_tokens - (len(ids) - len(body))
    overlap = min(OVERLAP_TOKENS, room // 2)

    def token(place: int, index: int) -> Token:
        start, end = offsets[place]
        piece = pieces[place]
        if ids[place] in tokenizer.unknown_ids:
            return Token(text[start:end], start, end, index)
        if tokenizer.marks_subwords:
            # A prefix such as `##` makes the piece longer than the text that it covers.
            subword = len(piece) != end - start
        else:
            subword = start > 0 and " " not in text[start - 1 : start + 1]
        return Token(piece, start, end, index, subword)

    for start in range(0, max(1, len(body) - overlap), room - overlap):
        text_places = body[start : start + room]
        places = [*range(first), *text_places, *range(stop, len(ids))]
        yield TokenWindow(
            [ids[place] for place in places],
            [type_ids[place] for place in places],
            range(first, first + len(text_places)),
            [offsets[place] for place in text_places],
            tokens=[token(place, index) for index, place in enumerate(text_places, first)],
            decoder=tokenizer.decoder,
        )
