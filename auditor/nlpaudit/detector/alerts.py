"""This module keeps each account's alert test, in a workspace of its own or in a fleet.

In a fleet, one stored state holds an account's tests on all the models. Each test counts only its
own model's queries, and so keeps its bound on false alerts. The account is under alert everywhere
once any of them has fired, and deleting the state releases it everywhere.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence

from nlpaudit.detector.judge import ALERTS, AlertEvent
from nlpaudit.storage.account_states import Kind
from nlpaudit.storage.shared_state import SharedState
from nlpaudit_detectors.monitor import AlertState

AlertsByModel = Mapping[str, AlertState]


def alerting_models(tests: AlertsByModel) -> list[str]:
    """List the models whose detectors have raised an alert on the account."""
    return sorted(model for model, test in tests.items() if test.alert_at)


def _decoded(stored: bytes) -> AlertsByModel:
    texts = dict(json.loads(stored or b"{}"))
    return {model: AlertState.from_bytes(b64decode(text)) for model, text in texts.items()}


def _encoded(tests: AlertsByModel) -> bytes:
    texts = {model: b64encode(test.to_bytes()).decode() for model, test in tests.items()}
    return json.dumps(texts).encode()


def _tests_after(tests: AlertsByModel, events: Iterable[tuple[str, AlertEvent]]) -> AlertsByModel:
    after = dict(tests)
    for model, event in events:
        after[model] = after.get(model, AlertState()).after(*event)
    return after


FLEET_ALERTS = Kind(
    name="alerts by model",
    decode=_decoded,
    encode=_encoded,
    apply=_tests_after,
    stays=lambda tests: bool(alerting_models(tests)),
)


class LiveAlerts:
    """This gives a running guard its own model's tests, wherever the workspace keeps them now."""

    def __init__(self, state: SharedState) -> None:
        self._state = state
        self._own_table = state.table(ALERTS)

    def knows(self, account: str) -> bool:
        """Say whether `update` will return without asking the database."""
        fleet = self._state.fleet()
        if fleet is None:
            return self._own_table.knows(account)
        return self._state.table(FLEET_ALERTS, fleet).knows(account)

    def update(
        self, account: str, choose: Callable[[AlertState], Sequence[AlertEvent]]
    ) -> tuple[AlertState, AlertState]:
        """Apply the events that `choose` makes of this model's test. Give it before and after."""
        fleet = self._state.fleet()
        if fleet is None:
            return self._own_table.update(account, choose)

        def own_test(tests: AlertsByModel) -> AlertState:
            return tests.get(fleet.model, AlertState())

        def named_events(tests: AlertsByModel) -> list[tuple[str, AlertEvent]]:
            return [(fleet.model, event) for event in choose(own_test(tests))]

        table = self._state.table(FLEET_ALERTS, fleet)
        table.refresh(account)
        before, after = table.update(account, named_events)
        return own_test(before), own_test(after)

    def sync(self, account: str | None = None) -> None:
        """Merge the account's state, or everyone's, with that of other processes."""
        fleet = self._state.fleet()
        if fleet is None:
            self._own_table.sync(account)
        else:
            self._state.table(FLEET_ALERTS, fleet).sync(account)

    def has_fleet_alert(self, account: str) -> bool:
        """Say whether any model of the workspace's fleet has raised an alert on the account."""
        fleet = self._state.fleet()
        if fleet is None:
            return False
        _, tests = self._state.table(FLEET_ALERTS, fleet).update(account, lambda _: ())
        return bool(alerting_models(tests))
