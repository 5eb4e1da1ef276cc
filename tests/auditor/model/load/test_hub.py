"""Hugging Face ids, against a stand-in for the Hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

import nlpaudit
import tiny
from nlpaudit import ScanSettings
from nlpaudit.model.load import hub as fetching

OLD, NEW = "a" * 40, "b" * 40


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, parts = self.server, self.path.partition("?")[0].split("/")
        hub.requests += 1
        if hub.fault == "stall":
            return hub.closing.wait(60)
        if hub.fault == "limit":
            return self.reply(429)
        asked = parts[6] if parts[1] == "api" and len(parts) > 6 else "main"
        asked = asked if parts[1] == "api" else parts[4]
        commit = {"main": NEW, "v1": OLD}.get(asked, asked)
        if hub.fault == "mirror" and "tree" in parts and asked == commit:
            return self.reply(404)
        if commit not in hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in hub.commits[commit].iterdir()}
        tags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if parts[1] == "api":
            tree = [
                {"type": "file", "path": name, "size": len(files[name]), "oid": tags[name]}
                for name in files
            ]
            info = {"id": "org/model", "sha": commit, "siblings": [{"rfilename": n} for n in files]}
            return self.reply(200, {}, json.dumps(tree if "tree" in parts else info).encode())
        if hub.fault == "gate":
            return self.reply(403, {"X-Error-Code": "GatedRepo"})
        return self.reply(200, {"X-Repo-Commit": commit, "ETag": tags[parts[5]]}, files[parts[5]])

    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        self.reply(403)

    def reply(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(victim, tmp_path, monkeypatch):
    old = shutil.copytree(victim, tmp_path / "old")
    tiny.edit_json(old / "config.json", id2label={0: "no", 1: "yes"}, label2id=None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.fault, server.requests = {OLD: old, NEW: victim}, None, 0
        server.closing, url = threading.Event(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_ETAG_TIMEOUT": 30,
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        yield server
        huggingface_hub.close_session()
        server.closing.set()
        server.shutdown()


def test_an_id_can_pin_its_revision_and_reports_record_it(hub, audit):
    for name, commit, label in [("", NEW, "bad"), ("@v1", OLD, "no"), (f"@{OLD}", OLD, "no")]:
        before, report = hub.requests, nlpaudit.inspect(f"org/model{name}")
        assert (report.revision, report.labels[0]) == (commit, label)
    assert hub.requests == before
    result = audit("inspect", "org/model@v9")
    assert (result.code, "has no revision v9" in result.err) == (2, True)


def test_a_mirror_that_lists_files_only_by_branch_serves(hub):
    hub.fault = "mirror"
    assert nlpaudit.inspect("org/model").revision == NEW


def test_a_scan_records_the_victims_revision_and_the_students(hub):
    student = "scratch:org/model@v1"
    settings = ScanSettings(
        corpus="builtin", attacks=["wiki"], budgets=[20], students=[student], limit=30
    )
    report = nlpaudit.scan("org/model", None, settings)
    assert (report.victim.revision, report.student_revisions) == (NEW, {student: OLD})


@pytest.mark.parametrize("fault", ["stall", "limit", "proxy"])
def test_a_model_that_was_fetched_once_loads_without_the_hub(fault, hub, monkeypatch):
    first = nlpaudit.inspect("org/model")
    hub.fault = fault
    monkeypatch.setattr(fetching, "PATIENCE", 0.2)
    if fault == "proxy":
        monkeypatch.setenv("https_proxy", constants.ENDPOINT)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setattr(constants, "ENDPOINT", constants.ENDPOINT.replace("http", "https"))
        huggingface_hub.close_session()
    again = nlpaudit.inspect("org/model")
    assert again.fingerprint == first.fingerprint
    assert "the copy fetched earlier is used" in again.notices[0]


@pytest.mark.parametrize(
    ("fault", "code", "message"),
    [
        ("limit", 3, "Wait a few minutes"),
        ("gate", 2, "Accept its terms"),
        ("stall", 2, "timed out"),
    ],
)
def test_each_refusal_has_its_own_message(fault, code, message, hub, audit, monkeypatch):
    hub.fault = fault
    if fault == "stall":
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.2)
    result = audit("inspect", "org/model")
    assert (result.code, message in result.err) == (code, True), result.err
