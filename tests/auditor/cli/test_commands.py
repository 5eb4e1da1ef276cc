import json
import subprocess
import sys
from pathlib import Path

import pytest

import nlpaudit
import tiny
from nlpaudit.model.commands import inspect as inspection


@pytest.fixture
def small(corpus, student):
    return [
        "--corpus",
        corpus,
        "--student",
        student,
        "--attack",
        "wiki",
        "--budget",
        "300",
        "--method",
        "probe",
    ]


def modules_after(code):
    script = f"import sys\n{code}\nprint(' '.join(sys.modules), file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_help_loads_no_numeric_library():
    loaded = modules_after(
        "from nlpaudit.cli.main import run; run(['--help']); run(['scan', '-h'])"
    )
    assert not loaded & {"numpy", "torch", "transformers", "onnxruntime", "sklearn", "scipy"}
    assert "pydantic" not in loaded


def test_a_prepared_model_answers_without_torch(victim, reviews):
    nlpaudit.inspect(victim)
    loaded = modules_after(f"import nlpaudit; nlpaudit.predict({str(victim)!r}, {str(reviews)!r})")
    assert "onnxruntime" in loaded
    assert not loaded & {"torch", "transformers", "sklearn"}


def test_every_public_name_exists():
    assert all(getattr(nlpaudit, name) for name in nlpaudit.__all__)


def test_predict_prints_a_line_for_each_row_in_order(audit, victim):
    Path("rows.csv").write_text("text,label\nthe old town was awful,0\n,1\na good film,1\n")
    result = audit("predict", victim, "rows.csv")
    assert [line["label"] for line in result.lines] == ["bad", None, "good"]
    assert set(result.lines[0]) == {"label", "score", "scores"}
    assert "On 2 labelled rows: accuracy 100.0%" in result.err


def test_predict_keeps_its_answers_when_the_labels_do_not_fit(audit, victim):
    Path("rows.csv").write_text("text,label\na good film,five\n")
    result = audit("predict", victim, "rows.csv")
    assert (result.code, len(result.lines)) == (0, 1)
    assert "not scored" in result.err


def test_predict_gives_spans(audit, qa_victim):
    rows = tiny.qa_rows(3)
    result = audit("predict", qa_victim, tiny.write_rows(Path("q.jsonl"), rows))
    for row, line in zip(rows, result.lines, strict=True):
        assert set(line) == {"answer", "start", "end", "score"}
        assert row["context"][line["start"] : line["end"]] == line["answer"]


def test_inspect_describes_the_model(audit, victim, reviews):
    report = audit("inspect", victim, "--data", reviews, "--json").json
    assert (report["schema_version"], report["task"], report["max_tokens"]) == (1, "sentence", 64)
    assert (report["labels"], report["problems"]) == (["bad", "good"], [])
    assert "No problems found" in audit("inspect", victim).out


def test_labels_cannot_act_on_the_terminal(audit, tmp_path):
    tiny.build(tmp_path / "odd", labels=["[bold]a[/x]", "\x1b[2Jb"])
    result = audit("inspect", "odd")
    assert "[bold]a[/x], \\x1b[2Jb" in result.out
    assert "\x1b" not in result.out


def test_scan_leads_with_one_sentence_and_fits_80_columns(audit, victim, reviews, small):
    result = audit("scan", victim, "--data", reviews, *small)
    assert result.out.startswith("300 queries ($0.28) copy this model to at least")
    assert max(map(len, result.out.splitlines())) <= 80
    assert "What to do next" in result.out
    assert "Simulating thieves: " in result.err
    assert "300 queries: " in result.err


