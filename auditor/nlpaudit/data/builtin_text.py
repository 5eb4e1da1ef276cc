"""This module reads the text that comes with the package. A language model wrote all of it."""

import csv
import random
from importlib.resources import files
from pathlib import Path


def builtin_folder() -> Path:
    """Give the folder that holds the built-in text."""
    return Path(str(files("nlpaudit.data") / "builtin"))


def everyday_sentences() -> list[str]:
    """Give short, honest messages on many topics, written as people type them."""
    return _read_lines("everyday.txt")


def informal_sentences() -> list[str]:
    """Give posts, comments, questions to a help desk and product reviews."""
    return _read_lines("informal.txt")


def builtin_sample(size: int) -> list[str]:
    """Give a fixed sample of short texts of every kind: messages, posts, reviews and prose."""
    _header, *review_rows = csv.reader(_read_lines("reviews.csv"))
    reviews = [row[0] for row in review_rows]
    paragraphs = _read_lines("corpus-world.txt")
    first_sentences = [paragraph.partition(". ")[0] for paragraph in paragraphs if paragraph]
    texts = [*everyday_sentences(), *informal_sentences(), *reviews, *first_sentences]
    return random.Random(0).sample(texts, size)


def _read_lines(name: str) -> list[str]:
    return (builtin_folder() / name).read_text(encoding="utf-8").splitlines()
