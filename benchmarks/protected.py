"""A protected victim, and thefts from it through the real guard under many keys."""

import csv
import gzip
import hashlib
import random
import statistics
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import traffic
from harness import SENTENCE_VICTIM, Bench
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import queries_to_score
from nlpaudit.model.loader import load_model
from nlpaudit.progress import Notices
from nlpaudit.protection.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    guarding,
    scratch_workspace,
)
from nlpaudit.settings import ALPHA, MAX_SHIFT
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.overlap import Overlap
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.stealing import equip, steal
from nlpaudit.thieves.thief import E5, Thief, Training, parse_thief
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.signature.changed_labels import Changes
from nlpaudit.watermark.signature.cost import sign_all
from nlpaudit.watermark.signature.files import current_signature
from nlpaudit.watermark.signature.signer import make_signer
from nlpaudit.watermark.verification.case import open_case
from nlpaudit.watermark.verification.suspects import SuspectReplies
from nlpaudit.watermark.verification.verdict import decide
from nlpaudit_watermark.keys import Key

FIRST_KEY = 1000
"""`audit protect` and the design used lower ones."""
SIGNED = Defence(0.0, MAX_SHIFT)
PROBE = Training("probe", E5)
BRIEF = "--keys", 1, "--budget", 200
"""For a workspace whose own thefts are not reported."""
KEPT_SHARE = 0.8
"""A thief trains on this share of its answers, as if it held the rest out."""
_BATCH = 50


def key(number: int) -> Key:
    return Key(hashlib.sha256(b"benchmark %d" % number).digest())


def texts(path: Path, column: int = 0, skip: int = 0) -> list[Query]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", errors="replace") as file:
        commas = ".csv" in path.suffixes
        rows = list(csv.reader(file) if commas else (line.split("\t") for line in file))[skip:]
    return [Query(text) for row in rows if (text := row[column].strip())]


def workspace(bench: Bench, name: str, model: object, data: Path, *flags: object) -> Workspace:
    space = Workspace(bench.work / f"protect-{name}")
    if not (space.root / "reports/protect.json").exists():
        inputs = model, "--data", data, "--corpus", bench.wikitext
        print(bench.audit("protect", *inputs, *flags, workspace=space.root))
    return space


def signed_workspace(
    bench: Bench, name: str, model: object, data: Path, *more: object
) -> Workspace:
    """Set up the signature alone, for a model whose thieves the detector cannot affect."""
    space = Workspace(bench.work / f"protect-{name}")
    if not find_policy(space):
        flags = "--rate", 0, "--signature", MAX_SHIFT, "--data", data, "--corpus", bench.wikitext
        bench.audit("watermark", "init", model, *flags, *more, workspace=space.root)
    return space


def sentence_workspace(bench: Bench) -> Workspace:
    return workspace(bench, "sentence", SENTENCE_VICTIM, owners_log(bench, "sentence"), *BRIEF)


def owners_log(bench: Bench, victim: str) -> Path:
    """Write the traffic that `audit protect` is given."""
    split = traffic.film_reviews if victim == "sentence" else traffic.comments
    log = bench.work / f"{victim}-traffic.txt"
    log.write_text("\n".join(split(bench.data).owner))
    return log


@dataclass(frozen=True)
class _HoldingOut:
    """Stands for a trainer, and gives it a random part of the answers."""

    trainer: object
    rng: random.Random

    def __getattr__(self, name: str):
        return getattr(self.trainer, name)

    def train(self, transcript, seed: int, title: str):
        kept = sorted(self.rng.sample(range(len(transcript)), int(KEPT_SHARE * len(transcript))))
        return self.trainer.train([transcript[row] for row in kept], seed, title)


