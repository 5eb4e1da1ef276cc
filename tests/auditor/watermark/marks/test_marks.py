"""What customers get."""

import random
import subprocess
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import simulation as sim
import tiny
from nlpaudit import Guard, InputError, Label, Query, Span
from nlpaudit.tasks.spans.answer import SPAN
from nlpaudit.tasks.spans.squad_metrics import f1
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.marks.rules import Rules
from simulation import altered, answer, marks, records, send, serve, start

MANY = range(600)


def test_nothing_happens_until_init_and_a_running_guard_follows_it(audit):
    with Guard() as guard:
        assert not altered(send(guard, MANY))
        assert not Path(".audit").exists()
        assert audit("watermark", "init", "--rate", "0.1").code == 0
        marked = altered(send(guard, MANY))
        assert marked == marks()
        audit("watermark", "off")
        assert not altered(send(guard, MANY))
        audit("watermark", "on")
        assert altered(send(guard, MANY)) == marked
        assert guard.counts["switched_off"] == pytest.approx(len(marked), rel=0.4)


def test_the_default_rate_is_the_papers(audit):
    audit("watermark", "init")
    assert audit("watermark", "status", "--json").json["rate"] == 0.001


def test_marks_come_at_the_rate_with_four_controls_each():
    start(rate=0.05, min_tokens=0)
    served = serve(range(4000))
    assert len(altered(served)) == pytest.approx(200, rel=0.2)
    assert len(records()) == pytest.approx(1000, rel=0.1)
    for number in altered(served):
        given, true = served[number], answer(number)
        assert list(given.scores) == list(true.scores)
        assert sorted(given.scores.values()) == sorted(true.scores.values())
        assert true.label != given.label == max(given.scores, key=given.scores.get)


@pytest.mark.usefixtures("any_ledger")
def test_an_account_gets_the_same_answers_on_retries_and_after_a_restart():
    start()
    first = serve(MANY)
    assert altered(first)
    assert first == serve(reversed(MANY)) != serve(MANY, "another")


@hypothesis.settings(max_examples=15)
@hypothesis.given(st.lists(st.lists(st.integers(0, 12), min_size=1, max_size=30), max_size=12))
def test_an_account_never_has_more_than_its_share_wrong_whatever_it_sends(tmp_path_factory, calls):
    space = start(tmp_path_factory.mktemp("share"), rate=0.15, min_tokens=0)
    sim.bound_accounts(space.root)
    answers = wrong = 0
    with Guard(space, hide_delay=False) as guard:
        for numbers in calls:
            true = [*map(answer, numbers)]
            asked = [*map(sim.query, numbers)], [*map(sim.token_ids, numbers)], true
            given = guard.protect(*asked, account="a")
            answers += len(numbers)
            wrong += sum(told != own for told, own in zip(given, true, strict=True))
            assert wrong <= 0.15 * answers


def test_an_account_that_repeats_a_mark_keeps_to_its_share():
    start()
    sim.bound_accounts()
    marked = altered(serve(MANY))
    assert len(marked) + sim.wrong_answers([min(marked)] * 400) == 100


def test_padding_does_not_make_a_query_new():
    start()
    rows = [sim.token_ids(n) for n in MANY]
    padded = np.array([row + [0] * (20 - len(row)) for row in rows])
    with Guard(pad_id=0) as guard:
        given = guard.protect([*map(sim.query, MANY)], padded, [*map(answer, MANY)], account="a")
    assert given == list(serve(MANY, "a").values())


def test_shadow_mode_changes_and_records_nothing_but_counts():
    start()
    with Guard(shadow=True) as guard:
        assert not altered(send(guard, MANY))
        assert not records()
        assert guard.counts["shadow"] == pytest.approx(len(altered(serve(MANY))), rel=0.4)


def test_exempt_accounts_get_true_answers_even_to_recorded_marks():
    start(exempt=frozenset({"staff"}))
    assert altered(serve(MANY))
    assert not altered(serve(range(1200), "staff"))
    assert {record.account for record in records()} == {"customer"}


@pytest.mark.usefixtures("any_ledger")
def test_a_cap_is_a_share_of_distinct_queries_and_never_changes_a_given_answer():
    start(caps={"*": 0.02, "never": 0}, min_tokens=0)
    with Guard(hide_delay=False) as guard:
        first = {}
        for offset in range(0, 1000, 20):
            first |= send(guard, [*range(offset, offset + 20)] * 3)
        assert len(records()) == pytest.approx(100, rel=0.1)
        send(guard, range(1000, 3000))
        assert len(records()) == pytest.approx(300, rel=0.1)
        assert send(guard, range(1000)) == first
        assert not altered(send(guard, range(5000, 5500), "never"))


def test_forbidden_changes_bind_marks_and_controls_alike():
    start(forbidden=frozenset({("BAD", "*"), ("*", "fine")}))
    serve(MANY)
    for kind in (True, False):
        changes = {(r.truth, r.wrong) for r in records() if r.marked == kind}
        assert changes == {("fine", "bad"), ("fine", "good"), ("good", "bad")}


