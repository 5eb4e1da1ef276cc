"""Several models share their keys, quotas, blocks and alerts, and keep their own detectors."""

import json
import shutil
from pathlib import Path

import pytest

import simulation as sim
import tiny
from nlpaudit import Guard, Progress, RejectedError
from nlpaudit.apis.refusals import Refusal
from nlpaudit.detector.accounts import forget, read_alerts
from nlpaudit.detector.alerts import FLEET_ALERTS
from nlpaudit.detector.files import DetectorPolicy
from nlpaudit.detector.judge import Judgement
from nlpaudit.detector.restrictions import read_restrictions
from nlpaudit.serve import joining
from nlpaudit.serve.allowances import Allowance, Allowances
from nlpaudit.storage import account_states, following
from nlpaudit.storage.fleet import Fleet, read_fleet
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace, without_password
from nlpaudit_detectors.monitor import AlertState, Observation, Sensitivity
from nlpaudit_detectors.sequential import SequentialTest
from serving import in_thread, until
from simulation import NONSENSE, REAL, install_detector, screened

TEXT = "the film was good."
QUESTION = {"question": "What did Ann cross?", "context": "Ann crossed the bridge."}


@pytest.fixture(autouse=True)
def _quick_syncs(monkeypatch):
    monkeypatch.setattr(following, "SYNC_SECONDS", 0.03)
    monkeypatch.setattr(account_states, "SYNC_SECONDS", 0.03)
    monkeypatch.setattr(account_states, "FRESH_SECONDS", 0)


@pytest.fixture(params=["folder", pytest.param("postgresql", marks=pytest.mark.integration)])
def place(request):
    if request.param == "folder":
        return "accounts"
    return without_password(request.getfixturevalue("postgres_server").new_database())


@pytest.fixture
def run(audit):
    """Give a function that runs a command in a workspace, and requires its exit code."""

    def run_in(workspace, *arguments, code=0):
        Path(workspace).mkdir(exist_ok=True)
        result = audit(*arguments, "--workspace", workspace)
        assert result.code == code, result.err
        result.err = " ".join(result.err.split())
        return result

    return run_in


def guard(workspace):
    return Guard(workspace, model="victim", hide_delay=False)


def spend(workspace, queries):
    """Charge acme against a daily quota of 10, and say whether that was allowed."""
    state = SharedState(Workspace.at(workspace))
    try:
        Allowances(state).charge("acme", queries, Allowance(daily_quota=10))
    except Refusal:
        return False
    finally:
        state.close()
    return True


def restrictions(workspace):
    stored = read_restrictions(Workspace.at(workspace))
    return {account: str(restriction) for account, restriction in stored.accounts.items()}


def test_running_servers_join_and_share_keys_quotas_and_blocks(place, run, victim, qa_victim):
    old_key = run("b", "keys", "add", "old").out.strip()
    with in_thread(victim, "a") as first, in_thread(qa_victim, "b") as second:

        def statuses(key):
            return first.ask(TEXT, key).status, second.call("/", {"inputs": QUESTION}, key).status

        run("a", "keys", "join", place)
        assert "Their callers will need one" in run("b", "keys", "join", place).err
        until(lambda: statuses(None) == (401, 401))
        assert statuses(old_key) == (200, 200)

        limited = run("a", "keys", "add", "acme", "--daily-quota", 5).out.strip()
        until(lambda: second.call("/info", key=limited).status == 200)
        assert second.call("/", {"inputs": QUESTION}, limited).status == 200
        second.routes.service._allowances._usage.sync()
        assert first.ask([TEXT] * 4, limited).status == 200
        first.routes.service._allowances._usage.sync()
        assert statuses(limited) == (429, 429)

        run("a", "detector", "block", "old")
        until(lambda: statuses(old_key) == (403, 403))
        run("b", "detector", "clear", "old")
        until(lambda: statuses(old_key) == (200, 200))
        run("a", "keys", "revoke", "old")
        until(lambda: statuses(old_key) == (401, 401))