class Protected:
    def __init__(
        self, bench: Bench, space: Workspace, model: object, dev: list[Query], precision="fp32"
    ) -> None:
        settings = ModelSettings(str(model), precision=precision)
        self.model = load_model(settings, None, Progress(), features=True).model
        self.dev = queries_to_score(self.model.task, dev, 872)
        self.oracle = Oracle(self.model, Cache.of(space), Progress())
        self.runner = Runner(self.oracle, Compute())
        self.outputs = VictimOutputs(self.oracle)
        signature = current_signature(space, find_policy(space))
        self.owner = replace(OwnerSetup.of(space, self.model.fingerprint), signature=signature)
        corpus = load_corpus(bench.wikitext, Progress()).corpus.split()[0]
        self.sources = Sources(self.model.task, corpus, Overlap(self.dev))
        self.defence = SIGNED
        self.first_key = FIRST_KEY

    def equipped(self, name: str, budget: int, text=None, **changes):
        usual = replace(Thief(budget=budget, training=PROBE), **changes)
        thief = parse_thief(name, usual, usual)
        sources = replace(self.sources, scraped_queries=text or ())
        resources = equip(thief, sources, self.oracle, self.runner)
        self.outputs.rows([*self.dev, *resources.sent])
        return thief, resources

    def copy(self, thief: Thief, resources, number: int):
        """Steal under one key. Give the copy, and what it is tested on."""
        trainer = _HoldingOut(self.runner.trainer(thief.training), random.Random(number))
        with scratch_workspace(self.owner, self.defence, number) as space:
            with guarding(space, self.owner) as guard:
                api = GuardedModel(guard, self.outputs, "thief", batch=_BATCH)
                copy = steal(thief, api, trainer, resources)
            return copy, open_case(space, (), None)

    def unguarded_copy(self, budget: int, name: str = "wiki", text=None, **changes):
        thief, resources = self.equipped(name, budget, text, **changes)
        return steal(thief, self.outputs, self.runner.trainer(thief.training), resources)

    def agreement(self, copy) -> float:
        agreed = self.model.task.comparison.agreement(self.outputs(self.dev), copy(self.dev))
        return statistics.fmean(agreed)

    def steal(self, name: str, budget: int, keys: int = 20, text=None, title="", **changes) -> int:
        """Print, and count, the keys under which the copy is found."""
        thief, resources = self.equipped(name, budget, text, **changes)
        verdicts, agreements = [], []
        for number in range(self.first_key, self.first_key + keys):
            copy, case = self.copy(thief, resources, number)
            answers = zip(case.probes, copy(list(case.probes.values())), strict=True)
            replies = SuspectReplies({}, {probe: answer.to_json() for probe, answer in answers})
            verdicts.append(decide(case, replies, ALPHA, False, Notices(None)))
            agreements.append(self.agreement(copy))
        found = sum(verdict.p_value < ALPHA for verdict in verdicts)
        z = sorted(verdict.signature.z for verdict in verdicts)
        marks = statistics.median(verdict.marks_p_value for verdict in verdicts)
        print(
            f"  {title or name}, {len(resources.sent):,} queries, {thief.training.student} by "
            f"{thief.training.method}: agreement {statistics.median(agreements):.1%}; found under "
            f"{found} of {keys} keys; z {z[0]:.1f} to {z[-1]:.1f}, "
            f"median {statistics.median(z):.1f}"
            + (f"; marks' median p {marks:.1e}" if self.defence.rate else ""),
            flush=True,
        )
        return found

    def unguarded(self, budget: int) -> None:
        agreement = self.agreement(self.unguarded_copy(budget))
        baseline = statistics.fmean(self.model.task.comparison.baseline(self.outputs(self.dev)))
        print(f"  unguarded, {budget:,}: {agreement:.1%}; one answer {baseline:.1%}", flush=True)

    def cost(self, name: str, queries: list[Query], keys: int = 20) -> None:
        """Print what the signature alone costs on these queries."""
        owner, true = self.owner, self.oracle.ask(queries, "")
        changed, paid = [], []
        for number in range(keys):
            settings = owner.signature.signer
            shift = self.defence.signature
            signer = make_signer(settings, key(number), shift, owner.limits, owner.rules)
            signed = sign_all(signer, self.oracle, queries)
            given = [each.answer for each in signed]
            changed.append(statistics.fmean(self.model.task.comparison.changed(true, given)))
            paid.append(Changes.of(len(signed), 0, signed))
        total = Changes().plus(paid)
        decisions = ", ".join(f"{at}: {n:.1%}" for at, n in total.crossed_shares.items())
        print(
            f"  {name}, {len(queries):,} rows: {np.mean(changed):.2%} changed (at most "
            f"{max(changed):.2%}), shift {total.mean_shift:.3f} (at most "
            f"{max(each.mean_shift for each in paid):.3f}), largest {total.largest_move:.4f}; "
            f"decisions at {decisions}",
            flush=True,
        )

    def count_false_alarms(self, suspects: dict, keys: int = 100_000) -> None:
        """Test each innocent model under many keys that it has never met."""
        spec, task = self.owner.signature.spec, self.model.task
        asked = [Query(*own) for own in spec.texts]
        all_keys = [key(number) for number in range(keys)]
        for name, suspect in suspects.items():
            parsed = [task.kind.parse_reply(answer.to_json()) for answer in suspect(asked)]
            for bare in (False,) if task.can(Capability.VECTORS) else (False, True):
                pairs = enumerate(zip(parsed, asked, strict=True))
                read = {
                    n: task.kind.signing.summary(reply, q.texts, bare) for n, (reply, q) in pairs
                }
                chunks = (all_keys[start : start + 5000] for start in range(0, keys, 5000))
                p = np.exp(np.hstack([spec.log_p_values(read, own, bare)[0] for own in chunks]))
                counts = [int((p < alpha).sum()) for alpha in (0.05, 1e-3, 1e-4, 1e-6)]
                shown = f"{name}, by its labels" if bare else name
                print(f"  {shown}, of {keys:,} keys: {counts}, least {p.min():.1e}", flush=True)
