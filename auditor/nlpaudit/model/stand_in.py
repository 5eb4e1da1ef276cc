"""This module finds a quicker form of the owner's model, to answer a simulation's queries."""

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
"""The two forms are compared on this many rows. More would be surer, and save less time."""
_MOST_CHANGED = 0.015
"""int8 may change this share of answers, a tenth of the share that the best copies get wrong."""


def stand_in(
    settings: ModelSettings,
    loaded: Loaded,
    queries: Sequence[Query],
    answers: Sequence[Answer],
    progress: Progress,
    features: bool = False,
) -> Model:
    """Return the model in int8 if that is faster and keeps its answers, or else the model itself.

    `answers` are the model's answers to `queries` in fp32. No copy is ever judged against the
    stand-in, and it never answers a customer.
    """
    model = loaded.model
    if not _is_worth_converting(loaded):
        return model
    int8_settings = replace(settings, precision="int8", task=model.task.name)
    try:
        with progress.stage("Trying the model in int8"):
            int8_model = load_model(int8_settings, None, Progress(), features).model
            int8_answers = int8_model(queries[:_ROWS_COMPARED])
    except AuditError:
        return model
    changed = model.task.comparison.changed(answers[:_ROWS_COMPARED], int8_answers)
    if sum(changed) <= _MOST_CHANGED * len(changed):
        return int8_model
    return model


def _is_worth_converting(loaded: Loaded) -> bool:
    """Say whether the model is a large classifier that runs our fp32 export on a CPU."""
    model = loaded.model
    folder = loaded.folder
    if folder is None or loaded.prepared is None:
        return False
    if not loaded.prepared.manifest.exported or loaded.precision != "fp32":
        return False
    # int8 changes too many spans and neighbours, so it is tried on classifiers alone.
    is_classifier = model.task.can(Capability.BARE_LABELS) and not model.task.kind.per_token
    if not (is_classifier and model.runtime.endswith("cpu")):
        return False
    # DistilBERT has names of its own for these.
    layers = folder.config.get("num_hidden_layers") or folder.config.get("n_layers") or 0
    width = folder.config.get("hidden_size") or folder.config.get("dim") or 0
    return bool(layers * width**2 >= _SMALLEST_WORTH_CONVERTING)
