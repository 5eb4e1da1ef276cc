"""A ledger that loses records, or is damaged, accuses nobody and does not go unnoticed."""

import json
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
from serving import until
from simulation import altered, as_function, copy_of, marks, records, send, serve, start

LEDGER = Path(".audit/ledger.sqlite")
EARLY, PUBLIC, LATER = range(5000, 5100), range(700), range(8000, 8700)


def named(report):
    return [account.account for account in report.accounts if account.named]


def lose_every_mark(monkeypatch):
    """As on a new machine."""
    Path(".audit/high-water.json").unlink(missing_ok=True)
    monkeypatch.setenv("AUDIT_STATE", "elsewhere")


@pytest.mark.parametrize("put_back", ["the file", "the folder", "a backup on a new machine"])
def test_a_ledger_that_was_put_back_stops_its_key(put_back, audit, monkeypatch):
    start()
    early = serve(EARLY, "shop")
    shutil.copytree(".audit", "then")
    audit("watermark", "backup", "backup.sqlite")
    stolen = serve(PUBLIC, "thief")
    if put_back == "the folder":
        shutil.rmtree(".audit")
        shutil.copytree("then", ".audit")
    elif put_back == "the file":
        shutil.copy("then/ledger.sqlite", LEDGER)
    else:
        shutil.copy("backup.sqlite", LEDGER)
        lose_every_mark(monkeypatch)
    assert "watermark restore" in audit("watermark", "status", "--json").json["alerts"][0]
    with Guard(hide_delay=False) as guard:
        assert not altered(send(guard, PUBLIC, "honest"))
        assert send(guard, EARLY, "shop") == early
        assert (guard.counts["failed"] > 300, guard.counts["rolled_back"]) == (True, 1)
    assert verify(as_function(copy_of(stolen))).verdict != "found"

    assert audit("watermark", "restore").code == 0
    assert altered(serve(PUBLIC, "honest"))
    assert verify(as_function(copy_of(stolen))).p_value > 0.01
    assert named(verify(as_function(copy_of(serve(LATER, "next thief"))))) == ["next thief"]
    assert "restore" not in str(audit("watermark", "status", "--json").json["alerts"])


def test_later_records_are_in_no_test_commitment_or_bundle(audit, monkeypatch):
    start()
    serve(EARLY, "shop")
    sound, then = records(), shutil.copy(LEDGER, "then.sqlite")
    suspect = as_function(copy_of(serve(PUBLIC, "thief")))
    shutil.move(".audit/high-water.json", "high-water.json")
    shutil.copy(then, LEDGER)
    lose_every_mark(monkeypatch)
    serve(PUBLIC, "honest")
    assert named(verify(suspect)) == ["honest"], "with no mark left, nothing can notice"
    tainted = audit("watermark", "commit").out.strip()

    shutil.move("high-water.json", ".audit/high-water.json")
    report = verify(suspect)
    assert (report.verdict, "are not tested" in report.cautions[0]) == ("too_little_data", True)
    clean = audit("watermark", "commit").out.strip()
    for digest in (tainted, clean):
        verify(suspect, VerifySettings(commitment=digest, evidence=f"{digest}.json"))
        bundle = json.loads(Path(f"{digest}.json").read_text())
        assert [row["tag"] for row in bundle["records"]] == [record.tag for record in sound]
        assert audit("watermark", "check", f"{digest}.json", "--digest", digest).code == 4
    assert len(bundle["commitment"]["leaves"]) == len(sound)


def test_the_owner_can_say_when_an_unnoticed_rollback_was(audit, monkeypatch):
    start(rate=0.2)
    with monkeypatch.context() as earlier:
        earlier.setattr("time.time_ns", lambda: int(datetime(2020, 1, 1).timestamp() * 1e9))
        serve(EARLY, "shop")
    count = len(records())
    framed = sim.INNOCENTS["an independent model"]
    served = serve(range(1500), folder=start("lost", rate=0.2).root)
    serve([n for n in served if framed(n).label == served[n].label], "framer")
    assert verify(as_function(framed)).verdict == "found"
    assert audit("watermark", "restore", "--at", "2999-01-01").code == 2
    assert f"{count} record(s) stay" in audit("watermark", "restore", "--at", "2021-01-01").out
    assert verify(as_function(framed)).verdict == "too_little_data"


