"""This module runs `audit predict`, which answers a file's rows with the model and no defences."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlpaudit.data.examples import Example
from nlpaudit.errors import InputError
from nlpaudit.model.health import examine, score
from nlpaudit.model.inputs import fixed_sample, open_inputs, queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.model.normalizing.normalizer import NormalizingModel, choose_flagged
from nlpaudit.model.precision_search import changed
from nlpaudit.model.run.runner import QUERIES_AT_ONCE, Model, Output
from nlpaudit.progress import Progress
from nlpaudit.settings import (
    FASTEST,
    DataLike,
    ModelLike,
    ModelSettings,
    as_data,
    as_model,
    require_normalize_for,
)
from nlpaudit.tasks.base import Task
from nlpaudit.types import Answer, Query

_ROWS_COMPARED = 500
"""A lower precision is compared with fp32 on this many rows. More would undo the time it saves."""


def predict(
    model: ModelLike,
    data: DataLike,
    *,
    normalize: bool = False,
    flagged: Sequence[str] = (),
    progress: Progress | None = None,
) -> list[Answer | None]:
    """Return one answer for each row of the file, in order, and None for a row with no text.

    `normalize` and `flagged` are the flags of those names, which undo disguises as a server would.
    """
    require_normalize_for(flagged, normalize)
    model_settings = as_model(model)
    data_settings = as_data(data)
    progress = progress or Progress()
    inputs = open_inputs(model_settings, data_settings, progress)
    loaded_model = inputs.loaded.model
    if normalize:
        flagged = choose_flagged(loaded_model.task, flagged, progress)
        loaded_model = NormalizingModel(loaded_model, flagged)
    examples = [example for example in inputs.examples if example.query]
    queries = queries_of(examples)
    outputs = _run(loaded_model, queries, progress)
    answers = [output.answer for output in outputs]

    # `fastest` has already reported how many answers it changes.
    if model_settings.precision not in ("fp32", FASTEST):
        fp32_model = _load_in_fp32(model_settings, loaded_model.task)
        if normalize:
            fp32_model = NormalizingModel(fp32_model, flagged)
        _report_changed_answers(model_settings.precision, fp32_model, queries, answers, progress)
    _report_accuracy(loaded_model, examples, answers, data_settings.label_map, progress)
    return _answers_by_row(loaded_model.task, inputs.rows, outputs)


def _run(model: Model, queries: Sequence[Query], progress: Progress) -> list[Output]:
    """Answer the queries, and keep no more of each output than `_answers_by_row` needs."""
    outputs = []
    with progress.stage("Answering", len(queries)) as advance:
        for start in range(0, len(queries), QUERIES_AT_ONCE):
            for output in model.run(queries[start : start + QUERIES_AT_ONCE], advance):
                # Logits for every token would fill the memory, and no such task needs them.
                logits = () if model.task.kind.per_token else output.logits
                outputs.append(Output(output.answer, logits))
    return outputs


def _answers_by_row(
    task: Task[Any], rows: Sequence[Sequence[Example]], outputs: Sequence[Output]
) -> list[Answer | None]:
    """Join the outputs into one answer a row. A zero-shot row has an output for each label."""
    row_answers: list[Answer | None] = []
    start = 0
    for row in rows:
        queries = queries_of(row)
        if not queries:
            row_answers.append(None)
            continue
        row_outputs = outputs[start : start + len(queries)]
        start += len(queries)
        answers = [output.answer for output in row_outputs]
        logits = [output.logits for output in row_outputs]
        row_answers.append(task.row_answer(queries, answers, logits))
    return row_answers


def _report_accuracy(
    model: Model,
    examples: Sequence[Example],
    answers: Sequence[Answer],
    label_map: Mapping[str, str],
    progress: Progress,
) -> None:
    """Report any problem with the model's answers, and their accuracy if the rows have labels."""
    try:
        health = examine(model, examples, answers, label_map)
    except InputError as error:
        # The answers do not depend on the labels, so bad labels must not lose them.
        progress.notice(f"The file's labels were not scored. {error}")
        return
    health.report(progress)
    scores = score(model.task, answers, health.truths)
    accuracy = scores.accuracy
    if not accuracy:
        return
    metric = model.task.grading.metric
    summary = f"On {accuracy.n:,} labelled rows: {metric} {accuracy}"
    if scores.accuracy_exact:
        summary += f", exact match {scores.accuracy_exact}"
    elif metric.endswith("accuracy"):
        summary += f", {round(accuracy.value * accuracy.n):,} right"
    progress.notice(f"{summary}.")


def _load_in_fp32(settings: ModelSettings, task: Task[Any]) -> Model:
    in_fp32 = replace(settings, precision="fp32", task=task.name, no_answer=task.head.no_answer)
    return load_model(in_fp32, None, Progress()).model


def _report_changed_answers(
    precision: str,
    fp32_model: Model,
    queries: Sequence[Query],
    answers: Sequence[Answer],
    progress: Progress,
) -> None:
    """Report the share of answers that the lower precision changed, on a sample of the rows."""
    indices = fixed_sample(range(len(queries)), _ROWS_COMPARED)
    with progress.stage("Comparing with fp32", len(indices)) as advance:
        reference = fp32_model([queries[index] for index in indices], advance)
    share = changed(fp32_model.task, reference, [answers[index] for index in indices])
    notice = f"{precision} changes {share} of the answers, on {share.n:,} of these rows."
    if precision == "int8":
        notice += " Scores also vary a little with the other rows of a batch."
    progress.notice(notice)
