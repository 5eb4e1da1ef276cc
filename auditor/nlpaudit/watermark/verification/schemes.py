"""A scheme is a way to test a suspect: it says what to ask, and weighs the replies.

There are two. `Marks` tests whether the suspect repeats the wrong answers that went out more often
than those that were drawn for the controls and never sent. `Signature` tests whether its scores
lean in the way that a secret key moved the owner's.
"""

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
from nlpaudit_watermark.evidence.judgement import SMALLEST_P, AccountResult, judge
from nlpaudit_watermark.evidence.label_matching import top
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.evidence.signatures import SignatureSpec
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.power import ENOUGH_POWER, Effect, power

# These are judgements. They decide a caution, and whether a result that is no finding is "not
# found" or "too little data". None of them changes a p-value.
_FEW_REPLIES = 30
"""Up to this many replies may all be the same without a sign that the suspect is broken."""
_LEAST_ANSWERED_SHARE = 0.5
"""A signature's test has enough data only if this share of its probes got a usable reply."""
_LEAST_VARIED_SHARE = 0.1
"""The replies to this share of the probes must also differ from the commonest reply."""


@dataclass(frozen=True, kw_only=True)
class MarksResult:
    """This is the test of a suspect on the ledger's marks and controls."""

    p_value: float
    probes: int
    statistic: str
    enough_data: bool
    power: float
    records: Sequence[Record]
    """These are the records that got a usable reply."""
    marks: Accuracies | None
    controls: Accuracies | None
    accounts: list[Account]


class Scheme(ABC):
    """A scheme has probes to send, and a test of the replies to them."""

    @property
    @abstractmethod
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        """This maps each probe's id to its texts."""

    @cached_property
    def ids(self) -> list[str]:
        return list(self.probes)

    @property
    def asked(self) -> Sequence[int]:
        """These are the numbers of the probes that the test covers."""
        return range(len(self.ids))

    @abstractmethod
    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> MarksResult | SignatureResult:
        """Test the replies, which are by probe id.

        The p-value is corrected for the scheme's share of alpha, so the smallest of all the
        schemes' p-values can be compared with alpha.
        """

    def _parsed(
        self, kind: AnswerKind[Any], replies: Mapping[str, Any], whose: str, progress: Progress
    ) -> dict[int, Any]:
        """Return the usable replies by their probe's number, and caution about the others.

        `whose` describes the probes in that caution.
        """
        parsed = {}
        # Equal replies from a file are one object, which is parsed only once.
        parsed_by_identity: dict[int, Any] = {}
        asked = self.asked
        for number in asked:
            try:
                reply = replies[self.ids[number]]
                if id(reply) not in parsed_by_identity:
                    parsed_by_identity[id(reply)] = kind.parse_reply(reply)
                parsed[number] = parsed_by_identity[id(reply)]
            except (KeyError, ValueError, OverflowError, RecursionError):
                continue
        unusable = len(asked) - len(parsed)
        if unusable:
            progress.caution(f"{unusable:,} of {whose} probes have no usable reply.")
        return parsed


@dataclass(frozen=True)
class Marks(Scheme):
    """This scheme asks a suspect the queries that the ledger recorded as marks or controls."""

    records: Sequence[Record]
    """These are distinct, and oldest first."""
    budget: AlphaBudget
    accounts: Sequence[str]
    """If any are named, only these accounts are tested, and the ledger as a whole is not."""

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        return {name: record.texts for name, record in zip(self.ids, self.records, strict=True)}

    @cached_property
    def ids(self) -> list[str]:
        return [record.probe_id for record in self.records]

    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> MarksResult:
        latest_record = self.records[-1] if self.records else None
        kind = kind_of_record(latest_record)
        parsed = self._parsed(kind, replies, f"{len(self.records):,}", progress)
        records = [self.records[number] for number in parsed]
        assert kind.marking is not None
        reading = kind.marking.read(records, list(parsed.values()), labels_only)
        if len(records) > _FEW_REPLIES and reading.is_constant:
            progress.caution("The suspect gave every probe the same reply. Check that it works.")
        self._caution_if_weakened(progress)

        budget = replace(self.budget, second_statistic=reading.scores_set_aside)
        covers_all_accounts = not self.accounts
        judgement = judge(records, reading.leanings, budget, covers_all_accounts)
        accounts = [_account(result, alpha, budget) for result in judgement.accounts]
        accounts.sort(key=lambda account: (account.p_value, -account.marks))
        overall_power = self._power(accounts, len(records), alpha, budget)
        return MarksResult(
            p_value=judgement.p_value,
            probes=len(records),
            statistic=reading.statistic,
            enough_data=overall_power >= ENOUGH_POWER,
            power=overall_power,
            records=records,
            marks=_accuracies(reading, marked=True),
            controls=_accuracies(reading, marked=False),
            accounts=accounts,
        )

    def _caution_if_weakened(self, progress: Progress) -> None:
        if self.budget.erased and not self.accounts:
            progress.caution(
                f"{len(self.budget.erased):,} account(s) were erased, which weakens the test of "
                "all accounts together. Each account's own test is unchanged."
            )
        if self.budget.contested:
            progress.caution(
                f"{self.budget.contested:,} queries reached two replicas at about the same time. "
                "Each weakens the test fivefold, since their order is not known."
            )

    def _power(
        self, accounts: Sequence[Account], record_count: int, alpha: float, budget: AlphaBudget
    ) -> float:
        """Return the chance of finding a copy that memorises marks, by any of the tests made."""
        weakest_account = min((account.power for account in accounts), default=0.0)
        if not self.accounts:
            whole_ledger = power(record_count, Effect(), math.log(alpha) + budget.whole())
            return max(weakest_account, whole_ledger)
        if len(accounts) < len(set(self.accounts)):
            # One of the chosen accounts has no record with a usable reply.
            return 0.0
        return weakest_account


