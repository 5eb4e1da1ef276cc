import pytest

from nlpaudit import live_policy


@pytest.fixture(autouse=True)
def _instant_reload(monkeypatch):
    monkeypatch.setattr(live_policy, "RELOAD_SECONDS", 0)
    monkeypatch.delenv("AUDIT_WATERMARK_KEY", raising=False)
