"""`audit detector show` gathers all that an owner has to judge one account by."""

import shlex
from collections.abc import Sequence

from nlpaudit.detector import files
from nlpaudit.detector.accounts import Seen, moment, read_seen, read_states
from nlpaudit.detector.holdings import best_within_reach
from nlpaudit.detector.result import AccountReport, Sign, WatchedAccount
from nlpaudit.detector.samples import SAMPLES, unexpired
from nlpaudit.errors import InputError
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.copies import KnownCopy
from nlpaudit_detectors.watching import GROUP, REASONS, SECONDS_IN_HOUR, TESTS, TOPICS, Profile

_MEANING_OF_TEST = dict(
    zip(
        TESTS,
        ("unlike your traffic", "on yet another topic", "near the boundary", "small edits"),
        strict=True,
    )
)
"""Each phrase completes "Queries that are", which heads their column."""


def show(workspace: Workspace, name: str) -> AccountReport:
    """Report why one account stands out, what it has sent, and what to do about it."""
    seen = read_seen(workspace)
    policy = files.read_detector_policy(workspace)
    if name not in seen.names:
        raise InputError(
            f"The detector has no record of {name!r}. `audit detector status` lists accounts."
        )
    account = seen.account(name)
    profile = seen.profiles.get(name, Profile())
    nonsense_sign = Sign(
        name="nonsense",
        meaning="nonsense",
        share=account.nonsense / max(1, account.queries),
        typical=files.read_detector(workspace).calibration["expected"],
        tolerated=policy.sensitivity.tolerance,
        fired_at=account.alert_at,
    )
    timeline = [
        {
            "hour": moment(SECONDS_IN_HOUR * hour.number),
            "queries": hour.queries,
            "unlike": hour.unlike,
        }
        for hour in profile.hours
    ]
    samples = unexpired(read_states(workspace, SAMPLES).get(name, ()))
    return AccountReport(
        headline=_headline(account),
        account=account,
        signs=[nonsense_sign, *_watch_signs(seen, profile)],
        topics=profile.topics.bit_count(),
        timeline=timeline,
        copy=_copy_within_reach(account, seen.working),
        samples=[{"time": moment(sample.time), "text": sample.text} for sample in samples],
        next_steps=_next_steps(account, keeps_samples=bool(policy.samples)),
    )


def _watch_signs(seen: Seen, profile: Profile) -> list[Sign]:
    """Compare the account with the owner's traffic on each test that can put it on watch."""
    norms = seen.norms
    if not norms:
        return []
    return [
        Sign(
            name=name,
            meaning=_MEANING_OF_TEST[name],
            share=test.share,
            typical=norms.usual[name],
            tolerated=norms.tolerances[name],
            fired_at=test.fired_at or None,
        )
        for name, test in zip(TESTS, profile.tests, strict=True)
    ]


def _headline(account: WatchedAccount) -> str:
    name = repr(account.account)
    reasons = "; ".join(REASONS[reason] for reason in account.watch)
    if account.alert_at:
        text = f"{name} is under alert: {account.nonsense:,} of its queries are nonsense."
        if reasons:
            text += f" Also, {reasons}."
        return text
    if account.alerted_by:
        return (
            f"{name} is under alert for its queries to {', '.join(account.alerted_by)}. The "
            "figures here are of its queries to this model."
        )
    if reasons:
        return f"{name} is on watch: {reasons}."
    return f"Nothing stands out about {name}."


def _copy_within_reach(account: WatchedAccount, working: Sequence[KnownCopy]) -> str:
    """Say how good a copy the account could have made from the answers that it has had."""
    sent = f"It has sent {account.queries:,} distinct queries."
    if not working:
        return f"{sent} Run `audit scan` to learn how good a copy that many can buy."
    best = best_within_reach(account.queries, account.nonsense, working)
    if best is None:
        return f"{sent} No simulated thief made a working copy from so few."
    return (
        f"{sent} A simulated thief reached {best.quality} with {best.queries:,}. Any customer who "
        "has sent as many could do the same."
    )


def _next_steps(account: WatchedAccount, keeps_samples: bool) -> list[str]:
    name = shlex.quote(account.account)
    if account.restriction:
        return [f"It is {account.restriction}. `audit detector clear {name}` lifts that."]
    if not account.is_suspect:
        return []
    steps = ["Ask the customer what the traffic is for. None of this is proof."]
    has_strong_sign = account.under_alert or TOPICS in account.watch or GROUP in account.watch
    if not has_strong_sign:
        steps[0] += " An honest customer from a new domain looks the same."
    if not keeps_samples:
        steps.append("To see its next queries: `audit detector set --samples 20`.")
    target = "--group" if GROUP in account.watch else name
    return [
        *steps,
        f"If it is honest: `audit detector accept {name}`.",
        f"If you doubt it: `audit detector throttle {target} --rate 10`, or `audit detector block "
        f"{target}`.",
        "Keep the evidence: `audit watermark commit`, and publish the digest.",
    ]
