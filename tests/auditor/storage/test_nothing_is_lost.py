"""Backups, databases that go backwards, and commands that must undo nothing."""

import errno
import json
import shutil
import time
from pathlib import Path

import pytest

import nlpaudit
import simulation as sim
from nlpaudit import Guard, InputError
from nlpaudit.detector import webhook
from nlpaudit.storage import files
from nlpaudit.storage.merging import merged, write_settings
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.storage.workspace import Workspace
from serving import scripted, until


def test_one_backup_brings_back_a_workspace_that_is_wholly_lost(audit):
    sim.start(rate=0.2)
    served = sim.serve(range(300))
    audit("watermark", "rotate")
    served |= sim.serve(range(300, 600))
    audit("keys", "add", "acme")
    copy = sim.as_function(sim.copy_of(served))
    before = nlpaudit.verify(copy)
    assert audit("watermark", "backup", "all.sqlite").code == 0
    assert Path("all.sqlite").stat().st_mode & 0o077 == 0
    shutil.rmtree(".audit")
    assert audit("watermark", "restore", "all.sqlite").code == 0
    assert len(list(Path(".audit/reports/verify").iterdir())) == 1
    assert nlpaudit.verify(copy).p_value == before.p_value < 1e-6
    audit("watermark", "on")
    assert sim.serve(range(600)) == served
    assert "acme" in audit("keys", "list").out


def test_a_restore_undoes_nothing_newer_and_refuses_another_watermark(audit):
    sim.start()
    audit("keys", "add", "acme")
    audit("watermark", "backup", "all.sqlite")
    for change in (("keys", "revoke", "acme"), ("detector", "block", "acme")):
        audit(*change)
    audit("watermark", "rotate")
    audit("watermark", "off")
    assert audit("watermark", "restore", "all.sqlite").code == 0
    status = audit("watermark", "status", "--json").json
    assert (status["mode"], len(status["key_ids"])) == ("off", 2)
    assert audit("keys", "list", "--json").json["keys"][0]["revoked"]
    with Guard() as guard:
        assert guard.restriction("acme").blocked
    sim.start("other", seed=1)
    assert (
        "another watermark"
        in audit("watermark", "restore", "all.sqlite", "--workspace", "other").err
    )


def test_an_old_policy_undoes_no_rotation_and_no_kill_switch(audit):
    sim.start()
    audit("watermark", "backup", "old.sqlite")
    audit("watermark", "rotate")
    audit("watermark", "off")
    before = audit("watermark", "status", "--json").json
    Path(".audit/watermark.json").unlink()
    assert "`audit watermark on`" in audit("watermark", "restore", "old.sqlite").err
    after = audit("watermark", "status", "--json").json
    assert (after["mode"], after["key_ids"]) == ("off", before["key_ids"])


@pytest.mark.parametrize("lose", [Path.unlink, lambda path: path.write_text("{")])
def test_a_lost_policy_is_remade_and_never_started_anew(audit, lose):
    sim.start(rate=0.2)
    copy = sim.as_function(sim.copy_of(sim.serve(range(600))))
    lose(Path(".audit/watermark.json"))
    assert audit("watermark", "init").code == 2
    assert "restore" in audit("watermark", "status").err
    assert audit("watermark", "restore").code == 0
    assert nlpaudit.verify(copy).verdict == "found"


def test_changes_on_two_machines_both_hold_whichever_is_merged_into_which():
    def saved(name, **accounts):
        write_settings(Path(name), {"schema_version": 2, "accounts": accounts})
        return json.loads(Path(name).read_text())

    blocked = {"blocked": True}
    saved("one", old=blocked)
    shutil.copy("one", "two")
    one, two = saved("one", old=blocked, new=blocked), saved("two")
    for order in ((one, two), (two, one)):
        assert merged("restrictions.json", *order)["accounts"] == {"new": blocked}


def test_random_faults_undo_no_revocation_block_key_or_kill_switch(postgres_server, tmp_path):
    from faults import FAULTS, Deployment

    deployment = Deployment(tmp_path, postgres_server.new_database(), seed=100)
    deployment.run(30)
    assert deployment.faults.keys() == set(FAULTS)
    assert deployment.failures == []


def test_webhook_events_outlast_the_process_and_wait_as_asked(monkeypatch):
    heard, refusals = [], [time.time()]

    def hook(_, body, __):
        if len(refusals) == 1:
            refusals.append(time.time())
            return 429, "", {"retry-after": "1"}
        heard.append((body["text"], time.time()))
        return 200, ""

    monkeypatch.setattr(webhook, "WAITS", (0.01,))
    monkeypatch.setattr(webhook, "POLL_SECONDS", 0.02)
    sim.start()
    with scripted(hook) as url:
        monkeypatch.setenv("AUDIT_WEBHOOK_URL", url)
        state = SharedState(Workspace.at())
        first = webhook.Webhook(state)
        for number in range(24):
            first.send({"event": "alert", "text": str(number)})
        until(lambda: len(refusals) == 2)
        first.close()
        state.close()
        early = [when for _, when in heard if when < refusals[1] + 0.9]
        with Guard():
            until(lambda: len({text for text, _ in heard}) == 24)
    assert not early


def test_forgetting_an_account_leaves_its_alert(audit):
    sim.start()
    sim.install_detector()
    with Guard(model="victim") as guard:
        sim.screened(guard, range(30), sim.NONSENSE, "mallory")
    assert "stays under alert" in audit("watermark", "forget", "--account", "mallory").err
    assert audit("detector", "status", "--json").json["accounts"][0]["alert_at"]


def test_a_folder_that_another_command_has_filled_meanwhile_is_kept():
    def race():
        with files.new_folder(Path("out"), may_replace=False) as draft:
            (draft / "stamp").write_text("ours")
            Path("out").mkdir()
            Path("out/stamp").write_text("theirs")

    with pytest.raises(InputError, match="exists already"):
        race()
    assert Path("out/stamp").read_text() == "theirs"


def test_the_first_block_works_on_a_full_disk(audit, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    audit("keys", "add", "acme")
    size = Path(".audit/restrictions.json").stat().st_size
    monkeypatch.setattr(files, "write_file", full)
    assert audit("detector", "block", "acme", "other").code == 0
    assert Path(".audit/restrictions.json").stat().st_size == size
    with Guard() as guard:
        assert guard.restriction("acme").blocked
