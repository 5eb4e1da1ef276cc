import hashlib
import http.server
import io
import threading

import huggingface_hub
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

import tiny
from nlpaudit import InputError, Progress
from nlpaudit.data.corpus import WIKITEXT_FILES, load_corpus


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the Hub on loopback. It serves whatever is put in the dict, by path."""
    served = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            body = served.get(self.path)
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(body or b"").hexdigest()}"')
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    endpoint, download = f"http://127.0.0.1:{server.server_port}", huggingface_hub.hf_hub_download
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(
        huggingface_hub,
        "hf_hub_download",
        lambda *a, **k: download(*a, **k, endpoint=endpoint, token=False),
    )
    yield served
    server.shutdown()
    server.server_close()


def test_wikitext_comes_from_the_hub_and_then_from_the_cache(hub, heard):
    for seed, name in enumerate(WIKITEXT_FILES):
        lines = [
            " = Heading = \n",
            "",
            *(f" {text[:-1]} . \n" for text in tiny.sentences(40, seed)),
        ]
        out = io.BytesIO()
        pq.write_table(pa.table({"text": lines}), out)
        hub[f"/datasets/Salesforce/wikitext/resolve/main/{name}"] = out.getvalue()
    fetched = load_corpus(None, heard)
    assert fetched.name == "WikiText-103"
    assert fetched.corpus.sentences == tiny.sentences(40, 0) + tiny.sentences(40, 1)
    hub.clear()
    assert load_corpus(None, heard) == fetched
    assert not heard.text


def test_without_the_hub_the_builtin_corpus_is_used_and_announced(hub, heard):
    fallback = load_corpus(None, heard)
    assert fallback.name == "builtin"
    assert "built-in corpus" in heard.text
    public, held_out_corpus = fallback.corpus.split()
    assert len(public.sentences) > 2000
    assert len(held_out_corpus.sentences) > 200


def test_a_table_gives_its_text_column(reviews):
    assert load_corpus(reviews, Progress()).corpus.sentences == tiny.sentences(120, 9)


def test_a_corpus_too_small_to_attack_with_is_refused(tmp_path):
    (tmp_path / "short.txt").write_text("Only one sentence stands in this file.")
    with pytest.raises(InputError, match="larger file"):
        load_corpus(tmp_path / "short.txt", Progress())
