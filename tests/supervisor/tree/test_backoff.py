import time

from rota_supervisor.tree.children.child_processes import Backoff


def test_the_pause_starts_at_nothing_doubles_and_is_capped_for_ever(monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)
    backoff, pauses = Backoff(), []
    for _ in range(5000):
        backoff.fail()
        pauses.append(backoff.until)
    assert pauses[:4] == [0, 0.1, 0.2, 0.4]
    assert set(pauses[8:]) == {10}
