"""What a signature is made from: the owner's model, public encoders and public text."""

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
    oracle: Oracle
    compute: Compute
    corpus: Corpus | PathLike | None = None
    student: str | None = None
    """The only encoder to use, for an owner who may be offline."""
    public: Sequence[Query] = ()
    """Text from the owner's domain that may be stored, and sent to a suspect."""
    stand_in: Oracle | None = None
    """A quicker form of the model, to answer the probes."""

    @cached_property
    def runner(self) -> Runner:
        """Runs the encoders. Unlike a thief's, they may share layers with the owner's model."""
        return Runner(self.oracle, self.compute)

    @cached_property
    def reserve(self) -> Corpus:
        """The part of the corpus that no simulated thief has."""
        corpus = self.corpus
        if not isinstance(corpus, Corpus):
            corpus = load_corpus(corpus, self.oracle.progress).corpus
        return corpus.split()[1]

    def encoders(self, usual: Sequence[str]) -> list[str]:
        """Give the owner's choice, or else those of the `usual` ones that can be loaded."""
        if self.student:
            return [self.student]
        found = []
        for name in usual:
            try:
                self.runner.trainer(Training("probe", name))
                found.append(name)
            except AuditError:
                self.oracle.progress.caution(
                    f"{name} could not be used, so copies will learn the signature less well."
                )
        return found


def unsigned_copy(seen: Floats, vectors: Numbers | Floats, probes: Floats) -> Any:
    """Give the probes' vectors from a linear copy that learnt `vectors` for the texts `seen`."""
    weights = np.ones(len(seen), np.float32)
    return fit_ridge(seen, vectors.astype(np.float32), weights, np.asarray).logits(probes)
