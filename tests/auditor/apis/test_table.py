"""The table of APIs, and that one new line in it gives serving, proxying and verifying."""

import sys
from collections import Counter
from types import SimpleNamespace
from typing import ClassVar

import pytest

from nlpaudit import Progress, Query
from nlpaudit.apis import table
from nlpaudit.apis.answers import AnswerOptions, as_json_list
from nlpaudit.apis.api import Api
from nlpaudit.apis.proxying import UpstreamForm
from nlpaudit.apis.serving import RequestBody, Text, as_query
from nlpaudit.apis.verifying import BatchForm, Suspect
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.tasks.embedding.answer import EMBEDDING
from nlpaudit.tasks.heads import KINDS
from nlpaudit.tasks.reranking.answer import RELEVANCE
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.watermark.verification.endpoint import Endpoint, ask_endpoint
from serving import in_thread, scripted


class ToyBody(RequestBody, title="A toy API"):
    """The reply has each line's labels."""

    examples: ClassVar = {"batch": {"lines": ["A warm film."]}}
    reply = list[list[dict]]
    batch_key = "lines"

    lines: list[Text]

    def inference(self, model):
        def render(served):
            return [as_json_list(model.task.kind, one, AnswerOptions()) for one in served]

        return self.ask([as_query(line) for line in self.lines], render)


class ToyUpstream(UpstreamForm):
    paths = ("/toy",)

    def body(self, items):
        return {"lines": [item.query.text for item in items]}

    def read(self, reply, items):
        return self.outputs(items, [self.as_logits(self.in_label_order(one)) for one in reply])


class ToySuspect(BatchForm):
    def fits(self, query):
        return self.suspect.has_route("/toy")

    def body(self, queries):
        return {"lines": [query.text for query in queries]}


API = Api(routes={"/toy": ToyBody}, upstream_forms={LABEL: ToyUpstream}, suspect_forms=[ToySuspect])


def scores(labels):
    return {label["label"]: label["score"] for label in labels}


def test_one_line_in_the_table_serves_proxies_and_verifies(victim, monkeypatch):
    monkeypatch.setitem(sys.modules, "toy_api", SimpleNamespace(API=API))
    monkeypatch.setitem(table.API_MODULES, "toy", "toy_api")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    texts = ["a warm film", "a dull film"]
    with in_thread(victim, "theirs") as server:
        expected = server.ask(texts).json
        assert server.call("/toy", {"lines": texts}).json == expected
        assert "/toy" in server.call("/openapi.json").json["paths"]

        def only_the_toy_route(path, body, _):
            return (200, server.call(path, body).json) if path == "/toy" else (404, "")

        with scripted(only_the_toy_route) as url:
            with in_thread(victim, upstream=url) as proxy:
                proxied = proxy.ask(texts).json
                # The toy form would send only the first text, and so give a wrong answer.
                assert proxy.ask({"text": texts[0], "text_pair": texts[1]}).status == 400
            case = SimpleNamespace(kind=LABEL, probes={text: Query(text) for text in texts})
            suspect = ask_endpoint(Endpoint(f"{url}/toy", rate_limit=1000), case, Progress())
    for given, true in zip(proxied, expected, strict=True):
        assert scores(given) == pytest.approx(scores(true), abs=1e-4)
    assert suspect.replies == dict(zip(texts, expected, strict=True))


def test_no_two_apis_have_the_same_route():
    paths = Counter(path for api in table.load_apis().values() for path in api.routes)
    assert max(paths.values()) == 1


@pytest.mark.parametrize("root_dialect", [None, "hugging-face", "tei"])
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_every_kind_of_answer_has_a_root_route(kind, root_dialect):
    routes = table.post_routes(root_dialect, SimpleNamespace(kind=kind))
    assert (routes["/"].__module__ == "nlpaudit.apis.tei") == (root_dialect == "tei")


PAIR = Query("q", "d")
NAMED_PAIR = {"text": "q", "text_pair": "d"}
EVERY_LABEL = {"parameters": {"top_k": 100}}


@pytest.mark.parametrize(
    ("kind", "path", "model_name", "query", "bodies"),
    [
        (EMBEDDING, "/v1/embeddings/", "m", Query("t"), [{"input": ["t"], "model": "m"}]),
        (EMBEDDING, "/anything", "m", Query("t"), [{"inputs": ["t"], "truncate": True}]),
        (RELEVANCE, "/v2/rerank?key=1", None, PAIR, [{"query": "q", "documents": ["d"]}]),
        (RELEVANCE, "/rerank", "m", PAIR, [{"query": "q", "documents": ["d"], "model": "m"}]),
        (
            RELEVANCE,
            "/rerank",
            None,
            PAIR,
            [{"query": "q", "texts": ["d"], "truncate": True, "raw_scores": True}],
        ),
        (
            RELEVANCE,
            "/",
            None,
            PAIR,
            [{"inputs": NAMED_PAIR, "parameters": {"function_to_apply": "none"}}],
        ),
        (SPAN, "/", None, PAIR, [{"inputs": {"question": "q", "context": "d"}}]),
        (
            LABEL,
            "/",
            None,
            Query("t"),
            [{"inputs": "t", **EVERY_LABEL}, {"inputs": "t", "truncate": True}],
        ),
        (
            LABEL,
            "/",
            None,
            PAIR,
            [
                {"inputs": NAMED_PAIR, **EVERY_LABEL},
                {"inputs": [NAMED_PAIR], **EVERY_LABEL},
                {"inputs": [("q", "d")], "truncate": True},
                {"inputs": ("q", "d"), "truncate": True},
            ],
        ),
    ],
)
def test_a_suspects_address_decides_what_is_sent(kind, path, model_name, query, bodies):
    forms = table.suspect_forms(Suspect(f"http://127.0.0.1{path}", kind, model_name), query)
    assert [form.body([query]) for form in forms] == bodies


@pytest.mark.parametrize(
    ("reply", "parts"),
    [
        ({"results": [{"index": 1, "score": 2}]}, [None, {"index": 1, "score": 2}]),
        ([1, 0], [{"rank": 1}, {"rank": 0}]),
        ([{"index": 1}, {"index": 0}], [{"rank": 1}, {"rank": 0}]),
        ([{"index": -1, "score": 2}, {"index": "0", "score": 2}], [None, None]),
        ({"results": "none"}, [None, None]),
    ],
)
def test_a_rerankers_reply_is_divided_among_its_documents(reply, parts):
    [form] = table.suspect_forms(Suspect("http://127.0.0.1/rerank", RELEVANCE), PAIR)
    assert form.split(reply, 2) == parts
