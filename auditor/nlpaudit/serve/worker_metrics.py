"""This module lets any worker answer a scrape with the metrics of them all.

prometheus_client's own mode for several processes cannot carry those that are read from the guard.
"""

import threading
from collections.abc import Iterable
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from nlpaudit.serve.logs import log
from nlpaudit.storage.worker import Worker

PUBLISH_SECONDS = 1.0
"""Another worker's figures are at most about this old. A shorter time costs more writes."""


class WorkerMetrics(Collector):
    """This writes one worker's metrics to a file, and reads all the workers' files on a scrape."""

    def __init__(self, own_metrics: Collector, folder: Path, worker: int) -> None:
        self._own_metrics = own_metrics
        self._file = folder / f"{worker}.prom"
        self._publishing = threading.Lock()
        self._publish()
        self._thread = Worker("nlpaudit-metrics", log.debug)
        self._thread.repeat(self._publish, PUBLISH_SECONDS)
        self._thread.start()

    def collect(self) -> Iterable[Metric]:
        """Give every worker's metrics, each with the label `worker`."""
        # Its own are read from the file too, or a counter could fall when another worker is asked.
        self._publish()
        merged: dict[str, Metric] = {}
        for file in sorted(self._file.parent.glob("*.prom")):
            for family in text_string_to_metric_families(file.read_text("utf-8")):
                empty = Metric(family.name, family.documentation, family.type)
                whole = merged.setdefault(family.name, empty)
                for sample in family.samples:
                    labels = sample.labels | {"worker": file.stem}
                    whole.add_sample(sample.name, labels, sample.value)
        return merged.values()

    def close(self) -> None:
        self._thread.stop()

    def _publish(self) -> None:
        draft = self._file.with_suffix(".draft")
        with self._publishing:
            draft.write_bytes(generate_latest(self._own_metrics))
            draft.replace(self._file)
