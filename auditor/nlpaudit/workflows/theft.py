"""A staged theft, for the tour: traffic through a workspace's real guard, and the thief's copy."""

from pathlib import Path

from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.guarded import GuardedModel, OwnerSetup, VictimOutputs, guarding
from nlpaudit.extraction.jobs import Compute
from nlpaudit.extraction.overlap import Overlap
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.thieves import Thief
from nlpaudit.extraction.tricks import equip, steal
from nlpaudit.model.inputs import open_inputs, queries_of
from nlpaudit.progress import Progress
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.files import new_folder
from nlpaudit.storage.workspace import Workspace


def stage_theft(
    model: ModelSettings, data: str, thief: Thief, corpus: str, folder: Path, progress: Progress
) -> dict[str, int | None]:
    """An account "customer" sends the data, and "thief" nonsense. Gives each one's first alert."""
    inputs = open_inputs(model, DataSettings(data), progress, features=True, labelled=False)
    victim, honest, space = inputs.loaded.model, queries_of(inputs.examples), Workspace.at()
    oracle, text = Oracle(victim, Cache.of(space), progress), load_corpus(corpus, progress).corpus
    runner = Runner(oracle, Compute(model.device, model.threads))
    sources = Sources(victim.task, text.split()[0], Overlap(honest))
    resources, trainer = equip(thief, sources, oracle, runner), runner.trainer(thief.training)
    with guarding(space, OwnerSetup(victim.fingerprint)) as guard:
        outputs = VictimOutputs(oracle)
        customer, robbed = (GuardedModel(guard, outputs, name) for name in ("customer", "thief"))
        customer(honest)
        copy = steal(thief, robbed, trainer, resources)
    assert copy.network is not None
    with new_folder(folder) as draft:
        trainer.student.save(copy.network(), draft)
    return {api.account: api.alert_after for api in (customer, robbed)}
