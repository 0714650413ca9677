"""The benchmark's checks can fail, and its targets are measured against the best peer."""

import pytest

from bench.harness import run_table
from bench.reporting import targets
from bench.reporting.results import Outcome
from bench.workloads.catalog import WORKLOADS


@pytest.fixture
def rows(tmp_path, monkeypatch):
    run_table.create(tmp_path / "run_table")
    monkeypatch.setenv(run_table.VARIABLE, str(tmp_path / "run_table"))
    run_table.shared.cache_clear()
    yield run_table.shared()
    run_table.shared.cache_clear()


def test_the_run_table_accepts_each_job_once_and_reuses_its_rows(rows):
    for count in (3, 2):
        for number in rows.open_rows(count):
            assert not rows.all_ran()
            run_table.stamp(number)
        assert rows.all_ran()
        rows.verify()


@pytest.mark.parametrize(
    ("ran", "complaint"),
    [([0], "1 never ran"), ([0, 1, 1], "1 ran again"), ([0, 1, run_table.FORBIDDEN], "not due")],
)
def test_the_run_table_refuses_anything_else(rows, ran, complaint):
    rows.open_rows(2)
    for number in ran:
        run_table.stamp(number)
    with pytest.raises(RuntimeError, match=complaint):
        rows.verify()


def test_a_job_whose_submit_got_no_answer_may_run_once_or_never(rows):
    unanswered, acknowledged = rows.add_row(), rows.add_row()
    rows.make_optional(unanswered)
    assert not rows.all_ran()
    for number in (acknowledged, unanswered):
        run_table.stamp(number)
        assert rows.all_ran()
        rows.verify()
    run_table.stamp(unanswered)
    with pytest.raises(RuntimeError, match="1 ran again"):
        rows.verify()


def test_every_target_names_a_system_that_takes_part_in_its_workload():
    results = {name: {system: Outcome() for system in w.systems} for name, w in WORKLOADS.items()}
    assert [row[0] for row in targets.table_rows(results)] == [target.title for target in targets.TARGETS]


def repeats(figure, *values):
    return Outcome([{figure: value} for value in values])


def target_result(results, title):
    return next((row[2], row[4]) for row in targets.table_rows(results) if row[0].startswith(title))


def test_a_ratio_is_of_medians_and_against_the_better_pgqueuer():
    bulk = {
        "rota": repeats("rate", 1, 30, 900),
        "pgqueuer": repeats("rate", 10),
        "pgqueuer-pool": repeats("rate", 20),
    }
    assert target_result({"bulk": bulk}, "Bulk, over") == ("1.50", "**missed**")


def test_latency_is_held_against_the_quickest_peer_and_not_against_rota():
    p99s = {"rota": 2, "rota-pg": 1, "huey-redis": 4, "celery": 8}
    latency = {system: repeats("p99", p99) for system, p99 in p99s.items()}
    assert target_result({"latency": latency}, "Latency p99") == ("0.500", "met")
    latency["huey-redis"].failure = "it crashed"
    assert target_result({"latency": latency}, "Latency p99") == ("", "**failed**")


def test_one_early_timer_in_any_repeat_misses_the_target():
    assert target_result({"timers": {"rota": repeats("least", 1, -1, 1)}}, "Least lateness") == (
        "-1",
        "**missed**",
    )
