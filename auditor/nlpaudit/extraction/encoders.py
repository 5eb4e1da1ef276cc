"""What public encoders make of a text: the signature is built on it, and attacked with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import MINILM, TINY, Training
from nlpaudit.extraction.trainers import Prober
from nlpaudit.tasks.base import Floats
from nlpaudit.types import Query

_BASES = {
    ("distilbert", 768): "distilbert/distilbert-base-uncased",
    ("bert", 768): "google-bert/bert-base-uncased",
    ("bert", 384): MINILM,
    ("bert", 128): TINY,
    ("roberta", 768): "FacebookAI/roberta-base",
    ("xlm-roberta", 768): "FacebookAI/xlm-roberta-base",
}


def likely_base(config: Mapping[str, Any]) -> str | None:
    """The public encoder that a model of this shape is most often trained from."""
    return _BASES.get(
        (str(config.get("model_type")), config.get("hidden_size") or config.get("dim") or 0)
    )


def embed(runner: Runner, encoder: str, queries: Sequence[Query]) -> Floats:
    return _prober(runner, encoder).embed(queries)


def public_views(runner: Runner, encoders: Sequence[str], queries: Sequence[Query]) -> list[Floats]:
    """Each encoder's features, and then the first one's bag of word embeddings."""
    if not encoders:
        return []
    first = _prober(runner, encoders[0])
    table = first.encoder.get_input_embeddings().weight.detach().cpu().numpy()
    table = table - table.mean(axis=0)
    table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-9
    rows = (list(first.encode(query)[0].ids)[1:-1] for query in queries)
    bags = np.stack([table[ids].sum(axis=0) / np.float32(len(ids) or 1) ** 0.5 for ids in rows])
    return [*(embed(runner, name, queries) for name in encoders), bags]


def _prober(runner: Runner, encoder: str) -> Prober:
    trainer = runner.trainer(Training("probe", encoder))
    assert isinstance(trainer, Prober)
    return trainer
