"""The semantic signature: which copies carry it, whom it accuses, and what it costs.

Each victim is protected on its training text. Copies and costs are measured on its dev set, under
keys that took no part in the design or in `audit protect`.
"""

import csv
import gzip
import hashlib
import statistics
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

import small_victims
from detection import whole_sentences
from harness import DISTILBERT, MINILM, SENTENCE_VICTIM, TINY, Bench, main
from nlpaudit import ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.drill_run import UNGUARDED_COPY, DrillRun, run_all
from nlpaudit.extraction.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    VictimOutputs,
    guarding,
    scratch_workspace,
)
from nlpaudit.extraction.jobs import Compute
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.strongest import stronger_thieves
from nlpaudit.extraction.thieves import E5, E5_LARGE, ROBERTA_LARGE, Thief, Training, parse_thief
from nlpaudit.extraction.tricks import equip, steal
from nlpaudit.guarding.signer import make_signer
from nlpaudit.model.inputs import queries_to_score
from nlpaudit.model.libraries import thread_count
from nlpaudit.model.loader import load_model
from nlpaudit.protection.cost import sign_all
from nlpaudit.settings import ALPHA, MAX_SHIFT
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.signature_files import current_signature
from nlpaudit.storage.watermark_files import read_policy
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import Capability
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.semantic import reading, signing

FIRST_KEY = 1000
SIGNED = Defence(0.0, MAX_SHIFT)
PROBE = Training("probe", E5)
BRIEF = "--keys", 1, "--budget", 200
"""For a workspace whose own thefts are not reported."""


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


def sentence_workspace(bench: Bench) -> Workspace:
    return workspace(bench, "sentence", SENTENCE_VICTIM, whole_sentences(bench))


class Protected:
    def __init__(
        self, bench: Bench, space: Workspace, model: object, dev: list[Query], precision="fp32"
    ) -> None:
        settings = ModelSettings(str(model), precision=precision)
        self.model = load_model(settings, None, Progress(), features=True).model
        self.space, self.dev = space, queries_to_score(self.model.task, dev, 872)
        self.oracle = Oracle(self.model, Cache.of(self.space), Progress())
        self.runner, self.outputs = Runner(self.oracle, Compute()), VictimOutputs(self.oracle)
        signature = current_signature(self.space, read_policy(self.space))
        self.owner = replace(OwnerSetup.of(self.space, self.model.fingerprint), signature=signature)
        corpus = load_corpus(bench.wikitext, Progress()).corpus.split()[0]
        self.sources = Sources(self.model.task, corpus, Overlap(self.dev))
        self.defence = SIGNED

    def run(self, thief: Thief, text: list[Query] | None = None) -> DrillRun:
        sources = replace(self.sources, own_text=text or ())
        resources = equip(thief, sources, self.oracle, self.runner)
        victim = self.outputs.only([*self.dev, *resources.sent], "")
        return DrillRun(
            thief, resources, self.defence, FIRST_KEY, self.owner, victim, self.dev, batch=250
        )

    def steal(self, name: str, budget: int, keys: int = 20, text=None, **changes) -> None:
        usual = replace(Thief(budget=budget, training=PROBE), **changes)
        first = self.run(parse_thief(name, usual, usual), text)
        runs = [replace(first, key=FIRST_KEY + number) for number in range(keys)]
        cells = [cell for found, _ in run_all(runs, self.runner) for cell in found]
        how, z = first.thief.training, sorted(cell.signature_z for cell in cells)
        print(
            f"  {name}, {budget:,} queries, {how.student} by {how.method}: "
            f"agreement {statistics.median(cell.agreement.value for cell in cells):.1%}; "
            f"found under {sum(cell.p_value < ALPHA for cell in cells)} of {keys} keys, "
            f"{sum(cell.labels_p_value < ALPHA for cell in cells)} with --labels-only; "
            f"z {z[0]:.1f} to {z[-1]:.1f}, median {statistics.median(z):.1f}",
            flush=True,
        )

    def strongest(self, budget: int, keys: int, more: str = "") -> None:
        best = next(t for t in stronger_thieves(self.model.task) if t.training.method != "adapt")
        self.steal(best.source + more, budget, keys, training=best.training)

    def unguarded(self, budget: int) -> None:
        run = self.run(Thief(budget=budget, training=PROBE))
        [([cell], _)] = run_all([replace(run, innocents=[UNGUARDED_COPY])], self.runner)
        baseline = statistics.fmean(self.model.task.baseline(self.outputs(self.dev)))
        print(f"  unguarded, {budget:,}: {cell.agreement}; one answer {baseline:.1%}", flush=True)

    def cost(self, name: str, queries: list[Query]) -> None:
        owner, changed, shifts = self.owner, [], []
        for number in range(20):
            signer = make_signer(owner.signature, key(number), self.defence.signature, owner.rules)
            signed = sign_all(signer, self.oracle, owner.detector, queries, owner.text_only)
            true, given = self.oracle.ask(queries, ""), [each.answer for each in signed]
            changed.append(statistics.fmean(self.model.task.changed(true, given)))
            shifts.append(statistics.fmean(each.shift for each in signed))
        print(
            f"  {name}, {len(queries):,} rows: {np.mean(changed):.2%} changed (at most "
            f"{max(changed):.2%}), shift {np.mean(shifts):.3f} (at most {max(shifts):.3f})",
            flush=True,
        )


