"""What a mark rate costs customers, and what it buys against a thief."""

import math
from dataclasses import asdict, replace

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.report.watermark import MarkPlan
from nlpaudit.settings import DataSettings, ModelSettings
from nlpaudit.storage.watermark_files import (
    check_rate,
    check_strength,
    find_policy,
    policy_keys,
    read_design,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.alpha_budget import AlphaBudget
from nlpaudit_watermark.keys import KEY_BYTES, Key
from nlpaudit_watermark.power import Effect, chance_of_verdict, rate_needed
from nlpaudit_watermark.word_votes.signing import answers_needed


def plan(
    rate: float,
    budget: int,
    *,
    daily_queries: int,
    chance: float,
    alpha: float,
    effect: Effect,
    accounts: int,
    beside_signature: bool = False,
) -> MarkPlan:
    """Assumes the worst place for the thief among `accounts`: the last to appear."""
    check_rate(rate, may_be_zero=beside_signature)
    if not effect.on_marks > effect.on_controls:
        raise InputError("--on-marks must be above --on-controls, or there is nothing to find.")
    alpha_budget = AlphaBudget({"thief": accounts}, beside_signature=beside_signature)
    level = math.log(alpha) + (
        alpha_budget.whole() if accounts == 1 else alpha_budget.account("thief")
    )
    return MarkPlan(
        rate=rate,
        budget=budget,
        alpha=alpha,
        effect=asdict(effect),
        expected_marks=rate * budget,
        daily_queries=daily_queries,
        wrong_answers_a_day=rate * daily_queries,
        chance_of_verdict=chance_of_verdict(rate, budget, effect, level) if rate else 0.0,
        wanted_chance=chance,
        rate_needed=rate_needed(chance, budget, effect, level),
    )


def with_signature(
    marks: MarkPlan,
    strength: float,
    inputs: tuple[ModelSettings, DataSettings] | None,
    workspace: Workspace,
    progress: Progress,
) -> MarkPlan:
    """Adds the signature's cost on real queries, under the workspace's key or else a stand-in."""
    check_strength(strength)
    if inputs is None:
        progress.notice("To measure what the signature costs, give MODEL and --data FILE.")
        return replace(marks, signed_answers_needed=answers_needed(strength))
    from nlpaudit.extraction.signing import draft
    from nlpaudit.model.inputs import open_inputs
    from nlpaudit.workflows.watermark.signature_setup import keep_cost
    from nlpaudit.workflows.watermark.signing import measure_cost

    opened, policy = open_inputs(*inputs, progress), find_policy(workspace)
    model = opened.loaded.model
    design = read_design(workspace) or draft(model, None, progress)
    key = policy_keys(workspace, policy)[-1] if policy else Key(bytes(KEY_BYTES))
    real = inputs[1], opened.examples
    cost = measure_cost(model, real, (design, key, strength), progress)
    if policy and policy.strength == strength:
        keep_cost(workspace, cost)
    return replace(marks, signature=cost, signed_answers_needed=answers_needed(cost.mean_shift))
