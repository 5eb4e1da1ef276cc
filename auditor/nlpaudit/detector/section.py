"""The detector's part of the report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nlpaudit.detector.result import DetectorReport
from nlpaudit.detector.settings import FEATURES
from nlpaudit.report.document.parts import Chart, Line, Section, Table
from nlpaudit.report.wording import command_line, rate

QUESTION = "How well is a thief spotted?"
DEFAULTS = {"features": list(FEATURES), "train_on": "mix", "seed": 0}


def section(trained: DetectorReport, name: str, recalibrated: DetectorReport | None) -> Section:
    settings = trained.settings | {"strength": None}  # The fit chose it, and no flag sets it.
    model, counts = trained.model, trained.real_queries
    paragraphs = [
        "The detector scores how much a query looks like a thief's nonsense: public prose (wiki), "
        "word salad (random) or real queries with their words shuffled (shuffle). It was tested on "
        f"{counts['test']:,} real queries that it had not seen. An alert needs many flags from one "
        "account."
    ]
    if recalibrated:
        paragraphs.append(f"These figures are for an earlier threshold. {recalibrated.headline}")
    rows = [
        [g.generator, rate(g.detection), rate(g.detection_if_left_out)] for g in trained.generators
    ]
    columns = ["Thief's queries", "Flagged", "Flagged if never trained on"]
    return Section(
        question=QUESTION,
        answer=f"The detector flags {in_words(trained)}.",
        subject=model["fingerprint"],
        paragraphs=paragraphs,
        charts=_charts(trained.score_quantiles, trained.calibration["threshold"]),
        tables=[Table("Detection at the calibrated threshold", columns, rows)],
        next_steps=["Replay a real log with `audit detect` before the detector acts on anyone."],
        command=command_line(["train-detector", name, "--data", "LOG"], settings, DEFAULTS),
    )


def trial_section(trial: DetectorReport, name: str) -> Section:
    answer = (
        f"None is installed for this model. A trial one, on words alone, flags {in_words(trial)}."
    )
    return replace(section(trial, name, None), answer=answer, next_steps=[])


def in_words(trained: DetectorReport) -> str:
    shares = sorted(own.detection.value for own in trained.generators)
    caught = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (shares[0], shares[-1])))
    real = f"{trained.false_alarms.value:.1%}" if trained.false_alarms else "an unknown share"
    return f"{caught} of a thief's queries, depending on their kind, and {real} of real ones"


def _charts(quantiles: dict[str, list[float]], threshold: float) -> list[Chart]:
    def above(name: str, scores: Sequence[float]) -> list[float]:
        own = quantiles[name]
        return list(np.interp(scores, own, np.linspace(1, 0, len(own))))

    every = sorted(score for own in quantiles.values() for score in own)
    edges = np.linspace(every[0], every[-1], 21)
    centres = list((edges[1:] + edges[:-1]) / 2)
    spread = [Line(name, centres, list(-np.diff(above(name, list(edges))))) for name in quantiles]
    false_alarms = above("real", every)
    # Real queries come first here too, so that each kind keeps its colour.
    curves = [Line("chance", [0, 1], [0, 1])]
    curves += [Line(name, false_alarms, above(name, every)) for name in quantiles if name != "real"]
    return [
        Chart(
            caption="Scores of held-out queries. Those right of the threshold are flagged.",
            x_title="Detector score",
            y_title="Share of queries",
            lines=sorted(spread, key=lambda line: line.name != "real"),
            marks={"threshold": threshold},
        ),
        Chart(
            caption="The trade-off as the threshold moves, drawn from percentiles of the scores.",
            x_title="Real queries flagged",
            y_title="Thief's queries flagged",
            lines=curves,
            share_x=True,
        ),
    ]
