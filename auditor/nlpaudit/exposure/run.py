"""This module runs `audit privacy` from end to end, and saves its report."""

from collections.abc import Sequence
from pathlib import Path

from nlpaudit.adversarial.run import seq2seq_folder
from nlpaudit.data.corpus import load_corpus
from nlpaudit.data.language import ENGLISH
from nlpaudit.errors import InputError
from nlpaudit.exposure import membership, verdict
from nlpaudit.exposure.defended import defended_answers
from nlpaudit.exposure.inversion import invert
from nlpaudit.exposure.result import Inversion, Membership, PrivacyReport
from nlpaudit.exposure.rows import File, comparable_rows
from nlpaudit.exposure.settings import LONG_ROWS, ROWS, TEXTS, PrivacySettings
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import (
    fixed_sample,
    identify,
    language,
    open_inputs,
    queries_of,
    read_for_task,
)
from nlpaudit.model.loader import Loaded
from nlpaudit.progress import Notices, Progress
from nlpaudit.report.base import Skip, as_json
from nlpaudit.settings import DataLike, ModelLike, PathLike, as_data, as_model
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import MINILM, MULTILINGUAL, Training
from nlpaudit.types import Query

_ROWS_TO_RECOGNISE_MODEL = 100
"""A predict function's cached answers are reused only if it still answers this many as before."""
_COVERED = "It tests classifiers, taggers, question answering and embedding models."
_GIVE_BOTH = (
    "Give both --members, the rows that the model was trained on, and --non-members, rows that "
    "were held out. Only an embedding model takes --data in their place."
)


def privacy(
    model: ModelLike,
    members: DataLike | None = None,
    non_members: DataLike | None = None,
    settings: PrivacySettings | None = None,
    *,
    data: DataLike | None = None,
    workspace: PathLike | None = None,
    progress: Progress | None = None,
) -> PrivacyReport:
    """Test whether a customer can tell the model's training rows, `members`, from `non_members`.

    For an embedding model, measure how much of the texts of `data` comes back from their vectors.
    """
    model_settings = as_model(model)
    settings = settings or PrivacySettings()
    notices = Notices(progress)
    opened_workspace = Workspace.at(workspace)
    given = {"--members": members, "--non-members": non_members, "--data": data}
    sources = {flag: as_data(source) for flag, source in given.items() if source is not None}
    if not sources:
        raise InputError(_GIVE_BOTH)
    if seq2seq_folder(model_settings, notices):
        raise InputError(f"`audit privacy` has no test for a model that writes text. {_COVERED}")

    first_flag, *other_flags = sources
    inputs = open_inputs(model_settings, sources[first_flag], notices, features=True)
    victim = inputs.loaded.model
    if not verdict.has_a_test(type(victim.task)):
        raise InputError(f"`audit privacy` has no test for the task {victim.task.name}. {_COVERED}")
    if victim.task.can(Capability.SPARSE):
        # The attack on dense vectors would understate this by far.
        raise InputError(
            "`audit privacy` has no test for sparse vectors, which name their text's tokens "
            "outright. Guard them as you would the text."
        )
    examples = {first_flag: inputs.examples}
    for flag in other_flags:
        examples[flag] = read_for_task(sources[flag], victim.task, notices)
    queries = [query for rows in examples.values() for query in queries_of(rows)]
    oracle = Oracle(victim, Cache.of(opened_workspace), notices)
    oracle.calibrate(fixed_sample(queries, _ROWS_TO_RECOGNISE_MODEL), "Trying the model")

    measured = Membership()
    inversions: list[Inversion] = []
    skips: list[Skip] = []
    if victim.task.can(Capability.VECTORS):
        inversions = _invert(queries, oracle, settings)
        outcome = verdict.of_inversions(inversions)
        if members is not None:
            reason = "An embedding has no label to fit, so the files' texts were only inverted."
            skips.append(Skip("Training rows", reason))
    elif list(sources) == ["--members", "--non-members"]:
        files = [File(sources[flag], examples[flag], flag == "--members") for flag in sources]
        compute = Compute(model_settings.device, model_settings.threads)
        measured, skips = _tell_apart(
            files, inputs.loaded, oracle, compute, settings, opened_workspace
        )
        outcome = verdict.of_membership(measured)
    else:
        raise InputError(_GIVE_BOTH)

    report = PrivacyReport(
        **vars(measured),
        inversions=inversions,
        headline=outcome.headline,
        rating=outcome.rating,
        next_steps=[outcome.action],
        settings=as_json(settings),
        model=identify(model_settings, victim),
        files={flag: Path(source.path).name for flag, source in sources.items()},
        skips=skips,
        notices=notices.messages,
        cautions=notices.cautions,
    )
    opened_workspace.save_report("privacy", report.to_json())
    return report


def _invert(queries: Sequence[Query], oracle: Oracle, settings: PrivacySettings) -> list[Inversion]:
    def public_prose() -> list[str]:
        code = language(oracle.model, queries, oracle.progress)
        return load_corpus(settings.corpus, oracle.progress, code).corpus.whole_sentences

    return invert(queries, public_prose, oracle, settings.limit or TEXTS)


def _tell_apart(
    files: Sequence[File],
    loaded: Loaded,
    oracle: Oracle,
    compute: Compute,
    settings: PrivacySettings,
    workspace: Workspace,
) -> tuple[Membership, list[Skip]]:
    """Attack the rows of the two files, unless their text alone tells them apart."""
    progress = oracle.progress
    limit = settings.limit or (LONG_ROWS if oracle.model.task.long_queries else ROWS)
    rows = comparable_rows(files[0], files[1], oracle, limit)
    compared = membership.compare_texts(rows, progress)
    if compared.refusal:
        return compared, []

    queries = [row.query for row in rows]
    student = settings.student
    if student is None:
        is_english = language(oracle.model, queries, Progress()) == ENGLISH
        student = MINILM if is_english else MULTILINGUAL
    runner = Runner(oracle, compute, [loaded.folder])
    reference = runner.trainer(Training("probe", student, rebalance=False), len(rows))

    skips = []
    try:
        defended = defended_answers(workspace, oracle, queries)
    except InputError as error:
        defended = None
        skips.append(Skip("Through the defences", str(error)))
    return membership.attack(compared, rows, defended, reference, settings.include_text), skips
