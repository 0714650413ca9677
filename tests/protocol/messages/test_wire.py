"""A client made of pyzmq, msgpack and docs/protocol.md."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime

import msgpack
import pytest
import zmq

from support.paths import ROOT

PAGE = (ROOT / "docs" / "protocol.md").read_text()


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve("@app.job\ndef described(*values):\n    return list(map(repr, values))")
    return shared_project


@pytest.fixture
def socket(node, monkeypatch):
    monkeypatch.chdir(node.folder)
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.set(zmq.LINGER, 0)
        socket.set(zmq.RCVTIMEO, 30_000)
        socket.connect("ipc://.rota/rota.sock")
        yield socket


def exchange(socket, *frames):
    socket.send_multipart(frames)
    return msgpack.unpackb(socket.recv(), strict_map_key=False, timestamp=3)


def ask(socket, op, **fields):
    return exchange(socket, msgpack.packb({"v": 1, "op": op, "channel": os.urandom(16), "seq": 1} | fields))


def test_the_client_on_the_page_works(node):
    code = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
    assert "rota" not in "".join(re.findall(r"import .*", code))
    program = node.spawn(sys.executable, "-c", code, stdout=subprocess.PIPE)
    assert program.communicate(timeout=60)[0] == b"succeeded hello\n"


def test_the_extension_types_on_the_page(socket):
    values = [
        msgpack.ExtType(1, b"2030-06-01T09:00:00+02:00 Europe/Berlin"),
        msgpack.ExtType(2, b"2030-06-01"),
        msgpack.ExtType(3, b"1.10"),
        msgpack.ExtType(4, bytes(16)),
        msgpack.Timestamp(0),
    ]
    (run_id,) = ask(socket, "submit", job="described", calls=[[values, {}]])["value"]["ids"]
    assert ask(socket, "wait", id=run_id, hold=30)["value"]["result"] == [
        "datetime.datetime(2030, 6, 1, 9, 0, tzinfo=zoneinfo.ZoneInfo(key='Europe/Berlin'))",
        "datetime.date(2030, 6, 1)",
        "Decimal('1.10')",
        "UUID('00000000-0000-0000-0000-000000000000')",
        "datetime.datetime(1970, 1, 1, 0, 0, tzinfo=datetime.timezone.utc)",
    ]


def test_a_resent_change_takes_effect_once(socket):
    fields = {"channel": b"mine", "job": "echo", "calls": [[[], {}]], "key": "resent", "at": 4102444800}
    first = ask(socket, "submit", seq=5, **fields)
    assert first == {"v": 1, "channel": b"mine", "seq": 5, "value": first["value"], "error": None}
    assert ask(socket, "submit", seq=5, **fields) == first
    assert ask(socket, "submit", seq=4, **fields)["error"]["code"] == "refused"
    (run,) = ask(socket, "runs", key="resent")["value"]
    assert ([run["id"]], run["due"]) == (first["value"]["ids"], datetime(2100, 1, 1, tzinfo=UTC))
    assert ask(socket, "wait", id=run["id"], hold=0.01)["error"]["code"] == "pending"
    assert ask(socket, "run", id=10**9)["error"]["code"] == "not_found"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"v": 2}, "speaks 1"),
        ({"op": "sumbit"}, "sumbit"),
        ({"dealy": 5}, "dealy"),
        ({"at": float("nan")}, "finite"),
        ({"delay": float("inf")}, "delay"),
        ({"calls": [5]}, "[args, kwargs]"),
        ({"calls": [91]}, "[args, kwargs]"),
        ({"calls": [[[msgpack.ExtType(9, b"")], {}]]}, "unknown extension"),
        ({"calls": [[[msgpack.ExtType(2, b"never")], {}]]}, "never"),
    ],
)
def test_a_bad_request_is_answered_under_its_own_seq(socket, fields, cause):
    reply = ask(socket, **{"op": "submit", "seq": 7, "job": "echo", "calls": [[[], {}]]} | fields)
    assert (reply["seq"], reply["error"]["code"]) == (7, "refused")
    assert cause in reply["error"]["message"]


def test_a_guest_is_forbidden_to_submit_a_program(socket):
    calls = [[[], {"argv": ["true"], "cwd": "/"}]]
    error = ask(socket, "submit", job="rota.program", calls=calls, guest=True)["error"]
    assert (error["code"], "owner" in error["message"]) == ("forbidden", True)


@pytest.mark.parametrize("fields", [{"argv": [], "cwd": "/"}, {"argv": 5, "cwd": None}])
def test_a_malformed_program_harms_only_itself(socket, fields):
    (run_id,) = ask(socket, "submit", job="rota.program", calls=[[[], fields]])["value"]["ids"]
    run = ask(socket, "wait", id=run_id, hold=30)["value"]
    assert (run["state"], run["attempts"]) == ("failed", 1)


@pytest.mark.parametrize(("megabytes", "cause"), [(17, "limit of 16 MB"), (65, "limit of 64 MB")])
def test_an_oversized_request_is_refused(socket, megabytes, cause):
    reply = ask(socket, "submit", job="echo", calls=[[[bytes(megabytes * 2**20)], {}]])
    assert cause in reply["error"]["message"]


def test_garbage_is_refused_and_the_scheduler_goes_on(socket):
    garbage = [[b""], [b"\xc1"], [b"{}"], [b"\x91" * 100_000], [b"\xdd\xff\xff\xff\xff"], [b"", b"\x80"]]
    for frames in garbage:
        assert exchange(socket, *frames)["error"]["code"] == "refused"
    assert ask(socket, "status")["value"]["scheduler"]["restarts"] == 0