def test_popular_phrases_are_protected_by_length_by_list_and_by_their_calls(audit):
    start("twin")
    listed = min(altered(serve(MANY, folder="twin")))
    start()
    Path("popular.txt").write_text(f"Query  NUMBER {listed}!\n")
    audit("watermark", "set", "--protect", "popular.txt", "--retire-after", "5")
    repeated = min(altered(serve(MANY)))
    assert sim.query(listed).texts not in [record.texts for record in records()]
    assert min(len(sim.token_ids(number)) for number in marks()) == 8
    assert [bool(altered(serve([repeated]))) for _ in range(6)] == [True] * 4 + [False] * 2
    assert repeated in marks()


@pytest.mark.usefixtures("any_ledger")
def test_rotation_and_retraining_keep_old_marks(audit):
    start()
    before = serve(MANY)
    old = records()
    assert audit("watermark", "rotate", "--rate", "0.05").code == 0
    after = serve(MANY)
    assert all(after[sim.number_of(r.texts[0])] == before[sim.number_of(r.texts[0])] for r in old)
    assert len({record.key_id for record in records()}) == 2
    assert len({record.texts for record in records()}) == len(records())

    numbers = sorted(altered(before))
    retrained = [answer(number, 0.3, "v2") for number in numbers]
    with Guard(model="v2") as guard:
        parts = [*map(sim.query, numbers)], [*map(sim.token_ids, numbers)], retrained
        assert [a.label for a in guard.protect(*parts, account="customer")] == [
            before[n].label for n in numbers
        ]
        send(guard, range(700, 800))
    assert records()[: len(old)] == old
    assert records()[-1].model == "v2"


@pytest.mark.parametrize(
    "scores", [{"a": 0.9, "b": 0.8}, {"a": 3.2}, {"a": 0.5, "b": 0.5}], ids=str
)
def test_answers_with_no_label_to_move_are_left_alone(scores, caplog):
    start(rate=0.2, min_tokens=0)
    true = [Label("a", scores)] * 50
    with Guard() as guard:
        assert guard.protect([Query("q")] * 50, [[n] for n in range(50)], true, account="a") == true
    assert not records()
    assert ("multi-label, regression" in caplog.text) == (sum(scores.values()) != 1)


def test_a_multi_label_model_is_refused_by_name(audit, tmp_path):
    tiny.build(tmp_path / "model", problem_type="multi_label_classification")
    result = audit("watermark", "init", "model")
    assert result.code == 2
    assert "multi_label_classification head" in result.err


def test_a_span_mark_is_one_word_whatever_the_spacing_and_case():
    start(rate=0.2)
    words, rows = tiny.tokenizer(), tiny.qa_rows(60)

    def ask(change):
        queries = [Query(row["question"], change(row["context"])) for row in rows]
        true = []
        for query, row in zip(queries, rows, strict=True):
            at = query.pair.lower().index(row["answers"][0])
            end = at + len(row["answers"][0])
            true.append(
                Span(
                    query.pair[at:end],
                    at,
                    end,
                    0.8,
                    (Span(query.pair[at:], at, len(query.pair), 0.1),),
                )
            )
        with Guard() as guard:
            given = guard.protect(
                queries, [words.truncated(q).ids for q in queries], true, account="a"
            )
        return list(zip(queries, true, given, strict=True))

    plain, spaced = ask(str), ask(lambda text: "  " + text.upper().replace(" ", " \n "))
    assert [given.answer for *_, given in plain] == [given.answer.lower() for *_, given in spaced]
    changed = [row for row in plain + spaced if row[1] != row[2]]
    assert len(changed) > 10
    for query, true, given in changed:
        assert [span.score for span in (given, *given.runners_up)] == [0.8, 0.1]
        for span in (given, *given.runners_up):
            assert query.pair[span.start : span.end] == span.answer
            assert f1(span.answer, true.answer) < 0.2
        assert len(given.answer.split()) == 1


@hypothesis.given(st.text(), st.data())
def test_any_passage_gets_a_sound_wrong_span_or_none(passage, data):
    first = data.draw(st.integers(0, len(passage)))
    last = data.draw(st.integers(first, len(passage)))
    query, true = Query("q", passage), Span(passage[first:last], first, last, 0.5)
    wrong_answer = SPAN.marking.choose_wrong(
        query, true, lambda word: Key(bytes(32)).preference(b"", word), Rules()
    )
    wrong = wrong_answer and SPAN.marking.changed_to(query, true, wrong_answer.wrong, Rules())
    assert wrong_answer is None or (
        passage[wrong.start : wrong.end] == wrong.answer and f1(wrong.answer, true.answer) < 0.2
    )


