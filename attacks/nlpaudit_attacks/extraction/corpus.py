"""The public prose that a thief draws queries from, summarised in bounded memory."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from nlpaudit_attacks.spacing import joined, words_of

UNKNOWN = "<unk>"
TOP_WORDS = 10_000
SENTENCE_WORDS = range(4, 51)
MIN_PARAGRAPH_WORDS = 21
MAX_PARAGRAPH_WORDS = 600
HELD_OUT_SHARE = 0.1
MAX_PARAGRAPHS = 100_000
MAX_COUNTED_WORDS = 2_000_000

_HEADING = re.compile(r"=.*=")
_ESCAPE = re.compile(r" @([-,.])@ ")
_LOOSE_SPACE = re.compile(r" (?=[.,;:!?%)\]](?: |$)|'(?:s|t|d|m|re|ve|ll)\b|n't\b)|(?<=[(\[]) ")
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f][\"')\]]*$")
_ABBREVIATION = re.compile(r"\(?(?:(?:\w\.)+|(?:Mr|Mrs|Ms|Dr|St|Jr|No|Mt|Lt|Gen|Col|vs)\.)")


@dataclass(frozen=True)
class Corpus:
    """A sample of a text's paragraphs, with the word counts of the whole text."""

    blocks: Sequence[str]
    counts: Mapping[str, int]

    @cached_property
    def sentences(self) -> list[str]:
        found = (sentence for block in self.blocks for sentence in _split_sentences(block))
        return list(dict.fromkeys(joined(s) for s in found if len(s) in SENTENCE_WORDS))

    @cached_property
    def whole_sentences(self) -> list[str]:
        """Those from which no rare word has been taken out."""
        return [sentence for sentence in self.sentences if UNKNOWN not in sentence]

    @cached_property
    def paragraphs(self) -> list[str]:
        long = [block for block in self.blocks if _length(block) >= MIN_PARAGRAPH_WORDS]
        if len(long) * 4 < len(self.blocks):
            # A file with one short sentence a line has no paragraphs of its own.
            long = [" ".join(self.blocks[i : i + 6]) for i in range(0, len(self.blocks), 6)]
        return list(dict.fromkeys(long))

    @cached_property
    def words(self) -> list[str]:
        """The whole vocabulary, most frequent first."""
        known = (word for word in self.counts if UNKNOWN not in word)
        return sorted(known, key=lambda word: (-self.counts[word], word))

    @cached_property
    def cumulative_counts(self) -> list[int]:
        return list(accumulate(self.counts[word] for word in self.words))

    @cached_property
    def top_words(self) -> list[str]:
        return self.words[:TOP_WORDS]

    def split(self) -> tuple["Corpus", "Corpus"]:
        """The thief's part and a held-out part. They share a vocabulary and no paragraph."""
        blocks = list(dict.fromkeys(self.blocks))
        random.Random(0).shuffle(blocks)
        cut = max(1, round(len(blocks) * HELD_OUT_SHARE))
        return Corpus(blocks[cut:], self.counts), Corpus(blocks[:cut], self.counts)


def summarise(lines: Iterable[str], max_paragraphs: int = MAX_PARAGRAPHS) -> Corpus:
    """Read any amount of text once, keeping a uniform sample of its paragraphs."""
    rng = random.Random(0)
    counts: Counter[str] = Counter()
    sample: list[str] = []
    for seen, words in enumerate(_blocks(lines)):
        counts.update(words)
        if len(counts) > MAX_COUNTED_WORDS:
            counts = Counter(dict(counts.most_common(MAX_COUNTED_WORDS // 2)))
        if seen < max_paragraphs:
            sample.append(joined(words))
        elif (slot := rng.randint(0, seen)) < max_paragraphs:
            sample[slot] = joined(words)
    return Corpus(sample, dict(counts))


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """Words of each line, with WikiText's headings, escapes and loose punctuation undone."""
    for raw in lines:
        line = " ".join(raw.split())
        if line and not _HEADING.fullmatch(line):
            words = words_of(_LOOSE_SPACE.sub("", _ESCAPE.sub(r"\1", line)))
            for start in range(0, len(words), MAX_PARAGRAPH_WORDS):
                yield words[start : start + MAX_PARAGRAPH_WORDS]


def _length(block: str) -> int:
    return block.count(" ") + 1 if block.isascii() else len(words_of(block))


def _split_sentences(block: str) -> Iterator[list[str]]:
    sentence: list[str] = []
    for word in words_of(block):
        sentence.append(word)
        if _SENTENCE_END.search(word) and not _ABBREVIATION.fullmatch(word):
            yield sentence
            sentence = []
    if sentence:
        yield sentence
