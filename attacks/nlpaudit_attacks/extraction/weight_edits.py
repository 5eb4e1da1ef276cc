"""A thief makes these edits to leaked weights, to hide where they came from.

Each function takes the state dict of a BERT or DistilBERT classifier, and returns a new one.
"""

import re

import torch

State = dict[str, torch.Tensor]

# These two are BERT's own: the width of an attention head, and the spread of new weights.
_HEAD_WIDTH = 64
_INITIAL_SPREAD = 0.02
_LARGEST_INT8 = 127

# These match the weights that write to, or read from, attention heads and feed-forward neurons.
_INTO_HEADS = re.compile(r"(query|key|value|[qkv]_lin)\.")
_FROM_HEADS = re.compile(r"(attention\.output\.dense|out_lin)\.weight")
_INTO_NEURONS = re.compile(r"(intermediate\.dense|lin1)\.")
_FROM_NEURONS = re.compile(r"(\d\.output\.dense|lin2)\.weight")


def pruned(state: State, share: float = 0.3) -> State:
    """Set this share of the weights in each layer's matrices to 0, starting with the smallest."""
    edited = dict(state)
    for name, matrix in _layer_matrices(state).items():
        sizes = matrix.abs()
        threshold = sizes.flatten().kthvalue(int(share * matrix.numel())).values
        edited[name] = matrix * (sizes > threshold)
    return edited


def int8(state: State) -> State:
    """Round each layer's matrices to 255 levels, with one scale for each matrix."""
    edited = dict(state)
    for name, matrix in _layer_matrices(state).items():
        step = matrix.abs().max() / _LARGEST_INT8
        edited[name] = (matrix / step).round() * step
    return edited


def new_head(state: State) -> State:
    """Replace the classifier's weights with random ones."""
    generator = torch.Generator().manual_seed(0)
    edited = dict(state)
    for name, weights in state.items():
        if "classifier" in name:
            edited[name] = _INITIAL_SPREAD * torch.randn(weights.shape, generator=generator)
    return edited


def shuffled(state: State, head_width: int = _HEAD_WIDTH) -> State:
    """Reorder the hidden units, heads and feed-forward neurons, which changes no output."""
    width = next(table.shape[1] for name, table in state.items() if "word_embeddings" in name)
    hidden_order = _permutation(width, seed=0)
    head_starts = _permutation(width // head_width, seed=1)[:, None] * head_width
    attention_order = (head_starts + _permutation(head_width, seed=2)).flatten()
    # The matrices on both sides of the neurons must draw the same order.
    neuron_seed = 3

    edited = {}
    for name, weights in state.items():
        is_matrix = weights.ndim == 2
        if _INTO_HEADS.search(name):
            rows = attention_order
        elif _INTO_NEURONS.search(name):
            rows = _permutation(len(weights), neuron_seed)
        elif name.startswith("classifier") or ("embeddings" in name and is_matrix):
            # These rows stand for labels, tokens or positions, whose order is fixed.
            rows = torch.arange(len(weights))
        else:
            rows = hidden_order

        if _FROM_HEADS.search(name):
            columns = attention_order
        elif _FROM_NEURONS.search(name):
            columns = _permutation(weights.shape[1], neuron_seed)
        else:
            columns = hidden_order

        reordered = weights[rows]
        if is_matrix:
            reordered = reordered[:, columns]
        edited[name] = reordered.contiguous()
    return edited


def _permutation(size: int, seed: int) -> torch.Tensor:
    return torch.randperm(size, generator=torch.Generator().manual_seed(seed))


def _layer_matrices(state: State) -> State:
    return {
        name: weights for name, weights in state.items() if weights.ndim == 2 and ".layer." in name
    }
