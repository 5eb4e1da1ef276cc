"""This holds the victim's outputs in memory, so that a theft can run on a machine without it."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlpaudit.model.answers import Oracle
from nlpaudit.model.run.runner import Output
from nlpaudit.types import Answer, Query

Row = tuple[list[int], Output]
"""This is a query's token ids, and the model's output for them."""


class VictimOutputs:
    """This holds what a guard needs of each query. Calling it gives the true answers."""

    def __init__(self, oracle: Oracle, rows: Mapping[Query, Row] | None = None) -> None:
        self._oracle = oracle
        self._rows = dict(rows or {})

    def rows(self, queries: Sequence[Query], title: str = "Labelling") -> list[Row]:
        """Return each query's row. The model runs only on those that are not yet held."""
        if new := [query for query in queries if query not in self._rows]:
            for query, output in zip(new, self._oracle.outputs(new, title), strict=True):
                self._rows[query] = self._oracle.model.token_ids(query), output
        return [self._rows[query] for query in queries]

    def only(self, queries: Sequence[Query], title: str) -> "VictimOutputs":
        """Give a part that is small enough to send to a worker, which can ask nothing else."""
        rows = self.rows(queries, title)
        return VictimOutputs(self._oracle, dict(zip(queries, rows, strict=True)))

    def only_answers(self, queries: Sequence[Query], title: str) -> "VictimOutputs":
        """Give such a part for a thief who meets no guard, and so needs no features."""
        rows: list[Row] = [([], Output(answer)) for answer in self._oracle.ask(queries, title)]
        return VictimOutputs(self._oracle, dict(zip(queries, rows, strict=True)))

    def __call__(self, queries: Sequence[Query]) -> list[Answer]:
        return [output.answer for _, output in self.rows(queries)]

    def __getstate__(self) -> dict[str, Any]:
        """Leave the model out of what is sent to a worker."""
        return {"_rows": self._rows}
