"""Checks a graph on the inputs that expose a bad export: padded pairs of mixed length."""

import numpy as np

from nlpaudit.model.run.engine import Engine, by_length, pad
from nlpaudit.tasks.answer_kind import Head
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.encoding import Tokenizer, Window
from nlpaudit.types import Query

FP32_TOLERANCE = 2e-3
"""As a share of the largest output."""
REDUCED_TOLERANCE = 0.25
LONGEST_CHECK = 1024
"""Attention's memory grows with the square of this."""

_WORDS = "the old town was not a good place for 12 people , but they had a great time ."


def trial_rows(tokenizer: Tokenizer, paired: bool = False) -> list[Window]:
    """`paired` is for a span model: Longformer's refuses a single text."""
    words = _WORDS.split()
    rng = np.random.default_rng(0)

    def text(count: int) -> str:
        return " ".join(rng.choice(words, count))

    queries = [Query(text(2)), Query(text(3), text(9)), Query(text(14), text(2)), Query(text(30))]
    if paired:
        queries = [Query(query.text, query.pair or text(1)) for query in queries]
    half = min(tokenizer.max_tokens, LONGEST_CHECK) // 2
    return [tokenizer.truncated(query) for query in [*queries, Query(text(half), text(half))]]


class Parity:
    """A reference's outputs for each trial row, with no padding at all."""

    def __init__(
        self, reference: Engine, tokenizer: Tokenizer, head: type[Head], paired: bool = False
    ) -> None:
        self._rows, self._pad_id, self._head = trial_rows(tokenizer, paired), tokenizer.pad_id, head
        self._expected = [self._outputs(reference, [row])[0] for row in self._rows]

    def gap(self, engine: Engine) -> float:
        """How far the engine's outputs for padded batches are from those."""
        rows, expected, worst = self._rows, self._expected, 0.0
        for indices in by_length(rows, 1) if engine.token_budget == 1 else ([0, 1, 2, 3], [1, 4]):
            found = self._outputs(engine, [rows[index] for index in indices])
            for index, outputs in zip(indices, found, strict=True):
                for kind, (ours, theirs) in enumerate(zip(outputs, expected[index], strict=False)):
                    if ours.shape != theirs.shape or not np.isfinite(ours).all():
                        return np.inf
                    scale = max(float(np.abs(row[kind]).max()) for row in expected)
                    worst = max(worst, float(np.abs(ours - theirs).max()) / max(scale, 1e-6))
        return worst

    def holds_in_batches(self, engine: Engine) -> bool:
        """Some models read the last position or mix padding in, and some refuse a batch."""
        try:
            return engine.token_budget > 1 and self.gap(engine) <= FP32_TOLERANCE
        except Exception:  # torch and the ONNX runtime share no other base class.
            return False

    def reads_only_second_texts(self) -> bool:
        """When token types are taken for the mask, every single text gets one answer."""
        single, pair, _, other_single, _ = (outputs[0].ravel()[:2] for outputs in self._expected)
        return bool(np.abs(single - other_single).max() < 1e-4 * np.abs(single - pair).max())

    def _outputs(self, engine: Engine, rows: list[Window]) -> list[list[Floats]]:
        forward = engine.run(pad(rows, self._pad_id))
        found = []
        for index, row in enumerate(rows):
            logits = forward.logits[index]
            features = [] if forward.features is None else [forward.features[index]]
            found.append(
                [logits[: len(row.ids)] if self._head.kind.per_token else logits, *features]
            )
        return found