def test_an_alert_and_its_release_reach_every_model(place, run):
    for name in "ab":
        install_detector(name, on_flag="reject", scope="account")
        run(name, "keys", "join", place)
    with guard("a") as first, guard("b") as second:
        # Honest traffic on one model must not dilute the nonsense on another.
        screened(second, range(200), REAL, "thief")
        screened(first, range(8), NONSENSE, "thief")
        with pytest.raises(RejectedError):
            screened(first, [8], NONSENSE, "thief")
        with pytest.raises(RejectedError):
            screened(second, [200], REAL, "thief")
        assert screened(second, [0], REAL, "honest")
        assert (first.counts["alerts"], second.counts.get("alerts", 0)) == (1, 0)

        status = run("b", "detector", "status", "--json").json
        thief = status["accounts"][0]
        assert (thief["alerted_by"], thief["alert_at"], thief["nonsense"]) == (["a"], None, 0)
        assert "for its queries to a" in run("b", "detector", "show", "thief").out

        run("b", "detector", "clear", "thief")
        assert screened(first, [9], REAL, "thief")
        assert screened(second, [201], REAL, "thief")


def test_each_models_test_is_the_one_that_it_would_run_alone():
    events = [
        (
            "ab"[number % 2],
            (Observation(bytes([number] * 4), True, number % 6 < 3, 1), Sensitivity()),
        )
        for number in range(200)
    ]
    together = FLEET_ALERTS.decode(FLEET_ALERTS.encode(FLEET_ALERTS.apply({}, events)))
    for model in "ab":
        alone = AlertState()
        for name, event in events:
            if name == model:
                alone = alone.after(*event)
        assert together[model].to_bytes() == alone.to_bytes()
    assert together["a"].alert_at
    assert not together["b"].alert_at


def test_another_models_alert_does_not_let_the_signature_change_labels():
    all_nonsense = AlertState(SequentialTest(trials=3, events=3))
    policy = DetectorPolicy(key=sim.Key(sim.secret("decoys")))
    judgement = Judgement("acme", policy, [], alert=all_nonsense, has_fleet_alert=True)
    assert judgement.under_alert
    assert not judgement.is_known_thief


def test_joining_moving_and_leaving_lose_nothing(place, run):
    for name in "ab":
        install_detector(name)
        run(name, "keys", "add", "acme")
        run(name, "keys", "add", f"gone from {name}")
        run(name, "keys", "revoke", f"gone from {name}")
        run(name, "keys", "quota", "--vet", f"big on {name}")
        assert spend(name, 4)
        with guard(name) as running:
            screened(running, range(20), NONSENSE, f"thief of {name}")
    run("a", "detector", "block", "x", "y")
    # These are later, and must not undo the blocks that were made for another model.
    run("b", "detector", "throttle", "x", "y")
    run("b", "detector", "clear", "y")
    # An earlier release noted no time for a restriction.
    saved = json.loads(Path("b/restrictions.json").read_text())
    tiny.edit_json(
        Path("b/restrictions.json"), accounts=saved["accounts"] | {"z": {"blocked": True}}
    )

    run("a", "keys", "join", "first place")
    preview = run("b", "keys", "join", "first place", "--dry-run").err
    assert "one count of queries: 'acme'" in preview
    assert len(run("a", "keys", "list", "--json").json["keys"]) == 2
    for step in ("first place", "first place", place):
        for name in "ab":
            run(name, "keys", "join", step)
        for name in "ab":
            keys = run(name, "keys", "list", "--json").json["keys"]
            assert sorted(bool(key["revoked"]) for key in keys) == [False, False, True, True]
            assert restrictions(name) == dict.fromkeys("xyz", "blocked")
            assert read_restrictions(Workspace.at(name)).vetted == ["big on a", "big on b"]
            assert "2 of 5 account(s) under alert" in run(name, "detector", "status").out
            assert not spend(name, 3)
    assert spend("a", 1)

    run("b", "keys", "leave")
    run("a", "detector", "clear", "x")
    assert restrictions("b") == dict.fromkeys("xyz", "blocked")
    assert list(read_alerts(Workspace.at("b")).own) == ["thief of b"]
    assert (spend("b", 2), spend("b", 1)) == (False, True)


def test_an_interrupted_join_counts_nothing_twice(run, monkeypatch):
    run("a", "keys", "add", "acme")
    assert spend("a", 4)
    with monkeypatch.context() as patch:
        patch.setattr(joining, "write_fleet", lambda *_: Path("no such file").read_text())
        with pytest.raises(FileNotFoundError):
            joining.join(Workspace.at("a"), "accounts", None, False, Progress())
    run("a", "keys", "join", "accounts")
    assert (spend("a", 7), spend("a", 6)) == (False, True)


