"""How long does a verdict take with default flags, when only the downloads are cached?"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file, save_file

import small_victims
import traffic
from harness import SENTENCE_VICTIM, Bench, main
from nlpaudit import Progress
from nlpaudit.data.builtin_text import builtin_folder
from nlpaudit.model.load.source import locate
from protected import owners_log

MODERATOR = "unitary/toxic-bert"
_AS_WITHOUT_BF16 = """
import torch
torch.cpu.get_capabilities = dict
from nlpaudit.cli.main import main
main()
"""
"""With this, torch takes the paths that it takes on a CPU without bf16."""


@contextmanager
def _first_run() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as empty:
        places = {"AUDIT_CACHE": empty, "AUDIT_WORKSPACE": f"{empty}/workspace"}
        with mock.patch.dict(os.environ, places):
            yield Path(empty)


def _timed(*words: object) -> None:
    """Run a command, and print each line of its progress with the seconds so far."""
    print("$ audit", *words, flush=True)
    command = [sys.executable, "-c", _AS_WITHOUT_BF16, *map(str, words), "--json"]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as out:
        with subprocess.Popen(command, stdout=out, stderr=subprocess.PIPE, text=True) as child:
            for line in child.stderr:
                print(f"{time.perf_counter() - start:5.0f} s {line}", end="", flush=True)
        print(f"{time.perf_counter() - start:5.0f} s in all")
        out.seek(0)
        report = json.load(out)
    print(report["headline"], *(own["answer"] for own in report.get("decisions", ())), sep="\n")


def _check(bench: Bench, model: object, data: Path) -> None:
    with _first_run() as folder:
        out = folder / "report.html"
        _timed("check", model, "--data", data, "--corpus", bench.wikitext, "--out", out)


def demo(_bench: Bench) -> None:
    with _first_run():
        _timed("scan", SENTENCE_VICTIM, "--data", builtin_folder() / "reviews.csv")


def check_sentence(bench: Bench) -> None:
    _check(bench, SENTENCE_VICTIM, bench.data / "sst2/dev.tsv")


def check_moderator(bench: Bench) -> None:
    _check(bench, MODERATOR, _comments(bench))


def check_anger(bench: Bench) -> None:
    _check(bench, small_victims.anger(bench), _comments(bench))


def protect(bench: Bench) -> None:
    """Protect the sentence victim, and then again after its weights have changed."""
    flags = "--data", owners_log(bench, "sentence"), "--corpus", bench.wikitext
    with _first_run() as folder:
        _timed("protect", SENTENCE_VICTIM, *flags)
        _timed("protect", _with_other_weights(folder / "retrained"), *flags)


def _comments(bench: Bench) -> Path:
    path = bench.work / "comments.txt"
    path.write_text("\n".join(traffic.comments(bench.data).thief[:5000]))
    return path


def _with_other_weights(folder: Path) -> Path:
    """Add noise to every matrix. For the time that `protect` takes, that is as a retraining."""
    shutil.copytree(locate(SENTENCE_VICTIM, Progress()), folder)
    torch.manual_seed(0)
    weights = load_file(folder / "model.safetensors")
    for tensor in weights.values():
        if tensor.ndim == 2:
            tensor += 0.05 * tensor.std() * torch.randn_like(tensor)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


if __name__ == "__main__":
    main(__doc__, demo, check_sentence, check_moderator, check_anger, protect)
