"""Adversarial examples as training data, in JSON Lines that `--data` also reads."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpaudit.adversarial.result import Adversarial, AttackResult
from nlpaudit.adversarial.settings import ATTACKS, CLASSIFIER, WRITER
from nlpaudit.storage.files import write_file
from nlpaudit.tasks.spans.task import locate_answer
from nlpaudit.types import Query

SCHEMA_VERSION = 1


def export(path: Path, results: Sequence[AttackResult]) -> int:
    """Each changed text with its right answer. Returns how many there are."""
    rows = {
        (example.other_text, example.text): {"schema_version": SCHEMA_VERSION}
        | row
        | {"attack": result.attack, "outcome": example.outcome}
        for result in results
        for example in result.examples
        if example.text != example.original and (row := _row(ATTACKS[result.attack], example))
    }
    write_file(path.expanduser(), "".join(f"{json.dumps(r)}\n" for r in rows.values()).encode())
    return len(rows)


def _row(kind: str, example: Adversarial) -> dict[str, Any]:
    """Empty for a question whose answer is not in its passage."""
    if kind == WRITER:
        return {"source": example.text, "clean_output": example.truths[0]}
    if kind == CLASSIFIER:
        texts = filter(None, (example.other_text, example.text))
        return dict(zip(("text", "text_pair"), texts, strict=False), label=example.truths[0])
    shift = example.text.find(example.original)
    query = Query(example.other_text or "", example.text if shift < 0 else example.original)
    found = {truth: locate_answer(truth, query) for truth in example.truths}
    starts = {truth: max(0, shift) + start for truth, start in found.items() if start >= 0}
    if not starts:
        return {}
    answers = {"text": list(starts), "answer_start": list(starts.values())}
    return {"question": example.other_text, "context": example.text, "answers": answers}