def test_what_cannot_be_joined_is_refused_with_its_fix(run):
    run("a", "keys", "quota", "--queries", 100)
    run("a", "keys", "join", "accounts")
    run("b", "keys", "add", "acme")
    Path("file").touch()
    for arguments, message in {
        ("accounts",): "This workspace's is off, and the fleet's is 100",
        ("postgresql://audit:hunter2@127.0.0.1:1/accounts",): "leave its password out",
        ("mysql://127.0.0.1:1/accounts",): "such as postgresql://",
        ("file",): "is a file",
        ("",): "is empty",
        ("accounts", "--name", " "): "Give --name",
    }.items():
        error = run("b", "keys", "join", *arguments, code=2).err
        assert message in error
        assert "hunter2" not in error
    assert "--name" in run("c", "keys", "join", "accounts", "--name", "a", code=2).err
    assert "in no fleet" in run("b", "keys", "leave", code=2).err
    assert run("a", "keys", "list", "--json").json["keys"] == []
    run("c", "keys", "join", "accounts")
    assert read_restrictions(Workspace.at("c")).monthly_quota == 100


def test_a_missing_fleet_is_never_silent(run, audit, victim):
    for name in "ab":
        install_detector(name)
        run(name, "keys", "join", "accounts")
    run("a", "keys", "add", "acme")
    run("b", "keys", "list")
    Path("accounts").rename("unmounted")
    Path("accounts").mkdir()
    revoked = audit("keys", "revoke", "acme", "--workspace", "a")
    assert revoked.code
    assert "other models do not have it yet" in " ".join(revoked.err.split())
    assert "Check its mount" in run("b", "serve", victim, code=2).err
    assert "Check its mount" in run("b", "detector", "status", code=2).err
    run("a", "detector", "set", "--on-flag", "reject")

    for name in "ba":
        run(name, "keys", "join", "accounts")
    assert run("b", "keys", "list", "--json").json["keys"][0]["revoked"]

    Path("b/fleet.json").unlink()
    assert "has lost fleet.json" in run("b", "serve", victim, code=2).err


def test_a_backup_is_restored_where_the_fleet_is_out_of_reach(run):
    sim.start("a")
    run("a", "keys", "add", "acme")
    run("a", "keys", "join", "accounts")
    run("a", "watermark", "backup", "backup.sqlite")
    shutil.rmtree("accounts")
    run("restored", "watermark", "restore", "backup.sqlite")
    assert read_fleet(Path("restored")) == read_fleet(Path("a"))
    assert "stay behind" in run("restored", "keys", "leave").err
    assert len(run("restored", "keys", "list", "--json").json["keys"]) == 1


def test_forgetting_erases_one_models_digests_and_keeps_an_alert(run):
    for name in "ab":
        install_detector(name)
        run(name, "keys", "join", "accounts")
        with guard(name) as running:
            screened(running, range(20), NONSENSE, "thief")
            screened(running, range(20), REAL, "honest")
    assert forget(Workspace.at("a"), ["thief", "honest"]) == ["thief"]
    tests = read_alerts(Workspace.at("a")).by_account
    assert list(tests["honest"]) == ["b"]
    assert tests["thief"]["a"].alert_at
    assert not tests["thief"]["a"].recent_tokens
    assert tests["thief"]["b"].recent_tokens


def test_a_new_replica_learns_of_the_fleet_from_its_models_database(postgres_server, run, victim):
    fleet, ledger = (without_password(postgres_server.new_database()) for _ in range(2))
    run("a", "keys", "add", "first", "--ledger", ledger)
    assert "its replicas" in run("a", "keys", "join", "folder", "--ledger", ledger, code=2).err
    assert "database of its own" in run("b", "keys", "join", ledger, code=2).err
    run("a", "keys", "join", fleet, "--ledger", ledger)
    run("b", "keys", "join", fleet)
    key = run("b", "keys", "add", "acme", "--daily-quota", 10).out.strip()
    assert spend("b", 9)
    with in_thread(victim, "replica", ledger=ledger) as replica:
        assert [replica.ask(TEXT, key).status for _ in range(2)] == [200, 429]
        postgres_server.stop()
        try:
            assert replica.ask(TEXT, key).status == 429
        finally:
            postgres_server.start()
        run("b", "keys", "revoke", "acme")
        until(lambda: replica.ask(TEXT, key).status == 401)


def test_the_stored_address_opens():
    shutil.copy(Path(__file__).parents[2] / "fixtures/v3/fleet.json", "fleet.json")
    assert read_fleet(Path()) == Fleet("postgresql://audit@127.0.0.1:1/accounts", "sentiment")
