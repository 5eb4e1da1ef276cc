"""Clients of an embedding model get the prompt that they chose, or are told what to change."""

import base64

import cohere
import numpy as np
import openai
import pytest
import tiktoken
from langchain_openai import OpenAIEmbeddings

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


def test_coheres_clients_get_the_librarys_vectors(url, library):
    texts = [TEXT, "the old town was dull."]
    request = {"model": "m", "texts": texts, "input_type": "search_query"}
    expected = close_to(library.encode_query(texts))
    client = cohere.ClientV2(api_key="unused", base_url=url)
    embeddings = client.embed(**request, embedding_types=["float", "base64"]).embeddings
    assert np.array(embeddings.float_) == expected
    decoded = [np.frombuffer(base64.b64decode(text), "<f4") for text in embeddings.base64]
    assert np.array(decoded) == expected
    shortened = client.embed(**request, output_dimension=8).embeddings.float_
    assert np.array(shortened) == close_to(library.encode_query(texts, truncate_dim=8))

    old_client = cohere.Client(api_key="unused", base_url=url)
    reply = old_client.embed(texts=texts, input_type="search_document")
    assert reply.texts == texts
    assert np.array(reply.embeddings) == close_to(library.encode_document(texts))
    by_type = old_client.embed(**request, embedding_types=["float"])
    assert np.array(by_type.embeddings.float_) == expected


def test_coheres_truncate_names_the_end_that_is_discarded(server):
    long_text = " ".join(tiny.sentences(10))
    for truncate, side in [("START", "left"), ("END", "right")]:
        reply = server.call("/v1/embed", {"texts": [long_text], "truncate": truncate}).json
        expected = server.call("/", {"inputs": long_text, "truncation_direction": side}).json
        assert reply["embeddings"][0] == close_to(expected)
    uncut = server.call("/v2/embed", {"texts": [long_text], "truncate": "NONE"})
    assert uncut.kind == (422, "over_limit")


@pytest.mark.parametrize(
    ("field", "value"), [("embedding_types", ["int8"]), ("max_tokens", 5), ("images", ["a"])]
)
def test_what_is_not_served_of_coheres_api_is_refused_by_name(url, field, value):
    client = cohere.ClientV2(api_key="unused", base_url=url)
    with pytest.raises(cohere.BadRequestError, match=field):
        client.embed(model="m", texts=[TEXT], input_type="search_query", **{field: value})


@pytest.mark.parametrize("token_ids", [[[1820, 30409]], [[1820, 30409]] * 200, [1820] * 200])
def test_token_ids_are_refused_with_langchains_setting(url, token_ids):
    client = openai.OpenAI(api_key="unused", base_url=f"{url}/v1")
    with pytest.raises(
        openai.BadRequestError, match=r"token ids.*check_embedding_ctx_length=False"
    ):
        client.embeddings.create(model="m", input=token_ids)


def test_a_request_that_is_too_big_is_refused_with_langchains_setting(server):
    too_many = server.call("/v1/embeddings", {"input": [TEXT] * 200})
    assert too_many.kind == (422, "over_limit")
    assert "chunk_size" in too_many.json["error"]
    assert "--max-batch" in too_many.json["error"]
    too_large = server.call("/v1/embeddings", b"{}", headers={"Content-Length": "5000000"})
    assert too_large.kind == (413, "too_large")
    assert "chunk_size" in too_large.json["error"]


def test_openais_client_shows_the_message_of_a_refusal(url):
    client = openai.OpenAI(api_key="unused", base_url=f"{url}/v1")
    with pytest.raises(openai.UnprocessableEntityError, match="chunk_size") as refused:
        client.embeddings.create(model="m", input=[TEXT] * 200)
    assert refused.value.type == "over_limit"


def test_openais_default_request_gets_the_librarys_vectors(url, library):
    client = openai.OpenAI(api_key="unused", base_url=f"{url}/v1")
    [row] = client.embeddings.create(model="m", input=TEXT).data
    assert row.embedding == close_to(library.encode(TEXT, normalize_embeddings=True))


def test_each_error_that_langchain_gets_names_the_setting_that_mends_it(url, library, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    # tiktoken would download OpenAI's vocabulary. Any other gives a request of the same shape.
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding("bytes", pat_str=".", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setattr(tiktoken, "encoding_for_model", lambda name: encoding)
    texts = tiny.sentences(200)

    def embed(**settings):
        client = OpenAIEmbeddings(api_key="unused", base_url=f"{url}/v1", **settings)
        return np.array(client.embed_documents(texts))

    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed()
    with pytest.raises(openai.UnprocessableEntityError, match=r"128 inputs.*chunk_size"):
        embed(check_embedding_ctx_length=False)
    vectors = embed(check_embedding_ctx_length=False, chunk_size=128)
    assert vectors == close_to(library.encode(texts, normalize_embeddings=True))