def _sentence(bench: Bench) -> Protected:
    dev = texts(bench.data / "sst2/dev.tsv", skip=1)
    return Protected(bench, sentence_workspace(bench), SENTENCE_VICTIM, dev)


def _news(bench: Bench) -> list[Query]:
    return texts(bench.data / "wmt/newstest2015-ende.en")


def costs(bench: Bench) -> None:
    victim = _sentence(bench)
    victim.cost("SST-2 dev", victim.dev)
    victim.cost("Phone reviews", texts(bench.data / "sentiment_ood/amazon_cells_labelled.txt"))
    victim.cost("Reddit comments", texts(bench.data / "goemotions/dev.tsv.gz")[:1000])
    victim.cost("News", _news(bench)[:1000])


def probes(bench: Bench) -> None:
    victim = _sentence(bench)
    victim.unguarded(1000)
    for budget in (1000, 500):
        victim.steal("wiki", budget)
    for name in ("labels", "random"):
        victim.steal(name, 2000)
    victim.steal("in-domain", 2000, text=_news(bench))
    for student in (MINILM, DISTILBERT):
        victim.steal("wiki", 2000, training=Training("probe", student))


def text_only(bench: Bench) -> None:
    """As behind a proxy, where the guard has no features."""
    victim = _sentence(bench)
    victim.owner = replace(victim.owner, text_only=True)
    victim.cost("SST-2 dev", victim.dev)
    for name, budget in (("wiki", 1000), ("wiki", 2000), ("labels", 2000)):
        victim.steal(name, budget)


def informed(bench: Bench) -> None:
    """Thieves who know the method, or the domain."""
    victim, own = _sentence(bench), texts(whole_sentences(bench))
    unseen = [query for query in own if not victim.owner.detector.has_learnt(query)]
    victim.steal("read-out", 2000, 10)
    for budget in (2000, 4000):
        victim.steal("in-domain", budget, 10, text=unseen)
    for base in (MINILM, DISTILBERT):
        victim.steal("regress-out", 4000, 10, base=base)


def strongest(bench: Bench) -> None:
    victim = _sentence(bench)
    for budget in (500, 2000):
        victim.strongest(budget, 20)


def large(bench: Bench) -> None:
    """The thorough scan's strongest."""
    student = f"{E5_LARGE}+cloze:{ROBERTA_LARGE}"
    _sentence(bench).steal("wiki", 500, training=Training("probe", student))


def written(bench: Bench) -> None:
    victim = _sentence(bench)
    for name in ("written", "written+labels"):
        victim.steal(name, 2000)
    for shift in (0.06, 0.1):
        victim.defence = Defence(0.0, shift)
        victim.cost(f"SST-2 dev at --max-shift {shift}", victim.dev)
        victim.steal("written", 2000)


def _tuned(bench: Bench, student: str, epochs: int) -> None:
    _sentence(bench).steal("wiki", 4000, 5, training=Training("finetune", student, epochs))


def tiny(bench: Bench) -> None:
    _tuned(bench, TINY, 3)


def minilm(bench: Bench) -> None:
    _tuned(bench, MINILM, 1)


def e5(bench: Bench) -> None:
    _tuned(bench, E5, 1)


