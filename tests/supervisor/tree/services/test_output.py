"""What services print, and what shows them."""

import json
import random
import subprocess

import httpx

from rota_supervisor import service_logs
from support.nodes import until
from support.services import free_address, running, table, write


def test_a_flood_is_neither_blocked_nor_kept_beyond_its_bound_and_crowds_out_no_other_output(project):
    flood = table(
        "flood", command="yes 0123456789abcdef | head -c 100000000; echo; echo end; sleep 300", log_size="1MB"
    )
    quiet = table(
        "quiet",
        command="printf 'half '; printf '\\033[31mline\\n' >&2; printf unfinished; sleep 300",
        count=2,
    )
    client = write(project, flood, quiet, top='log_output = true\nlog_format = "json"').start()
    until(lambda: client.service_output("flood").endswith(b"\nend\n"))
    assert 500_000 < sum(path.stat().st_size for path in (project.home / "logs").glob("flood.*")) <= 1_000_000
    assert project.rota("logs", "flood").stdout.endswith("\nend\n")
    until(lambda: client.service_output("quiet").count(b"unfinished") == 2)
    project.stop()
    entries = [json.loads(line) for line in project.log.splitlines()]
    accounted = sum(
        entry.get("dropped_bytes") or len(entry["message"]) + 1
        for entry in entries
        if (entry["logger"], entry.get("service")) == ("rota.output", "flood")
    )
    # A line that is logged in two pieces seems to have two ends.
    assert 100_000_005 <= accounted < 100_000_100
    for number in (0, 1):
        own = [
            e
            for e in entries
            if (e["logger"], e.get("service"), e.get("instance")) == ("rota.output", "quiet", number)
        ]
        assert "".join(entry["message"] for entry in own) == "half \x1b[31mlineunfinished"


def test_logs_follow_through_restarts_and_every_view_shows_the_instances(project):
    web = free_address()
    project.env["ROTA_TOKEN"] = "token"
    config = table("clock", command="echo pid $$; exec sleep 300", ready=0, remote_restart=True)
    write(project, config, f'[web]\nlisten = "{web}"\n').start()
    (first,) = running(project, "clock")
    with httpx.Client(
        base_url=f"http://{web}", headers={"Authorization": "Bearer token"}, timeout=30
    ) as http:
        follower = project.spawn(*project.program, "logs", "clock", "-f", stdout=subprocess.PIPE, text=True)
        assert follower.stdout.readline() == f"pid {first}\n"
        cursor = http.get("/api/services/clock/output").headers["Rota-Cursor"]
        assert http.post("/api/services/clock/restart").status_code == 200
        (second,) = running(project, "clock", but=[first])
        assert follower.stdout.readline() == f"pid {second}\n"
        assert http.get("/api/services/clock/output", params={"cursor": cursor}).text == f"pid {second}\n"
        project.kill(second)
        (third,) = running(project, "clock", but=[second])
        metrics = until(lambda: "rota_service_memory_bytes{" in (text := http.get("/metrics").text) and text)
        assert http.get("/api/services").json()[0]["instances"][0]["pid"] == third
    assert 'rota_service_state{number="0",service="clock",state="running"} 1.0' in metrics
    assert 'rota_service_restarts_total{number="0",service="clock"} 1.0' in metrics
    assert 'rota_service_last_exit_code{number="0",service="clock"} -9.0' in metrics
    for command in (["status"], ["top"], ["service", "list"]):
        (row,) = [line for line in project.rota(*command).stdout.splitlines() if "clock" in line]
        assert all(part in row for part in ("running", str(third), " MB", "was killed by SIGKILL"))
    assert project.rota("logs", "clock", "--url", f"http://{web}/api").stdout.startswith(f"pid {first}\n")


def test_a_reader_that_keeps_up_gets_every_byte_once_through_rotations(tmp_path):
    chance = random.Random(1)
    written, got = b"", b""
    cursor = service_logs.read(tmp_path, "web", None, 100).cursor
    for number in range(600):
        written += (line := f"{number} {'x' * chance.randrange(40)}\n".encode())
        service_logs.append(tmp_path, "web", line, 2000)
        if number % 20 == 19 or chance.random() < 0.1:
            part = service_logs.read(tmp_path, "web", cursor, None)
            got, cursor = got + part.data, part.cursor
            tail = service_logs.read(tmp_path, "web", None, 200).data
            assert len(tail) <= 200 and (b"\n" + written).endswith(b"\n" + tail) and tail.endswith(line)
    assert got == written
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 2000
