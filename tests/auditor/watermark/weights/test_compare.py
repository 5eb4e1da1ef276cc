"""Leaked weights, siblings, and the stamp."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpaudit
import simulation as sim
import tiny
from nlpaudit import Query
from nlpaudit.model import libraries
from nlpaudit.model.export import cache
from nlpaudit.model.run.engine import by_length
from nlpaudit.tasks.classification.heads import SingleLabel
from nlpaudit_attacks.extraction import weight_edits as edits
from nlpaudit_attacks.extraction.finetune import Schedule, finetune
from nlpaudit_attacks.training_types import TrainingExample
from nlpaudit_watermark.keys import Key
from nlpaudit_watermark.weights import stamp
from nlpaudit_watermark.weights.matching import match


def trained(start, target, seed, rate=1e-3, epochs=2, texts=None):
    shutil.copytree(start, target)
    network = libraries.transformers().AutoModelForSequenceClassification.from_pretrained(start)
    if start.name == "base":
        torch.nn.init.normal_(
            network.classifier.weight, 0, 0.02, torch.Generator().manual_seed(seed)
        )
    words, rows = tiny.tokenizer(), texts or tiny.sentences(300, seed=100)
    training_examples = [
        TrainingExample(words.truncated(Query(t)), np.eye(2, dtype="f4")[tiny.mood(t)])
        for t in rows
    ]
    finetune(
        network, training_examples, SingleLabel(), Schedule(epochs, 16, rate, seed), id, by_length
    )
    network.save_pretrained(target)
    return target


def shuffled(state):
    return edits.shuffled(state, head_width=32)


def edited(start, *steps):
    target = shutil.copytree(start, Path("edited"), dirs_exist_ok=True)
    state = load_file(start / "model.safetensors")
    for step in steps:
        state = step(state)
    save_file(state, target / "model.safetensors")
    return target


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("family")
    tiny.build(folder / "base", hidden_size=64, initializer_range=0.05)
    return folder / "base", trained(folder / "base", folder / "owner", 1)


@pytest.fixture(scope="module")
def sibling(family, tmp_path_factory):
    """Another model, trained from the owner's base on the same rows with another seed."""
    return trained(family[0], tmp_path_factory.mktemp("sibling") / "model", 2)


def relation(family, suspect):
    return nlpaudit.compare(family[1], suspect, family[0]).relation


def test_shuffling_keeps_the_function(family, reviews):
    one, other = (nlpaudit.predict(m, reviews) for m in (family[1], edited(family[1], shuffled)))
    assert [a.score for a in one] == pytest.approx([a.score for a in other], abs=1e-4)


@pytest.mark.parametrize("step", [edits.pruned, edits.int8, edits.new_head, shuffled])
def test_a_disguised_leak_is_found_and_a_disguised_sibling_is_not(family, sibling, step):
    assert relation(family, edited(family[1], step)) == "derived"
    assert relation(family, edited(sibling, step)) == "not_derived"


def test_a_leak_is_found_after_training_and_as_an_int8_graph(family, audit, monkeypatch):
    # A child process would spend seconds on importing torch, once for each precision.
    monkeypatch.setattr(cache, "_in_child", cache._here)
    further = trained(family[1], Path("further"), 5, 3e-4, 1, ["a good film", "a dull town"] * 80)
    assert relation(family, edited(further, edits.pruned, shuffled)) == "derived"
    for precision in ("int8", "static-int8"):
        audit("export", family[1], "--precision", precision, "--out", precision)
        assert relation(family, precision) == "derived"


@pytest.mark.parametrize("change", [{"rate": 1.3e-3}, {"epochs": 3}])
def test_a_run_with_the_same_data_and_seed_is_not_accused(family, change):
    assert relation(family, trained(family[0], Path("rerun"), 1, **change)) != "derived"


def test_exit_codes_and_what_cannot_be_told(family, sibling, victim, audit):
    base, owner = family
    assert audit("compare", owner, shutil.copytree(owner, "copy")).code == 1
    assert [audit("compare", owner, m, "--base", base).code for m in (victim, base)] == [0, 0]
    unknown = audit("compare", owner, sibling)
    assert (unknown.code, "--base" in unknown.out) == (4, True)
    # An owner who trained only a head has nothing of their own in the layers.
    assert audit("compare", edited(base, edits.new_head), base, "--base", base).code == 4
    Path("copy/README.md").write_text(f"---\nbase_model: {base}\n---\n")
    assert audit("compare", "copy", sibling).code == 0


def test_a_suspects_pickle_and_nonsense(family, audit):
    spoilt = edited(family[1], lambda state: {k: v * float("nan") for k, v in state.items()})
    assert relation(family, spoilt) == "cannot_tell"
    torch.save({}, spoilt / "pytorch_model.bin")
    (spoilt / "model.safetensors").unlink()
    assert "pickle is never opened" in audit("compare", family[1], spoilt).err


def test_a_stamp_names_its_recipient_with_no_base(family, audit, reviews):
    owner = family[1]
    for name in ("acme", "zenith"):
        assert audit("watermark", "stamp", owner, "--recipient", name, "--out", name).code == 0
    assert audit("watermark", "stamp", owner, "--recipient", "acme", "--out", "acme").code == 2
    before, after = ([a.label for a in nlpaudit.predict(m, reviews)] for m in (owner, "acme"))
    assert before == after
    leak = edited(Path("acme"), edits.pruned, shuffled, edits.int8)
    report = nlpaudit.compare(owner, leak)
    assert (report.relation, [s.recipient for s in report.stamps if s.found]) == (
        "derived",
        ["acme"],
    )
    assert not any(s.found for s in nlpaudit.compare(owner, edited(owner, edits.int8)).stamps)
    assert json.loads(Path(".audit/stamps.json").read_text())["schema_version"] == 1


def test_an_innocents_z_is_standard_over_keys(family):
    owner, other = (
        {k: v.numpy() for k, v in load_file(m / "model.safetensors").items()} for m in family
    )
    matches = match(owner, other)
    weighted = stamp.evidence(owner, matches)
    z = np.array(
        [stamp.z_score(owner, matches, weighted, Key(sim.secret(n)), "a") for n in range(300)]
    )
    assert (abs(z.mean()) < 0.2, 0.85 < z.std() < 1.15, z.max() < 4) == (True, True, True)


def test_verify_reports_a_copy_of_the_weights_beside_its_own_verdict(family, audit):
    audit("watermark", "init", family[1], "--rate", 0.05)
    audit("inspect", family[1])
    report = audit("watermark", "verify", shutil.copytree(family[1], "copy"), "--json")
    assert (report.code, report.json["weights"]["relation"]) == (4, "identical")


@pytest.mark.parametrize("filler", [0.0, float("nan")])
@pytest.mark.parametrize("spared", ["layer.0.", "embeddings"])
def test_the_owners_weights_in_a_damaged_file_are_never_called_unrelated(family, filler, spared):
    def damaged(state):
        return {k: t if spared in k or "embed" in k else t * 0 + filler for k, t in state.items()}

    assert relation(family, edited(family[1], damaged)) in ("derived", "cannot_tell")


def test_unused_tensors_do_not_hide_an_exact_copy(family):
    unused = {f"extra.{number}": torch.full((3, 200), number + 1.0) for number in range(40)}
    assert relation(family, edited(family[1], lambda state: state | unused)) == "identical"
