"""The settings that a drill tries: the owner's own, and some to compare it with."""

from dataclasses import dataclass, replace

from nlpaudit.detector.files import DetectorPolicy
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.protection.drill.settings import DrillSettings
from nlpaudit.protection.guarded import Defence
from nlpaudit.settings import MAX_SHIFT
from nlpaudit.watermark.files import Policy
from nlpaudit_watermark.keys import MARK_SHARE

MARKS_FOR_A_VERDICT = 80


@dataclass(frozen=True)
class Lineup:
    defences: dict[str, Defence]
    """By name, each once."""
    configured: str | None
    """Which of them stands for the workspace's own."""
    own_rate: bool
    """Whether that one runs at the workspace's own mark rate."""
    actual: Defence
    """As the workspace has it, with no raised rate."""
    mode: str | None


def choose_defences(
    settings: DrillSettings,
    policy: Policy | None,
    screening: DetectorPolicy | None,
    can_sign: bool,
    can_mark: bool,
    progress: Progress,
) -> Lineup:
    live = policy if policy and policy.mode == "on" else None
    own_rate, budget = live.rate if live else 0.0, settings.budget or 0
    rate = settings.rate or max(own_rate, min(MARK_SHARE, MARKS_FOR_A_VERDICT / budget))
    gated = settings.fail_above is not None
    if not can_mark:
        rate = own_rate = 0.0
    elif gated and own_rate and not settings.rate:
        rate = own_rate
    own_strength = live.strength if live and live.semantic_from else 0.0
    strength = own_strength or MAX_SHIFT if settings.signature is None else settings.signature
    both = Defence(rate, strength * can_sign)
    offered = {"watermarks": both} | ({"marks": replace(both, signature=0.0)} if rate else {})
    if both.signature:
        offered["signature"] = replace(both, rate=0.0)
    if screening and can_mark:
        offered["decoy-accounts"] = replace(both, on_flag="decoy", scope="account")
        offered["decoys"] = replace(both, on_flag="decoy", scope="both")

    own = Defence(rate * bool(own_rate), own_strength * can_sign)
    switched_off = policy is not None and policy.mode == "off"
    idle = ("log", "decoy") if switched_off else ("log",)
    if screening and screening.on_flag not in idle:
        own = replace(own, on_flag=screening.on_flag, scope=screening.scope)
    chosen = {name: offered[name] for name in settings.defences if name in offered}
    name = None
    if own != Defence(0.0, 0.0) and (gated or "configured" in settings.defences):
        name = next((name for name in chosen if chosen[name] == own), "configured")
        chosen = {name: own} | chosen
    if gated and name is None:
        raise InputError(
            "--fail-above tests the workspace's defences, and none is on. Run `audit protect`, "
            "or `audit detector set --on-flag decoy`."
        )
    if not chosen:
        raise InputError(
            "None of those defences can run here. Decoys need `audit train-detector`, a signature "
            "needs a classifier, and `configured` needs one that is on."
        )
    if not settings.rate and any(defence.rate > own_rate for defence in chosen.values()):
        progress.caution(
            f"Marks run at a raised rate of {rate:.2%}, so that {budget:,} queries hold enough for "
            "a verdict. `audit watermark plan` shows what your own rate does."
        )
    first = {defence: title for title, defence in reversed(chosen.items())}
    actual = Defence(policy.rate, policy.strength) if policy else Defence(0.0, 0.0)
    if screening:
        actual = replace(actual, on_flag=screening.on_flag, scope=screening.scope)
    distinct = {title: defence for title, defence in chosen.items() if first[defence] == title}
    return Lineup(distinct, name, own.rate == own_rate, actual, policy.mode if policy else None)
