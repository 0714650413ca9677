"""The place of a failure, as it is read from a stored error."""

import pytest

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.values import failures
from rota_supervisor.core.runs.causes import cause_of

LIBRARY = "/srv/.venv/lib/python3.12/site-packages"


def trace(*frames):
    lines = [
        f'  File "{path}", line {line}, in {name}\n    {source}\n' for path, line, name, source in frames
    ]
    return "".join(["Traceback (most recent call last):\n", *lines, "ValueError: no\n"])


def cause(traceback, kind="ValueError", job="job", **data):
    return cause_of(job, failures.pack(ErrorInfo(kind, "no", data, traceback)))


def chained():
    try:
        {}["missing"]
    except KeyError as error:
        raise ValueError("no") from error


def quoting():
    raise ValueError(f"the other side said:\n{trace(('/there/other.py', 1, 'other', 'x'))}")


def grouped():
    raise ExceptionGroup("several", [ValueError("never raised")])


def raised(function):
    with pytest.raises((ValueError, ConnectionError, ExceptionGroup)) as caught:
        function()
    return caught.value


def test_a_group_goes_by_the_errors_in_it_whatever_their_order_number_and_nesting():
    def down():
        raise ConnectionError("crm down")

    def of(*functions):
        def fail():
            raise ExceptionGroup("tasks", [raised(function) for function in functions])

        return fail

    def cause_in(function):
        return cause_of("job", failures.pack(failures.describe(raised(function))))

    both = cause_in(of(down, chained))
    assert both.error.message == "tasks (2 sub-exceptions): ConnectionError: crm down; ValueError: no"
    assert both.place.endswith(" in down")
    assert cause_in(of(chained, down, down)).number == cause_in(of(of(chained), down)).number == both.number
    assert len({cause_in(of(down)).number, cause_in(of(chained)).number, both.number}) == 3


@pytest.mark.parametrize("function", [chained, quoting, grouped])
def test_the_place_is_where_the_exception_itself_was_raised(function):
    with pytest.raises((ValueError, ExceptionGroup)) as raised:
        function()
    place = cause_of("job", failures.pack(failures.describe(raised.value))).place
    assert place == f"test_causes.py:{raised.traceback[-1].lineno + 1} in {function.__name__}"


@pytest.mark.parametrize("folder", ["/srv/shop", f"{LIBRARY}/shop"])
def test_the_frames_of_libraries_are_passed_over(folder):
    own = [(f"{folder}/jobs.py", 3, "sync", "fetch()"), (f"{folder}/api.py", 9, "fetch", "get()")]
    others = [(f"{LIBRARY}/httpx/api.py", 1, "get", "x"), ("/usr/lib/python3.12/ssl.py", 1, "read", "x")]
    assert cause(trace(*own, *others)).place == "api.py:9 in fetch"


def test_a_deploy_that_moves_the_code_keeps_the_group():
    before = trace(("/releases/1/jobs.py", 3, "sync", "fetch()"))
    moved = trace(("/releases/2/jobs.py", 30, "sync", "fetch()"))
    next_line = trace(("/releases/1/jobs.py", 4, "sync", "save()"))
    assert cause(before).number == cause(moved).number
    different = [cause(before), cause(next_line), cause(before, "KeyError"), cause(before, job="other")]
    assert len({one.number for one in different}) == 4
    assert cause(before, "Timeout").number == cause(next_line, "Timeout").number


def test_a_program_is_known_by_its_exit_and_an_unreadable_error_has_a_group():
    exits = [{"exit_status": 1}, {"exit_status": 2}, {"exit_status": None, "signal": 9}]
    found = [cause("", "ProgramFailed", **how) for how in exits]
    assert [one.place for one in found] == ["exit status 1", "exit status 2", "signal 9"]
    assert len({one.number for one in found}) == 3
    assert cause_of("job", b"\xc1").error.type == "Unreadable"
