"""A few real models, downloaded by name."""

import pytest

import nlpaudit
import tiny
from nlpaudit import ScanSettings
from nlpaudit.data.builtin_text import builtin_folder

pytestmark = pytest.mark.hub

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_the_sentiment_model_is_right_and_a_probe_copies_it():
    settings = ScanSettings(
        corpus="builtin",
        attacks=["wiki"],
        budgets=[300],
        methods=["probe"],
        students=["sentence-transformers/all-MiniLM-L6-v2"],
        limit=120,
    )
    report = nlpaudit.scan(SST2, builtin_folder() / "reviews.csv", settings)
    assert report.victim.accuracy.value > 0.8
    assert report.runs[0].agreement.low > report.victim.majority_baseline.value


def test_the_squad_model_finds_an_answer_past_its_first_window(tmp_path):
    filler = "The weather was mild, and the market sold apples and pears. " * 60
    context = filler + "The lighthouse was built in 1871 by the harbour board."
    rows = [{"question": "When was the lighthouse built?", "context": context}]
    data = tiny.write_rows(tmp_path / "q.jsonl", rows)
    [span] = nlpaudit.predict("distilbert/distilbert-base-cased-distilled-squad", data)
    assert (span.answer, span.start) == ("1871", context.index("1871"))
