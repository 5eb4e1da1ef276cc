"""This module chooses the defences that a drill tries: the owner's, and some to compare with."""

from dataclasses import dataclass, replace

from nlpaudit.detector.files import DetectorPolicy
from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.protection.drill.settings import DrillSettings
from nlpaudit.protection.guarded import Defence
from nlpaudit.settings import MAX_SHIFT
from nlpaudit.watermark.files import Policy
from nlpaudit_watermark.keys import MARK_SHARE

_MARKS_FOR_A_VERDICT = 80
"""The mark rate is raised until a thief's queries hold this many marks.

It is a judgement: more marks give a surer verdict, at a rate that is further from a real one.
"""
_NO_DEFENCE = Defence(rate=0.0, signature=0.0)


@dataclass(frozen=True)
class DefencePlan:
    """This holds the defences that a drill tries, and says how they relate to the workspace's."""

    by_name: dict[str, Defence]
    """No defence is here under two names."""
    configured: str | None
    """This names the one that stands for the workspace's defences, if that is tried."""
    keeps_configured_rate: bool
    """This is true if that one runs at the workspace's own mark rate."""
    actual: Defence
    """This is what the workspace has stored, with no raised rate, even if it is switched off."""
    mode: str | None
    """This is the watermark's mode, or None if the workspace has no watermark."""


def choose_defences(
    settings: DrillSettings,
    policy: Policy | None,
    screening: DetectorPolicy | None,
    can_sign: bool,
    can_mark: bool,
    progress: Progress,
) -> DefencePlan:
    """Choose those of the settings' defences that can run here, and the rate of their marks."""
    live_rate = 0.0
    live_strength = 0.0
    if policy and policy.mode == "on":
        if can_mark:
            live_rate = policy.rate
        if can_sign and policy.semantic_from:
            live_strength = policy.strength
    rate = _mark_rate(settings, live_rate) if can_mark else 0.0
    strength = _signature_strength(settings, live_strength) if can_sign else 0.0
    offered = _standard_defences(rate, strength, has_decoys=screening is not None and can_mark)

    configured_rate = rate if live_rate else 0.0
    configured = Defence(configured_rate, live_strength)
    if screening and _acts_on_flags(screening, policy):
        configured = replace(configured, on_flag=screening.on_flag, scope=screening.scope)
    chosen, configured_name = _select(settings, offered, configured)
    if not settings.rate and any(defence.rate > live_rate for defence in chosen.values()):
        progress.caution(
            f"Marks run at a raised rate of {rate:.2%}, so that {settings.budget:,} queries hold "
            "enough for a verdict. `audit watermark plan` shows what your own rate does."
        )

    actual = Defence(policy.rate, policy.strength) if policy else _NO_DEFENCE
    if screening:
        actual = replace(actual, on_flag=screening.on_flag, scope=screening.scope)
    mode = policy.mode if policy else None
    return DefencePlan(chosen, configured_name, configured.rate == live_rate, actual, mode)


def _mark_rate(settings: DrillSettings, live_rate: float) -> float:
    if settings.rate:
        return settings.rate
    if settings.fail_above is not None and live_rate:
        # A gate must test the rate that is really served.
        return live_rate
    assert settings.budget, "The preset has filled the budget in."
    return max(live_rate, min(MARK_SHARE, _MARKS_FOR_A_VERDICT / settings.budget))


def _signature_strength(settings: DrillSettings, live_strength: float) -> float:
    if settings.signature is not None:
        return settings.signature
    return live_strength or MAX_SHIFT


def _standard_defences(rate: float, strength: float, has_decoys: bool) -> dict[str, Defence]:
    """Return, by name, every defence that can run here, apart from the configured one."""
    watermarks = Defence(rate, strength)
    defences = {"watermarks": watermarks}
    if rate:
        defences["marks"] = replace(watermarks, signature=0.0)
    if strength:
        defences["signature"] = replace(watermarks, rate=0.0)
    if has_decoys:
        defences["decoy-accounts"] = replace(watermarks, on_flag="decoy", scope="account")
        defences["decoys"] = replace(watermarks, on_flag="decoy", scope="both")
    return defences


def _acts_on_flags(screening: DetectorPolicy, policy: Policy | None) -> bool:
    """Say whether a flag changes any reply. The watermark's kill switch also stops decoys."""
    if screening.on_flag == "decoy":
        return policy is None or policy.mode != "off"
    return screening.on_flag != "log"


def _select(
    settings: DrillSettings, offered: dict[str, Defence], configured: Defence
) -> tuple[dict[str, Defence], str | None]:
    """Return the defences to try, each once, and the name under which the configured one is."""
    is_a_gate = settings.fail_above is not None
    chosen = {name: offered[name] for name in settings.defences if name in offered}
    configured_name = None
    if configured != _NO_DEFENCE and (is_a_gate or "configured" in settings.defences):
        equal_names = (name for name, defence in chosen.items() if defence == configured)
        configured_name = next(equal_names, "configured")
        chosen = {configured_name: configured} | chosen
    if is_a_gate and configured_name is None:
        raise InputError(
            "--fail-above tests the workspace's defences, and none is on. Run `audit protect`, "
            "or `audit detector set --on-flag decoy`."
        )
    if not chosen:
        raise InputError(
            "None of those defences can run here. Decoys need `audit train-detector`, a signature "
            "needs a classifier, and `configured` needs one that is on."
        )
    distinct: dict[str, Defence] = {}
    for name, defence in chosen.items():
        if defence not in distinct.values():
            distinct[name] = defence
    return distinct, configured_name
