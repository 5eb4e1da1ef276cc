"""This module makes the OpenAPI description from the bodies' types, and a page that shows it."""

import json
from html import escape
from typing import Any

from pydantic import TypeAdapter

from nlpaudit.apis.refusals import STATUSES
from nlpaudit.apis.serving import RequestBody
from nlpaudit.version import __version__

_ERROR = {
    "type": "object",
    "properties": {"error": {"type": "string"}, "error_type": {"enum": list(STATUSES)}},
    "required": ["error", "error_type"],
}


def specification(routes: dict[str, type[RequestBody]]) -> dict[str, Any]:
    """Describe the server, given the body that each POST route takes."""
    paths = {path.format(name="model", version=1): _post(body) for path, body in routes.items()}
    paths |= {
        "/health": _get("200 when ready", security=[]),
        "/ping": _get("The same, for SageMaker", security=[]),
        "/live": _get("200 while the process runs", security=[]),
        "/info": _get("The model, the limits, and the provider in use"),
        "/metrics": _get("Prometheus metrics, for the operator"),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Inference API", "version": __version__},
        "paths": paths,
        "security": [{"key": []}, {}],
        "components": {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _post(body_type: type[RequestBody]) -> dict[str, Any]:
    """Describe a POST route, with its body, its reply and every kind of refusal."""
    body = _schema(body_type)
    examples = {name: {"value": value} for name, value in body_type.examples.items()}
    reply = _json_content(_schema(body_type.reply))
    responses = {"200": {"description": "the answers, best first", **reply}}
    kinds_by_status: dict[int, list[str]] = {}
    for kind, status in STATUSES.items():
        kinds_by_status.setdefault(status, []).append(kind)
    for status, kinds in kinds_by_status.items():
        responses[str(status)] = {"description": ", ".join(kinds), **_json_content(_ERROR)}
    operation = {
        "summary": body["title"],
        "description": body["description"],
        "requestBody": {"required": True, **_json_content(body, examples=examples)},
        "responses": responses,
    }
    return {"post": operation}


def _json_content(schema: Any, **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema, **more}}}


def _get(summary: str, **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": "ok"}}, **more}}


def _schema(annotation: Any) -> Any:
    """Give a type's JSON schema, with each reference replaced by its definition.

    Inside an OpenAPI document, a reference would start from that document's root, and miss.
    """
    schema = TypeAdapter(annotation).json_schema()
    definitions = {f"#/$defs/{name}": part for name, part in schema.pop("$defs", {}).items()}

    def resolved(part: Any) -> Any:
        if isinstance(part, list):
            return [resolved(item) for item in part]
        if not isinstance(part, dict):
            return part
        if "$ref" in part:
            return resolved(definitions[part["$ref"]])
        return {key: resolved(value) for key, value in part.items()}

    return resolved(schema)


def page(description: dict[str, Any]) -> str:
    """Show an OpenAPI description as an HTML page, which loads nothing from anywhere else."""

    parts = []
    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            text = f"{operation['summary']}. {operation.get('description', '')}"
            parts.append(f"<h2>{method.upper()} {path}</h2><p>{escape(text)}</p>")
            if "requestBody" in operation:
                parts.append(_body_and_statuses(operation))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Inference API</title>'
        "<style>body{font:16px/1.5 system-ui;max-width:50em;margin:2em auto;padding:0 1em}"
        "pre{background:#f3f3f3;padding:.5em;white-space:pre-wrap}</style><h1>Inference API</h1>"
        "<p>Send your key as <code>Authorization: Bearer KEY</code>. The full description is "
        f'<a href="openapi.json">openapi.json</a>.</p>{"".join(parts)}</html>'
    )


def _body_and_statuses(operation: dict[str, Any]) -> str:
    """Show a POST route's example bodies, its schema and its statuses."""
    body = operation["requestBody"]["content"]["application/json"]
    parts = [_json_block(example["value"]) for example in body["examples"].values()]
    schema = _json_block(body["schema"], indent=1)
    parts.append(f"<details><summary>Schema</summary>{schema}</details>")
    statuses = [
        f"{status} {response['description']}" for status, response in operation["responses"].items()
    ]
    parts.append(f"<p><small>{escape('; '.join(statuses))}</small></p>")
    return "".join(parts)


def _json_block(value: object, indent: int | None = None) -> str:
    return f"<pre>{escape(json.dumps(value, indent=indent))}</pre>"
