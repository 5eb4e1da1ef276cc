"""Tries a signature on a model and its real queries."""

from nlpaudit.model.answers import Oracle
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import open_inputs, queries_of
from nlpaudit.progress import Progress
from nlpaudit.protection.guarded import OwnerSetup, trial_key
from nlpaudit.settings import DataSettings, ModelSettings, PathLike
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.answer_kind import Capability
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.watermark.files import Policy, policy_keys
from nlpaudit.watermark.result import SignatureCost
from nlpaudit.watermark.signature import cost
from nlpaudit.watermark.signature.files import SemanticSignature, current_signature
from nlpaudit.watermark.signature.making import make_signature, real_sample
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.signer import make_signer


class SignatureTrial:
    def __init__(
        self,
        workspace: Workspace,
        model: ModelSettings,
        data: DataSettings | None,
        corpus: PathLike | None,
        student: str | None,
        progress: Progress,
    ) -> None:
        inputs = open_inputs(model, data, progress, features=True)
        self._workspace = workspace
        self._data = data
        self._examples = inputs.examples
        self._oracle = Oracle(inputs.loaded.model, Cache.of(workspace), progress)
        compute = Compute(model.device, model.threads)
        self._materials = Materials(self._oracle, compute, corpus, student)

    def signature(self) -> SemanticSignature:
        return make_signature(self._materials, queries_of(self._examples), self._workspace)

    def cost(self, policy: Policy | None, strength: float | None = None) -> SignatureCost:
        """Measure the workspace's signature, or a new one. By default at the policy's strength."""
        strength = strength or (policy.strength if policy else 0.0)
        key = policy_keys(self._workspace, policy)[-1] if policy else trial_key(0)
        owner = OwnerSetup.of_policy(policy, self._oracle.model.fingerprint)
        signature = current_signature(self._workspace, policy) or self.signature()
        signer = make_signer(signature.signer, key, strength, owner.limits, owner.rules)
        queries = real_sample(self._oracle.model.task, queries_of(self._examples), None)
        signed = cost.sign_all(signer, self._oracle, queries)

        model, by_query = self._oracle.model, {row.query: row for row in self._examples}
        if not (self._data and model.task.can(Capability.MARKS)):
            return cost.summarise(strength, signed)
        true = self._oracle.ask(queries, "Labelling real queries")
        truths = examine(model, [by_query[q] for q in queries], true, self._data.label_map).truths
        known = [row for row, truth in enumerate(truths) if truth is not None]
        errors = [
            cost.calibration_error(
                [answers[row] for row in known],
                [model.task.correctness(answers[row], truths[row]) for row in known],
            )
            if known
            else None
            for answers in (true, [each.answer for each in signed])
        ]
        return cost.summarise(strength, signed, (errors[0], errors[1]))
