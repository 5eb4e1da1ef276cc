"""The preflight as a report."""

from nlpaudit.model import libraries
from nlpaudit.model.health import examine, score, tokenizer_problems
from nlpaudit.model.inputs import open_inputs, queries_of, sample_to_score
from nlpaudit.model.inspection_result import Inspection, Sample
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import DataLike, ModelLike, as_data, as_model

ROWS_CHECKED = 200


def inspect(
    model: ModelLike, data: DataLike | None = None, *, progress: Progress | None = None
) -> Inspection:
    """Load a model and say what it is. With `data`, also try it on a sample of the rows."""
    settings, notices = as_model(model), Notices(progress)
    source = None if data is None else as_data(data)
    inputs = open_inputs(settings, source, notices, features=True)
    subject, task = inputs.loaded.model, inputs.loaded.model.task
    outputs = subject.run(task.samples)
    problems = [conflict] if (conflict := libraries.runtime_conflict()) else []
    problems += inputs.loaded.prepared.manifest.cautions if inputs.loaded.prepared else []
    accuracy = None
    if source:
        examples = sample_to_score(task, [e for e in inputs.examples if e.query], ROWS_CHECKED)
        with notices.stage("Trying the data", len(examples)) as advance:
            answers = subject(queries_of(examples), advance)
        health = examine(subject, examples, answers, source.label_map)
        problems += health.problems
        accuracy = score(task, answers, health.truths).accuracy
    else:
        problems += tokenizer_problems(subject, task.samples)
        if len({task.describe(output.answer) for output in outputs}) == 1:
            problems.append(
                "Every sample got the same answer and score, so the model may be constant or "
                "untrained. Try it on real rows with --data."
            )
    return Inspection(
        model=settings.name,
        fingerprint=subject.fingerprint,
        revision=subject.revision,
        architecture=inputs.loaded.architecture,
        task=task.name,
        head=task.head.name,
        labels=list(task.labels),
        no_answer=task.head.no_answer,
        max_tokens=subject.tokenizer.max_tokens if subject.tokenizer else None,
        runtime=subject.runtime,
        fused_attention=inputs.loaded.fused,
        features=outputs[0].features is not None,
        samples=[
            Sample(list(query.texts), task.kind.to_print(o.answer), task.describe(o.answer))
            for query, o in zip(task.samples, outputs, strict=True)
        ],
        accuracy=accuracy,
        metric=task.grading.metric,
        problems=problems,
        notices=notices.messages,
        cautions=notices.cautions,
    )
