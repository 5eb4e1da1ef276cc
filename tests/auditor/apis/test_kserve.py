"""The routes that tritonclient calls all answer, or say what to change."""

import json

from nlpaudit.version import __version__
from serving import in_thread


def test_the_server_and_each_version_of_the_model_are_described(victim):
    with in_thread(victim) as server:
        description = server.call("/v2").json
        versioned = server.call("/v2/models/m/versions/1").json
        assert versioned == server.call("/v2/models/m").json
        assert server.call("/v2/models/m/versions/1/ready").status == 200
    assert description == {"name": "nlpaudit", "version": __version__, "extensions": []}
    assert versioned["outputs"][0]["shape"] == [-1, 2]


def test_a_binary_request_is_told_the_setting_to_change(victim):
    # By default, tritonclient sends JSON, and then each text's length and bytes.
    data = (6).to_bytes(4, "little") + b"a film"
    tensor = {"name": "text", "shape": [1], "datatype": "BYTES"}
    header = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(data)}}]})
    with in_thread(victim) as server:
        binary = server.call("/v2/models/m/infer", header.encode() + data)
        broken = server.call("/v2/models/m/infer", b"{")
    assert binary.kind == (400, "malformed")
    assert "binary_data=False" in binary.json["error"]
    assert "not valid JSON" in broken.json["error"]
