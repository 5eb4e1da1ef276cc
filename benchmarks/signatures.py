"""The score signature in copies of the public models, and in innocent ones."""

import hashlib
import random
from itertools import islice

import numpy as np
import torch
from joblib import Parallel, delayed

from harness import MINILM, PAIR_VICTIM, SENTENCE_VICTIM, TINY, Bench, main
from marks import Victim
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.extraction.drill_run import DrillRun, run
from nlpaudit.extraction.guarded import Defence, OwnerSetup
from nlpaudit.extraction.signing import scratch_design
from nlpaudit.extraction.thieves import Thief, Training, parse_thief
from nlpaudit.extraction.tricks import ThiefResources, collect
from nlpaudit.model.inputs import queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.storage.workspace import Workspace
from nlpaudit.workflows.drill.defences import STRENGTH
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.word_votes.reading import log_p_values, word_leanings

DEV = "sst2/dev.tsv"


class Signed(Victim):
    """A victim with a signature's design, and its outputs for the dev set."""

    def __init__(self, bench: Bench, name: str, data: str, count: int) -> None:
        super().__init__(bench, name, data, count)
        self.design, _ = scratch_design(Workspace(bench.work / "workspace"), self.oracle)
        self.dev, self.resources = queries_of(self.examples), ThiefResources(self.queries)
        self.outputs.rows(self.dev)


def theft(
    victim: Signed, key: int, name: str = "wiki", student: str = TINY, epochs: int = 3
) -> str:
    torch.set_num_threads(1)
    usual = Thief(training=Training("finetune", student, epochs), seed=key)
    thief, owner = parse_thief(name, usual, usual), OwnerSetup("", design=victim.design)
    defence = Defence(0.0, STRENGTH)
    drill = DrillRun(thief, victim.resources, defence, key, owner, victim.outputs, victim.dev)
    [cell], paid = run(drill, victim.trainer(thief.training))
    return (
        f"  key {key}, {student}, {name}: agreement {cell.agreement.value:.1%}; "
        f"p {cell.p_value:.1e}, from its labels {cell.labels_p_value:.1e}; on dev, shift "
        f"{paid.score_shift:.4f} and {paid.wrong.value:.1%} of labels changed"
    )


def _run(*thefts: tuple) -> None:
    for lines in Parallel(2, return_as="generator_unordered")(delayed(theft)(*t) for t in thefts):
        print(lines, flush=True)


def five_keys(bench: Bench) -> None:
    """The first copy is then re-extracted, and fine-tuned on 2,000 labelled SST-2 sentences."""
    from detection import whole_sentences

    victim = Signed(bench, SENTENCE_VICTIM, DEV, 16_000)
    own = random.Random(0).sample(whole_sentences(bench).read_text().split("\n"), 2000)
    hard = collect(Thief(scores=False), victim.outputs, victim.task, [*map(Query, own)])
    fresh = list(islice(victim.sources.stream("fresh", random.Random("fresh")), 16_000))
    victim.resources = ThiefResources(victim.queries, hard, fresh)
    _run(
        *((victim, key) for key in range(1, 6)), (victim, 1, "re-extract"), (victim, 1, "fine-tune")
    )


def others(bench: Bench) -> None:
    """A larger student, the pair victim, and a thief who keeps only the labels."""
    victim = Signed(bench, SENTENCE_VICTIM, DEV, 16_000)
    pair = Signed(bench, PAIR_VICTIM, "mnli/dev_matched.jsonl.gz", 6000)
    _run((victim, 1, "wiki", MINILM, 1), (pair, 1), (victim, 1, "labels"))


def innocents(bench: Bench) -> None:
    """Each model's word leanings are worked out once, and tested under 100,000 keys.

    Needs the victims of `small_victims.py`. The p-values are before any correction.
    """
    victim = Signed(bench, SENTENCE_VICTIM, DEV, 100)
    design, rng = victim.design, np.random.default_rng(0)
    probes = [Query(*texts) for texts in design.probes.values()]
    other = load_model(ModelSettings(bench.work / "sst2-run-0"), None, Progress()).model(probes)
    own = victim.oracle.ask(probes, "")
    suspects = {
        "the victim": [answer.scores for answer in own],
        "the victim's labels": [{answer.label: 1.0} for answer in own],
        "an independent model": [answer.scores for answer in other],
        "its labels, swapped": [{min(a.scores, key=a.scores.get): 1.0} for a in other],
        "a random model": [{"a": p, "b": 1 - p} for p in rng.random(len(probes))],
        "a constant model": [{"a": 0.9, "b": 0.1}] * len(probes),
    }

    def votes(start: int) -> np.ndarray:
        keys = (Key(hashlib.sha256(b"%d" % n).digest()) for n in range(start, start + 1000))
        return np.array([design.votes(key) for key in keys], np.int8)

    chunks = Parallel(2)(delayed(votes)(start) for start in range(0, 100_000, 1000))
    for name, replies in suspects.items():
        present = np.zeros((len(probes), len(design.words)))
        np.put_along_axis(present, np.array(design.probe_words), 1, axis=1)
        known = design.labels, np.array(design.reference), present
        leanings = word_leanings(*known, dict(enumerate(replies)))
        p = np.exp(np.concatenate([log_p_values(leanings, chunk)[0] for chunk in chunks]))
        print(
            f"  {name}:",
            [int((p < alpha).sum()) for alpha in (0.05, 0.01, 0.001)],
            f"{p.min():.1e}",
        )


if __name__ == "__main__":
    main(__doc__, five_keys, others, innocents)
