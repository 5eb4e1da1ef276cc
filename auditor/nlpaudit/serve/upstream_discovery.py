"""This module finds out which API an upstream speaks, and whether it runs the owner's model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from nlpaudit.apis.proxying import MISFITS, Encoded, Facts, FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.table import load_apis
from nlpaudit.errors import AuditError, InputError
from nlpaudit.model.likeness import same_answers
from nlpaudit.model.run.runner import NetworkModel, Output
from nlpaudit.serve.settings import ServeSettings
from nlpaudit.serve.upstream_client import (
    TOKEN_VARIABLE,
    Decode,
    Route,
    UpstreamClient,
    UpstreamError,
)


@dataclass(frozen=True)
class Discovery:
    """A discovery tries each API's routes, until one gives answers that fit the model."""

    client: UpstreamClient
    model: NetworkModel
    settings: ServeSettings
    expected: Sequence[Output] | None
    """These are the model's own answers to the reference queries, if they are known."""

    async def run(self, reference_items: Sequence[Encoded]) -> tuple[Route, list[Output]]:
        """Give the route that works, and its answers to the reference queries."""
        causes = {}
        runs_other_model = False
        async with self.client.connected():
            for route in self._candidate_routes(await self._facts()):
                try:
                    decode = await self.client.ask(route, reference_items, is_trial=True)
                    outputs = self._settle_scale(route.form, decode)
                except (Refusal, *MISFITS) as error:
                    cause = getattr(error, "cause", "it is busy, or takes other inputs")
                    causes[f"{route.api_name} at {route.path or '/'}"] = cause
                    continue
                if outputs is not None:
                    return route, outputs
                runs_other_model = True
        if runs_other_model:
            raise InputError(
                "The upstream answers otherwise than this model does. Give the MODEL that it runs, "
                "or choose among its models with --upstream-model."
            )
        if not causes:
            raise InputError(
                f"--upstream-dialect {self.settings.upstream_dialect} has no route for the task "
                f"{self.model.task.name}. For kserve, --upstream ends in /v2/models/NAME."
            )
        attempts = "; ".join(f"{route}: {cause}" for route, cause in causes.items())
        raise AuditError(
            f"The upstream gives no answers that fit this model ({attempts}). Check that it is "
            f"running this model, and --upstream, --upstream-model and {TOKEN_VARIABLE}."
        )

    def _settle_scale(self, form: UpstreamForm, decode: Decode) -> list[Output] | None:
        """Read the reference replies on each scale that the form allows, until they fit.

        Return None if they can be read, but only as another model's answers.
        """
        misfits = []
        for scale in form.scales():
            form.scale = scale
            try:
                outputs = decode()
            except UpstreamError as error:
                misfits.append(error)
                continue
            if self.expected is None or same_answers(self.model.task, self.expected, outputs):
                return outputs
        if len(misfits) == len(form.scales()):
            raise misfits[0]
        return None

    def _candidate_routes(self, facts: Facts) -> Iterator[Route]:
        """Yield the routes of each API that could carry this model's answers."""
        if self.settings.upstream_model:
            facts = replace(facts, model_name=self.settings.upstream_model)
        chosen_api = self.settings.upstream_dialect
        apis = load_apis()
        if chosen_api:
            facts = replace(facts, server=chosen_api)
            apis = {chosen_api: apis[chosen_api]}
        elif facts.server in apis:
            # A server that says what it is has its own API tried first.
            apis = {facts.server: apis[facts.server]} | apis
        for name, api in apis.items():
            for form_type in api.upstream_forms_for(self.model.task.kind):
                form = form_type(self.model, facts)
                if form.fits():
                    yield from (Route(name, form, path) for path in form.paths)

    async def _facts(self) -> Facts:
        """Read the first description that the upstream gives of itself, in whichever API."""
        for source in self._fact_sources():
            for path in source.paths:
                with suppress(Refusal, *MISFITS):
                    description = await self.client.get(path)
                    return source.read(dict(description))
        return Facts()

    def _fact_sources(self) -> list[FactSource]:
        """Give the places where the upstream may describe itself, given its address."""
        sources = []
        for name, api in load_apis().items():
            source = api.fact_source
            if source is None:
                continue
            if source.address_part is None:
                sources.append(source)
            elif source.address_part in self.client.url or name == self.settings.upstream_dialect:
                return [source]
        return sources
