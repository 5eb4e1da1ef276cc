"""What a mark rate costs customers, and what it buys against a thief."""

import math
from dataclasses import asdict

from nlpaudit.errors import InputError
from nlpaudit.report.watermark import MarkPlan
from nlpaudit.watermark_files import check_rate
from nlpaudit_watermark.allowance import Allowance
from nlpaudit_watermark.power import Effect, chance_of_verdict, rate_needed


def plan(
    rate: float,
    budget: int,
    *,
    daily_queries: int,
    chance: float,
    alpha: float,
    effect: Effect,
    accounts: int,
) -> MarkPlan:
    """Assumes the worst place for the thief among `accounts`: the last to appear."""
    check_rate(rate)
    if not effect.on_marks > effect.on_controls:
        raise InputError("--on-marks must be above --on-controls, or there is nothing to find.")
    allowance = Allowance({"thief": accounts})
    level = math.log(alpha) + (allowance.whole() if accounts == 1 else allowance.account("thief"))
    return MarkPlan(
        rate=rate,
        budget=budget,
        alpha=alpha,
        effect=asdict(effect),
        expected_marks=rate * budget,
        daily_queries=daily_queries,
        wrong_answers_a_day=rate * daily_queries,
        chance_of_verdict=chance_of_verdict(rate, budget, effect, level),
        wanted_chance=chance,
        rate_needed=rate_needed(chance, budget, effect, level),
    )
