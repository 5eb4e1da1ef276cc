"""Tries a signature on a model and its real queries."""

from nlpaudit.extraction.answers import Oracle
from nlpaudit.extraction.guarded import OwnerSetup
from nlpaudit.extraction.jobs import Compute
from nlpaudit.extraction.runner import Runner
from nlpaudit.extraction.thieves import PUBLIC_ENCODERS
from nlpaudit.guarding.signer import make_signer
from nlpaudit.model.health import examine
from nlpaudit.model.inputs import open_inputs, queries_of
from nlpaudit.progress import Progress
from nlpaudit.protection import cost
from nlpaudit.protection.signature import Draft, SignatureMaker, real_sample
from nlpaudit.report.watermark import SignatureCost
from nlpaudit.settings import DataSettings, ModelSettings, PathLike
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.signature_files import current_signature, read_signer
from nlpaudit.storage.watermark_files import Policy, find_policy, policy_keys
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.kinds import Capability
from nlpaudit_watermark.keys import KEY_BYTES, Key
from nlpaudit_watermark.semantic.spec import SemanticSpec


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
        inputs, policy = open_inputs(model, data, progress, features=True), find_policy(workspace)
        self._workspace, self._data, self._examples = workspace, data, inputs.examples
        self._oracle = oracle = Oracle(inputs.loaded.model, Cache.of(workspace), progress)
        self._owner = OwnerSetup.of(workspace, oracle.model.fingerprint)
        real = queries_of(inputs.examples)
        self._real = real_sample(oracle.model.task, real, self._owner.detector)
        runner = Runner(oracle, Compute(model.device, model.threads))
        encoders = (student,) if student else PUBLIC_ENCODERS
        self._maker = SignatureMaker(oracle, runner, self._owner.detector, corpus, encoders)
        # Only `audit protect` lets a signature change labels.
        upgraded = policy and policy.semantic_from
        self.max_changed = read_signer(workspace).max_changed if upgraded else 0.0

    def draft(self, spec: SemanticSpec | None) -> Draft:
        return self._maker.draft(self._real, spec)

    def cost(self, policy: Policy | None, strength: float | None = None) -> SignatureCost:
        """Of the workspace's signature, or of one made on the spot. By default at its strength."""
        strength = strength or (policy.strength if policy else 0.0)
        key = policy_keys(self._workspace, policy)[-1] if policy else Key(bytes(KEY_BYTES))
        stored = current_signature(self._workspace, policy)
        signature = stored or self.draft(None).tuned(key, self.max_changed, strength)
        signer = make_signer(signature, key, strength, self._owner.rules)
        queries = self._real or queries_of(self._examples)
        signed = cost.sign_all(signer, self._oracle, self._owner.detector, queries)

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
