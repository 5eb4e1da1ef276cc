"""This is the detector's part of the live guard.

It scores each call's queries, has `judge` decide on the account, and announces what is new. It
follows the workspace's files, and shares the accounts' states with other processes.
"""

import logging
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nlpaudit.call import Call, places_in_turn
from nlpaudit.detector import files
from nlpaudit.detector.alerts import LiveAlerts
from nlpaudit.detector.judge import Judge, Judgement, ScreenedQuery, screened_queries
from nlpaudit.detector.samples import SAMPLE_CHARACTERS, SAMPLES, Sample
from nlpaudit.detector.watcher import EVERYONE, NEWCOMERS, POOLS, PROFILES, Watcher, WatchResult
from nlpaudit.detector.webhook import Webhook
from nlpaudit.scanning.result import queries_to_copy
from nlpaudit.storage.files import PREVIOUS
from nlpaudit.storage.shared_state import SharedState
from nlpaudit.tasks.heads import kind_of
from nlpaudit_detectors import words
from nlpaudit_detectors.detector import Detector, Rows, Screening
from nlpaudit_detectors.watching import GROUP, REASONS

_POOL_EVENTS = {
    NEWCOMERS: ("group", "Many new accounts send queries that are unlike your traffic."),
    EVERYONE: ("drift", "Traffic has drifted: more is flagged than was calibrated for."),
}
_COUNTER_OF_EVENT = {"alert": "alerts", "watch": "watches", "group": "group", "drift": "drift"}
_RECENT_ALERT_SECONDS = 60
"""An older alert that another process raised is logged, but pages nobody a second time."""

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class Finding:
    """This is what the detector made of one call."""

    screening: Screening
    under_alert: bool
    watch: list[str]
    """These are the reasons why the account is on watch, if it is."""
    action: str
    affected: list[int]
    """These are the places in the call that the action falls on."""
    policy: files.DetectorPolicy
    nonsense_places: frozenset[int]
    """These places hold a known thief's nonsense. Only there may the signature change a label."""


