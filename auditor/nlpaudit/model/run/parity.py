"""This module checks that an engine gives the same outputs as a reference.

A bad export often gets a single text right, and fails only on token types or on padding. So the
reference runs each trial row alone, and the engine runs them in padded batches, which mix single
texts and pairs of different lengths.
"""

import numpy as np

from nlpaudit.model.run.engine import Engine, by_length, pad
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.types import Query

FP32_TOLERANCE = 2e-3
"""An fp32 engine may be off by this share of the largest output.

It is a judgement: less could refuse ordinary rounding, and more could pass a wrong graph.
"""
FP16_TOLERANCE = 0.05
"""Our own fp16 may be off by this share, which is a judgement.

Rounding alone came to 0.1% for all-MiniLM-L6-v2, and 1.7% for ModernBERT-base at 512 tokens.
"""
REDUCED_TOLERANCE = 0.25
"""A quantised or fp16 graph may be off by this share, so only a gross fault in one is caught."""
_LONGEST_TRIAL_ROW = 1024
"""The long trial row has about this many words at most, as attention's memory is quadratic."""
_SAME_OUTPUT_SHARE = 1e-4
"""Two outputs count as the same if their gap is under this share of an ordinary gap."""

_WORDS = "the old town was not a good place for 12 people , but they had a great time ."
_TRIAL_BATCHES = ([0, 1, 2, 3], [1, 4])
"""These index the trial rows. The second batch gives a short pair a great deal of padding."""


def trial_rows(tokenizer: Tokenizer, paired: bool = False) -> list[Window]:
    """Return five fixed rows: a short text, two short pairs, a longer text and a long pair.

    `paired` makes all five pairs. A span model needs that, as Longformer's refuses a single text.
    """
    words = _WORDS.split()
    rng = np.random.default_rng(0)

    def text(word_count: int) -> str:
        return " ".join(rng.choice(words, word_count))

    queries = [Query(text(2)), Query(text(3), text(9)), Query(text(14), text(2)), Query(text(30))]
    if paired:
        queries = [Query(query.text, query.pair or text(1)) for query in queries]
    half_length = min(tokenizer.max_tokens, _LONGEST_TRIAL_ROW) // 2
    queries.append(Query(text(half_length), text(half_length)))
    return [tokenizer.truncated(query) for query in queries]


def _row_of_length(tokenizer: Tokenizer, length: int) -> Window:
    """Return a fixed pair of texts that has this many tokens."""
    words = np.random.default_rng(0).choice(_WORDS.split(), length)
    row = tokenizer.truncated(Query(" ".join(words[:9]), " ".join(words)))
    # The last token is kept, since some heads read it.
    kept = [*range(min(length, len(row.ids)) - 1), -1]
    return Window([row.ids[index] for index in kept], [row.type_ids[index] for index in kept])


class Parity:
    """This holds a reference's outputs for each trial row, run alone and so with no padding."""

    def __init__(
        self,
        reference: Engine,
        tokenizer: Tokenizer,
        head: type[Head],
        paired: bool = False,
        longest: int = 0,
    ) -> None:
        """Run the trial rows. If none has `longest` tokens, add such a row, which runs alone."""
        self._rows = trial_rows(tokenizer, paired)
        self._batches = list(_TRIAL_BATCHES)
        if longest > len(self._rows[-1].ids):
            self._batches.append([len(self._rows)])
            self._rows.append(_row_of_length(tokenizer, longest))
        self._pad_id = tokenizer.pad_id
        self._head = head
        self._expected = [self._outputs(reference, [row])[0] for row in self._rows]

    def gap(self, engine: Engine) -> float:
        """Return the engine's worst error on padded batches, as a share of the largest output."""
        batches = self._batches
        if engine.token_budget == 1:
            batches = list(by_length(self._rows, token_budget=1))
        worst = 0.0
        for indices in batches:
            batch_outputs = self._outputs(engine, [self._rows[index] for index in indices])
            for index, outputs in zip(indices, batch_outputs, strict=True):
                worst = max(worst, self._row_gap(outputs, self._expected[index]))
                if worst == np.inf:
                    return worst
        return worst

    def holds_in_batches(self, engine: Engine) -> bool:
        """Say whether the engine can be given padded batches.

        Some models read the last position or mix the padding in, and some refuse a batch.
        """
        try:
            return engine.token_budget > 1 and self.gap(engine) <= FP32_TOLERANCE
        except Exception:  # torch and the ONNX runtime share no other base class.
            return False

    def reads_only_second_texts(self) -> bool:
        """Say whether the reference gives different single texts the same logits.

        That happens when a graph takes the token types for the attention mask.
        """
        # Rows of different lengths have only their first positions in common.
        count = 2 if self._head.kind.per_token else None
        first_logits = [outputs[0].ravel()[:count] for outputs in self._expected]
        short_text, pair, _other_pair, longer_text = first_logits[:4]
        gap_between_texts = np.abs(short_text - longer_text).max()
        ordinary_gap = np.abs(short_text - pair).max()
        return bool(gap_between_texts < _SAME_OUTPUT_SHARE * ordinary_gap)

    def _row_gap(self, outputs: list[Floats], expected_outputs: list[Floats]) -> float:
        """Compare one row's logits, and also its features if both engines give them."""
        worst = 0.0
        for part, (actual, expected) in enumerate(zip(outputs, expected_outputs, strict=False)):
            if actual.shape != expected.shape or not np.isfinite(actual).all():
                return np.inf
            largest_output = max(float(np.abs(row[part]).max()) for row in self._expected)
            error = float(np.abs(actual - expected).max())
            worst = max(worst, error / max(largest_output, 1e-6))
        return worst

    def _outputs(self, engine: Engine, rows: list[Window]) -> list[list[Floats]]:
        """Run one batch. Return for each row its logits without padding, then any features."""
        forward = engine.run(pad(rows, self._pad_id))
        outputs = []
        for index, row in enumerate(rows):
            logits = forward.logits[index]
            if self._head.kind.per_token:
                logits = logits[: len(row.ids)]
            if forward.features is None:
                outputs.append([logits])
            else:
                outputs.append([logits, forward.features[index]])
        return outputs
