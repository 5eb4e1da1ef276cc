"""This module stages the tour's theft through a workspace's real guard, and saves the copy."""

from pathlib import Path

from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.inputs import open_inputs
from nlpaudit.progress import Progress
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.playing import Defended, DefendedTheft
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.files import new_folder
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.rows import split_rows
from nlpaudit.thieves.simulation import Attempt, Simulation
from nlpaudit.thieves.thief import Thief


def stage_theft(
    model: ModelSettings, data: str, thief: Thief, corpus: str, folder: Path, progress: Progress
) -> DefendedTheft:
    """Have the account "customer" send the data, and the account "thief" its own queries."""
    inputs = open_inputs(model, DataSettings(data), progress, features=True, labelled=False)
    victim = inputs.loaded
    workspace = Workspace.at()
    rows = split_rows(victim.model.task, inputs.examples, None, progress, share_with_thief=False)
    prose = load_corpus(corpus, progress).corpus
    compute = Compute(model.device, model.threads, saves_copies=True)
    simulation = Simulation(model, victim, rows, prose, compute, workspace, progress, features=True)
    defended = Defended(OwnerSetup(victim.model.fingerprint), Defence(0, 0), workspace=workspace)
    played = simulation.play_one(Attempt(thief, defended, save=True), reuse=False)
    with new_folder(folder) as draft:
        for name, content in played.files.items():
            (draft / name).write_bytes(content)
    simulation.keep_copies("tour")
    return DefendedTheft.of(played)
