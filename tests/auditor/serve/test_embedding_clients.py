"""Clients of an embedding model get the prompt that they chose, or are told what to change."""

import numpy as np
import pytest

import tiny
from serving import in_thread

TEXT = "the film was good."
PROMPTS = {"query": "river ", "document": "ship ", "clustering": "the old "}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("embedder")


@pytest.fixture(scope="module")
def library(folder):
    return tiny.build_embedder(folder, prompts=PROMPTS)


@pytest.fixture(scope="module")
def server(library, folder, tmp_path_factory):
    with in_thread(folder, tmp_path_factory.mktemp("plain")) as client:
        yield client


@pytest.fixture
def url(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return f"http://127.0.0.1:{server.port}"


def close_to(vectors):
    return pytest.approx(np.array(vectors), abs=2e-4)


def direction(vector):
    return np.array(vector) / np.linalg.norm(vector)


def vectors_from_every_route(server, choice):
    def call(path, body):
        return server.call(path, body).json

    tensors = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": [TEXT]}]}
    return [
        call("/v1/embeddings", {"input": TEXT} | choice)["data"][0]["embedding"],
        call("/embed", {"inputs": TEXT} | choice)[0],
        call("/predict", {"inputs": TEXT} | choice),
        call("/", {"inputs": TEXT} | choice),
        call("/", {"inputs": TEXT, "parameters": choice}),
        call("/v2/models/m/infer", tensors | choice)["outputs"][0]["data"],
        call("/v2/models/m/infer", tensors | {"parameters": choice})["outputs"][0]["data"],
    ]


@pytest.mark.parametrize(
    ("choice", "prompt_name"),
    [
        ({}, None),
        ({"prompt_name": "query"}, "query"),
        ({"input_type": "query"}, "query"),
        ({"input_type": "search_query"}, "query"),
        ({"input_type": "passage"}, "document"),
        ({"input_type": "clustering"}, "clustering"),
        ({"input_type": "classification"}, None),
        ({"input_type": "query", "prompt_name": "document"}, "document"),
    ],
)
def test_every_route_uses_the_chosen_prompt(server, library, choice, prompt_name):
    expected = library.encode(TEXT, prompt_name=prompt_name, normalize_embeddings=True)
    for vector in vectors_from_every_route(server, choice):
        assert direction(vector) == close_to(expected)


def test_tokenize_shows_the_chosen_prompt(server):
    prompted = server.call("/tokenize", {"inputs": TEXT, "prompt_name": "query"}).json
    assert prompted == server.call("/tokenize", {"inputs": PROMPTS["query"] + TEXT}).json


@pytest.mark.parametrize("field", ["input_type", "prompt_name"])
@pytest.mark.parametrize("value", ["unheard-of", 3])
def test_an_unknown_choice_is_refused_by_its_field(server, field, value):
    reply = server.call("/v1/embeddings", {"input": TEXT, field: value})
    assert reply.kind == (400, "malformed")
    assert field in reply.json["error"]


def test_a_passage_prompt_is_not_hidden_by_the_empty_document_prompt(tmp_path):
    library = tiny.build_embedder(tmp_path / "model", prompts={"passage": "ship "})
    with in_thread(tmp_path / "model") as server:
        document = server.call("/", {"inputs": TEXT, "input_type": "search_document"}).json
        query = server.call("/", {"inputs": TEXT, "input_type": "search_query"}).json
    assert document == close_to(library.encode(TEXT, prompt_name="passage"))
    assert query == close_to(library.encode_query(TEXT))
