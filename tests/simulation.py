"""A made-up service for the watermark: numbered queries, a victim, and models of every kind."""

import hashlib
import json
import math
import os
import random
import re
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

import numpy as np

from nlpaudit import Guard, Label, Query
from nlpaudit.detector import files as detector_files
from nlpaudit.storage.workspace import Workspace
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.watermark import manage
from nlpaudit.watermark.files import KEY_VARIABLE, write_keys
from nlpaudit.watermark.marks.ledger import Ledger
from nlpaudit.watermark.signature.files import WORD_VOTES
from nlpaudit_detectors.detector import Detector, Head
from nlpaudit_watermark.evidence.commitment import Commitment
from nlpaudit_watermark.evidence.records import Record
from nlpaudit_watermark.keys import Key, query_digest
from nlpaudit_watermark.marks import sketch
from nlpaudit_watermark.marks.ledger import Account
from nlpaudit_watermark.marks.rules import Rules
from nlpaudit_watermark.v1.word_votes import WordVoteSpec

LABELS = ("bad", "fine", "good")


def secret(seed):
    return hashlib.sha256(f"test key {seed}".encode()).digest()


def start(folder=".audit", rate=0.1, seed=0, **rules):
    workspace = Workspace.at(folder)
    write_keys(workspace, [Key(secret(seed))])
    with mock.patch.dict(os.environ, {KEY_VARIABLE: ""}):
        manage.init(workspace, rate, Rules(**rules))
    return workspace


def query(number):
    return Query(f"query number {number}")


def token_ids(number):
    return [2, *range(10, 13 + number % 11), 1000 + number, 3]


@cache
def answer(number, noise=0.0, seed="", labels=LABELS):
    """The victim's, or with noise that of a model that learnt the same task."""
    shared, own = random.Random(number), random.Random(f"{seed} {number}")
    weights = [math.exp(shared.gauss(0, 2) + own.gauss(0, noise)) for _ in labels]
    scores = {label: weight / sum(weights) for label, weight in zip(labels, weights, strict=True)}
    return Label(max(scores, key=scores.get), scores)


def send(guard, numbers, account="customer", **extra):
    numbers = list(numbers)
    parts = ([make(number) for number in numbers] for make in (query, token_ids, answer))
    return dict(zip(numbers, guard.protect(*parts, account=account, **extra), strict=True))


def serve(numbers, account="customer", folder=".audit", **extra):
    with Guard(folder, hide_delay=False) as guard:
        return send(guard, numbers, account, **extra)


def wrong_answers(numbers, account="customer"):
    """Send these queries one at a time, and count the answers that are not the model's own."""
    with Guard(hide_delay=False) as guard:
        return sum(len(altered(send(guard, [number], account))) for number in numbers)


def bound_accounts(folder=".audit"):
    """Make the marks' rate a limit for each account, as `audit protect` does."""
    return manage.change(Workspace.at(folder), lambda old: replace(old, max_changed=old.rate))


def serve_as_release_0_1(numbers, account, folder=".audit"):
    """Mark as that release did, by the key and the query alone. Every query is selected."""
    key, given = Key(secret(0)), {}
    with closing(Ledger(Path(folder, "ledger.sqlite"))) as ledger, ledger.writing() as entries:
        entries.grow_account(Account(account, sketch.empty(), 0, entries.now()))
        for number in numbers:
            digest, true = query_digest(token_ids(number)), answer(number)
            wrong_answer = LABEL.marking.choose_wrong(
                query(number), true, partial(key.preference, digest), Rules()
            )
            record = Record(
                tag=key.tag(digest).hex(),
                digest=digest.hex(),
                key_id=key.id,
                model="victim",
                account=account,
                time_ns=entries.now(),
                texts=query(number).texts,
                salt="00",
                marked=key.is_mark(digest, ""),
                **vars(wrong_answer),
            )
            entries.put(record)
            wrong = LABEL.marking.changed_to(query(number), true, wrong_answer.wrong, Rules())
            given[number] = wrong if record.marked else true
    return given


def commit_as_release_0_1():
    with closing(Ledger(Path(".audit/ledger.sqlite"))) as ledger, ledger.writing() as entries:
        made = Commitment.of([Key(secret(0)).id], entries.records(), entries.alpha_budget())
        made = replace(made, schema_version=1)
        entries.add_commitment(made.digest, entries.now(), made.content)


def install_detector(folder=".audit", **policy):
    """It reads two features, which are its two scores."""
    heads = (Head(weights, 0.0) for weights in np.eye(2))
    stored = detector_files.StoredDetector(
        detector=Detector(("last-layer",), *heads),
        model="victim",
        task="sentence",
        precision="fp32",
        calibration={"false_alarms": 0.01, "expected": 0.01, "bound": 0.02},
        learnt=[],
        salt="",
    )
    workspace = Workspace.at(folder)
    detector_files.write_detector(workspace, stored)
    key = Key(secret("decoys"))
    detector_files.change_detector_policy(workspace, lambda old: replace(old, key=key, **policy))


REAL, UNUSUAL, NONSENSE = (-1, -1), (1, -1), (1, 1)


def screened(guard, numbers, kind, account="customer"):
    """`kind` is one of the three above, or a function that gives one for a query's number."""
    features = [kind(number) if callable(kind) else kind for number in numbers]
    return send(guard, numbers, account, features=features)


def altered(served):
    return {number for number, given in served.items() if given != answer(number)}


def number_of(text):
    return int(text.split()[-1])


def records(folder=".audit"):
    ledger = Ledger(Workspace.at(folder).database("ledger.sqlite"))
    with ledger.reading() as entries:
        found = entries.records()
    ledger.close()
    return found


