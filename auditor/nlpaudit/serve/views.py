"""The forms in which an answer goes out. Each is made from the guarded answer, so all agree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.model.runner import Output
from nlpaudit.tasks.base import Floats
from nlpaudit.tasks.heads import MultiLabel, SingleLabel
from nlpaudit.types import Answer, Label, Span

FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "softmax": SingleLabel(()).scores,
    "sigmoid": MultiLabel(()).scores,
    "none": np.copy,
}


@dataclass(frozen=True)
class Reply:
    answer: Answer
    """As the guard left it."""
    true: Output
    centred: bool
    """Whether to hide the logits' mean. It would give away the true answer, and so each mark."""

    def labels(self, function: str | None = None) -> list[dict[str, Any]]:
        """Best first. `function` is applied to the logits in place of the model's own."""
        answer = self.answer
        assert isinstance(answer, Label)
        scores = np.array([*answer.scores.values()], np.float32)
        order = sorted(answer.scores, key=lambda name: (name != answer.label, -answer.scores[name]))
        if function:
            scores = FUNCTIONS[function](self._logits(answer))
        # Through 32 bits, or a score's last digits would show that it was changed.
        by_label = dict(zip(answer.scores, scores.astype(np.float32).tolist(), strict=True))
        return [{"label": label, "score": by_label[label]} for label in order]

    def spans(self) -> list[Span]:
        assert isinstance(self.answer, Span)
        return [self.answer, *self.answer.runners_up]

    def _logits(self, answer: Label) -> Floats:
        """Those that give the guarded scores."""
        true, logits = self.true.answer, self.true.logits[0]
        assert isinstance(true, Label)
        logits = logits - logits.mean() if self.centred else logits
        if answer == true:
            return logits
        given, real = (np.log(np.maximum([*a.scores.values()], 1e-45)) for a in (answer, true))
        shift = np.sort(given) - np.sort(real)
        moved = np.empty_like(logits)
        moved[np.argsort(given, kind="stable")] = np.sort(logits) + shift - shift.mean()
        return moved
