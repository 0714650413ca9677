import pytest

from support.sites import Site

CODE = """
@app.job
def relay():
    return rota.call("echoed", "echo", [rota.receive("word"), rota.receive("word")])
"""


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project, CODE)


def test_messages_steps_and_children(site):
    run_id = site.api("POST /runs", {"job": "relay", "unique": "relay:1"}, 201)["id"]
    path = f"/runs/{run_id}"
    assert "name" in site.api(f"POST {path}/messages", {"name": ""}, 400)["error"]
    assert site.api(f"POST {path}/messages", {"name": "word", "value": {"a": 1}}, 201) == {"ids": [run_id]}
    assert site.api("POST /messages", {"name": "word", "unique": "relay:1"}, 201) == {"ids": [run_id]}
    assert site.api(f"GET {path}?wait=true")["result"] == [{"a": 1}, None]
    assert [(step["kind"], step["number"]) for step in site.api(f"GET {path}/steps")] == [
        ("receive", 1),
        ("receive", 2),
        ("call", 0),
    ]
    assert [(run["job"], run["parent"]) for run in site.api(f"GET /runs?parent={run_id}")] == [
        ("echo", run_id)
    ]
    assert "has ended" in site.api(f"POST {path}/messages", {"name": "word"}, 409)["error"]
    assert (
        "no unfinished run" in site.api("POST /messages", {"name": "word", "unique": "relay:1"}, 404)["error"]
    )