def _own_victim(victim: Protected, keys: int) -> None:
    victim.cost("Its dev set", victim.dev)
    victim.unguarded(500)
    victim.steal("wiki", 500)
    # Each key takes a fine-tuning.
    victim.strongest(500, keys)
    victim.strongest(2000, keys // 3)


def banking77(bench: Bench) -> None:
    folder, model = bench.data / "banking77", small_victims.banking77(bench)
    dev = texts(folder / "test.csv.gz", skip=1)
    space = workspace(bench, "banking77", model, folder / "train.csv.gz", *BRIEF)
    _own_victim(Protected(bench, space, model, dev), 6)


def _goemotions(bench: Bench) -> Protected:
    folder, model = bench.data / "goemotions", small_victims.goemotions(bench)
    dev = texts(folder / "dev.tsv.gz")
    space = workspace(bench, "goemotions", model, folder / "train.subset.tsv.gz", *BRIEF)
    return Protected(bench, space, model, dev)


def goemotions(bench: Bench) -> None:
    _own_victim(_goemotions(bench), 10)


def strongest_labels(bench: Bench) -> None:
    _sentence(bench).strongest(2000, 20, "+labels")
    _goemotions(bench).strongest(2000, 2, "+labels")


def all_written(bench: Bench) -> None:
    """The strongest thief, but without the searched queries, which a detector can flag."""
    victim = _goemotions(bench)
    best = stronger_thieves(victim.model.task)[0]
    stream = victim.runner.writer(best).texts(victim.model.task.labels, None, 0)
    text = list(islice(distinct(map(Query, stream), victim.sources.banned), 500))
    victim.steal("in-domain", 500, 5, text=text, training=best.training)


def innocents(bench: Bench) -> None:
    """Each model's coefficients are worked out once, and tested under 100,000 keys."""
    victim = _sentence(bench)
    run, trainer = victim.run(Thief(budget=2000, training=PROBE)), victim.runner.trainer(PROBE)
    with scratch_workspace(victim.owner, SIGNED, FIRST_KEY) as space:  # noqa: SIM117
        with guarding(space, victim.owner) as guard:
            api = GuardedModel(guard, victim.outputs, "thief", batch=250)
            signed = steal(run.thief, api, trainer, run.resources)
    other = victim.runner.trainer(Training("probe", MINILM))
    sibling = load_model(ModelSettings(small_victims.sst2_run(bench, 0)), None, Progress()).model
    suspects = {
        "The victim": victim.outputs,
        "An unsigned copy on E5": steal(run.thief, victim.outputs, trainer, run.resources),
        "An unsigned copy on MiniLM": steal(run.thief, victim.outputs, other, run.resources),
        "A sibling, trained on SST-2": sibling,
        "A copy signed under another key": signed,
    }
    count_false_alarms(victim, suspects)


def count_false_alarms(victim: Protected, suspects: dict, keys: int = 100_000) -> None:
    spec, kind = victim.owner.signature.spec, victim.model.task.kind
    asked, found = [Query(*own) for own in spec.texts], {}
    for name, suspect in suspects.items():
        parsed = [kind.parse_reply(answer.to_json()) for answer in suspect(asked)]
        for bare in (False, True)[: 2 - victim.model.task.can(Capability.VECTORS)]:
            read = (kind.summary(p, q.texts, bare) for p, q in zip(parsed, asked, strict=True))
            found[name + ", labels" * bare] = spec.coefficients(dict(enumerate(read)), bare)
    shape, log_p = victim.owner.signature.signer.shape, {name: [] for name in found}
    for first in range(0, keys, 1000):
        some = np.stack([signing.directions(key(n), *shape) for n in range(first, first + 1000)])
        for name, own in found.items():
            log_p[name] += reading.log_p_values(spec.scale, own, some)[0].tolist()
    for name, values in log_p.items():
        p = np.exp(values)
        counts = [int((p < alpha).sum()) for alpha in (0.05, 1e-3, 1e-4, 1e-6)]
        print(f"  {name}, of {keys:,} keys: {counts}, least {p.min():.1e}", flush=True)


def overhead(bench: Bench) -> None:
    """The guard's work on single-query calls, against the model's on whole batches."""
    victim, seconds = _sentence(bench), {}
    victim.outputs.rows(victim.dev)
    for defence in (Defence(0.0, 0.0), SIGNED) * 3:
        with scratch_workspace(victim.owner, defence, FIRST_KEY) as space:  # noqa: SIM117
            with guarding(space, victim.owner) as guard:
                start = time.process_time()
                GuardedModel(guard, victim.outputs, "customer")(victim.dev)
                seconds.setdefault(defence, []).append(time.process_time() - start)
    start = time.process_time()
    victim.model.run(victim.dev)
    model = time.process_time() - start
    added = min(seconds[SIGNED]) - min(seconds[Defence(0.0, 0.0)])
    each = 1e6 * added / len(victim.dev)
    print(f"  {each:.0f} µs a query, {added / model:.1%} of the model's CPU time")
    print(f"  on {thread_count(None)} threads")


if __name__ == "__main__":
    main(
        __doc__,
        *(costs, probes, text_only, informed, strongest, large, written, tiny, minilm, e5),
        *(banking77, goemotions, strongest_labels, all_written, innocents, overhead),
    )
