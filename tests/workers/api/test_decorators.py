"""A call that Python would accept is accepted, whatever a job's decorators and annotations are."""

import functools
import sys

import pytest

import rota


def wrapped_by(call):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return call(function, *args, **kwargs)

        return wrapper

    return decorate


passes_on = wrapped_by(lambda function, *args, **kwargs: function(*args, **kwargs))
session_first = wrapped_by(lambda function, *args, **kwargs: function("session", *args, **kwargs))
session_by_name = wrapped_by(lambda function, *args, **kwargs: function(*args, session="session", **kwargs))
takes_tenant = wrapped_by(lambda function, *args, tenant, **kwargs: function(*args, **kwargs))


def renames(function):
    @functools.wraps(function)
    def wrapper(n):
        return function("session", n)

    return wrapper


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (session_first(lambda session, n: n), [7], {}),
        (session_first(lambda session, n: n), [], {"n": 7}),
        (session_first(lambda session, m, n: n), [1], {"n": 7}),
        (session_by_name(lambda n, session: n), [7], {}),
        (takes_tenant(lambda n: n), [7], {"tenant": "acme"}),
        (renames(lambda session, number: number), [7], {}),
        (passes_on(lambda m, n, o=object(): n), [1, 7], {}),  # noqa: B008
        (passes_on(lambda n=7: n), [], {}),
        (functools.cache(lambda n: n), [7], {}),
    ],
)
def test_a_decorated_job_takes_its_call_and_finds_its_key(function, args, kwargs):
    app = rota.App()
    job = app.job(function, name="job", key="user:{n}")
    with rota.testing.Node(app):
        run = job.submit(*args, **kwargs)
        assert (run.result(), run.info().key) == (7, "user:7")


def test_a_key_that_could_be_either_of_two_arguments_is_refused():
    app = rota.App()
    job = app.job(session_first(lambda session, n, m: n), name="job", key="user:{n}")
    with rota.testing.Node(app), pytest.raises(rota.Refused, match="give 'n' by name"):
        job.submit(7, 1)


def test_a_wrapper_with_parameters_of_its_own_is_held_to_them():
    with pytest.raises(rota.Refused, match="missing 'n'"):
        rota.App().job(renames(lambda session, number: number), name="job").submit()


def test_an_annotation_may_name_what_only_a_type_checker_imports():
    source = """
@app.job
def job(count: int, session: Session = None) -> Report:
    return count

@app.around_run
def hook(attempt: Attempt) -> Iterator[None]:
    yield
"""
    app = rota.App()
    exec(
        source if sys.version_info >= (3, 14) else f"from __future__ import annotations{source}", {"app": app}
    )
    with rota.testing.Node(app) as node:
        assert node.client.submit("job", [7]).result() == 7
        assert node.client.job("job").info().parameters == {"count": "int", "session": "Session"}
