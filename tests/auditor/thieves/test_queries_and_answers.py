import numpy as np
import pytest

import tiny
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.answers import Oracle
from nlpaudit.model.loader import load_model
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.thieves.overlap import Overlap
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.tables import QUERY_SOURCES


@pytest.mark.parametrize("source", QUERY_SOURCES)
def test_a_source_is_seeded_and_gives_no_repeat_and_no_evaluation_row(source, corpus):
    own, text = [*map(Query, tiny.sentences(20, 3))], load_corpus(corpus, Progress()).corpus
    task = Sentence(SingleLabel(("bad", "good")))
    first = Sources(task, text, None, own).queries(source, 60)
    assert len(set(first)) == 60
    assert Sources(task, text, None, own).queries(source, 30) == first[:30]
    assert Sources(task, text, None, own).queries(source, 60, seed=1) != first
    assert not set(first[:5]) & set(
        Sources(task, text, Overlap(first[:5]), own).queries(source, 60)
    )


def test_outputs_are_computed_once_and_also_serve_a_request_for_answers(victim, tmp_path):
    model = load_model(ModelSettings(victim), None, Progress(), features=True).model
    queries, oracle = (
        [*map(Query, tiny.sentences(9))],
        Oracle(model, Cache(tmp_path / "c"), Progress()),
    )
    expected = model.run(queries)
    oracle.outputs(queries, "")
    model.run = lambda *_: pytest.fail("ran twice")
    kept = oracle.outputs(queries, "")
    assert oracle.ask(queries, "") == [output.answer for output in kept]
    for ours, theirs in zip(kept, expected, strict=True):
        assert ours.answer.label == theirs.answer.label
        np.testing.assert_allclose(ours.logits[0], theirs.logits[0], atol=1e-4)
        np.testing.assert_allclose(ours.features, theirs.features, atol=1e-4)
