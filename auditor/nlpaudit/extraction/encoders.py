"""What public encoders make of a text: the signature is built on it, and attacked with it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import MINILM, TINY, Training
from nlpaudit.extraction.trainers import Prober
from nlpaudit.tasks.base import Floats
from nlpaudit.types import Query
from nlpaudit_detectors.words import word_id, word_ids
from nlpaudit_watermark.semantic.features import TokenTable

_MOST_TOKENS = 32_000
"""A vocabulary lists common tokens first. This many hold all of BERT's."""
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
    table = _token_embeddings(first)
    rows = (list(first.encode(query)[0].ids)[1:-1] for query in queries)
    bags = np.stack([table[ids].sum(axis=0) / np.float32(len(ids) or 1) ** 0.5 for ids in rows])
    return [*(embed(runner, name, queries) for name in encoders), bags]


def word_table(
    runner: Runner, encoders: Sequence[str], queries: Sequence[Query], words: Sequence[str]
) -> TokenTable:
    """Give these `words` the features that copies on the encoders learn best from such queries."""
    first = _prober(runner, encoders[0])
    table = _token_embeddings(first)
    by_id = {word_id(word): word for word in words}
    pieces = first.student.tokenizer.pieces
    embeddings = np.stack([table[list(pieces(word))].sum(axis=0) for word in by_id.values()])
    views = [embed(runner, name, queries) for name in encoders]
    texts = [word_ids(query.texts) for query in queries]
    return TokenTable.of_embeddings(list(by_id), embeddings, texts, views)


def whole_words(runner: Runner, encoder: str) -> list[str]:
    """List the words that are one token to an encoder, in the order of its vocabulary."""
    tokenizer = _prober(runner, encoder).student.tokenizer
    return list(filter(None, map(tokenizer.word, range(min(tokenizer.size, _MOST_TOKENS)))))


def _token_embeddings(prober: Prober) -> Floats:
    table = prober.encoder.get_input_embeddings().weight.detach().cpu().numpy()
    table = table - table.mean(axis=0)
    return np.asarray(table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-9))


def _prober(runner: Runner, encoder: str) -> Prober:
    trainer = runner.trainer(Training("probe", encoder))
    assert isinstance(trainer, Prober)
    return trainer
