"""`audit watermark plan` works out what a rate of marks costs, and how likely it is to work."""

import math
from dataclasses import asdict, replace

from nlpaudit.errors import InputError
from nlpaudit.progress import Progress
from nlpaudit.settings import ModelSettings
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.files import check_rate, find_policy
from nlpaudit.watermark.result import MarkPlan
from nlpaudit.watermark.setup import SignatureSettings, keep_cost
from nlpaudit.watermark.signature.terms import SigningTerms
from nlpaudit.watermark.tracing import current_tracing
from nlpaudit_watermark.evidence.alpha_budget import AlphaBudget
from nlpaudit_watermark.marks.power import Effect, chance_of_verdict, rate_needed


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
    """Calculate the cost of marks, and the chance of tracing a thief who sends `budget` queries.

    Accounts that appear later get less of alpha, so this assumes that the thief is the last of
    `accounts`. The plan also gives the rate at which the thief is traced with the wanted `chance`.
    """
    check_rate(rate, may_be_zero=beside_signature)
    if not effect.on_marks > effect.on_controls:
        raise InputError("--on-marks must be above --on-controls, or there is nothing to find.")
    alpha_budget = AlphaBudget({"thief": accounts}, beside_signature=beside_signature)
    log_share = alpha_budget.whole() if accounts == 1 else alpha_budget.account("thief")
    level = math.log(alpha) + log_share
    verdict_chance = chance_of_verdict(rate, budget, effect, level) if rate else 0.0
    return MarkPlan(
        rate=rate,
        budget=budget,
        alpha=alpha,
        effect=asdict(effect),
        expected_marks=rate * budget,
        daily_queries=daily_queries,
        wrong_answers_a_day=rate * daily_queries,
        chance_of_verdict=verdict_chance,
        wanted_chance=chance,
        rate_needed=rate_needed(chance, budget, effect, level),
    )


def with_signature(
    marks: MarkPlan,
    settings: SignatureSettings,
    model: ModelSettings | None,
    workspace: Workspace,
    progress: Progress,
) -> MarkPlan:
    """Add the signature's cost on real queries, and what `audit protect` found that it traces."""
    policy = find_policy(workspace)
    if policy and policy.strength == settings.strength:
        tracing = current_tracing(workspace, policy)
        if tracing:
            marks = replace(marks, signed_answers_needed=tracing.queries_to_trace.get("scores"))
    if not (model and settings.data):
        progress.notice("To measure what the signature costs, give MODEL and --data FILE.")
        return marks
    # It loads torch, which a plan for marks alone does without.
    from nlpaudit.watermark.preparation import load_and_prepare

    if policy:
        terms = SigningTerms.of(workspace, policy, settings.strength)
    else:
        terms = SigningTerms(settings.strength)
    prepared = load_and_prepare(workspace, settings, model, terms, progress, refit=False)
    if policy:
        keep_cost(workspace, policy, prepared)
    return replace(marks, signature=prepared.cost)
