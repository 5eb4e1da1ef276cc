"""This module defines the subcommands of `audit watermark` that change what guards do."""

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nlpaudit.cli import options, recall
from nlpaudit.cli.config import CommandLineOnly
from nlpaudit.cli.text import say
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.protection.settings import ProtectSettings
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark import files as watermark_files
from nlpaudit_watermark.evidence.records import text_id
from nlpaudit_watermark.keys import MARK_SHARE
from nlpaudit_watermark.marks.rules import ANY, Rules

if TYPE_CHECKING:
    from nlpaudit.watermark.setup import SignatureSettings

DEFAULT_RATE = 0.001
"""This share of queries is marked by default. Krishna et al. (2020) mark the same 0.1%."""

rule_options = options.combine(
    click.option(
        "--exempt",
        multiple=True,
        metavar="ACCOUNT,...",
        help="Always give these accounts true answers and scores.",
    ),
    options.listed(
        "--cap",
        "caps",
        metavar="[ACCOUNT=]SHARE",
        help="Mark at most this share of an account's distinct queries, on average. With no "
        "ACCOUNT, the cap is for every account.",
    ),
    options.listed(
        "--forbid",
        "forbidden",
        metavar="FROM:TO,...",
        help="Never change the label FROM to the label TO. * stands for any label.",
    ),
    click.option(
        "--protect",
        metavar="FILE",
        help="Never mark the queries in this file, such as those that customers send most often.",
    ),
    click.option(
        "--min-tokens",
        type=click.IntRange(0),
        metavar="N",
        help="Never mark a query that has fewer tokens than this. In a new workspace that is 8.",
    ),
    click.option(
        "--retire-after",
        type=click.IntRange(0),
        metavar="CALLS",
        help="Give a marked query its true answer once it has been asked this often. In a new "
        "workspace that is 1000, and 0 means never.",
    ),
)
signature_options = options.combine(
    click.option(
        "--signature",
        type=float,
        metavar="SHIFT",
        help="Sign the scores, moving them this far on average, such as 0.04. With 0, scores "
        "are not signed.",
    ),
    click.option(
        "--corpus",
        metavar="FILE",
        help="Make the queries that test a suspect for the signature from this prose. It should "
        "be in your customers' language.",
    ),
    click.option(
        "--student",
        metavar="MODEL",
        help="Build the signature on this public encoder, in place of the two default ones.",
    ),
    click.option(
        "--data",
        metavar="FILE",
        help="Fit the signature to these real queries, and measure its cost on them.",
    ),
)
_RULE_LISTS = {"exempt": "exempt", "cap": "caps", "forbid": "forbidden", "protect": "protected"}
"""This gives the field of `Rules` that holds each list that --clear can empty."""


