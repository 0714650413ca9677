import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from urllib.parse import quote

import pytest

from support.nodes import until


def test_a_run_from_submit_to_output(site):
    response = site.http.post("/api/runs", json={"job": "double", "kwargs": {"user_id": 21}})
    assert response.status_code == 201
    run_id = response.json()["id"]
    assert response.headers["location"] == f"/api/runs/{run_id}"
    run = site.api(f"GET /runs/{run_id}?wait=true")
    assert (run["state"], run["result"], run["key"]) == ("succeeded", 42, "user:21")
    assert datetime.fromisoformat(run["ended"]).utcoffset() is not None
    output = site.http.get(f"/api/runs/{run_id}/output")
    assert (output.text, output.headers["content-type"]) == ("doubling 21\n", "text/plain; charset=utf-8")
    rest = site.http.get(f"/api/runs/{run_id}/output?offset=9")
    assert (rest.text, rest.headers["rota-offset"], rest.headers["rota-ended"]) == ("21\n", "12", "true")


def test_a_timer_is_explained_replaced_moved_cancelled_and_retried(site):
    first = site.api("POST /runs", {"job": "echo", "args": [1], "delay": "30 days", "unique": "trial"}, 201)
    again = {
        "job": "echo",
        "args": [2],
        "at": "2300-01-01T00:00:00+02:00",
        "unique": "trial",
        "replace": True,
    }
    assert site.api("POST /runs", again) == {"id": first["id"], "existed": True}
    path = f"/runs/{first['id']}"
    assert site.api(f"GET {path}")["due"] == "2299-12-31T22:00:00+00:00"
    assert "is not due until" in site.api(f"GET {path}/why")["why"]
    assert site.api(f"POST {path}/reschedule", {"at": "2400-01-01T00:00Z"})["due"].startswith("2400")
    assert "only a failed or cancelled run" in site.api(f"POST {path}/retry", status=409)["error"]
    assert site.api(f"POST {path}/cancel")["state"] == "cancelled"
    assert "already ended" in site.api(f"POST {path}/cancel", status=409)["error"]
    assert "is cancelled" in site.api(f"POST {path}/reschedule", {"delay": 1}, 409)["error"]
    assert site.api(f"POST {path}/retry?wait")["result"] == 2


def test_reschedule_tells_a_bad_time_from_a_run_that_cannot_be_moved(site):
    run = site.start("unmovable")
    request = f"POST /runs/{run.id}/reschedule"
    assert "is running" in site.api(request, {"delay": 1}, 409)["error"]
    assert "not a duration" in site.api(request, {"delay": "soon"}, 400)["error"]
    site.project.open_gate("unmovable")
    run.wait()


def test_a_failed_run_is_an_answer_and_not_an_error(site):
    run = site.api("POST /runs?wait=1m", {"job": "broken"}, 201)
    assert (run["state"], run["attempts"]) == ("failed", 2)
    assert "Traceback" in run["error"]
    assert [attempt["number"] for attempt in site.api(f"GET /runs/{run['id']}/attempts")] == [1]


def test_values_that_json_lacks(site):
    run = site.client.submit("echo", [{1: b"\xff", "nan": float("nan")}])
    assert site.api(f"GET /runs/{run.id}?wait")["result"] == {"1": "/w==", "nan": "nan"}


def test_paging_visits_each_run_once(site):
    ids = [run.id for run in site.client.submit_many("echo", [[]] * 6, key="a&b c", delay="1d")]
    pages, url = [], "/api/runs?state=scheduled&job=echo&key=a%26b+c&limit=3"
    while url:
        response = site.http.get(url)
        pages.append([run["id"] for run in response.json()])
        url = response.links.get("next", {}).get("url")
    assert pages == [ids[:2:-1], ids[2::-1]]


def test_a_page_cut_for_its_size_still_leads_on(site):
    ids = [site.client.submit("echo", ["x" * 3_000_000], key="large", delay="1d").id for _ in range(3)]
    first = site.http.get("/api/runs?key=large")
    assert len(first.json()) == 2
    assert [run["id"] for run in site.http.get(first.links["next"]["url"]).json()] == ids[:1]


