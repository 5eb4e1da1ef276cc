"""This module judges an account by its queries, and decides which of them an action falls on.

The live guard and `audit detect` both decide here, so a replay follows the guard's rules. Nothing
here reads a file or a clock, or tells anyone: the caller brings the time and the accounts' states.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nlpaudit.detector.files import DetectorPolicy, StoredDetector
from nlpaudit.detector.watcher import States, Watcher, WatchResult
from nlpaudit.settings import ANONYMOUS
from nlpaudit.storage.account_states import Kind
from nlpaudit_detectors.detector import Rows, Screening
from nlpaudit_detectors.monitor import TOKEN_BYTES, AlertState, Observation, Sensitivity
from nlpaudit_detectors.watching import Norms, Sighting, sightings

AlertEvent = tuple[Observation, Sensitivity]

_THIEFS_NONSENSE = 0.4
"""An account under alert counts as a known thief only while this share of its queries is nonsense.

An alert stays for good, but a customer who once sent a burst of nonsense should not pay for good.
The value is a judgement. A lower one reaches thieves who dilute, and more such customers.
"""


def _alert_state_after(state: AlertState, events: Iterable[AlertEvent]) -> AlertState:
    for observation, sensitivity in events:
        state = state.after(observation, sensitivity)
    return state


# Every release has stored these states under the name "watch".
ALERTS = Kind(
    "watch",
    AlertState.from_bytes,
    AlertState.to_bytes,
    _alert_state_after,
    stays=lambda state: bool(state.alert_at),
)


class ScreenedQuery(NamedTuple):
    """This is all that an account's tests need of one query."""

    observation: Observation
    sighting: Sighting | None
    """This is None if the detector has no norms, and so puts nobody on watch."""


def screened_queries(
    rows: Rows,
    screening: Screening,
    digests: Sequence[bytes],
    top_scores: Sequence[float],
    norms: Norms | None,
    policy: DetectorPolicy,
    now: int,
) -> list[ScreenedQuery]:
    """Gather what the detector and the model made of each query. `digests` name the queries."""
    flagged = screening.flagged.tolist()
    nonsense = screening.nonsense.tolist()
    query_sightings: Sequence[Sighting | None] = [None] * len(rows)
    if norms:
        sketch_seed = int.from_bytes(policy.key.tag(b"sketches")[:8])
        query_sightings = sightings(norms, rows, flagged, top_scores, sketch_seed, now)

    queries = []
    for place, digest in enumerate(digests):
        token = policy.key.tag(digest)[:TOKEN_BYTES]
        observation = Observation(token, flagged[place], nonsense[place], now)
        queries.append(ScreenedQuery(observation, query_sightings[place]))
    return queries


@dataclass(frozen=True)
class Judgement:
    """This is where an account stands once the queries of one call are counted."""

    account: str | None
    policy: DetectorPolicy
    queries: Sequence[ScreenedQuery]
    new_places: Sequence[int] = ()
    """These are the places of the queries that the account had not sent lately."""
    alert: AlertState = field(default_factory=AlertState)
    raised_alert: bool = False
    """This says whether the call took this process's own copy of the test over its limit."""
    watch: WatchResult = field(default_factory=WatchResult)
    has_fleet_alert: bool = False
    """This says whether any model of the workspace's fleet has raised an alert on the account."""

    @property
    def under_alert(self) -> bool:
        return bool(self.alert.alert_at) or self.has_fleet_alert

    @property
    def is_known_thief(self) -> bool:
        """Say whether the account is one customer, is under alert, and still sends nonsense.

        Only this model's own alert counts, as the signature may change a known thief's labels.
        """
        if not self.alert.alert_at or self.account == ANONYMOUS:
            return False
        return self.alert.nonsense >= _THIEFS_NONSENSE * self.alert.queries

    def affected_places(self, scope: str) -> list[int]:
        """List the places of the queries on which an action with this scope falls.

        A flag alone is never enough, as honest text of a new kind is often flagged.
        """
        if self.account in self.policy.allowed:
            return []
        if scope in ("account", "both") and self._is_suspect():
            return list(range(len(self.queries)))
        if scope in ("query", "both"):
            return [place for place, query in enumerate(self.queries) if query.observation.nonsense]
        return []

    def _is_suspect(self) -> bool:
        # All callers without a key share this account, and must not pay for one of them.
        if self.account == ANONYMOUS:
            return False
        return self.under_alert or (self.policy.act_on_watch and bool(self.watch.reasons))


@dataclass(frozen=True)
class Judge:
    """A judge counts each call toward its account's alert and watch."""

    alerts: States[AlertState, AlertEvent]
    watcher: Watcher
    sync_alert: Callable[[str], None] = lambda account: None
    """This merges an account's alert state with that of other processes, if there are any."""
    has_fleet_alert: Callable[[str], bool] = lambda account: False

    def judge(
        self,
        account: str | None,
        queries: Sequence[ScreenedQuery],
        stored: StoredDetector,
        policy: DetectorPolicy,
        copy_queries: int | None,
    ) -> Judgement:
        """Count one call's queries. The account is None for a row of a log that names none.

        `copy_queries` is how many queries a simulated thief needed for a copy, if that is known.
        """
        if account is None or account in policy.allowed:
            return Judgement(account, policy, queries)

        observations = [query.observation for query in queries]
        events = [(observation, policy.sensitivity) for observation in observations]
        before, after = self.alerts.update(account, lambda _: events)
        raised_alert = bool(after.alert_at) and not before.alert_at
        if raised_alert:
            # The shared state is the one test. Each replica's copy would be another try at it.
            self.sync_alert(account)
            _, after = self.alerts.update(account, lambda _: ())

        new_places = before.new_places(observations)
        watch = WatchResult()
        if stored.norms and account not in policy.accepted:
            new_queries = [queries[place] for place in new_places]
            new_sightings = [query.sighting for query in new_queries if query.sighting]
            flagged = [query.observation.flagged for query in new_queries]
            watch = self.watcher.observe(
                account, new_sightings, flagged, stored, policy, copy_queries
            )
        has_fleet_alert = self.has_fleet_alert(account)
        return Judgement(
            account, policy, queries, new_places, after, raised_alert, watch, has_fleet_alert
        )
