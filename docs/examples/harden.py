"""This example fine-tunes a classifier on the file that `audit robustness --export` wrote.

    python harden.py model/ examples.jsonl hardened/

The model learns to give each changed text the scores that it gave the original, and to keep its
scores for the originals. So it needs no labels, and serves for a multi-label model too.
"""

import argparse
import json
import random
from pathlib import Path

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    get_linear_schedule_with_warmup,
)

# These three are the usual settings for fine-tuning BERT.
BATCH_SIZE = 16
WARM_UP_SHARE = 0.1
MAX_GRADIENT_NORM = 1.0

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", help="a transformers folder or a Hugging Face id")
parser.add_argument("examples", type=Path, help="the file from --export")
parser.add_argument("out", type=Path, help="a new folder for the hardened model")
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--learning-rate", type=float, default=5e-5)
arguments = parser.parse_args()
if arguments.out.exists():
    parser.error(f"{arguments.out} exists. Name a new folder.")

random.seed(0)
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
model = AutoModelForSequenceClassification.from_pretrained(arguments.model).to(device)
config = model.config
has_sigmoid = config.problem_type == "multi_label_classification" or config.num_labels == 1

# An input is one text, or a pair of which the attack changed the second.
original_of = {}
for line in arguments.examples.read_text(encoding="utf-8").splitlines():
    row = json.loads(line)
    if "text_pair" in row:
        changed = (row["text"], row["text_pair"])
        original = (row["text"], row["original"])
    else:
        changed = row["text"]
        original = row["original"]
    original_of[changed] = original
    original_of[original] = original


def batches(inputs):
    """Group inputs of similar length, which saves time on padding."""
    ordered = sorted(inputs, key=lambda item: len(tokenizer([item])["input_ids"][0]))
    return [ordered[start : start + BATCH_SIZE] for start in range(0, len(ordered), BATCH_SIZE)]


def logits_of(batch):
    encoded = tokenizer(batch, padding=True, truncation=True, return_tensors="pt")
    return model(**encoded.to(device)).logits


scores_of = {}
with torch.no_grad():
    for batch in batches(dict.fromkeys(original_of.values())):
        logits = logits_of(batch)
        scores = logits.sigmoid() if has_sigmoid else logits.softmax(dim=1)
        scores_of.update(zip(batch, scores, strict=True))

training_batches = batches(original_of)
steps = arguments.epochs * len(training_batches)
optimiser = torch.optim.AdamW(model.parameters(), lr=arguments.learning_rate, fused=True)
schedule = get_linear_schedule_with_warmup(optimiser, int(WARM_UP_SHARE * steps), steps)
loss_of = binary_cross_entropy_with_logits if has_sigmoid else cross_entropy
model.train()
for epoch in range(1, arguments.epochs + 1):
    random.shuffle(training_batches)
    for batch in training_batches:
        targets = torch.stack([scores_of[original_of[item]] for item in batch])
        loss_of(logits_of(batch), targets).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    print(f"Finished epoch {epoch} of {arguments.epochs}.", flush=True)

model.save_pretrained(arguments.out)
tokenizer.save_pretrained(arguments.out)
