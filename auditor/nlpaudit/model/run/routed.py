"""This module runs an embedding model that has several routes, as for queries and documents."""

from collections.abc import Mapping, Sequence
from typing import cast

from nlpaudit.errors import InputError
from nlpaudit.model.run.engine import Engine, Forward
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.tasks.embedding.task import Embed, RoutedWindow
from nlpaudit.tasks.encoding import Window


class RoutedModel(NetworkModel):
    """This is the default route's model, which passes the rows for other routes on to theirs."""

    def __init__(self, default: NetworkModel, others: Mapping[str, NetworkModel]) -> None:
        task = Embed(default.task.head)
        task.routes = {
            name: (cast(Embed, model.task), model.tokenizer) for name, model in others.items()
        }
        for name, (route_task, _) in task.routes.items():
            head = route_task.head
            if (head.name, head.dimensions) != (task.head.name, task.head.dimensions):
                raise InputError(
                    f"The model's route {name} gives vectors of another size or kind than its "
                    "default route. Save each route as a model of its own."
                )
        super().__init__(task, default.tokenizer, default.engine, default.fingerprint)
        self.revision = default.revision
        self.short_graph = default.short_graph
        self.longest_row = default.longest_row
        self._others = others

    def is_too_long(self, rows: Sequence[Window]) -> bool:
        for row in rows:
            if isinstance(row, RoutedWindow) and self._others[row.route].is_too_long([row]):
                return True
        return super().is_too_long([row for row in rows if not isinstance(row, RoutedWindow)])

    def forward(self, rows: Sequence[Window], engine: Engine | None = None) -> list[Forward]:
        places_by_route: dict[str, list[int]] = {}
        for place, row in enumerate(rows):
            route = row.route if isinstance(row, RoutedWindow) else ""
            places_by_route.setdefault(route, []).append(place)
        passes: dict[int, Forward] = {}
        for route, places in places_by_route.items():
            route_rows = [rows[place] for place in places]
            if route:
                results = self._others[route].forward(route_rows)
            else:
                results = super().forward(route_rows, engine)
            passes.update(zip(places, results, strict=True))
        return [passes[place] for place in range(len(rows))]
