"""What clients send and get back, and that every view of an answer agrees with its mark."""

import json
from dataclasses import asdict

import jsonschema
import numpy as np
import pytest
import transformers
from huggingface_hub import InferenceClient
from hypothesis import given, settings
from hypothesis import strategies as st

import nlpaudit
import simulation as sim
import tiny
from serving import in_thread

TEXT, OTHER = "the film was good.", "the old town was dull."
QUESTION = tiny.qa_rows(1)[0]
del QUESTION["answers"]


@pytest.fixture(scope="module")
def server(victim, tmp_path_factory):
    with in_thread(victim, tmp_path_factory.mktemp("plain")) as client:
        yield client


@pytest.fixture(scope="module")
def qa_server(qa_victim, tmp_path_factory):
    with in_thread(qa_victim, tmp_path_factory.mktemp("plain")) as client:
        yield client


@pytest.fixture(scope="module")
def marking(victim, qa_victim, tmp_path_factory):
    """Guarded servers, for the classifier and for QA."""
    folders = [sim.start(tmp_path_factory.mktemp("marks"), rate=0.2).root for _ in range(2)]
    with in_thread(victim, folders[0]) as labels, in_thread(qa_victim, folders[1]) as spans:
        yield labels, spans


def scores(ranked):
    return {row["label"]: row["score"] for row in ranked}


def test_the_real_client_works_unchanged(server, qa_server, victim, qa_victim, tmp_path):
    data = tiny.write_rows(tmp_path / "a.jsonl", [{"text": TEXT}])
    client = InferenceClient(f"http://127.0.0.1:{server.port}", token="unused")
    found = client.text_classification(TEXT)
    assert scores(map(asdict, found)) == pytest.approx(nlpaudit.predict(victim, data)[0].scores)
    assert [row.label for row in client.text_classification(TEXT, top_k=1)] == ["good"]

    [true] = nlpaudit.predict(qa_victim, tiny.write_rows(tmp_path / "b.jsonl", [QUESTION]))
    client = InferenceClient(f"http://127.0.0.1:{qa_server.port}", token="unused")
    assert asdict(client.question_answering(**QUESTION)) == pytest.approx(true.to_json())
    best = client.question_answering(**QUESTION, top_k=3, doc_stride=5, max_answer_len=4)
    assert 1 <= len(best) <= 3
    assert all(len(span.answer.split()) <= 4 for span in best)


def test_both_dialects_give_torchs_logits_for_texts_pairs_and_batches(server, victim):
    network = transformers.AutoModelForSequenceClassification.from_pretrained(victim)
    single, pair = (
        pytest.approx(dict(zip(("bad", "good"), logits.tolist(), strict=True)), abs=1e-4)
        for logits in (tiny.torch_logits(network, victim, *t) for t in ([TEXT], [TEXT, OTHER]))
    )

    def tei(inputs):
        return server.call("/predict", {"inputs": inputs, "raw_scores": True}).json

    def hugging_face(inputs):
        return [*map(scores, server.ask(inputs, function_to_apply="none").json)]

    assert [scores(tei(inputs)) for inputs in (TEXT, [TEXT], [TEXT, OTHER])] == [
        single,
        single,
        pair,
    ]
    assert [*map(scores, tei([[TEXT], [TEXT, OTHER]]))] == [single, pair]
    assert hugging_face(TEXT) == [single]
    assert hugging_face([TEXT, {"text": TEXT, "text_pair": OTHER}]) == [single, pair]


