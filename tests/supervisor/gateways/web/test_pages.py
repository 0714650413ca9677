"""What the pages say, and the geometry behind their pictures. test_browser.py has how they behave."""

import re

import pytest
from rota_supervisor.gateways.web.dashboard.charts import Charts
from rota_supervisor.gateways.web.dashboard.timeline import MAX_LANES, Timeline

from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Histogram, Period, Span, Stats


def test_pages_that_cannot_be_shown_say_why(site):
    assert "there is no run 999999" in site.page("/ui/runs/999999", 404)
    assert "did you mean" in site.page("/ui/runs?state=faild", 400)
    assert "window" in site.page("/?window=1y", 400)
    assert "No run matches" in site.page("/ui/runs?job=nobody")


def test_the_timeline_finds_an_old_timer_behind_a_backlog(site):
    timer = site.client.submit("double", [1], delay="1d")
    site.client.submit_many("echo", [[]] * 1000, delay="1d")
    timer.reschedule().wait()
    for by in ("worker", "key"):
        assert f"#{timer.id} double: succeeded" in site.page(f"/ui/timeline?by={by}")


def test_the_timeline_says_when_it_cannot_draw_all(site):
    for run in site.client.submit_many("echo", [[]] * 700)[-1:]:
        run.wait()
    assert "Narrowed to the latest 600 runs" in site.page("/ui/timeline")


def test_large_values_and_output_are_cut(site):
    run = site.client.submit("broken", ["x" * 500_000 + "the end"])
    run.wait()
    page = site.page(f"/ui/runs/{run.id}")
    assert len(page) < 250_000
    assert re.search(
        rf"The first 936,016 bytes are in <code>rota logs {run.id}</code>.*xthe end\n</pre>", page, re.S
    )


def test_the_far_future(site):
    run = site.client.submit("echo", at="9999-01-01T00:00Z")
    assert "9999-01-01" in site.page(f"/ui/runs/{run.id}")


def test_charts_put_each_period_in_its_column():
    periods = [
        Period(0, 99),
        Period(3000, 5, 1, 3.0, 1.5),
        Period(3010, 4, 0, 1.0, 0.5),
        Period(4000, 1, 0, 0.1, 0.1),
    ]
    charts = Charts(Stats(4005, {}, 0, Histogram(), {}, periods), 3600)
    filled = [
        (column.start, column.succeeded, column.unsuccessful) for column in charts.columns if column.attempts
    ]
    assert filled == [(3000, 9, 1), (3960, 1, 0)]
    assert (len(charts.columns), charts.columns[-1].start, charts.total.attempts) == (60, 3960, 11)
    assert (charts.top_attempts, charts.top_lateness_s) == (12, 2)
    assert charts.lines("lateness_mean_s") == [[(72.5, 55.28)], [(99.17, 77.64)]]


@pytest.mark.parametrize("count", [0, 1, 3, 9, 10, 99, 100, 123_456])
def test_a_charts_scale_holds_its_figures(count):
    charts = Charts(Stats(5, {}, 0, Histogram(), {}, [Period(0, count, 0, 0.0, count)]), 300)
    assert count <= charts.top_attempts <= max(2, 2 * count)
    assert charts.top_lateness_s >= count


def test_runs_that_overlap_get_rows_of_their_own(site):
    times = [(-50, 10), (5, 30), (10, 20), (None, 40)]
    spans = [Span(n, "job", State.SUCCEEDED, None, "w", *pair) for n, pair in enumerate(times)]
    (lane,) = [lane for lane in Timeline(site.client.status(), spans, "worker", 0, 50).lanes if lane.bars]
    assert [(bar.left, bar.width, bar.row) for bar in lane.bars] == [(0, 20, 0), (10, 50, 1), (20, 20, 0)]


def test_the_keys_that_were_used_last_get_the_lanes(site):
    spans = [Span(n, "job", State.SUCCEEDED, f"{n:03}", "w", n, n + 1) for n in range(MAX_LANES + 5)]
    timeline = Timeline(site.client.status(), spans, "key", 0, 100)
    assert (timeline.lanes[0].name, len(timeline.lanes), timeline.lanes_left_out) == ("005", MAX_LANES, 5)
