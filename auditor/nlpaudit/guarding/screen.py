"""The detector's part of the guard: flags queries, watches accounts, and says what to act on."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from nlpaudit.guarding.account_states import PATIENCE_SECONDS, AccountStates, Kind, open_states
from nlpaudit.guarding.call import Call
from nlpaudit.guarding.ledger_writer import LedgerWriter
from nlpaudit.guarding.live_file import LiveFile
from nlpaudit.settings import ANONYMOUS
from nlpaudit.storage import detector_files as files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import kind_of
from nlpaudit_detectors.detector import Scores, Screening
from nlpaudit_detectors.monitor import TOKEN_BYTES, Observation, Sensitivity, Watch, falls_on

WATCHES = "watch"

log = logging.getLogger("nlpaudit.guard")


@dataclass(frozen=True)
class Finding:
    screening: Screening
    under_alert: bool
    action: str
    affected: list[int]
    """The places in the call that the action falls on."""
    policy: files.DetectorPolicy
    suspicion: Scores
    """Each query's log odds above the threshold."""


def observations(
    digests: Sequence[bytes], screening: Screening, policy: files.DetectorPolicy, now: int
) -> list[Observation]:
    flags = zip(screening.flagged, screening.nonsense, strict=True)
    return [
        Observation(policy.key.tag(digest)[:TOKEN_BYTES], bool(flagged), bool(nonsense), now)
        for digest, (flagged, nonsense) in zip(digests, flags, strict=True)
    ]


def _is_under_alert(watch: Watch) -> bool:
    return bool(watch.alert_at)


class Screen:
    def __init__(
        self, workspace: Workspace, books: LedgerWriter, model: str | None, on_flag: str | None
    ) -> None:
        self._books, self._model = books, model
        self._files = LiveFile(
            [workspace.root / files.DETECTOR, workspace.root / files.DETECTOR_POLICY],
            lambda: (files.read_detector(workspace), files.read_detector_policy(workspace)),
            lambda reason: self._unscreened(reason, 0),
        )
        known = self._files.current()
        self._on_flag, self._revision = on_flag, known[1].revision if known else 0
        self._sensitivity = Sensitivity()
        self._announced: deque[tuple[str, int]] = deque(maxlen=1000)
        self._watches = AccountStates(
            open_states(workspace, PATIENCE_SECONDS),
            Kind(WATCHES, Watch.from_bytes, Watch.to_bytes, self._advance, stays=_is_under_alert),
            lambda message: books.alert("unshared", message),
        )

    def action(self) -> str | None:
        """What is done about flags, or None if no detector is at work."""
        known = self._files.current()
        if known is None or known[0].model != self._model:
            return None
        policy = known[1]
        return (policy.revision == self._revision and self._on_flag) or policy.on_flag

    def examine(self, call: Call, logits: Any, features: Any) -> Finding | None:
        known = self._files.current()
        if known is None and self._files.faulty:
            self._books.count("unscreened", len(call.queries))
        if known is None or not call.answers or call.account in known[1].allowed:
            return None
        stored, policy = known
        if stored.model != self._model:
            self._unscreened(
                f"Give Guard() the detector's own model={stored.model!r}.", len(call.queries)
            )
            return None
        per_token = kind_of(call.answers[0]).per_token
        try:
            vectors = stored.detector.vectors(len(call.answers), logits, features, per_token)
        except (TypeError, ValueError, IndexError, RuntimeError):
            # Not raised: a server that ran before there was a detector must go on running.
            self._unscreened("Give protect() each query's logits and features.", len(call.queries))
            return None
        screening, self._sensitivity = stored.detector.screen(vectors), policy.sensitivity
        seen = observations(call.digests, screening, policy, int(time.time()))
        under_alert = self._watch(call.account, seen)
        self._books.count("screened", len(vectors))
        self._books.count("flagged", int(screening.flagged.sum()))
        flags, shared = enumerate(screening.flagged.tolist()), call.account == ANONYMOUS
        affected = [i for i, flag in flags if falls_on(policy.scope, flag, under_alert, shared)]
        suspicion = screening.scores - stored.detector.membership.threshold
        return Finding(screening, under_alert, self.action() or "log", affected, policy, suspicion)

    def close(self) -> None:
        self._watches.close()

    def _watch(self, account: str, seen: Sequence[Observation]) -> bool:
        before, after = self._watches.update(account, lambda _: seen)
        if after.alert_at and not before.alert_at:
            # The stored state is the one test. Each replica's copy would be another try at it.
            self._watches.sync(account)
            _, after = self._watches.update(account, lambda _: ())
        if after.alert_at and (account, after.alert_time) not in self._announced:
            self._announced.append((account, after.alert_time))
            self._books.count("alerts", 1)
            log.warning(
                "The account %r is under alert: %d of its %d distinct queries are nonsense.",
                *(account, after.nonsense, after.queries),
                extra={"fields": {"event": "alert", "account": account}},
            )
        return bool(after.alert_at)

    def _advance(self, watch: Watch, seen: Iterable[Observation]) -> Watch:
        return watch.after(seen, self._sensitivity)

    def _unscreened(self, reason: str, count: int) -> None:
        self._books.alert("unscreened", f"Queries are passing unscreened. {reason}", count)
