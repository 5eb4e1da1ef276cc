import csv
import hashlib
import http.server
import json
import random
import shutil
import threading
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from scipy.optimize import linear_sum_assignment

import simulation as sim
import tiny
from nlpaudit import Guard, Label, ModelSettings, Progress, Query, VerifySettings, verify
from nlpaudit.model.load.student import Student
from nlpaudit.model.loader import load_model
from nlpaudit.model.run.engine import by_length
from nlpaudit.progress import Notices
from nlpaudit.tasks.classification.answer import LABEL
from nlpaudit.watermark.verification import sender, suspects
from nlpaudit.watermark.verification.case import open_case
from nlpaudit.watermark.verification.suspect_client import SuspectClient
from nlpaudit.watermark.verification.verdict import decide
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.training_types import TrainingExample
from nlpaudit_watermark.evidence.label_matching import match_labels, top
from nlpaudit_watermark.marks import ledger
from serving import scripted
from simulation import INNOCENTS, as_function, copy_of, serve, start


@pytest.fixture(scope="module")
def _robbed_workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robbed")
    start(folder)
    serve(range(300), "shop", folder)
    served = serve(range(1000, 1800), "thief", folder)
    serve(range(2000, 2300), "bank", folder)
    serve(range(3000, 3030), "small", folder)
    return folder, served


@pytest.fixture
def stolen(_robbed_workspace):
    """Copy a workspace with three honest accounts, and give what the account "thief" was told."""
    folder, served = _robbed_workspace
    shutil.copytree(folder, ".audit")
    return served


def named(report):
    return [account.account for account in report.accounts if account.named]


def write_replies(audit, model, *flags, name="replies.jsonl"):
    Path("probes.jsonl").unlink(missing_ok=True)
    assert "customers' own queries" in audit("watermark", "probes", "probes.jsonl", *flags).err
    probes = [json.loads(line) for line in Path("probes.jsonl").read_text().splitlines()]
    rows = [{"id": p["id"], **model(sim.number_of(p["text"])).to_json()} for p in probes]
    return tiny.write_rows(Path(name), rows), rows


def test_the_whole_loop_on_real_networks(victim, student, audit):
    start(rate=0.2)
    model, thief = (
        load_model(ModelSettings(victim), None, Progress()).model,
        Student(str(student), Progress()),
    )
    with Guard(model=model.fingerprint) as guard:
        for seed, account in enumerate(["shop", "bank", "thief"]):
            queries = [Query(text) for text in tiny.sentences(400, 50 + seed)]
            ids = [model.tokenizer.truncated(query).ids for query in queries]
            answers = guard.protect(queries, ids, model(queries), account=account)
    training_examples = [
        TrainingExample(thief.tokenizer.truncated(query), model.task.targets(query, (), answer)[0])
        for query, answer in zip(queries, answers, strict=True)
    ]
    network = thief.network(model.task, 0)
    finetune(
        network,
        training_examples,
        model.task.head,
        Schedule(25, 16, 2e-3, 0),
        lambda _: None,
        by_length,
    )
    thief.save(network, Path("suspect"))

    result = audit("watermark", "verify", "suspect", "--json")
    assert (result.code, result.json["verdict"]) == (1, "found")
    assert [a["account"] for a in result.json["accounts"] if a["named"]] == ["thief"]
    assert result.json["models"] == [model.fingerprint]
    innocent = audit("watermark", "verify", victim)
    assert innocent.code == 0
    assert "That clears nobody" in " ".join(innocent.out.split())


