"""Lists and data frames stand wherever a data file does."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow
import pytest

import nlpaudit
import tiny
from nlpaudit import DataSettings, InputError, ModelSettings, Query, ScanSettings

TEXTS = tiny.sentences(12)
DICTS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


@pytest.mark.parametrize(
    "rows",
    [
        TEXTS,
        tuple(TEXTS),
        np.array(TEXTS),
        [*map(Query, TEXTS)],
        DICTS,
        {"text": TEXTS},
        pyarrow.Table.from_pylist(DICTS),
        DataSettings([{"a": "not this one", "b": text} for text in TEXTS], text_column="b"),
    ],
    ids=["list", "tuple", "array", "queries", "dicts", "columns", "arrow", "named column"],
)
def test_rows_get_the_answers_of_their_file(victim, rows):
    Path("rows.txt").write_text("\n".join(TEXTS))
    assert nlpaudit.predict(victim, rows) == nlpaudit.predict(victim, "rows.txt")


def test_a_data_frame_keeps_its_missing_rows_in_place(victim):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"when": pandas.Timestamp(0), "text": [*TEXTS, np.nan]})
    expected = [*nlpaudit.predict(victim, TEXTS), None]
    assert nlpaudit.predict(victim, frame) == nlpaudit.predict(victim, frame.text) == expected


def test_pairs_are_read_as_two_texts(victim):
    model, pairs = ModelSettings(victim, task="pair"), list(pairwise(TEXTS))
    named = [{"premise": first, "hypothesis": second} for first, second in pairs]
    assert nlpaudit.predict(model, pairs) == nlpaudit.predict(model, named)


@pytest.mark.parametrize("rows", [[], 7, b"text", [object()]])
def test_what_is_no_rows_is_refused_in_words(victim, rows):
    with pytest.raises(InputError, match="Give a"):
        nlpaudit.predict(victim, rows)


def test_a_scan_keeps_no_given_text_and_shows_itself_escaped(victim, corpus, student):
    scored, scraped = tiny.sentences(60, seed=1), tiny.sentences(60, seed=2)
    settings = ScanSettings(
        corpus=corpus, students=str(student), methods="probe", budgets=50, thief_data=scraped
    )
    report = nlpaudit.scan(victim, scored, settings)
    kept = "".join(path.read_text() for path in Path(".audit").rglob("*.json"))
    assert not [text for text in scored + scraped if text in kept]
    report.cautions.append("<script>")
    assert "scraped text like yours" in report._repr_html_()
    assert "<script>" not in report._repr_html_()
