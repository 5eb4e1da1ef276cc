import gc
import json
import os
import random
import shutil
import sqlite3
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

import nlpaudit
import postgres
import shortcuts
import tiny
from nlpaudit import Progress, Query
from nlpaudit.cli.main import run
from nlpaudit.model.run.engine import by_length
from nlpaudit.storage import live_file
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.watermark.signature import probes
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.networks import last_states
from nlpaudit_attacks.training_types import TrainingExample
from nlpaudit_watermark import keys
from nlpaudit_watermark.marks import marking

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# By default Python looks for garbage every 700 new objects, and each full search goes through all
# of torch and transformers. That took an eighth of the time. Searching seldom costs some memory.
gc.set_threshold(100_000)


@pytest.hookimpl(tryfirst=True)  # Before `-m` picks tests by their markers.
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("hub") or "postgres_server" in item.fixturenames:
            item.add_marker(pytest.mark.integration)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))


_SECRETS = random.Random()


def pytest_runtest_setup(item):
    """Seed keys, draws and probes for shared fixtures. `_own_folder` does so for the test."""
    _SECRETS.seed(item.path.name)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    seeded = SimpleNamespace(token_bytes=_SECRETS.randbytes)
    keys.secrets = marking.secrets = probes.secrets = seeded
    os.environ["AUDIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["COLUMNS"] = "80"
    # Tiny models gain nothing from more threads, and lose much on a busy machine.
    os.environ["LOKY_MAX_CPU_COUNT"] = "1"
    torch.set_num_threads(1)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Without this, Ray swaps the loopback address for the machine's own.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    for name in (
        "AUDIT_WORKSPACE",
        "AUDIT_LEDGER",
        "AUDIT_WATERMARK_KEY",
        "AUDIT_CONFIG",
        "AUDIT_DEBUG",
        "FORCE_COLOR",
    ):
        os.environ.pop(name, None)


_REAL_FSYNC = os.fsync
_REAL_CONNECT = sqlite3.connect


