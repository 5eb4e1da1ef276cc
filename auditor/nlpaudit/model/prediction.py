"""The unguarded model's answers to a file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from nlpaudit.errors import InputError
from nlpaudit.model.fastest import changed
from nlpaudit.model.health import examine, score
from nlpaudit.model.inputs import fixed_sample, open_inputs, queries_of
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Progress
from nlpaudit.settings import (
    FASTEST,
    DataLike,
    ModelLike,
    ModelSettings,
    as_data,
    as_model,
)
from nlpaudit.types import Answer, Query

ROWS_COMPARED, _AT_ONCE = 500, 4096


def predict(
    model: ModelLike,
    data: DataLike,
    *,
    progress: Progress | None = None,
) -> list[Answer | None]:
    """One answer for each row of the file, in order, and None for a row with no text."""
    settings, source, progress = as_model(model), as_data(data), progress or Progress()
    inputs = open_inputs(settings, source, progress)
    subject = inputs.loaded.model
    examples = [example for example in inputs.examples if example.query]
    queries = queries_of(examples)
    with progress.stage("Answering", len(queries)) as advance:
        outputs = []
        for start in range(0, len(queries), _AT_ONCE):
            part = subject.run(queries[start : start + _AT_ONCE], advance)
            # Logits for every token would fill the memory, and only a row of several needs any.
            outputs += [
                Output(o.answer, () if subject.task.kind.per_token else o.logits) for o in part
            ]
    answers = [output.answer for output in outputs]
    if settings.precision not in ("fp32", FASTEST):
        _report_flips(settings, subject, list(zip(queries, answers, strict=True)), progress)

    try:
        health = examine(subject, examples, answers, source.label_map)
    except InputError as error:
        # The answers do not depend on the labels, so they are not lost over them.
        progress.notice(f"The file's labels were not scored. {error}")
    else:
        health.report(progress)
        scores = score(subject.task, answers, health.truths)
        if rate := scores.accuracy:
            exact = scores.accuracy_exact
            metric = subject.task.grading.metric
            right = f", {round(rate.value * rate.n):,} right" * metric.endswith("accuracy")
            detail = f", exact match {exact}" if exact else right
            progress.notice(f"On {rate.n:,} labelled rows: {metric} {rate}{detail}.")
    remaining, found = iter(outputs), list[Answer | None]()
    for asked in map(queries_of, inputs.rows):
        own = list(islice(remaining, len(asked)))
        parts = [output.answer for output in own], [output.logits for output in own]
        found.append(subject.task.row_answer(asked, *parts) if asked else None)
    return found


def _report_flips(
    settings: ModelSettings,
    subject: Model,
    answered: Sequence[tuple[Query, Answer]],
    progress: Progress,
) -> None:
    task = subject.task
    full = replace(settings, precision="fp32", task=task.name, no_answer=task.head.no_answer)
    queries, answers = zip(*fixed_sample(answered, ROWS_COMPARED), strict=True)
    with progress.stage("Comparing with fp32", len(queries)) as advance:
        reference = load_model(full, None, Progress()).model(queries, advance)
    flips = changed(task, reference, answers)
    progress.notice(
        f"{settings.precision} changes {flips} of the answers, on {flips.n:,} of these rows."
        + " Scores also vary a little with the other rows of a batch."
        * (settings.precision == "int8")
    )
