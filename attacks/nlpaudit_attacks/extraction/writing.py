"""Queries that a small language model writes from the labels' names, which any reply shows.

The prompt opens a numbered list, so a plain language model can go on with it as well as a chat
model, and one prompt gives several texts. It was chosen on training rows of three data sets.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch

from nlpaudit_attacks.networks import mixed_precision

NEW_TOKENS = 48
_LIKELIEST_TOKENS = 100
_FEWEST_WORDS = 2
_LONGEST_PART = 200
"""Characters of the topic or a label, so that a prompt fits any writer."""
_ITEM = re.compile(r'(?:\A|\n\d+\. ")([^"\n]+)"')


def prompt(label: str, topic: str | None) -> str:
    """`label` is empty for a class that has only a number."""
    about = f"Topic: {' '.join(topic.split())[:_LONGEST_PART]}\n" if topic else ""
    labelled = f' with the label "{label[:_LONGEST_PART]}"' if label else ""
    return f'{about}Examples of user messages{labelled}:\n1. "'


def listed_texts(continuation: str) -> list[str]:
    """The list's finished items. The prompt has opened the first."""
    found = (item.strip() for item in _ITEM.findall(continuation))
    return [text for text in found if len(text.split()) >= _FEWEST_WORDS]


def continue_prompts(network: Any, tokenizer: Any, prompts: Sequence[str], seed: int) -> list[str]:
    """`tokenizer` must have a padding token."""
    rows = tokenizer(list(prompts), padding=True, padding_side="left", return_tensors="pt")
    ids, mask = (rows[name].to(network.device) for name in ("input_ids", "attention_mask"))
    devices = [network.device] if network.device.type == "cuda" else []
    with torch.random.fork_rng(devices=devices), mixed_precision(network):
        torch.manual_seed(seed)
        written = network.generate(
            ids,
            attention_mask=mask,
            do_sample=True,
            temperature=1.0,
            top_k=_LIKELIEST_TOKENS,
            top_p=1.0,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.pad_token_id,
        )
    return list(tokenizer.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True))
