"""Are a suspect's weights the owner's, or made from them?"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from huggingface_hub import metadata_load

from nlpaudit.errors import AuditError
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
from nlpaudit_watermark.weights import stamp
from nlpaudit_watermark.weights.lineage import Kinship, kinship, may_be_a_rerun
from nlpaudit_watermark.weights.matching import Match, Tensors, layer_matrices, match, word_table

_RELATED = 0.3
"""The share of the owner's neurons that a model must have to be of its family."""
_KEPT_NEURONS, _FEWEST_KEPT_MATRICES = 0.9, 2
"""A model is also of the family if it has that share of the neurons of so many matrices."""
_LEAK, _SIBLING, _MOST_ERROR = (0.9, 1.25), 0.6, 0.2
"""Shares of the owner's own change. Further training on the same data adds to it."""


def survey_own(settings: ModelSettings, progress: Progress) -> ModelFolder:
    other = locate(settings.tokenizer, progress, weights=False) if settings.tokenizer else None
    return survey_any(locate(settings.name, progress), other, settings, progress)


def weights_digest(tensors: Tensors) -> str:
    """The same whatever the files and the names are."""
    return digest(
        sorted(hashlib.sha256(np.ascontiguousarray(t).data).hexdigest() for t in tensors.values())
    )


def _digests(tensors: Tensors) -> set[str]:
    return {hashlib.sha256(np.ascontiguousarray(own).data).hexdigest() for own in tensors.values()}


def _blank_matrices(tensors: Tensors) -> int:
    return sum(own.ndim == 2 and not own.any() for own in tensors.values())


def compare_weights(
    model: ModelSettings, suspect: ModelSettings, base: str | None, space: Workspace, say: Notices
) -> Comparison:
    folder = survey_own(model, say)
    with say.stage("Comparing the weights"):
        # The suspect's text is never tokenised, so it needs no tokenizer of its own.
        suspect = replace(suspect, tokenizer=suspect.tokenizer or str(folder.tokenizer))
        owner, theirs = read_tensors(folder), read_tensors(survey_suspect(suspect, say))
        matches, own_digest = match(owner, theirs), weights_digest(owner)
        found = float(np.mean([each.found.mean() for each in matches])) if matches else 0.0
        # Layers that were zeroed, dropped or added must not hide those that are the owner's.
        kept_matrices = sum(each.found.mean() >= _KEPT_NEURONS for each in matches)
        is_related = found >= _RELATED or kept_matrices >= _FEWEST_KEPT_MATRICES
        same = _digests(owner) <= _digests(theirs)
        readable = bool(layer_matrices(owner) and (matches or layer_matrices(theirs)))
        blank = _blank_matrices(theirs) - _blank_matrices(owner)
        stamps = _stamps(owner, own_digest, matches, space, say)
        start, base = None, base or _stated_base(folder, say)
        if base and is_related:
            start = read_tensors(
                survey_own(ModelSettings(base, tokenizer=str(folder.tokenizer)), say)
            )
        shared = start and match(owner, start, [each.neurons for each in matches])
        kin = kinship(owner, matches, shared) if shared else None
        rerun = bool(
            kin
            and start
            and may_be_a_rerun(kin.own, *(word_table(owner, t) for t in (owner, theirs, start)))
        )
    if named := [repr(each.recipient) for each in stamps if each.found]:
        p_value = max(each.p_value for each in stamps if each.found)
        verdict = (
            DERIVED,
            f"The suspect has the stamp of {', '.join(named)} (p = {max(p_value, 1e-300):.0e}).",
        )
    elif same:
        public = start is not None and own_digest == weights_digest(start)
        verdict = (
            IDENTICAL,
            "The suspect's weights are exactly yours." + " So are the public base's." * public,
        )
    elif not readable:
        verdict = (
            CANNOT_TELL,
            "The weights are packed in a way that cannot be read, such as in 4 bits.",
        )
    elif blank > 0 and not is_related:
        verdict = (
            CANNOT_TELL,
            f"{blank} of the suspect's matrices hold only zeros or no numbers, so its file is "
            "damaged. Get a whole copy of it.",
        )
    elif not is_related:
        verdict = (
            NOT_DERIVED,
            (
                "The suspect's weights are unrelated to yours. It may still have learnt from your "
                "answers, which only a watermark can show."
            ),
        )
    else:
        verdict = _by_kinship(kin, base, rerun)
    return Comparison(
        relation=verdict[0],
        headline=verdict[1],
        model=model.name,
        suspect=suspect.name,
        base=base,
        neurons_found=found,
        change_kept=kin.whole if kin else None,
        own_change_kept=kin.own if kin else None,
        cosine=kin.cosine if kin else None,
        stamps=stamps,
        notices=say.messages,
        cautions=say.cautions,
    )


def _by_kinship(kin: Kinship | None, base: str | None, rerun: bool) -> tuple[str, str]:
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
    share = f"{max(0.0, kin.own):.0%} of the change that only your training run made to {base}"
    if _LEAK[0] <= kin.own <= _LEAK[1] and kin.error <= _MOST_ERROR:
        if rerun:
            return CANNOT_TELL, (
                f"The suspect has {share}. A leak would, and so would another run with your own "
                "data and seed. Ask who could have had those."
            )
        return DERIVED, (
            f"The suspect was made from your weights: it has {share}. That holds if your training "
            "started from that very checkpoint."
        )
    if kin.own < _SIBLING:
        return NOT_DERIVED, f"The suspect was trained apart from yours: it has only {share}."
    return CANNOT_TELL, f"The suspect has {share}, which fits neither a leak nor a separate run."


def _stamps(
    owner: Tensors, weights: str, matches: Sequence[Match], space: Workspace, say: Notices
) -> list[StampResult]:
    known = read_stamps(space)
    names = list(dict.fromkeys(r.recipient for r in known.releases if r.weights == weights))
    if known.releases and not names:
        say.notice("No stamp was tested: each was put on other weights. Give those as MODEL.")
    weighted, results = stamp.evidence(owner, matches) if names else [], []
    for name in names:
        z = stamp.z_score(owner, matches, weighted, known.key, name)
        p_value = min(1.0, len(names) * math.exp(-(max(0.0, z) ** 2) / 2))
        results.append(StampResult(name, z, p_value, p_value < ALPHA))
    return sorted(results, key=lambda result: -result.z)


def _stated_base(folder: ModelFolder, progress: Progress) -> str | None:
    """As transformers noted it. It is never guessed: an earlier ancestor would make a sibling look
    like a leak."""
    try:
        card = metadata_load(folder.path / "README.md") or {}
    except Exception:  # No card, or one that YAML refuses.
        card = {}
    for name in (card.get("base_model"), folder.config.get("_name_or_path")):
        try:
            if isinstance(name, str) and not locate(name, progress).samefile(Path(folder.path)):
                progress.notice(f"Taking {name} as the base, as the model's own files say.")
                return name
        except AuditError:
            continue
    return None