@click.command()
@click.argument("model", required=False)
@click.option(
    "--rate",
    type=float,
    default=DEFAULT_RATE,
    help="The share of distinct queries that get a mark, which is a wrong answer.",
    show_default=True,
)
@click.option(
    "--shadow",
    cls=CommandLineOnly,
    is_flag=True,
    help="Change no answer until `audit watermark on`, and only count those that would change.",
)
@rule_options
@signature_options
@options.in_workspace
def init(model: str | None, rate: float, shadow: bool, workspace: Workspace, **flags: Any) -> None:
    """Make the watermark's key and ledger, and switch the watermark on.

    The command checks MODEL, or else the workspace's last model, and records its fingerprint.
    If AUDIT_WATERMARK_KEY is set, it is used as the key.

    \b
    Examples:
      audit watermark init model/ --rate 0.005 --exempt qa-team
      audit watermark init model/ --rate 0 --signature 0.04    (no wrong label)
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import manage

    progress = TerminalProgress()
    model_settings, signature = _model_and_signature(model, flags, workspace, progress)
    mode = "shadow" if shadow else "on"
    rules = _edited(Rules(), flags)
    policy = manage.init(workspace, rate, rules, mode, model_settings, progress, signature)

    verb = "would get" if shadow else "get"
    share = f"1 in {1 / rate:,.0f}" if rate else "no"
    say(f"Watermark {mode}: {share} queries {verb} a wrong answer.")
    _describe_signature(workspace, policy)
    key_file = workspace.root / watermark_files.KEYS
    if key_file.exists():
        say(f"Back up {key_file} now.")
    else:
        say("Back up your key now.")
    say("Back up the ledger often, with `audit watermark backup FILE`.")
    _warn_about_rules(policy, flags)
    say("Next: `audit watermark plan` shows which thieves this rate can catch.")


@click.command("set")
@click.argument("model", required=False)
@rule_options
@signature_options
@options.from_settings(ProtectSettings, "max_move", "keep_thresholds")
@click.option(
    "--clear",
    cls=CommandLineOnly,
    type=click.Choice([*_RULE_LISTS, "keep-threshold"]),
    multiple=True,
    help="Empty this list before the other flags add to it.",
)
@options.workspace_option
def set_rules(
    model: str | None, clear: tuple[str, ...], workspace_dir: str | None, **flags: Any
) -> None:
    """Change which answers may be marked, or how far the signature moves scores.

    A flag that takes a list adds to the list that the workspace has.

    \b
    Example:  audit watermark set --cap 0.002 --forbid 'toxic:*'
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import manage

    if not clear and all(value in (None, ()) for value in flags.values()):
        raise InputError("Nothing to change. See `audit watermark set --help`.")
    emptied_lists = {}
    for name in clear:
        if name in _RULE_LISTS:
            field = _RULE_LISTS[name]
            emptied_lists[field] = getattr(Rules(), field)
    workspace = Workspace.at(workspace_dir)
    progress = TerminalProgress()
    model_settings, signature = _model_and_signature(
        model, flags, workspace, progress, only_for_signature=True
    )

    def edit(policy: watermark_files.Policy) -> watermark_files.Policy:
        old_thresholds = () if "keep-threshold" in clear else policy.limits.thresholds
        thresholds = (*old_thresholds, *flags["keep_thresholds"])
        limits = watermark_files.changed_limits(policy.limits, flags["max_move"], thresholds)
        if limits != policy.limits:
            manage.check_limits(workspace, policy, limits)
        rules = _edited(replace(policy.rules, **emptied_lists), flags)
        return replace(policy, rules=rules, limits=limits)

    policy = manage.change(workspace, edit)
    if signature:
        signed_policy = manage.set_signature(workspace, signature, model_settings, progress)
        _describe_signature(workspace, signed_policy)
    _warn_about_rules(policy, flags)
    say("Saved. Running guards follow within a second.")


@click.command()
@click.option(
    "--shadow",
    cls=CommandLineOnly,
    is_flag=True,
    help="Change no answer, and only count those that would change.",
)
@options.in_workspace
def on(shadow: bool, workspace: Workspace) -> None:
    """Switch the watermark on.

    \b
    Example:  audit watermark on --shadow
    """
    mode = "shadow" if shadow else "on"
    _switch(workspace, mode)


@click.command()
@options.in_workspace
def off(workspace: Workspace) -> None:
    """Switch the watermark off, so that it changes no answer from now on.

    \b
    Example:  audit watermark off
    """
    _switch(workspace, "off")


@click.command()
@click.option(
    "--rate",
    type=float,
    help="The share of queries to mark under the new key. Without it, the rate stays the same.",
)
@options.workspace_option
def rotate(rate: float | None, workspace_dir: str | None) -> None:
    """Mark and sign under a new key.

    Copies and evidence from before the change can still be tested.

    \b
    Example:  audit watermark rotate --rate 0.002
    """
    from nlpaudit.watermark import manage

    policy = manage.rotate(Workspace.at(workspace_dir), rate)
    newest_key_id = list(policy.rates)[-1]
    say(f"New marks use the key {newest_key_id[:12]}, at a rate of {policy.rate:.3%}.")
    if policy.semantic_from:
        say("The signature has changed with the key, so scores now move differently. Labels stay.")
    say("Back up the keys again, and give other replicas the same keys and watermark.json.")


