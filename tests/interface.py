"""What programs can depend on, as `{group: names}`. It uses only what every release has."""

import dataclasses
import inspect
import json
import re
import shutil
import typing
from collections import defaultdict
from pathlib import Path

import click

import nlpaudit
import simulation as sim
import tiny
from nlpaudit.cli.main import audit as root

# Their keys are labels, accounts and the like.
_KEYED_BY_DATA = {"answer_shares", "scores", "caps", "id2label", "label2id"}


def read(path):
    lines = (line.split(": ") for line in path.read_text().splitlines())
    return {group: set(names.split()) for group, names in lines}


def flags(command=root, name="audit"):
    """Arguments by their place, flags in every spelling, and each choice."""
    found, places = {name: {"--help"}}, iter(range(1, 10))
    for parameter in command.params:
        is_option = isinstance(parameter, click.Option)
        names = parameter.opts + parameter.secondary_opts if is_option else [f"#{next(places)}"]
        choices = getattr(parameter.type, "choices", ())
        found[name] |= {*names, *(f"{names[0]}={choice}" for choice in choices)}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{name} {word}")
    return found


def python():
    found = {}
    for name in nlpaudit.__all__:
        value = getattr(nlpaudit, name)
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            found[f"call {name}"] = _parameters(value)
        if inspect.isclass(value):
            found[f"class {name}"] = _attributes(value) | {f"is:{b.__name__}" for b in value.mro()}
            for own, method in inspect.getmembers(value, inspect.isfunction):
                if not own.startswith("_"):
                    found[f"call {name}.{own}"] = _parameters(method)
        else:
            found |= _fields(typing.get_type_hints(value)["return"], f"result of {name}")
    return found


def _parameters(function):
    given = list(inspect.signature(function).parameters.values())
    placed = {f"#{n}={p.name}" for n, p in enumerate(given, 1) if p.kind < p.VAR_POSITIONAL}
    return {p.name for p in given} | placed | {f"needs:{p.name}" for p in given if _needed(p)}


def _needed(parameter):
    starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not starred


def _attributes(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    names = {*dir(kind), *(field.name for field in fields)}
    return {name for name in names if not name.startswith("_") or name in ("__enter__", "__exit__")}


def _fields(hint, group, within=()):
    """Every attribute that a result's type promises, also those that a small run leaves None."""
    found = defaultdict(set)
    parts = [(inner, group) for inner in typing.get_args(hint)]
    if dataclasses.is_dataclass(hint) and hint not in within:
        found[group] = _attributes(hint)
        parts = [(own, f"{group}.{name}") for name, own in typing.get_type_hints(hint).items()]
    for part in parts:
        for name, names in _fields(*part, (*within, hint)).items():
            found[name] |= names
    return found


def keys(document, group):
    found = defaultdict(set)
    parts = [(item, group) for item in document] if isinstance(document, list) else []
    if isinstance(document, dict) and document:
        found[group] = set(document)
        parts = [(v, f"{group}.{k}") for k, v in document.items() if k not in _KEYED_BY_DATA]
    for part in parts:
        for name, names in keys(*part).items():
            found[name] |= names
    return found


def printed(audit, victim, student, corpus, reviews):
    """The JSON of each command. The workspace must have the victim's detector."""
    for name, folder in {"model": victim, "student": student}.items():
        shutil.copytree(folder, name)
    shutil.copy(reviews, "dev.csv")
    shutil.copy(corpus, "prose.txt")
    rows = [{"text": text, "account": "acme"} for text in tiny.customer_sentences(300, seed=5)]
    tiny.write_rows(Path("log.jsonl"), rows)
    small = "model --data dev.csv --corpus prose.txt --student student --budget 100"
    found = {}

    def run(name, rest=""):
        result = audit(*name.split(), *rest.split())
        assert result.code in (0, 1, 4), (name, result.err)
        document = result.json if result.out.startswith("{\n") else result.lines
        found.update(keys(document, f"JSON of {name}"))

    run("inspect", "model --data dev.csv --json")
    trained = json.loads(Path(".audit/reports/train-detector.json").read_text())
    found |= keys(trained, "JSON of train-detector")
    run("predict", "model dev.csv")
    run("scan", f"{small} --attack wiki --keep-copy copy --json")
    run("robustness", "model --data dev.csv --limit 10 --export attacked.jsonl --json")
    run("detect", "log.jsonl --account-column account")
    audit("keys", "add", "acme")
    run("keys list", "--json")
    run("watermark plan", "--rate 0.01 --json")

    sim.start(rate=0.2)
    with nlpaudit.Guard(hide_delay=False) as guard:
        sim.send(guard, range(60), request="first")
    run("drill", f"{small} --epochs 1 --thief wiki --defence marks --limit 40 --json")
    run("detector status", "--json")
    digest = audit("watermark", "commit").out.strip()
    run("watermark status", "--json")
    run("watermark lookup", "--request first --json")
    run("watermark verify", f"model --commitment {digest} --evidence bundle.json --json")
    run("watermark check", f"bundle.json --digest {digest} --json")
    return found


def routes(client):
    text = {"inputs": "the film was good."}
    found = {"metrics": set(re.findall(r"^# TYPE (\w+)", client.call("/metrics").text, re.M))}
    found["metrics"] = {name for name in found["metrics"] if not name.startswith("process_")}
    found["GET"] = {
        path
        for path in ("/health", "/info", "/metrics", "/openapi.json", "/docs")
        if client.call(path).status == 200
    }
    for path in ("/health", "/info", "/missing"):
        found |= keys(client.call(path).json, f"GET {path}")
    for path in ("/", "/predict"):
        found |= keys(client.call(path, text).json, f"POST {path}")
    return found