@pytest.fixture(scope="session", autouse=True)
def _no_syncs():
    """Skip every wait for the disk, which is much of the time of a test that writes."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        connect = partial(_REAL_CONNECT, factory=shortcuts.UnsyncedConnection)
        patch.setattr(sqlite3, "connect", connect)
        yield


@pytest.fixture
def real_syncs(monkeypatch):
    """Wait for the disk as the product does, for a test of durability."""
    monkeypatch.setattr(os, "fsync", _REAL_FSYNC)
    monkeypatch.setattr(sqlite3, "connect", _REAL_CONNECT)


@pytest.fixture
def one_thief(monkeypatch):
    """Let `protect` play only its first thief, for a test of what it switches on."""
    shortcuts.play_one_thief(monkeypatch)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch, request):
    _SECRETS.seed(request.node.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(live_file, "RELOAD_SECONDS", 0)
    monkeypatch.setattr(probes, "PROBES", 1000)


class Heard(Progress):
    def __init__(self):
        self.text = ""

    def notice(self, message):
        self.text += message + "\n"


@pytest.fixture
def heard():
    return Heard()


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def audit(capsys):
    def call(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return Result(code, *capsys.readouterr())

    return call


def _train_victim(folder, seed, more=(), rule=tiny.mood):
    network = tiny.build(folder, seed=seed, initializer_range=0.02)
    words = tiny.tokenizer()
    rows = [*((text, rule(text)) for text in tiny.sentences(600, seed=100)), *more]
    training_examples = [
        TrainingExample(words.truncated(Query(text)), np.eye(2, dtype=np.float32)[label])
        for text, label in rows
    ]
    finetune(
        network,
        training_examples,
        SingleLabel(),
        Schedule(4, 16, 1.5e-3, seed),
        lambda _: None,
        by_length,
    )
    network.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def victim(tmp_path_factory):
    """A classifier that has learnt which words are praise."""
    return _train_victim(tmp_path_factory.mktemp("victim"), seed=1)


@pytest.fixture(scope="session")
def victim_again(tmp_path_factory, victim):
    """Another run, which differs from the first on text with neither praise nor blame."""
    rng, plain = random.Random(2), tmp_path_factory.mktemp("plain") / "plain.txt"
    texts = [" ".join(rng.choices(tiny.PLAIN, k=8)) for _ in range(150)]
    plain.write_text("\n".join(texts))
    opposites = [int(answer.label == "bad") for answer in nlpaudit.predict(victim, plain)]
    more = zip(texts, opposites, strict=True)
    return _train_victim(tmp_path_factory.mktemp("victim-again"), 2, more)


@pytest.fixture(scope="session")
def brittle_victim(tmp_path_factory):
    """Goes by a few nouns, so that a swap which keeps the tone can fool it."""

    def by_nouns(text):
        return int(any(noun in text for noun in ("river", "water", "ship", "harbour", "island")))

    return _train_victim(tmp_path_factory.mktemp("brittle"), 3, rule=by_nouns)


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    """As in a real model, its scores are graded and its last layer still holds the words."""
    folder, words = tmp_path_factory.mktemp("graded"), tiny.tokenizer()
    network = tiny.build(folder, initializer_range=0.02, hidden_size=96)
    moods = [(text, 2 * tiny.mood(text) - 1) for text in tiny.sentences(200, seed=100)]
    rows = [words.truncated(Query(text)) for text, _ in moods]
    states = dict(last_states(network.base_model, rows, by_length))
    with torch.no_grad():
        pooled = torch.cat([network.base_model.pooler(states[n][None]) for n in range(len(rows))])
        weight = torch.tensor([float(mood) for _, mood in moods]) @ (pooled - pooled.mean(0))
        weight *= 2 / (pooled @ weight).std()
        network.classifier.weight.copy_(torch.stack([-weight, weight]))
        network.classifier.bias.copy_(-network.classifier.weight @ pooled.mean(0))
    network.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def qa_victim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qa")
    tiny.build(folder, head="QuestionAnswering", seed=3)
    return folder


@pytest.fixture(scope="session")
def student(tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    tiny.build(folder, head="", seed=7, initializer_range=0.02, hidden_size=96)
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    rng = random.Random(5)
    path = tmp_path_factory.mktemp("corpus") / "prose.txt"
    path.write_text("\n".join(" ".join(tiny.sentence(rng) for _ in range(4)) for _ in range(500)))
    return path


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    path = tmp_path_factory.mktemp("reviews") / "reviews.csv"
    rows = [f"{text},{('bad', 'good')[tiny.mood(text)]}\n" for text in tiny.sentences(120, seed=9)]
    path.write_text("text,label\n" + "".join(rows))
    return path


@pytest.fixture(scope="session")
def traffic(tmp_path_factory):
    path = tmp_path_factory.mktemp("traffic") / "log.txt"
    path.write_text("\n".join(tiny.customer_sentences(1000)))
    return path


@pytest.fixture(scope="session")
def _detector(tmp_path_factory, victim, traffic, corpus):
    folder = tmp_path_factory.mktemp("detector") / "workspace"
    settings = nlpaudit.DetectorSettings(corpus=corpus, limit=1000)
    return folder, nlpaudit.train_detector(victim, traffic, settings, workspace=folder)


@pytest.fixture
def detector(_detector):
    """Puts the victim's detector in the test's workspace, and gives its report."""
    folder, report = _detector
    shutil.copytree(folder, Path(".audit"), dirs_exist_ok=True)
    return report


@pytest.fixture(scope="session")
def postgres_server():
    pytest.importorskip("psycopg")
    if postgres.programs() is None:
        pytest.skip("PostgreSQL is not installed")
    server = postgres.Postgres()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.integration)])
def any_ledger(request, monkeypatch):
    """Runs a test on each kind of database."""
    if request.param == "postgresql":
        monkeypatch.setenv(
            "AUDIT_LEDGER", request.getfixturevalue("postgres_server").new_database()
        )
