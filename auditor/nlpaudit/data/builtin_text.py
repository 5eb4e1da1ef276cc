"""The model-written text that comes with the package."""

import csv
import random
from importlib.resources import files
from pathlib import Path


def builtin_folder() -> Path:
    return Path(str(files("nlpaudit.data") / "builtin"))


def everyday_sentences() -> list[str]:
    """Short honest messages on many topics, in the way that people type them."""
    return (builtin_folder() / "everyday.txt").read_text(encoding="utf-8").splitlines()


def informal_sentences() -> list[str]:
    """Posts, comments, questions to a help desk and product reviews."""
    return (builtin_folder() / "informal.txt").read_text(encoding="utf-8").splitlines()


def builtin_sample(size: int) -> list[str]:
    """Short texts of every built-in kind: messages, posts, reviews and prose."""
    with (builtin_folder() / "reviews.csv").open(encoding="utf-8", newline="") as file:
        reviews = [row[0] for row in csv.reader(file)][1:]
    prose = (builtin_folder() / "corpus-world.txt").read_text(encoding="utf-8").splitlines()
    openings = [paragraph.partition(". ")[0] for paragraph in prose if paragraph]
    texts = [*everyday_sentences(), *informal_sentences(), *reviews, *openings]
    return random.Random(0).sample(texts, size)
