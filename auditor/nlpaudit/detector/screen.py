"""The detector's part of the guard: flags queries, tests accounts, and says what to act on."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpaudit.call import Call
from nlpaudit.detector import files, watcher
from nlpaudit.detector.webhook import Webhook
from nlpaudit.events import EventCounter
from nlpaudit.scanning.result import queries_to_copy
from nlpaudit.settings import ANONYMOUS
from nlpaudit.storage.account_states import PATIENCE_SECONDS, AccountStates, Kind, open_states
from nlpaudit.storage.files import PREVIOUS
from nlpaudit.storage.live_file import LiveFile
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.heads import kind_of
from nlpaudit_detectors import watching, words
from nlpaudit_detectors.detector import Detector, Rows, Screening
from nlpaudit_detectors.monitor import TOKEN_BYTES, AlertTest, Observation, Sensitivity, falls_on

ALERT_TESTS = "watch"
"""The name under which they are stored."""
_THIEFS_NONSENSE = 0.4
"""An alert stays for good. It counts for the signature while this share of queries is nonsense."""
POOL_EVENTS = {
    watcher.NEWCOMERS: ("group", "Many new accounts send queries that are unlike your traffic."),
    watcher.EVERYONE: ("drift", "Traffic has drifted: more is flagged than was calibrated for."),
}

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class Finding:
    screening: Screening
    under_alert: bool
    watch: list[str]
    """Why the account is on watch, if it is."""
    action: str
    affected: list[int]
    """The places in the call that the action falls on."""
    policy: files.DetectorPolicy
    stolen: frozenset[int]
    """The places of a known thief's nonsense. Only there may the signature change a label."""


def observations(
    digests: Sequence[bytes], screening: Screening, policy: files.DetectorPolicy, now: int
) -> list[Observation]:
    flags = zip(screening.flagged, screening.nonsense, strict=True)
    return [
        Observation(policy.key.tag(digest)[:TOKEN_BYTES], bool(flagged), bool(nonsense), now)
        for digest, (flagged, nonsense) in zip(digests, flags, strict=True)
    ]


def unseen(seen: Sequence[Observation], before: AlertTest) -> list[int]:
    """The places of the queries that the account has not sent lately."""
    return [*{o.token: n for n, o in enumerate(seen) if o.token not in before.recent}.values()]


def sketch_seed(policy: files.DetectorPolicy) -> int:
    return int.from_bytes(policy.key.tag(b"sketches")[:8])


