"""This module defines what an API's file tells the server, the proxy and the verifier."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpaudit.apis.proxying import FactSource, UpstreamForm
from nlpaudit.apis.refusals import Refusal
from nlpaudit.apis.serving import RequestBody
from nlpaudit.apis.verifying import SuspectForm
from nlpaudit.model.run.runner import NetworkModel
from nlpaudit.tasks.answer_kind import AnswerKind

Describe = Callable[[NetworkModel, Mapping[str, Any]], Any]
"""This function makes a description's JSON from the model, and the fields of `GET /info`."""


@dataclass(frozen=True, kw_only=True)
class Api:
    """This describes one HTTP API. Its first three fields serve, proxy and verify."""

    routes: Mapping[str, type[RequestBody]] = field(default_factory=dict)
    """This gives the body that each POST route takes. A path may hold `{name}` and `{version}`."""
    upstream_forms: Mapping[
        AnswerKind[Any], type[UpstreamForm] | tuple[type[UpstreamForm], ...]
    ] = field(default_factory=dict)
    """These say how the proxy asks the owner's server, for each kind of answer that the API has.

    Several forms for one kind are tried in turn.
    """
    suspect_forms: Sequence[type[SuspectForm]] = ()
    """These say how `verify --url` asks a suspect's server."""

    root_bodies: Mapping[AnswerKind[Any], type[RequestBody]] = field(default_factory=dict)
    """This gives the body of `/` for each kind of answer, if `--root-dialect` can name this API."""
    metadata_routes: Mapping[str, Describe] = field(default_factory=dict)
    """These GET routes describe the model."""
    preferred_routes: Mapping[str, type[RequestBody]] = field(default_factory=dict)
    """These replace other APIs' routes of the same paths, if `--root-dialect` names this API."""
    ready_paths: Sequence[str] = ()
    """These GET routes answer as `/health` does."""
    live_paths: Sequence[str] = ()
    """These GET routes answer as `/live` does."""
    fact_source: FactSource | None = None
    """This says where an upstream with this API describes itself."""
    error_for_client: Callable[[Refusal, Mapping[str, str]], Any] | None = None
    """This writes a refusal's `error` for the API's own client, which it knows by the headers.

    It returns None for any other client, whose `error` is then the bare message.
    """

    def upstream_forms_for(self, kind: AnswerKind[Any]) -> tuple[type[UpstreamForm], ...]:
        """List the ways to ask an upstream for this kind of answer, which may be none."""
        forms = self.upstream_forms.get(kind, ())
        return forms if isinstance(forms, tuple) else (forms,)
