"""An export with a chat template. Never regenerate this fixture."""

import json
from pathlib import Path

from nlpaudit import Query
from nlpaudit.model.load.prepared import DESCRIPTION, read_exported

FIXTURE = Path(__file__).parents[3] / "fixtures/v4/guard-export.json"


def test_an_exports_template_is_read():
    """The sample has no weights, so its list of files is emptied."""
    Path(DESCRIPTION).write_text(json.dumps(json.loads(FIXTURE.read_text()) | {"files": {}}))
    model = read_exported(Path())
    text, _ = model.manifest.template.fill(Query(" hello "))
    assert text == "<start>user: hello\n<start>answer<end>"
    assert model.head.labels == ("safe", "unsafe")
