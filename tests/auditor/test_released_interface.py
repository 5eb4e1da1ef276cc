"""The commands, flags, Python names, fields, routes and metrics in a release's docs must stay."""

import inspect
import typing
from functools import reduce
from pathlib import Path

import pytest
from pydantic import TypeAdapter

import nlpaudit
from nlpaudit.cli.main import audit as root_command
from serving import in_thread

DOCUMENTED = Path(__file__).parents[1] / "fixtures/documented-0.1.0.txt"

# These are from docs/serve.md in 0.1.0.
GET_ROUTES = ["/docs", "/health", "/ping", "/live", "/info", "/metrics"]
POST_ROUTES = [
    "/",
    "/predict",
    "/embed",
    "/rerank",
    "/tokenize",
    "/invocations",
    "/v1/embeddings",
    "/v1/rerank",
    "/v2/rerank",
    "/v2/models/NAME/infer",
]

# These are from docs/runbook.md in 0.1.0, and from the alerting rules and the dashboard in its
# deploy/. CHANGELOG.md has the upgrade step for the events `rolled_back` and `weakly_signed`.
METRICS = [
    "nlpaudit_accounts_changed_often",
    "nlpaudit_changed_label_share",
    "nlpaudit_defence",
    "nlpaudit_guard_events_total",
    "nlpaudit_request_seconds",
    "nlpaudit_requests_total",
    "nlpaudit_upstream_failures_total",
]
GUARD_EVENTS = [
    "alerts",
    "bad_policy",
    "drift",
    "failed",
    "group",
    "unreadable",
    "unsaved",
    "unscreened",
    "unsent",
    "unshared",
    "unsigned",
    "unsynced",
    "watches",
    "weakly_screened",
]


def documented(prefix):
    """Map each subject that starts with `prefix`, less that prefix, to the names listed for it."""
    subjects = {}
    for line in DOCUMENTED.read_text().splitlines():
        if line.startswith(prefix):
            subject, names = line.removeprefix(prefix).split(":")
            subjects[subject] = set(names.split())
    assert subjects
    return subjects


def test_commands_keep_their_flags():
    for words, flags in documented("audit ").items():
        command = root_command
        for word in words.split():
            command = command.commands[word]
        spellings = set()
        for parameter in command.params:
            spellings.update(parameter.opts, parameter.secondary_opts)
        assert flags <= spellings, words


def test_python_names_keep_their_parameters():
    for name, parameters in documented("nlpaudit.").items():
        value = reduce(getattr, name.split("."), nlpaudit)
        if parameters:
            assert parameters <= inspect.signature(value).parameters.keys(), name


def test_reports_keep_their_fields():
    for function, fields in documented("report of ").items():
        report_class = typing.get_type_hints(getattr(nlpaudit, function))["return"]
        schema = TypeAdapter(report_class).json_schema()
        present = set(schema["properties"])
        for nested in schema["$defs"].values():
            present.update(nested.get("properties", ()))
        assert fields <= present, function


@pytest.fixture(scope="module")
def server(victim, tmp_path_factory):
    with in_thread(victim, tmp_path_factory.mktemp("workspace")) as client:
        yield client


def test_the_server_keeps_its_routes(server):
    for route in GET_ROUTES:
        assert server.call(route).status == 200, route
    for route in POST_ROUTES:
        # Only a route that takes POST gets as far as reading the body.
        assert server.call(route, b"not JSON").json["error_type"] == "malformed", route
    assert server.call("/nowhere", b"not JSON").json["error_type"] == "not_found"


def test_the_metrics_keep_their_names(server):
    metrics = server.call("/metrics").text
    for name in METRICS:
        assert f"# TYPE {name} " in metrics
    for event in GUARD_EVENTS:
        assert f'nlpaudit_guard_events_total{{event="{event}"}} ' in metrics
