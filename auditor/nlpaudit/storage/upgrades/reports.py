"""These functions upgrade the reports that commands have saved."""

import re

from nlpaudit.storage.files import Document

_CAUTION_WORDING = re.compile(
    r"^The (student|suspect|tokenizer does not know|model (is at chance|gives nearly every row))"
    r"|^There are only|^Length alone|^Only \d+% of|^The rows have no labels|^The text at hand"
    r"|^More real queries|calibration queries support|could not be fetched"
    r"|^Marks run at a raised rate"
)
"""It matches the cautions among the notices of release 0.1.0, so it never changes."""

# These are the limits in `report.outcome` as they were when scans first saved a copy's quality.
# They stay fixed here, so that an upgraded report keeps its verdicts as any other report does.
_WORKING_LEAD = 0.25
_LEAD_BEYOND_LUCK = 0.05


def upgrade_report(stored: Document) -> Document:
    """Upgrade the report of any command. Fields that have a default in its class are left out."""
    report = dict(stored)
    if "cautions" not in report:
        notices = report.get("notices", [])
        report["cautions"] = [notice for notice in notices if _CAUTION_WORDING.search(notice)]
    if report.get("command") == "scan":
        return _upgrade_scan(report)
    if report.get("command") == "drill":
        return _upgrade_drill(report)
    return report


def _upgrade_scan(report: Document) -> Document:
    """Judge each copy that has no quality yet, and drop the setting `gate`, which has no flag."""

    def judged(runs: list[Document]) -> list[Document]:
        return [_with_quality(run, run["majority_baseline"]) for run in runs]

    victim_baseline = report["victim"]["majority_baseline"]["value"]
    upgraded = report | {
        "settings": {name: value for name, value in report["settings"].items() if name != "gate"},
        "runs": judged(report["runs"]),
        "untrained": judged(report.get("untrained", [])),
        "public": [_with_quality(model, victim_baseline) for model in report.get("public", [])],
    }
    if victim_runs := report["victim_runs"]:
        upgraded["victim_runs"] = victim_runs | {"subsets": judged(victim_runs["subsets"])}
    return upgraded


def _with_quality(copy: Document, baseline: float) -> Document:
    """Judge a copy by its agreement. `baseline` is that of always giving the commonest answer."""
    if copy.get("quality"):
        return copy
    agreement = copy["agreement"]
    works = False
    if baseline < 1:
        lead = (agreement["value"] - baseline) / (1 - baseline)
        lowest_plausible_lead = (agreement["low"] - baseline) / (1 - baseline)
        works = lead >= _WORKING_LEAD and lowest_plausible_lead >= _LEAD_BEYOND_LUCK
    quality = {"measure": "agreement", "score": agreement, "baseline": baseline, "works": works}
    return copy | {"quality": quality}


def _upgrade_drill(report: Document) -> Document:
    """Say in each cell how its thief trained. In an earlier drill, all had the drill's settings."""
    settings = report["settings"]
    training = {
        "student": settings["student"],
        # Before there was a choice of method, every thief fine-tuned.
        "method": settings.get("method", "finetune"),
        "budget": settings["budget"],
    }
    return report | {
        "cells": [training | cell for cell in report["cells"]],
        "innocents": [training | cell for cell in report["innocents"]],
    }
