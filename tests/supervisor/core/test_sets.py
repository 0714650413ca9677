"""A turn works on sets: many requests in one turn get the answers that they would get apart, at the cost of a few."""

import contextlib
import itertools
import os
import select
import socket
import time

import msgspec
import psycopg
import pytest
from msgspec.structs import replace
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from bench.harness.delay_proxy import DelayProxy
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages import requests
from rota_protocol.messages.model import ErrorInfo
from rota_protocol.messages.work import Outcome, OutcomeKind
from rota_protocol.system.home import Home
from rota_protocol.values import codec, failures
from rota_supervisor import messages
from rota_supervisor.config.toml_file import read_config
from rota_supervisor.core.events import Answered, Asked, Hinted, Now, Send, WorkerNotified
from rota_supervisor.core.runs import new_runs
from rota_supervisor.core.turn import Core
from rota_supervisor.scheduler.home_files import HomeFiles
from rota_supervisor.store.cluster import Hint
from support.nodes import until
from support.stores import open_postgres, open_sqlite

NO_FUNCTIONS = msgspec.Raw(b"\x90")
JOB = {"command": ["true"], "params": ["value"]}


class Turns:
    """The real core, given each turn's events by hand. Its clocks stand still unless a test moves them."""

    def __init__(self, store, folder, jobs):
        self.store, self.home = store, Home(folder)
        self.home.work.mkdir(parents=True)
        self.now = Now(time.time(), time.monotonic())
        config = read_config(
            {"timezone": "UTC", "pools": {"default": {"max": 100}}, "jobs": jobs}, str(folder)
        )
        setup = messages.Setup(config, 1, NO_FUNCTIONS, 1, self.now.wall)
        self.core = Core(store, HomeFiles(self.home), setup, self.now)
        self.sent = []
        self.turn([setup])

    def close(self):
        self.core.close()
        self.store.close()

    def turn(self, events):
        effects = self.core.turn(self.now, events)
        self.sent += [effect for effect in effects if isinstance(effect, Send)]
        return {one.peer: requests.decode_reply(one.frame) for one in effects if isinstance(one, Answered)}

    def ask(self, *asked, beside=()):
        """For each request its answer, its refusal's message, or None if it still waits."""
        for request in asked:
            if not request.channel:
                request.channel, request.seq = os.urandom(16), 1
        replies = self.turn([*beside, *itertools.starmap(Asked, enumerate(asked))])
        answers = (replies.get(peer) for peer in range(len(asked)))
        return [
            reply and (reply.error.message if reply.error else codec.decode(bytes(reply.value)))
            for reply in answers
        ]

    def workers(self, how_many):
        for number in range(how_many):
            Journal.create(self.home.journal(f"w{number}"), 1).close()
        return [
            messages.WorkerUp(f"w{number}", 1, "default", 1, 1, NO_FUNCTIONS) for number in range(how_many)
        ]

    def finish(self, send, kind):
        (run,) = send.dispatch.runs
        value = codec.NIL if kind is OutcomeKind.RETURNED else failures.pack(ErrorInfo("KeyError", "gone"))
        self.home.spool(send.worker, run.seq).write_bytes(bytes(8) + b"printed")
        with contextlib.closing(JournalWriter(self.home.journal(send.worker))) as journal:
            assert journal.begin(run.seq, 0, self.now.mono)
            journal.finish(Outcome(run.seq, kind, self.now.mono, self.now.mono, value, has_output=True), 0)
        return WorkerNotified(send.worker)


def submit(job="a", value=0, **options):
    return requests.Submit(job=job, calls=[msgspec.Raw(codec.encode_call([value], {}))], **options)


