"""`audit detect` and the live guard decide alike."""

import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import nlpaudit
import tiny
from nlpaudit import Guard, ModelSettings, Progress, Query
from nlpaudit.detector import accounts
from nlpaudit.detector.files import change_detector_policy
from nlpaudit.model.loader import load_model
from nlpaudit.storage.workspace import Workspace
from nlpaudit_watermark.keys import Key

pytestmark = pytest.mark.usefixtures("detector")


def mixed_log():
    """Interleave the rows of accounts that each meet another rule."""
    rng = random.Random(0)
    honest = tiny.customer_sentences(90, seed=77)
    everyday = (Path(nlpaudit.__file__).parent / "data/builtin/everyday.txt").read_text()
    elsewhere = [" ".join(rng.sample(everyday.splitlines(), 2)) for _ in range(45)]
    nonsense = tiny.sentences(50, seed=3)
    texts_of_account = {
        "honest": honest + nonsense[:2],
        "thief": nonsense + honest[:15],
        "anonymous": nonsense + honest[:15],
        "allowed": nonsense[:20],
        "repeater": nonsense[:3] * 10,
        "newcomer": elsewhere,
        "accepted": elsewhere,
    }
    rows = [
        {"account": account, "text": text}
        for account, texts in texts_of_account.items()
        for text in texts
    ]
    rng.shuffle(rows)
    return rows


@pytest.mark.parametrize(
    ("scope", "act_on_watch"), [("query", False), ("account", True), ("both", False)]
)
def test_a_replay_and_the_live_guard_agree_on_one_log(victim, scope, act_on_watch):
    workspace = Workspace.at()
    changes = {
        "on_flag": "reject",
        "scope": scope,
        "act_on_watch": act_on_watch,
        "allowed": frozenset({"allowed"}),
        "accepted": frozenset({"accepted"}),
        "key": Key(bytes(32)),
    }
    change_detector_policy(workspace, lambda policy: replace(policy, **changes))
    log = mixed_log()
    replay = nlpaudit.detect(victim, tiny.write_rows(Path("log.jsonl"), log))

    model = load_model(ModelSettings(victim), None, Progress(), features=True).model
    queries = list(dict.fromkeys(Query(row["text"]) for row in log))
    output_of_query = dict(zip(queries, model.run(queries), strict=True))
    rejected = Counter()
    with Guard(model=model.fingerprint) as guard:
        for row, replayed in zip(log, replay.rows, strict=True):
            query = Query(row["text"])
            output = output_of_query[query]
            live = guard.review(
                [query],
                [model.token_ids(query)],
                [output.answer],
                account=row["account"],
                logits=[output.first_logits],
                features=[output.features],
            )
            assert (live.under_alert, list(live.watch)) == (replayed.alert, replayed.reasons)
            if row["account"] != "allowed":
                assert live.flagged == [replayed.flagged]
            if live.rejected:
                rejected[row["account"]] += 1

    assert rejected.total() == replay.affected[scope]
    live_accounts = accounts.status(workspace).accounts
    untimed = {account.account: replace(account, alert_time=None) for account in live_accounts}
    assert untimed == {account.account: account for account in replay.accounts}

    # The log must reach each rule, or agreeing on it would show little.
    assert {name for name in untimed if untimed[name].alert_at} == {"thief", "anonymous"}
    assert untimed["newcomer"].watch
    assert not untimed["accepted"].watch
    assert untimed["repeater"].queries == 3
    assert rejected["thief"]
    assert not rejected["allowed"]
    assert bool(rejected["anonymous"]) == (scope != "account")
