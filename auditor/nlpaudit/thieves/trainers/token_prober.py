"""A probe for a tagger: one linear head on each token of a frozen encoder."""

from collections.abc import Iterable, Sequence

import numpy as np

from nlpaudit.progress import Advance
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.trainers.base import Copy, Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction import probe

MOST_TOKENS = 300_000
"""That it trains on."""
_SHAPE = 5.0
"""The size of the features of a token's spelling, beside the encoder's."""

Reading = list[tuple[Window, Floats]]
"""A query's windows, each with a row for each position."""


class TokenProber(Prober):
    view, can_save = "token features", False

    def embed(self, queries: Sequence[Query]) -> Floats:
        return np.stack([probe.pool(own[0][1]) for own in self.readings(queries)])

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        task, rows, wanted = self.task, [], []
        count, queries = 0, [query for query, _ in transcript]
        for (query, answer), own in zip(transcript, self.readings(queries), strict=True):
            targets = task.targets(query, [window for window, _ in own], answer)
            for (window, states), target in zip(own, targets, strict=True):
                if target is not None and count < MOST_TOKENS:
                    taught = target.any(axis=1)
                    rows.append(_with_context(query, window, states)[taught])
                    wanted.append(target[taught])
                    count += len(wanted[-1])
        head = None
        if rows:
            scores = np.vstack(wanted)
            ones = np.ones(len(scores), np.float32)
            head = probe.fit_ridge(np.vstack(rows), scores, ones, task.head.logits_for)

        def logits(query: Query, window: Window, states: Floats) -> Floats:
            if head is None:
                return np.zeros(task.head.shape(len(states)), np.float32)
            return head.logits(_with_context(query, window, states))

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            return [
                task.decode(query, [w for w, _ in own], [logits(query, *each) for each in own])
                for query, own in zip(queries, self.readings(queries), strict=True)
            ]

        return Copy(answer_all, None)

    def readings(self, queries: Sequence[Query]) -> Iterable[Reading]:
        scope, progress = [self.view, self.student.fingerprint], self.context.progress
        kept = self.context.cache.each(scope, queries, self._read, progress, "Running the encoder")
        for query, value in zip(queries, kept, strict=True):
            windows = self.encode(query)
            ends = np.cumsum([len(window.ids) for window in windows])
            states = np.frombuffer(value, np.float16).reshape(ends[-1], -1).astype(np.float32)
            yield list(zip(windows, np.split(states, ends[:-1]), strict=True))

    def _read(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        windows = [self.encode(query) for query in queries]
        found = dict(self.states([window for own in windows for window in own]))
        states = (found[index].half().numpy().tobytes() for index in range(len(found)))
        advance(len(queries))
        return [b"".join(next(states) for _ in own) for own in windows]


def _with_context(query: Query, window: Window, states: Floats) -> Floats:
    """With the token before, which tells an entity's start, and the capitals that encoders drop."""
    shapes, text, capital = np.zeros((len(states), 3), np.float32), query.text, False
    for position, (start, end) in zip(window.passage, window.offsets, strict=True):
        inside = text[start - 1 : start].isalnum() and text[start:end].isalnum()
        capital = capital if inside else text[start:end].lstrip()[:1].isupper()
        shapes[position] = capital and start > 0, capital and not inside, inside
    own = np.hstack([states, _SHAPE * shapes])
    return np.hstack([own, np.roll(own, 1, axis=0)], dtype=np.float32)
