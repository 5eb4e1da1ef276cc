"""This module remembers the choice of `--precision fastest`, for a model, machine and libraries.

`precision_search.py` makes the choice.
"""

import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nlpaudit.data.builtin_text import builtin_sample
from nlpaudit.errors import AuditError
from nlpaudit.model import libraries
from nlpaudit.model.load.recipe import Recipe
from nlpaudit.model.precision_search import FEWEST_ROWS, MOST_CHANGED, Finding, Loader, Search
from nlpaudit.model.run import gpu
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.storage.files import cache_folder, digest, validated, write_json
from nlpaudit.tasks.base import Task
from nlpaudit.types import Query

SCHEMA_VERSION = 2
ROWS = 1000
"""At most this many rows are used. More would be surer, and slow the first use."""
_LIBRARIES = ("onnxruntime", "onnxruntime-gpu", "openvino", "torch", "flash-attn")


@dataclass(frozen=True)
class Choice:
    """This is the recipe that was chosen, and the evidence for it, as the cache stores them."""

    finding: Finding
    own_rows: bool
    """This says whether the rows were the owner's, and not built-in text."""
    with_torch: Finding | None = None
    """This is the best if torch may be used too, as it may not in a server. None means untried."""

    def for_use(self, with_torch: bool) -> "Choice":
        """Return the choice with the finding that applies."""
        if with_torch and self.with_torch:
            return replace(self, finding=self.with_torch)
        return self

    def __str__(self) -> str:
        finding = self.finding
        source = "of your" if self.own_rows else "built-in"
        rows = f"{finding.rows:,} {source} rows"
        if finding.recipe == Recipe():
            return (
                f"fp32: nothing else was faster with under {MOST_CHANGED:.1%} of answers changed, "
                f"on {rows}"
            )
        return (
            f"{finding.recipe}: {finding.gain:.1f} times as fast as fp32, with "
            f"{finding.changed:.2%} of answers changed on the {rows} that it was chosen on"
        )


def fastest(
    fp32_model: Model,
    loaders: Sequence[Loader],
    queries: Sequence[Query],
    progress: Progress,
    with_torch: bool = False,
) -> Recipe:
    """Return the fastest recipe that keeps the model's answers.

    `loaders` has one for each of the model's graphs, and the first opens the graph that is timed.
    With too few `queries`, built-in text is used. Such a choice holds only until there are enough.
    `with_torch` also tries torch in fp16.
    """
    path = _choice_file(fp32_model)
    has_enough_queries = len(queries) >= FEWEST_ROWS
    earlier = _read_choice(path)
    if earlier and with_torch and earlier.with_torch is None:
        earlier = None
    if earlier and (earlier.own_rows or not has_enough_queries):
        earlier = earlier.for_use(with_torch)
        # A graph that was calibrated on the owner's rows cannot be made again without them.
        with suppress(AuditError):
            loaders[0](earlier.finding.recipe)
            progress.notice(f"--precision fastest is {earlier}, as measured before.")
            return earlier.finding.recipe

    with progress.stage("Timing each precision (first use only)"):
        if not has_enough_queries:
            queries = _builtin_queries(fp32_model.task)
        search = Search(fp32_model, loaders, queries, calibrates=has_enough_queries)
        finding = search.run()
        finding_with_torch = search.with_torch(finding) if with_torch else None
    choice = Choice(finding, has_enough_queries, finding_with_torch)
    _write_choice(path, choice)
    choice = choice.for_use(with_torch)
    notice = f"--precision fastest is {choice}."
    if not has_enough_queries:
        notice += f" To check on your own, give `audit predict` {FEWEST_ROWS} or more."
    progress.notice(notice)
    return choice.finding.recipe


def _write_choice(path: Path, choice: Choice) -> None:
    stored = asdict(choice)
    # These are the tokens of customers' text.
    for finding in filter(None, (stored["finding"], stored["with_torch"])):
        del finding["recipe"]["mix"]["rows"]
    write_json(path, {"schema_version": SCHEMA_VERSION, "choice": stored})


def _choice_file(model: Model) -> Path:
    """Return the cache's file for the choice, whose name covers all that the choice depends on."""
    versions = [libraries.version(name) for name in _LIBRARIES]
    machine = (processor(), str(gpu.find_card()))
    key = digest(
        [SCHEMA_VERSION, model.fingerprint, model.task.name, model.runtime, machine, versions]
    )
    return cache_folder("fastest") / f"{key}.json"


def _read_choice(path: Path) -> Choice | None:
    """Read an earlier choice. A missing or damaged file only means that we measure again."""
    try:
        return validated(Choice, json.loads(path.read_bytes())["choice"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def processor() -> str:
    """Describe this machine's CPU. On Linux that includes its model number."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return platform.processor()
    fields = {}
    for line in lines:
        key, _, value = line.partition(":")
        fields[key.strip()] = value.strip()
    name = fields.get("model name", platform.machine())
    return f"{name}, model {fields.get('model')}"


def _builtin_queries(task: Task[Any]) -> list[Query]:
    """Make queries for the task from built-in text."""
    texts = builtin_sample(ROWS)
    if task.samples[0].pair is None:
        return [Query(text) for text in texts]
    queries = []
    for index in range(len(texts) - 1):
        # Ten pairs share each first text, so that a reranker has candidates to rank.
        first_text = texts[index - index % 10]
        second_text = " ".join(texts[index + 1 : index + 3])
        queries.append(Query(first_text, second_text))
    return queries