def test_the_openapi_examples_and_replies_fit_their_schemas(server, qa_server):
    described = server.call("/openapi.json").json
    for path in ("/", "/predict"):
        operation = described["paths"][path]["post"]
        request = operation["requestBody"]["content"]["application/json"]
        for example in request["examples"].values():
            jsonschema.validate(example["value"], request["schema"])
            replies = [each.call(path, example["value"]) for each in (server, qa_server)]
            assert replies[0].status == 200
            for reply in replies:
                content = operation["responses"][str(reply.status)]["content"]
                jsonschema.validate(reply.json, content["application/json"]["schema"])
    assert "$ref" not in json.dumps(described)
    schema = described["paths"]["/"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"inputs": TEXT, "parameters": {"top_k": 0}}, schema)
    page = server.call("/docs").text
    assert ("POST /predict" in page, "//" in page) == (True, False)
    assert server.call("/info").json["provider"] in (
        "CPUExecutionProvider",
        "CUDAExecutionProvider",
    )
    assert server.call("/nowhere").kind == (404, "not_found")
    assert server.call("/").kind == (405, "wrong_method")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (b"", (400, "empty")),
        (b'{"inputs": "a"', (400, "malformed")),
        (b'{"inputs": "\xff"}', (400, "malformed")),
        (b'{"inputs": NaN}', (400, "malformed")),
        (b'{"inputs": ' + b"9" * 5000 + b"}", (400, "malformed")),
        (b"[" * 100_000, (422, "over_limit")),
        (b'{"inputs": "a", "b": [[[[[[[[[]]]]]]]]]}', (422, "over_limit")),
        ({"inputs": " "}, (400, "empty")),
        ({"inputs": []}, (400, "empty")),
        ({"inputs": 5}, (400, "malformed")),
        ({"inputs": [["a"]] * 129}, (422, "over_limit")),
        ({"inputs": "a" * 100_001}, (422, "over_limit")),
        ({"inputs": "a" * 1_000_000}, (413, "too_large")),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_requests_get_their_status(server, body, kind):
    assert server.call("/", body).kind == server.call("/predict", body).kind == kind


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/", {"inputs": {"secret": "secret"}}),
        ("/", {"inputs": {"text": "secret", "context": "secret"}}),
        ("/", {"inputs": ["secret", {"text": ["secret"]}]}),
        ("/", {"inputs": "a", "parameters": "secret"}),
        ("/", {"inputs": "a", "parameters": {"function_to_apply": "secret"}}),
        ("/", {"inputs": "a", "parameters": {"candidate_labels": ["secret"]}}),
        *(("/", {"inputs": "a", "parameters": {"top_k": k}}) for k in ("1", 1.0, True, 0)),
        ("/predict", {"inputs": ["secret"] * 3}),
        ("/predict", {"inputs": "a", "truncate": 1}),
        ("/predict", {"inputs": "a", "truncation_direction": "secret"}),
    ],
)
def test_a_wrong_type_is_never_converted_or_quoted(server, path, body):
    response = server.call(path, body)
    assert (response.kind, "secret" in response.text) == ((400, "malformed"), False)


def test_nulls_odd_text_and_another_tasks_parameters_are_accepted(server, qa_server):
    assert server.ask({"text": TEXT, "text_pair": None, "x": None}).json == server.ask(TEXT).json
    assert server.ask("a \ud800", function_to_apply="SoftMax", max_answer_len="x").status == 200
    assert qa_server.ask(QUESTION, function_to_apply=5).status == 200
    assert qa_server.ask(QUESTION, max_answer_len="x").kind == (400, "malformed")


def test_long_texts_are_cut_or_refused_as_asked(server, qa_server):
    long = f"{'good ' * 70}{'awful ' * 70}"

    def top(**options):
        return server.call("/predict", {"inputs": long, **options}).json[0]["label"]

    assert (top(), top(truncation_direction="Left")) == ("good", "bad")
    assert server.call("/predict", {"inputs": long, "truncate": False}).kind == (422, "over_limit")
    assert qa_server.ask({"question": "what?", "context": long * 9}).kind == (422, "over_limit")
    assert qa_server.ask({"question": long, "context": TEXT}).status == 200
    assert qa_server.ask(TEXT).kind == (400, "malformed")


