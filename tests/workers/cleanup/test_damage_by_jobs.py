"""What a job does to its worker's files costs that run, and no other."""

import pytest

from support.nodes import TIMEOUT_S

APP = """
@app.job(rerun_lost=1)
def damages_files(code):
    worker, seq = rota.current().token.split("/")
    journal, spool = (Path(os.environ["ROTA_HOME"], "work", f"{worker}.{end}") for end in ("journal", f"{seq}.out"))
    exec(code)
"""
OVERWRITE = "os.pwrite(os.open(journal, os.O_WRONLY), {}, {})"


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(APP)
    return shared_project


@pytest.mark.parametrize(
    ("code", "state"),
    [
        ("os.truncate(journal, 0); await_gate('never')", "failed"),
        (OVERWRITE.format("b'\\xff' * 4096", 0), "failed"),
        (OVERWRITE.format("b'\\xc1' * 64", 56), "failed"),
        (OVERWRITE.format("(5 * 2**40 + 100).to_bytes(8, sys.byteorder)", 72), "failed"),
        ("print('x'); time.sleep(0.05); spool.unlink(missing_ok=True); spool.mkdir()", "succeeded"),
        ("os.mkfifo(spool); os._exit(1)", "failed"),
        ("spool.write_bytes(b'\\xff' * 10_000_008); os._exit(1)", "failed"),
        ("os.write(int(sys.orig_argv[-1]), b'\\0\\0\\0\\1\\xc1'); await_gate('never')", "failed"),
    ],
)
def test_it_costs_only_that_run(node, code, state, request):
    name = str(request.node.callspec.indices["code"])
    other_run = node.client.submit("held", [name])
    node.await_mark(f"start {name}")
    assert node.client.submit("damages_files", [code]).wait(TIMEOUT_S).state == state
    node.open_gate(name)
    assert (other_run.result(TIMEOUT_S), other_run.info().attempts) == (name, 1)
    assert (node.client.status().scheduler.restarts, len(node.client.runs()) > 1) == (0, True)
