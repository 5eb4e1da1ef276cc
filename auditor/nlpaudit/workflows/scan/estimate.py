"""How long a scan will take, from timing the victim and each student on a few queries."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from nlpaudit.extraction.thieves import FROZEN
from nlpaudit.types import Query
from nlpaudit.workflows.scan.exam import Exam
from nlpaudit.workflows.scan.plan import Trial
from nlpaudit.workflows.scan.traffic import Traffic

_TRAINING_PASSES = {"finetune": 3.2, "partial": 2.0, "distill": 3.5}
"""A training step against a forward pass: two more for gradients, plus dropout and the update."""
_TIMED_CHARACTERS = 4000


def estimate_seconds(traffic: Traffic, exam: Exam) -> float:
    """For a workspace that holds none of the work yet."""
    plan = traffic.plan
    attacks = {trial.name: trial for trial in plan.trials}
    samples = {
        name: list(islice(traffic.sources.stream(attack.source, 0, attack.recipe), 64))
        for name, attack in attacks.items()
    }
    length = {attack: _size(sample) / max(1, len(sample)) for attack, sample in samples.items()}
    timed = max(samples.values(), key=len)
    while len(timed) > 2 and _size(timed) > _TIMED_CHARACTERS:
        timed = timed[:-1]
    timed = timed or list(exam.main.queries[:4])

    def pace(run: Callable[[], object]) -> float:
        """Seconds for a character. The first run also pays for warming up."""
        return min(timeit.repeat(run, number=1, repeat=2)) / _size(timed)

    def labelled(attack: Trial) -> float:
        pooled, largest = attack.subset in ("high", "low"), plan.largest_budget_of(attack.name)
        return plan.pool * (1 + len(traffic.other_runs)) / 2 if pooled else largest

    seeds = len(plan.settings.seeds)
    characters = seeds * sum(labelled(attack) * length[name] for name, attack in attacks.items())
    seconds = characters * pace(lambda: traffic.oracle.model(timed))
    for name, attack in attacks.items():
        if writer := traffic.writers(attack):
            how = traffic.sources.task.labels, plan.settings.topic, attack.seed
            seconds += seeds * plan.largest_budget_of(name) / 2 * writer.seconds_a_text(*how)
    for name, prober in traffic.probers.items():
        own = [trial for trial in plan.trials if trial.training.student == name]
        characters = _size(exam.queries) * len({t.training.method for t in own} & set(FROZEN))
        encoded: dict[object, float] = {}
        for trial in own:
            size, method = length[trial.name], trial.training.method
            if trial.source == "active":
                encoded[trial.name, trial.seed] = plan.pool * size
            elif method in FROZEN:
                key = trial.name, trial.seed, method
                encoded[key] = max(encoded.get(key, 0), trial.budget * size)
            if method not in FROZEN:
                passes = _TRAINING_PASSES[method] * trial.training.epochs
                characters += passes * trial.budget * size + _size(exam.queries)
        characters += sum(encoded.values())
        seconds += characters * pace(partial(prober.rehearse, timed))
    return seconds


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "about a minute" if seconds > 45 else "under a minute"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} minutes"
    return f"about {seconds / 3600:.0f} hours"


def _size(queries: Sequence[Query]) -> int:
    """Characters, up to about where a model stops reading."""
    return sum(min(2500, sum(map(len, query.texts))) for query in queries)
