"""This module builds a static embedding model as a network, so that it exports like others."""

from collections.abc import Sequence
from typing import Any

import tokenizers
import torch

from nlpaudit.errors import InputError, first_line
from nlpaudit.model import libraries
from nlpaudit.model.load.embedder import Pooler, State, loaded_pooler
from nlpaudit.model.load.folder import INPUT, ModelFolder
from nlpaudit.tasks.embedding.answer import STACK, is_sparse
from nlpaudit.tasks.encoding import Tokenizer


class _Table(torch.nn.Module):
    """This looks each token up. Its output has the form of an encoder's."""

    def __init__(self, rows: torch.Tensor) -> None:
        super().__init__()
        self.rows = torch.nn.Parameter(rows, requires_grad=False)

    def forward(self, input_ids: torch.Tensor) -> tuple[torch.Tensor]:
        return (torch.nn.functional.embedding(input_ids, self.rows),)


class StaticForSentenceEmbedding(torch.nn.Module):
    """This pools its tokens' rows. The id after the vocabulary's last is padding, and adds 0."""

    def __init__(self, table: torch.Tensor, vocabulary_size: int, pooler: Pooler) -> None:
        super().__init__()
        self.inputs = ["input_ids", "attention_mask"]
        width = table.shape[1]
        self.config = libraries.transformers().PretrainedConfig(hidden_size=width)
        self.base_model = _Table(torch.cat([table[:vocabulary_size], torch.zeros(1, width)]))
        self.after_pooling = pooler
        self._is_sparse = pooler.modes == ["token_weights"]
        self._dimensions = len(table)

    @property
    def device(self) -> torch.device:
        return self.base_model.rows.device

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, return_dict: bool = True
    ) -> dict[str, torch.Tensor]:
        [states] = self.base_model(input_ids)
        if not self._is_sparse:
            return {STACK: self.after_pooling(states, attention_mask)}
        # Each token's weight goes to its own dimension, however often the text has it.
        zeros = torch.zeros_like(states[:, :1, 0]).repeat(1, self._dimensions + 1)
        vectors = zeros.scatter(1, input_ids, states[:, :, 0] * attention_mask)
        return {STACK: self.after_pooling.through_layers(vectors[:, : self._dimensions])}


def load_network(folder: ModelFolder, state: State, layers: Sequence[State]) -> Any:
    """Build the network from the table in `state`, and the weights of its later `layers`."""
    stack = folder.config[STACK]
    vocabulary_size = load_tokenizer(folder)[1].pad_id
    try:
        table = _table(state, is_sparse(stack))
        if table.ndim != 2 or len(table) < vocabulary_size:
            raise ValueError(f"it has {len(table):,} rows for {vocabulary_size:,} tokens")
    except (KeyError, IndexError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The weights in {folder.path} are not a static model's for this tokenizer "
            f"({first_line(error)}). Save the model again with sentence-transformers."
        ) from error
    dimensions = len(table) if is_sparse(stack) else table.shape[1]
    pooler = loaded_pooler(folder, dimensions, layers)
    return StaticForSentenceEmbedding(table, vocabulary_size, pooler).eval()


def _table(state: State, has_one_weight_each: bool) -> torch.Tensor:
    """Return a row for each token."""
    if has_one_weight_each:
        return state["weight"].float().reshape(-1, 1)
    if "embedding.weight" in state:
        return state["embedding.weight"].float()
    # model2vec may let tokens share a row, and give each token a weight.
    table = state["embeddings"].float()
    if "mapping" in state:
        table = table[state["mapping"].long()]
    if "weights" in state:
        table = table * state["weights"].float()[:, None]
    return table


def load_tokenizer(folder: ModelFolder) -> tuple[str, Tokenizer]:
    """Return the text of a tokenizer.json that adds no special tokens, and the tokenizer for it."""
    file = folder.tokenizer / "tokenizer.json"
    try:
        backend = tokenizers.Tokenizer.from_file(str(file))
        backend.post_processor = None
        pad_id = max(backend.get_vocab().values()) + 1
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(f"{file} does not load ({first_line(error)}). Restore it.") from error
    definition = backend.to_str()
    limits = folder.config[INPUT]["static"]
    return definition, Tokenizer(definition, pad_id=pad_id, token_types=False, **limits)
