"""This module decides whether a suspect's weights are the owner's, or were made from them.

It first matches the suspect's neurons to the owner's, whatever their names, order and scale. A
match shows only that the two are of one family, as all models trained from one public checkpoint
are. A leak is told from a sibling by a stamp, or by how much the suspect has of the change that
only the owner's training run made to that checkpoint.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from huggingface_hub import metadata_load

from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.load.embedder_folder import survey_any
from nlpaudit.model.load.folder import ModelFolder
from nlpaudit.model.load.source import locate
from nlpaudit.progress import Notices, Progress
from nlpaudit.settings import ALPHA, ModelSettings
from nlpaudit.storage.files import digest
from nlpaudit.storage.workspace import Workspace
from nlpaudit.watermark.suspect_folder import survey_suspect
from nlpaudit.watermark.weights.stamps import read_stamps
from nlpaudit.watermark.weights.tensors import read_tensors
from nlpaudit.watermark.weights_result import (
    CANNOT_TELL,
    DERIVED,
    IDENTICAL,
    NOT_DERIVED,
    Comparison,
    StampResult,
)
from nlpaudit_watermark.evidence.judgement import SMALLEST_P
from nlpaudit_watermark.weights import stamp
from nlpaudit_watermark.weights.lineage import Kinship, kinship, may_be_a_rerun
from nlpaudit_watermark.weights.matching import Match, Tensors, layer_matrices, match, word_table

# These thresholds are judgements, and docs/benchmarks.md shows how they fare on leaks and siblings.
# Stricter ones answer "cannot tell" more often, and looser ones risk a wrong answer.
_RELATED = 0.3
"""A model is of the owner's family if it has this share of the owner's neurons."""
_KEPT_NEURONS = 0.9
"""A matrix counts as kept if the suspect has this share of its neurons."""
_FEWEST_KEPT_MATRICES = 2
"""A model is also of the owner's family if it has kept this many matrices."""
_LEAK_LOWEST = 0.9
"""A leak has at least this share of the change that only the owner's run made."""
_LEAK_HIGHEST = 1.25
"""A leak has at most this share. It is above 1, as more training on the same data adds to it."""
_MOST_ERROR = 0.2
"""In a leak, the quartiles of that share over the matrices are no further apart than this."""
_SIBLING = 0.6
"""A model with less than this share was trained apart from the owner's."""


def survey_own(settings: ModelSettings, progress: Progress) -> ModelFolder:
    """Survey a model folder that the owner trusts, unlike a suspect's."""
    tokenizer = None
    if settings.tokenizer:
        tokenizer = locate(settings.tokenizer, progress, weights=False)
    return survey_any(locate(settings.name, progress), tokenizer, settings, progress)


def weights_digest(tensors: Tensors) -> str:
    """Return a digest of the weights that does not depend on their files, names or order."""
    return digest(sorted(_tensor_digests(tensors)))


def _tensor_digests(tensors: Tensors) -> list[str]:
    return [
        hashlib.sha256(np.ascontiguousarray(tensor).data).hexdigest() for tensor in tensors.values()
    ]


def _blank_matrices(tensors: Tensors) -> int:
    """Count the matrices that hold only zeros."""
    return sum(1 for tensor in tensors.values() if tensor.ndim == 2 and not tensor.any())


@dataclass(frozen=True, kw_only=True)
class _Likeness:
    """This says how like the owner's weights a suspect's are, without regard to a base."""

    neurons_found: float
    is_related: bool
    is_identical: bool
    is_readable: bool
    extra_blank_matrices: int
    """The suspect has this many more matrices of zeros than the owner."""


@dataclass(frozen=True)
class _Lineage:
    """This is what the public base adds. The defaults stand for a base that was not read."""

    kinship: Kinship | None = None
    may_be_rerun: bool = False
    """Another run with the owner's data and seed could explain the suspect."""
    owner_is_base: bool = False


