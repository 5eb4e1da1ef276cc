"""This module reads CoNLL, which has a word on each line and a blank line after each sentence."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from nlpaudit.data.table import Row, Table
from nlpaudit.errors import InputError

_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
_DOCUMENT_START = "-DOCSTART-"
_ENTITY_TAG = re.compile(r"[OBI]|[BIESLUM][-_]\S+|\S+[-_][BI]")
_BARE_TAG = re.compile(r"[A-Z][A-Z_]*")
"""In the IO scheme a tag is only its type. Parts of speech look the same, but have no `O`."""
_LANGUAGE_PREFIX = re.compile(r"[a-z-]{2,12}:(?=.)")
"""WikiANN writes its language before each word, as in "en:Oslo"."""
_WORD_NAMES = ("word", "words", "token", "tokens")
_SENTENCE_ID_NAMES = ("sentence_id", "sentence #", "sentence_idx", "sent_id", "sentence")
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
    """Make a row of each sentence, from the column of words and the column of entity tags."""
    if lines[0][1].split()[0].casefold() in _WORD_NAMES and not _has_tag(lines[0][1]):
        lines = lines[1:]
    sentences = _sentences(lines)
    if len(sentences) == 1 and len(sentences[0]) > _MAX_UNBROKEN_WORDS:
        raise _layout_error(path, "it has no blank line between sentences")
    columns = _columns(sentences, path)
    word_column, tag_column = _word_and_tag_columns(columns, path)
    words = iter(_without_language(columns[word_column]))
    tags = iter(columns[tag_column])
    rows = []
    for sentence in sentences:
        text = " ".join(islice(words, len(sentence)))
        rows.append(Row(f"line {sentence[0][0]}", [text, list(islice(tags, len(sentence)))]))
    remark = (
        f"{path} is CoNLL: its {len(rows):,} sentence(s) have their words in column "
        f"{word_column + 1}, and their tags in column {tag_column + 1}."
    )
    return Table(path, ["text", "ner_tags"], rows, [remark])


def one_sentence_a_row(table: Table) -> Table:
    """Join the rows of a table that has a word, its tag and its sentence's id in each row."""
    word_column = table.find(_WORD_NAMES)
    id_column = table.find(_SENTENCE_ID_NAMES)
    if word_column is None or id_column is None:
        return table
    tag_columns = [
        column
        for column in range(table.width)
        if _holds_tags([str(row.cells[column]) for row in table.sample], _ENTITY_TAG)
    ]
    if not tag_columns:
        return table
    sentences: list[list[Row]] = []
    for row in table.rows:
        # Some files give the id only beside a sentence's first word.
        sentence_id = row.cells[id_column]
        if not sentences or sentence_id not in (None, "", sentences[-1][0].cells[id_column]):
            sentences.append([])
        sentences[-1].append(row)
    rows = []
    for sentence in sentences:
        text = " ".join(str(row.cells[word_column]) for row in sentence)
        rows.append(
            Row(sentence[0].place, [text, [row.cells[tag_columns[-1]] for row in sentence]])
        )
    remark = f"{table.path} has a word in each row, and they make {len(rows):,} sentence(s)."
    return Table(table.path, ["text", "ner_tags"], rows, [*table.remarks, remark])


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


def _has_tag(line: str) -> bool:
    return any(_ENTITY_TAG.fullmatch(cell) for cell in line.split())


def _columns(sentences: Sequence[_Lines], path: Path) -> list[tuple[str, ...]]:
    """Split the lines of all the sentences into columns, which each line must have alike."""
    lines = [line for sentence in sentences for line in sentence]
    rows = [line.split() for _, line in lines]
    for (number, _), cells in zip(lines, rows, strict=True):
        if len(cells) != len(rows[0]):
            raise _layout_error(path, f"line {number} has other columns than line {lines[0][0]}")
    return list(zip(*rows, strict=True))


def _holds_tags(cells: Sequence[str], pattern: re.Pattern[str]) -> bool:
    return "O" in cells and all(pattern.fullmatch(cell) for cell in set(cells))


def _holds_numbers(cells: Sequence[str]) -> bool:
    numbers = [cell for cell in cells if cell[-1].isdecimal()]
    return len(numbers) > _MIN_WORD_LINE_SHARE * len(cells)


def _word_and_tag_columns(columns: Sequence[Sequence[str]], path: Path) -> tuple[int, int]:
    """Find the words, which come first apart from their numbers or tags, and the entity tags."""
    tag_columns = [index for index, cells in enumerate(columns) if _holds_tags(cells, _ENTITY_TAG)]
    if len(columns) > 1 and len(columns) - 1 not in tag_columns:
        last = columns[-1]
        if _holds_tags(last, _BARE_TAG) or all(_ENTITY_TAG.fullmatch(cell) for cell in last):
            tag_columns.append(len(columns) - 1)
    if not tag_columns:
        raise _layout_error(path, "no column holds only tags such as O and B-PER")
    others = [index for index in range(len(columns)) if index not in tag_columns]
    word_columns = [index for index in others[:2] if not _holds_numbers(columns[index])]
    if not word_columns:
        raise _layout_error(path, "its first columns hold numbers or ids")
    # CoNLL-2003 has chunk tags before its entity tags. GermEval numbers its words, and has the
    # tags of nested entities last.
    is_numbered = _holds_numbers(columns[0])
    return word_columns[0], tag_columns[0] if is_numbered else tag_columns[-1]


def _without_language(words: Sequence[str]) -> Sequence[str]:
    prefix = _LANGUAGE_PREFIX.match(words[0])
    if prefix and all(word.startswith(prefix[0]) for word in words):
        return [word.removeprefix(prefix[0]) for word in words]
    return words


def _layout_error(path: Path, fault: str) -> InputError:
    return InputError(
        f"{path} looks like CoNLL, with a word on each line, but {fault}. Give each word, then its "
        "entity tag, and a blank line after each sentence, or give JSON Lines with "
        '"tokens" and "ner_tags".'
    )
