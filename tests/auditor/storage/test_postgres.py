"""What is particular to a PostgreSQL ledger. The `any_ledger` tests cover what it shares."""

import os
import signal
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
from nlpaudit import Guard, Progress
from nlpaudit.storage.database import postgres
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.databases import open_databases
from nlpaudit.watermark.marks.ledger import Ledger
from simulation import altered, marks, records, send, serve, start

psycopg = pytest.importorskip("psycopg")


@pytest.fixture
def url(postgres_server):
    return postgres_server.new_database()


def test_a_workspace_moves_in_and_every_command_follows(url, audit):
    start()
    sim.install_detector()
    with Guard(model="victim") as guard:
        sim.screened(guard, range(30), sim.NONSENSE)
    before, stored = serve(range(400)), records()
    open_databases(Workspace.at(ledger=url), Progress())
    assert not Path(".audit/ledger.sqlite").exists()
    assert "hunter2" not in Path(".audit/ledger.json").read_text()
    assert (records(), serve(range(400))) == (stored, before)
    assert audit("detector", "status", "--json").json["accounts"][0]["alert_at"]
    assert audit("watermark", "commit").code == 0
    assert nlpaudit.verify(sim.as_function(sim.copy_of(before))).verdict == "found"

    assert audit("watermark", "backup", "copy.sqlite").code == 0
    start("restored")
    audit("watermark", "merge", "copy.sqlite", "--workspace", "restored")
    assert records("restored") == records()
    assert audit("watermark", "forget", "--account", "customer").code == 0
    assert records() == []
    audit("watermark", "merge", "copy.sqlite")
    assert not altered(serve(range(400)))


def test_replicas_share_a_cap(url, monkeypatch):
    start("alone", rate=0.2, caps={"*": 0.05})
    serve(range(600), folder="alone")
    most = len(records("alone"))
    monkeypatch.setenv("AUDIT_LEDGER", url)
    start(rate=0.2, caps={"*": 0.05})
    for first in range(0, 600, 100):
        serve(range(first, first + 100))
    assert len(records()) == pytest.approx(most, rel=0.05)


def test_an_outage_gives_true_answers_and_ends_by_itself(url, postgres_server, monkeypatch, caplog):
    monkeypatch.setenv("AUDIT_LEDGER", url)
    monkeypatch.setattr(postgres, "RETRY_SECONDS", 0)
    start()
    with Guard(hide_delay=False) as guard:
        before = altered(send(guard, range(100)))
        postgres_server.stop()
        try:
            assert not altered(send(guard, range(100, 200)))
        finally:
            postgres_server.start()
        after = altered(send(guard, range(200, 300)))
        postgres_server.stop()
        postgres_server.start()
        at_once = altered(send(guard, range(300, 400)))
    assert all([before, after, at_once])
    assert marks() == before | after | at_once
    assert "true answers are going out" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_frozen_connection_is_given_up(url, monkeypatch):
    monkeypatch.setenv("AUDIT_LEDGER", url)
    start()
    ledger = Ledger(url, patience=0.1)
    with ledger.database.transaction() as execute:
        [(backend,)] = execute("SELECT pg_backend_pid()")
    os.kill(backend, signal.SIGSTOP)
    try:
        with ledger.writing() as entries:
            assert entries.records() == []
    finally:
        os.kill(backend, signal.SIGCONT)
        ledger.close()


@pytest.mark.parametrize("secret", ["u:hun#ter?2@h/d?a=b%20c", "u@h/d?password=hunter2&a=b%20c"])
def test_the_remembered_url_lacks_only_the_password(secret):
    Workspace.at(ledger=f"postgresql://{secret}").remember_ledger()
    assert Workspace.at().ledger_url == "postgresql://u@h/d?a=b%20c"


def test_a_bad_url_is_named_without_its_password(url, audit):
    start()
    for bad in (
        url,
        f"{url}_missing",
        "postgresql://a:hunter2@[x/y",
        "postgresql://a:x@hunter2@/c",
        "mysql://a:hunter2@b/c",
    ):
        result = audit("watermark", "status", "--ledger", bad)
        assert result.code in (2, 3)
        assert "URL" in result.err
        assert "hunter2" not in result.err


def files_holding(server, url, text):
    """Of the database's tables, indexes and catalogs."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CHECKPOINT")
        query = "SELECT oid FROM pg_database WHERE datname = current_database()"
        folder = server.folder / f"data/base/{connection.execute(query).fetchone()[0]}"
    return [path.name for path in folder.iterdir() if text in path.read_bytes()]


@pytest.fixture
def released(url, monkeypatch):
    """A ledger whose text the planner has sampled, as in the first release's tables."""
    monkeypatch.setenv("AUDIT_LEDGER", url)
    monkeypatch.setattr(postgres, "SCRUB_SECONDS", 0.3)
    start(rate=0.2)
    serve(range(60), "leaver-4711")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("ANALYZE")
        assert "query number" not in samples(url)
        for column in ("texts", "account"):
            connection.execute(f"ALTER TABLE nlpaudit.records ALTER {column} SET STATISTICS -1")
        connection.execute("ANALYZE nlpaudit.records")
    assert "query number" in samples(url)
    return url


def samples(url):
    with psycopg.connect(url) as connection:
        return str(connection.execute("SELECT s::text FROM pg_stats s").fetchall())


FORGET = "watermark", "forget", "--account", "leaver-4711"


def test_forget_reaches_the_planners_statistics(released, postgres_server, audit):
    assert files_holding(postgres_server, released, b"leaver-4711")
    assert audit(*FORGET).code == 0
    assert "query number" not in samples(released)
    for text in (b"query number", b"leaver-4711"):
        assert not files_holding(postgres_server, released, text)


@pytest.mark.parametrize("obstacle", ["role", "snapshot", "a writer in another database"])
def test_forget_says_why_text_remains_and_can_be_repeated(
    obstacle, released, postgres_server, audit
):
    other = released.rsplit("/", 1)[0] + "/postgres" if "another" in obstacle else released
    with psycopg.connect(other, autocommit=True) as connection:
        if obstacle == "role":
            connection.execute(
                "CREATE ROLE clerk LOGIN; GRANT ALL ON SCHEMA nlpaudit TO clerk; GRANT ALL ON ALL "
                "TABLES IN SCHEMA nlpaudit TO clerk"
            )
            open_databases(Workspace.at(), Progress())
            connection.execute("GRANT ALL ON ALL TABLES IN SCHEMA nlpaudit TO clerk")
            result = audit(*FORGET, "--ledger", released.replace("tests:", "clerk:"))
        else:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
            connection.execute("SELECT 1" if obstacle == "snapshot" else "SELECT txid_current()")
            result = audit(*FORGET)
    assert result.code == 3
    assert ("the role tests" if obstacle == "role" else "snapshot is open") in result.err
    assert audit(*FORGET).code == 0
    assert not files_holding(postgres_server, released, b"query number")