def test_scan_as_a_gate(audit, victim, reviews, small):
    command = ["scan", victim, "--data", reviews, *small, "--json"]
    strong = audit(*command, "--fail-above", "1")
    assert strong.code == 0
    assert set(strong.json["runs"][0]["agreement"]) == {"value", "low", "high", "n"}
    assert strong.json.items() < json.loads(Path(".audit/reports/scan.json").read_text()).items()
    crossed = audit(*command, "--fail-above", "0.6")
    assert crossed.code == 1
    assert "above the limit" in crossed.json["findings"][0]

    Path("before.json").write_text(strong.out)
    assert audit(*command, "--baseline", "before.json").code == 0
    assert audit(*command, "--baseline", "before.json", "--limit", "50").code == 2
    assert (
        audit(*command, "--baseline", "before.json", "--method", "finetune", "--limit", "5").code
        == 4
    )
    weak = strong.json
    for score in (weak["runs"][0]["agreement"], weak["runs"][0]["quality"]["score"]):
        score |= {"value": 0.6, "high": 0.68}
    Path("before.json").write_text(json.dumps(weak))
    assert audit(*command, "--baseline", "before.json").code == 1
    tiny.edit_json(Path("before.json"), schema_version=99)
    assert "Upgrade nlpaudit" in audit(*command, "--baseline", "before.json").err


def test_the_workspace_remembers_the_model_and_its_data(
    audit, victim, victim_again, reviews, small, monkeypatch
):
    monkeypatch.setenv("AUDIT_WORKSPACE", "state")
    assert "Add MODEL" in audit("scan", *small).err
    first = audit("scan", victim, "--data", reviews, *small, "--json")
    again = audit("scan", *small, "--json")
    assert again.json == first.json
    assert f"the model {victim}, the data {reviews}" in again.err
    assert Path("state/workspace.json").exists()
    assert not audit("scan", victim_again, *small, "--json").json["evaluation"]["real_traffic"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--budget", "2,000"], "thousands separators"),
        (["--budget", "99999999"], "over the limit"),
        (["--attack", "wki"], "Choose from"),
        (["--attack", "wiki:replace=2"], "no option 'replace'"),
        (["--attack", "in-domain"], "--thief-data"),
        (["--method", "lora"], "Choose from"),
        (["--seed", "x"], "not a valid integer"),
        (["--fail-above", "85"], "give 0.85"),
        (["--price", "nan"], "0 or more"),
        (["--data", "missing.csv"], "no file missing.csv"),
        (["--label-map", "0=bad"], "Add --data"),
        (["--refused", "drop"], "--no-answer"),
        (["--url", "http://localhost"], "No such option"),
    ],
)
def test_bad_flags_get_one_line_and_exit_2(flags, message, audit, victim, small):
    result = audit("scan", victim, *small, *flags)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert message in result.err


def test_a_crash_exits_3_without_a_traceback(audit, victim, monkeypatch):
    monkeypatch.setattr(inspection, "open_inputs", lambda *_, **__: 1 / 0)
    result = audit("inspect", victim)
    assert (result.code, result.err.count("\n")) == (3, 1)


def test_a_full_disk_exits_3_and_the_next_run_is_right(audit, victim, reviews, small):
    command = [str(word) for word in ["scan", victim, "--data", reviews, *small, "--json"]]
    expected = audit(*command, "--workspace", "roomy").json
    limited = (
        "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (60_000,) * 2); import nlpaudit.__main__"
    )
    done = subprocess.run([sys.executable, "-c", limited, *command], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    assert "Traceback" not in done.stderr
    assert audit(*command).json == expected


def test_a_gate_does_not_pass_on_collapsed_copies_or_an_exiting_function(
    audit, victim, reviews, small
):
    weak = [*small[:-1], "finetune", "--learning-rate", "1e-9", "--fail-above", "0.9"]
    assert audit("scan", victim, "--data", reviews, *weak).code == 4
    Path("quits.py").write_text("def f(texts):\n    raise SystemExit(0)\n")
    assert audit("scan", "quits.py:f", *weak).code == 2


def test_a_pair_column_makes_the_task_pair_and_the_workspace_keeps_it(audit, victim, small):
    rows = [
        {"a": a, "b": b} for a, b in zip(tiny.sentences(40), tiny.sentences(40, 1), strict=True)
    ]
    columns = ["--text-column", "a", "--pair-column", "b"]
    audit("inspect", victim, "--data", tiny.write_rows(Path("one.jsonl"), rows), *columns)
    assert audit("scan", *small, "--json").json["victim"]["task"] == "pair"
    again = audit(
        "scan", victim, "--data", tiny.write_rows(Path("two.jsonl"), rows), *small, "--json"
    )
    assert again.json["victim"]["task"] == "pair"
    assert "task pair" in again.err
