"""This attack swaps a few words of a classifier's input for similar ones.

The guided form uses the network's gradient to choose the swaps. The random form chooses from the
same words, and shows how much of the harm any change would have done.
"""

import random
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from nlpaudit_attacks.adversarial.stand_ins import is_swappable, may_replace
from nlpaudit_attacks.networks import record_embeddings, tensors
from nlpaudit_attacks.training_types import Tokens

NEIGHBOURS = 20
"""This is a judgement: more neighbours make a stronger attack, but stray further in meaning."""
_SWAPS_TRIED = 12
"""This is a judgement: trying more swaps in each step finds a worse one, and costs more passes."""
_BELOW_ANY_COSINE = -2


class _Swap(NamedTuple):
    """This is one possible swap. Swaps sort by how steeply the gradient says they act."""

    steepness: float
    position: int
    token: int


class Swapper:
    """This chooses swaps for one network. A set of swaps maps each position to its new token."""

    def __init__(self, network: Any, words: Sequence[str]) -> None:
        """Take the spelling of each token in `words`, with "" for one that is no whole word."""
        self.words = words
        self._network = network.eval().requires_grad_(False)
        self._embeddings = network.get_input_embeddings().weight[: len(words)]
        centred = self._embeddings - self._embeddings.mean(0)
        self._directions = torch.nn.functional.normalize(centred, dim=1)
        swappable = [is_swappable(word) for word in words]
        self._swappable = torch.tensor(swappable, device=self._embeddings.device)
        self.options = cache(self._options)

    def guided(
        self, row: Tokens, positions: Sequence[int], count: int, label: int
    ) -> tuple[dict[int, int], int]:
        """Make `count` swaps against the right `label`, one at a time.

        In each step, the steepest swaps are tried on the network, and the most harmful is made.
        Return the swaps, and the number of texts that the network ran on.
        """
        inputs = tensors(self._network, [row])
        swaps: dict[int, int] = {}
        passes = 0
        for _ in range(count):
            with record_embeddings(self._network) as embeddings:
                (gradient,) = torch.autograd.grad(self._error(inputs, label)[0], embeddings[:1])
            unchanged = [position for position in positions if position not in swaps]
            candidates = self._steepest_swaps(row, unchanged, gradient[0])
            trials = {name: tensor.repeat(len(candidates), 1) for name, tensor in inputs.items()}
            for ids, swap in zip(trials["input_ids"], candidates, strict=True):
                ids[swap.position] = swap.token
            chosen = candidates[int(self._error(trials, label).argmax())]
            inputs["input_ids"][0, chosen.position] = chosen.token
            swaps[chosen.position] = chosen.token
            passes += 1 + len(candidates)
        return swaps, passes

    def at_random(
        self, row: Tokens, positions: Sequence[int], count: int, rng: random.Random
    ) -> dict[int, int]:
        """Make `count` random swaps."""
        chosen = rng.sample(positions, count)
        return {position: rng.choice(self.options(row.ids[position])) for position in chosen}

    def _steepest_swaps(
        self, row: Tokens, positions: Sequence[int], gradient: torch.Tensor
    ) -> list[_Swap]:
        """Return the swaps that move furthest along the gradient or against it.

        Both directions count, because a saturated network's gradient can point the wrong way.
        """
        swaps = []
        for position in positions:
            options = self.options(row.ids[position])
            moves = self._embeddings[options] - self._embeddings[row.ids[position]]
            gains = moves @ gradient[position]
            for extreme in {int(gains.argmax()), int(gains.argmin())}:
                swaps.append(_Swap(abs(float(gains[extreme])), position, options[extreme]))
        return sorted(swaps, reverse=True)[:_SWAPS_TRIED]

    def _error(self, inputs: dict[str, torch.Tensor], label: int) -> torch.Tensor:
        """Return, for each row, how far the best wrong label's logit is above the right one's."""
        logits: torch.Tensor = self._network(**inputs).logits
        wrong_logits = torch.cat([logits[:, :label], logits[:, label + 1 :]], dim=1)
        return wrong_logits.amax(dim=1) - logits[:, label]

    def _options(self, token: int) -> list[int]:
        """Return the tokens that may replace this one, the closest first."""
        if not self._swappable[token]:
            return []
        closeness = self._directions @ self._directions[token]
        closeness = closeness.masked_fill(~self._swappable, _BELOW_ANY_COSINE)
        # One more is taken, because the closest is the token itself.
        count = min(NEIGHBOURS + 1, int(self._swappable.sum()))
        nearest = closeness.topk(count).indices.tolist()
        return [other for other in nearest if may_replace(self.words[token], self.words[other])]
