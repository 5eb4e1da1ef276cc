"""This is the first step of setting a signature up: fit or reuse it, and measure what it costs.

It is slow, so it holds no lock, and it writes nothing but the cache. `setup.install` is the second
step. `protect`, `drill` and the `watermark` commands all come through `prepare_signature`.
"""

from collections.abc import Sequence

from nlpaudit.errors import InputError
from nlpaudit.model.answers import Oracle
from nlpaudit.model.inputs import open_inputs, queries_of, queries_to_score
from nlpaudit.model.run.runner import Model
from nlpaudit.progress import Progress
from nlpaudit.settings import MAX_SHIFT, ModelSettings
from nlpaudit.storage.cache import Cache
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.overlap import distinct
from nlpaudit.types import Query
from nlpaudit.watermark.files import find_policy
from nlpaudit.watermark.setup import PreparedSignature, SignatureSettings
from nlpaudit.watermark.signature.cost import CostTrial, measure_cost, signer_for
from nlpaudit.watermark.signature.files import SemanticSignature, current_signature
from nlpaudit.watermark.signature.making import REAL_ROWS, make_signature
from nlpaudit.watermark.signature.materials import Materials
from nlpaudit.watermark.signature.terms import SigningTerms


def prepare_signature(
    workspace: Workspace,
    materials: Materials,
    real: Sequence[Query],
    trial: CostTrial | None,
    *,
    refit: bool,
) -> PreparedSignature:
    """Fit a signature to the `real` queries, and measure its cost if there is a `trial`.

    Without `refit`, a signature that the workspace signs with already is taken as it is.
    """
    signature = None if refit else _signature_in_force(workspace, materials.oracle.model)
    if signature is None:
        signature = make_signature(materials, real, workspace)
    if trial is None:
        return PreparedSignature(signature)
    cost = measure_cost(signature, trial, materials.oracle)
    return PreparedSignature(signature, cost, trial.terms.limits)


def load_and_prepare(
    workspace: Workspace,
    settings: SignatureSettings,
    model: ModelSettings,
    terms: SigningTerms,
    progress: Progress,
    *,
    refit: bool,
) -> PreparedSignature:
    """Prepare a signature for a command that has not yet opened the model and its data."""
    inputs = open_inputs(model, settings.data, progress, features=True)
    victim = inputs.loaded.model
    oracle = Oracle(victim, Cache.of(workspace), progress)
    compute = Compute(model.device, model.threads)
    materials = Materials(oracle, compute, settings.corpus, settings.student)
    real = queries_of(inputs.examples)
    trial = None
    if settings.data:
        row_by_query = {row.query: row for row in inputs.examples}
        sample = queries_to_score(victim.task, list(distinct(real)), REAL_ROWS)
        rows = [row_by_query[query] for query in sample]
        trial = CostTrial(terms, rows, settings.data.label_map)
    return prepare_signature(workspace, materials, real, trial, refit=refit)


def _signature_in_force(workspace: Workspace, model: Model) -> SemanticSignature | None:
    """Read the signature that the workspace signs with, and refuse one for another model."""
    signature = current_signature(workspace, find_policy(workspace))
    if signature is None:
        return None
    if not signer_for(signature, SigningTerms(MAX_SHIFT)).fits(model, model.fingerprint):
        raise InputError(
            "The workspace's signature was made for another model or other labels. Give that "
            "model, or another --workspace."
        )
    return signature
