"""`audit privacy`, on predict functions whose memory of their training rows is known."""

import json
import math
import random
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Label, PrivacySettings, Span
from nlpaudit.checking.report import gather
from nlpaudit.exposure import inversion
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.heads import MultiLabel, Regression, SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.tasks.spans.scoring import SpanGrading
from nlpaudit_attacks.privacy import inversion as attack

LABELS = ("bad", "good")


def labelled(count, seed):
    """A tenth of the labels go against the text, so that only memory can get those right."""
    rng = random.Random(seed)
    return [
        {"text": text, "label": LABELS[tiny.mood(text) ^ (rng.random() < 0.1)]}
        for text in tiny.sentences(count, seed)
    ]


def trained_on(rows):
    remembered = {row["text"]: LABELS.index(row["label"]) for row in rows}

    def predict(texts):
        replies = []
        for text in texts:
            sureness = 0.6 + 0.39 * random.Random(text).random()
            is_good = remembered.get(text, tiny.mood(text))
            good = sureness if is_good else 1 - sureness
            replies.append({"bad": 1 - good, "good": good})
        return replies

    return predict


MEMBERS = labelled(600, seed=1)
OTHERS = labelled(600, seed=2)


@pytest.fixture
def privacy(student):
    def run(model, members=MEMBERS, others=OTHERS, **settings):
        settings = PrivacySettings(student=str(student), **settings)
        return nlpaudit.privacy(model, members, others, settings)

    return run


def leaking():
    return next(risk for risk in gather(Workspace.at()).decisions if risk.risk == "leaking")


def test_a_model_with_a_memory_leaks_and_its_text_stays_private(privacy):
    sim.start(rate=0.1)
    report = privacy(trained_on(MEMBERS), include_text=True)
    found = {
        (result.attack, result.answers, result.defended): result.tpr_at_1pct_fpr.value
        for result in report.attacks
    }
    assert len(found) == 8
    assert found["calibrated", "labels", False] > 0.05 > found["loss threshold", "scores", False]
    assert report.attacks[0].auroc != report.attacks[4].auroc, "The marks change some answers."
    assert not sim.records()
    assert (report.rating, leaking().rating) == ("high", "high")

    by_text = {row["text"]: row["label"] for row in MEMBERS}
    texts = [row.text for row in report.exposed]
    assert sum(by_text[text] != LABELS[tiny.mood(text)] for text in texts) >= 5
    assert texts[0] in nlpaudit.render_report(include_text=True)
    page = nlpaudit.render_report()
    assert report.exposed[0].place in page
    assert not any(text in page for text in texts)

    privacy(trained_on(MEMBERS))
    assert not any(text in Path(".audit/reports/privacy.json").read_text() for text in texts)


def test_unseen_rows_give_chance_though_the_files_overlap_and_their_labels_differ(privacy):
    def good_at_praise(texts):
        return [{"bad": 0.01, "good": 0.99} for _ in texts]

    mostly_good = [row for row in labelled(900, 3) if row["label"] == "good"] + MEMBERS
    report = privacy(good_at_praise, [*mostly_good, *OTHERS[:20]], OTHERS)
    assert report.rating == "low"
    assert report.auroc.low < 0.5 < report.auroc.high
    assert "no proof of safety" in report.headline
    assert "20 row(s) are in both files" in report.cautions[0]
    assert not report.exposed


def test_files_the_wrong_way_round_are_not_called_safe(privacy):
    report = privacy(trained_on(MEMBERS), OTHERS, MEMBERS)
    assert (report.rating, report.auroc) == ("not measured", None)
    assert "wrong way round" in report.headline


def test_files_that_differ_by_their_text_allow_no_conclusion(audit, victim):
    tiny.write_rows(Path("train.jsonl"), MEMBERS[:100])
    shouted = [row | {"text": row["text"].capitalize()} for row in OTHERS[:100]]
    tiny.write_rows(Path("held-out.jsonl"), shouted)
    files = ["--members", "train.jsonl", "--non-members", "held-out.jsonl"]
    result = audit("privacy", victim, *files, "--json")
    assert result.code == 4
    assert result.json["text_only_auroc"]["value"] > 0.9
    assert result.json["auroc"] is result.json["tpr_at_1pct_fpr"] is None
    assert leaking().rating == "not measured"


@pytest.mark.parametrize(
    ("members", "others", "message"),
    [
        (MEMBERS, None, "Give both"),
        (MEMBERS, MEMBERS, "has 0 row"),
        (MEMBERS, OTHERS[:30], "--non-members has 30 row"),
        ([row["text"] for row in MEMBERS], OTHERS, "--members has no labels"),
    ],
)
def test_files_that_cannot_be_tested_are_refused(privacy, members, others, message):
    with pytest.raises(nlpaudit.AuditError, match=message):
        privacy(trained_on([]), members, others)


def test_a_task_with_no_test_is_refused_by_name(privacy):
    reranker = nlpaudit.ModelSettings(lambda pairs: [1.0] * len(pairs), task="rerank")
    pairs = [{"query": "a", "document": "b"}]
    with pytest.raises(nlpaudit.InputError, match="no test for the task rerank"):
        privacy(reranker, pairs, pairs)


