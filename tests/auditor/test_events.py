"""The guard's counter of events."""

from nlpaudit import events


def test_a_fault_is_counted_every_time_and_logged_once_a_minute(monkeypatch, caplog):
    counter = events.EventCounter()
    for seconds in (100, 159, 160):
        monkeypatch.setattr(events.time, "monotonic", lambda now=seconds: now)
        counter.alert("failed", f"at {seconds}", times=2)
    counter.alert("unscreened", "another fault", times=0)
    assert caplog.messages == ["at 100", "at 160", "another fault"]
    assert counter.totals() == {"failed": 6}
