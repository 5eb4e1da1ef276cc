"""Each kind of embedding model gives the vectors that sentence-transformers gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer import modules
from sentence_transformers.sparse_encoder.modules import SparseStaticEmbedding, SpladePooling

import tiny
from nlpaudit import InputError, ModelSettings, Progress, Query, SparseEmbedding
from nlpaudit.model.commands.export import export
from nlpaudit.model.loader import load_model
from nlpaudit.tasks.embedding import sparse
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit_watermark.signature import geometry
from serving import exporting_in_this_process, in_thread

TEXTS = [*tiny.sentences(3), "good good", " ".join(tiny.sentences(12))]
MODEL = Path("model")


def encoder(name="base", **settings):
    tiny.build_any(Path(name), "bert", "MaskedLM", **tiny.SMALL)
    return modules.Transformer(name, max_seq_length=24, **settings)


def words():
    return transformers.BertTokenizer(vocab={t: i for i, t in enumerate(tiny.vocabulary())})


def saved(model):
    model.save("model", create_model_card=False)
    return model


def assert_same(expected, prompt_name=None, texts=TEXTS, **flags):
    model = load_model(ModelSettings("model", **flags), None, Progress()).model
    answers = model([model.task.prompted(Query(text), prompt_name) for text in texts])
    np.testing.assert_allclose([answer.embedding for answer in answers], expected, atol=3e-4)


def test_an_encoders_own_graph_gets_the_folders_pooling_and_layers():
    first = encoder()
    width = tiny.SMALL["hidden_size"]
    later = [modules.Pooling(width, "cls"), modules.Dense(width, 8), modules.Normalize()]
    expected = saved(SentenceTransformer(modules=[first, *later])).encode(TEXTS)

    class Graph(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = transformers.AutoModel.from_pretrained("base", attn_implementation="eager")

        def forward(self, ids, mask, types):
            return self.inner(ids, attention_mask=mask, token_type_ids=types)[0]

    names = ["input_ids", "attention_mask", "token_type_ids"]
    sample = words()(TEXTS[2:4], padding=True, return_tensors="pt")
    torch.onnx.export(
        Graph().eval(),
        tuple(sample[name] for name in names),
        "model/model.onnx",
        dynamo=False,
        input_names=names,
        output_names=["last_hidden_state"],
        dynamic_axes={name: {0: "rows", 1: "tokens"} for name in names},
    )
    (MODEL / "model.safetensors").unlink()
    assert_same(expected)


def test_a_static_model_adds_no_tokens_and_follows_its_tokenizers_limit():
    table = modules.StaticEmbedding(words(), embedding_dim=8)
    table.tokenizer.enable_truncation(20, direction="left")
    saved(SentenceTransformer(modules=[table, modules.Dense(8, 4)]))
    rows = len(tiny.vocabulary())
    as_model2vec = {
        "embeddings": torch.randn(9, 8),
        "mapping": torch.arange(rows) % 9,
        "weights": torch.rand(rows),
    }
    save_file(as_model2vec, "model/model.safetensors")
    texts = [*TEXTS, "\u200b"]
    assert_same(SentenceTransformer("model").encode(texts), texts=texts)


def test_a_sparse_routers_export_is_served_and_proxied_by_route():
    document = [encoder(transformer_task="fill-mask"), SpladePooling("sum", "log1p_relu")]
    query = [SparseStaticEmbedding(words(), torch.rand(len(tiny.vocabulary())))]
    router = modules.Router.for_query_document(query, document)
    library = saved(SparseEncoder(modules=[router], max_active_dims=90, prompts={"query": "the "}))
    with exporting_in_this_process():
        export(ModelSettings("model"), Path("exported"), Progress())
    expected_by_type = {
        None: library.encode(TEXTS),
        "search_document": library.encode_document(TEXTS),
        "search_query": library.encode_query(TEXTS),
    }
    with (
        in_thread("exported") as server,
        in_thread("model", "proxy", upstream=f"http://127.0.0.1:{server.port}") as proxy,
    ):
        assert proxy.routes.service.backend.route.path == "/embed_sparse"
        for client in (server, proxy):
            for input_type, expected in expected_by_type.items():
                reply = client.call("/embed_sparse", {"inputs": TEXTS, "input_type": input_type})
                for entries, row in zip(reply.json, expected.to_dense(), strict=True):
                    values = {entry["index"]: entry["value"] for entry in entries}
                    right = {index: row[index].item() for index in row.nonzero()[:, 0].tolist()}
                    assert values == pytest.approx(right, abs=1e-3)
        body = {"input": "good good", "input_type": "query"}
        assert server.call("/v1/embeddings", body).json["usage"]["total_tokens"] == 3


def test_a_route_that_the_router_lacks_is_not_answered_by_another():
    routes = {name: [modules.StaticEmbedding(words(), embedding_dim=8)] for name in ("a", "b")}
    router = modules.Router(routes, route_mappings={("document", None): "b"})
    library = saved(SentenceTransformer(modules=[router, modules.Normalize()]))
    assert_same(library.encode(TEXTS))
    assert_same(library.encode_document(TEXTS), "document")
    with in_thread("model") as server:
        assert server.call("/embed", {"inputs": "good", "input_type": "query"}).status == 400
        assert server.call("/embed_sparse", {"inputs": "good"}).status == 424

    tiny.edit_json(MODEL / "router_config.json", structure={"a": ["elsewhere"]})
    with pytest.raises(InputError, match="Restore it"):
        load_model(ModelSettings("model"), None, Progress())


def test_a_decoder_is_read_at_its_last_token_through_its_chat_template():
    template = "{% for m in messages %}{{ m.role }} {{ m.content }} . {% endfor %}fine"
    options = {"chat_template": template, "padding_side": "left"}
    sizes = tiny.SMALL | {"num_key_value_heads": 1, "head_dim": 8, "num_hidden_layers": 1}
    tiny.build_any(Path("base"), "qwen3", "CausalLM", words=options, **sizes)
    first = modules.Transformer("base", max_seq_length=40)
    pooling = modules.Pooling(sizes["hidden_size"], "lasttoken")
    library = saved(SentenceTransformer(modules=[first, pooling], prompts={"query": "the old"}))
    assert_same([library.encode(text) for text in TEXTS])
    assert_same([library.encode_query(text) for text in TEXTS], "query")


@settings(max_examples=40)
@given(
    st.dictionaries(st.integers(0, 250_000), st.floats(1e-4, 5), min_size=1, max_size=60),
    st.floats(0.001, 0.3),
)
def test_a_signed_sparse_vector_keeps_its_zeros_signs_length_and_cosine(entries, shift):
    true = SparseEmbedding(tuple(entries), tuple(entries.values()), 250_001)
    rng = np.random.default_rng(0)
    start = sparse.folded(true.indices, true.values)[None].astype(float)
    features, table, axes = (rng.normal(size=size) for size in [(1, 4), (4, 4), (4, 1024)])
    signed = sparse.moved_toward(true, geometry.turned(start, features, table, axes, shift)[0])
    assert signed.indices == true.indices
    assert min(signed.values) > 0
    length = np.linalg.norm(true.values)
    assert np.linalg.norm(signed.values) == pytest.approx(length, rel=1e-5)
    assert np.dot(signed.values, true.values) / length**2 >= 1 - 2 * shift**2 - 1e-5


def test_every_form_of_a_sparse_reply_folds_alike_for_good():
    as_entries = [
        {"index": 7, "value": 1},
        {"index": 1031, "value": 2},
        {"index": 2050, "value": 4},
    ]
    as_lists = {"indices": [7, 1031, 2050], "values": [1, 2, 4]}
    for reply in (as_entries, [as_entries], as_lists):
        vector = EMBEDDING.parse_reply(reply)
        assert {i: vector[i] for i in np.flatnonzero(vector)} == {2: 4, 7: 3}
    for useless in ([], [{"index": -1, "value": 1}], {"indices": [1], "values": [1e400]}):
        with pytest.raises(ValueError, match="vector"):
            EMBEDDING.parse_reply(useless)
