"""This module splits a query that is too long for the model into queries that fit.

The parts are texts and not tokens, so that they can be sent to any server or predict function.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.tasks.encoding import OVERLAP_TOKENS, Extent, Tokenizer
from nlpaudit.types import Query

ASSUMED_TOKENS = 512
"""A model whose tokenizer is not at hand is taken to read this many tokens, as BERT does."""
_ASSUMED_TOKEN = re.compile(r"[A-Za-z]{1,3}|\S")
"""This stands in for such a model's tokens. It counts too many, so that a part is sure to fit."""
_SPARE_TOKENS = 4
"""A part is this much shorter than it may be, as a word that is cut can take more tokens."""
_SENTENCE_END = re.compile(r"[.!?](?!\w)|[\u3002\uff01\uff1f]")
_SENTENCE_TOKENS = range(5, 33)
"""A shorter sentence is joined to the next, and a longer one is cut.

unitary/toxic-bert missed over half of 20 rude comments in 44 tokens of news, and all in 122.
"""


class Splitter:
    """A splitter knows how much text a model reads."""

    def __init__(self, tokenizer: Tokenizer | None, max_tokens: int = ASSUMED_TOKENS) -> None:
        """`max_tokens` counts only if there is no tokenizer to tell it."""
        self._tokenizer = tokenizer
        self._max_tokens = max_tokens
        self._added_tokens = 0
        if tokenizer:
            self._max_tokens = tokenizer.max_tokens
            # These are the special tokens and any template, with room to spare.
            self._added_tokens = tokenizer.length(Query("a", "a"))

    def split(self, query: Query) -> list[Query]:
        """Give overlapping parts that cover the query, or the query itself if it fits."""
        if self._surely_fits(query):
            return [query]
        tokens_by_text = [self._tokens(text) for text in query.texts]
        counts = [len(tokens) for tokens in tokens_by_text]
        length = self._tokenizer.length(query) if self._tokenizer else sum(counts)
        if length <= self._max_tokens:
            return [query]

        added_tokens = length - sum(counts)
        room = max(2, self._max_tokens - added_tokens - _SPARE_TOKENS)
        if query.pair is None:
            parts = _parts(query.text, tokens_by_text[0], room)
            return [replace(query, text=part) for part in parts]

        # The shorter text of a pair gets up to half of the room, and the longer gets the rest.
        shorter_room = min(*counts, room // 2)
        first_room = shorter_room if counts[0] <= counts[1] else room - shorter_room
        firsts = _parts(query.text, tokens_by_text[0], first_room)
        seconds = _parts(query.pair, tokens_by_text[1], room - first_room)
        return [
            replace(query, text=firsts[place % len(firsts)], pair=seconds[place % len(seconds)])
            for place in range(max(len(firsts), len(seconds)))
        ]

    def sentences(self, query: Query) -> list[Query]:
        """Give each sentence of a single text, since harmless text in a window dilutes the harm."""
        # A pair's other text, or a long template, would have to be run again for every sentence.
        if query.pair is not None or self._added_tokens > _SENTENCE_TOKENS.stop:
            return []
        text = query.text
        sentence_ends = {match.end() for match in _SENTENCE_END.finditer(text)}
        sentences = []
        start = 0
        count = 0
        for _, end in self._tokens(text):
            count += 1
            is_at_an_end = end in sentence_ends or text[end : end + 1] == "\n"
            if count == _SENTENCE_TOKENS[-1] or (is_at_an_end and count in _SENTENCE_TOKENS):
                sentences.append(text[start:end])
                start = end
                count = 0
        sentences.append(text[start:])
        return [replace(query, text=sentence.strip()) for sentence in sentences if sentence.strip()]

    def _surely_fits(self, query: Query) -> bool:
        """Say so without tokenising, for ASCII text, which has at most a token a character."""
        texts = "".join(query.texts)
        return texts.isascii() and len(texts) + self._added_tokens <= self._max_tokens

    def _tokens(self, text: str) -> Sequence[Extent]:
        if self._tokenizer:
            return self._tokenizer.extents(text)
        return [match.span() for match in _ASSUMED_TOKEN.finditer(text)]


def _parts(text: str, tokens: Sequence[Extent], room: int) -> list[str]:
    """Cut a text into overlapping parts of at most `room` tokens."""
    if len(tokens) <= room:
        return [text]
    overlap = min(OVERLAP_TOKENS, room // 2)
    parts = []
    for first in range(0, len(tokens) - overlap, room - overlap):
        covered = tokens[first : first + room]
        start, _ = covered[0]
        _, end = covered[-1]
        parts.append(text[start:end])
    return parts
