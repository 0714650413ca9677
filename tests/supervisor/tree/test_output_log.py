"""`log_output`."""

import json
import os
import re
import subprocess

import pytest

from rota_protocol.journal import logged_spools
from rota_protocol.system.home import Home
from rota_protocol.values.output import HALF_BYTES
from rota_supervisor import logs
from rota_supervisor.tree import output_log
from support.nodes import ROTA, TIMEOUT_S, until

CODE = """
print("importing")

@app.job
def prints(data):
    os.write(1, data)

@app.job
def pauses(name):
    print(f"before {name}\\nhalf", end="")
    await_gate(name)
    print(" a line", file=sys.stderr)

@app.job(rerun_lost=0)
def dies():
    libc = ctypes.PyDLL(None)  # it keeps the GIL, so the worker never reads these bytes
    libc.write(1, b"last words", 10)
    libc._exit(3)

@app.job(timeout=1)
def floods():
    while True:
        os.write(1, (b"x" * 999 + b"\\n") * 100)
"""
CONFIG = """
log_output = true
log_level = "warning"
[pools.default]
min = 1
max = 1
threads = 2
[jobs.script]
command = "echo out; echo err >&2"
"""
ALONE = CONFIG.replace("threads = 2\n", "")
NASTY = b"a\x1b[2J\x00b\r\nforged\r2027-01-01 ERROR rota: x\xe2\x80\xa8y\n\xff\xfe caf\xc3\xa9\n\nend"


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(CODE, ALONE)
    return shared_project


def lines_of(node, run, count):
    pattern = rf"^\d{{4}}-\S+ \S+ INFO rota.output: run {run.id} of \w+: (.*)$"
    until(lambda: len(re.findall(pattern, node.log, re.M)) >= count, f"{count} lines")
    return re.findall(pattern, node.log, re.M)


def test_a_programs_lines_are_logged_and_still_kept(node):
    run = node.client.submit("script")
    assert lines_of(node, run, 2) == ["out", "err"]
    run.wait()
    assert run.output() == "out\nerr\n"
    assert re.search(r"rota.output: worker \d+: importing", node.log)


def test_a_jobs_text_stays_text(node):
    assert lines_of(node, node.client.submit("prints", [NASTY]), 5) == [
        r"a\x1b[2J\x00b",
        r"forged\r2027-01-01 ERROR rota: x\u2028y",
        r"\xff\xfe café",
        "",
        "end",
    ]


def test_a_long_line_comes_in_pieces_that_cut_no_character(node):
    assert "".join(lines_of(node, node.client.submit("prints", [("€" * 20_000).encode()]), 4)) == "€" * 20_000


def test_a_burst_and_a_batch_lose_nothing(node):
    numbers = [str(number) for number in range(5000)]
    burst = node.client.submit("prints", ["\n".join(numbers).encode()])
    runs = node.client.submit_many("prints", [[f"{n}\n".encode()] for n in range(100)])
    assert lines_of(node, burst, len(numbers)) == numbers
    lines_of(node, runs[-1], 1)
    logged = dict(re.findall(r"run (\d+) of prints: (.*)", node.log))
    assert [logged[str(run.id)] for run in runs] == numbers[:100]


def test_what_a_worker_wrote_as_it_died_is_logged(node):
    run = node.client.submit("dies")
    assert lines_of(node, run, 1) == ["last words"]
    run.wait()
    assert run.output() == "last words"


def test_a_line_is_logged_while_its_run_goes_on_and_once_through_a_restart(project):
    run = project.serve(CODE, ALONE).submit("pauses", ["restart"])
    assert lines_of(project, run, 1) == ["before restart"]
    project.rota("restart")
    project.open_gate("restart")
    assert lines_of(project, run, 2) == ["before restart", "half a line"]
    project.stop()
    assert list((project.home / "work").iterdir()) == []


def test_a_log_that_nobody_reads_holds_nothing_up_and_is_told_what_it_missed(project):
    project.write(CODE, f"{CONFIG}[pools.alone]\nmin = 0\n[jobs.floods]\npool = 'alone'")
    project.node = project.spawn(*ROTA, "serve", "--json", stderr=subprocess.PIPE)
    until(lambda: project.home.joinpath("rota.sock").exists())
    flood = project.client.submit("floods")
    assert flood.wait(TIMEOUT_S).error.startswith("Timeout")
    project.open_gate("a")
    late = project.client.submit("pauses", ["a"])
    late.result()
    entries = []
    with project.node.stderr as log:
        while not any("dropped_bytes" in entry for entry in entries[-1:]):
            entries.append(json.loads(log.readline()))
    assert (entries[-1]["run"], entries[-1]["job"], entries[-1]["level"]) == (flood.id, "floods", "warning")
    own = [(one["job"], one["attempt"], one["message"]) for one in entries if one.get("run") == late.id]
    assert own == [("pauses", 1, "before a"), ("pauses", 1, "half a line")]


@pytest.fixture
def copier(tmp_path, monkeypatch):
    """An `OutputLog` that takes a round when asked, with a worker's spools and the entries that it logs."""
    home, entries = Home(tmp_path), []
    logged_spools.folder_of(home).mkdir(parents=True)
    monkeypatch.setattr(logs, "has_room", lambda: True)
    monkeypatch.setattr(logs, "write_lines", lambda *entry: entries.append(entry[3:]))
    return output_log.OutputLog(home), logged_spools.LoggedSpools(home, "w", 1), entries


def test_every_byte_of_a_flood_is_logged_or_counted(copier):
    log, spools, entries = copier
    spools.add_apart(spools.label(1, "job", 1, 1), b"x" * (3 * HALF_BYTES + 5))
    log._copy_round()
    while log._followed:
        log._copy_round()
    assert (
        sum(fields.get("dropped_bytes") or len("".join(lines)) for lines, fields in entries)
        == 3 * HALF_BYTES + 5
    )


def test_output_that_waits_for_the_log_is_bounded_and_the_oldest_goes(copier, monkeypatch, tmp_path):
    log, spools, entries = copier
    monkeypatch.setattr(output_log, "_BACKLOG_BYTES", 2 * output_log._LEAST_SPOOL_BYTES)
    for run in range(1, 5):
        spools.add_apart(spools.label(run, "job", run, 1), b"line\n")
    with monkeypatch.context() as stalled:
        stalled.setattr(logs, "has_room", lambda: False)
        log._copy_round()
    assert len(os.listdir(tmp_path / "work/log")) == 4
    log._copy_round()
    assert sorted((fields["run"], fields.get("dropped_bytes")) for _, fields in entries) == [
        (1, 5),
        (2, 5),
        (3, None),
        (4, None),
    ]