def marks(folder=".audit"):
    return {number_of(record.texts[0]) for record in records(folder) if record.marked}


def as_function(model):
    return lambda texts: [model(number_of(t) if t.startswith("query") else 0).scores for t in texts]


def copy_of(served):
    """A thief's model: it remembers what it was told, and is a fair model elsewhere."""
    return lambda number: served.get(number) or answer(number, 1.0, "copy")


INNOCENTS = {
    "the victim": answer,
    "an unmarked copy": lambda number: answer(number, 0.5, "copy"),
    "an independent model": lambda number: answer(number, 2.0, "other"),
    "a constant model": lambda number: Label("good", {"bad": 0.1, "fine": 0.1, "good": 0.8}),
    "a random model": lambda number: answer(number, 30.0, "dice"),
    "swapped labels": lambda number: answer(number, labels=("fine", "good", "bad")),
}
EVERY_RULE = {
    "exempt": frozenset({"staff"}),
    "caps": {"*": 0.17, "careful": 0.05},
    "forbidden": frozenset({("bad", "good")}),
    "min_tokens": 7,
    "retire_after": 3,
}


def awkward_traffic(guard, seed):
    """Accounts that share and replay queries, and two clients that adapt to their answers.

    Both know the victim, and want the independent model accused.
    """
    rng, framed = random.Random(seed), INNOCENTS["an independent model"]
    first = send(guard, range(120), "first")
    send(guard, range(60, 160), "overlapping")
    send(guard, range(140, 200), "careful")
    send(guard, range(180, 220), "staff")
    send(guard, rng.choices(range(220), k=80), "replaying")
    # Repeats exactly the queries that speak against its story, to make them shared and retired.
    marked = altered(first)
    agrees = {n for n in first if (framed(n).label == first[n].label) == (n in marked)}
    send(guard, [*(set(first) - agrees)] * 3, "accomplice")

    # Sends queries on which the framed model errs, and switches to others once it has been lucky.
    errs = {n: framed(n).label != answer(n).label for n in range(1000, 2000)}
    wrong, right = ([n for n in errs if errs[n] == wanted] for wanted in (True, False))
    send(guard, right[:40], "adaptive")
    sent = seen = 0
    while sent < 150 and seen - 0.17 * sent < 0.7 * math.sqrt(sent) + 1:
        seen += len(altered(send(guard, wrong[sent : sent + 10], "adaptive")))
        sent += 10
    send(guard, right[40:140], "adaptive")


class WordyService:
    """A bag-of-words classifier that signs with word votes, as the first release did."""

    WORDS = 200

    def __init__(self, classes, folder=".audit", rate=0.0, strength=0.08, seed=0):
        self.labels, self.folder = LABELS[:classes], folder
        rng = np.random.default_rng(0)
        self.weights = rng.normal(0, 0.7, (self.WORDS, classes))
        self.model = self._scorer(self.weights)
        self.independent = self._scorer(self.weights + rng.normal(0, 0.5, self.weights.shape))
        words = [f"w{number}" for number in range(self.WORDS)]
        design = WordVoteSpec(
            labels=self.labels, words=words, token_ids=[*range(self.WORDS)], paired=False, seed=""
        )
        scores = [
            [*own.values()] for own in self.model([text for (text,) in design.probes.values()])
        ]
        self.design = replace(design, reference=np.log(np.maximum(scores, 1e-9)).round(3).tolist())
        workspace = start(folder, seed=seed)
        workspace.file(WORD_VOTES).write_text(json.dumps(self.design.to_json()))
        self.votes = np.eye(classes)[self.design.votes(Key(secret(seed)))]
        manage.change(
            workspace,
            lambda old: replace(old, rates=dict.fromkeys(old.rates, rate), strength=strength),
        )

    def serve(self, count, account="customer"):
        rows = np.random.default_rng(1).integers(self.WORDS, size=(count, 10)).tolist()
        texts = [" ".join(f"w{number}" for number in row) for row in rows]
        with Guard(self.folder, hide_delay=False) as guard:
            queries = [*map(Query, texts)]
            marked = guard.protect(queries, rows, self._answers(texts), account=account)
        return texts, list(map(self._voted_on, marked, self._bags(texts) @ self.votes))

    def _voted_on(self, answer, votes):
        [moved] = _softmax(np.log([[*answer.scores.values()]]) + 0.3 * votes)
        is_kept = self.labels[moved.argmax()] == answer.label
        return (
            Label(answer.label, dict(zip(self.labels, moved, strict=True))) if is_kept else answer
        )

    def copy(self, labels_only=False):
        """Fitted by cross-entropy, on what the guard gave out."""
        texts, given = self.serve(4000, "thief")
        bags, targets = self._bags(texts), np.array([[*a.scores.values()] for a in given])
        if labels_only:
            targets = np.eye(len(self.labels))[targets.argmax(axis=1)]
        weights = np.zeros_like(self.weights)
        for _ in range(150):
            weights += 15 * bags.T @ (targets - _softmax(bags @ weights)) / len(texts)
        return self._scorer(weights)

    def _answers(self, texts):
        return [Label(max(scores, key=scores.get), scores) for scores in self.model(texts)]

    def _scorer(self, weights):
        def scores(texts):
            rows = _softmax(self._bags(texts) @ weights).tolist()
            return [dict(zip(self.labels, row, strict=True)) for row in rows]

        return scores

    def _bags(self, texts):
        bags = np.zeros((len(texts), self.WORDS))
        for row, text in enumerate(texts):
            bags[row, [int(number) for number in re.findall(r"w(\d+)", text)]] = 1
        return bags


def _softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
