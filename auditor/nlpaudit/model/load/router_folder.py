"""This module reads sentence-transformers' Router, which picks the modules for each text.

Most routers have one route for queries and another for documents. Each route, with the modules
before and after the router, is an ordinary embedding model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pydantic

from nlpaudit.errors import InputError
from nlpaudit.model.load.folder import inside, read_config
from nlpaudit.model.load.modules import MOST_MODULES, Module

ROUTER_KINDS = ("Router", "Asym")
"""Older releases of sentence-transformers called the router Asym."""
_USUAL_ROUTES = ("document", "query")
"""`encode_document` and `encode_query` ask for these."""
_MOST_ROUTES = 8
"""Each route is loaded as a model of its own, so this bounds what a folder can make us load."""


@dataclass(frozen=True)
class Routes:
    """These are the whole lists of modules that a text can go through."""

    default: list[Module]
    default_names: list[str]
    others: dict[str, list[Module]]


class _Parameters(pydantic.BaseModel):
    """These settings of a router choose a text's route."""

    default_route: str | None = None
    allow_empty_key: bool = True
    route_mappings: dict[str, str] | None = None
    """Each key is a task and a modality, written as a Python tuple."""


class _RouterConfig(pydantic.BaseModel):
    """This is what a router saves."""

    types: dict[str, str]
    """This gives the class of the module in each subfolder."""
    structure: dict[str, list[str]] = pydantic.Field(min_length=1, max_length=_MOST_ROUTES)
    """This lists each route's subfolders."""
    parameters: _Parameters = _Parameters()

    def route_for(self, task: str | None) -> str | None:
        """Name the route for a text, by sentence-transformers 6.3's order of rules."""
        mappings = self.parameters.route_mappings or {}
        for key in ((task, "text"), (task, None), (None, "text"), (None, None)):
            if str(key) in mappings:
                return mappings[str(key)]
        for name in (task, "text"):
            if name in self.structure:
                return name
        if task is not None:
            return None
        if self.parameters.default_route is None and self.parameters.allow_empty_key:
            return next(iter(self.structure))
        return self.parameters.default_route


def read_routes(path: Path, modules: Sequence[Module]) -> Routes:
    """Put each of the router's routes in its place among the `modules`."""
    position = next(index for index, module in enumerate(modules) if module.kind in ROUTER_KINDS)
    router = modules[position]
    file = inside(path, router.path) / "router_config.json"
    if not file.exists():
        file = file.with_name("config.json")
    damaged = InputError(f"{file} does not describe 1 to {_MOST_ROUTES} routes. Restore it.")
    try:
        config = _RouterConfig.model_validate(read_config(file))
    except pydantic.ValidationError as error:
        raise damaged from error

    def modules_of(route: str) -> list[Module]:
        subfolders = config.structure.get(route, [])
        if not 0 < len(subfolders) <= MOST_MODULES or not set(subfolders) <= config.types.keys():
            raise damaged
        inner = [
            Module(path=str(Path(router.path, subfolder)), type=config.types[subfolder])
            for subfolder in subfolders
        ]
        return [*modules[:position], *inner, *modules[position + 1 :]]

    default_route = config.route_for(None)
    if default_route is None:
        raise InputError(
            f"{path} has no route for a text that names none. Set default_route in {file} to one "
            f"of: {', '.join(config.structure)[:200]}."
        )
    default_names = []
    others = {}
    for name in dict.fromkeys([*config.structure, *_USUAL_ROUTES]):
        route = config.route_for(name)
        if route is None:
            continue
        if modules_of(route) == modules_of(default_route):
            default_names.append(name)
        else:
            others[name] = modules_of(route)
    return Routes(modules_of(default_route), default_names, others)
