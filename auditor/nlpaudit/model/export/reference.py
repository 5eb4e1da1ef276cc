"""This module checks our encoding and our way of running a model against transformers' own.

`parity` compares runtimes on the same token ids, so it cannot see a fault in those ids. Here
`auto_tokenizer` is what transformers' `AutoTokenizer` loads from the folder.
"""

from typing import Any

import numpy as np
import torch

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.layouts import USE_A_FUNCTION, python_tokenizer
from nlpaudit.model.load.tokenizer import needs_python, stated_class
from nlpaudit.model.run.engine import pad
from nlpaudit.model.run.parity import FP32_TOLERANCE
from nlpaudit.model.run.torch_engine import TorchEngine
from nlpaudit.progress import Progress
from nlpaudit.tasks.encoding import Tokenizer
from nlpaudit.types import Query

_SHORT_QUERIES = (
    Query("the old town was not a good place"),
    Query("what did they have ?", "the people had a great time ."),
    Query(
        "It's 12.5 km to the Caf\u00e9 Z\u00fcrich, isn't it?", "No: \u6771\u4eac is (far) away!"
    ),
)
"""These cover a single text, a pair, and capitals, accents, punctuation and CJK characters."""
_LONG_QUERY = Query(" ".join(["a great time in the old town"] * 100) + " was not good")
"""This shows which end of a long text is cut off."""


def check_tokens(
    tokenizer: Tokenizer, auto_tokenizer: Any, folder: ModelFolder, progress: Progress
) -> list[Query]:
    """Report where the two tokenizers differ, and return the short queries that both encode alike.

    `auto_tokenizer` is None if transformers could not load it.
    """
    class_name = stated_class(folder)
    if auto_tokenizer is None:
        if class_name:
            progress.caution(
                f"transformers cannot load the tokenizer's class, {class_name}, so tokenizer.json "
                "is used unchecked. Compare a few scores with your own."
            )
        return []

    queries = (*_SHORT_QUERIES, _LONG_QUERY)
    alike = [query for query in queries if _encode_alike(tokenizer, auto_tokenizer, query)]
    # If no class is named, transformers only guesses one, and tokenizer.json is the better guide.
    if class_name and len(alike) < len(queries):
        if needs_python(folder):
            raise python_tokenizer(folder.path, class_name)
        progress.caution(
            f"tokenizer.json is used, and transformers' {class_name} splits some text differently, "
            "so its scores differ. If you serve with that class, load the tokenizer with "
            "AutoTokenizer and save it again."
        )

    model_has_token_types = folder.config.get("type_vocab_size") == 2
    inputs_are_stated = "model_input_names" in folder.tokenizer_config()
    if model_has_token_types and not tokenizer.token_types and not inputs_are_stated:
        progress.notice(
            "The tokenizer gives no token types in transformers, so it gives none here. If the "
            'model was trained on pairs with them, add "model_input_names": ["input_ids", '
            '"token_type_ids", "attention_mask"] to tokenizer_config.json.'
        )
    return [query for query in alike if query is not _LONG_QUERY]


def check_scores(
    engine: TorchEngine,
    tokenizer: Tokenizer,
    auto_tokenizer: Any,
    queries: list[Query],
    folder: ModelFolder,
) -> None:
    """Check that each query gets the same logits from our engine as from a plain call."""
    for query in queries:
        encoding = _encode(auto_tokenizer, query, tokenizer.max_tokens)
        inputs = {name: torch.tensor([row]) for name, row in encoding.items()}
        try:
            with torch.inference_mode():
                output = engine.network()(**inputs, return_dict=True)
                expected = engine.head.logits(output).numpy()
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            # transformers has no score to match, as for a pair in a model with one token type.
            continue
        actual = engine.run(pad([tokenizer.truncated(query)], tokenizer.pad_id)).logits
        tolerance = FP32_TOLERANCE * max(1, np.abs(expected).max())
        if np.abs(actual - expected).max() > tolerance:
            raise InputError(
                f"{folder.path} gives other scores here than in transformers, whose tokenizer "
                f"passes it {', '.join(encoding)}. {USE_A_FUNCTION}"
            )


def check_label_words(
    engine: TorchEngine, tokenizer: Tokenizer, pretrained: Any, progress: Progress
) -> None:
    """Caution if a language model would not go on with any of the --label-words.

    Its logits for them then say little, as when it starts every answer with a line break.
    """
    network = engine.network()
    rows = [tokenizer.truncated(query) for query in _SHORT_QUERIES]
    likeliest_tokens = []
    for row in rows:
        features = engine.run(pad([row], tokenizer.pad_id)).features
        assert features is not None
        last_state = torch.from_numpy(features[0, : features.shape[1] // 2])
        likeliest_tokens.append(int((network.vocabulary_weights @ last_state).argmax()))
    # A lone word is only one side of the answer, so it need not be the likeliest.
    if len(network.token_ids) > 1 and set(likeliest_tokens).isdisjoint(network.token_ids):
        next_token = pretrained.decode(likeliest_tokens[:1])
        progress.caution(
            f"On trial texts, the model's next token is {next_token!r}, "
            "and never one of --label-words, so its scores may mean little. Give its answers from "
            "their very start, with any spaces, and with \\n for a line break."
        )


def _encode(auto_tokenizer: Any, query: Query, max_tokens: int) -> Any:
    return auto_tokenizer(*query.texts, truncation=True, max_length=max_tokens)


def _encode_alike(tokenizer: Tokenizer, auto_tokenizer: Any, query: Query) -> bool:
    """Say whether both tokenizers give the query the same token ids and token types."""
    try:
        encoding = _encode(auto_tokenizer, query, tokenizer.max_tokens)
    except Exception:  # The Rust library raises plain Exception.
        return False
    row = tokenizer.truncated(query)
    type_ids = encoding.get("token_type_ids", row.type_ids)
    return bool(encoding["input_ids"] == row.ids and type_ids == row.type_ids)
