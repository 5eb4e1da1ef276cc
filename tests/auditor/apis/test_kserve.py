"""tritonclient works with its defaults, and the proxy keeps to what a Triton will take."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, serialize_byte_tensor

import tiny
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.apis.kserve_binary import LENGTH_HEADER, read_elements
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.table import suspect_forms
from nlpaudit.apis.verifying import Suspect
from nlpaudit.errors import InputError
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.engine import Batch
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.version import __version__
from nlpaudit.watermark.verification.endpoint import ask_endpoint
from nlpaudit.watermark.verification.sender import Endpoint
from serving import in_thread, scripted

TEXTS = [*tiny.sentences(10), "the café was good."]


@pytest.fixture(scope="module")
def server(victim, tmp_path_factory):
    with in_thread(victim, tmp_path_factory.mktemp("plain")) as client:
        yield client


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


@pytest.fixture(scope="module")
def library(victim):
    """Give transformers' logits for some texts."""
    tokenizer = AutoTokenizer.from_pretrained(victim)
    network = AutoModelForSequenceClassification.from_pretrained(victim)

    def logits(*texts):
        encoded = tokenizer(*texts, padding=True, return_tensors="pt")
        return network(**encoded).logits.detach().numpy()

    logits.tokenizer = tokenizer
    return logits


def tensor(name, values, **options):
    made = triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return made.set_data_from_numpy(values, **options)


def text_tensor(texts, name="text", **options):
    return tensor(name, np.array(texts, object)[:, None], **options)


