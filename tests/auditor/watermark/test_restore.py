"""A ledger that loses records, or is damaged, accuses nobody."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

import simulation as sim
from nlpaudit import Guard, VerifySettings, verify
from nlpaudit.storage.database import sqlite
from nlpaudit.watermark.files import KEYS
from serving import until
from simulation import altered, as_function, copy_of, marks, send, serve, start

LEDGER = Path(".audit/ledger.sqlite")
EARLY, PUBLIC, LATER = range(5000, 5100), range(700), range(8000, 8700)


def named(report):
    return [account.account for account in report.accounts if account.named]


def agreed_on(served, model):
    """Pick the queries on which the API agreed with a model, as a filtering client would."""
    return [number for number, given in served.items() if model(number).label == given.label]


@pytest.mark.parametrize("put_back", ["the file", "the folder"])
def test_a_rollback_names_no_honest_account_and_marking_goes_on(put_back):
    start()
    serve(EARLY, "shop")
    shutil.copytree(".audit", "then")
    stolen = serve(PUBLIC, "thief")
    if put_back == "the folder":
        shutil.rmtree(".audit")
        shutil.copytree("then", ".audit")
    else:
        shutil.copy("then/ledger.sqlite", LEDGER)
    assert altered(serve(PUBLIC, "honest"))
    assert verify(as_function(copy_of(stolen))).p_value > 0.01
    assert named(verify(as_function(copy_of(serve(LATER, "next thief"))))) == ["next thief"]


@pytest.mark.parametrize("second_account", ["client", "another account"])
def test_a_client_who_filters_on_a_lost_replica_frames_nobody(second_account):
    start(rate=0.2)
    framed = sim.INNOCENTS["an independent model"]
    served = serve(range(1500), "client", start("lost", rate=0.2).root)
    serve(agreed_on(served, framed), second_account)
    assert len(marks()) > 50
    assert verify(as_function(framed)).p_value > 0.01


def test_only_the_account_whose_answers_were_learnt_is_named():
    start()
    serve(PUBLIC, "honest")
    assert named(verify(as_function(copy_of(serve(PUBLIC, "thief"))))) == ["thief"]


def test_old_records_accuse_only_on_the_owners_word(audit):
    start(rate=0.2)
    stolen = sim.serve_as_release_0_1(PUBLIC, "thief")
    suspect = as_function(copy_of(stolen))
    report = verify(suspect)
    assert (report.verdict, "--whole-history" in report.cautions[0]) == ("too_little_data", True)
    assert named(verify(suspect, VerifySettings(whole_history=True))) == ["thief"]
    audit("watermark", "commit")
    assert verify(suspect, VerifySettings(commitment="latest")).verdict == "too_little_data"

    sim.commit_as_release_0_1()
    report = verify(suspect)
    assert (report.verdict, named(report)) == ("found", [])


def test_old_records_that_look_filtered_do_not_accuse_even_if_committed():
    start(rate=0.2)
    framed = sim.INNOCENTS["an independent model"]
    served = sim.serve_as_release_0_1(range(2500), "client", start("lost", rate=0.2).root)
    sim.serve_as_release_0_1(agreed_on(served, framed), "client")
    sim.commit_as_release_0_1()
    assert verify(as_function(framed), VerifySettings(whole_history=True)).verdict == "found"
    assert verify(as_function(framed)).verdict == "too_little_data"


def test_the_owner_can_say_when_an_old_ledger_was_put_back(audit, monkeypatch):
    start(rate=0.2)
    with monkeypatch.context() as earlier:
        earlier.setattr("time.time_ns", lambda: int(datetime(2020, 1, 1).timestamp() * 1e9))
        sim.serve_as_release_0_1(EARLY, "shop")
    suspect = as_function(copy_of(sim.serve_as_release_0_1(PUBLIC, "honest")))
    assert audit("watermark", "restore", "--at", "2999-01-01").code == 2
    assert audit("watermark", "restore", "--at", "2021-01-01").code == 0
    report = verify(suspect, VerifySettings(whole_history=True))
    assert (named(report), "are not tested" in report.cautions[0]) == ([], True)


@pytest.mark.parametrize("loss", ["deleted", "garbage", "remade empty", "none"])
def test_restore_keeps_the_backups_evidence(loss, audit):
    start()
    stolen = serve(PUBLIC, "thief")
    audit("watermark", "backup", "backup.sqlite")
    lost = serve(LATER, "second thief")
    if loss == "garbage":
        LEDGER.write_bytes(b"x" * 9000)
    elif loss != "none":
        LEDGER.unlink()
    if loss == "remade empty":
        sim.Ledger(LEDGER).database.create()
    if loss in ("deleted", "garbage"):
        assert "audit watermark restore" in audit("watermark", "status").err
    assert audit("watermark", "restore", "missing.sqlite").code == 2
    assert audit("watermark", "restore", "backup.sqlite").code == 0
    assert altered(serve(LATER, "honest"))
    assert named(verify(as_function(copy_of(stolen)))) == ["thief"]
    assert "honest" not in named(verify(as_function(copy_of(lost))))


def test_a_failover_to_a_stale_standby_accuses_nobody(postgres_server, monkeypatch):
    import psycopg

    url = postgres_server.new_database()
    server, name = url.rsplit("/", 1)
    monkeypatch.setenv("AUDIT_LEDGER", url)
    start()
    serve(EARLY, "shop")
    admin = psycopg.connect(f"{server}/postgres", autocommit=True)
    admin.execute(f"CREATE DATABASE standby_{name} TEMPLATE {name}")
    with admin, Guard() as guard:
        stolen = send(guard, PUBLIC, "thief")
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"ALTER DATABASE standby_{name} RENAME TO {name}")
        until(lambda: altered(send(guard, PUBLIC, "honest")))
    assert verify(as_function(copy_of(stolen))).p_value > 0.01


def _in_a_child(script):
    """Closing a file drops its process's locks on it, so another process does the damage."""
    assert os.system(script) == 0