def compare_weights(
    model: ModelSettings,
    suspect: ModelSettings,
    base: str | None,
    workspace: Workspace,
    notices: Notices,
) -> Comparison:
    """Compare a suspect with the owner's model, whose training started from `base`."""
    folder = survey_own(model, notices)
    with notices.stage("Comparing the weights"):
        # The suspect's text is never tokenised, so it needs no tokenizer of its own.
        suspect = replace(suspect, tokenizer=suspect.tokenizer or str(folder.tokenizer))
        owner_weights = read_tensors(folder)
        suspect_folder = survey_suspect(suspect, notices)
        if suspect_folder.adapter and suspect_folder.adapter.base == folder.path:
            raise InputError(
                f"{suspect.name} is an adapter that names {model.name} as its base. It holds none "
                "of those weights itself, so there are none to compare."
            )
        suspect_weights = read_tensors(suspect_folder)
        matches = match(owner_weights, suspect_weights)
        likeness = _likeness(owner_weights, suspect_weights, matches)
        stamps = _test_stamps(owner_weights, matches, workspace, notices)
        base = base or _stated_base(folder, notices)
        lineage = _Lineage()
        if base and likeness.is_related:
            base_model = ModelSettings(base, tokenizer=str(folder.tokenizer))
            base_weights = read_tensors(survey_own(base_model, notices))
            lineage = _lineage(owner_weights, suspect_weights, base_weights, matches, likeness)
    relation, headline = _relation(stamps, likeness, lineage, base)
    report = Comparison(
        relation=relation,
        headline=headline,
        model=model.name,
        suspect=suspect.name,
        base=base,
        neurons_found=likeness.neurons_found,
        stamps=stamps,
        notices=notices.messages,
        cautions=notices.cautions,
    )
    if kin := lineage.kinship:
        return replace(
            report, change_kept=kin.whole, own_change_kept=kin.accidental, cosine=kin.cosine
        )
    return report


def _likeness(owner: Tensors, suspect: Tensors, matches: Sequence[Match]) -> _Likeness:
    shares_found = [matrix.is_same_neuron.mean() for matrix in matches]
    neurons_found = float(np.mean(shares_found)) if matches else 0.0
    # Layers that were zeroed, dropped or added must not hide those that are the owner's.
    kept_matrices = sum(1 for share in shares_found if share >= _KEPT_NEURONS)
    return _Likeness(
        neurons_found=neurons_found,
        is_related=neurons_found >= _RELATED or kept_matrices >= _FEWEST_KEPT_MATRICES,
        is_identical=set(_tensor_digests(owner)) <= set(_tensor_digests(suspect)),
        is_readable=bool(layer_matrices(owner) and (matches or layer_matrices(suspect))),
        extra_blank_matrices=_blank_matrices(suspect) - _blank_matrices(owner),
    )


def _lineage(
    owner: Tensors, suspect: Tensors, base: Tensors, matches: Sequence[Match], likeness: _Likeness
) -> _Lineage:
    """Measure how much the suspect has of the change that the owner's training made to `base`."""
    if not base:
        return _Lineage()
    # Hashing a whole model is slow, and only the headline for an identical suspect needs this.
    owner_is_base = likeness.is_identical and weights_digest(owner) == weights_digest(base)
    base_matches = match(owner, base, [matrix.neurons for matrix in matches])
    kin = kinship(owner, matches, base_matches) if base_matches else None
    if kin is None:
        return _Lineage(owner_is_base=owner_is_base)
    owner_words = word_table(owner, owner)
    suspect_words = word_table(owner, suspect)
    base_words = word_table(owner, base)
    may_be_rerun = may_be_a_rerun(kin.accidental, owner_words, suspect_words, base_words)
    return _Lineage(kin, may_be_rerun, owner_is_base)