class Screen:
    """A screen runs a workspace's detector on live calls, from any number of threads."""

    def __init__(
        self,
        state: SharedState,
        model: str | None,
        on_flag: str | None,
        webhook: Webhook | None,
    ) -> None:
        workspace = state.workspace
        self._events = state.events
        self._model = model
        self._webhook = webhook
        self._files = state.follow(
            [files.DETECTOR, files.DETECTOR_POLICY],
            lambda: (files.read_detector(workspace, model), files.read_detector_policy(workspace)),
            lambda reason: self._unscreened(reason, 0),
            optional=[PREVIOUS + files.DETECTOR],
        )
        self._copy_queries = state.follow(
            ["reports/scan.json", "reports/copies.json"],
            lambda: queries_to_copy(workspace),
            log.debug,
        )
        loaded = self._files.current()
        self._on_flag = on_flag
        self._revision_at_start = loaded[1].revision if loaded else 0
        self._announced_alerts: deque[tuple[str, int]] = deque(maxlen=1000)

        self._alerts = LiveAlerts(state)
        self._samples = state.table(SAMPLES)
        watcher = Watcher(state.table(PROFILES), state.table(POOLS))
        self._judge = Judge(self._alerts, watcher, self._alerts.sync, self._alerts.has_fleet_alert)

    def action(self) -> str | None:
        """Return what is done about flags, or None if no detector is at work."""
        loaded = self._files.current()
        if loaded is None:
            return None
        stored, policy = loaded
        if stored.model != self._model and not stored.without_model:
            return None
        # The guard's own choice holds until the owner next sets the action.
        if self._on_flag and policy.revision == self._revision_at_start:
            return self._on_flag
        return policy.on_flag

    def is_faulty(self) -> bool:
        """Say whether the detector or its policy is lost, or no longer reads."""
        self._files.current()
        return self._files.faulty

    def knows(self, account: str) -> bool:
        """Say whether all that a call needs of the account is in memory."""
        loaded = self._files.current()
        if loaded is None:
            return False
        _, policy = loaded
        return not policy.samples and self._alerts.knows(account)

    def examine(self, calls: Sequence[Call], text_only: bool) -> list[Finding | None]:
        """Screen some calls, and count each toward its account. One that is not screened has None.

        All the queries that one detector reads are scored at once. Each call is then judged alone.
        """
        findings: list[Finding | None] = [None] * len(calls)
        loaded = self._files.current()
        if loaded is None:
            if self._files.faulty:
                self._events.count("unscreened", sum(len(call.queries) for call in calls))
            return findings
        stored, policy = loaded
        readable: dict[int, tuple[Detector, Rows]] = {}
        for number, call in enumerate(calls):
            if call.answers and call.account not in policy.allowed:
                has_only_text = text_only or (call.by_words and call.features is None)
                if detector_and_rows := self._detector_and_rows(stored, call, has_only_text):
                    readable[number] = detector_and_rows

        now = int(time.time())
        while readable:
            detector, _ = next(iter(readable.values()))
            numbers = [number for number, (reader, _) in readable.items() if reader is detector]
            rows = Rows.joined([readable.pop(number)[1] for number in numbers])
            screening = detector.screen(rows)
            digests = [digest for number in numbers for digest in calls[number].digests]
            top_scores = [answer.score for number in numbers for answer in calls[number].answers]
            queries = screened_queries(
                rows, screening, digests, top_scores, stored.norms, policy, now
            )
            ranges = places_in_turn(len(calls[number].answers) for number in numbers)
            for number, places in zip(numbers, ranges, strict=True):
                part = slice(places.start, places.stop)
                findings[number] = self._judged(
                    calls[number], screening[part], queries[part], stored, policy
                )
        return findings

    def _judged(
        self,
        call: Call,
        screening: Screening,
        queries: Sequence[ScreenedQuery],
        stored: files.StoredDetector,
        policy: files.DetectorPolicy,
    ) -> Finding:
        """Count one call's scored queries toward its account, and announce what is new."""
        now = queries[0].observation.time
        copy_queries = self._copy_queries.current()
        judgement = self._judge.judge(call.account, queries, stored, policy, copy_queries)

        self._announce_alert(call.account, judgement)
        self._announce_watch(call.account, judgement.watch, now)
        self._keep_samples(call, judgement, now)
        self._events.count("screened", len(queries))
        self._events.count("flagged", screening.flagged.tolist().count(True))

        nonsense_places: frozenset[int] = frozenset()
        if judgement.is_known_thief:
            nonsense_places = frozenset(np.flatnonzero(screening.garbled_prose).tolist())
        return Finding(
            screening=screening,
            under_alert=judgement.under_alert,
            watch=judgement.watch.reasons,
            action=self.action() or "log",
            affected=judgement.affected_places(policy.scope),
            policy=policy,
            nonsense_places=nonsense_places,
        )

    def _detector_and_rows(
        self, stored: files.StoredDetector, call: Call, text_only: bool
    ) -> tuple[Detector, Rows] | None:
        """Choose the strongest detector that can read the call, and make its rows.

        This never raises, as a server that ran before there was a detector must go on running.
        """
        query_words = [words.read(query.texts) for query in call.queries]
        detector = stored.detector
        fix = f"Give Guard() the detector's own model={stored.model!r}."
        if not detector.width or (stored.model == self._model and not text_only):
            try:
                per_token = kind_of(call.answers[0]).per_token
                return detector, detector.rows(query_words, call.logits, call.features, per_token)
            except (TypeError, ValueError, IndexError, RuntimeError):
                fix = "Give protect() each query's logits and features."
        if stored.by_text is None:
            if text_only:
                fix = "Run `audit train-detector` again."
            self._unscreened(fix, len(query_words))
            return None
        if not text_only:
            message = f"The detector is going by words alone, which is weaker. {fix}"
            self._events.alert("weakly_screened", message, len(query_words))
        return stored.by_text, stored.by_text.rows(query_words, None, None, per_token=False)

    def _keep_samples(self, call: Call, judgement: Judgement, now: int) -> None:
        """Keep the text of the call's new unfamiliar queries, if the owner has asked for that."""
        policy = judgement.policy
        if not policy.samples or call.account in policy.accepted:
            return
        events = []
        for place in judgement.new_places:
            sighting = judgement.queries[place].sighting
            if sighting and sighting.unlike:
                text = " | ".join(call.queries[place].texts)
                events.append((Sample(now, text[:SAMPLE_CHARACTERS]), policy.samples))
        if events:
            self._samples.update(call.account, lambda _: events)

    def _announce_alert(self, account: str, judgement: Judgement) -> None:
        """Announce the account's alert, unless this process has done so already."""
        alert = judgement.alert
        if not alert.alert_at or (account, alert.alert_time) in self._announced_alerts:
            return
        self._announced_alerts.append((account, alert.alert_time))
        text = (
            f"The account {account!r} is under alert: {alert.nonsense} of its {alert.queries} "
            "distinct queries are nonsense."
        )
        is_recent = abs(time.time() - alert.alert_time) < _RECENT_ALERT_SECONDS
        page = judgement.raised_alert or is_recent
        self._announce("alert", text, page=page, account=account, since=alert.alert_time)

    def _announce_watch(self, account: str, watch: WatchResult, now: int) -> None:
        # A group is announced once, by its pool, and not for each of its members.
        reasons = [reason for reason in watch.new_reasons if reason != GROUP]
        if reasons:
            why = "; ".join(REASONS[reason] for reason in reasons)
            text = f"The account {account!r} is on watch: {why}."
            self._announce("watch", text, account=account, reasons=reasons, since=now)
        for pool in watch.new_pools:
            event, text = _POOL_EVENTS[pool]
            self._announce(event, text, since=now)

    def _announce(self, event: str, text: str, page: bool = True, **fields: object) -> None:
        """Count and log an event. With `page`, send it to the webhook too."""
        self._events.count(_COUNTER_OF_EVENT[event])
        log.warning("%s", text, extra={"fields": {"event": event, **fields}})
        if page and self._webhook:
            command = "show" if "account" in fields else "status"
            text += f" See `audit detector {command}`."
            self._webhook.send({"event": event, "text": text, **fields})

    def _unscreened(self, reason: str, count: int) -> None:
        self._events.alert("unscreened", f"Queries are passing unscreened. {reason}", count)
