"""These functions feed a transformers network, and read its states and gradients."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from nlpaudit_attacks.training_types import Split, Tokens

PLAIN_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "electra")
"""The layers of these model types are plain attention followed by a layer norm."""
_NARROWEST_IN_BF16 = 256
"""A narrower network spends its time outside the multiplications, and gains nothing from bf16."""
_WIDEST_IN_INT8 = 384
"""On SST-2's training rows, int8 cost E5-small (384 wide) nothing and DistilBERT (768) 2 points."""

# These batch sizes are judgements. Larger batches keep the device busier, and take more memory.
_GPU_BATCH_TOKENS = 16_384
_CPU_BATCH_TOKENS = 1024


def half_type(network: Any) -> torch.dtype | None:
    """Return the 16-bit type that the network should multiply in, or None if 32 bits are faster."""
    if network.device.type == "cuda":
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16
    capabilities = torch.cpu.get_capabilities()
    cpu_has_bf16 = capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")
    if cpu_has_bf16 and network.config.hidden_size >= _NARROWEST_IN_BF16:
        return torch.bfloat16
    return None


def mixed_precision(network: Any) -> torch.autocast:
    """Return a context in which the network multiplies in 16 bits, if that is faster."""
    half = half_type(network)
    return torch.autocast(network.device.type, half or torch.bfloat16, enabled=half is not None)


def frozen(network: Any) -> Any:
    """Cast the linear layers to `half_type` in place, and put the network in evaluation mode.

    This saves casting the weights for every batch. From here on, the network must only be run
    inside `mixed_precision`.
    """
    for module in network.modules():
        if isinstance(module, torch.nn.Linear):
            module.to(half_type(network))
    return network.eval()


def quantised(encoder: Any) -> Any:
    """Freeze an encoder that only gives features, in int8 if the CPU has no bf16.

    A head on these features copies the victim as well as a head on fp32 features does, but it does
    not fit the fp32 encoder exactly. So do not use this for a copy that will be saved.
    """
    suits_int8 = _NARROWEST_IN_BF16 <= encoder.config.hidden_size <= _WIDEST_IN_INT8
    is_plain = encoder.config.model_type in PLAIN_ENCODERS
    has_int8 = encoder.device.type == "cpu" and torch.backends.quantized.engine == "x86"
    if half_type(encoder) or not (suits_int8 and is_plain and has_int8):
        return frozen(encoder)
    by_channel = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
    quantise: Any = torch.ao.quantization.quantize_dynamic
    with warnings.catch_warnings(action="ignore"):
        # torch warns that this function will move to another package.
        return quantise(encoder.eval(), by_channel, inplace=True)


def layers_of(network: Any) -> list[Any]:
    """Return the network's transformer layers, from the bottom up."""
    modules = network.base_model.modules()
    return list(next(module for module in modules if isinstance(module, torch.nn.ModuleList)))


def token_budget(network: Any) -> int:
    """Return how many tokens one batch may hold on the network's device."""
    if network.device.type == "cuda":
        return _GPU_BATCH_TOKENS
    return _CPU_BATCH_TOKENS


def input_names(network: Any, token_types: bool = False) -> list[str]:
    """Return the names of the tensors that the network takes.

    The config of some models, such as XLNet, does not say how many token types there are. For
    those, `token_types` says whether to pass them.
    """
    names = ["input_ids", "attention_mask"]
    if "token_type_ids" not in inspect.signature(network.forward).parameters:
        return names
    if hasattr(network.config, "type_vocab_size"):
        token_types = network.config.type_vocab_size > 1
    if token_types:
        names.append("token_type_ids")
    return names


def tensors(network: Any, rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
    """Pad the rows into one batch on the network's device, keyed by the network's input names."""
    ids = [torch.tensor(row.ids) for row in rows]
    masks = [torch.ones_like(row_ids) for row_ids in ids]
    type_ids = [torch.tensor(row.type_ids) for row in rows]
    pad_id = getattr(network.config, "pad_token_id", None) or 0
    padded = {
        "input_ids": pad_sequence(ids, batch_first=True, padding_value=pad_id),
        "attention_mask": pad_sequence(masks, batch_first=True),
        "token_type_ids": pad_sequence(type_ids, batch_first=True),
    }
    return {name: padded[name].to(network.device) for name in input_names(network)}


def last_states(
    encoder: Any, rows: Sequence[Tokens], split: Split
) -> Iterator[tuple[int, torch.Tensor]]:
    """Yield each row's index with its last layer, of shape (positions, width).

    The rows come in the order in which `split` batches them, which is the shortest first.
    """
    encoder.eval()
    for indices in split(rows, token_budget(encoder)):
        with torch.no_grad(), mixed_precision(encoder):
            states = encoder(**tensors(encoder, [rows[index] for index in indices]))[0]
        for index, state in zip(indices, states.float().cpu(), strict=True):
            yield index, state[: len(rows[index].ids)]


@contextmanager
def record_embeddings(network: Any) -> Iterator[list[torch.Tensor]]:
    """Collect each output of the embedding table inside the block, ready for `autograd.grad`.

    This uses a hook, because models differ in whether they scale the `inputs_embeds` that they
    are given.
    """
    embeddings: list[torch.Tensor] = []

    def record(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        embeddings.append(output.detach().requires_grad_())
        # The network gets a clone, because some models add the positions in place.
        return embeddings[-1].clone()

    hook = network.get_input_embeddings().register_forward_hook(record)
    try:
        with torch.enable_grad():
            yield embeddings
    finally:
        hook.remove()
