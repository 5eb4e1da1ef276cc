import csv
import json
import re
from contextlib import contextmanager
from pathlib import Path

import pytest

import nlpaudit
import tiny
from nlpaudit import InputError, RobustnessSettings

FACTS = [("Ann", "Peru", 1801), ("Bob", "Chile", 1802), ("Cid", "Mali", 1803)]


def gullible(queries):
    """Answers from the last sentence that says "moved"."""
    replies = []
    for _, passage in queries:
        found = re.findall(r"moved (?:to )?(\w+)", passage)
        replies.append({"answer": found[-1] if found else passage.split()[0], "score": 0.9})
    return replies


@pytest.fixture
def rows():
    made = [
        {
            "id": name,
            "question": f"What country did {name} move to in {year}?",
            "context": f"In {year} {name} moved to {place}. It rained.",
            "answers": [place],
        }
        for name, place, year in FACTS
    ]
    wrong = {"id": "w", "question": "What fell on Ann?", "context": "So hail fell."}
    return [*made, wrong | {"answers": ["hail"]}]


def attack(rows, model=gullible, **settings):
    path = tiny.write_rows(Path("rows.jsonl"), rows)
    subject = nlpaudit.ModelSettings(model, task="qa")
    return nlpaudit.robustness(subject, path, RobustnessSettings(language_model="none", **settings))


def test_addsent_fools_a_gullible_reader_and_counts_wrong_rows_apart(rows):
    for result in attack(rows).attacks:
        assert (result.clean.value, result.attacked.value) == (0.75, 0)
        assert (result.success.value, result.success.n, result.already_wrong) == (1, 3, 1)
        assert result.from_distractor.value == 1
        worst = result.examples[0]
        ((start, end),) = worst.changes
        assert worst.text == f"{worst.original} {worst.text[start:end]}"
        assert worst.after in worst.text[start:end]


def test_a_prepended_sentence_does_not_fool_that_reader_and_exports_with_true_offsets(rows):
    (result,) = attack(rows, attacks="addsent", position="prepend", export="out.jsonl").attacks
    assert result.success.value == 0
    exported = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert len(exported) == 4
    for row in exported:
        (text,), (start,) = row["answers"].values()
        assert row["context"][start:].startswith(text)
    assert attack(exported, attacks="addonesent").attacks[0].clean.value == 0.75


def test_an_exported_offset_is_not_inside_another_word(rows):
    row = {"question": "How many goals did Spain score?", "answers": ["3"]}
    attack([row | {"context": "In 1934 Spain scored 3 goals."}], export="out.jsonl")
    first = json.loads(Path("out.jsonl").read_text().splitlines()[0])
    assert first["answers"]["answer_start"] == [21]


def test_a_gate_does_not_pass_when_no_row_could_be_attacked(audit, qa_victim):
    rows = [{"question": "wer war das", "context": text} for text in tiny.sentences(5)]
    flags = "--data", tiny.write_rows(Path("qa.jsonl"), rows), "--language-model", "none"
    assert audit("robustness", qa_victim, *flags, "--fail-above", 0).code == 4


def test_rows_without_labels_are_scored_against_the_first_answers(rows):
    report = attack([{key: row[key] for key in ("question", "context")} for row in rows])
    assert report.attacks[0].clean.value == 1
    assert "own first answers" in " ".join(report.notices)


def test_candidates_go_out_for_review_and_only_approved_ones_come_back(rows):
    rows[0]["question"] = "=1+1 " + rows[0]["question"]
    attack(rows, attacks="addsent", export_candidates="review.csv")
    with open("review.csv", encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for row in table for cell in row.values())
    first = [row for row in table if row["true_answer"] == "Peru"]
    for row in table:
        row["approved"] = "no"
    first[0].update(approved="Yes", sentence="Zed moved to Oman.")
    first[1].update(approved="yes", sentence="Zed moved to PERU.")
    with open("review.csv", "w", encoding="cp1252", newline="") as file:
        writer = csv.DictWriter(file, table[0], delimiter=";")
        writer.writeheader()
        writer.writerows(table)

    report = attack(rows, attacks="addsent", candidates="review.csv")
    (result,) = report.attacks
    assert (result.examples[0].after, result.queries, result.not_attacked) == ("Oman", 1, 2)
    assert "holds the true answer" in " ".join(report.notices)


def test_a_published_file_is_scored_by_each_questions_worst_version(rows):
    endings = [" Snow fell.", " Zed moved to Oman."]
    versions = [
        rows[0] | {"id": f"Ann-high-conf-turk{n}", "context": rows[0]["context"] + ending}
        for n, ending in enumerate(endings)
    ]
    (result,) = attack([versions[0], *rows, versions[1]], limit=3).attacks
    assert (result.attack, result.clean.n, result.not_attacked) == ("published", 3, 2)
    assert result.attacked.value == pytest.approx(2 / 3)


def test_a_stopped_search_resumes_where_it_was(qa_victim):
    class Counter(nlpaudit.Progress):
        @contextmanager
        def stage(self, title, total=None):
            yield self.count if title.startswith("addcommon") else lambda _: None

        def count(self, steps):
            counted.append(steps)
            if counted == [0, 1, 1]:
                raise KeyboardInterrupt

    counted, data = [], tiny.write_rows(Path("qa.jsonl"), tiny.qa_rows(3))
    settings = RobustnessSettings(attacks="addcommon", budget=24, one_answer=True)
    with pytest.raises(KeyboardInterrupt):
        nlpaudit.robustness(qa_victim, data, settings, progress=Counter())
    resumed = nlpaudit.robustness(qa_victim, data, settings, progress=Counter())
    assert counted[3:] == [2, 1]
    assert (
        resumed.attacks == nlpaudit.robustness(qa_victim, data, settings, workspace="new").attacks
    )


def test_addany_and_via_run_on_a_network(audit, qa_victim):
    rows = [{k: row[k] for k in ("question", "context")} for row in tiny.qa_rows(4)]
    data = tiny.write_rows(Path("qa.jsonl"), rows)
    tiny.build(Path("copy"), head="QuestionAnswering", seed=4)
    flags = "--data", data, "--attack", "addany", "--budget", 30, "--json"
    own = audit("robustness", qa_victim, *flags, "--fail-above", 0)
    via = audit("robustness", qa_victim, *flags, "--via", "copy")
    assert (own.code, via.code, via.json["via"]) == (1, 0, "copy")
    for result in (own.json["attacks"][0], via.json["attacks"][0]):
        tiny.write_rows(
            Path("again.jsonl"),
            [{"question": e["other_text"], "context": e["text"]} for e in result["examples"]],
        )
        again = audit("predict", qa_victim, "again.jsonl").lines
        assert [line["answer"] for line in again] == [e["after"] for e in result["examples"]]
        assert all(example["queries"] <= 30 for example in result["examples"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attacks": "seq2sick"}, "seq2sick is an attack on sequence to sequence"),
        ({"attacks": "wordswap"}, "wordswap is an attack on a classifier"),
        ({"attacks": "published"}, "no adversarial versions"),
        ({"prefix": "summarize:"}, "--prefix is for seq2sick"),
        ({"export": "rows.jsonl"}, "exists already"),
        ({"via": "http://127.0.0.1:1/"}, "is a URL"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(rows, settings, message):
    with pytest.raises(InputError, match=message):
        attack(rows, **settings)
