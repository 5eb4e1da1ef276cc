"""Swaps a few words of a classifier's input for near ones: by the gradient, or at random."""

import random
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from nlpaudit_attacks.adversarial.stand_ins import is_swappable, may_replace
from nlpaudit_attacks.lessons import Tokens
from nlpaudit_attacks.networks import embedded, tensors

NEIGHBOURS = 20
_SHORTLIST = 12


class Swapper:
    """`words` spells each token that is a whole word, and has "" for the others."""

    def __init__(self, network: Any, words: Sequence[str]) -> None:
        self._network, self.words = network.eval().requires_grad_(False), words
        self._table = network.get_input_embeddings().weight[: len(words)]
        self._directions = torch.nn.functional.normalize(self._table - self._table.mean(0), dim=1)
        self._usable = torch.tensor([*map(is_swappable, words)], device=self._table.device)
        self.options = cache(self._options)

    def guided(
        self, row: Tokens, positions: Sequence[int], count: int, label: int
    ) -> tuple[dict[int, int], int]:
        """New tokens by position, and how many texts the network ran on.

        Where a network saturates, its gradient can point the wrong way. So the steepest moves in
        both directions are tried, and the best is made.
        """
        inputs, swaps, passes = tensors(self._network, [row]), dict[int, int](), 0
        for _ in range(count):
            with embedded(self._network) as seen:
                (gradient,) = torch.autograd.grad(self._error(inputs, label)[0], seen[:1])
            moves = []
            for position in (position for position in positions if position not in swaps):
                options = self.options(row.ids[position])
                steps = self._table[options] - self._table[row.ids[position]]
                gains = steps @ gradient[0, position]
                ends = {int(gains.argmax()), int(gains.argmin())}
                moves += [(abs(float(gains[end])), position, options[end]) for end in ends]
            best = sorted(moves, reverse=True)[:_SHORTLIST]
            tried = {name: tensor.repeat(len(best), 1) for name, tensor in inputs.items()}
            for ids, (_, position, token) in zip(tried["input_ids"], best, strict=True):
                ids[position] = token
            _, position, token = best[int(self._error(tried, label).argmax())]
            inputs["input_ids"][0, position] = swaps[position] = token
            passes += 1 + len(best)
        return swaps, passes

    def at_random(
        self, row: Tokens, positions: Sequence[int], count: int, rng: random.Random
    ) -> dict[int, int]:
        return {p: rng.choice(self.options(row.ids[p])) for p in rng.sample(positions, count)}

    def _error(self, inputs: dict[str, torch.Tensor], label: int) -> torch.Tensor:
        """For each row, how far the best other label leads."""
        logits: torch.Tensor = self._network(**inputs).logits
        rivals = torch.cat([logits[:, :label], logits[:, label + 1 :]], dim=1)
        return rivals.amax(dim=1) - logits[:, label]

    def _options(self, token: int) -> list[int]:
        if not self._usable[token]:
            return []
        closeness = (self._directions @ self._directions[token]).masked_fill(~self._usable, -2)
        near = closeness.topk(min(NEIGHBOURS + 1, int(self._usable.sum()))).indices.tolist()
        return [other for other in near if may_replace(self.words[token], self.words[other])]
