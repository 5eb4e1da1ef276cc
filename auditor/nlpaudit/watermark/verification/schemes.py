"""The ways of testing a suspect. Each says what to ask, and weighs the replies."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nlpaudit.progress import Progress
from nlpaudit.report.rate import Rate
from nlpaudit.tasks.answer_kind import AnswerKind, Reading
from nlpaudit.tasks.heads import KIND_NAMED, kind_of_record
from nlpaudit.watermark.result import Account, Accuracies, SignatureResult
from nlpaudit.watermark.verification.replies import with_few_labels
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.evidence.judgement import SMALLEST_P, judge
from nlpaudit_watermark.evidence.label_matching import top
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.evidence.signatures import SignatureSpec
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.power import ENOUGH_POWER, Effect, power


@dataclass(frozen=True, kw_only=True)
class MarksResult:
    p_value: float
    probes: int
    statistic: str
    enough_data: bool
    power: float
    records: Sequence[Record]
    """Those with a usable reply."""
    marks: Accuracies | None
    controls: Accuracies | None
    accounts: list[Account]


class Scheme(ABC):
    @property
    @abstractmethod
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """By id."""

    @cached_property
    def ids(self) -> list[str]:
        return list(self.probes)

    @abstractmethod
    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> MarksResult | SignatureResult:
        """Its p-value is corrected for the scheme's part of alpha, so the smallest one counts."""

    def _parsed(
        self, kind: AnswerKind[Any], replies: Mapping[str, Any], whose: str, progress: Progress
    ) -> dict[int, Any]:
        """The usable replies, by their probe's number."""
        parsed, known = {}, dict[int, Any]()
        for number, name in enumerate(self.ids):
            try:
                # A file's equal replies are one object.
                reply = replies[name]
                if id(reply) not in known:
                    known[id(reply)] = kind.parse_reply(reply)
                parsed[number] = known[id(reply)]
            except (KeyError, ValueError, OverflowError, RecursionError):
                continue
        if lost := len(self.ids) - len(parsed):
            progress.caution(f"{lost:,} of {whose} probes have no usable reply.")
        return parsed


@dataclass(frozen=True)
class Marks(Scheme):
    records: Sequence[Record]
    """Distinct, and oldest first."""
    budget: AlphaBudget
    accounts: Sequence[str]

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        return {name: record.texts for name, record in zip(self.ids, self.records, strict=True)}

    @cached_property
    def ids(self) -> list[str]:
        return [record.probe_id for record in self.records]

    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> MarksResult:
        kind = kind_of_record(self.records[-1] if self.records else None)
        parsed = self._parsed(kind, replies, f"{len(self.records):,}", progress)
        records = [self.records[number] for number in parsed]
        assert kind.marking is not None
        reading = kind.marking.read(records, list(parsed.values()), labels_only)
        if len(records) > 30 and reading.is_constant:
            progress.caution("The suspect gave every probe the same reply. Check that it works.")
        budget = replace(self.budget, second_statistic=reading.scores_set_aside)
        if budget.erased and not self.accounts:
            progress.caution(
                f"{len(budget.erased):,} account(s) were erased, which weakens the test of all "
                "accounts together. Each account's own test is unchanged."
            )
        if budget.contested:
            progress.caution(
                f"{budget.contested:,} queries reached two replicas at about the same time. Each "
                "weakens the test fivefold, since their order is not known."
            )
        result, level = judge(records, reading.leanings, budget, not self.accounts), math.log(alpha)
        accounts = [
            Account(
                **vars(own),
                power=power(
                    own.marks + own.controls, Effect(), level + budget.account(own.account)
                ),
                named=max(own.p_value, own.exclusive_p_value) < alpha,
            )
            for own in sorted(result.accounts, key=lambda own: (own.p_value, -own.marks))
        ]
        chance = min((account.power for account in accounts), default=0.0)
        if not self.accounts:
            chance = max(chance, power(len(records), Effect(), level + budget.whole()))
        elif len(accounts) < len(set(self.accounts)):
            chance = 0.0
        return MarksResult(
            p_value=result.p_value,
            probes=len(records),
            statistic=reading.statistic,
            enough_data=chance >= ENOUGH_POWER,
            power=chance,
            records=records,
            marks=_accuracies(reading, marked=True),
            controls=_accuracies(reading, marked=False),
            accounts=accounts,
        )


@dataclass(frozen=True)
class Signature(Scheme):
    spec: SignatureSpec
    keys: Mapping[int, Key]
    """By their place among all the keys that have signed, from 1."""
    signed: int
    """About how many distinct queries were signed, under all keys together."""
    signing_keys: int
    needed: Mapping[str, int]
    """By statistic, the queries from which simulated copies were traced. Empty if not measured."""
    share: float = 1.0
    """Its share of each key's part of alpha, where the key has signed with two specs."""

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        return self.spec.probes

    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> SignatureResult:
        kind, texts = KIND_NAMED[self.spec.answers], list(self.probes.values())
        given = self._parsed(kind, replies, "the signature's", progress)
        assert kind.signing is not None
        graded = kind.signing.shows_scores(given.values())
        keys = list(self.keys.values())
        budget = AlphaBudget(second_statistic=graded and labels_only)
        bare = labels_only or not (graded or kind.fixed_classes)
        parsed = {n: kind.signing.summary(reply, texts[n], bare) for n, reply in given.items()}
        read = with_few_labels(parsed) if kind.fixed_classes else parsed
        log_p, z = self.spec.log_p_values(read, keys, bare)
        log_p = log_p - [budget.signature(place) for place in self.keys] - math.log(self.share)
        best, statistic = int(log_p.argmin()), "scores" if graded and not labels_only else "labels"
        # Replies that hardly vary show nothing, whatever the suspect has learnt.
        kinds = Counter(_likeness(r, labels_only and kind.fixed_classes) for r in parsed.values())
        varied = len(parsed) - max(kinds.values(), default=0) >= 0.1 * len(self.probes)
        needed = self.needed.get(statistic)
        # A copy's queries may span the keys, and each key's signature is tested alone.
        signed_by_a_key = self.signed // self.signing_keys
        usable = varied and 2 * len(parsed) >= len(self.probes)
        return SignatureResult(
            p_value=max(SMALLEST_P, math.exp(min(0.0, log_p[best]))),
            z=float(z[best]),
            key_id=keys[best].id,
            statistic=statistic,
            probes=len(parsed),
            signed=self.signed,
            enough_data=usable and needed is not None and signed_by_a_key >= needed,
            scheme=self.spec.name,
            queries_needed=needed,
        )


def _likeness(reply: Any, label_only: bool) -> object:
    if not isinstance(reply, Mapping):
        return reply.tobytes()
    return top(reply) if label_only else frozenset(reply.items())


def _accuracies(reading: Reading, marked: bool) -> Accuracies | None:
    rows = [index for index, record in enumerate(reading.records) if record.marked == marked]
    if not rows:
        return None
    return Accuracies(
        *(Rate.of([hits[i] for i in rows]) for hits in (reading.on_wrong, reading.on_truth))
    )
