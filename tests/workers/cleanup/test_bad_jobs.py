"""A bad job harms only itself, and is told why."""

import pytest

import rota
from support.nodes import TIMEOUT_S

CODE = """
@app.job
def says():
    print("out")
    print("err", file=sys.stderr)

@app.job
async def leave_a_task():
    async def exits():
        await await_gate_async("exit")
        sys.exit(3)
    app.task = asyncio.create_task(exits())

@app.job
async def meet_that_task():
    Path("gate-exit").touch()
    await asyncio.wait([app.task])
    return "unharmed"

@app.job
def in_processes():
    from concurrent.futures import ProcessPoolExecutor
    with ProcessPoolExecutor(1) as pool:
        return list(pool.map(echo, [1, 2])) + [pool.submit(os.nice, 0).result() - os.nice(0)]
"""


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(CODE, "[pools.default]\nmin = 1\nmax = 1")
    return shared_project


def test_a_task_that_one_run_left_behind_cannot_fail_another(node):
    node.client.submit("leave_a_task").result(TIMEOUT_S)
    assert node.client.submit("meet_that_task").result(TIMEOUT_S) == "unharmed"


def test_a_job_can_be_handed_to_a_process_pool(node):
    assert node.client.submit("in_processes").result(TIMEOUT_S) == [1, 2, 0]


def test_a_node_whose_standard_descriptors_are_closed(project):
    client = project.write(CODE).start(under=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh"])
    run = client.submit("says")
    assert (run.result(TIMEOUT_S), run.output()) == (None, "out\nerr\n")
    assert client.status().scheduler.restarts == 0
    project.stop()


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
        node.client.submit("script").result(TIMEOUT_S)


def test_an_option_given_as_an_argument_is_pointed_to_its_place():
    with pytest.raises(rota.Refused, match=r"options\(delay=\.\.\.\)"):
        rota.App().job(lambda: None, name="plain").submit(delay="1h")


def test_a_generator_is_no_job():
    def plain():
        yield

    async def asynchronous():
        yield

    for function in (plain, asynchronous):
        with pytest.raises(rota.Refused, match="has a `yield`"):
            rota.App().job(function)
