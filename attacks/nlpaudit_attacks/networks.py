"""Feeding a transformers network, and reading its states and gradients."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.lessons import Split, Tokens

PLAIN_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra")
"""Model types whose layers are plain attention followed by a layer norm."""
_NARROWEST_IN_BF16 = 256
"""A narrower network spends its time outside the multiplications, and gains nothing."""
_WIDEST_IN_INT8 = 384
"""On SST-2's training rows, int8 cost E5-small nothing, and DistilBERT 2 points."""


def half_type(network: Any) -> torch.dtype | None:
    """What the network should multiply in, where that is faster than 32 bits."""
    if network.device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    native = any(torch.cpu.get_capabilities().get(unit) for unit in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if native and network.config.hidden_size >= _NARROWEST_IN_BF16 else None


def mixed_precision(network: Any) -> torch.autocast:
    half = half_type(network)
    return torch.autocast(network.device.type, half or torch.bfloat16, enabled=half is not None)


def frozen(network: Any) -> Any:
    """For `mixed_precision` alone from here on, which then casts no weight for each batch."""
    for module in network.modules():
        if isinstance(module, torch.nn.Linear):
            module.to(half_type(network))
    return network.eval()


def quantised(encoder: Any) -> Any:
    """Freeze an encoder that only gives features, in int8 where the CPU has no bf16.

    A head on these features copies as well as one on those of fp32, but it does not fit the
    fp32 encoder exactly. So this is not for a copy that will be saved.
    """
    suits_int8 = _NARROWEST_IN_BF16 <= encoder.config.hidden_size <= _WIDEST_IN_INT8
    is_plain = encoder.config.model_type in PLAIN_ENCODERS
    has_int8 = encoder.device.type == "cpu" and torch.backends.quantized.engine == "x86"
    if half_type(encoder) or not (suits_int8 and is_plain and has_int8):
        return frozen(encoder)
    by_channel = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    quantise: Any = torch.ao.quantization.quantize_dynamic
    with warnings.catch_warnings(action="ignore"):
        # torch warns that this will move to another package.
        return quantise(encoder.eval(), by_channel, inplace=True)


def layers_of(network: Any) -> list[Any]:
    lists = (m for m in network.base_model.modules() if isinstance(m, torch.nn.ModuleList))
    return list(next(lists))


def token_budget(network: Any) -> int:
    return 16_384 if network.device.type == "cuda" else 1024


def input_names(network: Any, token_types: bool = False) -> list[str]:
    """`token_types` decides for a model, such as XLNet, whose config does not count its types."""
    accepted = "token_type_ids" in inspect.signature(network.forward).parameters
    typed = accepted and getattr(network.config, "type_vocab_size", 2 * token_types) > 1
    return ["input_ids", "attention_mask", *(["token_type_ids"] if typed else [])]


def tensors(network: Any, rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    ids = [torch.tensor(row.ids) for row in rows]
    columns = {
        "input_ids": (ids, getattr(network.config, "pad_token_id", None) or 0),
        "attention_mask": ([torch.ones_like(own) for own in ids], 0),
        "token_type_ids": ([torch.tensor(row.type_ids) for row in rows], 0),
    }
    padded = {name: pad_sequence(own, True, filler) for name, (own, filler) in columns.items()}
    return {name: padded[name].to(network.device) for name in input_names(network)}


def last_states(
    encoder: Any, rows: Sequence[Tokens], split: Split
) -> Iterator[tuple[int, torch.Tensor]]:
    """Each row's index with its last layer, (positions, width), shortest rows first."""
    encoder.eval()
    for indices in split(rows, token_budget(encoder)):
        with torch.no_grad(), mixed_precision(encoder):
            states = encoder(**tensors(encoder, [rows[index] for index in indices]))[0]
        for index, state in zip(indices, states.float().cpu(), strict=True):
            yield index, state[: len(rows[index].ids)]


@contextmanager
def embedded(network: Any) -> Iterator[list[torch.Tensor]]:
    """Collects what the embedding table gives inside the block, ready for `autograd.grad`.

    A hook, because models differ in whether they scale the `inputs_embeds` that they are given.
    """
    seen: list[torch.Tensor] = []

    def keep(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        seen.append(output.detach().requires_grad_())
        # Some models add the positions in place.
        return seen[-1].clone()

    hook = network.get_input_embeddings().register_forward_hook(keep)
    try:
        with torch.enable_grad():
            yield seen
    finally:
        hook.remove()
