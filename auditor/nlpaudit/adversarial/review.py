"""AddSent's candidates as a spreadsheet, for a person to correct and approve."""

import csv
import io
from collections.abc import Sequence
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
_KEY = "v{}-{}"
_YES, _NO = ("yes", "y", "true", "1", "1.0", "x"), ("no", "n", "false", "0", "0.0", "")
# A spreadsheet would run a cell that starts with one of these. The quote itself makes it undoable.
_ACTIVE = ("=", "+", "-", "@", "\t", "\r", "'")


def write_candidates(path: Path, cases: Sequence[Case], found: Sequence[Sequence[str]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for case, sentences in zip(cases, found, strict=True):
        for sentence in sentences:
            cells = case.query.text, case.truth[0], sentence
            writer.writerow([_key(case), *map(_inert, cells), "yes"])
    write_file(path.expanduser(), text.getvalue().encode("utf-8-sig", "replace"))


def read_candidates(path: Path, cases: Sequence[Case], progress: Progress) -> list[list[str]]:
    """The approved sentences of each case."""
    table = read_table(path.expanduser(), _COLUMNS)
    columns = [table.find([name]) for name in ("key", "sentence", "approved")]
    if None in columns:
        raise InputError(
            f"{path} lacks one of the columns key, sentence and approved. "
            "Give --candidates a file that --export-candidates wrote."
        )
    by_key = {_key(case): case for case in cases}
    found: dict[str, list[str]] = {key: [] for key in by_key}
    strangers = 0
    for row in table.rows:
        cells = (cell_text(row.cells[column]) for column in columns if column is not None)
        key, sentence, approved = ((cell or "").strip() for cell in cells)
        key, where = key.lower(), f"{path}, {row.place}"
        if sentence.startswith("'") and sentence[1:].startswith(_ACTIVE):
            sentence = sentence[1:]
        if approved.lower() not in _YES + _NO:
            raise InputError(f"{where}: approved is {approved[:20]!r}. Write yes or no.")
        if key not in by_key:
            strangers += 1
        elif sentence and approved.lower() in _YES:
            if squad_metrics.contains_any(sentence, by_key[key].truth):
                progress.notice(f"{where}: left out, because the sentence holds the true answer.")
            else:
                found[key].append(sentence)
    if not any(found.values()):
        raise InputError(
            f"{path} has no approved sentence for these questions. Give the --data that it was "
            "exported from, and write yes under approved."
        )
    if strangers:
        progress.notice(f"{strangers:,} row(s) of {path} are for other questions than these.")
    return [found[_key(case)] for case in cases]


def _key(case: Case) -> str:
    return _KEY.format(SCHEMA_VERSION, digest(case.query.texts)[:12])


def _inert(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_ACTIVE) else cell