DAMAGE = {
    "emptied": f": > {LEDGER}",
    "cut short": f"truncate -s 65536 {LEDGER}",
    "zeroed": f"dd if=/dev/zero of={LEDGER} bs=4096 count=60 conv=notrunc 2>/dev/null",
    "holed": f"dd if=/dev/zero of={LEDGER} bs=4096 seek=30 count=3 conv=notrunc 2>/dev/null",
    "overwritten by a copy": f"cat then.sqlite > {LEDGER}",
}


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_in_place_gives_true_answers_and_is_counted(damage, large, audit, monkeypatch):
    monkeypatch.setattr(sqlite, "QUICK_BYTES", 0 if large else sqlite.QUICK_BYTES)
    start()
    serve(EARLY)
    shutil.copy(LEDGER, "then.sqlite")
    serve(PUBLIC)
    with Guard(hide_delay=False) as guard:
        assert altered(send(guard, range(1000, 1050)))
        _in_a_child(DAMAGE[damage])
        if large:
            until(lambda: guard.counts.get("unreadable"))
        assert not altered(send(guard, LATER))
        assert guard.counts["failed"] > 200
        assert audit("watermark", "restore", "then.sqlite").code == 0
        until(lambda: altered(send(guard, LATER)))
    assert altered(serve(LATER)) <= marks()


def test_a_damaged_row_gives_true_answers(audit):
    start()
    serve(PUBLIC)
    with closing(sqlite3.connect(LEDGER)) as connection, connection:
        connection.execute("UPDATE records SET wrong = '\"go'")
    with Guard() as guard:
        assert not altered(send(guard, PUBLIC))
        assert guard.counts["failed"] > 200
    assert "a row is damaged" in audit("watermark", "commit").err


def test_a_backup_with_a_damaged_key_is_refused_and_changes_no_key(audit):
    start()
    audit("watermark", "backup", "backup.sqlite")
    with closing(sqlite3.connect("backup.sqlite")) as backup, backup:
        damaged = b'{"schema_version": 1, "keys": ["not hexadecimal"]}'
        backup.execute("UPDATE workspace_files_1 SET content = ? WHERE name = ?", (damaged, KEYS))
    keys_before = Path(".audit", KEYS).read_bytes()
    refused = audit("watermark", "restore", "backup.sqlite")
    assert refused.code == 2
    assert "The backup does not hold keys" in refused.err
    assert Path(".audit", KEYS).read_bytes() == keys_before
