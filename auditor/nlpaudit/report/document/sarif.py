"""A document's decisions as SARIF 2.1.0, for code scanning. It names no account."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nlpaudit.report.decision import HIGH, IDENTIFIERS, LOW, MEDIUM, NO_TEST, TRACING, Identifier
from nlpaudit.report.document.parts import SIGN, Document
from nlpaudit.report.printable import printable
from nlpaudit.version import __version__

_LEVELS = {HIGH: "error", MEDIUM: "warning"}
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def render_sarif(document: Document) -> str:
    rules = [_rule(d.risk, d.question, d.rule, d.identifiers) for d in document.decisions]
    rules += [
        _rule("theft", "Is there a sign of theft?", "See the report.", IDENTIFIERS[TRACING]),
        _rule("gate", "Was a requested limit crossed?", "See the report.", []),
    ]
    found = [
        (d.risk, _LEVELS.get(d.rating, "note"), f"{d.label.capitalize()}. {d.answer} {d.action}")
        for d in document.decisions
        if d.rating not in (LOW, NO_TEST)
    ]
    found += [("theft", "error", text) for text in document.incidents]
    found += [("gate", "error", text) for text in document.findings]
    place = {"artifactLocation": {"uri": _uri(document.model)}, "region": {"startLine": 1}}
    results = [
        {
            "ruleId": rule,
            "level": level,
            # Brackets would make a link.
            "message": {"text": re.sub(r"[\[\]\\]", r"\\\g<0>", printable(text))},
            "locations": [{"physicalLocation": place}],
        }
        for rule, level, text in found
    ]
    driver = {"name": "nlpaudit", "version": __version__, "rules": rules}
    log = {
        "properties": {"format": SIGN},
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": results}],
    }
    return json.dumps(log, indent=2) + "\n"


def _rule(name: str, question: str, rule: str, filed: list[Identifier]) -> dict[str, Any]:
    return {
        "id": name,
        "shortDescription": {"text": question},
        "fullDescription": {"text": rule},
        "help": {"text": " ".join([rule, *(f"Filed under {own}." for own in filed)])},
        "properties": {"tags": ["security", *(own.id for own in filed)]},
    }


def _uri(model: str) -> str:
    """Code scanning wants a file of the repository for each result."""
    config = Path(model, "config.json").absolute()
    inside = config.is_file() and config.is_relative_to(Path.cwd())
    return quote(config.relative_to(Path.cwd()).as_posix()) if inside else "audit.toml"
