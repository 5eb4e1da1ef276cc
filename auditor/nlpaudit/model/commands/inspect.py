"""This module runs `audit inspect`, which loads a model as every command does, and describes it."""

from collections.abc import Sequence

from nlpaudit.model import libraries
from nlpaudit.model.commands.result import Inspection, Sample
from nlpaudit.model.health import examine, score, tokenizer_problems
from nlpaudit.model.inputs import Inputs, open_inputs, queries_of, sample_to_score
from nlpaudit.model.loader import Loaded
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.rate import Rate
from nlpaudit.settings import DataLike, DataSettings, ModelLike, as_data, as_model

_ROWS_CHECKED = 200
"""The model is tried on this many rows, which is quick and shows a gross fault."""


def inspect(
    model: ModelLike, data: DataLike | None = None, *, progress: Progress | None = None
) -> Inspection:
    """Load a model and say what it is. With `data`, also try it on a sample of the rows."""
    model_settings = as_model(model)
    data_settings = None if data is None else as_data(data)
    notices = Notices(progress)
    inputs = open_inputs(model_settings, data_settings, notices, features=True)
    loaded = inputs.loaded
    task = loaded.model.task
    outputs = loaded.model.run(task.samples)

    if data_settings:
        accuracy, answer_problems = _try_data(inputs, data_settings, notices)
    else:
        accuracy = None
        answer_problems = _sample_problems(loaded.model, outputs)
    samples = [
        Sample(list(query.texts), task.kind.to_print(output.answer), task.describe(output.answer))
        for query, output in zip(task.samples, outputs, strict=True)
    ]
    tokenizer = loaded.model.tokenizer
    max_tokens = tokenizer.max_tokens if tokenizer else None
    return Inspection(
        model=model_settings.name,
        fingerprint=loaded.model.fingerprint,
        revision=loaded.model.revision,
        architecture=loaded.architecture,
        task=task.name,
        head=task.head.name,
        labels=list(task.labels),
        no_answer=task.head.no_answer,
        max_tokens=max_tokens,
        runtime=loaded.model.runtime,
        fused_attention=loaded.fused,
        features=outputs[0].features is not None,
        samples=samples,
        accuracy=accuracy,
        metric=task.grading.metric,
        problems=[*_loading_problems(loaded), *answer_problems],
        notices=notices.messages,
        cautions=notices.cautions,
    )


def _loading_problems(loaded: Loaded) -> list[str]:
    problems = []
    conflict = libraries.runtime_conflict()
    if conflict:
        problems.append(conflict)
    if loaded.prepared:
        problems += loaded.prepared.manifest.cautions
    return problems


def _try_data(
    inputs: Inputs, data: DataSettings, progress: Progress
) -> tuple[Rate | None, list[str]]:
    """Run the model on a sample of the data, and return its accuracy and any problems."""
    model = inputs.loaded.model
    examples_with_text = [example for example in inputs.examples if example.query]
    examples = sample_to_score(model.task, examples_with_text, _ROWS_CHECKED)
    with progress.stage("Trying the data", len(examples)) as advance:
        answers = model(queries_of(examples), advance)
    health = examine(model, examples, answers, data.label_map)
    return score(model.task, answers, health.truths).accuracy, health.problems


def _sample_problems(model: Model, outputs: Sequence[Output]) -> list[str]:
    """Return the problems that show on the task's built-in queries, which gave these outputs."""
    problems = tokenizer_problems(model, model.task.samples)
    distinct_answers = {model.task.describe(output.answer) for output in outputs}
    if len(distinct_answers) == 1:
        problems.append(
            "Every sample got the same answer and score, so the model may be constant or "
            "untrained. Try it on real rows with --data."
        )
    return problems
