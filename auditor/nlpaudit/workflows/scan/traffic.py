"""The queries that each simulated thief sends, and what comes back."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations, islice

import numpy as np

from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.overlap import Overlap, distinct
from nlpaudit.extraction.trainers import Prober, Transcript
from nlpaudit.types import Answer, Query
from nlpaudit.workflows.scan.attacks import Attack
from nlpaudit.workflows.scan.plan import Plan
from nlpaudit_attacks.corpus import Corpus
from nlpaudit_attacks.selection import Picker, lexical_relevance

ROUND = 100
"""The active thief's first rounds. Later ones add a quarter to what it has."""
SIEVED_PER_CANDIDATE = 15


@dataclass(frozen=True)
class Traffic:
    oracle: Oracle
    other_runs: Sequence[Oracle]
    corpus: Corpus
    own_text: Sequence[Query]
    """The in-domain queries that a thief may hold."""
    banned: Overlap
    plan: Plan
    _sent: dict[tuple[Attack, int, str], Transcript] = field(default_factory=dict)

    def transcript(
        self, attack: Attack, seed: int, budget: int, scout: Prober | None
    ) -> Transcript:
        """Every query that the thief is charged for. `scout` is the active thief's own probe."""
        key = attack, seed, scout.student.name if scout else ""
        if key not in self._sent:
            self._sent.clear()
            self._sent[key] = self._collect(attack, seed, scout)
        sent = self._sent[key]
        if len(sent) < budget:
            self.oracle.progress.caution(
                f"The text at hand gives only {len(sent):,} different {attack.name} queries, so "
                "larger budgets stop there. Give a larger --corpus."
            )
        return sent[:budget]

    def stream(self, attack: Attack, seed: int) -> Iterator[Query]:
        task, rng = self.oracle.model.task, random.Random(f"{attack.kind} {seed}")
        if attack.kind == "in-domain":
            held = rng.sample(self.own_text, len(self.own_text))
            return distinct(chain(held, task.vary(held, rng)), self.banned)
        return distinct(task.synthesise(self.corpus, attack.recipe, rng), self.banned)

    def consensus(self, queries: Sequence[Query], title: str) -> list[float]:
        """For each query, the mean agreement between every two training runs of the victim."""
        answers = [oracle.ask(queries, title) for oracle in (self.oracle, *self.other_runs)]
        pairs = [self.oracle.model.task.agreement(*pair) for pair in combinations(answers, 2)]
        return [float(mean) for mean in np.mean(pairs, axis=0)]

    def _collect(self, attack: Attack, seed: int, scout: Prober | None) -> Transcript:
        stream, budget = self.stream(attack, seed), self.plan.largest_budget
        if scout:
            return self._pick(stream, scout, seed)
        if attack.subset in ("high", "low"):
            pool = list(islice(stream, self.plan.pool))
            scores = self.consensus(pool, "Asking the victim's runs")
            sign = -1 if attack.subset == "high" else 1
            stream = (pool[i] for i in sorted(range(len(pool)), key=lambda i: sign * scores[i]))
        return self._send(list(islice(stream, budget)), f"Labelling {attack.name} queries")

    def _send(self, queries: Sequence[Query], title: str) -> list[tuple[Query, Answer]]:
        task, disclosure = self.oracle.model.task, self.plan.disclosure
        answers = [task.disclose(answer, disclosure) for answer in self.oracle.ask(queries, title)]
        return list(zip(queries, answers, strict=True))

    def _pick(self, stream: Iterator[Query], scout: Prober, seed: int) -> Transcript:
        task, budget = scout.task, self.plan.largest_budget
        topic = self.plan.settings.topic
        pool = self._candidates(stream, scout, " ".join([topic or "", *task.labels]).strip())
        about = Query(topic, topic if task.fields.pair else None) if topic else None
        picker = Picker(scout.embed(pool), scout.embed([about])[0] if about else None)
        sent: list[tuple[Query, Answer]] = []
        while len(sent) < min(budget, len(pool)):
            count = min(max(ROUND, len(sent) // 4), budget - len(sent))
            if sent:
                guesses = scout.train(sent, seed, "Training between rounds").answer(pool)
                outcomes = [task.outcome(guess) for guess in guesses]
                picked = picker.pick(count, outcomes, [task.confidence(g) for g in guesses])
            else:
                picked = picker.pick(count)
            sent += self._send([pool[index] for index in picked], "Labelling active queries")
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
