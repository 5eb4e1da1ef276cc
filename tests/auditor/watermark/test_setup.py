"""What is installed with a signature, and what the watermark reads of `protect`'s report."""

from dataclasses import fields, replace

from nlpaudit.protection.result import ProtectReport
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.outcome import ESCAPES, TRACED
from nlpaudit.watermark import setup, tracing
from nlpaudit.watermark.files import Policy
from nlpaudit.watermark.result import SignatureCost
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.signature.limits import Limits


def test_a_cost_is_kept_only_for_the_strength_and_limits_that_it_was_measured_under(tmp_path):
    workspace = Workspace(tmp_path)
    policy = Policy(mode="on", rates={"key": 0.0}, rules=Rules(), strength=0.03, semantic_from=1)
    cost = SignatureCost(
        strength=0.03,
        rows=10,
        mean_shift=0.02,
        largest_shift=0.04,
        share_shifted=0.5,
        labels_changed=0,
        calibration_error=None,
        calibration_error_signed=None,
    )
    prepared = setup.PreparedSignature(None, cost, policy.limits)
    for changed in (replace(policy, limits=Limits(0.5)), replace(policy, strength=0.1)):
        setup.keep_cost(workspace, changed, prepared)
        assert setup.kept_cost(workspace, changed) is None
    setup.keep_cost(workspace, policy, prepared)
    assert setup.kept_cost(workspace, policy) == cost


def test_the_watermark_reads_only_what_protect_writes():
    assert tracing.Tracing.schema_version == ProtectReport.schema_version
    read = {field.name for field in fields(tracing.Tracing)}
    assert read < {field.name for field in fields(ProtectReport)}


def test_a_thief_is_traced_from_the_budget_above_which_it_never_escapes():
    outcomes = {
        "steady": [TRACED] * 3,
        "late": [TRACED, ESCAPES, TRACED],
        "lost": [TRACED, ESCAPES],
    }
    thefts = [
        tracing.TheftOutcome(thief=thief, description="", queries=100 * place, outcome=outcome)
        for thief, by_budget in outcomes.items()
        for place, outcome in enumerate(by_budget, 1)
    ]
    assert tracing.traced_from(thefts) == {"steady": 100, "late": 300}