@pytest.mark.parametrize("unseen", "\x7f\u202a\ufffd\ue000\u0301\u200b\ud800", ids=ascii)
def test_characters_that_a_tokenizer_drops_do_not_undo_a_span_mark(unseen):
    plain = "the bridge was finished in 1932"
    hidden = Query("when?", " ".join(unseen.join(word) for word in plain.split()))
    assert tiny.tokenizer().truncated(hidden) == tiny.tokenizer().truncated(Query("when?", plain))
    true = Span(hidden.pair[-7:], len(hidden.pair) - 7, len(hidden.pair), 0.9)
    assert SPAN.marking.changed_to(hidden, true, "bridge", Rules()).answer == unseen.join("bridge")


@pytest.mark.usefixtures("any_ledger")
def test_any_text_and_account_can_be_recorded():
    start(rate=0.2, min_tokens=0)
    odd = "'; DROP TABLE records; --\0\ud800"
    with Guard() as guard:
        guard.protect([Query(odd)], [[1]], [answer(1)], account=odd, request=odd)
        assert "failed" not in guard.counts
        with pytest.raises(InputError, match="for each query"):
            guard.protect([Query("a")], [], [answer(1)], account="a")
    assert records()[0].texts == (odd,)


def test_keys_are_private_and_never_remade(audit, monkeypatch):
    audit("watermark", "init")
    key = Path(".audit/watermark.key")
    assert {p.stat().st_mode & 0o777 for p in (key, Path(".audit/ledger.sqlite"))} == {0o600}
    assert "already" in audit("watermark", "init").err
    key.chmod(0o644)
    with pytest.raises(InputError, match="chmod 600"):
        Guard()
    key.unlink()
    with pytest.raises(InputError, match="Restore that file alone"):
        Guard()
    assert audit("watermark", "rotate").code == 2
    Path(".audit/watermark.json").unlink()
    assert "has lost watermark.json" in audit("watermark", "init").err
    assert not key.exists()


def test_keys_can_live_in_the_environment_alone(audit, monkeypatch):
    monkeypatch.setenv("AUDIT_WATERMARK_KEY", sim.secret(0).hex())
    audit("watermark", "init", "--rate", "0.1")
    assert altered(serve(MANY))
    assert records()[0].key_id == Key(sim.secret(0)).id
    assert "Append" in audit("watermark", "rotate").err
    monkeypatch.setenv(
        "AUDIT_WATERMARK_KEY", f"{sim.secret(0).hex()},{random.Random(1).randbytes(32).hex()}"
    )
    assert audit("watermark", "rotate").code == 0
    assert not any(sim.secret(0).hex().encode() in p.read_bytes() for p in Path(".audit").iterdir())


def test_a_damaged_policy_stops_marking_and_not_the_service(caplog):
    start()
    with Guard() as guard:
        assert altered(send(guard, MANY))
        Path(".audit/watermark.json").write_text("{")
        assert not altered(send(guard, MANY))
    assert "Marking has stopped" in caplog.text


def test_the_guard_and_the_server_load_no_heavy_library_and_no_attack():
    start(rate=0.2)
    script = (
        "import sys; from nlpaudit import Guard, Label, Query\n"
        "Guard().protect([Query('q')], [range(9)], [Label('a', {'a': .9, 'b': .1})], account='a')\n"
        "print(*sys.modules)\n"
        "import nlpaudit.serve.server, nlpaudit.serve.assembly\n"
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert len(records()) == 1
    guard, server = (set(line.split()) for line in run.stdout.splitlines())
    assert "nlpaudit.tasks.classification.sentence" in server
    assert not (guard | server) & {"torch", "transformers", "sklearn", "scipy", "nlpaudit_attacks"}
    assert "httpx" not in guard


def test_scores_listed_best_first_stay_so_in_a_mark():
    start()
    true = [
        Label(a.label, dict(sorted(a.scores.items(), key=lambda s: -s[1])))
        for a in map(answer, MANY)
    ]
    with Guard() as guard:
        given = guard.protect(
            [*map(sim.query, MANY)], [*map(sim.token_ids, MANY)], true, account="a"
        )
    assert given != true
    assert all([*a.scores.values()] == sorted(a.scores.values(), reverse=True) for a in given)


@pytest.mark.parametrize(
    "call",
    [
        (["text"], [[1]], [answer(1)]),
        ([Query("a")], [[1]], [{}]),
        ([Query("a")], [[-100]], [answer(1)]),
    ],
)
def test_wrong_types_fail_on_the_first_call(call):
    start(rate=0.0001)
    with pytest.raises(InputError, match="Give protect"):
        Guard().protect(*call, account="a")


def test_unaltered_counts_only_marks_that_could_not_be_given(audit):
    start()
    with Guard() as guard:
        marked = altered(send(guard, MANY))
        assert "unaltered" not in guard.counts
        audit("watermark", "set", "--forbid", "*:*")
        send(guard, MANY)
        assert guard.counts["unaltered"] == len(marked)
