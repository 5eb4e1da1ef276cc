"""Holds our encoding and our way of running a model against transformers' own, row by row.

`parity` compares runtimes on the same token ids, and so cannot see a fault in those.
"""

from typing import Any

import numpy as np
import torch

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import ModelFolder, read_config
from nlpaudit.model.load.layouts import USE_A_FUNCTION, python_tokenizer
from nlpaudit.model.load.tokenizer import needs_python, stated_class
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.parity import FP32_TOLERANCE
from nlpaudit.model.run.torch_engine import TorchEngine
from nlpaudit.progress import Progress
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Query

_QUERIES = (
    Query("the old town was not a good place"),
    Query("what did they have ?", "the people had a great time ."),
    Query(
        "It's 12.5 km to the Caf\u00e9 Z\u00fcrich, isn't it?", "No: \u6771\u4eac is (far) away!"
    ),
)


def check_tokens(
    ours: Tokenizer, theirs: Any, folder: ModelFolder, progress: Progress
) -> list[Query]:
    """Gives the trial queries that both encode alike. `theirs` is None if it did not load."""
    name = stated_class(folder)
    if theirs is None:
        if name:
            progress.caution(
                f"transformers cannot load the tokenizer's class, {name}, so tokenizer.json is "
                "used unchecked. Compare a few scores with your own."
            )
        return []
    long = Query(" ".join(["a great time in the old town"] * 100) + " was not good")
    same = [query for query in (*_QUERIES, long) if _is_same(ours, theirs, query)]
    # With no class named, transformers only guesses one, and tokenizer.json knows better.
    if name and len(same) <= len(_QUERIES):
        if needs_python(folder):
            raise python_tokenizer(folder.path, name)
        progress.caution(
            f"tokenizer.json is used, and transformers' {name} splits some text otherwise, so its "
            "scores differ. If you serve with that class, load the tokenizer with AutoTokenizer "
            "and save it again."
        )
    stated = "model_input_names" in read_config(folder.tokenizer / "tokenizer_config.json")
    if not (ours.token_types or stated) and folder.config.get("type_vocab_size") == 2:
        progress.notice(
            "The tokenizer gives no token types in transformers, so it gives none here. If the "
            'model was trained on pairs with them, add "model_input_names": ["input_ids", '
            '"token_type_ids", "attention_mask"] to tokenizer_config.json.'
        )
    return [query for query in same if query is not long]


def check_scores(
    engine: TorchEngine, ours: Tokenizer, theirs: Any, queries: list[Query], folder: ModelFolder
) -> None:
    for query in queries:
        given = _encoded(ours, theirs, query)
        inputs = {name: torch.tensor([row]) for name, row in given.items()}
        try:
            with torch.inference_mode():
                expected = engine.head.logits(engine.network()(**inputs, return_dict=True)).numpy()
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            # Such as a pair for a model with one token type. transformers has no score to match.
            continue
        found = engine.run(pad([ours.truncated(query)], ours.pad_id)).logits
        if np.abs(found - expected).max() > FP32_TOLERANCE * max(1, np.abs(expected).max()):
            raise InputError(
                f"{folder.path} gives other scores here than in transformers, whose tokenizer "
                f"passes it {', '.join(given)}. {USE_A_FUNCTION}"
            )


def _encoded(ours: Tokenizer, theirs: Any, query: Query) -> Any:
    return theirs(*query.texts, truncation=True, max_length=ours.max_tokens)


def _is_same(ours: Tokenizer, theirs: Any, query: Query) -> bool:
    try:
        given = _encoded(ours, theirs, query)
    except Exception:  # The Rust library raises plain Exception.
        return False
    row = ours.truncated(query)
    types = given.get("token_type_ids", row.type_ids)
    return bool(given["input_ids"] == row.ids and types == row.type_ids)
