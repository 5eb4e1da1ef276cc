"""Durability, concurrency, and the commands that work on the ledger."""

import errno
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simulation as sim
from nlpaudit import Guard, Query
from nlpaudit.watermark.marks import ledger_writer
from nlpaudit.watermark.marks.ledger import Ledger
from simulation import altered, marks, records, send, serve, start

MANY = range(600)


def python(code, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    script = f"import os, sys\nfrom simulation import *\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        stdout=subprocess.PIPE,
        env=environment,
    )


@pytest.mark.integration
@pytest.mark.usefixtures("any_ledger")
def test_every_mark_that_went_out_survives_kill_9():
    start(rate=0.2)
    writer = """
guard, first = Guard(hide_delay=False), int(sys.argv[1])
for number in range(first, first + 100_000):
    if altered(send(guard, [number], sys.argv[2])):
        os.write(1, b"%d\\n" % number)
"""
    rng, returned = random.Random(0), set()
    for round in range(4):
        writers = [python(writer, 200_000 * round + 50 * (n // 2), n) for n in range(3)]
        returned |= {int(process.stdout.readline()) for process in writers}
        for process in writers:
            time.sleep(rng.uniform(0, 0.1))
            process.kill()
        for process in writers:
            with process:
                returned |= set(map(int, process.stdout.read().split()))
    assert len(returned) >= 4
    assert returned <= marks()
    if "AUDIT_LEDGER" not in os.environ:
        with closing(sqlite3.connect(".audit/ledger.sqlite")) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)


@pytest.mark.usefixtures("real_syncs")
def test_the_ledger_is_fully_synced():
    start()
    with Ledger(Path(".audit/ledger.sqlite"), 1).database.transaction() as execute:
        assert execute("PRAGMA synchronous").fetchone() == (2,)


@pytest.mark.usefixtures("any_ledger")
def test_threads_agree_and_record_each_query_once(audit):
    start()
    with Guard(hide_delay=False) as guard, ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: [send(guard, [q]) for q in range(150)], range(6)))
    assert all(result == results[0] for result in results)
    status = audit("watermark", "status", "--json").json
    assert (status["calls"], status["altered_calls"]) == (900, 6 * len(marks()))


@pytest.mark.integration
@pytest.mark.usefixtures("any_ledger")
def test_a_guard_made_before_a_fork_works_in_every_worker(audit):
    start()
    code = """
guard = Guard()
send(guard, range(100))
child = os.fork()
send(guard, range(100, 300) if child else range(300, 600))
guard.close()
if child:
    os.wait()
"""
    with python(code) as process:
        assert process.wait() == 0
    assert audit("watermark", "status", "--json").json["calls"] == 600
    assert marks() == altered(serve(MANY))


@pytest.mark.integration
@pytest.mark.usefixtures("real_syncs")
def test_a_full_disk_gives_true_answers_and_an_alert(audit):
    start(rate=0.2)
    code = """
import json, resource
guard = Guard(hide_delay=False)
before = altered(send(guard, range(50)))
resource.setrlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
during = altered(send(guard, range(50, 100)))
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(json.dumps([[*before], [*during], [*altered(send(guard, range(100, 150)))]]))
"""
    with python(code) as process:
        before, during, after = json.loads(process.stdout.read())
    assert (bool(before), during, bool(after)) == (True, [], True)
    assert marks() == {*before, *after}
    assert "50 selected queries were answered truly" in audit("watermark", "status").out


@pytest.mark.parametrize("fault", ["read-only", "deleted", "locked"])
def test_an_unusable_ledger_gives_true_answers_and_an_alert(fault, monkeypatch, caplog):
    start()
    path, connect = Path(".audit/ledger.sqlite"), sqlite3.connect
    monkeypatch.setattr(ledger_writer, "PATIENCE_SECONDS", 0.01)

    def read_only(name, **how):
        return connect(name[:-1] + "o" if "ledger.sqlite" in str(name) else name, **how)

    with Guard() as guard, closing(connect(path)) as other:
        if fault == "read-only":
            # File modes do not bind root, so the file is opened as SQLite opens a read-only one.
            monkeypatch.setattr(sqlite3, "connect", read_only)
        elif fault == "deleted":
            assert altered(send(guard, range(1000, 1100)))
            path.unlink()
        else:
            other.execute("BEGIN IMMEDIATE")
        assert not altered(send(guard, MANY))
        assert guard.counts["failed"] > 200
    assert "true answers are going out" in caplog.text
    assert "query number" not in caplog.text


