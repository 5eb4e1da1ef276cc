"""Runs a transformers network on torch: for copies, for parity, and when export fails."""

from typing import Any

import torch

from nlpaudit.errors import InputError
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.run.engine import CPU_TOKEN_BUDGET, GPU_TOKEN_BUDGET, Batch, Engine, Forward
from nlpaudit.tasks.heads import head_named
from nlpaudit_attacks.networks import half_type, input_names


def torch_device(device: str, threads: int | None) -> torch.device:
    torch.set_num_threads(thread_count(threads))
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "--device cuda was asked for, and torch finds no usable GPU. "
            "Check `nvidia-smi` and that torch is a CUDA build, or use --device cpu."
        )
    return torch.device("cuda" if device != "cpu" and torch.cuda.is_available() else "cpu")


class WithFeatures(torch.nn.Module):
    """Logits and pooled last-layer features from one pass. This is what gets exported."""

    def __init__(self, network: Any, token_types: bool = False) -> None:
        """`token_types` says that the model's own tokenizer gives them."""
        super().__init__()
        self.network = network
        head = head_named(type(network).__name__)
        assert head is not None
        self.head = head
        self.inputs: list[str] = getattr(network, "inputs", None) or input_names(
            network, token_types
        )

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = dict(zip(self.inputs, tensors, strict=True))
        states = []
        # Asking for hidden states would keep every layer's, and only the last is needed.
        hook = self.network.base_model.register_forward_hook(lambda *io: states.append(io[2][0]))
        try:
            output = self.network(**inputs, return_dict=True)
        finally:
            hook.remove()
        mask = inputs["attention_mask"].unsqueeze(-1).to(states[0].dtype)
        if states[0].shape[1] != mask.shape[1]:
            # Funnel pools its positions. It takes no padding, so all of them count.
            mask = torch.ones_like(states[0][..., :1])
        mean = (states[0] * mask).sum(dim=1) / mask.sum(dim=1)
        return self.head.logits(output), torch.cat([states[0][:, 0], mean], dim=-1)


class TorchEngine(Engine):
    provider, padding_cost, splits_cores = "torch", 1.0, False

    def __init__(
        self,
        network: Any,
        device: torch.device,
        token_types: bool = False,
        one_row: bool = False,
        bf16: bool = False,
    ) -> None:
        self._bf16 = bf16
        for module in network.modules() if bf16 else ():
            if isinstance(module, torch.nn.Linear):
                module.to(torch.bfloat16)
        self._module = WithFeatures(network, token_types).to(device).eval()
        self.sparse = getattr(network.config, "attention_type", None) == "block_sparse"
        """BigBird attends in another way to a short row, so no one graph stands for it."""
        self._device, self.head = device, self._module.head
        self.precisions = ("fp32", *["bf16"] * (half_type(network) == torch.bfloat16))
        self.description = f"torch on {device.type}"
        self.token_budget = GPU_TOKEN_BUDGET if device.type == "cuda" else CPU_TOKEN_BUDGET
        if one_row or self.sparse:
            self.token_budget = 1

    def network(self) -> Any:
        """As it was loaded. One short row would switch BigBird to full attention for good."""
        network = self._module.network
        if self.sparse:
            encoder = network.base_model
            encoder = encoder if hasattr(encoder, "set_attention_type") else encoder.encoder
            encoder.set_attention_type("block_sparse")
        return network

    def run(self, batch: Batch) -> Forward:
        self.network()
        arrays = batch.named()
        tensors = [torch.from_numpy(arrays[name]).to(self._device) for name in self._module.inputs]
        with torch.inference_mode(), torch.autocast(self._device.type, torch.bfloat16, self._bf16):
            logits, features = self._module(*tensors)
        return Forward(logits.float().cpu().numpy(), features.float().cpu().numpy())
