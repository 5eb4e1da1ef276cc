"""This is the probe for a tagger: one linear head on each token of a frozen encoder."""

from collections.abc import Iterable, Sequence

import numpy as np

from nlpaudit.progress import Advance
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.trainers.base import Copy, Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction import probe

_MOST_TOKENS = 300_000
"""Training takes no more windows after this many tokens, as it holds them all in memory."""
_SPELLING_SCALE = 5.0
"""The features of a token's spelling have this size. A larger one gives them more say."""

Reading = list[tuple[Window, Floats]]
"""These are a query's windows, each with one row of the encoder's states for each token."""


class TokenProber(Prober):
    """This fits a ridge regression from each token's features to the victim's logits for it."""

    view = "token features"
    can_save = False

    def embed(self, queries: Sequence[Query]) -> Floats:
        first_windows = (reading[0] for reading in self.readings(queries))
        return np.stack([probe.pool(states) for _, states in first_windows])

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        head = self._fit(transcript)

        def logits_of(query: Query, window: Window, states: Floats) -> Floats:
            if head is None:
                return np.zeros(self.task.head.shape(len(states)), np.float32)
            return head.logits(_with_context(query, window, states))

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            answers = []
            for query, reading in zip(queries, self.readings(queries), strict=True):
                windows = [window for window, _ in reading]
                logits = [logits_of(query, window, states) for window, states in reading]
                answers.append(self.task.decode(query, windows, logits))
            return answers

        return Copy(answer_all, network=None)

    def _fit(self, transcript: Transcript) -> probe.LinearHead | None:
        """Fit the head, or return None if the transcript has nothing to learn from."""
        features = []
        score_rows = []
        token_count = 0
        readings = self.readings([query for query, _ in transcript])
        for (query, answer), reading in zip(transcript, readings, strict=True):
            targets = self.task.targets(query, [window for window, _ in reading], answer)
            for (window, states), target in zip(reading, targets, strict=True):
                if target is not None and token_count < _MOST_TOKENS:
                    has_target = target.any(axis=1)
                    features.append(_with_context(query, window, states)[has_target])
                    score_rows.append(target[has_target])
                    token_count += len(score_rows[-1])
        if not features:
            return None
        scores = np.vstack(score_rows)
        weights = np.ones(len(scores), np.float32)
        return probe.fit_ridge(np.vstack(features), scores, weights, self.task.head.logits_for)

    def readings(self, queries: Sequence[Query]) -> Iterable[Reading]:
        """Yield each query's windows and states, from the cache where it has them."""
        scope = [self.view, self.student.fingerprint]
        progress = self.context.progress
        stored = self.context.cache.each(
            scope, queries, self._read, progress, "Running the encoder"
        )
        for query, value in zip(queries, stored, strict=True):
            windows = self.encode(query)
            ends = np.cumsum([len(window.ids) for window in windows])
            states = np.frombuffer(value, np.float16).reshape(ends[-1], -1).astype(np.float32)
            yield list(zip(windows, np.split(states, ends[:-1]), strict=True))

    def _read(self, queries: Sequence[Query], advance: Advance) -> list[bytes]:
        """Return the states of all each query's tokens as bytes, for the cache."""
        by_query = [self.encode(query) for query in queries]
        by_row = dict(self.states([window for windows in by_query for window in windows]))
        ordered = (by_row[index].half().numpy().tobytes() for index in range(len(by_row)))
        advance(len(queries))
        return [b"".join(next(ordered) for _ in windows) for windows in by_query]


def _with_context(query: Query, window: Window, states: Floats) -> Floats:
    """Add to each token's states its spelling, and the features of the token before it.

    Many encoders drop capitals. The token before helps to tell where an entity starts.
    """
    text = query.text
    spelling = np.zeros((len(states), 3), np.float32)
    is_capitalised = False
    for position, (start, end) in zip(window.passage, window.offsets, strict=True):
        continues_word = text[start - 1 : start].isalnum() and text[start:end].isalnum()
        if not continues_word:
            is_capitalised = text[start:end].lstrip()[:1].isupper()
        spelling[position] = (
            is_capitalised and start > 0,
            is_capitalised and not continues_word,
            continues_word,
        )
    features = np.hstack([states, _SPELLING_SCALE * spelling])
    previous_features = np.roll(features, 1, axis=0)
    return np.hstack([features, previous_features], dtype=np.float32)