@pytest.mark.usefixtures("any_ledger")
def test_status_shows_the_share_by_call_and_by_distinct_query(audit):
    start()
    marked = altered(serve(MANY))
    repeats = sim.wrong_answers([min(marked)] * 400)
    serve([0], "\x1b[31mloud")
    status = audit("watermark", "status", "--json").json
    assert status["share_of_calls"] == (len(marked) + repeats) / 1001
    assert status["share_of_distinct"] == pytest.approx(len(marked) / 600, rel=0.08)
    assert status["most_altered"][0]["calls"] == 1 + repeats
    shown = audit("watermark", "status").out
    assert "\\x1b[31mloud" in shown
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.usefixtures("any_ledger")
def test_lookup_by_text_and_by_request(audit):
    start()
    served = serve(range(40), request="r-1")
    serve(set(served) - altered(served), request="r-2")
    number = min(altered(served))
    [match] = audit("watermark", "lookup", f"QUERY  number {number}", "--json").json["matches"]
    assert (match["true_answer"], match["given_answer"]) == (
        sim.answer(number).label,
        served[number].label,
    )
    by_request = audit("watermark", "lookup", "--request", "r-1", "--json").json
    assert len(by_request["matches"]) == len(altered(served))
    control = next(record for record in records() if not record.marked)
    for arguments in (["--request", "r-2"], [control.texts[0]], ["never sent"]):
        assert audit("watermark", "lookup", *arguments).out.startswith("Not altered")


@pytest.mark.parametrize("flags", [["--account", "leaver-4711"], ["--older-than", "0"]])
def test_a_canary_is_in_no_file_after_forget(flags, audit):
    start(rate=0.2)
    canaries = [Query(f"canary-7f3a {n} " * 400) for n in range(30)]

    def send_canaries(guard):
        rows = [[*range(9), 5000 + n] for n in range(30)]
        return guard.protect(canaries, rows, [*map(sim.answer, range(30))], account="leaver-4711")

    def holders():
        return [
            p.name for p in Path().rglob("*") if p.is_file() and b"canary-7f3a" in p.read_bytes()
        ]

    with Guard(hide_delay=False) as running:
        send_canaries(running)
        send(running, range(100))
        audit("watermark", "commit")
        assert holders()
        assert audit("watermark", "forget", *flags).code == 0
        assert not holders()
        assert send_canaries(running) == [*map(sim.answer, range(30))]
        assert not holders()
    assert bool(records()) == (flags[0] == "--account")


def test_merge_keeps_each_accounts_records_once(audit):
    start()
    start("replica")
    serve(range(300), "early", "replica")
    serve(range(200, 500), "late")
    apart = records("replica") + records()
    for _ in range(2):
        assert audit("watermark", "merge", "replica/ledger.sqlite").code == 0
    assert records() == apart
    assert audit("watermark", "status", "--json").json["calls"] == 600

    audit("watermark", "forget", "--account", "early")
    audit("watermark", "merge", "replica")
    assert {record.account for record in records()} == {"late"}
    Path("notes.txt").write_text("not a ledger")
    for path in ("notes.txt", "missing", ".audit"):
        assert audit("watermark", "merge", path).code == 2


@settings(max_examples=20)
@given(st.lists(st.tuples(st.booleans(), st.sampled_from("ab"), st.integers(0, 12)), max_size=25))
def test_merged_replicas_hold_each_accounts_first_draw(tmp_path_factory, calls):
    root = tmp_path_factory.mktemp("merge")
    folders = [start(root / name, rate=0.2).root for name in ("left", "right")]
    for side, account, number in calls:
        serve([number], account, folders[side])
    apart = sorted([*records(folders[0]), *records(folders[1])], key=lambda r: r.time_ns)
    with (
        closing(Ledger(folders[0] / "ledger.sqlite")) as ours,
        closing(Ledger(folders[1] / "ledger.sqlite")) as theirs,
    ):
        ours.merge(theirs)
    first = {record.tag: record for record in reversed(apart)}
    assert {record.tag: record for record in records(folders[0])} == first


