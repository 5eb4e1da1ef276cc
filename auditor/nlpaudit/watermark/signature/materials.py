"""A signature is made from these: the owner's model, public encoders and public text."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nlpaudit.data.corpus import load_corpus
from nlpaudit.errors import AuditError
from nlpaudit.model.answers import Oracle
from nlpaudit.settings import PathLike
from nlpaudit.tasks.base import Floats
from nlpaudit.thieves.jobs.job import Compute
from nlpaudit.thieves.runner import Runner
from nlpaudit.thieves.thief import Training
from nlpaudit.types import Query
from nlpaudit_attacks.extraction.corpus import Corpus
from nlpaudit_attacks.extraction.probe import fit_ridge
from nlpaudit_watermark.signature.scales import Numbers


@dataclass(frozen=True)
class Materials:
    """This holds the model and the public resources from which a signature is fitted."""

    oracle: Oracle
    compute: Compute
    corpus: Corpus | PathLike | None = None
    student: str | None = None
    """If this is set, it is the only encoder that is used. That suits an owner who is offline."""
    public: Sequence[Query] = ()
    """These texts are from the owner's domain, and may be stored and sent to a suspect."""
    stand_in: Oracle | None = None
    """This quicker form of the model answers the probes, if there is one."""

    @cached_property
    def runner(self) -> Runner:
        """This runs the encoders.

        Unlike a thief's, they may share layers with the owner's model.
        """
        return Runner(self.oracle, self.compute)

    @cached_property
    def held_out_corpus(self) -> Corpus:
        """This is the part of the corpus that no simulated thief has."""
        corpus = self.corpus
        if not isinstance(corpus, Corpus):
            corpus = load_corpus(corpus, self.oracle.progress).corpus
        _, held_out_corpus = corpus.split()
        return held_out_corpus

    def encoders(self, usual: Sequence[str]) -> list[str]:
        """Return the owner's choice, or else those of the `usual` encoders that can be loaded."""
        if self.student:
            return [self.student]
        usable = []
        for name in usual:
            try:
                self.runner.trainer(Training("probe", name))
                usable.append(name)
            except AuditError:
                self.oracle.progress.caution(
                    f"{name} could not be used, so copies will learn the signature less well."
                )
        return usable


def unsigned_copy(inputs: Floats, targets: Numbers | Floats, probe_inputs: Floats) -> Any:
    """Fit a linear copy from `inputs` to `targets`, and return what it predicts for the probes."""
    weights = np.ones(len(inputs), np.float32)
    copy = fit_ridge(inputs, targets.astype(np.float32), weights, np.asarray)
    return copy.logits(probe_inputs)
