import pytest

from nlpaudit import guard


@pytest.fixture(autouse=True)
def _instant_reload(monkeypatch):
    monkeypatch.setattr(guard, "RELOAD_SECONDS", 0)
    monkeypatch.delenv("AUDIT_WATERMARK_KEY", raising=False)
