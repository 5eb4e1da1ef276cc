"""This module defines `audit privacy`."""

from typing import Any

import click

from nlpaudit.checking.settings import CheckSettings
from nlpaudit.cli import config, options, recall
from nlpaudit.cli.text import show
from nlpaudit.errors import InputError, TooLittleDataError
from nlpaudit.exposure.settings import PrivacySettings
from nlpaudit.report.decision import NOT_MEASURED
from nlpaudit.settings import DataSettings
from nlpaudit.storage.workspace import Workspace


@click.command("privacy")
@click.argument("model", required=False)
@options.from_settings(CheckSettings, "members", "non_members")
@options.data_option("For an embedding model, the texts to recover from their vectors.")
@options.from_settings(PrivacySettings)
@options.model_options
@options.column_options
@options.workspace_option
@options.json_option
def command(
    model: str | None,
    members: str | None,
    non_members: str | None,
    data: str | None,
    workspace_dir: str | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Test whether your model gives away its training rows, or the text behind a vector.

    It plays a customer who wants to know whether a row was in the training set. For an embedding
    model, it plays someone who has your vectors and wants the words back. It exits with 4 if the
    files allow no conclusion.

    \b
    Examples:
      audit privacy classifier/ --members train.csv --non-members held-out.csv
      audit privacy embedder/ --data documents.jsonl
    """
    from nlpaudit.cli.terminal import TerminalProgress

    progress = TerminalProgress()
    settings = PrivacySettings(**options.take(flags, PrivacySettings))
    workspace = Workspace.at(workspace_dir)
    member_rows = None
    other_rows = None
    texts = None
    if members is None and non_members is None:
        model_settings, texts = recall.remembered_inputs(model, data, flags, workspace, progress)
    elif config.was_typed("data"):
        raise InputError("Give either --data, or --members and --non-members.")
    else:
        # The column flags describe both files.
        if members is not None:
            member_rows = options.data_settings(members, dict(flags))
        if non_members is not None:
            other_rows = options.data_settings(non_members, dict(flags))
        options.take(flags, DataSettings)
        model_settings = recall.remembered_model(model, flags, workspace, progress)
    with progress.stage("Starting"):
        from nlpaudit.exposure.run import privacy

    report = privacy(
        model_settings,
        member_rows,
        other_rows,
        settings,
        data=texts,
        workspace=workspace_dir,
        progress=progress,
    )
    recall.remember(workspace_dir, model_settings, texts)
    show(report, as_json)
    if report.rating == NOT_MEASURED:
        raise TooLittleDataError(f"The risk could not be rated. {report.next_steps[0]}")
    return 0