def test_a_lost_second_sender_does_not_get_the_first_named():
    start()
    serve(PUBLIC, "honest")
    then = shutil.copy(LEDGER, "then.sqlite")
    stolen = serve(PUBLIC, "thief")
    shutil.copy(then, LEDGER)
    report = verify(as_function(copy_of(stolen)))
    assert (report.verdict, named(report)) == ("found", [])
    assert "no account is named" in report.cautions[0]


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
        assert not altered(serve(LATER, "honest"))
    if loss in ("deleted", "garbage"):
        assert "audit watermark restore" in audit("watermark", "status").err
    assert audit("watermark", "restore", "missing.sqlite").code == 2
    assert audit("watermark", "restore", "backup.sqlite").code == 0
    assert altered(serve(LATER, "honest"))
    assert named(verify(as_function(copy_of(stolen)))) == ["thief"]
    assert "honest" not in named(verify(as_function(copy_of(lost))))


def test_restore_stops_a_key_that_it_cannot_replace(audit, monkeypatch):
    monkeypatch.setenv("AUDIT_WATERMARK_KEY", sim.secret(0).hex())
    audit("watermark", "init", "--rate", "0.1")
    serve(EARLY)
    assert "Append a comma" in audit("watermark", "restore").err
    assert not altered(serve(PUBLIC))
    monkeypatch.setenv("AUDIT_WATERMARK_KEY", f"{sim.secret(0).hex()},{sim.secret(1).hex()}")
    assert audit("watermark", "restore").code == 0
    assert altered(serve(PUBLIC))


def test_a_replicas_hole_reaches_the_others_records_in_a_merge(audit):
    start()
    start("replica")
    serve(EARLY, "shop", "replica")
    then = shutil.copy("replica/ledger.sqlite", "then.sqlite")
    stolen = serve(PUBLIC, "thief", "replica")
    serve(PUBLIC, "honest")
    serve(LATER, "shop", "replica")
    shutil.copy(then, "replica/ledger.sqlite")
    audit("watermark", "backup", "replica.sqlite", "--workspace", "replica")
    audit("watermark", "merge", "replica.sqlite")
    assert verify(as_function(copy_of(stolen))).verdict != "found"
    assert not altered(serve(range(20_000, 20_200)))


def test_a_failover_to_a_stale_standby_is_noticed(postgres_server, audit, monkeypatch):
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
        # As on a read-only replica, only the process remembers.
        for path in (
            *Path(os.environ["AUDIT_CACHE"]).glob("high-water/*"),
            ".audit/high-water.json",
        ):
            Path(path).unlink()
        assert not altered(send(guard, PUBLIC, "honest"))
        assert audit("watermark", "restore").code == 0
        assert altered(send(guard, PUBLIC, "honest"))
    assert verify(as_function(copy_of(stolen))).verdict == "not_found"


def test_forgetting_merging_moving_and_starting_afresh_are_no_loss(audit):
    start()
    start("replica")
    serve(range(200), "early", "replica")
    serve(range(100, 300), "late")
    audit("watermark", "merge", "replica")
    audit("watermark", "forget", "--account", "late")
    assert altered(serve(range(300, 400)))
    os.rename(".audit", "moved")
    assert altered(serve(range(400, 500), folder="moved"))
    start(seed=1)
    assert audit("watermark", "status", "--json").json["alerts"] == []
    with Guard() as guard:
        assert altered(send(guard, PUBLIC))
        assert "rolled_back" not in guard.counts


def test_a_stopped_key_still_signs_and_its_signature_is_found(audit):
    service = sim.WordyService(2, rate=0.1)
    then = shutil.copy(LEDGER, "then.sqlite")
    service.serve(50)
    shutil.copy(then, LEDGER)
    copy = service.copy()
    assert records() == []
    assert verify(copy).verdict == "found"
    audit("watermark", "restore")
    assert verify(copy).verdict == "found"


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
