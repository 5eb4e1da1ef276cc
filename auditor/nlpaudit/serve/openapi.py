"""The OpenAPI description, made from the types of the bodies, and a self-contained page of it."""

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
    def content(schema: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema, **more}}}

    body = _schema(body_type)
    reply = _schema(body_type.reply)
    kinds = {n: ", ".join(k for k in STATUSES if STATUSES[k] == n) for n in STATUSES.values()}
    examples = {name: {"value": value} for name, value in body_type.examples.items()}
    operation = {
        "summary": body["title"],
        "description": body["description"],
        "requestBody": {"required": True, **content(body, examples=examples)},
        "responses": {
            "200": {"description": "the answers, best first", **content(reply)},
            **{str(n): {"description": text, **content(_ERROR)} for n, text in kinds.items()},
        },
    }
    return {"post": operation}


def _get(summary: str, **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": "ok"}}, **more}}


def _schema(annotation: Any) -> Any:
    """With definitions in place: in an OpenAPI document, references start from its own root."""
    schema = TypeAdapter(annotation).json_schema()
    known = {f"#/$defs/{name}": part for name, part in schema.pop("$defs", {}).items()}
    text = json.dumps(schema)
    return json.loads(text, object_hook=lambda part: known.get(part.get("$ref", ""), part))


def page(described: dict[str, Any]) -> str:
    def block(value: object, indent: int | None = None) -> str:
        return f"<pre>{escape(json.dumps(value, indent=indent))}</pre>"

    parts = []
    for path, methods in described["paths"].items():
        for method, operation in methods.items():
            text = f"{operation['summary']}. {operation.get('description', '')}"
            parts.append(f"<h2>{method.upper()} {path}</h2><p>{escape(text)}</p>")
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                parts += [block(example["value"]) for example in body["examples"].values()]
                parts.append(
                    f"<details><summary>Schema</summary>{block(body['schema'], 1)}</details>"
                )
                codes = (f"{n} {r['description']}" for n, r in operation["responses"].items())
                parts.append(f"<p><small>{escape('; '.join(codes))}</small></p>")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Inference API</title>'
        "<style>body{font:16px/1.5 system-ui;max-width:50em;margin:2em auto;padding:0 1em}"
        "pre{background:#f3f3f3;padding:.5em;white-space:pre-wrap}</style><h1>Inference API</h1>"
        "<p>Send your key as <code>Authorization: Bearer KEY</code>. The full description is "
        f'<a href="openapi.json">openapi.json</a>.</p>{"".join(parts)}</html>'
    )
