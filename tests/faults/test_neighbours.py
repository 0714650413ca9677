"""A bad job harms only itself, and is told why."""

import pytest

import rota
from nodes import PATIENCE_S

CODE = """
import io

@app.job
def meddle(statement):
    exec(statement)

@app.job
def look():
    print("out")
    print("err", file=sys.stderr)
    os.umask(umask := os.umask(0))
    return os.getcwd(), umask
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(CODE, "[pools.default]\nmin = 1\nmax = 1")
    return shared_project


def look(node):
    run = node.client.submit("look")
    return run.result(PATIENCE_S), run.output()


@pytest.mark.parametrize(
    "statement",
    [
        "os.chdir('/')",
        "os.umask(0o777)",
        "sys.stdout = io.StringIO(); sys.stderr = None",
        "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, line_buffering=True)",
        "sys.stdout.close()",
        "sys.stderr.detach()",
        "os.dup2(os.open(os.devnull, os.O_WRONLY), 1); os.close(2)",
    ],
)
def test_the_next_run_finds_the_worker_as_it_was(node, statement):
    before = look(node)
    node.client.submit("meddle", [statement]).result(PATIENCE_S)
    assert look(node) == before == ([str(node.folder), before[0][1]], "out\nerr\n")


@pytest.mark.parametrize(
    ("script", "options", "cause"),
    [
        (b"#!/bin/sh\r\ntrue\r\n", {}, "Unix line endings"),
        (b"#!/no/such/sh\n", {}, "#!/no/such/sh, does not exist"),
        (b"\xef\xbb\xbf#!/bin/sh\n", {}, "does not begin with a #! line"),
        (b"#!/bin/sh\n", {"cwd": "gone"}, "working folder does not exist"),
        (b"#!/bin/sh\n", {"command": ["./script --fast"]}, "each argument as an item"),
    ],
)
def test_a_script_that_cannot_start_is_told_the_real_cause(node, script, options, cause):
    (node.folder / "script").write_bytes(script)
    (node.folder / "script").chmod(0o755)
    node.client.add_job("script", **{"command": ["./script"]} | options)
    with pytest.raises(rota.RunFailed, match=cause):
        node.client.submit("script").result(PATIENCE_S)


def test_a_generator_is_no_job():
    def plain():
        yield

    async def asynchronous():
        yield

    for function in (plain, asynchronous):
        with pytest.raises(rota.Refused, match="has a `yield`"):
            rota.App().job(function)