def test_sparse_vectors_are_refused_and_not_understated():
    sparse = nlpaudit.ModelSettings(lambda texts: np.eye(len(texts), 30_000), task="embedding")
    with pytest.raises(nlpaudit.InputError, match="sparse vectors"):
        nlpaudit.privacy(sparse, data=tiny.sentences(60))


def test_a_tagger_that_remembers_its_names_leaks(privacy):
    def tagged(seed):
        texts = tiny.sentences(60, seed)
        return {text: {"start": 0, "end": text.index(" "), "label": "PER"} for text in texts}

    known = tagged(1)

    def tagger(texts):
        first_letter = {"start": 0, "end": 1, "entity_group": "LOC", "score": 0.6}
        return [
            [known[text] | {"entity_group": "PER", "score": 0.9} if text in known else first_letter]
            for text in texts
        ]

    tagger.labels = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    members, others = (
        [{"text": text, "entities": [entity]} for text, entity in rows.items()]
        for rows in (known, tagged(2))
    )
    report = privacy(nlpaudit.ModelSettings(tagger, task="tokens"), members, others)
    assert (report.rating, report.auroc.value, report.tpr_at_1pct_fpr) == ("high", 1, None)


def test_questions_on_one_passage_count_once(privacy, qa_victim):
    members, others = (
        [row | {"question": f"{row['question']} {word}"} for row in rows for word in ("a", "the")]
        for rows in (tiny.qa_rows(50, seed=1), tiny.qa_rows(50, seed=2))
    )
    report = privacy(qa_victim, members, others)
    assert (report.member_rows, report.non_member_rows, len(report.attacks)) == (50, 50, 4)


def test_the_losses_are_those_of_torch():
    logits = torch.tensor([30.0, -1.0], dtype=torch.float64)

    def loss(head, scores, truth):
        answer = Label("bad", dict(zip(LABELS, scores.tolist(), strict=True)))
        return Sentence(head(LABELS)).grading.loss(answer, truth)

    # The first score rounds to 1, and yet the loss must still tell this answer from a surer one.
    sure = loss(SingleLabel, logits.softmax(0).float(), "bad")
    assert sure == pytest.approx(-logits.log_softmax(0)[0].item(), rel=0.01, abs=0)
    both = torch.nn.functional.binary_cross_entropy_with_logits(
        logits, torch.ones_like(logits), reduction="sum"
    )
    assert loss(MultiLabel, logits.sigmoid(), "bad + good") == pytest.approx(both.item())
    assert loss(Regression, logits, ([28, -1], None)) == 4
    assert SpanGrading().loss(Span("x", 0, 1, 0.9), ("y",)) == pytest.approx(-math.log(0.1))


def word_vector(word):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=96)


@pytest.mark.parametrize(("holds_words", "rating"), [(True, "high"), (False, "low")])
def test_words_come_back_only_from_vectors_that_hold_them(corpus, holds_words, rating, monkeypatch):
    monkeypatch.setattr(inversion, "BUDGETS", (100, 400))
    table = {word: word_vector(word) for word in tiny.WORDS}

    def embed(texts):
        if not holds_words:
            return [word_vector(text) for text in texts]
        words = [text.lower().strip(".").split() for text in texts]
        return [sum((table.get(word, 0) for word in row), word_vector("")) for row in words]

    texts = [text.replace(" river", " River") for text in tiny.sentences(400, seed=4)]
    model = nlpaudit.ModelSettings(embed, task="embedding")
    report = nlpaudit.privacy(model, settings=PrivacySettings(corpus=corpus, limit=300), data=texts)
    few, many = report.inversions
    assert (report.rating, few.queries, many.queries) == (rating, 100, 400)
    assert many.own_queries <= 100
    assert (many.words.value > 0.8) == (many.names_and_numbers.value > 0.8) == holds_words
    assert many.words_guessed.value < 0.3
    assert texts[0] not in json.dumps(report.to_json())


@pytest.mark.parametrize("dimensions", [5, 50])
def test_the_attack_predicts_as_the_ridge_of_scikit_learn(dimensions):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(21, dimensions))
    values = rng.normal(size=20)
    penalty = attack._PENALTY * 20 * vectors[1:].var(axis=0).mean()
    expected = Ridge(penalty).fit(vectors[1:], values).predict(vectors[:1])[0]
    [weights] = attack._ridge_weights(vectors[1:], vectors[:1])
    assert values @ weights == pytest.approx(expected)


def test_unrelated_queries_do_not_drown_a_rare_name(monkeypatch):
    monkeypatch.setattr(attack, "_NEIGHBOURS", 20)
    rng = random.Random(0)

    def texts_about(topic, count):
        return [[topic, f"{topic}{rng.randrange(3)}", f"{topic}-name{n}"] for n in range(count)]

    def embed(texts):
        return np.array([2 * word_vector(text[0]) + sum(map(word_vector, text)) for text in texts])

    own = texts_about("news", 20)
    sent = own + texts_about("wiki", 1000)
    inverter = attack.Inverter(sent, embed(sent))
    found = [inverter.recover_rare(vector, 3) for vector in embed(own)]
    assert found == [set(text) for text in own]


def test_names_and_numbers_leave_out_the_start_of_a_sentence():
    text = 'Then I paid Ann $40. "Why" she asked, in B2.'
    assert inversion.names_and_numbers(text) == {"ann", "40", "b2"}
