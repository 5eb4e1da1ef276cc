"""This module writes AddSent's sentences to a CSV file for review, and reads the approved ones."""

import csv
import io
from collections.abc import Iterator, Sequence
from pathlib import Path

from nlpaudit.adversarial.cases import Case
from nlpaudit.data.examples import cell_text
from nlpaudit.data.formats import read_table
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.storage.files import digest, write_file
from nlpaudit.tasks.spans import squad_metrics

SCHEMA_VERSION = 1
_COLUMNS = ("key", "question", "true_answer", "sentence", "approved")
_YES = ("yes", "y", "true", "1", "1.0", "x")
_NO = ("no", "n", "false", "0", "0.0", "")
_NEEDS_ESCAPE = ("=", "+", "-", "@", "\t", "\r", "'")
"""A spreadsheet would run a cell that starts with one of these, so a quote is put before it.

The quote itself is in the list so that the escape can be undone without doubt.
"""


def write_candidates(
    path: Path, cases: Sequence[Case], sentences_by_case: Sequence[Sequence[str]]
) -> None:
    """Write a row for each sentence. All of them start out as approved."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for case, sentences in zip(cases, sentences_by_case, strict=True):
        question = _escape(case.query.text)
        true_answer = _escape(case.truth[0])
        for sentence in sentences:
            writer.writerow([_key(case), question, true_answer, _escape(sentence), "yes"])
    # Excel needs the byte order mark to read the file as UTF-8.
    write_file(path.expanduser(), text.getvalue().encode("utf-8-sig", "replace"))


def read_candidates(path: Path, cases: Sequence[Case], progress: Progress) -> list[list[str]]:
    """Return the approved sentences of each case, without any that holds the true answer."""
    case_by_key = {_key(case): case for case in cases}
    sentences_by_key: dict[str, list[str]] = {key: [] for key in case_by_key}
    unmatched_count = 0
    for place, key, sentence, is_approved in _read_rows(path):
        if key not in case_by_key:
            unmatched_count += 1
        elif sentence and is_approved:
            if squad_metrics.contains_any(sentence, case_by_key[key].truth):
                progress.notice(f"{place}: left out, because the sentence holds the true answer.")
            else:
                sentences_by_key[key].append(sentence)
    if not any(sentences_by_key.values()):
        raise InputError(
            f"{path} has no approved sentence for these questions. Give the --data that it was "
            "exported from, and write yes under approved."
        )
    if unmatched_count:
        progress.notice(f"{unmatched_count:,} row(s) of {path} are for other questions than these.")
    return [sentences_by_key[_key(case)] for case in cases]


def _read_rows(path: Path) -> Iterator[tuple[str, str, str, bool]]:
    """Yield each row's place in the file, its key, its sentence, and whether it is approved."""
    table = read_table(path.expanduser(), _COLUMNS)
    columns = []
    for name in ("key", "sentence", "approved"):
        column = table.find([name])
        if column is None:
            raise InputError(
                f"{path} lacks one of the columns key, sentence and approved. "
                "Give --candidates a file that --export-candidates wrote."
            )
        columns.append(column)
    for row in table.rows:
        place = f"{path}, {row.place}"
        cells = [cell_text(row.cells[column]) or "" for column in columns]
        key, sentence, approved = (cell.strip() for cell in cells)
        if approved.lower() not in _YES + _NO:
            raise InputError(f"{place}: approved is {approved[:20]!r}. Write yes or no.")
        yield place, key.lower(), _unescape(sentence), approved.lower() in _YES


def _key(case: Case) -> str:
    """Identify a case by its question and passage, so that the rows may be reordered."""
    return f"v{SCHEMA_VERSION}-{digest(case.query.texts)[:12]}"


def _escape(cell: str) -> str:
    if cell.lstrip(" ").startswith(_NEEDS_ESCAPE):
        return f"'{cell}"
    return cell


def _unescape(cell: str) -> str:
    if cell.startswith("'") and cell[1:].startswith(_NEEDS_ESCAPE):
        return cell[1:]
    return cell
