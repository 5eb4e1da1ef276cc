"""This is the list of HTTP APIs, from which the server, the proxy and `verify --url` all work.

To add an API, write a file in this folder that defines `API`, and add its line to `API_MODULES`.
The files are imported only when they are needed, so that `audit --help` can list their names.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nlpaudit.apis.api import Api
    from nlpaudit.apis.serving import RequestBody
    from nlpaudit.apis.verifying import Suspect, SuspectForm
    from nlpaudit.tasks.base import Task
    from nlpaudit.types import Query

API_MODULES = {
    "kserve": "nlpaudit.apis.kserve",
    "tei": "nlpaudit.apis.tei",
    "vllm": "nlpaudit.apis.vllm",
    "infinity": "nlpaudit.apis.infinity",
    "openai": "nlpaudit.apis.openai",
    "cohere": "nlpaudit.apis.cohere",
    "hugging-face": "nlpaudit.apis.hugging_face",
    "moderations": "nlpaudit.apis.moderations",
}
"""This gives each API's file, by the name that `--upstream-dialect` takes.

The proxy tries them from the top, where those that give raw scores are. Verifying goes from the
bottom, so a line that is added at the end wins an address that an earlier API would also take.
"""


def load_apis() -> "dict[str, Api]":
    """Return every API by its name, in the table's order."""
    return {name: import_module(module).API for name, module in API_MODULES.items()}


def post_routes(root_dialect: str | None, task: "Task[Any]") -> "dict[str, type[RequestBody]]":
    """Return the body that each of the server's POST routes takes.

    `root_dialect` names the API for the two routes that belong to none: `/`, and SageMaker's
    `/invocations`. That API also wins any path that several have.
    """
    apis = load_apis()
    routes = {
        "/": apis["hugging-face"].root_bodies[task.kind],
        "/invocations": apis["tei"].root_bodies[task.kind],
    }
    for api in apis.values():
        routes.update(api.routes)
    if root_dialect:
        preferred = apis[root_dialect]
        routes.update(preferred.preferred_routes)
        if preferred.root_bodies:
            routes["/"] = routes["/invocations"] = preferred.root_bodies[task.kind]
    return dict(sorted(routes.items()))


def suspect_forms(suspect: "Suspect", query: "Query") -> "list[SuspectForm]":
    """Return the ways to send a query to a suspect, in the order in which to try them.

    If an API recognises the suspect's address, its way is the only one.
    """
    forms = _fitting_forms(suspect, query)
    return [form for form in forms if not _is_batch_guess(form)]


def batch_guesses(suspect: "Suspect", query: "Query") -> "list[SuspectForm]":
    """Return the ways to try for sending many queries at once to an unrecognised address."""
    return [form for form in _fitting_forms(suspect, query) if _is_batch_guess(form)]


def _is_batch_guess(form: "SuspectForm") -> bool:
    return form.is_guess and form.batch_size > 1


def _fitting_forms(suspect: "Suspect", query: "Query") -> "list[SuspectForm]":
    guesses = []
    for api in reversed(load_apis().values()):
        for form_type in api.suspect_forms:
            form = form_type(suspect)
            if form_type in suspect.ruled_out or not form.fits(query):
                continue
            if not form.is_guess:
                return [form]
            guesses.append(form)
    return guesses
