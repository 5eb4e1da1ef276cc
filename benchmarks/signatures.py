"""The score signature in copies of the public models, and in innocent ones."""

import hashlib
import random
import tempfile
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

from harness import MINILM, PAIR_VICTIM, SENTENCE_VICTIM, TINY, Bench, main
from marks import Victim
from nlpaudit import ModelSettings, Progress, Query, ScanSettings, VerifySettings, verify
from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction import trainers as thieves
from nlpaudit.extraction.answers import Oracle
from nlpaudit.model.inputs import queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.model.student import Student
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.base import Disclosure
from nlpaudit.workflows.drill import arena
from nlpaudit.workflows.drill.defences import STRENGTH, Defence
from nlpaudit.workflows.watermark import signing
from nlpaudit_attacks.generators import Recipe
from nlpaudit_detectors.monitor import Sensitivity
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.rules import Rules
from nlpaudit_watermark.signature_reading import log_p_values, word_leanings

DEV = "sst2/dev.tsv"


class Signed(Victim):
    """A victim with a signature's design, and its answers to the dev set."""

    def __init__(self, bench: Bench, name: str, data: str, count: int) -> None:
        super().__init__(bench, name, data, count)
        model = load_model(ModelSettings(name, task=self.task.name), None, Progress()).model
        oracle = Oracle(
            model, Cache(Workspace(bench.work / "workspace").file("cache.sqlite")), Progress()
        )
        self.ask = partial(oracle.ask, title="")
        design = replace(signing.draft(model, None, Progress()), seed="drill")
        self.design = signing.completed(design, self.ask)
        self.dev = queries_of(self.examples)
        self.dev_ids, self.dev_answers = [*map(model.token_ids, self.dev)], self.ask(self.dev)
        self.later: dict[str, list] = {}

    def __getstate__(self) -> dict:
        return {name: value for name, value in vars(self).items() if name != "ask"}


def theft(victim: Signed, key: int, student: str = TINY, epochs: int = 3, then: str = "") -> str:
    torch.set_num_threads(1)
    task, lines = victim.task, []
    with tempfile.TemporaryDirectory() as folder:
        owner = arena.Owner("", Rules(), victim.design, None, Sensitivity())
        space = arena.set_up(Path(folder), owner, Defence(0.0, STRENGTH), key)
        with arena.guarding(space, owner, False) as guard:
            served = guard.protect(victim.queries, victim.ids, victim.answers, account="thief")
            honest = guard.protect(victim.dev, victim.dev_ids, victim.dev_answers, account="dev")
        pairs = (
            [*zip(victim.answers, served, strict=True)],
            [*zip(victim.dev_answers, honest, strict=True)],
        )
        shifts = [np.mean([old.score - new.score for old, new in part]) for part in pairs]
        changed = sum(
            old.label != max(new.scores, key=new.scores.get) for p in pairs for old, new in p
        )
        lines.append(
            f"  key {key}: shift {shifts[0]:.4f}, on dev {shifts[1]:.4f}; {changed} labels changed"
        )
        shared = thieves.Bench(
            task, ScanSettings(epochs=epochs), torch.device("cpu"), None, Progress()
        )
        trainer = thieves.FineTuner(Student(student, Progress()), shared)

        def test(title: str, copy: thieves.Copy) -> thieves.Copy:
            def suspect(texts: list) -> list:
                return copy.answer([Query(t) if isinstance(t, str) else Query(*t) for t in texts])

            found = [
                verify(suspect, VerifySettings(labels_only=x), workspace=folder)
                for x in (False, True)
            ]
            agreement = np.mean(task.agreement(victim.dev_answers, copy.answer(victim.dev)))
            figures = (f"{r.statistic} z {r.signature.z:.1f} p {r.p_value:.1e}" for r in found)
            lines.append(f"    {title}: agreement {agreement:.1%}; {'; '.join(figures)}")
            return copy

        if then == "labels":
            served = [task.disclose(answer, Disclosure(scores=False)) for answer in served]
        transcript = list(zip(victim.queries, served, strict=True))
        copy = test(f"{student} {then}", trainer.train(transcript, key, ""))
        if then == "wash":
            fresh = victim.later["fresh"]
            again = trainer.train(list(zip(fresh, copy.answer(fresh), strict=True)), key + 1, "")
            test("re-extracted", again)
            test("fine-tuned", trainer.train(victim.later["own"], key, "", start=copy.network()))
    return "\n".join(lines)


def _run(*thefts: tuple) -> None:
    for lines in Parallel(2, return_as="generator_unordered")(delayed(theft)(*t) for t in thefts):
        print(lines, flush=True)


def five_keys(bench: Bench) -> None:
    """The first copy is then re-extracted, and fine-tuned on 2,000 labelled SST-2 sentences."""
    from detection import whole_sentences

    victim = Signed(bench, SENTENCE_VICTIM, DEV, 16_000)
    corpus, _ = load_corpus(bench.wikitext, Progress()).corpus.split()
    stream = victim.task.synthesise(corpus, Recipe("wiki"), random.Random("fresh"))
    own = [
        *map(Query, random.Random(0).sample(whole_sentences(bench).read_text().split("\n"), 2000))
    ]
    hard = (victim.task.disclose(answer, Disclosure(scores=False)) for answer in victim.ask(own))
    victim.later = {"fresh": list(islice(stream, 16_000)), "own": list(zip(own, hard, strict=True))}
    _run((victim, 1, TINY, 3, "wash"), *((victim, key) for key in range(2, 6)))


def others(bench: Bench) -> None:
    """A larger student, the pair victim, and a thief who keeps only the labels."""
    victim = Signed(bench, SENTENCE_VICTIM, DEV, 16_000)
    pair = Signed(bench, PAIR_VICTIM, "mnli/dev_matched.jsonl.gz", 6000)
    _run((victim, 1, MINILM, 1), (pair, 1), (victim, 1, TINY, 3, "labels"))


def innocents(bench: Bench) -> None:
    """Each model's word leanings are worked out once, and tested under 100,000 keys.

    Needs the victims of `small_victims.py`. The p-values are before any correction.
    """
    victim = Signed(bench, SENTENCE_VICTIM, DEV, 100)
    design, rng = victim.design, np.random.default_rng(0)
    probes = [Query(*texts) for texts in design.probes.values()]
    other = load_model(ModelSettings(bench.work / "sst2-run-0"), None, Progress()).model(probes)
    own = victim.ask(probes)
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
        leanings = word_leanings(design, dict(enumerate(replies)))
        p = np.exp(np.concatenate([log_p_values(leanings, chunk)[0] for chunk in chunks]))
        print(
            f"  {name}:",
            [int((p < alpha).sum()) for alpha in (0.05, 0.01, 0.001)],
            f"{p.min():.1e}",
        )


if __name__ == "__main__":
    main(__doc__, five_keys, others, innocents)
