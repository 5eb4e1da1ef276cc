"""A text as a tagger reads it: whole, in the windows and tokens of transformers' pipeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nlpaudit.tasks.encoding import OVERLAP_TOKENS, Tokenizer, Window
from nlpaudit.types.tags import Token


@dataclass(frozen=True)
class TokenWindow(Window):
    tokens: Sequence[Token] = ()
    """One for each position of `passage`."""
    decoder: str | None = None


def token_windows(tokenizer: Tokenizer, text: str) -> Iterator[TokenWindow]:
    encoding = tokenizer.as_saved(text)
    ids, pieces, offsets = encoding.ids, encoding.tokens, encoding.offsets
    type_ids = tokenizer.types(encoding)
    body = [place for place, owner in enumerate(encoding.sequence_ids) if owner == 0]
    first, stop = (body[0], body[-1] + 1) if body else (len(ids), len(ids))
    room = tokenizer.max_tokens - (len(ids) - len(body))
    overlap = min(OVERLAP_TOKENS, room // 2)

    def token(place: int, index: int) -> Token:
        (start, end), piece = offsets[place], pieces[place]
        if ids[place] in tokenizer.unknown_ids:
            return Token(text[start:end], start, end, index)
        if tokenizer.marks_subwords:
            return Token(piece, start, end, index, len(piece) != end - start)
        return Token(piece, start, end, index, start > 0 and " " not in text[start - 1 : start + 1])

    for start in range(0, max(1, len(body) - overlap), room - overlap):
        own = body[start : start + room]
        places = [*range(first), *own, *range(stop, len(ids))]
        yield TokenWindow(
            [ids[place] for place in places],
            [type_ids[place] for place in places],
            range(first, first + len(own)),
            [offsets[place] for place in own],
            tokens=[token(place, index) for index, place in enumerate(own, first)],
            decoder=tokenizer.decoder,
        )
