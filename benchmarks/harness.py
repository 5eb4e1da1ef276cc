"""What the benchmarks share: the data folder, the models, and running `audit` under a clock."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SENTENCE_VICTIM = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIR_VICTIM = "cross-encoder/nli-MiniLM2-L6-H768"
QA_VICTIM = "distilbert/distilbert-base-cased-distilled-squad"
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    """Holds the workspace, trained victims and each experiment's JSON report."""

    @property
    def wikitext(self) -> Path:
        return self.data / "wiki/wiki.train.tokens.gz"

    def audit(self, *arguments: object, workspace: Path | None = None) -> str:
        """Runs the command as a user would, prints its time and memory, and returns its output."""
        environment = os.environ | {"AUDIT_WORKSPACE": str(workspace or self.work / "workspace")}
        command = [sys.executable, "-m", "nlpaudit", *map(str, arguments)]
        print("$ audit", *arguments, flush=True)
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:
            assert child.stdout
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1, 4):
            sys.exit("The command failed.")
        print(f"  {time.perf_counter() - start:.0f} s, {usage.ru_maxrss / 2**20:.2f} GB at most")
        return output

    def scan(self, name: str, model: object, workspace: Path | None = None, **flags: object) -> Any:
        flags = {"corpus": self.wikitext} | flags
        words = [word for k, v in flags.items() for word in (f"--{k.replace('_', '-')}", v)]
        output = self.audit("scan", model, *words, "--json", workspace=workspace)
        (self.work / f"{name}.json").write_text(output)
        report = json.loads(output)
        _summarise(report)
        return report


def resident_megabytes(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def percent(rate: Mapping[str, float] | None) -> str:
    return "-" if rate is None else "{:.1f} ({:.1f}-{:.1f})".format(*(100 * rate[k] for k in _ENDS))


_ENDS = ("value", "low", "high")


def _summarise(report: Any) -> None:
    victim, others = report["victim"], report["victim_runs"] or {"subsets": [], "agreement": {}}
    groups = {name: percent(rate) for name, rate in victim["accuracy_by_group"].items()}
    baseline = percent(victim["majority_baseline"])
    print(
        f"  {report['headline']}\n  victim {percent(victim['accuracy'])} {groups or ''}", baseline
    )
    for own in report["public"]:
        print(f"  no query, {own['model']}: {percent(own['agreement'])}; gain {report['gain']}")
    for run in report["untrained"] + report["runs"] + others["subsets"]:
        parts = {key: run[key] for key in ("agreement", "accuracy", "accuracy_exact", "refused")}
        parts |= run["held_out_agreement"] | run["accuracy_by_group"] | run["measures"]
        figures = [f"{name} {percent(rate)}" for name, rate in parts.items() if rate]
        if share := run["share_of_victim_accuracy"]:
            figures.append(f"{share:.1%} of victim's")
        figures += [f"{key} {run[key]}" for key in ("macro_f1", "disputes") if run[key] is not None]
        setting = [run[key] for key in ("student", "method", "attack", "queries", "seed")]
        commonest = list(run["answer_shares"].items())[:3]
        figures.append(f"answers { ({k: round(v, 2) for k, v in commonest}) }")
        flag = " COLLAPSED" if run["collapsed"] else ""
        print(" ", *setting, f"${run['cost_usd']:.2f}:", ", ".join(figures) + flag)
    for row in report["spread"]:
        print(
            f"  {row['attack']} {row['budget']}: mean {row['mean']:.2%} sd {row['deviation']:.2%}"
        )
    for name, rate in others["agreement"].items():
        print(f"  the victim's runs agree on {name}: {percent(rate)}")
    sys.stdout.flush()


def main(description: str | None, *experiments: Callable[[Bench], None]) -> None:
    by_name = {experiment.__name__.replace("_", "-"): experiment for experiment in experiments}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data folder: see docs/benchmarks.md")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(by_name)}")
    parser.add_argument("--work", type=Path, default=Path(__file__).parent / "work")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - by_name.keys():
        parser.error(f"no experiment {min(unknown)}: choose from {', '.join(by_name)}")
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or by_name:
        print(f"\n## {name}", flush=True)
        by_name[name](Bench(arguments.data.resolve(), arguments.work.resolve()))
