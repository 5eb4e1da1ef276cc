"""This module lets the disguises be measured with the normaliser at little extra cost."""

from collections.abc import Sequence
from dataclasses import replace

from nlpaudit.model.answers import Oracle
from nlpaudit.model.normalizing.normalizer import NormalizingModel
from nlpaudit.model.run.runner import Model, Output
from nlpaudit.progress import Advance, Progress, ignore
from nlpaudit.types import Query


class _CachedModel(Model):
    """This model answers from an oracle's cache where it can.

    Normalising mostly gives back a clean row, which the victim has answered already.
    """

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = replace(oracle, progress=Progress())
        self.task = oracle.model.task
        self.fingerprint = oracle.model.fingerprint
        self.runtime = oracle.model.runtime
        self.tokenizer = oracle.model.tokenizer
        self.short_graph = oracle.model.short_graph

    def run(self, queries: Sequence[Query], advance: Advance = ignore) -> list[Output]:
        answers = self._oracle.ask(queries, title="")
        advance(len(queries))
        return [Output(answer) for answer in answers]


def with_normalizer(plain: Oracle, flagged: Sequence[str]) -> Oracle:
    """Return an oracle that normalises each query, and then asks `plain`, which is calibrated."""
    return replace(plain, model=NormalizingModel(_CachedModel(plain), flagged))
