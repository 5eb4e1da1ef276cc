"""Prometheus metrics, for the operator. No label holds any customer's text."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nlpaudit.guard import Guard
from nlpaudit.serve.backend import Backend
from nlpaudit.tasks.encoding import Window

_EVENTS = (
    *("calls", "altered", "failed", "bad_policy", "screened", "unscreened", "flagged", "alerts"),
    *("rejected", "decoyed", "unshared", "signed", "unsigned"),
    *("signature_changed", "unreadable", "unsaved", "unsupported"),
    *("watches", "group", "drift", "weakly_screened", "unsent", "unsynced"),
)
"""Listed from the start, so that an alerting rule sees the first one happen."""


class Metrics(Collector):
    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("nlpaudit_requests", "By outcome.", ["outcome"], registry=own)
        self.seconds = Histogram("nlpaudit_request_seconds", "Of answered requests.", registry=own)
        self.scores = Histogram(
            "nlpaudit_detector_score", "Log odds.", buckets=range(-12, 13, 2), registry=own
        )
        self._rows = Histogram(
            "nlpaudit_batch_rows", "In a batch.", buckets=[2**n for n in range(10)], registry=own
        )
        self._tokens = Counter("nlpaudit_tokens", "Run by the model.", ["kind"], registry=own)

    def batch(self, rows: Sequence[Window]) -> None:
        lengths = [len(row.ids) for row in rows]
        self._rows.observe(len(rows))
        self._tokens.labels("text").inc(sum(lengths))
        self._tokens.labels("padding").inc(len(rows) * max(lengths) - sum(lengths))

    def watch(self, guard: Guard, backend: Backend) -> None:
        self._guard, self._backend = guard, backend
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        events = CounterMetricFamily("nlpaudit_guard_events", "Guard.counts.", labels=["event"])
        for event, count in (dict.fromkeys(_EVENTS, 0) | self._guard.counts).items():
            events.add_metric([event], count)
        yield events
        modes = GaugeMetricFamily("nlpaudit_defence", "In force.", labels=["defence", "mode"])
        for defence, mode in self._guard.defences.items():
            modes.add_metric([defence, mode or "none"], 1)
        yield modes
        shares = GaugeMetricFamily("nlpaudit_changed_label_share", "Lifetime.", labels=["account"])
        accounts = self._guard.changed_labels
        for account, changes in accounts.items():
            shares.add_metric([account], changes.share)
        yield shares
        high = sum(changes.is_high for changes in accounts.values())
        yield GaugeMetricFamily("nlpaudit_accounts_changed_often", "Above 2% of labels.", high)
        yield GaugeMetricFamily("nlpaudit_queued_tokens", "Waiting.", self._backend.queued_tokens)
        failures = CounterMetricFamily("nlpaudit_upstream_failures", "By cause.", labels=["cause"])
        for cause, count in dict(getattr(self._backend, "failures", {})).items():
            failures.add_metric([cause], count)
        yield failures
