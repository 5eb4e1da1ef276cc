"""A ledger of version 1 opens whole. Its first write upgrades it, and no read changes it."""

import shutil
import sqlite3
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

import simulation as sim
from nlpaudit import AuditError
from nlpaudit.storage.database.base import DamagedError
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit_watermark.marks.ledger import Erasure, Loss

FIXTURES = Path(__file__).parents[3] / "fixtures"
SAMPLES = [
    ("v1", "ledger.sqlite"),
    ("v1", "guarded/ledger.sqlite"),
    ("v2/sentence.tar.xz", ".audit/ledger.sqlite"),
    ("v2/embedding.tar.xz", ".audit/ledger.sqlite"),
    ("v3/sentence.tar.xz", ".audit/ledger.sqlite"),
    ("v3/embedding.tar.xz", ".audit/ledger.sqlite"),
    ("v3/defences.tar.xz", ".audit/ledger.sqlite"),
    ("v3/defences.tar.xz", "backup.sqlite"),
]
LEAVER = Erasure.digest("leaver")
PACKED_ROWS = f"""INSERT INTO counts VALUES
    ('hole', '["key", 1798287612157273682, 1798287612157273699]', 1),
    ('erasure', '["{LEAVER}", "erased-1", 1798287612157273690]', 1),
    ('wrong answers', '{LEAVER} 0', 9),
    ('wrong answers', '{LEAVER} 1', 2),
    ('doubt', '[5]', 1), ('backup', '["key", 5]', 1), ('shares', 'shares', 3)"""


def unpack(source, member):
    if source == "v1":
        return Path(shutil.copy(FIXTURES / source / member, "sample.sqlite"))
    with tarfile.open(FIXTURES / source) as archive:
        archive.extract(member, filter="data")
    return Path(member)


def run_sql(location, statement):
    """Run one statement past the product's code, and give its rows."""
    if isinstance(location, Path):
        connection = sqlite3.connect(location, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(location, autocommit=True, options="-c search_path=nlpaudit")
    with closing(connection):
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def stored_version(location):
    if isinstance(location, Path):
        return run_sql(location, "PRAGMA user_version")[0][0]
    return run_sql(location, "SELECT version FROM formats WHERE name = 'ledger'")[0][0]


def schema_of(path):
    """Give the words of each statement in a SQLite ledger's schema, whatever their spacing."""
    query = "SELECT name, sql FROM sqlite_master WHERE tbl_name != 'workspace_files_1'"
    return {name: statement.split() for name, statement in run_sql(path, query) if statement}


def write_nothing(location):
    with closing(Ledger(location)) as ledger, ledger.writing():
        pass


def content(ledger):
    with ledger.reading() as entries:
        return {
            "records": entries.records(),
            "totals": entries.totals(),
            "losses": entries.losses(),
            "erasures": entries.erasure_history(),
            "wrong answers": sorted(entries.wrong_answer_totals()),
        }


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.integration)])
def old_ledger(request):
    """Give the place of a released ledger, with each kind of row that `counts` has held."""
    if request.param == "sqlite":
        location = unpack("v1", "ledger.sqlite")
    else:
        location = request.getfixturevalue("postgres_server").new_database()
        run_sql(location, (FIXTURES / "v1/postgres/ledger.sql").read_text())
    run_sql(location, PACKED_ROWS)
    return location


@pytest.mark.parametrize(("source", "member"), SAMPLES)
def test_a_sample_keeps_every_row_and_gets_the_schema_of_a_new_ledger(source, member):
    path = unpack(source, member)
    other_tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'counts'"
    rows = {name: run_sql(path, f"SELECT * FROM {name}") for (name,) in run_sql(path, other_tables)}
    events = run_sql(path, "SELECT * FROM counts WHERE origin NOT IN ('shares', 'wrong answers')")
    wrong_answers = run_sql(path, "SELECT event, total FROM counts WHERE origin = 'wrong answers'")

    write_nothing(path)
    assert stored_version(path) == 2
    assert {name: run_sql(path, f"SELECT * FROM {name}") for name in rows} == rows
    assert sorted(run_sql(path, "SELECT * FROM event_counts")) == sorted(events)
    repacked = "SELECT name_digest || ' ' || times_erased, total FROM wrong_answers"
    assert run_sql(path, repacked) == wrong_answers

    new = Path("new.sqlite")
    Ledger(new).database.create()
    assert schema_of(path) == schema_of(new)


