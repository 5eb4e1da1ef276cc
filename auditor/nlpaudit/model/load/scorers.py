"""These networks score a row as a sequence classifier does, though transformers has no such class.

Each one wraps a transformers network. Their names end as a classifier's does, which is how the rest
of the code learns what kind of head they have.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.modeling_outputs import SequenceClassifierOutput

from nlpaudit.tasks.embedding.answer import STACK


def reads_last_token(network: Any) -> bool:
    """Say whether the network is a decoder with a head, which transformers names `score`."""
    if isinstance(network, ModulesForSequenceClassification):
        return is_causal(network.inner)
    return hasattr(network, "score")


def is_causal(network: Any) -> bool:
    """Say whether each position sees only those before it, as in GPT-2, Llama and Qwen."""
    # The attention of a few decoders, such as BLOOM's, does not say so itself.
    says_so = any(getattr(module, "is_causal", False) is True for module in network.modules())
    return says_so or reads_last_token(network)


def at_last_token(values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Pick each row's values at its last token. Rows are padded on the right."""
    last_positions = (mask.sum(dim=1) - 1).reshape(-1, 1, 1)
    return values.gather(1, last_positions.expand(-1, 1, values.shape[-1])).squeeze(1)


class _Scorer(torch.nn.Module):
    """This stands in for the network that it wraps. A subclass says how the logits are made."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner
        self.config = inner.config
        self.eval()

    @property
    def base_model(self) -> Any:
        return self.inner.base_model

    @property
    def device(self) -> Any:
        return self.inner.device

    def get_input_embeddings(self) -> Any:
        return self.base_model.get_input_embeddings()

    def score(self, **inputs: torch.Tensor) -> Any:
        """Return the logits of a padded batch, shaped (rows, labels)."""
        raise NotImplementedError

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
        return_dict: bool = True,
    ) -> Any:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            inputs["token_type_ids"] = token_type_ids
        return SequenceClassifierOutput(logits=self.score(**inputs))


class UnpaddedDecoderForSequenceClassification(_Scorer):
    """This is a decoder classifier whose config names no padding token.

    transformers finds the last token by that id, and refuses a batch without one. The attention
    mask gives the same position.
    """

    def score(self, **inputs: torch.Tensor) -> Any:
        states = self.base_model(**inputs)[0]
        return self.inner.score(at_last_token(states, inputs["attention_mask"]))


class NextTokenForSequenceClassification(_Scorer):
    """This is a language model whose logits for a few next tokens are the labels' logits."""

    def __init__(self, inner: Any, token_ids: Sequence[int], as_difference: bool) -> None:
        """With `as_difference`, there are two tokens, and the logit is the second less the first.

        The output layer is cut down to these tokens. Whatever the model does after that layer, such
        as Gemma's capping or Granite's scaling, still happens.
        """
        super().__init__(inner)
        self.token_ids = list(token_ids)
        self._as_difference = as_difference
        whole_layer = inner.get_output_embeddings()
        self.vocabulary_weights = whole_layer.weight.detach()
        """These are the weights of the whole output layer, which are no part of an export."""
        has_bias = whole_layer.bias is not None
        layer = torch.nn.Linear(whole_layer.in_features, len(token_ids), has_bias)
        layer.load_state_dict(
            {name: tensor[self.token_ids] for name, tensor in whole_layer.state_dict().items()}
        )
        inner.set_output_embeddings(layer)

    def score(self, **inputs: torch.Tensor) -> Any:
        logits = at_last_token(self.inner(**inputs).logits, inputs["attention_mask"])
        if self._as_difference:
            return logits[:, 1:] - logits[:, :1]
        return logits


class ModulesForSequenceClassification(_Scorer):
    """This is a cross-encoder that is built as an embedding model is. Its vector is its logits."""

    def score(self, **inputs: torch.Tensor) -> Any:
        return self.inner(**inputs)[STACK]