def test_tritonclient_reads_what_the_server_says_of_itself(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("m", "1")
    description = client.get_server_metadata()
    assert description["version"] == __version__
    assert "binary_tensor_data" in description["extensions"]
    metadata = client.get_model_metadata("m")
    assert metadata == client.get_model_metadata("m", "1")
    assert metadata["outputs"][0]["shape"] == [-1, 2]
    configuration = client.get_model_config("m")
    assert configuration == client.get_model_config("m", "1")
    assert configuration["max_batch_size"] == 128
    assert configuration["output"] == [{"name": "logits", "data_type": "TYPE_FP32", "dims": [2]}]


def test_tritonclients_default_request_gets_the_librarys_logits(client, library):
    result = client.infer("m", [text_tensor(TEXTS)], request_id="é7")
    assert result.as_numpy("logits") == pytest.approx(library(TEXTS), abs=1e-4)
    assert result.get_response()["id"] == "é7"
    assert "data" not in result.get_output("logits")


@pytest.mark.parametrize("dtype", [np.int64, np.int32])
def test_binary_token_ids_get_the_librarys_logits(client, library, dtype):
    texts = tiny.sentences(5)
    encoded = library.tokenizer(texts, padding=True, return_tensors="np")
    inputs = [tensor(name, values.astype(dtype)) for name, values in encoded.items()]
    assert client.infer("m", inputs).as_numpy("logits") == pytest.approx(library(texts), abs=1e-4)


@pytest.mark.parametrize("binary_output", [True, False])
def test_each_tensor_has_its_own_form(client, library, binary_output):
    seconds = TEXTS[::-1]
    inputs = [text_tensor(TEXTS, binary_data=False), text_tensor(seconds, "text_pair")]
    result = client.infer(
        "m", inputs, outputs=[triton.InferRequestedOutput("logits", binary_output)]
    )
    assert result.as_numpy("logits") == pytest.approx(library(TEXTS, seconds), abs=1e-4)
    assert ("data" in result.get_output("logits")) != binary_output


def test_what_tritonclient_can_ask_and_is_not_served_is_refused_by_name(client):
    inputs = [text_tensor(TEXTS)]
    with pytest.raises(InferenceServerException, match="class_count"):
        client.infer("m", inputs, outputs=[triton.InferRequestedOutput("logits", class_count=1)])
    with pytest.raises(InferenceServerException, match="compressed"):
        client.infer("m", inputs, request_compression_algorithm="gzip")
    with pytest.raises(InferenceServerException, match="shared memory"):
        client.infer("m", [text_tensor(TEXTS).set_shared_memory("region", 8)])
    with pytest.raises(InferenceServerException, match="128 inputs"):
        client.infer("m", [text_tensor(["a film"] * 129)])
    with pytest.raises(InferenceServerException, match="UTF-8"):
        client.infer("m", [text_tensor([b"\xff"])])


@pytest.mark.parametrize(
    ("changes", "tensor_bytes", "length", "cause"),
    [
        ({}, b"\1\0\0\0a", "-1", LENGTH_HEADER),
        ({}, b"\1\0\0\0a", "9" * 5000, LENGTH_HEADER),
        ({}, b"\1\0\0\0a", "4000", LENGTH_HEADER),
        ({}, b"\1\0\0\0", None, "add up"),
        ({}, b"\1\0\0\0ab", None, "add up"),
        ({}, b"\xff\xff\xff\xffa", None, "runs past"),
        ({"parameters": {"binary_data_size": -5}}, b"", None, "binary_data_size"),
        ({"shape": [1, 10**15]}, b"\1\0\0\0a", None, "shape"),
        ({"datatype": "INT64"}, b"\1\0\0\0a", None, "whole number"),
        ({"datatype": "BF16"}, b"\1\0\0\0a", None, "datatype"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_binary_data_that_does_not_fit_is_refused(server, changes, tensor_bytes, length, cause):
    fields = {"name": "t", "shape": [1], "datatype": "BYTES", "parameters": {"binary_data_size": 5}}
    header = json.dumps({"inputs": [fields | changes]}).encode()
    headers = {LENGTH_HEADER: length or len(header)}
    reply = server.call("/v2/models/m/infer", header + tensor_bytes, headers=headers)
    assert reply.kind == (400, "malformed")
    assert cause in reply.json["error"]


@given(st.lists(st.text("a é\0😀"), min_size=1), st.binary(min_size=1, max_size=3))
def test_texts_are_read_as_tritonclient_writes_them(texts, stray_bytes):
    content = serialize_byte_tensor(np.array(texts, object)).item()
    assert read_elements(content, "BYTES") == texts
    with pytest.raises(Refusal):
        read_elements(content + stray_bytes, "BYTES")


class Triton:
    """Checks a request against its configuration as Triton does, and then runs `infer`."""

    def __init__(self, infer, max_batch_size, dims_by_input, data_type="TYPE_INT64"):
        self.infer = infer
        self.max_batch_size = max_batch_size
        self.dims_by_input = dims_by_input
        self.data_type = data_type

    def __call__(self, path, body, _):
        if path.endswith("/config"):
            inputs = [
                {"name": name, "data_type": self.data_type, "dims": dims, "optional": False}
                for name, dims in self.dims_by_input.items()
            ]
            return 200, {"max_batch_size": self.max_batch_size, "input": inputs}
        if not path.endswith("/infer"):
            return 404, {"error": "Not Found"}
        if [given["name"] for given in body["inputs"]] != list(self.dims_by_input):
            return 400, {"error": "unexpected inference input"}
        for given_input in body["inputs"]:
            shape = list(given_input["shape"])
            if self.max_batch_size and shape.pop(0) > self.max_batch_size:
                return 400, {"error": "inference request batch-size must be <= the limit"}
            dims = self.dims_by_input[given_input["name"]]
            if any(dim not in (-1, size) for dim, size in zip(dims, shape, strict=True)):
                return 400, {"error": "unexpected shape for input"}
        arrays = [np.reshape(one["data"], one["shape"]) for one in body["inputs"]]
        outputs = [{"name": "label", "datatype": "BYTES", "shape": [1], "data": ["unused"]}]
        for name, array in self.infer(*arrays).items():
            fields = {"name": name, "datatype": "FP32", "shape": array.shape}
            outputs.append(fields | {"data": array.ravel().tolist()})
        return 200, {"outputs": outputs}


@contextmanager
def proxy_for(folder, upstream):
    with scripted(upstream) as url, in_thread(folder, upstream=f"{url}/v2/models/m") as proxy:
        yield proxy


def good_scores(reply):
    return [next(item["score"] for item in row if item["label"] == "good") for row in reply.json]


ID_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@pytest.mark.parametrize(
    ("max_batch_size", "dims"), [(3, [-1]), (4, [60]), (0, [1, -1]), (0, [-1])]
)
def test_the_proxy_keeps_to_tritons_batch_size_and_shapes(victim, library, max_batch_size, dims):
    engine = load_model(ModelSettings(victim), None, Progress()).model.engine

    def infer(*arrays):
        return {"logits": engine.run(Batch(*map(np.atleast_2d, arrays))).logits}

    with proxy_for(victim, Triton(infer, max_batch_size, dict.fromkeys(ID_INPUTS, dims))) as proxy:
        scores = good_scores(proxy.ask(TEXTS))
    assert scores == pytest.approx(softmax(library(TEXTS), axis=1)[:, 1], abs=1e-4)


def test_one_long_context_is_sent_to_triton_in_several_requests(qa_victim):
    model = load_model(ModelSettings(qa_victim), None, Progress()).model

    def infer(*arrays):
        logits = model.engine.run(Batch(*arrays)).logits
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}

    query = Query("who was late?", " ".join(tiny.sentences(30)))
    assert len(model.task.encode(model.tokenizer, query)) > 2
    with proxy_for(qa_victim, Triton(infer, 2, {name: [-1] for name in ID_INPUTS})) as proxy:
        answer = proxy.ask({"question": query.text, "context": query.pair}).json
        ids = {"name": "input_ids", "datatype": "INT64", "shape": [1, 3], "data": [2, 9, 3]}
        assert proxy.call("/v2/models/m/infer", {"inputs": [ids]}).kind == (424, "wrong_model")
    [expected] = model([query])
    assert (answer["answer"], answer["start"]) == (expected.answer, expected.start)


@pytest.fixture
def pipeline(library):
    """Give a Triton that takes text, two rows at a time, and gives probabilities."""

    def infer(texts):
        return {"SCORES": softmax(library(texts.ravel().tolist()), axis=1)}

    return Triton(infer, 2, {"SENTENCE": [1]}, "TYPE_STRING")


def test_the_proxy_reads_a_pipelines_probabilities_and_drops_no_text(victim, library, pipeline):
    with proxy_for(victim, pipeline) as proxy:
        scores = good_scores(proxy.ask(TEXTS))
        pair = proxy.ask({"text": TEXTS[0], "text_pair": TEXTS[1]})
    assert scores == pytest.approx(softmax(library(TEXTS), axis=1)[:, 1], abs=1e-4)
    assert pair.kind == (400, "malformed")
    assert "not pairs" in pair.json["error"]


def test_the_proxy_reads_kserves_hugging_face_runtime(victim, library):
    def runtime(path, body, _):
        if path == "/v2/models/m":
            return 200, {"name": "m", "platform": "", "inputs": [], "outputs": []}
        if path != "/v2/models/m/infer":
            return 404, {"detail": "Not Found"}
        logits = library(body["inputs"][0]["data"]).tolist()
        rows = [str(dict(enumerate(row))) for row in logits]
        return 200, {"outputs": [output("output-0", "BYTES", [len(rows)], rows)]}

    with proxy_for(victim, runtime) as proxy:
        scores = good_scores(proxy.ask(TEXTS))
    assert scores == pytest.approx(softmax(library(TEXTS), axis=1)[:, 1], abs=1e-4)


def ask_suspect(url, queries):
    case = SimpleNamespace(kind=LABEL, probes=dict(enumerate(queries)))
    endpoint = Endpoint(f"{url}/v2/models/m/infer", rate_limit=1000)
    replies = ask_endpoint(endpoint, case, Progress()).replies
    return np.array([replies[index] for index in range(len(queries))])


def test_a_suspect_is_asked_in_the_tensors_that_it_lists(server, library, pipeline, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    singles = [Query(text) for text in TEXTS]
    pairs = [Query(text, text) for text in TEXTS]
    ours = f"http://127.0.0.1:{server.port}"
    assert ask_suspect(ours, pairs) == pytest.approx(library(TEXTS, TEXTS), abs=1e-4)
    with scripted(pipeline) as url:
        assert ask_suspect(url, singles) == pytest.approx(softmax(library(TEXTS), 1), abs=1e-4)
        with pytest.raises(InputError, match="not pairs"):
            ask_suspect(url, pairs)
    with (
        scripted(Triton(None, 8, {"input_ids": [-1]})) as url,
        pytest.raises(InputError, match=r"takes no text.*--answers-file"),
    ):
        ask_suspect(url, singles)


def output(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


@pytest.mark.parametrize(
    ("outputs", "parts"),
    [
        ([output("output-0", "INT64", [2], [1, 0])], [1, 0]),
        ([output("output-0", "BYTES", [2], ["{0: 1e-05, 1: 2}"] * 2)], [[1e-5, 2]] * 2),
        ([output("out", "FP32", [2, 2], [[1, 2], [3, 4]])], [[1, 2], [3, 4]]),
        (
            [output("pooled", "FP32", [2, 1], [7, 8]), output("LOGITS", "FP32", [2, 1], [1, 2])],
            [1, 2],
        ),
        (
            [output("score", "FP32", [2], [1, 0.6]), output("label", "BYTES", [2, 1], ["a", "b"])],
            [{"label": "a", "score": 1}, {"label": "b", "score": 0.6}],
        ),
        # One query's two scores are not the scores of two queries.
        ([output("logits", "FP32", [1, 2], [1, 2])], [None, None]),
        ([output("logits", "FP32", [2], ["nan", {}]), 3, {"shape": None}], [None, None]),
    ],
)
def test_a_suspects_outputs_are_divided_among_its_queries(outputs, parts):
    [form] = suspect_forms(Suspect("http://127.0.0.1/v2/models/m/infer", LABEL), Query("t"))
    assert form.split({"outputs": outputs}, 2) == parts
