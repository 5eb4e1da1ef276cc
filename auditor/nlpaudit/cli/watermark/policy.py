"""The subcommands that change what the guard does."""

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from nlpaudit.cli import options, recall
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
        help="Never mark the queries in this file. List your most common ones.",
    ),
    click.option(
        "--min-tokens",
        type=click.IntRange(0),
        help="Never mark a query that has fewer tokens than this. It starts at 8.",
    ),
    click.option(
        "--retire-after",
        type=click.IntRange(0),
        metavar="CALLS",
        help="Give a marked query its true answer once it has been asked this often. It starts "
        "at 1000, and 0 means never.",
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
        help="Make the signature's probes from this prose, which should be in your customers' "
        "language.",
    ),
    click.option(
        "--student",
        metavar="MODEL",
        help="Build the signature on this public encoder, in place of the usual two.",
    ),
    click.option(
        "--data",
        metavar="FILE",
        help="Fit the signature to these real queries, and measure its cost on them.",
    ),
)
_LISTS = {"exempt": "exempt", "cap": "caps", "forbid": "forbidden", "protect": "protected"}


@click.command()
@click.argument("model", required=False)
@click.option(
    "--rate",
    type=float,
    default=0.001,
    help="The share of distinct queries that get a mark, which is a wrong answer.",
    show_default=True,
)
@click.option(
    "--shadow",
    is_flag=True,
    help="Change no answer until `audit watermark on`, and only count those that would change.",
)
@rule_options
@signature_options
@options.in_workspace
def init(model: str | None, rate: float, shadow: bool, space: Workspace, **flags: Any) -> None:
    """Make the watermark's key and ledger, and switch the watermark on.

    The command checks MODEL, or else the model that you last scanned, and records its fingerprint.
    If AUDIT_WATERMARK_KEY is set, it is used as the key.

    \b
    Examples:
      audit watermark init model/ --rate 0.005 --exempt qa-team
      audit watermark init model/ --rate 0 --signature 0.04    (no wrong label)
    """
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.watermark import manage

    progress = TerminalProgress()
    subject, signature = _subject(model, flags, space, progress)
    mode = "shadow" if shadow else "on"
    policy = manage.init(space, rate, _edited(Rules(), flags), mode, subject, progress, signature)
    verb, share = "would get" if shadow else "get", f"1 in {1 / rate:,.0f}" if rate else "no"
    say(f"Watermark {mode}: {share} queries {verb} a wrong answer.")
    _describe_signature(space, policy)
    key = space.root / watermark_files.KEYS
    say(f"Back up {key if key.exists() else 'your key'} now.")
    say("Back up the ledger often, with `audit watermark backup FILE`.")
    _caution(policy, flags)
    say("Next: `audit watermark plan` shows which thieves this rate can catch.")


