"""What an attacker wants of the output: as a test on its text, and as a loss on its logits."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

CONFIDENCE = 1.0
"""The paper's epsilon: a position stops pulling once it is won by this many logits."""
_OVERLAPS_AT_ONCE = 2
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"


@dataclass(frozen=True)
class Aim:
    """The tokens to feed the decoder, and what is wanted at some of their positions."""

    output: list[int]
    positions: list[int]
    tokens: list[int]
    wanted: bool
    """Whether `tokens` are to win at those positions, or to lose."""

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        margins = _margins(logits[self.positions], self.tokens)
        return (-margins if self.wanted else margins).clamp(min=-CONFIDENCE).sum()


class Goal(Protocol):
    def is_met(self, output: str) -> bool: ...

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        """`output` is what the model now writes, and `logits` chose each of its tokens."""


@dataclass(frozen=True)
class NonOverlap:
    """No word of the output stands where it stood. It may still appear elsewhere."""

    text: str
    tokens: Sequence[int]
    special: frozenset[int]

    def is_met(self, output: str) -> bool:
        new = words(output)
        return bool(new) and all(a != b for a, b in zip(words(self.text), new, strict=False))

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        # BART writes a start mark before its first word.
        first = next((t for t, token in enumerate(output) if token not in self.special), 0)
        old = dict(zip(range(first, len(output)), self.tokens or output, strict=False))
        # A change shifts all that follows it, so the first overlaps are the ones that matter.
        positions = [t for t in old if output[t] == old[t]][:_OVERLAPS_AT_ONCE] or list(old)
        return Aim(
            output[: positions[-1] + 1], positions, [old[t] for t in positions], wanted=False
        )


@dataclass(frozen=True)
class Keywords:
    """Each keyword is in the output, anywhere."""

    keywords: Sequence[str]
    pieces: Sequence[Sequence[int]]
    special: frozenset[int]

    def is_met(self, output: str) -> bool:
        return all(contains(output, keyword) for keyword in self.keywords)

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        """Each keyword takes the free position where it is nearest to winning."""
        margins = [_margins(logits, [pieces[0]] * len(output)) for pieces in self.pieces]
        planned = list(output)
        # The paper's mask. BART's forced first token is no place for a word either.
        taken = {0} if len(output) > 1 and output[0] in self.special else set()
        positions: list[int] = []
        for index in sorted(range(len(margins)), key=lambda index: -float(margins[index].max())):
            pieces = list(self.pieces[index])
            starts = margins[index].argsort(descending=True, stable=True).tolist()
            free = (t for t in starts if taken.isdisjoint(range(t, t + len(pieces))))
            start = next(free, len(planned))
            planned[start : start + len(pieces)] = pieces
            positions += range(start, start + len(pieces))
            taken.update(positions)
        tokens = [planned[t] for t in positions]
        return Aim(planned[: max(positions) + 1], positions, tokens, wanted=True)


def words(text: str) -> list[str]:
    """In a script without spaces, each character counts as one."""
    return re.findall(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+", text.casefold())


def contains(text: str, keyword: str) -> bool:
    return f" {' '.join(words(keyword))} " in f" {' '.join(words(text))} "


def _margins(logits: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    """How far each token is ahead of the best other one."""
    chosen = torch.tensor(tokens, device=logits.device)
    best, which = logits.topk(2, dim=-1)
    rival = torch.where(which[:, 0] == chosen, best[:, 1], best[:, 0])
    return logits.gather(1, chosen[:, None])[:, 0] - rival