@dataclass(frozen=True)
class Signature(Scheme):
    """This scheme asks a suspect the probes of one spec, and tests them under each of its keys."""

    spec: SignatureSpec
    keys: Mapping[int, Key]
    """The keys are numbered by their test's place, from 1, which decides its share of alpha."""
    signed: int
    """This estimates how many distinct queries were signed, under all keys together."""
    signing_keys: int
    """This counts all the keys that have signed, even those that are not tested."""
    needed: Mapping[str, int]
    """This gives, for "scores" and "labels", the queries from which simulated copies were traced.

    It is empty if that was not measured.
    """
    share: float = 1.0
    """If the keys have signed with several specs, each gets this share of a key's part of alpha."""
    not_asked: frozenset[str] = frozenset()
    """An early look leaves out the probes with these ids, and has a smaller `share`."""

    @property
    def probes(self) -> Mapping[str, tuple[str, ...]]:
        return self.spec.probes

    @property
    def asked(self) -> Sequence[int]:
        return [number for number, name in enumerate(self.ids) if name not in self.not_asked]

    def test(
        self, replies: Mapping[str, Any], alpha: float, labels_only: bool, progress: Progress
    ) -> SignatureResult:
        kind = KIND_NAMED[self.spec.answers]
        texts = list(self.probes.values())
        parsed = self._parsed(kind, replies, "the signature's", progress)
        assert kind.signing is not None
        has_scores = kind.signing.shows_scores(parsed.values())
        statistic = "scores" if has_scores and not labels_only else "labels"
        ignores_scores = labels_only or not (has_scores or kind.fixed_classes)
        summaries = {
            number: kind.signing.summary(reply, texts[number], ignores_scores)
            for number, reply in parsed.items()
        }
        tested = with_few_labels(summaries) if kind.fixed_classes else summaries

        keys = list(self.keys.values())
        log_p, z = self.spec.log_p_values(tested, keys, ignores_scores)
        # An owner who sets the scores aside could have tried them too, so this gets less of alpha.
        budget = AlphaBudget(second_statistic=has_scores and labels_only)
        log_shares = [budget.signature(place) for place in self.keys]
        corrected_log_p = log_p - log_shares - math.log(self.share)
        best = int(corrected_log_p.argmin())

        needed = self.needed.get(statistic)
        # A copy's queries may span the keys, and each key's signature is tested alone.
        signed_by_a_key = self.signed // self.signing_keys
        has_signed_enough = needed is not None and signed_by_a_key >= needed
        is_informative = self._is_informative(summaries, labels_only and kind.fixed_classes)
        return SignatureResult(
            p_value=max(SMALLEST_P, math.exp(min(0.0, corrected_log_p[best]))),
            z=float(z[best]),
            key_id=keys[best].id,
            statistic=statistic,
            probes=len(summaries),
            signed=self.signed,
            enough_data=is_informative and has_signed_enough,
            scheme=self.spec.name,
            queries_needed=needed,
        )

    def _is_informative(self, summaries: Mapping[int, Any], label_only: bool) -> bool:
        """Say whether enough probes got a reply, and the replies vary enough.

        Replies that hardly vary show nothing, whatever the suspect has learnt.
        """
        counts = Counter(_hashable(summary, label_only) for summary in summaries.values())
        unlike_commonest = len(summaries) - max(counts.values(), default=0)
        probe_count = len(self.asked)
        is_varied = unlike_commonest >= _LEAST_VARIED_SHARE * probe_count
        return is_varied and len(summaries) >= _LEAST_ANSWERED_SHARE * probe_count


def _hashable(summary: Any, label_only: bool) -> object:
    """Turn a reply's scores or vector into a value by which equal replies can be counted."""
    if not isinstance(summary, Mapping):
        return summary.tobytes()
    if label_only:
        return top(summary)
    return frozenset(summary.items())


def _account(result: AccountResult, alpha: float, budget: AlphaBudget) -> Account:
    """Add to an account's p-values the power of its test, and whether the verdict names it."""
    level = math.log(alpha) + budget.account(result.account)
    return Account(
        **vars(result),
        power=power(result.marks + result.controls, Effect(), level),
        named=max(result.p_value, result.exclusive_p_value) < alpha,
    )


def _accuracies(reading: Reading, marked: bool) -> Accuracies | None:
    """Return how often the suspect gives each answer, on the marks or else on the controls."""
    rows = [index for index, record in enumerate(reading.records) if record.marked == marked]
    if not rows:
        return None
    return Accuracies(
        watermark_label=Rate.of([reading.on_wrong[row] for row in rows]),
        victim_label=Rate.of([reading.on_truth[row] for row in rows]),
    )