def _relation(
    stamps: Sequence[StampResult], likeness: _Likeness, lineage: _Lineage, base: str | None
) -> tuple[str, str]:
    """Return the suspect's relation to the owner's model, and a headline that says why."""
    found_stamps = [result for result in stamps if result.found]
    if found_stamps:
        recipients = ", ".join(repr(result.recipient) for result in found_stamps)
        p_value = max(SMALLEST_P, *(result.p_value for result in found_stamps))
        return DERIVED, f"The suspect has the stamp of {recipients} (p = {p_value:.0e})."
    if likeness.is_identical:
        headline = "The suspect's weights are exactly yours."
        if lineage.owner_is_base:
            headline += " So are the public base's."
        return IDENTICAL, headline
    if not likeness.is_readable:
        return CANNOT_TELL, (
            "The weights are packed in a way that cannot be read, such as in 4 bits."
        )
    if likeness.is_related:
        return _relation_by_lineage(lineage, base)
    if likeness.extra_blank_matrices > 0:
        return CANNOT_TELL, (
            f"{likeness.extra_blank_matrices} of the suspect's matrices hold only zeros or no "
            "numbers, so its file is damaged. Get a whole copy of it."
        )
    return NOT_DERIVED, (
        "The suspect's weights are unrelated to yours. It may still have learnt from your "
        "answers, which only a watermark can show."
    )


def _relation_by_lineage(lineage: _Lineage, base: str | None) -> tuple[str, str]:
    """Tell a leak from a sibling, for a suspect that is of the owner's family."""
    kin = lineage.kinship
    if base is None:
        return CANNOT_TELL, (
            "The suspect is of your model's family, as any model trained from the same public one "
            "would be. Give --base the very checkpoint that your training started from."
        )
    if kin is None:
        return CANNOT_TELL, (
            f"Your model's layers are those of {base}, or are unrelated to them, so there is no "
            "change of your own to look for. Check --base."
        )
    share = (
        f"{max(0.0, kin.accidental):.0%} of the change that only your training run made to {base}"
    )
    if _LEAK_LOWEST <= kin.accidental <= _LEAK_HIGHEST and kin.error <= _MOST_ERROR:
        if lineage.may_be_rerun:
            return CANNOT_TELL, (
                f"The suspect has {share}. A leak would, and so would another run with your own "
                "data and seed. Ask who could have had those."
            )
        return DERIVED, (
            f"The suspect was made from your weights: it has {share}. That holds if your training "
            "started from that very checkpoint."
        )
    if kin.accidental < _SIBLING:
        return NOT_DERIVED, f"The suspect was trained apart from yours: it has only {share}."
    return CANNOT_TELL, f"The suspect has {share}, which fits neither a leak nor a separate run."


def _test_stamps(
    owner: Tensors, matches: Sequence[Match], workspace: Workspace, progress: Progress
) -> list[StampResult]:
    """Test for the stamp of everyone who was given these weights, and put the likeliest first."""
    stamps = read_stamps(workspace)
    if not stamps.releases:
        return []
    owner_digest = weights_digest(owner)
    releases = [release for release in stamps.releases if release.weights == owner_digest]
    recipients = list(dict.fromkeys(release.recipient for release in releases))
    if not recipients:
        progress.notice("No stamp was tested: each was put on other weights. Give those as MODEL.")
        return []
    evidence = stamp.evidence(owner, matches)
    results = []
    for recipient in recipients:
        z = stamp.z_score(owner, matches, evidence, stamps.key, recipient)
        # This is Hoeffding's bound on a sum of random signs, with Bonferroni's correction.
        tail_bound = math.exp(-(max(0.0, z) ** 2) / 2)
        p_value = min(1.0, len(recipients) * tail_bound)
        results.append(StampResult(recipient, z, p_value, found=p_value < ALPHA))
    return sorted(results, key=lambda result: -result.z)


def _stated_base(folder: ModelFolder, progress: Progress) -> str | None:
    """Return the base that the model's card or config names, if it can be found.

    A base is never guessed, since an earlier ancestor would make a sibling look like a leak.
    """
    if folder.adapter:
        return str(folder.adapter.base)
    try:
        card = metadata_load(folder.path / "README.md") or {}
    except Exception:  # There is no card, or it is not valid YAML.
        card = {}
    for name in (card.get("base_model"), folder.config.get("_name_or_path")):
        try:
            if isinstance(name, str) and not locate(name, progress).samefile(Path(folder.path)):
                progress.notice(f"Taking {name} as the base, as the model's own files say.")
                return name
        except AuditError:
            continue
    return None
