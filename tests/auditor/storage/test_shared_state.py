"""One object owns a process's connections and threads, and one failure stops nothing else."""

import sqlite3
import threading
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

import simulation as sim
from nlpaudit import Guard, InputError
from nlpaudit.detector import outbox
from nlpaudit.detector.outbox import Outbox, Waiting
from nlpaudit.storage import account_states, following
from nlpaudit.storage.account_states import Kind, open_states, stored_states
from nlpaudit.storage.database.base import DatabaseError
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.marks.ledger_writer import LedgerWriter
from serving import until

TOTALS = Kind(
    "totals",
    decode=lambda stored: int(stored or 0),
    encode=lambda total: str(total).encode(),
    apply=lambda total, amounts: total + sum(amounts),
)


@pytest.fixture
def state(monkeypatch):
    monkeypatch.setattr(account_states, "SYNC_SECONDS", 0.01)
    with closing(SharedState(sim.start())) as state:
        yield state


def add(table, account, amount):
    _, total = table.update(account, lambda _: [amount])
    return total


def stored(kind):
    with closing(open_states(Workspace.at())) as database, database.transaction(False) as execute:
        return stored_states(execute, kind.name)


def test_all_tables_share_one_thread_and_one_connection(state):
    threads_before = set(threading.enumerate())
    kinds = [replace(TOTALS, name=name) for name in "abc"]
    state.accounts._database.create()
    with mock.patch.object(sqlite3, "connect", wraps=sqlite3.connect) as connect:
        for kind in kinds:
            add(state.table(kind), "acme", 1)
            state.table(kind).sync()
        assert connect.call_count == 1
    [thread] = set(threading.enumerate()) - threads_before
    add(state.table(kinds[0]), "acme", 1)
    state.close()
    assert not thread.is_alive()
    assert [stored(kind)["acme"] for kind in kinds] == [b"2", b"1", b"1"]


@pytest.mark.parametrize("error", [DatabaseError("a row", ""), ValueError("a customer's text")])
def test_a_failing_table_stops_no_other_and_loses_nothing(error, state, caplog):
    encode = mock.Mock(side_effect=error)
    failing = replace(TOTALS, name="failing", encode=encode)
    add(state.table(failing), "acme", 5)
    until(lambda: state.events.totals().get("unshared"))
    add(state.table(TOTALS), "acme", 1)
    until(lambda: stored(TOTALS) == {"acme": b"1"})
    encode.side_effect = TOTALS.encode
    until(lambda: stored(failing) == {"acme": b"5"})
    assert "Account states are not being shared" in caplog.text
    assert "customer's text" not in caplog.text


def test_once_one_table_has_waited_in_vain_no_customer_waits(monkeypatch):
    monkeypatch.setattr(account_states, "SYNC_SECONDS", 3600)
    monkeypatch.setattr(account_states, "_STALL_SECONDS", 0)
    with closing(SharedState(sim.start())) as state:
        database = state.accounts._database
        with mock.patch.object(database, "transaction", side_effect=DatabaseError("it", "")) as ask:
            for name in "abc":
                table = state.table(replace(TOTALS, name=name))
                assert add(table, "acme", 1) == 1
                table.sync("acme")
        assert ask.call_count == 1
    assert stored(replace(TOTALS, name="c")) == {"acme": b"1"}


def test_a_hung_ledger_holds_up_neither_settings_nor_states(postgres_server, audit, monkeypatch):
    is_hung = threading.Event()
    may_go_on = threading.Event()

    def hang(_):
        is_hung.set()
        may_go_on.wait()

    monkeypatch.setenv("AUDIT_LEDGER", postgres_server.new_database())
    monkeypatch.setattr(following, "SYNC_SECONDS", 0.02)
    monkeypatch.setattr(LedgerWriter, "check_integrity", hang)
    sim.start()
    with Guard() as guard:
        try:
            sim.send(guard, range(5))
            until(is_hung.is_set)
            assert audit("detector", "block", "acme", "--workspace", "laptop").code == 0
            add(guard.state.table(TOTALS), "acme", 1)
            until(lambda: guard.restriction("acme").blocked and stored(TOTALS))
        finally:
            may_go_on.set()


def test_an_empty_outbox_is_seldom_read_and_still_finds_every_event(state, monkeypatch):
    clock = mock.Mock(time=time.time, **{"monotonic.return_value": 0.0})
    monkeypatch.setattr(outbox, "time", clock)
    box = Outbox(state)
    with mock.patch.object(state.accounts, "transaction", wraps=state.accounts.transaction) as ask:
        assert [box.claim() for _ in range(10)] == [None] * 10
    assert ask.call_count == 1

    box.put(Waiting({"text": "from this process"}))
    assert box.claim().event == {"text": "from this process"}
    assert box.claim() is None

    Outbox(state).put(Waiting({"text": "from a process that has ended"}))
    clock.monotonic.return_value = outbox.CLAIM_SECONDS
    assert box.claim().event == {"text": "from a process that has ended"}


def test_a_lost_policy_has_one_message_wherever_it_is_met(audit, caplog):
    sim.start()
    with Guard() as running:
        Path(".audit/watermark.json").unlink()
        assert running.has_lost_a_part()
    with pytest.raises(InputError, match="With no backup") as refusal:
        Guard()
    message = str(refusal.value)
    assert message in caplog.text
    assert "".join(message.split()) in "".join(audit("watermark", "status").err.split())
