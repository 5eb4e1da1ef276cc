"""A quicker form of the owner's model, to answer the many queries that a simulation makes up."""

from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.errors import AuditError
from nlpaudit.model.loader import Loaded, load_model
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.types import Answer, Query

_SMALLEST_WORTH_CONVERTING = 6 * 512**2
"""This is layers times width squared. A smaller model gains less than converting it costs."""
_ROWS_COMPARED = 400
_MOST_CHANGED = 0.015
"""This is a tenth of the share of answers that the best copies get wrong."""


def stand_in(
    settings: ModelSettings,
    loaded: Loaded,
    queries: Sequence[Query],
    answers: Sequence[Answer],
    progress: Progress,
    features: bool = False,
) -> Model:
    """Give the model in int8 if that is faster and keeps its `answers`, or else the model itself.

    No copy is ever judged against the stand-in, and it never answers a customer.
    """
    model, task = loaded.model, loaded.model.task
    if not _is_worth_converting(loaded):
        return model
    queries, answers = queries[:_ROWS_COMPARED], answers[:_ROWS_COMPARED]
    reduced = replace(settings, precision="int8", task=task.name)
    try:
        with progress.stage("Trying the model in int8"):
            quick = load_model(reduced, None, Progress(), features).model
            given = quick(queries)
    except AuditError:
        return model
    changed = task.comparison.changed(answers, given)
    return quick if sum(changed) <= _MOST_CHANGED * len(changed) else model


def _is_worth_converting(loaded: Loaded) -> bool:
    model, folder, prepared = loaded.model, loaded.folder, loaded.prepared
    if not (folder and prepared and prepared.manifest.exported and loaded.precision == "fp32"):
        return False
    # int8 changes too many spans and neighbours, so it is tried on classifiers alone.
    is_classifier = model.task.can(Capability.BARE_LABELS) and not model.task.kind.per_token
    if not (is_classifier and model.runtime.endswith("cpu")):
        return False
    layers = folder.config.get("num_hidden_layers") or folder.config.get("n_layers") or 0
    width = folder.config.get("hidden_size") or folder.config.get("dim") or 0
    return bool(layers * width**2 >= _SMALLEST_WORTH_CONVERTING)
