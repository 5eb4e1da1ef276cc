"""The detector in the guard: actions, accounts, and how decoys and marks combine."""

import random
import time
from collections import Counter
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
from nlpaudit import Guard, Query, RejectedError, Span
from nlpaudit.detector.judge import ALERTS
from nlpaudit.storage import account_states
from simulation import NONSENSE, REAL, UNUSUAL, altered, install_detector, records, screened, start


def guard(**flags):
    return Guard(model="victim", hide_delay=False, **flags)


def accounts(audit):
    return {row["account"]: row for row in audit("detector", "status", "--json").json["accounts"]}


@pytest.mark.usefixtures("any_ledger")
def test_by_default_it_only_logs_and_only_nonsense_raises_an_alert(audit, caplog):
    install_detector()
    with guard() as running:
        for name, kind in {"honest": REAL, "elsewhere": UNUSUAL, "thief\0\ud800": NONSENSE}.items():
            assert not altered(screened(running, range(200), kind, name))
        assert (running.counts["flagged"], running.counts["alerts"]) == (400, 1)
    found = {name: bool(row["alert_at"]) for name, row in accounts(audit).items()}
    assert found == {"thief\\x00\\ud800": True, "elsewhere": False, "honest": False}
    assert "under alert" in caplog.text
    assert "query number" not in caplog.text


def test_a_rejected_call_leaves_no_record():
    start(rate=0.2)
    install_detector(on_flag="reject", allowed=frozenset({"staff"}))
    with guard() as running:
        with pytest.raises(RejectedError):
            screened(running, range(50), lambda number: NONSENSE if number == 7 else REAL)
        assert records() == []
        assert len(screened(running, range(50), NONSENSE, "staff")) == 50
    with guard(shadow=True) as shadow:
        assert not altered(screened(shadow, range(50), NONSENSE))


def test_decoys_are_uniform_and_the_same_for_everyone(audit):
    install_detector(on_flag="decoy")
    with guard() as one, guard() as other:
        given = screened(one, range(900), NONSENSE)
        assert given == screened(other, range(900), NONSENSE, "another")
        assert not altered(screened(one, range(900), UNUSUAL))
        assert not altered(screened(one, range(900), REAL))
    pairs = Counter((sim.answer(number).label, decoy.label) for number, decoy in given.items())
    assert len(pairs) == 9
    assert 70 < min(pairs.values()) < max(pairs.values()) < 135
    for number, decoy in given.items():
        assert decoy.score == sim.answer(number).score == max(decoy.scores.values())


def test_a_span_decoy_is_in_its_passage():
    install_detector(on_flag="decoy")
    passage = "the bridge was finished in 1932 and it crosses the harbour"
    asked = [Query("when?", passage)], [range(9)], [Span("1932", 27, 31, 0.9)]
    [decoy] = guard().protect(*asked, account="a", features=[NONSENSE])
    assert "1932" != decoy.answer == passage[decoy.start : decoy.end]


def test_the_account_scope_waits_for_an_alert_and_ends_when_cleared(audit, monkeypatch):
    install_detector(on_flag="decoy", scope="account")
    with guard() as running:
        assert not altered(screened(running, range(5), NONSENSE))
        screened(running, range(5, 40), NONSENSE)
        assert altered(screened(running, range(100, 150), REAL))
        assert not altered(screened(running, range(200), UNUSUAL, "elsewhere"))
        assert not altered(screened(running, range(200), NONSENSE, "anonymous"))
    assert audit("detector", "clear", "customer").code == 0
    assert not altered(screened(guard(), range(100, 150), REAL))
    assert audit("detector", "clear", "nobody").code == 2
    assert "1 account(s) stay under alert" in audit("detector", "set", "--tolerance", 0.5).out
    audit("detector", "clear", "--all")
    assert accounts(audit) == {}


def test_the_watermarks_rules_and_kill_switch_hold_for_decoys(audit):
    start(exempt=frozenset({"staff"}), forbidden=frozenset({("bad", "good")}))
    install_detector()
    with guard(on_flag="decoy") as running:
        given = screened(running, range(300), NONSENSE)
        assert len(altered(given)) > 150
        assert not [n for n in given if (sim.answer(n).label, given[n].label) == ("bad", "good")]
        assert not altered(screened(running, range(300), NONSENSE, "staff"))
        audit("watermark", "off")
        assert not altered(screened(running, range(300), NONSENSE))
        audit("watermark", "on", "--shadow")
        audit("detector", "set", "--allow", "someone")
        assert running.defences == {"watermark": "shadow", "detector": "decoy"}
        audit("detector", "set", "--on-flag", "log")
        assert not altered(screened(running, range(300), NONSENSE))


@pytest.mark.parametrize(
    ("model", "features"),
    [("other", [NONSENSE]), (None, [NONSENSE]), ("victim", None), ("victim", [(1, 1, 1)])],
)
def test_what_the_detector_cannot_read_passes_with_an_alert(model, features, caplog):
    install_detector(on_flag="reject")
    with Guard(model=model) as running:
        assert not altered(sim.send(running, [1], features=features))
        assert running.counts["unscreened"] == 1
    assert "passing unscreened" in caplog.text