class Screen:
    def __init__(
        self,
        workspace: Workspace,
        events: EventCounter,
        model: str | None,
        on_flag: str | None,
        webhook: Webhook | None,
    ) -> None:
        self._events = events
        self._model = model
        self._webhook = webhook
        root = workspace.root
        self._files = LiveFile(
            [root / files.DETECTOR, root / files.DETECTOR_POLICY],
            lambda: (files.read_detector(workspace, model), files.read_detector_policy(workspace)),
            lambda reason: self._unscreened(reason, 0),
            [root / (PREVIOUS + files.DETECTOR)],
        )
        self._scan = LiveFile(
            [root / "reports/scan.json", root / "reports/copies.json"],
            lambda: queries_to_copy(workspace),
            log.debug,
        )
        known = self._files.current()
        self._on_flag, self._revision = on_flag, known[1].revision if known else 0
        self._sensitivity = Sensitivity()
        self._announced: deque[tuple[str, int]] = deque(maxlen=1000)

        def states(kind: Kind[Any, Any]) -> AccountStates[Any, Any]:
            database = open_states(workspace, PATIENCE_SECONDS)
            return AccountStates(database, kind, lambda message: events.alert("unshared", message))

        coding = AlertTest.from_bytes, AlertTest.to_bytes
        alerts = Kind(ALERT_TESTS, *coding, self._advance, stays=lambda test: bool(test.alert_at))
        self._states = [states(alerts), states(watcher.SAMPLES)]
        self._states += [states(watcher.PROFILES), states(watcher.POOLS)]
        self._alerts, self._samples, profiles, pools = self._states
        self._watcher = watcher.Watcher(profiles, pools)

    def action(self) -> str | None:
        """What is done about flags, or None if no detector is at work."""
        known = self._files.current()
        if known is None or not (known[0].model == self._model or known[0].without_model):
            return None
        policy = known[1]
        return (policy.revision == self._revision and self._on_flag) or policy.on_flag

    def is_faulty(self) -> bool:
        self._files.current()
        return self._files.faulty

    def knows(self, account: str) -> bool:
        """Whether all that a call needs of the account is in memory."""
        known = self._files.current()
        return known is not None and not known[1].samples and self._alerts.knows(account)

    def examine(self, call: Call, logits: Any, features: Any, text_only: bool) -> Finding | None:
        known = self._files.current()
        if known is None and self._files.faulty:
            self._events.count("unscreened", len(call.queries))
        if known is None or not call.answers or call.account in known[1].allowed:
            return None
        stored, policy = known
        if not (read := self._read(stored, call, logits, features, text_only)):
            return None
        detector, rows = read
        screening, self._sensitivity = detector.screen(rows), policy.sensitivity
        seen = observations(call.digests, screening, policy, int(time.time()))
        new, test = self._test(call.account, seen)
        under_alert = bool(test.alert_at)
        watch = self._watch(call, rows, seen, new, stored, policy)
        self._events.count("screened", len(rows))
        self._events.count("flagged", int(screening.flagged.sum()))
        flags, shared = enumerate(screening.nonsense.tolist()), call.account == ANONYMOUS
        suspect = under_alert or (policy.act_on_watch and bool(watch))
        is_thief = under_alert and not shared and test.nonsense >= _THIEFS_NONSENSE * test.queries
        return Finding(
            screening,
            under_alert,
            watch,
            self.action() or "log",
            [i for i, flag in flags if falls_on(policy.scope, flag, suspect, shared)],
            policy,
            frozenset(np.flatnonzero(screening.garbled_prose).tolist() if is_thief else ()),
        )

    def close(self) -> None:
        for states in self._states:
            states.close()

    def _read(
        self, stored: files.StoredDetector, call: Call, logits: Any, features: Any, text_only: bool
    ) -> tuple[Detector, Rows] | None:
        """Never raises: a server that ran before there was a detector must go on running."""
        read, detector = [words.read(query.texts) for query in call.queries], stored.detector
        fix = f"Give Guard() the detector's own model={stored.model!r}."
        if not detector.width or (stored.model == self._model and not text_only):
            try:
                return detector, detector.rows(
                    read, logits, features, kind_of(call.answers[0]).per_token
                )
            except (TypeError, ValueError, IndexError, RuntimeError):
                fix = "Give protect() each query's logits and features."
        if stored.by_text is None:
            self._unscreened("Run `audit train-detector` again." if text_only else fix, len(read))
            return None
        if not text_only:
            message = f"The detector is going by words alone, which is weaker. {fix}"
            self._events.alert("weakly_screened", message, len(read))
        return stored.by_text, stored.by_text.rows(read, None, None, False)

    def _test(self, account: str, seen: Sequence[Observation]) -> tuple[list[int], AlertTest]:
        before, after = self._alerts.update(account, lambda _: seen)
        raised = after.alert_at and not before.alert_at
        if raised:
            # The stored state is the one test. Each replica's copy would be another try at it.
            self._alerts.sync(account)
            _, after = self._alerts.update(account, lambda _: ())
        if after.alert_at and (account, after.alert_time) not in self._announced:
            self._announced.append((account, after.alert_time))
            text = (
                f"The account {account!r} is under alert: {after.nonsense} of its {after.queries} "
                "distinct queries are nonsense."
            )
            # A restart logs a standing alert again, and must not page anyone again.
            recent = bool(raised) or abs(time.time() - after.alert_time) < 60
            self._announce("alert", text, recent, account=account, since=after.alert_time)
        return unseen(seen, before), after

    def _watch(
        self,
        call: Call,
        rows: Rows,
        seen: Sequence[Observation],
        new: Sequence[int],
        stored: files.StoredDetector,
        policy: files.DetectorPolicy,
    ) -> list[str]:
        if stored.norms is None or call.account in policy.accepted:
            return []
        now, flagged = seen[0].time, [own.flagged for own in seen]
        tops = [answer.score for answer in call.answers]
        found = watching.sightings(stored.norms, rows, flagged, tops, sketch_seed(policy), now)
        news = [found[n] for n in new], [flagged[n] for n in new]
        watched = self._watcher.see(call.account, *news, stored, policy, self._scan.current())
        texts = (
            " | ".join(call.queries[n].texts) for n in new if policy.samples and found[n].unlike
        )
        if samples := [watcher.Sample(now, text[: watcher.SAMPLE_CHARACTERS]) for text in texts]:
            self._samples.update(call.account, lambda _: [(s, policy.samples) for s in samples])
        self._samples.keep_up()
        # A group is announced once, and not for each of its members.
        if reasons := [reason for reason in watched.new_reasons if reason != watching.GROUP]:
            why = "; ".join(watching.REASONS[reason] for reason in reasons)
            text = f"The account {call.account!r} is on watch: {why}."
            self._announce("watch", text, True, account=call.account, reasons=reasons, since=now)
        for pool in watched.new_pools:
            self._announce(*POOL_EVENTS[pool], True, since=now)
        return watched.reasons

    def _announce(self, event: str, text: str, page: bool, **fields: object) -> None:
        self._events.count({"alert": "alerts", "watch": "watches"}.get(event, event))
        log.warning("%s", text, extra={"fields": {"event": event, **fields}})
        if page and self._webhook:
            command = "show" if "account" in fields else "status"
            text += f" See `audit detector {command}`."
            self._webhook.send({"event": event, "text": text, **fields})

    def _advance(self, test: AlertTest, seen: Iterable[Observation]) -> AlertTest:
        return test.after(seen, self._sensitivity)

    def _unscreened(self, reason: str, count: int) -> None:
        self._events.alert("unscreened", f"Queries are passing unscreened. {reason}", count)
