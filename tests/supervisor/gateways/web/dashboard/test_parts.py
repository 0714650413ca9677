"""The geometry, wording and forms behind the pages, which need no node."""

from datetime import UTC, datetime
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from rota_protocol.errors import Refused
from rota_protocol.jobs import schema
from rota_protocol.messages.history import Chart, WorkerName
from rota_protocol.messages.model import Parameter, State
from rota_protocol.messages.stats import Period, Span
from rota_protocol.schedules.cron import parse_cron
from rota_protocol.schedules.cron_words import in_words
from rota_supervisor.gateways.web.dashboard import formats, sentences
from rota_supervisor.gateways.web.dashboard.job_form import JobForm, text_or_json
from rota_supervisor.gateways.web.dashboard.pictures.charts import Charts
from rota_supervisor.gateways.web.dashboard.pictures.time_axis import TimeAxis
from rota_supervisor.gateways.web.dashboard.pictures.timeline import MAX_LANES, Timeline
from rota_supervisor.gateways.web.dashboard.refresh_pace import RefreshPace

NO_WORKERS = SimpleNamespace(workers=[], nodes=[])


def charts_of(*periods, gaps=()):
    return Charts(Chart(now=10 * len(periods), start=0, step_s=10, periods=list(periods), gaps=list(gaps)))


def test_charts_stack_outcomes_and_leave_out_what_is_not_known():
    charts = charts_of(
        Period(0, 5, 5, 4.0, 1.5, 2, 1), Period(10), Period(20), Period(30, 1), gaps=[(-5, 0), (12, 30)]
    )
    assert charts.total.outcomes == {"succeeded": 6, "cancelled": 1, "retried": 2, "failed": 2}
    assert charts.stack(charts.columns[0])[::3] == [("succeeded", 58.33, 41.67), ("failed", 16.67, 16.67)]
    assert charts.gaps == [(30, 45)]
    assert charts.lines("lateness_mean_s") == [[(12.5, 55.28)], [(87.5, 100)]]


@pytest.mark.parametrize("count", [0, 1, 3, 9, 10, 99, 100, 123_456])
def test_a_charts_scale_holds_its_figures(count):
    charts = charts_of(Period(0, count, 0, 0.0, count))
    assert count <= charts.top_attempts <= max(2, 2 * count)
    assert charts.top_lateness_s >= count


def test_runs_that_overlap_get_rows_of_their_own_and_a_worker_that_left_keeps_its_name():
    times = [(-50, 10), (5, 30), (10, 20), (None, 40)]
    spans = [Span(n, "job", State.SUCCEEDED, None, "w", *pair) for n, pair in enumerate(times)]
    (lane,) = Timeline(NO_WORKERS, spans, {"w": WorkerName(12, "mail", "")}, "worker", TimeAxis(0, 50)).lanes
    assert [(bar.left, bar.width, bar.row) for bar in lane.bars] == [(0, 20, 0), (10, 50, 1), (20, 20, 0)]
    assert (lane.name, lane.note) == ("12", "mail, has left")


def test_the_keys_that_were_used_last_get_the_lanes_in_the_order_of_their_numbers():
    spans = [Span(n, "job", State.SUCCEEDED, f"user:{n}", "w", n, n + 1) for n in range(MAX_LANES + 5)]
    timeline = Timeline(NO_WORKERS, spans, {}, "key", TimeAxis(0, 100))
    assert [lane.name for lane in timeline.lanes] == [f"user:{n}" for n in range(5, MAX_LANES + 5)]
    assert timeline.lanes_left_out == 5


def test_tabs_together_take_a_small_share_of_a_busy_node_and_stay_quick_on_an_idle_one():
    pace, due, made = RefreshPace(), [0.0] * 5, 0
    while (now := min(due)) < 1000:
        due[due.index(now)] = now + pace.rest_s(now, 0.05, is_busy=True)
        made += 1
    assert 0.015 < made * 0.05 / 1000 < 0.021
    assert pace.rest_s(now + 30, 0.05, is_busy=False) == 2


def test_numbers_and_long_names():
    numbers = [12345678900.0, 0, 100, 0.25, 1e300, float("nan")]
    assert list(map(formats.number, numbers)) == ["12,345,678,900", "0", "100", "0.25", "1e+300", "nan"]
    assert formats.shortened("k" * 200 + "1") != formats.shortened("k" * 200 + "2")


def test_a_sentence_gives_up_its_runs_and_times_but_not_what_users_named():
    sentence = (
        "key 'run 5' is held by run 39 since 2030-11-03 01:30:00 EDT until 2030-11-03 01:30:00 EST, "
        "not 2030-01-01 00:00:00 CET; the runs that hold them include 7, 8; see `rota why 39`"
    )
    pieces = list(sentences.split(sentence, ZoneInfo("America/New_York")))
    moments = [datetime(2030, 11, 3, hour, 30, tzinfo=UTC) for hour in (5, 6)]
    assert [piece.value for piece in pieces if piece.value] == [39, *moments, 7, 8]
    assert "".join(piece.text for piece in pieces) == sentence.replace("`", "")


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("* * * * *", "every minute"),
        ("@daily", "at 00:00, every day"),
        ("*/25 * * * *", "at minutes 0, 25 and 50 of every hour"),
        ("*/15 9-17 * * mon-fri", "every 15 minutes, from 09:00 to 17:45, on Monday to Friday"),
        ("0 */2 * * 0,6", "at minute 0, in every 2nd hour from midnight, on Saturday and Sunday"),
        ("0 0 13 * 5", "at 00:00, on the 13th of the month or Friday"),
        ("0 0 */20 * 1", "at 00:00, on the 1st and 21st of the month, if that is Monday"),
        ("0 8,20 L 1-6 *", "at 08:00 and 20:00, on the last day of the month, in January to June"),
        ("0 8 * * 5L", "at 08:00, on the last Friday of the month"),
        ("30 * * * * *", "at second 30 of every minute"),
        ("30 */5 * * * *", "at second 30, in every 5th minute"),
    ],
)
def test_cron_in_words(cron, words):
    assert in_words(parse_cron(cron, UTC)) == words


def test_untyped_text_is_json_only_where_that_is_plain():
    typed = ["7", '"7"', "007", "1.10", "NaN", "true", "hello", "[1]"]
    assert list(map(text_or_json, typed)) == [7, "7", "007", "1.10", "NaN", True, "hello", [1]]
    with pytest.raises(Refused, match="begins as JSON"):
        text_or_json("{'a': 1}")


def test_a_form_hides_nested_secrets_and_passes_positional_arguments_by_position():
    login = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": True}}}
    parameters = [
        Parameter("count", "positional", schema={"type": "integer"}),
        Parameter("logins", schema={"type": "array", "items": {"$ref": "#/$defs/L"}, "$defs": {"L": login}}),
        Parameter("dry", required=False, schema={"type": "boolean"}),
        Parameter("more", "**", required=False),
    ]
    job = SimpleNamespace(schema=schema.of_job(parameters, ()))
    form = JobForm(job, SimpleNamespace(is_program=False, positional_only=["count"]))
    assert [field.control for field in form.fields] == ["text", "password", "choice", "json"]
    typed = dict(zip([field.name for field in form.fields], ["3", "[]", "false", '{"x": 1}'], strict=True))
    assert form.read(typed) == ([3], {"x": 1, "logins": [], "dry": False})
    with pytest.raises(Refused, match="count is needed"):
        form.read(typed | {"argument count": ""})
