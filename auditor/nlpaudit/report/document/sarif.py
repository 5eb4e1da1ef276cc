"""This module formats a document's decisions as SARIF 2.1.0, for code scanning.

It names no account, since everyone who can read the repository may see the results.
"""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from nlpaudit.report.decision import HIGH, IDENTIFIERS, LOW, MEDIUM, NO_TEST, TRACING, Identifier
from nlpaudit.report.document.parts import FORMAT_NAME, Document
from nlpaudit.report.printable import printable
from nlpaudit.version import __version__

_LEVELS = {HIGH: "error", MEDIUM: "warning"}
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def render_sarif(document: Document) -> str:
    driver = {"name": "nlpaudit", "version": __version__, "rules": _rules(document)}
    log = {
        "properties": {"format": FORMAT_NAME},
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": _results(document)}],
    }
    return json.dumps(log, indent=2) + "\n"


def _rules(document: Document) -> list[dict[str, Any]]:
    """List a rule for each risk, one for signs of theft, and one for crossed limits."""
    rules = [
        _rule(decision.risk, decision.question, decision.rule, decision.identifiers)
        for decision in document.decisions
    ]
    rules += [
        _rule("theft", "Is there a sign of theft?", "See the report.", IDENTIFIERS[TRACING]),
        _rule("gate", "Was a requested limit crossed?", "See the report.", []),
    ]
    return rules


def _rule(name: str, question: str, rule: str, identifiers: list[Identifier]) -> dict[str, Any]:
    filings = [f"Filed under {identifier}." for identifier in identifiers]
    tags = [identifier.id for identifier in identifiers]
    return {
        "id": name,
        "shortDescription": {"text": question},
        "fullDescription": {"text": rule},
        "help": {"text": " ".join([rule, *filings])},
        "properties": {"tags": ["security", *tags]},
    }


def _results(document: Document) -> list[dict[str, Any]]:
    """List what needs attention. A risk that is low, or that has no test, is left out."""
    uri = _file_to_point_at(document.model)
    results = []
    for decision in document.decisions:
        if decision.rating not in (LOW, NO_TEST):
            level = _LEVELS.get(decision.rating, "note")
            text = f"{decision.label.capitalize()}. {decision.answer} {decision.action}"
            results.append(_result(decision.risk, level, text, uri))
    results += [_result("theft", "error", text, uri) for text in document.incidents]
    results += [_result("gate", "error", text, uri) for text in document.findings]
    return results


def _result(rule_id: str, level: str, text: str, uri: str) -> dict[str, Any]:
    # In a SARIF message, brackets would make a link.
    escaped = re.sub(r"[\[\]\\]", r"\\\g<0>", printable(text))
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": 1}}
    return {
        "ruleId": rule_id,
        "level": level,
        "message": {"text": escaped},
        "locations": [{"physicalLocation": location}],
    }


def _file_to_point_at(model: str) -> str:
    """Choose a file of the repository, since code scanning wants one for each result."""
    config = Path(model, "config.json").absolute()
    if config.is_file() and config.is_relative_to(Path.cwd()):
        return quote(config.relative_to(Path.cwd()).as_posix())
    return "audit.toml"
