"""This thief has a small language model write queries from the labels' names, which replies show.

The prompt opens a numbered list, so a plain language model can go on with it as well as a chat
model can, and one prompt gives several texts. It was chosen on training rows of three data sets.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch

from nlpaudit_attacks.networks import mixed_precision

NEW_TOKENS = 48
"""This is a judgement: more tokens give more texts from each prompt, and take longer."""
_LIKELIEST_TOKENS = 100
"""This is a judgement: sampling from more tokens gives texts that vary more, but read worse."""
_FEWEST_WORDS = 2
"""An item of one word is hardly a message, and is dropped."""
_MOST_NAME_CHARS = 200
"""The topic and the label are each cut to this length, so that a prompt fits any model."""
_LIST_ITEM = re.compile(r'(?:\A|\n\d+\. ")([^"\n]+)"')


def prompt(label: str, topic: str | None) -> str:
    """Write the prompt for one class. `label` is empty if the class has only a number."""
    heading = "Examples of user messages"
    if label:
        heading += f' with the label "{label[:_MOST_NAME_CHARS]}"'
    if topic:
        one_line_topic = " ".join(topic.split())
        heading = f"Topic: {one_line_topic[:_MOST_NAME_CHARS]}\n{heading}"
    return f'{heading}:\n1. "'


def listed_texts(continuation: str) -> list[str]:
    """Return the finished items of the list that the model wrote. The prompt opened the first."""
    texts = (item.strip() for item in _LIST_ITEM.findall(continuation))
    return [text for text in texts if len(text.split()) >= _FEWEST_WORDS]


def continue_prompts(network: Any, tokenizer: Any, prompts: Sequence[str], seed: int) -> list[str]:
    """Sample one continuation of each prompt. `tokenizer` must have a padding token."""
    batch = tokenizer(list(prompts), padding=True, padding_side="left", return_tensors="pt")
    prompt_ids = batch["input_ids"].to(network.device)
    mask = batch["attention_mask"].to(network.device)
    gpus = [network.device] if network.device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus), mixed_precision(network):
        torch.manual_seed(seed)
        output_ids = network.generate(
            prompt_ids,
            attention_mask=mask,
            do_sample=True,
            temperature=1.0,
            top_k=_LIKELIEST_TOKENS,
            top_p=1.0,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=tokenizer.pad_token_id,
        )
    new_ids = output_ids[:, prompt_ids.shape[1] :]
    return list(tokenizer.batch_decode(new_ids, skip_special_tokens=True))
