"""This is the probe for question answering: a small head on each token of a frozen encoder."""

from collections.abc import Sequence

import numpy as np

from nlpaudit.model.load.student import Student
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Window
from nlpaudit.thieves.thief import Training
from nlpaudit.thieves.trainers.base import Copy, Prober, TrainingContext, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit_attacks.extraction import probe, span_probe

WindowFeatures = list[tuple[Window, span_probe.Reading]]
"""These are a query's windows, each with the features of its tokens."""


class SpanProber(Prober):
    """This learns where an answer starts and ends. It holds the tokens' features in memory."""

    can_save = False

    def __init__(self, training: Training, student: Student, context: TrainingContext) -> None:
        super().__init__(training, student, context)
        self._in_memory: dict[Query, WindowFeatures] = {}

    def embed(self, queries: Sequence[Query]) -> Floats:
        width = self.student.config.hidden_size
        vectors = []
        for window_features in self._features_of(queries):
            _, first_reading = window_features[0]
            # The columns after `width` are cues about the question, and not the encoder's states.
            vectors.append(probe.pool(first_reading.features[:, :width].float().numpy()))
        return np.stack(vectors)

    def forget(self, keep: Sequence[Query]) -> None:
        in_memory = self._in_memory
        self._in_memory = {query: in_memory[query] for query in keep if query in in_memory}

    def train(self, transcript: Transcript, seed: int, title: str) -> Copy:
        readings = []
        targets = []
        by_query = self._features_of([query for query, _ in transcript])
        for (query, answer), window_features in zip(transcript, by_query, strict=True):
            windows = [window for window, _ in window_features]
            window_targets = self.task.targets(query, windows, answer)
            for (_, reading), target in zip(window_features, window_targets, strict=True):
                if target is not None:
                    readings.append(reading)
                    targets.append(target)
        width = self.student.config.hidden_size
        with self.context.progress.stage(title):
            head = span_probe.fit_span_head(readings, targets, width, seed)

        def answer_all(queries: Sequence[Query]) -> list[Answer]:
            answers = []
            for query, window_features in zip(queries, self._features_of(queries), strict=True):
                windows = [window for window, _ in window_features]
                logits = [
                    head.logits(reading, len(window.ids)) for window, reading in window_features
                ]
                answers.append(self.task.decode(query, windows, logits))
            return answers

        return Copy(answer_all, network=None)

    def _features_of(self, queries: Sequence[Query]) -> list[WindowFeatures]:
        """Return each query's windows and features. Only new queries go through the encoder."""
        new = {query: self.encode(query) for query in queries if query not in self._in_memory}
        rows = [window for windows in new.values() for window in windows]
        if rows:
            # A mark can be a different token alone than after a word.
            sentence_ends = {self.student.tokenizer.pieces(f"end{mark}")[-1] for mark in ".!?"}
            by_row = {}
            with self.context.progress.stage("Running the encoder", len(rows)) as advance:
                for index, states in self.states(rows):
                    by_row[index] = span_probe.read(rows[index], states, sentence_ends)
                    advance(1)
            ordered = (by_row[index] for index in range(len(rows)))
            for query, windows in new.items():
                self._in_memory[query] = [(window, next(ordered)) for window in windows]
        return [self._in_memory[query] for query in queries]