@pytest.fixture(params=["sqlite", "postgres"])
def turns(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    store = open_sqlite(tmp_path) if is_sqlite else open_postgres(request.getfixturevalue("database_url"))
    with contextlib.closing(Turns(store, tmp_path / "home", {"a": JOB, "b": JOB})) as made:
        yield made


def stored(run_id, existed=False):
    return {"ids": [run_id], "existed": existed}


def test_submits_under_one_name_in_one_turn_make_one_run_and_the_last_replacement_wins(turns):
    first = turns.ask(
        submit(value=1, unique="n", delay=5),
        submit(value=2, unique="n", delay=6, replace=True),
        submit("b", value=3, unique="n", replace=True),
        submit(value=4, unique="n"),
        submit(value=5, unique="other"),
    )
    taken = "the name 'n' is taken by run 1 of another job, a"
    assert first == [stored(1), stored(1, True), taken, stored(1, True), stored(2)]
    assert turns.ask(requests.GetRun(id=1))[0]["args"] == [2]
    again = turns.ask(
        *(submit(value=value, unique="n", replace=value < 8) for value in (6, 7, 8)), submit("b", unique="n")
    )
    assert again == [*[stored(1, True)] * 3, taken]
    assert turns.ask(requests.GetRun(id=1))[0]["args"] == [7]


def test_a_refused_submit_costs_the_others_of_its_turn_nothing(turns):
    answers = turns.ask(submit(key="k"), submit("unknown"), submit(key="k"))
    assert [answers[0], answers[1][:11], answers[2]] == [stored(1), "unknown job", stored(2)]
    assert [run["state"] for run in turns.ask(requests.GetRun(id=1), requests.GetRun(id=2))] == [
        "ready",
        "blocked",
    ]


def test_a_submit_that_makes_the_turn_raise_is_found_among_the_others(turns, monkeypatch):
    def prepare(spec, *rest, sound=new_runs.prepare):
        return 1 / 0 if spec.name == "b" else sound(spec, *rest)

    monkeypatch.setattr(new_runs, "prepare", prepare)
    first, broken, last = turns.ask(submit(), submit("b"), submit())
    assert broken.startswith("internal error: ZeroDivisionError")
    assert [run["id"] for run in turns.ask(requests.ListRuns())[0]] == [*last["ids"], *first["ids"]]


def test_a_channel_keeps_its_order_and_a_copy_in_the_same_turn_takes_effect_once(turns):
    own = {"channel": b"own"}
    answers = turns.ask(
        requests.Cancel(unique="n"),
        submit(unique="n", seq=1, **own),
        submit(unique="n", seq=1, **own),
        requests.Cancel(unique="n", seq=2, **own),
        submit(unique="n", seq=1, **own),
    )
    assert answers == [False, stored(1), stored(1), True, "seq 1 is behind this channel's 2"]


def test_of_several_cancels_of_one_run_only_the_first_finds_it_waiting(turns):
    turns.ask(submit(key="k"), submit(key="k", unique="n"), submit(key="k"))
    cancels = [{"id": 1}, {"unique": "n"}, {"id": 1}, {"unique": "n"}, {"id": 9}, {}]
    *found, missing, unclear = turns.ask(*(requests.Cancel(**given) for given in cancels))
    assert (found, missing[:17], unclear[:11]) == (
        [True, True, False, False],
        "there is no run 9",
        "give either",
    )
    assert turns.ask(requests.GetRun(id=3))[0]["state"] == "ready"


def costs_by_kind_of_turn(url, proxy, folder, size):
    """The round trips of each, as the proxy saw them, and its statements."""
    jobs = {
        f"job{n}": JOB | {"key": "user:{value}", "retries": n % 2, "on_failure": "tell"} for n in range(size)
    }
    jobs |= {
        f"nightly{n}": {"command": ["true"], "interval": "1h", "interval_from": "grid"} for n in range(size)
    }
    jobs |= {"tell": {"command": ["true"]}, "limited": JOB | {"concurrency": size}}
    store = open_postgres(make_conninfo(url, port=proxy.port), schema=f"size{size}")
    with contextlib.closing(Turns(store, folder / str(size), jobs)) as turns:
        statements, costs, send = [], {}, store._db.send
        store._db.send = lambda *args: statements.append(args[0]) or send(*args)
        with socket.socket(fileno=os.dup(store._session.connection.fileno())) as own:
            port = own.getsockname()[1]

        @contextlib.contextmanager
        def counted(kind):
            statements.clear()
            store._db.flush()  # the commit of a turn that only read is not waited for
            before = proxy.round_trips()[port]
            yield
            is_commit_unawaited = bool(store._db._unanswered)
            until(lambda: not is_commit_unawaited or select.select([store._session.connection], [], [], 0)[0])
            costs[kind] = -is_commit_unawaited + proxy.round_trips()[port] - before, len(statements)

        numbers = range(size)
        with counted("nothing"):
            turns.turn([])
        keyed = [submit(f"job{n}", n) for n in numbers]
        with counted("submits"):
            ids = [one["ids"][0] for one in turns.ask(*keyed)]
        with counted("resent submits"):
            assert [one["ids"][0] for one in turns.ask(*keyed)] == ids
        named = [submit("job0", -1, unique=f"n{n}", delay=9000, replace=True) for n in numbers]
        turns.ask(*named)
        with counted("replacements"):
            assert all(one["existed"] for one in turns.ask(*(replace(one, seq=2) for one in named)))
        waits = [requests.WaitRun(id=run_id, hold=9000) for run_id in ids]
        with counted("reads and waits"):
            assert turns.ask(*waits, *(requests.GetRun(id=run_id) for run_id in ids))[-1]["state"] == "ready"
        with counted("renewed waits"):
            assert turns.ask(*waits) == [None] * size
        with counted("cancels"):
            assert turns.ask(*(requests.Cancel(unique=f"n{n}") for n in numbers)) == [True] * size
        with counted("claims"):
            turns.turn(turns.workers(size))
        assert len(turns.sent) == size
        kinds = itertools.cycle([OutcomeKind.RETURNED, OutcomeKind.RAISED, OutcomeKind.RAISED])
        notifications = [turns.finish(send, kind) for send, kind in zip(turns.sent, kinds, strict=False)]
        with counted("outcomes"):
            assert len(turns.turn(notifications)) > size / 2
        turns.sent = []
        with counted("submits and claims"):
            turns.ask(*(submit("limited", n, priority=1) for n in numbers))
        assert sum(send.dispatch.job == "limited" for send in turns.sent) >= size / 2
        notifications = [turns.finish(send, OutcomeKind.RETURNED) for send in turns.sent]
        turns.sent = []
        turns.now = Now(turns.now.wall + 3601, turns.now.mono + 2)
        asked = [submit("job1", n, unique=f"new{n}") for n in numbers] + [requests.GetRun(id=ids[0])]
        with counted("outcomes, timers, schedules, upkeep, submits, reads and claims"):
            assert all(turns.ask(*asked, beside=[*notifications, Hinted({Hint.POLL})]))
        assert turns.sent
        assert len(turns.ask(requests.ListRuns(job=f"nightly{size - 1}"))[0]) == 1
    return costs


def test_a_turn_costs_at_most_two_round_trips_however_much_it_holds(database_url, tmp_path):
    with DelayProxy(int(conninfo_to_dict(database_url)["port"]), 0.0) as proxy:
        few, many = (costs_by_kind_of_turn(database_url, proxy, tmp_path, size) for size in (12, 48))
    assert few == many
    round_trips = {kind: trips for kind, (trips, _) in many.items()}
    fewer = {"reads and waits": 1, "nothing": 0, "renewed waits": 0, "submits": 1, "resent submits": 1}
    assert round_trips == dict.fromkeys(round_trips, 2) | fewer


def test_a_repeat_that_a_new_scheduler_has_not_heard_of_takes_effect_once(database_url, tmp_path):
    asked = [
        submit(key="k"),
        requests.Submit(job="a", calls=submit().calls * 6000),
        requests.Submit(job="a", calls=[]),
    ]
    answers = []
    for folder in ("first", "second"):
        with contextlib.closing(Turns(open_postgres(database_url), tmp_path / folder, {"a": JOB})) as turns:
            answers.append([turns.ask(request)[0] for request in asked])
            counts = turns.ask(requests.GetStatus())[0]["runs"]
    assert answers[0] == answers[1]
    assert [len(answer["ids"]) for answer in answers[0]] == [1, 6000, 0]
    assert counts["ready"] == 6001


def test_only_an_overdue_timer_of_its_own_key_holds_a_run_back(turns):
    turns.ask(requests.Submit(job="a", calls=submit().calls * 6500, key="herd", delay=5))
    turns.now = Now(turns.now.wall + 6, turns.now.mono)
    ids = [answer["ids"][0] for answer in turns.ask(submit(key="herd"), submit(key="urgent"))]
    assert [run["state"] for run in turns.ask(*(requests.GetRun(id=run_id) for run_id in ids))] == [
        "scheduled",
        "ready",
    ]


def test_a_wait_for_a_run_that_another_node_has_ended_and_pruned_comes_to_an_end(database_url, tmp_path):
    with contextlib.closing(Turns(open_postgres(database_url), tmp_path, {"a": JOB})) as turns:
        ids = turns.ask(requests.Submit(job="a", calls=submit().calls * 30))[0]["ids"]
        waits = [requests.WaitRun(id=run_id, hold=9000) for run_id in ids]
        turns.ask(*waits)
        with psycopg.connect(database_url) as connection:
            connection.execute("delete from rota.runs where id = %s", [ids[0]])
        assert [reply.error.code for reply in turns.turn([Hinted({Hint.POLL})]).values()] == ["pending"]
        assert turns.ask(waits[0])[0].startswith(f"there is no run {ids[0]}")


def test_a_turn_that_rests_on_jobs_which_another_node_has_changed_is_replayed(database_url, tmp_path):
    nodes = [Turns(open_postgres(database_url, name), tmp_path / name, {"a": JOB}) for name in ("one", "two")]
    with contextlib.closing(nodes[0]) as one, contextlib.closing(nodes[1]) as two:
        one.ask(submit())
        two.ask(requests.AddJob(job="new", options=msgspec.Raw(codec.encode(JOB, "options"))))
        assert one.ask(submit("new")) == [stored(2)]
