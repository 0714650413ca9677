"""What mypy makes of a user's jobs."""

import subprocess
import sys

from rota_protocol.jobs.options import Options
from rota_workers.api.job_keywords import JobKeywords
from support.paths import ROOT

PROGRAM = """
import enum
from typing import Any, assert_type

import rota

app = rota.App()

class Plan(enum.StrEnum):
    PRO = "pro"

@app.job(retries=3, retry_on=(OSError, TimeoutError), secret=["card"], timeout="1m", key="{plan}")
def bill(plan: Plan, card: str) -> Plan:
    return plan

@app.job(on_failure=bill)
async def count() -> int:
    return 0

@app.job(retrys=3)  # wrong
def misspelt() -> None: ...

@app.job(retries="3")  # wrong
def mistyped() -> None: ...

@app.job(retry_on=["OSError"])  # wrong
def no_class() -> None: ...

assert_type(bill.submit(Plan.PRO, card="").result(), Plan)
assert_type(count.options(delay="1h").submit().result(), int)
bill.submit("pro", "")  # wrong
bill.options(delay="1h").submit(Plan.PRO)  # wrong
bill.options(dealy="1h")  # wrong
bill.delay(Plan.PRO, "")  # wrong
count.submit().get()  # wrong
app.task  # wrong
assert_type(rota.Client().submit(bill, [Plan.PRO, ""]).result(), Plan)
assert_type(rota.Client().submit_many(count, [[]])[0].result(), int)
assert_type(rota.Client().submit("bill").result(), Any)

async def main() -> None:
    assert_type(await (await count.submit_async()).result(), int)
    await count.submit_async(1)  # wrong
"""


def test_mypy_finds_the_wrong_lines_and_no_others(tmp_path):
    (path := tmp_path / "jobs.py").write_text(PROGRAM)
    # Under the project's settings it shares the cache of `make lint`.
    done = subprocess.run([sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True, text=True)
    found = {
        int(line.split(":")[1])
        for line in done.stdout.splitlines()
        if "jobs.py:" in line and ": error:" in line
    }
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, done.stdout + done.stderr


def test_each_option_of_a_function_job_is_a_keyword():
    of_programs = {"command", "params", "cwd", "env", "inherit_env", "stdin", "user"}
    assert {*JobKeywords.__annotations__} == {*Options.__struct_fields__, "retry_on"} - of_programs
