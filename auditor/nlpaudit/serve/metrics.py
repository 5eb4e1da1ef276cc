"""This module gives the operator Prometheus metrics. No label holds any query's text."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nlpaudit.guard import Guard
from nlpaudit.serve.backend import Backend
from nlpaudit.serve.worker_metrics import WorkerMetrics
from nlpaudit.tasks.encoding import Window

_EVENTS = (
    "calls",
    "altered",
    "failed",
    "bad_policy",
    "screened",
    "unscreened",
    "flagged",
    "alerts",
    "rejected",
    "decoyed",
    "unshared",
    "signed",
    "unsigned",
    "signature_changed",
    "unreadable",
    "unsaved",
    "unsupported",
    "watches",
    "group",
    "drift",
    "weakly_screened",
    "unsent",
    "unsynced",
)
"""These are reported as 0 until they happen, so that an alerting rule sees the first one."""


class Metrics(Collector):
    """This holds the server's own counters, and reads the guard's and the backend's on a scrape."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self._all_workers: WorkerMetrics | None = None
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "nlpaudit_requests",
            "Inference requests, by their outcome.",
            ["outcome"],
            registry=self.registry,
        )
        self.seconds = Histogram(
            "nlpaudit_request_seconds",
            "The time that each answered request took.",
            registry=self.registry,
        )
        self.scores = Histogram(
            "nlpaudit_detector_score",
            "The detector's score for each query, in log odds.",
            buckets=range(-12, 13, 2),
            registry=self.registry,
        )
        self._rows = Histogram(
            "nlpaudit_batch_rows",
            "The rows in each batch that the model ran.",
            buckets=[2**power for power in range(10)],
            registry=self.registry,
        )
        self._tokens = Counter(
            "nlpaudit_tokens",
            "Tokens that the model ran, as text or as padding.",
            ["kind"],
            registry=self.registry,
        )

    def count_batch(self, rows: Sequence[Window]) -> None:
        """Count a batch that the model is about to run."""
        lengths = [len(row.ids) for row in rows]
        self._rows.observe(len(rows))
        self._tokens.labels("text").inc(sum(lengths))
        self._tokens.labels("padding").inc(len(rows) * max(lengths) - sum(lengths))

    def watch(self, guard: Guard, backend: Backend) -> None:
        """Start to report on this guard and this backend."""
        self._guard = guard
        self._backend = backend
        self.registry.register(self)

    def page(self) -> bytes:
        """Write the page of metrics, which covers all the workers if there are several."""
        return generate_latest(self._all_workers or self.registry)

    @contextmanager
    def shared_through(self, folder: Path, worker: int) -> Iterator[None]:
        """Exchange metrics with the other workers through this folder, until the block ends."""
        with closing(WorkerMetrics(self.registry, folder, worker)) as self._all_workers:
            yield

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics that are read afresh on each scrape."""
        yield from self._guard_metrics()
        yield from self._backend_metrics()

    def _guard_metrics(self) -> Iterator[Metric]:
        events = CounterMetricFamily(
            "nlpaudit_guard_events", "What has happened in the guard, by event.", labels=["event"]
        )
        counts = dict.fromkeys(_EVENTS, 0) | self._guard.counts
        for event, count in counts.items():
            events.add_metric([event], count)
        yield events

        modes = GaugeMetricFamily(
            "nlpaudit_defence",
            "1 for the mode that each defence is in.",
            labels=["defence", "mode"],
        )
        for defence, mode in self._guard.defences.items():
            modes.add_metric([defence, mode or "none"], 1)
        yield modes

        shares = GaugeMetricFamily(
            "nlpaudit_changed_label_share",
            "The share of all of an account's labels that the guard has changed.",
            labels=["account"],
        )
        changes_by_account = self._guard.changed_labels
        for account, changes in changes_by_account.items():
            shares.add_metric([account], changes.share)
        yield shares

        often_changed = [changes for changes in changes_by_account.values() if changes.is_high]
        yield GaugeMetricFamily(
            "nlpaudit_accounts_changed_often",
            "Accounts that have had more than 2% of their labels changed.",
            len(often_changed),
        )

    def _backend_metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "nlpaudit_queued_tokens", "Tokens that wait for the model.", self._backend.queued_tokens
        )
        failures = CounterMetricFamily(
            "nlpaudit_upstream_failures",
            "Failed calls to the upstream, by cause.",
            labels=["cause"],
        )
        # Only a proxy's backend has these. They are copied, as another thread may add a cause.
        counts_by_cause = dict(getattr(self._backend, "failures", {}))
        for cause, count in counts_by_cause.items():
            failures.add_metric([cause], count)
        yield failures