TEXTS = st.text(st.sampled_from("a good\0\ud800\udfff\u200b\n😀"), max_size=12) | st.just("a " * 99)
NAMES = st.sampled_from(
    "text text_pair question context top_k function_to_apply max_answer_len x".split()  # noqa: SIM905
)
VALUES = st.recursive(
    TEXTS
    | st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.sampled_from(["left", "none"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
INPUTS = (
    TEXTS
    | st.lists(TEXTS, max_size=3)
    | st.fixed_dictionaries({"question": TEXTS, "context": TEXTS})
)
OPTIONS = dict.fromkeys(["parameters", "truncate", "truncation_direction", "raw_scores"], VALUES)
BODIES = st.fixed_dictionaries({"inputs": INPUTS | VALUES}, optional=OPTIONS)


@settings(max_examples=150)
@given(
    BODIES
    | st.fixed_dictionaries({"inputs": INPUTS})
    | VALUES.map(json.dumps).map(str.encode)
    | st.binary()
)
def test_no_body_causes_a_server_error(marking, body):
    for client in marking:
        for path in ("/", "/predict"):
            response = client.call(path, body)
            assert response.status in (200, 400, 422)
            assert response.status == 200 or response.json.keys() == {"error", "error_type"}


def test_every_view_of_a_label_agrees_with_its_mark(server, marking):
    texts, guarded = tiny.sentences(60, 1), marking[0]
    given = guarded.ask(texts).json
    labels = [ranked[0]["label"] for ranked in given]
    assert 3 < np.sum(np.array(labels) != server.labels(texts)) < 25
    raw = guarded.call("/predict", {"inputs": [[text] for text in texts], "raw_scores": True}).json
    for view in (
        raw,
        guarded.ask(texts, top_k=1).json,
        guarded.ask(texts, function_to_apply="sigmoid").json,
    ):
        assert [max(scores(ranked), key=scores(ranked).get) for ranked in view] == labels
    for logits, ranked in zip(raw, given, strict=True):
        assert sum(row["score"] for row in logits) == pytest.approx(0, abs=1e-5)
        odds = np.exp([row["score"] for row in logits])
        assert odds / odds.sum() == pytest.approx([row["score"] for row in ranked], abs=1e-5)


def test_the_other_truncation_side_neither_undoes_marks_nor_avoids_them(server, marking):
    def left(client, texts):
        body = {"inputs": [[text] for text in texts], "truncation_direction": "left"}
        return np.array([ranked[0]["label"] for ranked in client.call("/predict", body).json])

    guarded, texts = marking[0], [f"{text} {'good ' * 70}" for text in tiny.sentences(60, 2)]
    given = np.array(guarded.labels(texts))
    marked = given != server.labels(texts)
    assert marked.any()
    assert (left(guarded, texts)[marked] == given[marked]).all()
    ends = [
        {"inputs": texts[marked.argmax()], "truncation_direction": s} for s in ("left", "right")
    ]
    assert len({guarded.call("/predict", body).text for body in ends}) == 2
    # To the default side these are all one query, which must not happen to be a mark.
    fillers = [f"{word} " * 70 for word in tiny.PLAIN[:10]]
    filler = fillers[(np.array(guarded.labels(fillers)) == server.labels(fillers)).argmax()]
    hidden = [filler + text for text in tiny.sentences(60, 3)]
    assert 3 < np.sum(left(guarded, hidden) != left(server, hidden)) < 25


def test_every_view_of_a_span_agrees_with_its_mark(qa_server, marking):
    asked = [{key: row[key] for key in QUESTION} for row in tiny.qa_rows(60, 1)]
    true, given = qa_server.ask(asked).json, marking[1].ask(asked).json
    lists = marking[1].ask(asked, top_k=5, doc_stride=2, max_seq_len=30).json
    marked = [n for n in range(60) if true[n]["answer"] != given[n]["answer"]]
    assert len(marked) > 3
    for n in marked:
        assert lists[n][0] == pytest.approx(given[n])
        for span in lists[n]:
            assert asked[n]["context"][span["start"] : span["end"]] == span["answer"]
            assert span["answer"] != true[n]["answer"]
    assert any(" " in span["answer"] for n in marked for span in lists[n][1:])


def test_the_root_can_speak_text_embeddings_inference(server, victim, tmp_path):
    body = {"inputs": [TEXT, OTHER]}
    assert [type(ranked) for ranked in server.call("/", body).json] == [list, list]
    with in_thread(victim, tmp_path, root_dialect="tei") as tei:
        assert tei.call("/", body).json == tei.call("/predict", body).json
        assert set(tei.call("/", body).json[0]) == {"label", "score"}


def test_the_root_honours_raw_scores_and_truncate(server):
    raw = {"inputs": TEXT, "raw_scores": True}
    assert server.call("/", raw).json == [server.call("/predict", raw).json]
    assert server.call("/", raw).json != server.ask(TEXT).json
    assert server.call("/", {"inputs": TEXT * 500, "truncate": False}).kind == (422, "over_limit")


def test_info_has_the_fields_that_text_embeddings_inference_requires(server):
    assert set(server.call("/info").json) >= {
        *("model_id", "model_dtype", "model_type", "version", "auto_truncate"),
        *("max_concurrent_requests", "max_input_length", "max_batch_tokens"),
        *("max_client_batch_size", "tokenization_workers"),
    }
