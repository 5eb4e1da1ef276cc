"""Quotas, required defences, mounted secrets, shared settings and a rollout."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Guard, InputError, ModelSettings
from nlpaudit.cli.main import audit as group
from nlpaudit.serve import allowances
from nlpaudit.storage import following
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import file_keys, read_policy
from serving import in_thread, until

DEPLOY = Path(__file__).parents[3] / "deploy"
TEXTS = tiny.sentences(40, seed=4)


def test_quotas_renew_at_midnight_and_outlast_a_restart(victim, audit, monkeypatch):
    def on(*day):
        monkeypatch.setattr(allowances, "_now", lambda: datetime(2030, *day, 23, tzinfo=UTC))

    key = audit("keys", "add", "acme", "--daily-quota", 10).out.strip()
    on(1, 29)
    with in_thread(victim, monthly_quota=15) as server:
        assert server.ask(TEXTS[:11], key).kind == (422, "over_limit")
        assert server.ask(TEXTS[:10], key).status == 200
    with in_thread(victim, monthly_quota=15) as server:
        spent = server.ask("a film", key)
        assert (spent.kind, spent.headers["retry-after"]) == ((429, "quota_exceeded"), "3600")
        on(1, 30)
        assert server.ask(TEXTS[:5], key).status == 200
        assert server.ask("a film", key).headers["retry-after"] == str(25 * 3600)
        on(2, 1)
        assert server.ask(TEXTS[:10], key).status == 200


def test_required_defences(victim, audit, detector):
    assert "no watermark" in audit("serve", victim, "--require-defences").err
    assert "no detector" in audit("serve", victim, "--require-defences", "--workspace", "none").err
    sim.start(rate=0.2)
    with in_thread(victim, require_defences=True) as server:

        def statuses():
            return [server.call("/health").status, server.ask("a film").status]

        for name in ("detector.json", "watermark.json"):
            Path(".audit", name).rename("away")
            assert (statuses(), server.call("/live").status) == ([503, 503], 200)
            Path("away").rename(Path(".audit", name))
            assert statuses() == [200, 200]
        audit("watermark", "off")
        assert statuses() == [200, 200]


def test_secrets_as_a_container_mounts_them(monkeypatch):
    sim.start()
    path, space = Path(".audit/watermark.key"), Workspace.at()
    path.chmod(0o440)
    [key] = file_keys(space)
    for mode in (0o444, 0o640):
        path.chmod(mode)
        with pytest.raises(InputError, match="chmod 600"):
            file_keys(space)
    path.unlink()
    Path("mounted").write_text(key.secret.hex() + "\n")
    monkeypatch.setenv("AUDIT_WATERMARK_KEY_FILE", "mounted")
    with Guard() as guard:
        assert guard.defences["watermark"] == "on"


def test_a_replica_with_no_files_follows_the_database(
    victim, detector, audit, postgres_server, monkeypatch
):
    monkeypatch.setattr(following, "SYNC_SECONDS", 0.02)
    sim.start(rate=0.2)
    url, [first] = postgres_server.new_database(), file_keys(Workspace.at())
    with in_thread(victim, ledger=url):
        pass
    key = audit("keys", "add", "acme").out.strip()
    writable = Workspace.is_writable
    monkeypatch.setattr(Workspace, "is_writable", lambda s: s.root.name != "mount" and writable(s))
    monkeypatch.setenv("AUDIT_WATERMARK_KEY", first.secret.hex())
    with in_thread(victim, "mount", ledger=url, require_defences=True) as replica:
        guard = replica.routes.service.guard
        assert [replica.ask("a film", own).status for own in (None, key)] == [401, 200]
        audit("detector", "block", "acme")
        until(lambda: replica.ask("a film", key).status == 403)
        audit("keys", "revoke", "acme")
        until(lambda: replica.ask("a film", key).status == 401)
        audit("watermark", "rotate")
        until(lambda: len(read_policy(guard.workspace).rates) == 2)
        assert guard.stopped() is None
        # From another machine, which has never seen the workspace.
        assert audit("watermark", "off", "--workspace", "laptop", "--ledger", url).code == 0
        until(lambda: guard.defences["watermark"] == "off")
    assert read_policy(Workspace.at()).mode == "off"
    assert not Path("mount").exists()
    assert not guard.workspace.root.exists()
    held = postgres_server.dump(url)
    assert not any(own.secret.hex() in held for own in file_keys(Workspace.at()))


def test_a_stale_or_foreign_folder_undoes_nothing(audit, postgres_server, monkeypatch):
    monkeypatch.setenv("AUDIT_LEDGER", postgres_server.new_database())
    audit("watermark", "init", "--rate", 0.01)
    audit("keys", "add", "acme")
    shutil.copytree(".audit", "backup")
    audit("keys", "revoke", "acme")
    assert audit("keys", "list", "--workspace", "backup", "--json").json["keys"][0]["revoked"]
    Path(".audit/api-keys.json").write_text("{")
    assert audit("keys", "list", "--workspace", "new", "--json").json["keys"][0]["revoked"]
    url = Workspace.at().ledger_url
    monkeypatch.delenv("AUDIT_LEDGER")
    audit("watermark", "init", "--rate", 0.02, "--workspace", "other")
    assert (
        "another watermark"
        in audit("keys", "add", "x", "--workspace", "other", "--ledger", url).err
    )
    assert read_policy(Workspace.at("other")).rate == 0.02


def test_two_versions_serve_side_by_side(victim, victim_again, detector, traffic, corpus):
    def counts(server):
        server.ask(TEXTS)
        return [
            server.routes.service.guard.counts.get(n, 0) for n in ("screened", "weakly_screened")
        ]

    with in_thread(victim) as old, in_thread(victim_again) as new:
        assert (counts(old), counts(new)) == ([40, 0], [40, 40])
        nlpaudit.train_detector(
            victim_again, traffic, nlpaudit.DetectorSettings(corpus=corpus, limit=300)
        )
        assert (counts(old), counts(new)) == ([80, 0], [80, 40])


def test_the_defences_hold_at_another_precision(victim, detector):
    with in_thread(ModelSettings(victim, precision="int8")) as server:
        server.ask(TEXTS)
        assert server.routes.service.guard.counts["screened"] == 40
        assert "weakly_screened" not in server.routes.service.guard.counts


def test_the_gpu_manifest_asks_for_a_card_and_insists_on_it():
    def container(name):
        deployment, service = yaml.safe_load_all((DEPLOY / name).read_text())
        assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
        return deployment["spec"]["template"]["spec"]["containers"][0]

    on_gpu, on_cpu = container("kubernetes-gpu.yaml"), container("kubernetes.yaml")
    differing = {key for key in on_gpu | on_cpu if on_gpu.get(key) != on_cpu.get(key)}
    assert differing == {"image", "args", "resources", "startupProbe"}
    assert on_gpu["resources"]["limits"]["nvidia.com/gpu"] == 1
    verb, *words = on_gpu["args"]
    assert group.commands[verb].make_context(verb, words).params["device"] == "cuda"
    dockerfile = (DEPLOY / "gpu.Dockerfile").read_text()
    assert f"CMD {json.dumps(on_gpu['args'])}" in dockerfile
    pattern, replacement = re.search(r"sed -i 's/(.+)/(.+)/' ", dockerfile).groups()
    packages = re.sub(pattern, replacement, (DEPLOY / "requirements.txt").read_text(), flags=re.M)
    assert re.findall(r"^onnxruntime[^>]*", packages, re.M) == ["onnxruntime-gpu[cuda,cudnn]"]


def test_the_manifests_use_real_flags_routes_and_metrics(victim):
    pod = next(
        d
        for d in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
        if d["kind"] == "Deployment"
    )
    [container] = pod["spec"]["template"]["spec"]["containers"]
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["audit"]
    for verb, *words in (container["args"], service["command"]):
        assert group.commands[verb].make_context(verb, words).params["require_defences"]
    with in_thread(victim) as server:
        server.ask("a film")
        for probe in ("readinessProbe", "livenessProbe", "startupProbe"):
            assert server.call(container[probe]["httpGet"]["path"]).status == 200
        metrics = server.call("/metrics").text
    text = (DEPLOY / "alerts.yaml").read_text() + (DEPLOY / "dashboard.json").read_text()
    events = "|".join(re.findall(r'event=~?\\?"([\w|]+)', text)).split("|")
    assert all(name in metrics for name in re.findall(r"nlpaudit_\w+", text))
    assert all(f'event="{event}"' in metrics for event in events)
    assert len(events) > 10
