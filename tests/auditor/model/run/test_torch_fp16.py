"""torch in fp16, and without padding. Plain attention on each row stands in for flash attention."""

from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers

import tiny
from nlpaudit.model.run import packing
from nlpaudit.model.run.parity import FP16_TOLERANCE, FP32_TOLERANCE, Parity
from nlpaudit.model.run.torch_engine import TorchEngine

CPU = torch.device("cpu")


def row_by_row(module, query, key, value, mask, scaling, cu_seq_lens_q, sliding_window=None, **_):
    assert (mask, query.shape[0], query.shape[2]) == (None, 1, cu_seq_lens_q[-1])
    rows = []
    for start, end in pairwise(cu_seq_lens_q.tolist()):
        places = torch.arange(end - start)
        is_near = (places[:, None] - places).abs() < (sliding_window or np.inf)
        parts = (tensor[:, :, start:end] for tensor in (query, key, value))
        attend = torch.nn.functional.scaled_dot_product_attention
        rows.append(attend(*parts, attn_mask=is_near, scale=scaling))
    return torch.cat(rows, dim=2).transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register("row_by_row", row_by_row)


def with_reference(folder, kind, **settings):
    network = tiny.build(folder, kind, **settings)
    reference = TorchEngine(network, CPU, token_types=kind == "bert")
    tokenizer = tiny.tokenizer(tiny.ARCHITECTURES[kind], network.config.max_position_embeddings - 2)
    return network, Parity(reference, tokenizer, reference.head, longest=tokenizer.max_tokens)


@pytest.mark.parametrize("kind", sorted(packing._FAMILIES))
def test_joined_rows_give_each_rows_own_outputs(kind, tmp_path):
    network, expected = with_reference(tmp_path, kind)
    packing.skip_padding(network.base_model, "row_by_row")
    assert expected.gap(TorchEngine(network, CPU, token_types=kind == "bert")) < FP32_TOLERANCE


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fp16_is_close_on_long_rows(device, tmp_path):
    """On a GPU this uses flash attention, if that is installed."""
    network, expected = with_reference(tmp_path, "modernbert", max_position_embeddings=600)
    engine = TorchEngine(network, torch.device(device), precision="fp16")
    assert 1e-5 < expected.gap(engine) < FP16_TOLERANCE