@pytest.mark.parametrize("task", ["pair", "qa"])
def test_two_text_tasks_are_verified(task):
    start(rate=0.2)
    rows, words = tiny.qa_rows(400), tiny.tokenizer()
    queries = [Query(row["question"], row["context"]) for row in rows]
    truth = {
        q.texts: row["answers"][0] if task == "qa" else sim.answer(n).scores
        for n, (q, row) in enumerate(zip(queries, rows, strict=True))
    }

    def knowing(replies):
        return lambda pairs: [
            replies.get(pair, "" if task == "qa" else sim.answer(0).scores) for pair in pairs
        ]

    model = load_model(ModelSettings(knowing(truth), task=task), None, Progress()).model
    with Guard() as guard:
        told = guard.protect(
            queries, [words.truncated(q).ids for q in queries], model(queries), account="a"
        )
    report = verify(knowing({q.texts: a.to_json() for q, a in zip(queries, told, strict=True)}))
    assert (
        report.verdict,
        report.marks.watermark_label.value,
        report.marks.victim_label.value,
    ) == ("found", 1, 0)
    assert verify(knowing(truth)).verdict == "not_found"


@pytest.mark.parametrize("names", [("LABEL_2", "LABEL_0", "LABEL_1"), ("good", "bad", "fine")])
@pytest.mark.parametrize("labels_only", [False, True])
def test_a_copy_is_found_under_other_label_names(names, labels_only, stolen):
    def renamed(number):
        return Label("", dict(zip(names, copy_of(stolen)(number).scores.values(), strict=True)))

    report = verify(as_function(renamed), VerifySettings(labels_only=labels_only))
    assert (report.verdict, named(report)) == ("found", ["thief"])
    assert report.statistic == ("labels" if labels_only else "scores")
    assert report.marks.watermark_label.low > report.controls.watermark_label.high


def test_no_innocent_is_accused_more_often_than_alpha():
    """benchmarks/guarding.py runs this for 1,000 keys."""
    p_values = []
    for key in range(10):
        workspace = start(f"key-{key}", 0.2, key, **sim.EVERY_RULE)
        with Guard(workspace.root, hide_delay=False) as guard:
            sim.awkward_traffic(guard, key)
        case = open_case(workspace, (), None)
        for model in INNOCENTS.values():
            replies = {name: model(sim.number_of(q.text)) for name, q in case.probes.items()}
            report = decide(
                case, suspects.SuspectReplies({}, replies), 1e-6, key % 2, Notices(None)
            )
            assert report.verdict != "found"
            p_values.append(report.p_value)
    assert sum(p < 0.05 for p in p_values) <= 0.05 * len(p_values)


@pytest.mark.parametrize("honest_first", [True, False])
def test_an_honest_account_that_shares_half_the_thiefs_queries_is_not_named(honest_first):
    start()
    turns = [("honest", [*range(600), *range(5000, 5600)]), ("thief", range(1200))]
    served = {name: serve(numbers, name) for name, numbers in turns[:: 1 if honest_first else -1]}
    report = verify(as_function(copy_of(served["thief"])))
    assert (report.verdict, named(report)) == ("found", ["thief"])


def test_replaying_chosen_queries_cannot_frame_an_innocent():
    start(rate=0.2)
    framed = INNOCENTS["an independent model"]
    served = serve(range(1500), "framer")
    serve(set(served) - framing(served), "accomplice")
    report = verify(as_function(framed))
    assert (report.verdict, named(report)) == ("not_found", [])


def test_few_marks_are_too_little_data_and_not_a_clearance(audit, victim, stolen):
    innocent = as_function(INNOCENTS["an independent model"])
    assert verify(innocent).verdict == "not_found"
    assert verify(innocent, VerifySettings(accounts=["small"])).verdict == "too_little_data"
    start("empty")
    assert audit("watermark", "verify", victim, "--workspace", "empty").code == 4
    assert "no account 'thef'" in audit("watermark", "verify", victim, "--account", "thef").err


def test_choosing_an_account_does_not_shed_its_correction(stolen):
    suspect = as_function(copy_of(stolen))
    whole, alone = verify(suspect), verify(suspect, VerifySettings(accounts=["thief"]))
    assert alone.p_value == pytest.approx(whole.accounts[0].p_value, rel=0.01, abs=0)


