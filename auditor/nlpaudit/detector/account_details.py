"""All that there is to judge one account by."""

import shlex
from collections.abc import Sequence

from nlpaudit.detector import files
from nlpaudit.detector.accounts import moment, read_seen, read_states
from nlpaudit.detector.holdings import best_within_reach
from nlpaudit.detector.result import AccountReport, Sign, WatchedAccount
from nlpaudit.detector.samples import SAMPLES, unexpired
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import KnownCopy
from nlpaudit_detectors.watching import GROUP, REASONS, SECONDS_IN_HOUR, TESTS, TOPICS, Profile

_MEANINGS = dict(
    zip(
        TESTS,
        ("unlike your traffic", "on yet another topic", "near the boundary", "small edits"),
        strict=True,
    )
)


def show(workspace: Workspace, name: str) -> AccountReport:
    seen, policy = read_seen(workspace), files.read_detector_policy(workspace)
    if name not in seen.alerts and name not in seen.restrictions:
        raise InputError(
            f"The detector has no record of {name!r}. `audit detector status` lists accounts."
        )
    account, profile = seen.account(name), seen.profiles.get(name, Profile())
    rate, sent = files.read_detector(workspace).calibration["expected"], max(1, account.queries)
    limit = policy.sensitivity.tolerance
    signs = [Sign("nonsense", "nonsense", account.nonsense / sent, rate, limit, account.alert_at)]
    if norms := seen.norms:
        signs += [
            Sign(
                n,
                _MEANINGS[n],
                own.share,
                norms.usual[n],
                norms.tolerances[n],
                own.fired_at or None,
            )
            for n, own in zip(TESTS, profile.tests, strict=True)
        ]
    samples = unexpired(read_states(workspace, SAMPLES).get(name, ()))
    return AccountReport(
        headline=_headline(account),
        account=account,
        signs=signs,
        topics=profile.topics.bit_count(),
        timeline=[
            {
                "hour": moment(SECONDS_IN_HOUR * hour.number),
                "queries": hour.queries,
                "unlike": hour.unlike,
            }
            for hour in profile.hours
        ],
        copy=_copy(account, seen.working),
        samples=[{"time": moment(sample.time), "text": sample.text} for sample in samples],
        next_steps=_next_steps(account, bool(policy.samples)),
    )


def _headline(account: WatchedAccount) -> str:
    name, reasons = repr(account.account), "; ".join(REASONS[reason] for reason in account.watch)
    if account.alert_at:
        text = f"{name} is under alert: {account.nonsense:,} of its queries are nonsense."
        return text + f" Also, {reasons}." * bool(reasons)
    return f"{name} is on watch: {reasons}." if reasons else f"Nothing stands out about {name}."


def _copy(account: WatchedAccount, working: Sequence[KnownCopy]) -> str:
    sent = f"It has sent {account.queries:,} distinct queries."
    if not working:
        return f"{sent} Run `audit scan` to learn what copy so many can buy."
    best = best_within_reach(account.queries, account.nonsense, working)
    if best is None:
        return f"{sent} No simulated thief made a working copy from so few."
    return (
        f"{sent} A simulated thief reached {best.quality} with {best.queries:,}. Any customer who "
        "has sent as many could do the same."
    )


def _next_steps(account: WatchedAccount, sampling: bool) -> list[str]:
    name = shlex.quote(account.account)
    if account.restriction:
        return [f"It is {account.restriction}. `audit detector clear {name}` lifts that."]
    if not account.is_suspect:
        return []
    steps = ["Ask the customer what the traffic is for. None of this is proof."]
    if not (account.alert_at or {TOPICS, GROUP} & set(account.watch)):
        steps[0] += " An honest customer from a new domain looks the same."
    if not sampling:
        steps.append("To see its next queries: `audit detector set --samples 20`.")
    whom = "--group" if GROUP in account.watch else name
    return [
        *steps,
        f"If it is honest: `audit detector accept {name}`.",
        f"If you doubt it: `audit detector throttle {whom} --rate 10`, or `audit detector block "
        f"{whom}`.",
        "Keep the evidence: `audit watermark commit`, and publish the digest.",
    ]
