"""Runs give the same results in one process, in several, and on a cluster."""

import os
import signal
import threading
import time
from functools import partial
from pathlib import Path

import pytest

import nlpaudit
from nlpaudit import AuditError, InputError, ModelSettings, Progress
from nlpaudit.model.load.student import Student
from nlpaudit.thieves.jobs.dispatch import free_slot, run_jobs
from nlpaudit.thieves.jobs.job import Compute, Job

RUNS = {"methods": ["probe", "finetune"], "budgets": [60, 120], "epochs": 1}


@pytest.fixture(scope="module")
def cluster():
    nodes = pytest.importorskip("ray.cluster_utils").Cluster()
    small = {"num_cpus": 1, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
    nodes.add_node(include_dashboard=False, **small)
    nodes.add_node(**small)
    assert nodes.address.startswith("127.0.0.1:")
    yield nodes
    nodes.shutdown()


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.integration
def test_workers_on_one_machine_give_the_same_runs_and_copy(scan):
    alone = scan(**RUNS, workspace="alone", keep_copy="one")
    spread = scan(**RUNS, workspace="spread", keep_copy="two", jobs=2)
    assert spread.runs == alone.runs
    assert weights("two") == weights("one")


def test_two_workers_never_hold_one_gpu(tmp_path):
    with free_slot(tmp_path, 2) as first:
        with free_slot(tmp_path, 2) as second:
            assert {first, second} == {0, 1}
        with free_slot(tmp_path, 2) as third:
            assert third == second


@pytest.mark.integration
def test_a_cluster_gives_the_same_scan_and_drill(
    scan, cluster, victim, traffic, corpus, student, reviews
):
    import ray

    ray.init(cluster.address)
    try:
        local = scan(**RUNS, workspace="local-scan", keep_copy="one")
        remote = scan(**RUNS, workspace="ray-scan", keep_copy="two", ray=cluster.address)
        assert remote.runs == local.runs
        assert nlpaudit.predict("two", reviews) == nlpaudit.predict("one", reviews)

        def drill(workspace, address):
            sizes = {"budget": 200, "limit": 40, "epochs": 1, "rate": 0.05}
            settings = nlpaudit.DrillSettings(
                thieves="wiki",
                defences="marks",
                student=str(student),
                corpus=corpus,
                ray=address,
                **sizes,
            )
            # The marks are drawn afresh in each run, so the p-values differ.
            [cell] = nlpaudit.drill(victim, traffic, settings, workspace=workspace).cells
            return cell.queries, cell.quality, cell.verdict

        assert drill("ray", cluster.address) == drill("local", None)
    finally:
        ray.shutdown()


@pytest.mark.integration
def test_a_killed_worker_costs_only_its_own_run(cluster, student, tmp_path):
    def work(name, worker):
        """Notes each start. "killed" waits to be killed the first time, and "broken" fails."""
        log = tmp_path / name
        with log.open("a") as file:
            print(os.getpid(), worker.student.folder.path, file=file)
        if name == "broken":
            raise ValueError("out of luck")
        if name == "killed" and len(log.read_text().splitlines()) == 1:
            time.sleep(120)
        return worker.student.fingerprint

    def kill():
        while not (log := tmp_path / "killed").exists() or not log.read_text():
            time.sleep(0.05)
        os.kill(int(log.read_text().split()[0]), signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    own, results = Student(str(student), Progress()), {}
    jobs = {name: Job(partial(work, name), own) for name in ("first", "killed", "broken", "last")}
    with pytest.raises(AuditError, match=r"1 of 4 runs failed on the cluster \(out of luck"):
        results.update(run_jobs(jobs, Compute(ray=cluster.address), Progress()))
    assert results == dict.fromkeys(["first", "killed", "last"], own.fingerprint)
    starts = {name: (tmp_path / name).read_text().splitlines() for name in jobs}
    assert [len(lines) for lines in starts.values()] == [1, 2, 1, 1]
    assert str(student) not in starts["first"][0]


@pytest.mark.integration
def test_a_run_that_fits_no_node_is_refused(scan, cluster, victim):
    with pytest.raises(InputError, match="No node of the cluster has 2 core"):
        scan(ModelSettings(victim, threads=2), ray=cluster.address)


@pytest.mark.integration
def test_an_address_without_a_port_is_refused_before_any_work(scan):
    pytest.importorskip("ray")
    with pytest.raises(InputError, match="No Ray cluster answers"):
        scan("no-such-model/", ray="local")
