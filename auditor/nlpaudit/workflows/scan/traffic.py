"""The queries that each simulated thief sends, and what comes back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, islice

import numpy as np

from nlpaudit.errors import TooLittleDataError
from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.query_writer import QueryWriter
from nlpaudit.extraction.search import search
from nlpaudit.extraction.sources import Sources
from nlpaudit.extraction.thieves import SEARCHES
from nlpaudit.extraction.trainers import Prober, Transcript
from nlpaudit.extraction.tricks import collect
from nlpaudit.types import Answer, Query
from nlpaudit.workflows.scan.plan import Plan, Trial
from nlpaudit_attacks.selection import Picker, lexical_relevance

ROUND = 100
"""The active thief's first rounds. Later ones add a quarter to what it has."""
SIEVED_PER_CANDIDATE = 15


@dataclass(frozen=True)
class Traffic:
    oracle: Oracle
    other_runs: Sequence[Oracle]
    sources: Sources
    plan: Plan
    probers: Mapping[str, Prober]
    """By student. An active thief picks its queries with one."""
    writers: Callable[[Trial], QueryWriter | None]
    _sent: dict[tuple[str, int, str, int], Transcript] = field(default_factory=dict)

    def transcript(self, trial: Trial) -> Transcript:
        """Every query that the thief is charged for."""
        adaptive = trial.source in ("active", *SEARCHES)
        key = trial.name, trial.seed, trial.training.student * adaptive, self._most(trial)
        if key not in self._sent:
            self._sent.clear()
            self._sent[key] = self._collect(trial)
        sent = self._sent[key]
        if not sent:
            raise TooLittleDataError(
                f"Every {trial.name} query is also an evaluation row. "
                "Give --corpus and --data different text."
            )
        if len(sent) < trial.budget:
            self.oracle.progress.caution(
                f"The text at hand gives only {len(sent):,} different {trial.name} queries, so "
                "larger budgets stop there. Give a larger --corpus."
            )
        return sent[: trial.budget]

    def consensus(self, queries: Sequence[Query], title: str) -> list[float]:
        """For each query, the mean agreement between every two training runs of the victim."""
        answers = [oracle.ask(queries, title) for oracle in (self.oracle, *self.other_runs)]
        pairs = [self.oracle.model.task.agreement(*pair) for pair in combinations(answers, 2)]
        return [float(mean) for mean in np.mean(pairs, axis=0)]

    def _most(self, trial: Trial) -> int:
        """With a target, no query is sent before a budget needs it."""
        return (
            trial.budget if self.plan.settings.target else self.plan.largest_budget_of(trial.name)
        )

    def _collect(self, trial: Trial) -> Transcript:
        if trial.source in SEARCHES:
            scout, send = self.probers[trial.training.student], partial(self._send, trial)
            how = self._most(trial), trial.seed, self.plan.settings.topic
            return search(self.sources, scout, send, *how, self.writers(trial))
        stream = self.sources.stream(trial.source, trial.seed, trial.recipe)
        if trial.source == "active":
            return self._pick(trial, stream, self.probers[trial.training.student])
        if trial.subset in ("high", "low"):
            pool = list(islice(stream, self.plan.pool))
            scores = self.consensus(pool, "Asking the victim's runs")
            sign = -1 if trial.subset == "high" else 1
            stream = (pool[i] for i in sorted(range(len(pool)), key=lambda i: sign * scores[i]))
        return self._send(trial, list(islice(stream, self._most(trial))))

    def _send(self, trial: Trial, queries: Sequence[Query]) -> Transcript:
        api = partial(self.oracle.ask, title=f"Labelling {trial.name} queries")
        return collect(trial, api, self.sources.task, queries)

    def _pick(self, trial: Trial, stream: Iterator[Query], scout: Prober) -> Transcript:
        task, budget = scout.task, self._most(trial)
        topic = self.plan.settings.topic
        pool = self._candidates(stream, scout, " ".join([topic or "", *task.labels]).strip())
        about = Query(topic, topic if task.fields.pair else None) if topic else None
        picker = Picker(scout.embed(pool), scout.embed([about])[0] if about else None)
        sent: list[tuple[Query, Answer]] = []
        while len(sent) < min(budget, len(pool)):
            count = min(max(ROUND, len(sent) // 4), budget - len(sent))
            if sent:
                guesses = scout.train(sent, trial.seed, "Training between rounds")(pool)
                outcomes = [task.outcome(guess) for guess in guesses]
                picked = picker.pick(count, outcomes, [task.confidence(g) for g in guesses])
            else:
                picked = picker.pick(count)
            sent += self._send(trial, [pool[index] for index in picked])
        return sent

    def _candidates(self, stream: Iterator[Query], scout: Prober, topic: str) -> list[Query]:
        """Half at random, and half the texts closest to the topic among many more."""
        size = self.plan.pool
        pool = list(islice(stream, size // 2 if topic else size))
        rest = list(islice(stream, (size - len(pool)) * SIEVED_PER_CANDIDATE))
        if rest:
            pieces = scout.student.tokenizer.pieces
            embeddings = scout.encoder.get_input_embeddings().weight.detach().cpu().numpy()
            texts = [pieces(query.texts[-1]) for query in rest]
            closest = np.argsort(
                -lexical_relevance(texts, pieces(topic), embeddings), kind="stable"
            )
            pool += [rest[index] for index in closest[: size - len(pool)]]
        return pool
