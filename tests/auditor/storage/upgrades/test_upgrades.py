"""Earlier formats are upgraded as they are read, and only the newest are written."""

import json
import shutil
import struct
import tarfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from nlpaudit import DataSettings, InputError, ModelSettings
from nlpaudit.detector.files import read_detector, read_detector_policy
from nlpaudit.model.load.prepared import DESCRIPTION, Manifest, read_exported, write_exported
from nlpaudit.protection.drill.result import DrillReport
from nlpaudit.report.base import read_report
from nlpaudit.report.rate import Rate
from nlpaudit.scanning.result import ScanReport
from nlpaudit.serve.access import add_key, read_keys
from nlpaudit.serve.allowances import Allowance
from nlpaudit.storage.files import Format, file_digest
from nlpaudit.storage.upgrades.detector import upgrade_detector, upgrade_detector_policy
from nlpaudit.storage.upgrades.reports import upgrade_report
from nlpaudit.storage.upgrades.serving import (
    upgrade_api_keys,
    upgrade_rate_debt,
    upgrade_restrictions,
)
from nlpaudit.storage.workspace import Workspace
from nlpaudit.thieves.outcome import AGREEMENT, Quality

FIXTURES = Path(__file__).parents[3] / "fixtures"


def read_json(path):
    return json.loads(Path(path).read_text())


def copied_workspace(sample):
    return Workspace(Path(shutil.copytree(FIXTURES / sample, ".audit")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "Cannot read note.json as a note"),
        ("[1]", "is not a note: it has no schema_version"),
        ('{"schema_version": 3}', "reads up to 2. Upgrade nlpaudit"),
        ('{"schema_version": 1}', r"is damaged \(it lacks 'text'\). Write it again"),
    ],
)
def test_a_file_that_cannot_be_upgraded_is_refused(content, message):
    note_format = Format("a note", 2, lambda stored: {"words": stored["text"]}, "Write it again.")
    Path("note.json").write_text(content)
    with pytest.raises(InputError, match=message):
        note_format.read(Path("note.json"))


@pytest.mark.parametrize(
    ("upgrade", "sample", "name"),
    [
        (upgrade_detector, "v3/sentence", "detector.json"),
        (upgrade_detector_policy, "v3/sentence", "detector-policy.json"),
        (upgrade_report, "v3/sentence", "reports/protect.json"),
        (upgrade_restrictions, "v3/defences", "restrictions.json"),
        (upgrade_api_keys, "v2/sentence", "api-keys.json"),
    ],
)
def test_an_upgrade_leaves_the_newest_version_as_it_is(upgrade, sample, name):
    with tarfile.open(FIXTURES / f"{sample}.tar.xz") as archive:
        archive.extractall(filter="data")
    assert upgrade(read_json(f".audit/{name}")) == read_json(f".audit/{name}")


def test_a_first_detector_has_none_of_the_later_parts():
    workspace = copied_workspace("v1/guarded")
    stored = read_detector(workspace)
    assert (stored.by_text, stored.norms, stored.detector.lexicon) == (None, None, None)
    assert (stored.detector.membership.words, stored.detector.everyday) == (None, [])
    policy = read_detector_policy(workspace)
    assert (policy.accepted, policy.act_on_watch, policy.samples) == (frozenset(), False, 0)


def test_a_new_api_key_keeps_the_earlier_ones_in_the_newest_version():
    workspace = copied_workspace("v1/guarded")
    [earlier] = read_keys(workspace)
    add_key(workspace, "new", "customer", Allowance())
    assert read_json(".audit/api-keys.json")["schema_version"] == 2
    assert read_keys(workspace)[0] == earlier
    assert (earlier.rate_limit, earlier.daily_quota, earlier.monthly_quota) == (60, None, None)


def test_a_rate_limits_one_time_stands_for_both():
    assert upgrade_rate_debt(struct.pack("<d", 5.0)) == struct.pack("<2d", 5.0, 5.0)
    assert upgrade_rate_debt(struct.pack("<2d", 5.0, 3.0)) == struct.pack("<2d", 5.0, 3.0)


@pytest.mark.parametrize("changes", [{}, {"token_types": False, "one_row": True}])
def test_a_first_export_is_exported_again_in_the_newest_version(changes):
    """The sample has no weights, so empty files take the places of the tokenizer and the graph."""
    folder = Path(shutil.copytree(FIXTURES / "v1/export", "first"))
    description = read_json(folder / DESCRIPTION)
    for name in description["files"]:
        (folder / name).touch()
        description["files"][name] = file_digest(folder / name)
    (folder / DESCRIPTION).write_text(json.dumps(description))
    first = read_exported(folder)
    assert first.manifest == Manifest(**description["manifest"], token_types=True, one_row=False)

    model = replace(first, manifest=replace(first.manifest, **changes))
    write_exported(model, {}, Path("again"))
    assert read_json(Path("again", DESCRIPTION))["schema_version"] == 4
    again = read_exported(Path("again"))
    assert (again.manifest, again.head) == (model.manifest, model.head)


@pytest.mark.parametrize("labels", [(), ("sport", "art")])
def test_every_data_setting_is_remembered(labels):
    workspace = Workspace.at()
    data = DataSettings("absent.csv", text_column="body", candidate_labels=labels)
    workspace.remember_inputs(ModelSettings("model"), data)
    assert read_json(".audit/workspace.json")["data"].keys() == vars(data).keys()
    assert workspace.recall_inputs()[1] == data


@pytest.mark.parametrize(
    ("value", "low", "baseline", "works"),
    [
        (0.9, 0.8, 0.5, True),
        (0.6, 0.58, 0.5, False),
        (0.7, 0.51, 0.5, False),
        (1.0, 1.0, 1.0, False),
    ],
)
def test_a_first_scans_copies_are_judged_by_agreement(value, low, baseline, works):
    workspace = copied_workspace("v1/results")
    agreement = Rate(value, low, 1.0, 100)
    saved = read_json(".audit/reports/scan.json")
    run = saved["runs"][0] | {"agreement": asdict(agreement), "majority_baseline": baseline}
    saved["runs"] = [run]
    saved["untrained"] = [run]
    saved["victim_runs"] = {"names": [], "agreement": {}, "subsets": [run]}
    saved["public"] = [{"model": "public", "agreement": asdict(agreement)}]
    saved["victim"]["majority_baseline"]["value"] = baseline
    saved["settings"]["gate"] = "all"
    workspace.save_report("scan", saved)

    report = read_report(workspace, "scan", ScanReport).report
    copies = [*report.runs, *report.untrained, *report.victim_runs.subsets, *report.public]
    assert [copy.quality for copy in copies] == [Quality(AGREEMENT, agreement, baseline, works)] * 4
    assert "gate" not in report.settings


def test_a_first_drills_thieves_have_the_drills_settings():
    report = read_report(copied_workspace("v1/results"), "drill", DrillReport).report
    trained = {cell.trained for cell in [*report.cells, *report.innocents]}
    assert trained == {("student", "finetune", 100)}
