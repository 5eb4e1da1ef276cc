import pytest

from nlpaudit.watermark.marks import ledger_writer


def test_calls_without_a_write_last_as_those_with_one_do(monkeypatch):
    slept = []
    monkeypatch.setattr(ledger_writer.time, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(ledger_writer.time, "sleep", slept.append)
    clock = ledger_writer.WriteDelay()
    clock._random = ledger_writer.random.Random(0)
    # The slow ones at the start are from a load that has passed.
    for seconds in [0.05] * 60 + [0.001] * 30 + [0.002] * 7 + [0.03] * 2 + [9.0]:
        clock.observe(seconds)
    for _ in range(2000):
        clock.hold(0.0, wrote=False)
    holds = [next(s for s in (0.1, 0.03, 0.002) if 0 <= t - s <= 0.0006) for t in slept]
    assert holds.count(0.03) / 2000 == pytest.approx(0.05, abs=0.015)
    assert len(set(slept)) == 2000
    clock.hold(-0.0005, wrote=True)
    assert 0.0015 <= slept[-1] <= 0.0021
