import pytest

import nlpaudit
import tiny
from nlpaudit import ScanSettings


@pytest.fixture
def scan(victim, reviews, corpus, student):
    """A small scan. Keywords are settings, or arguments of `nlpaudit.scan`."""

    def call(model=victim, data=reviews, workspace=None, progress=None, **settings):
        small = {"attacks": "wiki", "budgets": 200, "methods": "probe"}
        settings = ScanSettings(**{"corpus": corpus, "students": str(student)} | small | settings)
        return nlpaudit.scan(model, data, settings, workspace=workspace, progress=progress)

    return call


@pytest.fixture
def spy():
    """A victim that records every text that it is sent."""

    def predict(texts):
        predict.seen += texts
        chances = [0.1 + 0.8 * tiny.mood(text) for text in texts]
        return [{"bad": 1 - chance, "good": chance} for chance in chances]

    predict.seen = []
    return predict
