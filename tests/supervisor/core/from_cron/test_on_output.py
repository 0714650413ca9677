"""`on_output`."""

import pytest

import rota
from rota_protocol.values.output import Output


def test_the_handler_is_told_once_of_each_run_that_printed_or_failed(app, start):
    told = []
    handler = app.job(lambda run: told.append((run["args"][0], run["state"], run["output"])), name="mail")

    @app.job(on_output=handler, on_failure=handler, retries=1)
    def work(how):
        is_first = rota.current().attempt == 1
        if how == "prints" or (how == "prints early" and is_first):
            print("hello")
        if how == "fails" or (how.endswith("early") and is_first):
            raise ValueError(how)

    node = start()
    for how in ("silent", "prints", "fails", "prints early", "fails early"):
        work.submit(how)
    node.advance("1m")
    assert sorted(told) == [
        ("fails", "failed", ""),
        ("prints", "succeeded", "hello\n"),
        ("prints early", "succeeded", "hello\n"),
    ]


def test_handlers_that_print_make_no_loop(app, start):
    app.job(lambda run: print("a"), name="a", on_output="b")
    app.job(lambda run: print("b"), name="b")
    work = app.job(lambda: print("work"), name="work")
    node = start(config={"defaults": {"on_output": "a"}})
    work.submit()
    node.advance("1m")
    assert [run.job for run in node.client.runs()] == ["b", "a", "work"]


def test_a_command_gets_even_a_huge_binary_output(start):
    jobs = {
        "noisy": {"command": "echo first; head -c 300000 /dev/zero; echo last", "on_output": "show"},
        "show": {
            "command": "cat",
            "params": ["job", "output"],
            "stdin": "{job} {unknown}: {output}",
        },
    }
    node = start(config={"jobs": jobs})
    node.client.submit("noisy").wait()
    shown = node.client.run(node.client.runs("succeeded", "show")[0].id).output()
    assert shown.startswith("noisy {unknown}: first\n\ufffd")
    assert shown.endswith("\ufffdlast\n")
    assert "bytes of output left out" in shown


@pytest.mark.parametrize(("data", "text"), [(b"x" * 100, "x" * 100), (b"\xff\0", "\ufffd\ufffd")])
def test_an_output_that_fits_is_whole(data, text):
    assert Output(len(data), data).excerpt(100) == text


def test_a_handler_that_is_missing_or_takes_no_record_is_refused(app, start):
    app.job(lambda: None, name="bare")
    client = start().client
    with pytest.raises(rota.Refused, match="on_output names no job: 'bar'; did you mean 'bare'"):
        client.add_job("x", command="true", on_output="bar")
    with pytest.raises(rota.Refused, match="on_output is given the run's record, but"):
        client.add_job("x", command="true", on_output="bare")
