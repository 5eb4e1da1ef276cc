"""This module summarises the public prose that a thief draws queries from, in bounded memory."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from nlpaudit_attacks.spacing import joined, words_of

UNKNOWN = "<unk>"
"""WikiText has this mark in place of each rare word."""
TOP_WORDS = 10_000
"""The paper's sentences use only this many of the most frequent words (appendix A.3)."""

# These lengths are judgements. Wider limits keep more text, but also more fragments and run-ons.
SENTENCE_WORDS = range(4, 51)
MIN_PARAGRAPH_WORDS = 21
MAX_PARAGRAPH_WORDS = 600
_LINES_PER_PARAGRAPH = 6

HELD_OUT_SHARE = 0.1
"""This is a judgement: holding out more gives more text to test on, and leaves the thief less."""

# These limits are judgements. Higher ones keep more of a large corpus, and take more memory.
MAX_PARAGRAPHS = 100_000
MAX_COUNTED_WORDS = 2_000_000

# WikiText writes "= Heading =", "role @-@ playing" and "it 's here ."
_HEADING = re.compile(r"=.*=")
_ESCAPE = re.compile(r" @([-,.])@ ")
_LOOSE_SPACE = re.compile(r" (?=[.,;:!?%)\]](?: |$)|'(?:s|t|d|m|re|ve|ll)\b|n't\b)|(?<=[(\[]) ")
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f][\"')\]]*$")
_ABBREVIATION = re.compile(r"\(?(?:(?:\w\.)+|(?:Mr|Mrs|Ms|Dr|St|Jr|No|Mt|Lt|Gen|Col|vs)\.)")


@dataclass(frozen=True)
class Corpus:
    """This is a sample of a text's lines, with the word counts of the whole text."""

    blocks: Sequence[str]
    """Each block is one line of the text, or a part of a very long line."""
    counts: Mapping[str, int]

    @cached_property
    def sentences(self) -> list[str]:
        """These are the distinct sentences of an ordinary length."""
        sentences = (
            joined(words)
            for block in self.blocks
            for words in _split_sentences(block)
            if len(words) in SENTENCE_WORDS
        )
        return list(dict.fromkeys(sentences))

    @cached_property
    def whole_sentences(self) -> list[str]:
        """These are the sentences from which no rare word has been taken out."""
        return [sentence for sentence in self.sentences if UNKNOWN not in sentence]

    @cached_property
    def paragraphs(self) -> list[str]:
        """These are the distinct blocks that are long enough to serve as passages."""
        paragraphs = [block for block in self.blocks if _word_count(block) >= MIN_PARAGRAPH_WORDS]
        if len(paragraphs) * 4 < len(self.blocks):
            # Under a quarter of the lines are long, as in a file with one short sentence a line.
            paragraphs = [
                " ".join(self.blocks[start : start + _LINES_PER_PARAGRAPH])
                for start in range(0, len(self.blocks), _LINES_PER_PARAGRAPH)
            ]
        return list(dict.fromkeys(paragraphs))

    @cached_property
    def words(self) -> list[str]:
        """This is the whole vocabulary, with the most frequent word first."""
        real_words = (word for word in self.counts if UNKNOWN not in word)
        return sorted(real_words, key=lambda word: (-self.counts[word], word))

    @cached_property
    def cumulative_counts(self) -> list[int]:
        """These are the running totals of the counts of `words`, for drawing words by frequency."""
        return list(accumulate(self.counts[word] for word in self.words))

    @cached_property
    def top_words(self) -> list[str]:
        return self.words[:TOP_WORDS]

    def split(self) -> tuple["Corpus", "Corpus"]:
        """Return the thief's part and a held-out part. They share a vocabulary, but no block."""
        blocks = list(dict.fromkeys(self.blocks))
        random.Random(0).shuffle(blocks)
        cut = max(1, round(len(blocks) * HELD_OUT_SHARE))
        return Corpus(blocks[cut:], self.counts), Corpus(blocks[:cut], self.counts)


def summarise(lines: Iterable[str], max_paragraphs: int = MAX_PARAGRAPHS) -> Corpus:
    """Read any amount of text once, and keep a uniform sample of it by reservoir sampling."""
    rng = random.Random(0)
    counts: Counter[str] = Counter()
    sample: list[str] = []
    for index, words in enumerate(_blocks(lines)):
        counts.update(words)
        if len(counts) > MAX_COUNTED_WORDS:
            counts = Counter(dict(counts.most_common(MAX_COUNTED_WORDS // 2)))
        if index < max_paragraphs:
            sample.append(joined(words))
            continue
        slot = rng.randint(0, index)
        if slot < max_paragraphs:
            sample[slot] = joined(words)
    return Corpus(sample, dict(counts))


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield the words of each line, without WikiText's headings, escapes and loose spaces."""
    for raw_line in lines:
        line = " ".join(raw_line.split())
        if not line or _HEADING.fullmatch(line):
            continue
        line = _ESCAPE.sub(r"\1", line)
        words = words_of(_LOOSE_SPACE.sub("", line))
        for start in range(0, len(words), MAX_PARAGRAPH_WORDS):
            yield words[start : start + MAX_PARAGRAPH_WORDS]


def _word_count(block: str) -> int:
    if block.isascii():
        # A block has single spaces, and counting them is faster than splitting it.
        return block.count(" ") + 1
    return len(words_of(block))


def _split_sentences(block: str) -> Iterator[list[str]]:
    sentence: list[str] = []
    for word in words_of(block):
        sentence.append(word)
        if _SENTENCE_END.search(word) and not _ABBREVIATION.fullmatch(word):
            yield sentence
            sentence = []
    if sentence:
        yield sentence