def test_a_ledger_from_a_later_release_is_left_alone(audit):
    start()
    with closing(sqlite3.connect(".audit/ledger.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    assert not altered(serve(MANY))
    assert "Upgrade nlpaudit" in audit("watermark", "status").err


def test_plan_tells_an_owner_that_the_papers_rate_misses_a_small_thief(audit):
    plan = audit("watermark", "plan", "--daily-queries", "1000000", "--json").json
    assert (round(plan["expected_marks"]), plan["wrong_answers_a_day"]) == (7, 1000)
    assert plan["chance_of_verdict"] < 0.01
    enough = audit("watermark", "plan", "--rate", plan["rate_needed"], "--json").json
    assert enough["chance_of_verdict"] == pytest.approx(0.8, abs=0.01)
    assert "No rate is enough" in audit("watermark", "plan", "--budget", "20").out


def test_a_backup_of_a_ledger_in_use_is_whole(audit):
    start()
    start("restored")
    with Guard() as running:
        send(running, MANY)
        assert audit("watermark", "backup", "copy.sqlite").code == 0
    audit("watermark", "merge", "copy.sqlite", "--workspace", "restored")
    assert records("restored") == records() != []
    assert Path("copy.sqlite").stat().st_mode & 0o777 == 0o600


def test_forget_needs_the_accounts_exact_name_and_keeps_the_shares(audit):
    start()
    serve(MANY, "Acme, Inc.")
    before = audit("watermark", "status", "--json").json
    assert audit("watermark", "forget", "--account", "acme").code == 2
    assert audit("watermark", "forget", "--account", "Acme, Inc.").code == 0
    after = audit("watermark", "status", "--json").json
    assert (records(), after["accounts"]) == ([], [])
    assert after["share_of_distinct"] == before["share_of_distinct"]
    assert b"Acme" not in Path(".audit/ledger.sqlite").read_bytes()


@pytest.mark.usefixtures("any_ledger")
def test_lookup_finds_a_replay_whose_unread_text_differs(audit):
    start()
    number = min(altered(serve(MANY)))
    with Guard() as guard:
        asked = [Query("another tail")], [sim.token_ids(number)], [sim.answer(number)]
        guard.protect(*asked, account="customer")
    assert audit("watermark", "lookup", "another tail").out.startswith("Altered")
    assert "one text each" in audit("watermark", "lookup", "another", "tail").err


YEAR_NS = 365 * 86400 * 10**9


def everything_stored():
    with closing(sqlite3.connect(".audit/ledger.sqlite")) as connection:
        return "".join(connection.iterdump())


@pytest.mark.parametrize("by_first_release", [False, True])
@pytest.mark.parametrize("place", [".audit", "replica"])
def test_a_merge_never_brings_back_an_erased_name(place, by_first_release, audit):
    start()
    start("replica")
    serve(range(100), "leaver-4711")
    audit("watermark", "merge", ".audit", "--workspace", "replica")
    serve(range(100, 200), "leaver-4711", "replica")
    serve(range(300, 400), "stayer", "replica")
    serve(range(300, 400), "leaver-4711", "replica")
    audit("watermark", "forget", "--account", "leaver-4711", "--workspace", place)
    if by_first_release:
        # That release did not note whose account it had erased.
        with closing(sqlite3.connect(f"{place}/ledger.sqlite")) as connection, connection:
            connection.execute("DELETE FROM erasures")
    for _ in range(2):
        assert audit("watermark", "merge", "replica").code == 0
        assert "leaver-4711" not in everything_stored()
        assert b"leaver-4711" not in Path(".audit/ledger.sqlite").read_bytes()
        assert {record.account for record in records()} == {"stayer"}


def test_an_account_that_returns_keeps_its_new_records_through_a_merge(audit):
    start()
    sim.bound_accounts()
    serve(range(100), "acme")
    audit("watermark", "backup", "old.sqlite")
    audit("watermark", "forget", "--account", "acme")
    serve(range(100, 200), "acme")
    since = records()
    audit("watermark", "merge", "old.sqlite")
    assert records() == since != []
    assert audit("watermark", "commit").code == 0


def test_a_running_guard_does_not_bring_back_an_erased_name(audit):
    start()
    with Guard() as guard:
        send(guard, range(100), "leaver-4711")
        audit("watermark", "forget", "--account", "leaver-4711")
    assert "leaver-4711" not in everything_stored()


@pytest.mark.usefixtures("any_ledger")
def test_records_dated_in_the_future_are_forgotten_in_their_time(audit, monkeypatch):
    start(rate=0.2, min_tokens=0)
    now, day = time.time_ns(), YEAR_NS // 365
    for first, clock in enumerate([now - 40 * day, now + YEAR_NS, now - 35 * day, now - day]):
        with monkeypatch.context() as stepped:
            stepped.setattr(time, "time_ns", lambda clock=clock: clock)
            serve(range(10 * first, 10 * first + 10))
    assert "in the future" in audit("watermark", "forget", "--older-than", 50).err
    assert len(records()) == 40
    audit("watermark", "forget", "--older-than", 30)
    assert [sim.number_of(record.texts[0]) for record in records()] == [*range(30, 40)]
    audit("watermark", "forget", "--older-than", 0)
    assert records() == []
    assert altered(serve(range(100, 200)))


@pytest.mark.integration
def test_a_kill_leaves_the_shares_right(audit):
    start(rate=0.05, min_tokens=0)
    code = """
guard = Guard(hide_delay=False)
for first in range(0, 2000, 20):
    send(guard, range(first, first + 20))
os._exit(0)
"""
    with python(code) as process:
        process.wait()
    status = audit("watermark", "status", "--json").json
    assert status["share_of_calls"] == len(marks()) / 2000
    assert status["share_of_distinct"] == pytest.approx(len(marks()) / 2000, rel=0.1)


@pytest.mark.parametrize("code", [errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_ledger_is_made_without_hard_links(code, monkeypatch):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "link", refuse)
    start()
    assert altered(serve(MANY)) == marks() != set()


def test_the_kill_switch_and_revoking_work_on_a_full_disk(audit, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    start()
    audit("keys", "add", "acme")
    sizes = {path: path.stat().st_size for path in Path(".audit").glob("[aw]*.json")}
    with Guard() as guard:
        assert altered(send(guard, MANY))
        monkeypatch.setattr(tempfile, "mkstemp", full)
        assert audit("watermark", "off").code == audit("keys", "revoke", "acme").code == 0
        assert not altered(send(guard, MANY))
    assert audit("keys", "list", "--json").json["keys"][0]["revoked"]
    assert {path: path.stat().st_size for path in sizes} == sizes
