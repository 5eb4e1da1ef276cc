"""The OpenAPI description, and a page of it that loads nothing from elsewhere."""

import json
from html import escape
from typing import Any

from nlpaudit.serve.refusals import STATUSES
from nlpaudit.version import __version__

_TEXT = {"type": "string", "minLength": 1}
_COUNT = {"type": ["integer", "null"], "minimum": 1}
_FLAG = {"type": ["boolean", "null"]}


def _object(required: bool = True, **fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields) if required else []}


def _list(items: Any, **more: Any) -> dict[str, Any]:
    return {"type": "array", "items": items, **more}


def _any(*schemas: Any) -> dict[str, Any]:
    return {"anyOf": schemas}


def _post(summary: str, note: str, body: Any, reply: Any, examples: Any) -> dict[str, Any]:
    def content(schema: Any, **more: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema, **more}}}

    error = _object(error={"type": "string"}, error_type={"enum": list(STATUSES)})
    kinds = {n: ", ".join(k for k in STATUSES if STATUSES[k] == n) for n in STATUSES.values()}
    named = {name: {"value": value} for name, value in examples.items()}
    operation = {
        "summary": summary,
        "description": note,
        "requestBody": {
            "required": True,
            **content(body | {"required": ["inputs"]}, examples=named),
        },
        "responses": {
            "200": {"description": "the answers, best first", **content(reply)},
            **{str(n): {"description": text, **content(error)} for n, text in kinds.items()},
        },
    }
    return {"post": operation}


def _get(summary: str, **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": "ok"}}, **more}}


def specification() -> dict[str, Any]:
    number, place = {"type": "number"}, {"type": "integer"}
    labels = _list(_object(label={"type": "string"}, score=number))
    span = _object(answer={"type": "string"}, score=number, start=place, end=place)
    texts = _list(_TEXT, minItems=1, maxItems=2)
    item = _any(_TEXT, _object(text=_TEXT, text_pair=_TEXT), _object(question=_TEXT, context=_TEXT))
    parameters = _object(
        False,
        top_k=_COUNT,
        function_to_apply={"enum": ["softmax", "sigmoid", "none", None]},
        max_answer_len=_COUNT,
        handle_impossible_answer=_FLAG,
    )
    question = {"question": "When did it open?", "context": "The museum opened in 1962."}
    paths = {
        "/": _post(
            "The Hugging Face Inference API",
            "A list of inputs is a batch. Labels come in one list for each input. A question gets "
            "one span, or a list if top_k is over 1.",
            _object(inputs=_any(item, _list(item, minItems=1)), parameters=parameters),
            _any(_list(labels), span, _list(span), _list(_list(span))),
            {
                "text": {"inputs": "A warm, funny film.", "parameters": {"top_k": 1}},
                "pair": {"inputs": {"text": "It is raining.", "text_pair": "It is dry."}},
                "question": {"inputs": question},
            },
        ),
        "/predict": _post(
            "text-embeddings-inference",
            "A list of two strings is one pair. A list of lists is a batch.",
            _object(
                inputs=_any(_TEXT, texts, _list(texts, minItems=1)),
                truncate=_FLAG,
                truncation_direction={"enum": ["left", "right", "Left", "Right", None]},
                raw_scores=_FLAG,
            ),
            _any(labels, _list(labels), _list(span), _list(_list(span))),
            {
                "text": {"inputs": "A warm, funny film.", "raw_scores": True},
                "batch": {"inputs": [["A warm film."], ["It is raining.", "It is dry."]]},
            },
        ),
        "/health": _get("200 when ready", security=[]),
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
