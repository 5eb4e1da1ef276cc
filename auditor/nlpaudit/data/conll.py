"""This module reads CoNLL, which has a word on each line and a blank line after each sentence."""

import re
from collections.abc import Sequence
from pathlib import Path

from nlpaudit.data.table import Row, Table
from nlpaudit.errors import InputError

_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_DOCUMENT_START = "-DOCSTART-"
_ENTITY_TAG = re.compile(r"O|[BIESLU]-\S+")
_CONLL_U_LINE = re.compile(r"\d+(?:[-.]\d+)?(?:\t[^\t]+){9}")
_PART_OF_SPEECH_LINE = re.compile(r"\S+[ \t](?:[A-Z]{1,5}\$?|[^\w\s]{1,2})")
# These are judgements. Looser ones would read untidier files, and take more tables for CoNLL.
_MIN_WORD_LINE_SHARE = 0.8
_MIN_WORDS_PER_SENTENCE = 3
_MAX_UNBROKEN_WORDS = 200
"""A longer file with no blank line has lost its sentence breaks."""

_Lines = Sequence[tuple[int, str]]
"""These are the lines that are not blank, each with its number in the file."""


def is_conll(sample: _Lines, suffix: str) -> bool:
    """Say whether a file's first lines are in one of the CoNLL layouts."""
    if sample and sample[0][1].startswith(_DOCUMENT_START):
        return True
    sentences = _sentences(sample)
    lines = [line for sentence in sentences for _, line in sentence]
    if not lines:
        return False
    enough = _MIN_WORD_LINE_SHARE * len(lines)
    rows = [line.split() for line in lines]
    if suffix in _SUFFIXES and len(sentences) > 1:
        return True

    usual_width = len(rows[-1])
    full_rows = [cells for cells in rows if len(cells) == usual_width]
    if usual_width > 1 and len(full_rows) >= enough:
        for column in zip(*full_rows, strict=True):
            tags = [cell for cell in column if _ENTITY_TAG.fullmatch(cell)]
            has_entities_or_breaks = set(tags) != {"O"} or len(sentences) > 1
            if len(tags) >= enough and "O" in tags and has_entities_or_breaks:
                return True

    if not 1 < len(sentences) <= len(lines) / _MIN_WORDS_PER_SENTENCE:
        return False
    word_lines = [
        line
        for line in lines
        if _CONLL_U_LINE.fullmatch(line) or _PART_OF_SPEECH_LINE.fullmatch(line)
    ]
    has_full_stops = any("." in cells[:2] for cells in rows)
    return has_full_stops and len(word_lines) >= enough


def read_conll(lines: _Lines, path: Path) -> Table:
    """Make a row of each sentence, from the words in the first column and the tags in the last."""
    sentences = _sentences(lines)
    if len(sentences) == 1 and len(sentences[0]) > _MAX_UNBROKEN_WORDS:
        raise _layout_error(path, "it has no blank line between sentences")
    rows = [_sentence_row(sentence, path) for sentence in sentences]
    words = [word for row in rows for word in row.cells[0].split()]
    numbers = [word for word in words if word[-1].isdecimal()]
    if len(numbers) > _MIN_WORD_LINE_SHARE * len(words):
        raise _layout_error(path, "its first column holds numbers or ids")
    remark = f"{path} is CoNLL: its {len(rows):,} sentence(s) have their tags in the last column."
    return Table(path, ["text", "ner_tags"], rows, [remark])


def _sentences(lines: _Lines) -> list[list[tuple[int, str]]]:
    """Group the lines of words. A gap in their numbers ends a sentence."""
    sentences: list[list[tuple[int, str]]] = []
    next_number = None
    for number, line in lines:
        if line.startswith(_DOCUMENT_START) or _is_comment(line):
            continue
        if number != next_number:
            sentences.append([])
        sentences[-1].append((number, line))
        next_number = number + 1
    return sentences


def _is_comment(line: str) -> bool:
    """Say whether a line is a comment. A hashtag is a word, and has a tag."""
    return line.startswith("#") and not _ENTITY_TAG.fullmatch(line.split()[-1])


def _sentence_row(sentence: _Lines, path: Path) -> Row:
    """Join a sentence's words into its text, and list their tags."""
    place = f"line {sentence[0][0]}"
    rows: list[list[str]] = []
    for number, line in sentence:
        cells = line.split()
        if len(cells) < 2 or not _ENTITY_TAG.fullmatch(cells[-1]):
            raise _layout_error(path, f"line {number} does not end in a tag such as O or B-PER")
        if rows and len(cells) != len(rows[0]):
            raise _layout_error(path, f"line {number} has other columns than {place}")
        rows.append(cells)

    words = [cells[0] for cells in rows]
    return Row(place, [" ".join(words), [cells[-1] for cells in rows]])


def _layout_error(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path} looks like CoNLL, with a word on each line, but {fault}. Put the word first, its "
        "entity tag last and a blank line after each sentence, or give JSON Lines with "
        '"tokens" and "ner_tags".'
    )