def _model_and_signature(
    model: str | None,
    flags: dict[str, Any],
    workspace: Workspace,
    progress: Progress,
    only_for_signature: bool = False,
) -> "tuple[ModelSettings | None, SignatureSettings | None]":
    """Give the model to check, if there is one, and the signature's settings, if it is to change.

    With `only_for_signature`, the model is looked for only if scores are to be signed.
    """
    from nlpaudit.watermark.setup import SignatureSettings

    strength = flags["signature"]
    if not strength and (flags["corpus"] or flags["data"]):
        raise InputError("--corpus and --data are for the signature. Add --signature 0.04.")

    model_settings = None
    data_settings = None
    wants_model = bool(strength) or not only_for_signature
    if wants_model and (model or workspace.recall_inputs()[0]):
        data = flags["data"] if strength else "none"
        model_settings, data_settings = recall.remembered_inputs(
            model, data, {}, workspace, progress
        )
    if strength is None:
        return model_settings, None
    signature = SignatureSettings(strength, flags["corpus"], data_settings, flags["student"])
    return model_settings, signature


def _describe_signature(workspace: Workspace, policy: watermark_files.Policy) -> None:
    from nlpaudit.watermark.signature.files import SEMANTIC

    if policy.strength:
        say(
            f"The signature moves scores by up to {policy.strength:g} on average, and none by more "
            f"than {policy.limits.max_move:g}. `audit protect` measures what it traces."
        )
        say(f"Back up {workspace.root / SEMANTIC} now.")


def _switch(workspace: Workspace, mode: str) -> None:
    from nlpaudit.watermark import manage

    manage.change(workspace, lambda policy: replace(policy, mode=mode))
    say(f"Watermark {mode}. Running guards follow within a second.")


def _warn_about_rules(policy: watermark_files.Policy, flags: dict[str, Any]) -> None:
    """Warn of a rule that was just given and may not do what the user expects."""
    if flags["forbidden"] and not policy.labels:
        say(
            "init was given no model, so check the spelling of --forbid's labels yourself.",
            err=True,
        )
    general_cap = policy.rules.caps.get(ANY)
    if flags["caps"] and general_cap:
        fewest = MARK_SHARE / general_cap
        say(
            f"An account with under {fewest:,.0f} distinct queries now takes no new marks.",
            err=True,
        )


def _edited(rules: Rules, flags: dict[str, Any]) -> Rules:
    """Add the flags' items to the rules' lists, and replace the numbers that were given."""
    exempt = set(flags["exempt"])
    for names in flags["exempt"]:
        # A comma may separate names or be part of one, so both readings are exempt.
        exempt.update(re.split(r",\s*", names))
    caps = dict(_parse_cap(text) for text in flags["caps"])
    forbidden = [_parse_label_change(text) for text in flags["forbidden"]]
    protected = _text_ids_in(flags["protect"]) if flags["protect"] else []
    numbers = {key: flags[key] for key in ("min_tokens", "retire_after") if flags[key] is not None}
    return replace(
        rules,
        exempt=rules.exempt.union(exempt),
        caps={**rules.caps, **caps},
        forbidden=rules.forbidden.union(forbidden),
        protected=rules.protected.union(protected),
        **numbers,
    )


def _parse_cap(text: str) -> tuple[str, float]:
    """Read [ACCOUNT=]SHARE. With no account, the cap is for any."""
    account, _, number = text.rpartition("=")
    try:
        share = float(number)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(f"--cap cannot be {text!r}. Give a share such as 0.002, or ACCOUNT=0.002.")
    return account or ANY, share


def _parse_label_change(text: str) -> tuple[str, str]:
    source, _, target = (part.strip() for part in text.partition(":"))
    if not (source and target):
        raise InputError(f"--forbid cannot be {text!r}. Write FROM:TO, such as toxic:safe.")
    return source, target


def _text_ids_in(path: str) -> list[str]:
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.inputs import read_queries

    queries = read_queries(DataSettings(path), None, TerminalProgress())
    return [text_id(query.texts) for query in queries]
