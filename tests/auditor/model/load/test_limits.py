"""A config.json that asks for far more than its weights hold."""

import json
import subprocess
import sys

import pytest

import tiny

HUGE = [
    ("bert", {"num_labels": 10**9, "id2label": None, "label2id": None}),
    ("bert", {"num_hidden_layers": 10**6}),
    ("bert", {"vocab_size": 4 * 10**9}),
    ("bert", {"max_position_embeddings": 10**9}),
    ("bert", {"intermediate_size": 10**8}),
    ("bert", {"hidden_size": -2}),
    ("bert", {"text_config": {"num_labels": 1e9}}),
    ("bert", {"model_type": "gpt_neo", "attention_types": [[["global"], 10**9]]}),
    ("bert", {"model_type": "longformer", "attention_window": [10**8]}),
    ("bert", {"notes": "x" * 11 * 2**20}),
    ("albert", {"num_hidden_layers": 10**6}),
    ("albert", {"num_hidden_groups": 60, "inner_group_num": 60}),
    ("deberta-v2", {"position_buckets": 10**9}),
]
# In a process of its own, so that a failure cannot take the machine's memory.
CHILD = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30, 3 * 2**30))
from nlpaudit.cli.main import run
codes = [run(["inspect", folder]) for folder in sys.argv[1:]]
status = open("/proc/self/status").read()
print(json.dumps([codes, int(status.split("VmHWM:")[1].split()[0])]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")
def test_each_is_refused_before_anything_is_built(tmp_path):
    folders = [tmp_path / str(number) for number in range(len(HUGE))]
    for folder, (kind, changes) in zip(folders, HUGE, strict=True):
        tiny.build(folder, kind)
        tiny.edit_json(folder / "config.json", **changes)
    command = [sys.executable, "-W", "ignore", "-c", CHILD, *folders]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    codes, kilobytes = json.loads(done.stdout)
    assert codes == [2] * len(HUGE)
    assert all("config.json" in line for line in done.stderr.splitlines())
    assert "memory" not in done.stderr
    assert kilobytes < 1.5 * 2**20
