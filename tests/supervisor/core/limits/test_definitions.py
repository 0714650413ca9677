import time
from email.utils import formatdate

import pytest

import rota
import rota.testing
from rota_protocol.jobs.limits import read_rates


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("10/s", [10, 1]),
        ("600/min", [600, 60]),
        ("600/m", [600, 60]),
        ("1000 per hour", [1000, 3600]),
        ("5/15m", [5, 900]),
        (" 1,000 / Day ", [1000, 86400]),
        ("3 every 2 seconds", [3, 2]),
        ("100 an hour", [100, 3600]),
        ("0.5/s", [1, 2]),
        ("2.5/s", [2, 0.8]),
    ],
)
def test_a_rate_reads_as_people_mean_it(text, rate):
    assert read_rates(text) == [rate]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(
            ({"rate": text}, "cannot be read")
            for text in ("10", 10, "fast", "10/", "/s", "-1/s", "1,5/s", "10/60")
        ),
        ({"rate": "0/s"}, "is zero"),
        ({"rate": "5/0s"}, "is zero"),
        ({"rate": "10/M"}, "minutes or months"),
        ({"rate": ["1/min", "2/60s"]}, "same period"),
        ({"concurrency": 0}, "from 1 to"),
        ({"burst": 1.5}, "whole number"),
        ({"per": "shop"}, "such as '{shop}'"),
        ({"per": "{shop!r}"}, "only plain fields"),
    ],
)
def test_a_bad_limit_is_refused_with_its_cause(settings, cause):
    with pytest.raises(rota.Refused, match=f"limit 'api': .*{cause}"):
        rota.Limit("api", **settings)


def test_a_job_that_does_not_fit_its_limit_is_refused(app, marks):
    with pytest.raises(
        rota.Refused, match="its limit names 'shpo', which is no parameter; did you mean 'shop'"
    ):
        marks.job(app, limit=rota.Limit("api", per="{shpo}"))
    with pytest.raises(rota.Refused, match="is secret"):
        marks.job(app, limit=rota.Limit("api", per="{shop}"), secret="shop")
    marks.job(app, limit=rota.Limit("api", rate="60/min"))
    marks.job(app, "same", limit=rota.Limit("api", rate="60 per minute"))
    with pytest.raises(rota.Refused, match="'api' is defined twice"):
        marks.job(app, "other", limit=rota.Limit("api", rate="2/s"))
    marks.job(app, "unknown", limit="apu")
    for config, cause in [
        ({}, "there is no limit 'apu'; did you mean 'api'"),
        ({"limits": {"apu": {"per": "{nothing}"}}}, "its limit names 'nothing'"),
        ({"limits": {"apu": {"rates": "1/s"}}}, r"\[limits.apu\]: unknown key 'rates'; did you mean 'rate'"),
    ]:
        with pytest.raises(rota.Refused, match=cause), rota.testing.Node(app, config=config):
            pass


def test_the_config_overrides_a_setting_and_add_job_names_a_limit(app, start, marks):
    api = rota.Limit("api", per="{shop}", rate="1/s")
    marks.job(app, limit=api)
    marks.job(app, "plain")
    node = marks.node = start(config={"limits": {"api": {"rate": "1/min"}}})
    node.client.add_job("added", method="plain", limit=api, rate="1/s", expires="1h")
    for job, shop in [("push", "a"), ("added", "a"), ("added", "b")]:
        node.client.submit(job, [shop])
    node.advance(100)
    assert (marks.times("a"), marks.times("b")) == ([0, 60], [0])
    assert node.client.status().limits == {"api": "1 per 1m, for each {shop}"}
    with pytest.raises(rota.Refused, match="there is no limit"):
        node.client.add_job("added", method="plain", limit="nothing")


def test_throttled_takes_a_retry_after_header_in_either_form():
    assert (rota.Throttled("30").after, rota.Throttled("Wed, 21 Oct 2015 07:28:00 GMT").after) == (30, 0)
    assert 500 < rota.Throttled(formatdate(time.time() + 600, usegmt=True)).after <= 600
    assert 500 < rota.Throttled(str(round(time.time() + 599))).after <= 600


@pytest.mark.parametrize(
    ("header", "after"),
    [
        (b"30", 30),
        ("30, 30", 30),
        ("", None),
        ("-1", None),
        ("soon", None),
        ("Wed, 99 Oct 99999 07:28:00", None),
    ],
)
def test_no_retry_after_header_fails_the_run(header, after):
    assert rota.Throttled(header).after == after


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"limit": "10/s"}, "write rate='10/s'"),
        ({"limit": ["a", "b"]}, "takes one limit"),
        ({"rate_limit": "1/s"}, "use the job's rate"),
    ],
)
def test_a_likely_mistake_gets_advice(app, marks, options, advice):
    with pytest.raises(rota.Refused, match=advice):
        marks.job(app, **options)
