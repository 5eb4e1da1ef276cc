"""Each trick changes the theft in the way that it says, alone and with others."""

from dataclasses import replace
from itertools import count

import pytest
import torch

import tiny
from nlpaudit import InputError, Label, ModelSettings, Progress, Query
from nlpaudit.data.corpus import load_corpus
from nlpaudit.guard import Guard
from nlpaudit.model.answers import Oracle
from nlpaudit.model.load.student import Student
from nlpaudit.model.loader import load_model
from nlpaudit.protection.guarded import Defence, OwnerSetup
from nlpaudit.protection.playing import Defended
from nlpaudit.storage.cache import Cache
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit.tasks.classification.sentence import Sentence
from nlpaudit.thieves import stealing
from nlpaudit.thieves.queries.sources import Sources
from nlpaudit.thieves.staging import Staged, play
from nlpaudit.thieves.stealing import equip, steal
from nlpaudit.thieves.theft import ThiefResources
from nlpaudit.thieves.thief import Thief, Training, parse_thief
from nlpaudit.thieves.trainers.base import FineTuner, TrainingContext
from nlpaudit.thieves.trainers.methods import make_trainer
from nlpaudit.thieves.victim import VictimOutputs

GOOD, BAD = Label("good", {"bad": 0.2, "good": 0.8}), Label("bad", {"bad": 0.9, "good": 0.1})
TASK = Sentence(SingleLabel(("bad", "good")))
SENT, OTHERS = ([*map(Query, dict.fromkeys(tiny.sentences(60, seed)))][:20] for seed in (1, 2))


def named(name, budget=20):
    return parse_thief(name, Thief(budget=budget), Thief())


@pytest.fixture
def trainer(student, tmp_path):
    def make(method="finetune"):
        context = TrainingContext(TASK, torch.device("cpu"), Cache(tmp_path / "c"), Progress())
        training = Training(method, str(student), epochs=8, learning_rate=3e-3)
        return make_trainer(training, lambda _: Student(str(student), Progress()), context)

    return make


@pytest.fixture
def theft(trainer, monkeypatch):
    """Gives the copy, and each transcript that was trained on. Query 3 is odd, and 8 rejected."""
    taught, train = [], FineTuner.train
    monkeypatch.setattr(
        FineTuner, "train", lambda s, t, *r, **k: taught.append(t) or train(s, t, *r, **k)
    )

    def api(queries):
        return [{SENT[3]: BAD, SENT[8]: None}.get(query, GOOD) for query in queries]

    def play(name):
        taught.clear()
        tuner = trainer()
        tuner.training = replace(tuner.training, rebalance=False)
        resources = ThiefResources(SENT, [(query, BAD) for query in OTHERS], OTHERS)
        return steal(named(name), api, tuner, resources), list(taught)

    return play


def dropped(transcript):
    return [n for n, query in enumerate(SENT) if query not in dict(transcript)]


def test_a_plain_thief_trains_on_every_answer_and_a_labels_thief_on_no_score(theft):
    [scores], [labels] = theft("wiki")[1], theft("wiki-labels")[1]
    assert dropped(scores) == dropped(labels) == [8]
    assert (scores[0][1].score, labels[0][1].score) == (0.8, 1)


def test_ask_twice_drops_pairs_that_differ(theft):
    assert dropped(theft("ask-twice")[1][0]) == [2, 3, 8, 9]


def test_drop_slow_drops_the_slowest_replies(theft, monkeypatch):
    class Clock:
        """It is read before and after each query, and every seventh takes long."""

        readings = count()

        def perf_counter(self):
            number, after = divmod(next(self.readings), 2)
            return float(after and number % 7 == 0)

    monkeypatch.setattr(stealing, "time", Clock())
    assert dropped(theft("drop-slow")[1][0]) == [0, 7, 8, 14]


def test_drop_hard_trains_again_without_what_its_copy_got_wrong(theft):
    first, second = theft("drop-hard")[1]
    assert (dropped(first), len(second)) == ([8], 17)
    assert 3 in dropped(second)


def test_noise_changes_the_copy(theft):
    plain = theft("wiki")[0](SENT)
    assert theft("wiki")[0](SENT) == plain != theft("noisy")[0](SENT)


def test_fine_tune_goes_on_from_the_copy_with_its_own_data(theft, trainer):
    tuned = theft("fine-tune")[0](OTHERS)
    assert {a.label for a in theft("wiki")[0](OTHERS)} == {"good"}
    assert {a.label for a in tuned} == {"bad"}
    anew = trainer()
    anew.training = replace(anew.training, rebalance=False)
    assert tuned != anew.train([(query, BAD) for query in OTHERS], 0, "")(OTHERS)


def test_re_extract_gives_a_copy_of_the_copy(theft):
    first, (copy, (_, training_examples)) = theft("wiki")[0](OTHERS), theft("re-extract")
    assert [query for query, _ in training_examples] == OTHERS
    assert [a.score for _, a in training_examples] == pytest.approx([a.score for a in first])
    assert copy(OTHERS) != first


def test_an_evasive_copy_answers_at_random_only_what_it_sent(theft):
    plain, evasive = theft("wiki")[0], theft("evasive")[0]
    unsent = [query for query in OTHERS if query not in SENT]
    assert evasive(unsent) == plain(unsent)
    assert 3 < sum(a.label != b.label for a, b in zip(evasive(SENT), plain(SENT), strict=True)) < 17


def test_tricks_combine(theft):
    first, second, third = theft("re-extract+labels+drop-hard+ask-twice")[1]
    assert (len(first), len(second), third[0][0]) == (16, 14, OTHERS[0])
    assert {answer.score for _, answer in second} == {1}


def test_a_probe_refuses_a_trick_of_gradients_and_survives_total_rejection(trainer):
    resources = ThiefResources(SENT)
    with pytest.raises(InputError, match="--method finetune"):
        steal(named("noisy"), lambda qs: [GOOD] * len(qs), trainer("probe"), resources)
    copy = steal(named("drop-hard"), lambda qs: [None] * len(qs), trainer("probe"), resources)
    assert len(copy(SENT)) == 20


def test_thieves_get_what_their_tricks_need_and_a_spreading_one_changes_accounts(
    victim, corpus, trainer, tmp_path, monkeypatch
):
    model = load_model(ModelSettings(victim), None, Progress(), features=True).model
    oracle = Oracle(model, Cache(tmp_path / "c"), Progress())
    sources = Sources(model.task, load_corpus(corpus, Progress()).corpus, None, OTHERS)
    plain = equip(named("wiki"), sources, oracle, None)
    full = equip(named("ask-twice+fine-tune+re-extract"), sources, oracle, None)
    assert full.queries[::2] == plain.queries[:10]
    assert all("also" in query.text for query in full.queries[1::2])
    assert (list(dict(full.labelled_queries)), len(full.fresh)) == (OTHERS[:5], 20)
    assert full.fresh != plain.queries

    accounts, review = set(), Guard.review
    monkeypatch.setattr(
        Guard, "review", lambda *a, **k: accounts.add(k["account"]) or review(*a, **k)
    )
    defended = Defended(OwnerSetup(model.fingerprint), Defence(0.05, 0))
    evaluation = dict(zip(SENT, model(SENT), strict=True))
    staged = Staged(named("spread"), plain, VictimOutputs(oracle), evaluation, defended)
    play(staged, trainer("probe"))
    assert accounts == {"customer", *(f"thief {n}" for n in range(4))}