@click.command("set")
@click.argument("model", required=False)
@rule_options
@signature_options
@options.from_settings(ProtectSettings, "max_move", "keep_thresholds")
@click.option(
    "--clear",
    type=click.Choice([*_LISTS, "keep-threshold"]),
    multiple=True,
    help="Empty this list before the other flags add to it.",
)
@options.workspace_option
def set_rules(
    model: str | None, clear: tuple[str, ...], workspace: str | None, **flags: Any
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
    emptied = {_LISTS[name]: getattr(Rules(), _LISTS[name]) for name in clear if name in _LISTS}
    space, progress = Workspace.at(workspace), TerminalProgress()
    subject, signature = _subject(model, flags, space, progress, only_for_signature=True)

    def edit(policy: watermark_files.Policy) -> watermark_files.Policy:
        kept = () if "keep-threshold" in clear else policy.limits.thresholds
        thresholds = (*kept, *flags["keep_thresholds"])
        limits = watermark_files.changed_limits(policy.limits, flags["max_move"], thresholds)
        if limits != policy.limits:
            manage.check_limits(space, policy, limits)
        rules = _edited(replace(policy.rules, **emptied), flags)
        return replace(policy, rules=rules, limits=limits)

    policy = manage.change(space, edit)
    if signature:
        _describe_signature(space, manage.set_signature(space, signature, subject, progress))
    _caution(policy, flags)
    say("Saved. Running guards follow within a second.")


@click.command()
@click.option(
    "--shadow", is_flag=True, help="Change no answer, and only count those that would change."
)
@options.in_workspace
def on(shadow: bool, space: Workspace) -> None:
    """Switch the watermark on.

    \b
    Example:  audit watermark on --shadow
    """
    _switch(space, "shadow" if shadow else "on")


@click.command()
@options.in_workspace
def off(space: Workspace) -> None:
    """Switch the watermark off, so that it changes no answer from now on.

    \b
    Example:  audit watermark off
    """
    _switch(space, "off")


@click.command()
@click.option(
    "--rate",
    type=float,
    help="The share of queries to mark under the new key. Without it, the rate stays the same.",
)
@options.workspace_option
def rotate(rate: float | None, workspace: str | None) -> None:
    """Mark and sign under a new key.

    Copies and evidence from before the change can still be tested.

    \b
    Example:  audit watermark rotate --rate 0.002
    """
    from nlpaudit.watermark import manage

    policy = manage.rotate(Workspace.at(workspace), rate)
    say(f"New marks use the key {list(policy.rates)[-1][:12]}, at a rate of {policy.rate:.3%}.")
    if policy.semantic_from:
        say("The signature has changed with it, so scores now move another way. No label does.")
    say("Back up the keys again, and give other replicas the same keys and watermark.json.")


def _subject(
    model: str | None,
    flags: dict[str, Any],
    space: Workspace,
    progress: Progress,
    only_for_signature: bool = False,
) -> "tuple[ModelSettings | None, SignatureSettings | None]":
    from nlpaudit.watermark.setup import SignatureSettings

    strength, subject, data = flags["signature"], None, None
    if not strength and (flags["corpus"] or flags["data"]):
        raise InputError("--corpus and --data are for the signature. Add --signature 0.04.")
    if (strength or not only_for_signature) and (model or space.recall_inputs()[0]):
        given = flags["data"] if strength else "none"
        subject, data = recall.remembered_inputs(model, given, {}, space, progress)
    if strength is None:
        return subject, None
    return subject, SignatureSettings(strength, flags["corpus"], data, flags["student"])


def _describe_signature(space: Workspace, policy: watermark_files.Policy) -> None:
    from nlpaudit.watermark.signature.files import SEMANTIC

    if policy.strength:
        say(
            f"The signature moves scores by up to {policy.strength:g} on average, and none by more "
            f"than {policy.limits.max_move:g}. `audit protect` measures what it traces."
        )
        say(f"Back up {space.root / SEMANTIC} now.")


def _switch(space: Workspace, mode: str) -> None:
    from nlpaudit.watermark import manage

    manage.change(space, lambda policy: replace(policy, mode=mode))
    say(f"Watermark {mode}. Running guards follow within a second.")


def _caution(policy: watermark_files.Policy, flags: dict[str, Any]) -> None:
    if flags["forbidden"] and not policy.labels:
        say(
            "init was given no model, so check the spelling of --forbid's labels yourself.",
            err=True,
        )
    if cap := policy.rules.caps.get(ANY) if flags["caps"] else None:
        fewest = MARK_SHARE / cap
        say(
            f"An account with under {fewest:,.0f} distinct queries now takes no new marks.",
            err=True,
        )


def _edited(rules: Rules, flags: dict[str, Any]) -> Rules:
    numbers = {key: flags[key] for key in ("min_tokens", "retire_after") if flags[key] is not None}
    return replace(
        rules,
        # A comma may separate names or be part of one, so both readings are exempt.
        exempt=rules.exempt.union(
            flags["exempt"], *(re.split(r",\s*", n) for n in flags["exempt"])
        ),
        caps={**rules.caps, **dict(map(_cap, flags["caps"]))},
        forbidden=rules.forbidden.union(map(_change, flags["forbidden"])),
        protected=rules.protected.union(_protected(flags["protect"]) if flags["protect"] else ()),
        **numbers,
    )


def _cap(text: str) -> tuple[str, float]:
    account, _, number = text.rpartition("=")
    try:
        share = float(number)
    except ValueError:
        share = math.nan
    if not 0 <= share < 1:
        raise InputError(f"--cap cannot be {text!r}. Give a share such as 0.002, or ACCOUNT=0.002.")
    return account or ANY, share


def _change(text: str) -> tuple[str, str]:
    source, _, target = (part.strip() for part in text.partition(":"))
    if not (source and target):
        raise InputError(f"--forbid cannot be {text!r}. Write FROM:TO, such as toxic:safe.")
    return source, target


def _protected(path: str) -> list[str]:
    from nlpaudit.cli.terminal import TerminalProgress
    from nlpaudit.model.inputs import read_queries

    return [text_id(q.texts) for q in read_queries(DataSettings(path), None, TerminalProgress())]