def test_a_reader_sees_the_new_tables_before_and_after_another_upgrades(old_ledger):
    events = "SELECT event, sum(total) FROM counts WHERE length(origin) = 32 GROUP BY event"
    totals = dict(run_sql(old_ledger, events))
    with closing(Ledger(old_ledger)) as reader:
        before = content(reader)
        assert before["totals"] == totals != {}
        assert before["losses"] == [Loss("key", 1798287612157273682, 1798287612157273699)]
        assert before["erasures"] == [Erasure(LEAVER, "erased-1", 1798287612157273690)]
        with reader.reading() as entries:
            assert entries.wrong_answers("leaver") == 2
        assert stored_version(old_ledger) == 1

        write_nothing(old_ledger)
        assert stored_version(old_ledger) == 2
        assert content(reader) == before


def test_writers_that_start_at_once_upgrade_once_and_lose_no_write(old_ledger):
    start = threading.Barrier(4)

    def read_and_write(origin):
        with closing(Ledger(old_ledger)) as ledger:
            content(ledger)
            start.wait(30)
            content(ledger)
            with ledger.writing() as entries:
                entries.raise_counts(origin, {"started": 1})
            return content(ledger)["losses"]

    with ThreadPoolExecutor(4) as pool:
        assert [len(losses) for losses in pool.map(read_and_write, "abcd")] == [1, 1, 1, 1]
    assert run_sql(old_ledger, "SELECT count(*) FROM event_counts WHERE event = 'started'") == [
        (4,)
    ]


def test_an_upgrade_that_fails_changes_nothing_and_can_be_repeated(old_ledger):
    run_sql(old_ledger, "INSERT INTO counts VALUES ('erasure', '[\"cut', 1)")
    before = run_sql(old_ledger, "SELECT * FROM counts")
    with pytest.raises(DamagedError, match="a row is damaged"):
        write_nothing(old_ledger)
    assert stored_version(old_ledger) == 1
    assert run_sql(old_ledger, "SELECT * FROM counts") == before

    run_sql(old_ledger, "DELETE FROM counts WHERE event = '[\"cut'")
    write_nothing(old_ledger)
    assert stored_version(old_ledger) == 2


def test_a_merge_carries_every_new_table_and_leaves_its_source_old(old_ledger):
    with closing(Ledger(old_ledger)) as source, closing(Ledger(Path("new.sqlite"))) as target:
        target.database.create()
        target.merge(source)
        target.merge(source)
        assert content(target) == content(source)
    assert stored_version(old_ledger) == 1


@pytest.mark.parametrize("command", ["merge", "restore"])
def test_an_old_backup_is_not_written_to(command, audit):
    backup = unpack("v3/defences.tar.xz", "backup.sqlite")
    before = backup.read_bytes()
    sim.start()
    assert audit("watermark", command, backup).code == 0
    assert len(sim.records()) == 48
    assert backup.read_bytes() == before
    assert list(Path().glob("backup.sqlite*")) == [backup]


def test_a_role_that_may_not_upgrade_still_reads_and_is_told_what_to_do(postgres_server):
    url = postgres_server.new_database()
    run_sql(url, (FIXTURES / "v1/postgres/ledger.sql").read_text())
    run_sql(url, "CREATE ROLE guest LOGIN")
    run_sql(url, "GRANT USAGE ON SCHEMA nlpaudit TO guest")
    run_sql(url, "GRANT SELECT ON ALL TABLES IN SCHEMA nlpaudit TO guest")
    as_guest = url.replace("tests:", "guest:")
    with closing(Ledger(as_guest)) as ledger:
        assert content(ledger)["totals"]["calls"] == 12
    with pytest.raises(AuditError, match="as the role that owns the tables"):
        write_nothing(as_guest)
    assert stored_version(url) == 1


def test_the_sample_of_version_2_opens_whole():
    path = unpack("v3/ledger.tar.xz", ".audit/ledger.sqlite")
    assert stored_version(path) == 2
    with closing(Ledger(path)) as ledger, ledger.reading() as entries:
        assert len(entries.records()) == 32
        assert entries.totals() == {"calls": 60, "control": 40, "passed_over": 12, "altered": 8}
        assert [loss.end_ns for loss in entries.losses()] == [1609459200 * 10**9]
        assert list(entries.erasures()) == [LEAVER]
        assert entries.wrong_answers("leaver") == 2
        assert entries.wrong_answers("stayer") == 5
        assert len(entries.commitments()) == 1
