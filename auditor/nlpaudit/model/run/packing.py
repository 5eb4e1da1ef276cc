"""This module has a torch encoder skip its padding, where transformers offers that.

Flash attention can take a batch as one long row, with the places where each text starts. So the
rows are joined before the encoder, and its output is padded again for the head.
"""

from typing import Any

import torch

from nlpaudit.model import libraries

_FAMILIES = {"bert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"}
"""In these, positions meet only in the attention. The tests compare each with its padded form."""
_AMPERE = (8, 0)
"""Flash attention 2 needs a card of this compute capability or later."""


def flash_attention(network: Any) -> str | None:
    """Return transformers' name for an attention that can skip this network's padding, if any."""
    if network.config.model_type not in _FAMILIES:
        return None
    # This is false without the flash-attn package, and without a GPU.
    if not libraries.transformers().utils.is_flash_attn_2_available():
        return None
    return "flash_attention_2" if torch.cuda.get_device_capability() >= _AMPERE else None


def skip_padding(encoder: Any, attention: str) -> None:
    """Change the encoder in place, so that it runs each batch as one row without padding."""
    encoder.set_attn_implementation(attention)
    padded_forward = encoder.forward

    def forward(input_ids: Any, attention_mask: Any, token_type_ids: Any = None, **_: Any) -> Any:
        is_text = attention_mask.bool()
        inputs = {"input_ids": input_ids, "position_ids": _positions(encoder, input_ids)}
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        row_starts = torch.nn.functional.pad(is_text.sum(dim=1).cumsum(dim=0), (1, 0)).int()
        output = padded_forward(
            **{name: tensor[is_text].unsqueeze(0) for name, tensor in inputs.items()},
            cu_seq_lens_q=row_starts,
            cu_seq_lens_k=row_starts,
            max_length_q=input_ids.shape[1],
            max_length_k=input_ids.shape[1],
        )
        joined_states = output.last_hidden_state[0]
        states = joined_states.new_zeros(*input_ids.shape, joined_states.shape[-1])
        states[is_text] = joined_states
        output.last_hidden_state = states
        # BERT's own pooler has seen only the first of the joined rows.
        if getattr(encoder, "pooler", None) is not None:
            output.pooler_output = encoder.pooler(states)
        return output

    encoder.forward = forward


def _positions(encoder: Any, input_ids: Any) -> Any:
    """Return each token's position in its own row. RoBERTa counts on from its padding token."""
    embeddings = encoder.embeddings
    if hasattr(embeddings, "create_position_ids_from_input_ids"):
        return embeddings.create_position_ids_from_input_ids(input_ids, embeddings.padding_idx)
    return torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
