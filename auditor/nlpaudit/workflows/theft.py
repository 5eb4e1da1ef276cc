"""A staged theft, for the tour: traffic through a workspace's real guard, and the thief's copy."""

from dataclasses import dataclass
from pathlib import Path

from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.overlap import Overlap
from nlpaudit.extraction.trainers import Bench, FineTuner
from nlpaudit.model.inputs import open_inputs, queries_of
from nlpaudit.model.student import Student
from nlpaudit.model.torch_engine import torch_device
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import new_folder
from nlpaudit.storage.workspace import Workspace
from nlpaudit.workflows.drill import arena
from nlpaudit.workflows.drill.labelling import Sources, label
from nlpaudit.workflows.scan.settings import ScanSettings


@dataclass(frozen=True, kw_only=True)
class Heist:
    corpus: str
    student: str
    budget: int
    epochs: int
    folder: Path


def stage_theft(
    model: ModelSettings, data: DataSettings, heist: Heist, space: Workspace, progress: Progress
) -> dict[str, int | None]:
    """An account "customer" sends the data, and "thief" nonsense. Gives each one's first alert."""
    inputs = open_inputs(model, data, progress, features=True, labelled=False)
    victim, honest = inputs.loaded.model, queries_of(inputs.examples)
    memo, corpus = Cache.of(space), load_corpus(heist.corpus, progress).corpus
    nonsense = Sources(victim, corpus.split()[0], (), Overlap(honest), 0).queries(
        "wiki", heist.budget
    )
    alerts, replies = {}, []
    with arena.guarding(space, victim.fingerprint, hide_delay=False) as guard:
        for account, queries in (("customer", honest), ("thief", nonsense)):
            rows = label(Oracle(victim, memo, progress), queries, f"Answering the {account}")
            replies = arena.send(guard, rows, account, None)
            alerts[account] = arena.first_alert(replies)
    stolen = [(q, reply.answer) for q, reply in zip(nonsense, replies, strict=True) if reply.answer]
    device, student = torch_device(model.device, model.threads), Student(heist.student, progress)
    bench = Bench(victim.task, ScanSettings(epochs=heist.epochs), device, memo, progress)
    copy = FineTuner(student, bench).train(stolen, 0, "Training the thief's copy")
    assert copy.network is not None
    with new_folder(heist.folder) as draft:
        student.save(copy.network(), draft)
    return alerts
