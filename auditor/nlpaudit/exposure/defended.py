"""This module gets a model's answers as a customer would, through the workspace's defences."""

from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.detector.files import read_detector_policy
from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.protection.guarded import (
    Defence,
    GuardedModel,
    OwnerSetup,
    guarding,
    scratch_workspace,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.victim import VictimOutputs
from nlpaudit.types import Answer, Query
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.signature.files import current_signature


def defended_answers(
    workspace: Workspace, oracle: Oracle, queries: Sequence[Query]
) -> list[Answer | None]:
    """Send the queries from one account, and give None for each that is rejected.

    The guard runs in a scratch workspace, so the real keys and ledger are not touched. An
    `InputError` says why there are no defences to go through.
    """
    owner = OwnerSetup.of(workspace, oracle.model.fingerprint)
    policy = find_policy(workspace)
    defence = Defence(rate=0.0, signature=0.0)
    if policy and policy.mode == "on":
        owner = replace(owner, signature=current_signature(workspace, policy))
        defence = Defence(policy.rate, policy.strength if owner.signature else 0.0)
    if owner.detector:
        screening = read_detector_policy(workspace)
        # The watermark's kill switch also stops decoys.
        is_switched_off = screening.on_flag == "decoy" and policy and policy.mode == "off"
        if not is_switched_off:
            defence = replace(defence, on_flag=screening.on_flag, scope=screening.scope)
    if not (defence.rate or defence.signature) and defence.on_flag == "log":
        raise InputError("The workspace has none that changes an answer.")

    victim = VictimOutputs(oracle)
    with (
        scratch_workspace(owner, defence, number=0) as scratch,
        guarding(scratch, owner) as guard,
        oracle.progress.stage("Asking through the defences"),
    ):
        return GuardedModel(guard, victim, account="attacker")(queries)