def test_paging_of_jobs(site):
    names = [job.name for job in site.client.jobs()]
    first = site.http.get("/api/jobs?limit=4")
    rest = site.http.get(first.links["next"]["url"].replace("limit=4", "limit=100"))
    assert [job["name"] for job in first.json() + rest.json()] == names
    assert (len(first.json()), rest.links) == (4, {})


@pytest.mark.parametrize("name", ["email-users", "a/b c?é%", "tell/why"])
def test_a_job_is_made_redefined_and_removed(site, name):
    path = f"/jobs/{quote(name, safe='')}"
    options = {"method": "echo", "schedule": "on the last day of the month", "tasks": [{"group": "pending"}]}
    assert site.api(f"PUT {path}", options, 201)["next_due"]
    assert site.api(f"PUT {path}", options | {"schedule": None, "interval": "1d"})["schedule"] == "every 1d"
    assert site.api(f"GET {path}")["name"] == name
    assert site.api(f"GET {path}/why")["why"].startswith(f"Job {name} runs")
    assert site.api(f"POST {path}/trigger?wait=true")["runs"][0]["result"] == {"group": "pending"}
    site.api(f"DELETE {path}", status=204)
    site.api(f"GET {path}", status=404)


@pytest.mark.parametrize("body", [[1, 2, 3], {"tasks": [1, 2, 3]}])
def test_trigger_takes_tasks(site, body):
    answer = site.api("POST /jobs/double/trigger?wait=", body)
    assert [(run["id"], run["result"]) for run in answer["runs"]] == list(
        zip(answer["ids"], [2, 4, 6], strict=True)
    )


def test_a_disabled_job_answers_and_its_group_leaves_it_out(site):
    assert site.api("POST /jobs/yearly/disable")["status"] == "inactive"
    assert site.api("POST /jobs/yearly/trigger?wait")["runs"][0]["result"] == "happy"
    assert site.api("POST /groups/yearly/trigger?wait") == {"ids": [], "runs": []}
    assert [job["status"] for job in site.api("POST /groups/yearly/enable")] == ["active"]
    assert len(site.api("POST /groups/yearly/trigger")["ids"]) == 1
    assert [job["status"] for job in site.api("POST /groups/yearly/disable?wait")] == ["inactive"]
    assert site.api("POST /jobs/yearly/enable")["next_due"]


def test_wait_holds_the_reply_until_the_end_and_holds_up_nobody(site):
    with ThreadPoolExecutor() as threads:
        triggering = threads.submit(site.api, "POST /jobs/held/trigger?wait=true", ["gate"])
        site.project.await_mark("start gate")
        assert site.api("POST /jobs/held/disable?wait=10ms", status=202)["status"] == "terminating"
        disabling = threads.submit(site.api, "POST /jobs/held/disable?wait=true")
        assert site.api("GET /status")["runs"]["running"] == 1
        assert not (triggering.done() or disabling.done())
        site.project.open_gate("gate")
        assert triggering.result()["runs"][0]["state"] == "succeeded"
        assert disabling.result()["status"] == "inactive"


def test_a_wait_that_runs_out_still_gives_the_id(site):
    run = site.api("POST /runs?wait=10ms", {"job": "echo", "delay": 3600}, 202)
    assert site.api(f"GET /runs/{run['id']}?wait=0.01", status=202)["state"] == run["state"] == "scheduled"


