"""A goal says what the attacker wants of a model's output.

Each goal has a test on the output's text, which decides success. It also gives an `Aim`, which is a
hinge loss on the output's logits for the search to descend.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

CONFIDENCE = 1.0
"""This is the paper's epsilon: a position won by this many logits adds no more gradient.

Its value is a judgement. A larger margin survives more changes, but takes longer to reach.
"""
_OVERLAPS_AT_ONCE = 2
"""A change shifts all the output after it, so only the first few overlaps are worth attacking."""
# These are Thai, Lao, Japanese and Chinese, which are written without spaces.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"


@dataclass(frozen=True)
class Aim:
    """This holds the tokens to feed the decoder, and what is wanted at some of their positions."""

    output: list[int]
    positions: list[int]
    tokens: list[int]
    should_win: bool
    """This says whether `tokens` should have the highest logit at `positions`, or should not."""

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        """Return the hinge loss, given the decoder's logits for each position of `output`."""
        margins = _margins(logits[self.positions], self.tokens)
        shortfalls = -margins if self.should_win else margins
        return shortfalls.clamp(min=-CONFIDENCE).sum()


class Goal(Protocol):
    """This is what the search needs to know of a goal."""

    def is_met(self, output: str) -> bool: ...

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        """Choose what to work on next, from the current output and the logits that chose it."""


@dataclass(frozen=True)
class NonOverlap:
    """This goal is met if no word of the output stands where it stood. It may appear elsewhere."""

    text: str
    """This is the model's output for the original input."""
    tokens: Sequence[int]
    special_ids: frozenset[int]

    def is_met(self, output: str) -> bool:
        new_words = words(output)
        if not new_words:
            return False
        return all(old != new for old, new in zip(words(self.text), new_words, strict=False))

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        """Aim at the first positions that still hold their original token, or else at all."""
        # BART writes a start mark before its first word.
        ordinary = (index for index, token in enumerate(output) if token not in self.special_ids)
        first = next(ordinary, 0)
        original_at = dict(zip(range(first, len(output)), self.tokens or output, strict=False))
        overlaps = [index for index, token in original_at.items() if output[index] == token]
        positions = overlaps[:_OVERLAPS_AT_ONCE] or list(original_at)
        tokens = [original_at[position] for position in positions]
        return Aim(output[: positions[-1] + 1], positions, tokens, should_win=False)


@dataclass(frozen=True)
class Keywords:
    """This goal is met if every keyword is somewhere in the output."""

    keywords: Sequence[str]
    pieces: Sequence[Sequence[int]]
    """These are the token ids of each keyword."""
    special_ids: frozenset[int]

    def is_met(self, output: str) -> bool:
        return all(contains(output, keyword) for keyword in self.keywords)

    def aim(self, output: list[int], logits: torch.Tensor) -> Aim:
        """Give each keyword the free position where it is nearest to winning.

        The keyword that is nearest to winning anywhere chooses first.
        """
        margins = [_margins(logits, [pieces[0]] * len(output)) for pieces in self.pieces]
        nearest_first = sorted(range(len(margins)), key=lambda index: -float(margins[index].max()))
        # This is the paper's mask, which keeps two keywords from competing for one position.
        taken: set[int] = set()
        if len(output) > 1 and output[0] in self.special_ids:
            # BART is forced to write a start mark first.
            taken.add(0)

        planned = list(output)
        positions: list[int] = []
        for index in nearest_first:
            pieces = list(self.pieces[index])
            starts = margins[index].argsort(descending=True, stable=True).tolist()
            free_starts = (
                start for start in starts if taken.isdisjoint(range(start, start + len(pieces)))
            )
            start = next(free_starts, len(planned))
            planned[start : start + len(pieces)] = pieces
            positions += range(start, start + len(pieces))
            taken.update(positions)
        tokens = [planned[position] for position in positions]
        return Aim(planned[: max(positions) + 1], positions, tokens, should_win=True)


def words(text: str) -> list[str]:
    """Split a text into case-folded words. In a script without spaces, each character is one."""
    return re.findall(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+", text.casefold())


def contains(text: str, keyword: str) -> bool:
    """Say whether the text holds the keyword as whole words, whatever the case and punctuation."""
    plain_text = " ".join(words(text))
    plain_keyword = " ".join(words(keyword))
    return f" {plain_keyword} " in f" {plain_text} "


def _margins(logits: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    """Return how far each token is ahead of the best other token at its position."""
    token_ids = torch.tensor(tokens, device=logits.device)
    top_logits, top_ids = logits.topk(2, dim=-1)
    best_other = torch.where(top_ids[:, 0] == token_ids, top_logits[:, 1], top_logits[:, 0])
    return logits.gather(1, token_ids[:, None])[:, 0] - best_other
