"""What a thief does to leaked weights to hide them, for a BERT or DistilBERT state dict."""

import re

import torch

State = dict[str, torch.Tensor]

_HEAD_WIDTH = 64
_INTO_HEADS = re.compile(r"(query|key|value|[qkv]_lin)\.")
_FROM_HEADS = re.compile(r"(attention\.output\.dense|out_lin)\.weight")
_INTO_NEURONS = re.compile(r"(intermediate\.dense|lin1)\.")
_FROM_NEURONS = re.compile(r"(\d\.output\.dense|lin2)\.weight")


def pruned(state: State, share: float = 0.3) -> State:
    """Each layer's smallest weights become 0."""
    cuts = {
        k: w.abs().flatten().kthvalue(int(share * w.numel())).values
        for k, w in _layers(state).items()
    }
    return state | {name: state[name] * (state[name].abs() > cut) for name, cut in cuts.items()}


def int8(state: State) -> State:
    """Rounded to 255 levels, with one scale for each matrix."""
    steps = {name: own.abs().max() / 127 for name, own in _layers(state).items()}
    return state | {name: (state[name] / step).round() * step for name, step in steps.items()}


def new_head(state: State) -> State:
    draw = torch.Generator().manual_seed(0)
    heads = (name for name in state if "classifier" in name)
    return state | {name: 0.02 * torch.randn(state[name].shape, generator=draw) for name in heads}


def shuffled(state: State, head_width: int = _HEAD_WIDTH) -> State:
    """The same function, with its hidden units, heads and feed-forward neurons in a new order."""
    width = next(own.shape[1] for name, own in state.items() if "word_embeddings" in name)

    def order(size: int, seed: int) -> torch.Tensor:
        return torch.randperm(size, generator=torch.Generator().manual_seed(seed))

    heads = order(width // head_width, 1)[:, None] * head_width + order(head_width, 2)
    hidden, within, result = order(width, 0), heads.flatten(), {}
    for name, own in state.items():
        rows, columns = hidden, hidden
        if _INTO_HEADS.search(name):
            rows = within
        elif _INTO_NEURONS.search(name):
            rows = order(len(own), 3)
        elif name.startswith("classifier") or ("embeddings" in name and own.ndim == 2):
            rows = torch.arange(len(own))
        if _FROM_HEADS.search(name):
            columns = within
        elif _FROM_NEURONS.search(name):
            columns = order(own.shape[1], 3)
        result[name] = (own[rows][:, columns] if own.ndim == 2 else own[rows]).contiguous()
    return result


def _layers(state: State) -> State:
    return {name: own for name, own in state.items() if own.ndim == 2 and ".layer." in name}