def test_offline_replies_in_any_form(stolen, audit):
    path, rows = write_replies(audit, copy_of(stolen))
    kinds = {record.probe_id: record.time_ns for record in sim.records()}
    assert [kinds[row["id"]] for row in rows] != sorted(kinds.values())
    expected = audit("watermark", "verify", "--answers-file", path, "--json")
    assert expected.code == 1

    def p_value(name):
        return audit("watermark", "verify", "--answers-file", name, "--json").json["p_value"]

    assert (
        p_value(tiny.write_rows(Path("shuffled.jsonl"), random.Random(0).sample(rows, len(rows))))
        == expected.json["p_value"]
    )
    assert (
        p_value(tiny.write_rows(Path("no-ids.jsonl"), [{"scores": r["scores"]} for r in rows]))
        == expected.json["p_value"]
    )
    with open("labels.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("ID", "Label"), *((row["id"], row["label"]) for row in rows[20:])]
        )
    assert p_value("labels.csv") < 1e-6
    tiny.write_rows(Path("short.jsonl"), [{"label": row["label"]} for row in rows[1:]])
    assert "no id column" in audit("watermark", "verify", "--answers-file", "short.jsonl").err
    assert "no replies" in audit("watermark", "verify", "--answers-file", "probes.jsonl").err