def test_progress_and_output_of_a_running_run(site):
    run = site.client.submit("chatty", ["api"])
    assert until(lambda: site.api(f"GET /runs/{run.id}")["progress"]) == [3, 4]
    until(lambda: site.http.get(f"/api/runs/{run.id}/output").text == "first line\n")
    assert site.api(f"POST /runs/{run.id}/cancel?wait")["state"] == "cancelled"


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("POST /runs", {"job": "doubel"}, 404, "did you mean 'double'"),
        ("POST /runs", {"job": "double"}, 400, "missing 'user_id'"),
        ("POST /runs", None, 400, "job"),
        ("POST /runs", [], 400, "object, got array"),
        ("POST /runs", {"job": "echo", "dealy": 5}, 400, "unknown field dealy"),
        ("POST /runs", {"job": "echo", "args": "text"}, 400, "args"),
        ("POST /runs", {"job": "echo", "args": [2**70]}, 400, "64 bits"),
        ("POST /runs", {"job": "echo", "delay": "soon"}, 400, "not a duration"),
        ("POST /runs", {"job": "echo", "delay": -1}, 400, "delay"),
        ("POST /runs", {"job": "echo", "at": "2030-01-01T09:00"}, 400, "offset"),
        ("POST /runs", {"job": "echo", "key": "a\0"}, 400, "NUL"),
        ("POST /runs?wait=soon", {"job": "echo"}, 400, "not a duration"),
        ("GET /runs?state=done", None, 400, "state"),
        ("GET /runs?limit=5000", None, 400, "limit"),
        ("GET /runs?job=%00", None, 400, "job"),
        ("GET /runs/seven", None, 400, "id"),
        (f"GET /runs/{10**30}", None, 400, "id"),
        ("GET /runs/999999", None, 404, "no run 999999"),
        ("GET /runs/999999?wait", None, 404, "no run 999999"),
        ("GET /runs/999999/output", None, 404, "no run 999999"),
        ("POST /runs/999999/cancel", None, 404, "no run 999999"),
        ("POST /jobs/nobody/trigger?wait", None, 404, "unknown job"),
        ("POST /jobs/nobody/disable", None, 404, "unknown job"),
        ("POST /groups/nobody/enable", None, 404, "no job is in group"),
        ("POST /jobs/double/trigger", "text", 400, "got str"),
        ("PUT /jobs/new", {"method": "echo", "cron": "61 * * * *"}, 400, "61"),
        ("PUT /jobs/new", {"method": "echo", "name": "x"}, 400, "unknown option"),
        ("PUT /jobs/new", {"method": ["echo"]}, 400, "method"),
        ("DELETE /jobs/echo", None, 409, "declared in the code"),
        ("DELETE /runs/1", None, 405, "Not Allowed"),
        ("GET /nothing", None, 404, "Not Found"),
    ],
)
def test_bad_requests_get_their_cause_as_json_and_store_nothing(site, request_line, body, status, cause):
    before = site.client.runs(limit=1, brief=True)[:1]
    assert cause in site.api(request_line, body, status)["error"]
    assert [run.id for run in site.client.runs(limit=1, brief=True)] == [run.id for run in before]


@pytest.mark.parametrize(
    "content", [b"{", b'"\xff"', b"[" * 100_000, b'{"job": "\\ud800"}', b'{"job": NaN}'], ids=len
)
def test_a_body_that_is_not_json(site, content):
    response = site.http.post("/api/runs", content=content)
    assert (response.status_code, "must be JSON" in response.json()["error"]) == (400, True)


def test_a_body_as_curl_and_notepad_send_it(site):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    response = site.http.post("/api/runs", content=b'\xef\xbb\xbf{"job": "echo"}\r\n', headers=headers)
    assert response.status_code == 201


def test_the_openapi_document_has_every_route_and_no_loose_reference(site):
    response = site.http.get("/api/openapi.json")
    document = response.json()
    routes = {f"{method} {path}" for path, methods in document["paths"].items() for method in methods}
    assert routes >= {
        *("get /api/jobs", "put /api/jobs/{name}", "get /api/jobs/{name}", "delete /api/jobs/{name}"),
        *(f"post /api/jobs/{{name}}/{verb}" for verb in ("enable", "disable", "trigger")),
        *(f"post /api/groups/{{name}}/{verb}" for verb in ("enable", "disable", "trigger")),
        *("post /api/runs", "get /api/runs", "get /api/runs/{id}", "get /api/runs/{id}/output"),
        *("post /api/runs/{id}/cancel", "post /api/runs/{id}/retry", "get /api/status"),
    }  # fmt: skip
    schemas = document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", response.text)) == set(schemas)
    assert schemas["NewRun"]["required"] == ["job"]
    run = site.api("POST /runs", {"job": "echo"}, 201)
    assert set(site.api(f"GET /runs/{run['id']}")) == set(schemas["RunInfo"]["properties"])
