"""Whatever a job raises or returns, only its own run fails."""

import msgpack
import pytest

from rota_protocol.messages.model import ErrorInfo
from rota_protocol.values import failures
from support.nodes import TIMEOUT_S, until

CODE = """
import decimal, msgpack

def explode(*_):
    raise KeyboardInterrupt

def odd(base=Exception, **members):
    return type("Odd", (base,), members)()

def retry(after):
    error = rota.Retry()
    error.after = after
    return error

class Nameless(type):
    __name__ = property(explode)

class Text(str):
    encode = __len__ = __getitem__ = explode

class Lying(float):
    __float__ = lambda self: float("nan")

def carrying(**attributes):
    error = ValueError()
    vars(error).update(attributes)
    return error

@app.job
def raises(expression):
    raise eval(expression)

@app.job
def regroups():
    try:
        raise ExceptionGroup("several", [ConnectionError(), KeyError("left")])
    except* ConnectionError:
        raise ValueError("while handling")

@app.job(retries=3)
def returns(expression):
    return eval(expression)
"""


@pytest.fixture(scope="module")
def client(shared_project):
    client = shared_project.serve(CODE, "[pools.default]\nmin = 1\nmax = 1")
    worker = client.submit("pid").result(TIMEOUT_S)
    yield client
    assert client.submit("pid").result(TIMEOUT_S) == worker
    assert client.status().scheduler.restarts == 0


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("retry('soon')", "'soon' is not a duration"),
        ("retry(float('nan'))", "`after` is no duration"),
        ("retry(Lying(1))", "`after` is no duration"),
        ("retry(-1)", "`after` is no duration"),
        ("retry(object())", "`after` is no duration"),
        ("odd(rota.Retry, after=property(explode))", "raised KeyboardInterrupt"),
        ("odd(__str__=explode)", "Odd: <unprintable>"),
        ("odd(__str__=lambda _: Text('said \\ud800'))", "Odd: said \\ud800"),
        ("odd(__dict__=property(explode))", "in raises"),
        ("odd(__notes__=property(explode))", "in raises"),
        ("odd(__class__=property(explode), __traceback__=property(explode))", "in raises"),
        ("odd(__getattribute__=explode, __bool__=explode)", "in raises"),
        ("Nameless('Odd', (Exception,), {})()", "Odd"),
        ("odd(SyntaxError, lineno=object(), offset='x', text=5)", "in raises"),
        ("carrying(signal=decimal.Decimal('sNaN'), when=msgpack.Timestamp(2**62))", "ValueError"),
        ("carrying(**{'x' * 20_000_000: 1, '\\ud800': 2})", "ValueError"),
        ("SystemExit(odd(object, __bool__=explode, __str__=explode))", "SystemExit"),
        ("SystemExit(2**100)", "SystemExit"),
    ],
)
def test_an_odd_exception_fails_its_run(client, expression, cause):
    info = client.submit("raises", [expression]).wait(TIMEOUT_S)
    assert (info.state, info.attempts) == ("failed", 1)
    assert cause in info.error


@pytest.mark.parametrize(
    ("expression", "delay_s"),
    [
        ("retry('30m')", 1800),
        ("odd(rota.Retry, after=600)", 600),
        ("odd(rota.Retry, __init__=lambda _: None)", None),
    ],
)
def test_a_subclass_of_retry_may_set_its_delay_in_any_way(client, expression, delay_s):
    run = client.submit("raises", [expression])
    info = until(lambda: (info := run.info()).attempts and info.state == "scheduled" and info)
    run.cancel()
    assert delay_s is None or delay_s - 1 < (info.due - info.created).total_seconds() < delay_s + TIMEOUT_S


@pytest.mark.parametrize(
    "expression",
    [
        "msgpack.Timestamp(2**62)",
        "[msgpack.ExtType(99, b'x')]",
        "{'when': msgpack.ExtType(1, b'never')}",
        "odd(dict, items=explode)",
        "odd(object, __class__=property(explode))",
    ],
)
def test_a_result_that_no_client_could_read_fails_its_run(client, expression):
    info = client.submit("returns", [expression]).wait(TIMEOUT_S)
    assert (info.state, info.attempts) == ("failed", 1)


def test_a_group_that_except_star_makes_shows_its_errors_and_has_their_place(client):
    error = client.submit("regroups").wait(TIMEOUT_S).error
    assert "ValueError: while handling" in error and "KeyError: 'left'" in error
    (group,) = client.failures(job="regroups")
    assert group.place.endswith(" in regroups")


def test_the_record_of_an_error_may_grow():
    record = {"type": "E", "message": "m", "added": [1]}
    assert failures.unpack(msgpack.packb(record)) == ErrorInfo("E", "m")


@pytest.mark.parametrize(
    "record", [None, {}, {"type": 1, "message": ""}, {"type": "", "message": "", "data": []}]
)
def test_an_ill_typed_record_is_refused(record):
    with pytest.raises(ValueError, match="unreadable"):
        failures.unpack(msgpack.packb(record))