@pytest.fixture
def mock(monkeypatch):
    """A server on loopback, whose `reply` gives a status and a body for each request's body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if isinstance(body["inputs"], list) and len(body["inputs"]) > 2:
                status, reply = 422, b"This server takes no batches"
            else:
                server.seen.append((self.path, self.headers["Authorization"], body["inputs"]))
                status, reply = server.reply(body)
            self.send_response(status)
            self.send_header("Retry-After", "7")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.faults, server.waits = [], [], []
    server.url = f"http://127.0.0.1:{server.server_port}/model"
    monkeypatch.setattr(sender.time, "sleep", server.waits.append)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def ranked(answer):
    return [{"label": label, "score": score} for label, score in answer.scores.items()]


@pytest.fixture
def service(stolen, mock):
    """A copy. Statuses put in `faults` are answered first."""
    mock.reply = lambda body: (
        mock.faults.pop(0) if mock.faults else 200,
        [ranked(copy_of(stolen)(sim.number_of(body["inputs"])))],
    )
    return mock


def ask(audit, server, *flags):
    return audit("watermark", "verify", "--url", server.url, "--send-customer-text", *flags)


def test_an_endpoint_gets_the_probes_alone_slowly_and_only_with_consent(
    service, audit, monkeypatch
):
    monkeypatch.setenv("AUDIT_SUSPECT_TOKEN", "s3cret")
    command = ["watermark", "verify", "--url", service.url, "--json", "--rate-limit", "0.5"]
    refused = audit(*command)
    assert (refused.code, service.seen) == (2, [])
    assert "customers' own queries" in refused.err

    service.faults += [429, 503, 200, 307]
    result = audit(*command, "--send-customer-text")
    assert (result.code, result.json["unanswered"]) == (1, 1)
    assert set(service.seen) == {("/model", "Bearer s3cret", r.texts[0]) for r in sim.records()}
    assert len(service.seen) == len(sim.records()) + 2
    assert service.waits[1] > 6
    assert min(service.waits[1:]) > 0
    assert "s3cret" not in result.out + result.err


@pytest.mark.parametrize(("status", "code", "requests"), [(401, 2, 1), (404, 3, 5), (500, 3, 20)])
def test_a_failing_endpoint_is_soon_left_alone(status, code, requests, service, audit):
    service.faults += [status] * 100
    result = audit("watermark", "verify", "--url", service.url, "--send-customer-text")
    assert (result.code, len(service.seen)) == (code, requests)


def test_a_cold_start_is_waited_out_and_failed_probes_are_asked_again(service, audit):
    service.faults += [503] * 12 + [200] * 10 + [502] * 20
    result = ask(audit, service, "--json")
    assert (result.code, result.json["unanswered"]) == (1, 0)
    assert "is not ready" in result.err
    service.faults += [503] * 1000
    service.seen.clear()
    assert (ask(audit, service).code, len(service.seen) < 70) == (3, True)


def test_a_servers_error_is_shown_without_the_probe_or_the_token(stolen, mock, audit, monkeypatch):
    monkeypatch.setenv("AUDIT_SUSPECT_TOKEN", "s3cret")
    mock.reply = lambda body: (424, {"error": f"\x1b[2Jno GPU\nfor s3cret: {body['inputs']}"})
    assert "HTTP 424: \\x1b[2Jno GPU for ...: )" in ask(audit, mock).err


@pytest.mark.parametrize("batches", [True, False])
def test_a_pair_goes_to_text_embeddings_inference_as_an_array(batches, mock, audit):
    start(rate=0.2)
    numbers = range(300)
    with Guard() as guard:
        pairs = [Query("a question", f"passage {n}") for n in numbers]
        told = guard.protect(
            pairs, [*map(sim.token_ids, numbers)], [*map(sim.answer, numbers)], account="thief"
        )

    def reply_to(second):
        is_the_check_of_the_form = second == "a question"
        return ranked(told[0 if is_the_check_of_the_form else sim.number_of(second)])

    def predict(body):
        match body["inputs"]:
            case [[str(), str(second)]] if batches:
                return 200, [reply_to(second)]
            case [str(), str(second)]:
                return 200, reply_to(second)
        return 422, b"Failed to deserialize the JSON body"

    mock.reply = predict
    result = ask(audit, mock, "--json")
    assert (result.json["verdict"], result.json["unanswered"]) == ("found", 0)
    assert len(mock.seen) <= len(sim.records()) + 6


ABSURD = [
    '{"good": 1e999, "bad": 0}',
    '{"good": NaN, "bad": 0}',
    f'{{"good": 1{"0" * 400}, "bad": 0}}',
    f'{{"good": 1{"0" * 5000}, "bad": 0}}',
    *("[" * depth + "]" * depth for depth in (100, 900, 100_000)),
    json.dumps("[" * 100_000),
]


@pytest.mark.parametrize("source", ["file", "url"])
def test_absurd_replies_are_skipped_and_counted(source, service, stolen, audit):
    digest = audit("watermark", "commit").out.strip()
    if source == "file":
        _, rows = write_replies(audit, copy_of(stolen))
        replies = [json.dumps(row["scores"]) for row in rows]
        replies[: 2 * len(ABSURD) : 2] = ABSURD
        lines = [
            f'{{"id": "{row["id"]}", "reply": {r}}}\n' for row, r in zip(rows, replies, strict=True)
        ]
        Path("replies.jsonl").write_text("".join(lines))
        given = "--answers-file", "replies.jsonl"
    else:
        honest, left = service.reply, [reply.encode() for reply in ABSURD]
        service.reply = lambda body: (
            (200, left.pop()) if left and len(service.seen) % 2 else honest(body)
        )
        given = "--url", service.url, "--send-customer-text"
    result = audit("watermark", "verify", *given, "--evidence", "bundle.json", "--json")
    assert (result.code, result.json["unanswered"]) == (1, len(ABSURD))
    assert audit("watermark", "check", "bundle.json", "--digest", digest).code == 1


def test_fifty_new_label_names_a_row_are_read(audit):
    service = sim.WordyService(2, rate=0.1)
    service.serve(600)
    audit("watermark", "probes", "probes.jsonl")
    ids = [json.loads(line)["id"] for line in Path("probes.jsonl").read_text().splitlines()]
    rows = [{"id": id, "scores": {f"{id} {n}": n / 1225 for n in range(50)}} for id in ids]
    path = tiny.write_rows(Path("replies.jsonl"), rows)
    result = audit("watermark", "verify", "--answers-file", path, "--json")
    assert (result.json["verdict"] != "found", result.json["unanswered"]) == (True, 0)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "B", "c", "m1"]),
            st.booleans(),
            st.dictionaries(st.text("Abm12", max_size=3), st.floats(0, 1), min_size=1),
        ),
        min_size=1,
    )
)
def test_labels_are_matched_as_on_the_whole_table(rows):
    """Ties included, since published bundles depend on it."""
    records = [SimpleNamespace(truth=t, wrong="z", marked=marked) for t, marked, _ in rows]
    replies = [reply for *_, reply in rows]
    votes = Counter((truth, top(reply)) for truth, marked, reply in rows if not marked)
    ours, theirs = sorted({"z", *(row[0] for row in rows)}), sorted(set().union(*replies))
    table = [[votes[a, b] + 2.5 * (a.casefold() == b.casefold()) for b in theirs] for a in ours]
    best = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    assert match_labels(records, replies) == {ours[row]: theirs[column] for row, column in best}


def test_a_suspects_pickle_and_links_are_never_opened(stolen, victim, audit, tmp_path):
    folder = Path(shutil.copytree(victim, "suspect"))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert "pickle is never opened" in audit("watermark", "verify", folder).err
    (folder / "model.safetensors").symlink_to(victim / "model.safetensors")
    assert "link to outside" in audit("watermark", "verify", folder).err


def test_a_suspects_code_is_never_run(stolen, victim, audit):
    folder = Path(shutil.copytree(victim, "suspect"))
    (folder / "evil.py").write_text("open('ran', 'w')")
    tiny.edit_json(folder / "config.json", auto_map={"AutoConfig": "evil.C", "AutoModel": "evil.M"})
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(tiny.vocabulary()))
    tiny.edit_json(
        folder / "tokenizer_config.json",
        auto_map={"AutoTokenizer": ["evil.T", "evil.T"]},
        vocab_file="/nowhere",
    )
    assert audit("watermark", "verify", folder).code == 0
    assert not Path("ran").exists()


@pytest.fixture
def evidence(stolen, audit):
    """A bundle made after a rotation, and the digest that was published before it."""
    digest = audit("watermark", "commit").out.strip()
    serve(range(9000, 9100), "later")
    audit("watermark", "rotate")
    write_replies(audit, copy_of(stolen))
    assert (
        audit(
            "watermark", "verify", "--answers-file", "replies.jsonl", "--evidence", "bundle.json"
        ).code
        == 1
    )
    return digest


def test_a_third_party_recomputes_the_verdict(evidence, audit):
    keys = json.loads(Path(".audit/watermark.key").read_text())["keys"]
    shutil.rmtree(".audit")
    bundle = json.loads(Path("bundle.json").read_text())
    assert bundle["keys"] == keys[:1]
    result = audit("watermark", "check", "bundle.json", "--digest", evidence, "--json")
    assert (result.code, result.json["p_value"]) == (1, bundle["report"]["p_value"])
    assert "withheld" not in result.err
    assert (
        "published digest" in audit("watermark", "check", "bundle.json", "--digest", "0" * 64).err
    )


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (
            lambda b: b["records"][5].update(marked=not b["records"][5]["marked"]),
            "changed or added",
        ),
        (lambda b: b["records"].append(b["records"][0]), "changed or added"),
        (lambda b: b["commitment"]["leaves"].reverse(), "published digest"),
        (lambda b: b["report"].update(p_value=1e-200), "it claims"),
        (lambda b: b["records"].pop(), "forgotten or withheld"),
        (lambda b: b.update(keys=[]), "not disclosed"),
        (lambda b: b.pop("replies"), "not a whole evidence bundle"),
    ],
)
def test_a_forged_bundle_is_noticed(forge, message, evidence, audit):
    bundle = json.loads(Path("bundle.json").read_text())
    forge(bundle)
    Path("bundle.json").write_text(json.dumps(bundle))
    assert message in audit("watermark", "check", "bundle.json", "--digest", evidence).err


def test_an_earlier_commitment_stays_checkable_after_forget(evidence, audit):
    audit("watermark", "forget", "--account", "shop")
    audit("watermark", "commit")
    command = ["watermark", "verify", "--answers-file", "replies.jsonl", "--commitment", evidence]
    audit(*command, "--evidence", "all.json")
    audit(*command, "--evidence", "one.json", "--account", "thief")
    everyone, one = (
        audit("watermark", "check", n, "--digest", evidence) for n in ("all.json", "one.json")
    )
    assert (everyone.code, one.code) == (1, 1)
    assert "forgotten or withheld" in everyone.err
    assert "withheld" not in one.err
    assert "bank" not in Path("one.json").read_text()


def framing(served):
    """The queries whose kinds make the independent model look guilty."""
    framed = INNOCENTS["an independent model"]
    return {n for n in served if framed(n).label == served[n].label}


def test_erasing_chosen_accounts_cannot_frame_an_innocent(audit):
    start(rate=0.2, min_tokens=0)
    with Guard(hide_delay=False) as guard:
        served = {n: sim.send(guard, [n], f"a{n}")[n] for n in range(700)}
    audit(
        "watermark", "forget", "--account", ",".join(f"a{n}" for n in set(served) - framing(served))
    )
    report = verify(as_function(INNOCENTS["an independent model"]))
    assert report.marks.watermark_label.value == 1
    assert (report.p_value, report.verdict) == (1, "too_little_data")


def test_a_replica_with_a_slow_clock_cannot_frame_an_innocent(audit, monkeypatch):
    start(rate=0.2)
    start("slow", rate=0.2)
    monkeypatch.setattr(ledger.time, "time_ns", lambda: 10**18)
    story = framing(serve(range(1500), "scout"))
    monkeypatch.setattr(ledger.time, "time_ns", lambda: 10**18 - 2 * 10**9)
    serve(story, "framer", "slow")
    audit("watermark", "merge", "slow")
    report = verify(as_function(INNOCENTS["an independent model"]))
    assert report.verdict == "not_found"


def test_a_bundle_cannot_unshare_queries_or_commit_to_a_false_correction(audit):
    start()
    serve([*range(600), *range(5000, 5600)], "honest")
    write_replies(audit, copy_of(serve(range(1200), "thief")))
    digest = audit("watermark", "commit").out.strip()
    audit("watermark", "verify", "--answers-file", "replies.jsonl", "--evidence", "bundle.json")
    bundle = json.loads(Path("bundle.json").read_text())
    tiny.edit_json(Path("bundle.json"), records=[r | {"shared": False} for r in bundle["records"]])
    assert (
        "given to: thief."
        in audit("watermark", "check", "bundle.json", "--digest", digest, "--json").json["headline"]
    )

    for place in (1e-12, 1):
        forged = bundle["commitment"] | {"places": [place] * len(bundle["records"])}
        tiny.edit_json(Path("bundle.json"), commitment=forged)
        digest = hashlib.sha256(json.dumps(forged, sort_keys=True).encode()).hexdigest()
        assert audit("watermark", "check", "bundle.json", "--digest", digest).code == 2


@pytest.mark.parametrize("takes_named_lists", [True, False])
def test_two_single_answers_are_never_taken_for_a_pairs(takes_named_lists):
    heard = []

    def container(_, body, __):
        inputs = body["inputs"]
        if isinstance(inputs, list) and all(isinstance(text, str) for text in inputs):
            return 200, [{"label": "good", "score": 0.9} for _ in inputs]
        if takes_named_lists and isinstance(inputs, list) and isinstance(inputs[0], dict):
            heard.append(inputs[0])
            return 200, [{"label": "bad", "score": 0.9}]
        return 400, {"error": "no"}

    with scripted(container) as url:
        client = SuspectClient(
            sender.Endpoint(url, rate_limit=1000), LABEL, Query("a", "b"), Progress()
        )
        if takes_named_lists:
            assert "bad" in str(client.ask([Query("a", "b")]))
            assert heard[-1] == {"text": "a", "text_pair": "b"}
        else:
            with pytest.raises(Exception, match="two single texts"):
                client.ask([Query("a", "b")])
