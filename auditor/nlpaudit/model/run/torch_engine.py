"""This module runs a transformers network on torch.

It serves thieves' copies, the reference that exports are checked against, and any model that does
not export.
"""

from typing import Any

import torch

from nlpaudit.errors import InputError
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.load.scorers import at_last_token, reads_last_token
from nlpaudit.model.run import packing
from nlpaudit.model.run.engine import CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET, Batch, Engine, Forward
from nlpaudit.tasks.heads import head_named
from nlpaudit_attacks.networks import half_type, input_names

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def torch_device(device: str, threads: int | None) -> torch.device:
    """Return the device that a --device value means, and set torch's number of threads."""
    torch.set_num_threads(thread_count(threads))
    if device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if device == "cuda":
        raise InputError(
            "--device cuda was asked for, and torch finds no usable GPU. "
            "Check `nvidia-smi` and that torch is a CUDA build, or use --device cpu."
        )
    return torch.device("cpu")


class WithFeatures(torch.nn.Module):
    """This gives a network's logits and its pooled last layer in one pass. It is what we export."""

    def __init__(self, network: Any, token_types: bool = False) -> None:
        """Wrap the network. `token_types` says whether the model's own tokenizer gives them."""
        super().__init__()
        self.network = network
        head = head_named(type(network).__name__)
        assert head is not None
        self.head = head
        self._reads_last_token = reads_last_token(network)
        # The network of an embedding model names its own inputs.
        stated_inputs = getattr(network, "inputs", None)
        self.inputs: list[str] = stated_inputs or input_names(network, token_types)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the logits and the features. The tensors come in the order of `self.inputs`."""
        inputs = dict(zip(self.inputs, tensors, strict=True))
        last_layers = []

        def keep_last_layer(_encoder: Any, _inputs: Any, encoder_output: Any) -> None:
            last_layers.append(encoder_output[0])

        # Asking for hidden states would keep every layer's, and only the last is needed.
        hook = self.network.base_model.register_forward_hook(keep_last_layer)
        try:
            output = self.network(**inputs, return_dict=True)
        finally:
            hook.remove()
        states = last_layers[0]
        mask = inputs["attention_mask"].unsqueeze(-1).to(states.dtype)
        if states.shape[1] != mask.shape[1]:
            # Funnel pools its positions. It takes no padding, so all of them count.
            mask = torch.ones_like(states[..., :1])
        mean = (states * mask).sum(dim=1) / mask.sum(dim=1)
        # In a decoder, the first position has seen nothing of the text that follows it.
        if self._reads_last_token:
            summary = at_last_token(states, inputs["attention_mask"])
        else:
            summary = states[:, 0]
        return self.head.logits(output), torch.cat([summary, mean], dim=-1)


class TorchEngine(Engine):
    """This is the `Engine` for a torch network. A 16-bit `precision` changes it in place."""

    provider = "torch"
    padding_cost = 1.0
    splits_cores = False

    def __init__(
        self,
        network: Any,
        device: torch.device,
        token_types: bool = False,
        one_row: bool = False,
        precision: str = "fp32",
    ) -> None:
        # Only the products are in 16 bits. Positions, norms and the pooling stay in fp32.
        self._half_type = _HALF_TYPES.get(precision)
        if self._half_type:
            for module in network.modules():
                if isinstance(module, torch.nn.Linear):
                    module.to(self._half_type)
        self._module = WithFeatures(network, token_types).to(device).eval()
        self._device = device
        self.head = self._module.head
        self.weight_bytes = sum(weight.nbytes for weight in network.parameters())
        self.sparse = getattr(network.config, "attention_type", None) == "block_sparse"
        """This is true of BigBird, whose attention depends on length, so it cannot be exported."""
        self.precisions: tuple[str, ...] = ("fp32",)
        if half_type(network) == torch.bfloat16:
            self.precisions = ("fp32", "bf16")
        if device.type == "cuda":
            self.precisions += ("fp16",)
        flash_attention = packing.flash_attention(network) if precision == "fp16" else None
        self.skips_padding = flash_attention is not None
        if flash_attention:
            packing.skip_padding(network.base_model, flash_attention)
        self.description = f"torch on {device.type}"
        self.token_budget = GPU_TOKEN_BUDGET if device.type == "cuda" else CPU_TOKEN_BUDGET
        if one_row or self.sparse:
            self.token_budget = 1

    def network(self) -> Any:
        """Return the transformers network, with the kind of attention that it was loaded with."""
        self._restore_sparse_attention()
        return self._module.network

    def run(self, batch: Batch) -> Forward:
        self._restore_sparse_attention()
        arrays = batch.named()
        tensors = [torch.from_numpy(arrays[name]).to(self._device) for name in self._module.inputs]
        with (
            torch.inference_mode(),
            torch.autocast(self._device.type, self._half_type, enabled=bool(self._half_type)),
        ):
            logits, features = self._module(*tensors)
        return Forward(logits.float().cpu().numpy(), features.float().cpu().numpy())

    def _restore_sparse_attention(self) -> None:
        """Undo BigBird's switch to full attention, which one short row would make permanent."""
        if not self.sparse:
            return
        encoder = self._module.network.base_model
        if not hasattr(encoder, "set_attention_type"):
            encoder = encoder.encoder
        encoder.set_attention_type("block_sparse")
