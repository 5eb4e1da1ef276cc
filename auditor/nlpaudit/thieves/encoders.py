"""These functions compute public encoders' features of texts and of single words.

The owner builds the signature on these features, and a thief attacks it with them.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from nlpaudit.tasks.base import Floats
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import MINILM, MULTILINGUAL, TINY, Training
from nlpaudit.thieves.trainers.base import Prober
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.probe import pool
from nlpaudit_detectors.words import word_id, word_ids
from nlpaudit_watermark.signature.features import TokenTable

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
_BASES_BY_VOCABULARY = {
    ("bert", 768, 28_996): "google-bert/bert-base-cased",
    ("bert", 768, 119_547): "google-bert/bert-base-multilingual-cased",
    ("distilbert", 768, 28_996): "distilbert/distilbert-base-cased",
    ("distilbert", 768, 119_547): "distilbert/distilbert-base-multilingual-cased",
    ("bert", 384, 250_037): MULTILINGUAL,
}


def likely_base(config: Mapping[str, Any]) -> str | None:
    """Name the public encoder that a model of this shape is most often trained from."""
    model_type = str(config.get("model_type"))
    width = config.get("hidden_size") or config.get("dim") or 0
    vocabulary_size = config.get("vocab_size", 0)
    by_vocabulary = _BASES_BY_VOCABULARY.get((model_type, width, vocabulary_size))
    return by_vocabulary or _BASES.get((model_type, width))


def embed(runner: Runner, encoder: str, queries: Sequence[Query]) -> Floats:
    """Return the encoder's features, with one row for each query."""
    return _prober(runner, encoder).embed(queries)


def public_views(runner: Runner, encoders: Sequence[str], queries: Sequence[Query]) -> list[Floats]:
    """Return each encoder's features, and then the first one's bag of word embeddings."""
    if not encoders:
        return []
    first = _prober(runner, encoders[0])
    table = _centred_unit_rows(first.encoder.get_input_embeddings().weight.detach().cpu().numpy())
    bags = []
    for query in queries:
        # The first and last tokens are the encoder's own markers.
        ids = list(first.encode(query)[0].ids)[1:-1]
        bags.append(table[ids].sum(axis=0) / np.float32(len(ids) or 1) ** 0.5)
    features = [embed(runner, name, queries) for name in encoders]
    return [*features, np.stack(bags)]


def word_table(
    runner: Runner, encoders: Sequence[str], queries: Sequence[Query], words: Sequence[str]
) -> TokenTable:
    """Give these `words` the features that copies on the encoders learn best from such queries."""
    by_id = {word_id(word): word for word in words}
    embeddings = np.hstack([_encoded_alone(runner, name, by_id.values()) for name in encoders])
    views = [embed(runner, name, queries) for name in encoders]
    texts = [word_ids(query.texts) for query in queries]
    return TokenTable.of_embeddings(list(by_id), embeddings, texts, views)


def whole_words(runner: Runner, encoder: str) -> list[str]:
    """List the words that are one token to an encoder, in the order of its vocabulary."""
    tokenizer = _prober(runner, encoder).student.tokenizer
    words = [tokenizer.word(token) for token in range(min(tokenizer.size, _MOST_TOKENS))]
    return [word for word in words if word]


def _encoded_alone(runner: Runner, encoder: str, words: Collection[str]) -> Floats:
    """Encode each word as a text of its own. The cache is not used, as they are many and quick."""
    prober = _prober(runner, encoder)
    rows = [prober.encode(Query(word))[0] for word in words]
    vectors = {}
    with runner.context.progress.stage("Encoding single words", len(rows)) as advance:
        for row, states in prober.states(rows):
            vectors[row] = pool(states.numpy())
            advance(1)
    return _centred_unit_rows(np.stack([vectors[row] for row in range(len(rows))]))


def _centred_unit_rows(table: Floats) -> Floats:
    table = table - table.mean(axis=0)
    return np.asarray(table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-9))


def _prober(runner: Runner, encoder: str) -> Prober:
    trainer = runner.trainer(Training("probe", encoder))
    assert isinstance(trainer, Prober)
    return trainer
