"""OpenAI's client moderates with a classifier's own labels, and no flag is guessed."""

import shutil
from types import SimpleNamespace

import openai
import pytest
from openai.types.moderation import Categories
from scipy.special import expit

import simulation as sim
import tiny
from nlpaudit import Progress, Query
from nlpaudit.apis.moderations import is_harmful
from nlpaudit.apis.table import suspect_forms
from nlpaudit.apis.verifying import Suspect
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.watermark.verification.endpoint import Endpoint, ask_endpoint
from serving import in_thread

TEXTS = tiny.sentences(20)
TOXIC_BERT = ("toxic", "severe_toxic", "obscene", "threat", "insult", "identity_hate")
MULTI_LABEL = "multi_label_classification"


@pytest.fixture(autouse=True)
def without_a_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def moderate(server, texts):
    client = openai.OpenAI(api_key="unused", base_url=f"http://127.0.0.1:{server.port}/v1")
    return [result.to_dict() for result in client.moderations.create(input=texts).results]


def test_each_label_of_a_multi_label_model_is_a_category(tmp_path):
    folder = tmp_path / "model"
    network = tiny.build(folder, labels=TOXIC_BERT, problem_type=MULTI_LABEL)
    with in_thread(folder) as server:
        results = moderate(server, TEXTS)
        [alone] = moderate(server, TEXTS[0])
        [as_part] = moderate(server, [{"type": "text", "text": TEXTS[0]}])
        with pytest.raises(openai.BadRequestError, match="Images are not taken"):
            moderate(server, [{"type": "image_url", "image_url": {"url": "data:,"}}])
        with pytest.raises(openai.BadRequestError, match="one part"):
            moderate(server, [{"type": "text", "text": "a film"}] * 2)

        url = f"http://127.0.0.1:{server.port}"
        case = SimpleNamespace(kind=LABEL, probes={text: Query(text) for text in TEXTS})
        endpoint = Endpoint(f"{url}/v1/moderations", rate_limit=1000)
        replies = ask_endpoint(endpoint, case, Progress()).replies
        with in_thread(folder, upstream=url, upstream_dialect="moderations") as proxy:
            proxied = moderate(proxy, TEXTS)
    assert alone == as_part
    for text, result, proxied_result in zip(TEXTS, results, proxied, strict=True):
        logits = tiny.torch_logits(network, folder, text).ravel()
        expected = dict(zip(TOXIC_BERT, expit(logits).tolist(), strict=True))
        assert result["category_scores"] == pytest.approx(expected, abs=1e-4)
        assert result["categories"] == {label: score >= 0.5 for label, score in expected.items()}
        assert result["flagged"] == (max(expected.values()) >= 0.5)
        assert LABEL.parse_reply(replies[text]) == pytest.approx(expected, abs=1e-4)
        assert proxied_result["category_scores"] == pytest.approx(expected, abs=1e-4)


def test_a_blank_comment_gets_the_models_own_answer(tmp_path):
    folder = tmp_path / "model"
    network = tiny.build(folder, labels=TOXIC_BERT, problem_type=MULTI_LABEL)
    texts = ["", TEXTS[0], " \n"]
    with in_thread(folder) as server:
        results = moderate(server, texts)
    for text, result in zip(texts, results, strict=True):
        expected = expit(tiny.torch_logits(network, folder, text).ravel())
        assert list(result["category_scores"].values()) == pytest.approx(expected, abs=1e-4)


def test_a_single_label_model_flags_by_its_guarded_label(victim, tmp_path):
    folder = shutil.copytree(victim, tmp_path / "model")
    tiny.edit_json(
        folder / "config.json",
        id2label={0: "toxic", 1: "non-toxic"},
        label2id={"toxic": 0, "non-toxic": 1},
    )
    with in_thread(folder, "plain") as server:
        unguarded = moderate(server, TEXTS)
    sim.start(rate=0.2)
    with in_thread(folder) as server:
        results = moderate(server, TEXTS)
        predictions = server.ask(TEXTS).json
    flags = [result["flagged"] for result in results]
    assert set(flags) == {True, False}
    assert flags != [result["flagged"] for result in unguarded]
    for result, ranked in zip(results, predictions, strict=True):
        is_toxic = ranked[0]["label"] == "toxic"
        assert result["flagged"] == is_toxic
        assert result["categories"] == {"toxic": is_toxic, "non-toxic": False}
        assert result["category_scores"] == {item["label"]: item["score"] for item in ranked}


@pytest.mark.parametrize(
    ("labels", "problem_type", "cause"),
    [
        (("toxic", "female"), MULTI_LABEL, r"harmful \(female\)"),
        (("hate", "spam"), None, "flag every text"),
        (("safe", "neutral"), None, "none of its labels"),
        (("toxicity",), "regression", "no probabilities"),
    ],
)
def test_a_model_that_gives_no_honest_flag_is_refused(tmp_path, labels, problem_type, cause):
    tiny.build(tmp_path / "model", labels=labels, problem_type=problem_type)
    with in_thread(tmp_path / "model") as server, pytest.raises(openai.APIStatusError, match=cause):
        moderate(server, "a film")


def test_a_labels_name_tells_whether_it_is_harmful():
    openai_names = [field.alias or name for name, field in Categories.model_fields.items()]
    for label in [*TOXIC_BERT, *openai_names, "INJECTION", "hate speech", "unsafe/weapons"]:
        assert is_harmful(label) is True, label
    for label in ["non-toxic", "NOT_OFFENSIVE", "nothate", "no-hate-speech", "OK", "safe/toxic"]:
        assert is_harmful(label) is False, label
    for label in ["LABEL_1", "negative", "hate-free", "toxic_0", "sexual_orientation", "not safe"]:
        assert is_harmful(label) is None, label


def test_a_suspects_odd_results_are_skipped():
    suspect = Suspect("http://127.0.0.1/v1/moderations", LABEL, "m")
    [form] = suspect_forms(suspect, Query("t"))
    assert form.body([Query("t")]) == {"input": ["t"], "model": "m"}
    results = [{"category_scores": {"hate": 0.2, "illicit": None}}, {"category_scores": 3}, "no"]
    assert form.split({"results": results}, 4) == [{"hate": 0.2}, None, None, None]