@pytest.mark.usefixtures("any_ledger")
def test_a_thief_who_spreads_over_replicas_and_restarts_still_alerts(audit):
    install_detector()
    for first in range(0, 30, 3):
        with guard() as replica:
            screened(replica, range(first, first + 3), NONSENSE)
    with guard() as single:
        screened(single, range(30), NONSENSE, "direct")
    found = accounts(audit)
    assert found["customer"]["alert_at"] == found["direct"]["alert_at"] > 3


def test_memory_is_bounded_and_an_evicted_account_is_not_forgotten(audit, monkeypatch):
    monkeypatch.setattr(account_states, "MAX_ACCOUNTS", 5)
    install_detector()
    with guard() as running:
        states = running.state.table(ALERTS)
        for number in range(20):
            screened(running, [number], NONSENSE, "thief")
            for passer_by in range(6):
                screened(running, [number], REAL, f"{number} {passer_by}")
            assert len(states._copies) + len(states._dirty) <= 10
            states.sync()
    assert accounts(audit)["thief"]["alert_at"]


def test_decoys_do_not_get_an_innocent_model_accused():
    """Flags follow the framed model's errors, and decoyed queries come back unflagged."""
    framed, p_values = sim.INNOCENTS["an independent model"], []

    def kind(number):
        return NONSENSE if framed(number).label == sim.answer(number).label else REAL

    for seed in range(25):
        start(f"{seed}", rate=0.2, seed=seed)
        install_detector(f"{seed}", on_flag="decoy")
        with Guard(f"{seed}", model="victim", hide_delay=False) as running:
            decoys = screened(running, range(150), NONSENSE, "first")
            assert records(f"{seed}") == []
            screened(running, range(250), kind, "second")
            again = [n for n in decoys if decoys[n].label == framed(n).label]
            screened(running, random.Random(seed).sample(again, len(again)), REAL, "third")
        for suspect in (framed, sim.copy_of(decoys)):
            p_values.append(nlpaudit.verify(sim.as_function(suspect), workspace=f"{seed}").p_value)
    assert sum(p_value < 0.05 for p_value in p_values) <= 2


def test_marks_on_the_queries_that_pass_still_find_a_copy():
    start(rate=0.2)
    install_detector(on_flag="decoy")
    with guard() as running:
        given = screened(running, range(800), lambda number: NONSENSE if number % 2 else REAL)
    assert all(sim.number_of(record.texts[0]) % 2 == 0 for record in records())
    assert nlpaudit.verify(sim.as_function(sim.copy_of(given))).verdict == "found"


@pytest.mark.parametrize("damage", [lambda path: path.write_text("{"), Path.unlink])
@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("detector.json", "unscreened"),
        ("detector-policy.json", "unscreened"),
        ("watermark.json", "bad_policy"),
        ("accounts.sqlite", "unshared"),
    ],
)
def test_a_damaged_file_keeps_raising_its_counter(name, event, damage):
    start()
    install_detector()
    with guard() as running:
        screened(running, range(5), REAL)
        running._screen._alerts.sync()
        assert event not in running.counts
        damage(Path(".audit", name))
        screened(running, range(5, 12), REAL, "another")
        first = running.counts[event]
        screened(running, range(12, 19), REAL, "another")
        running._screen._alerts.sync()
        if event == "unscreened":
            assert (first, running.counts[event]) == (7, 14)
        elif (name, damage) != ("accounts.sqlite", Path.unlink):
            assert running.counts[event] > first


@pytest.mark.usefixtures("any_ledger")
def test_idle_accounts_expire_unless_under_alert(audit, monkeypatch):
    install_detector()
    now = time.time()
    with guard() as running:
        states = running.state.table(ALERTS)

        def on_day(day, *visitors):
            monkeypatch.setattr(time, "time", lambda: now + 86400 * day)
            for name in visitors:
                screened(running, range(40), NONSENSE if name == "thief" else REAL, name)
            states.sync()
            states.expire()
            return set(accounts(audit))

        assert on_day(0, "thief", "gone") == {"thief", "gone"}
        assert on_day(80, "recent") == {"thief", "gone", "recent"}
        assert on_day(91) == {"thief", "recent"}
        on_day(9999, "misdated")
        assert "misdated" in on_day(92)
        assert on_day(183) == {"thief"}
        with running.state.accounts.transaction(write=False) as execute:
            assert {name for (name,) in execute("SELECT account FROM states")} == {"thief"}


def test_a_call_may_wait_for_a_new_account_and_whenever_marks_are_on():
    sim.install_detector()
    with Guard(model="victim") as guard:
        assert guard.may_wait("customer")
        sim.screened(guard, range(2), sim.REAL)
        assert (guard.may_wait("customer"), guard.may_wait("another")) == (False, True)
        sim.start(rate=0.01)
        assert guard.may_wait("customer")
