"""Many plain functions in one worker."""

import psutil
import pytest

from support.nodes import TIMEOUT_S, until

JOBS = """
import contextvars, io, logging, multiprocessing, queue, socket, threading
from time import sleep

log = logging.getLogger("jobs")
hooked = contextvars.ContextVar("hooked")

@app.around_run
def note_run():
    hooked.set(rota.current().id)
    yield

@app.job(kill_after=60)
def wait(name):
    print("printed", name)
    rota.current().progress(len(name), 100)
    mark(f"{name} {os.getpid()}")
    await_gate(name)
    log.warning("logged %s", name)
    return os.getpid(), rota.current().id, hooked.get()

def spin():
    while True:
        pass

def log_for_ever():
    while True:
        log.warning("again")

BLOCKERS = {
    "spin": spin,
    "sleep": lambda: sleep(300),
    "queue": lambda: queue.Queue().get(),
    "subprocess": lambda: subprocess.run("sleep 300; true", shell=True, stdout=subprocess.PIPE),
    "asyncio": lambda: asyncio.run(asyncio.sleep(300)),
    "result": lambda: echo.options(delay=300).submit().result(),
    "logging": log_for_ever,
}

@app.job(timeout=0.3, kill_after=20)
def blocked(how):
    try:
        BLOCKERS[how]()
    except rota.Interrupted:
        began = time.monotonic()
        sleep(0.02)
        print("slept in full:", time.monotonic() - began >= 0.02)
        raise

@app.job(timeout=0.003, kill_after=20)
def racing(seconds):
    ends_at = time.monotonic() + seconds
    while time.monotonic() < ends_at:
        os.getcwd()

@app.job(kill_after=1.5)
def reading():
    ours, theirs = socket.socketpair()
    ours.sendall(b"x")
    mark("reading")
    theirs.recv(2, socket.MSG_WAITALL)

@app.job(kill_after=60)
def spawn():
    mark(f"spawn {detached_process()}")
    await_gate("never")

@app.job
def living(pids):
    return [pid for pid in pids if lives(pid)]

@app.job
def orphan():
    return int(subprocess.check_output("sleep 0.05 >/dev/null & echo $!", shell=True))

@app.job
def meddle():
    os.environ["MEDDLED"] = "yes"
    os.chdir("/")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.chdir(os.path.dirname(__file__))
    sys.stdout = io.StringIO()

@app.job
def look():
    print("seen")
    return os.environ.get("MEDDLED"), list(signal.pthread_sigmask(signal.SIG_BLOCK, []))

@app.job
def forks():
    if (child := os.fork()) == 0:
        print("from the child")
        sys.exit(3)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(time.sleep, [0.001])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

@app.job
def starts_a_thread():
    thread = threading.Thread(target=contextvars.copy_context().run, args=[lambda: print(rota.current().id)])
    thread.start()
    thread.join()

@app.job
def parent(number):
    return echo.submit(number).result()

@app.job
def nap(seconds):
    crowd.append(None)
    size = len(crowd)
    time.sleep(seconds)
    crowd.pop()
    return size

crowd = []

@app.job(rerun_lost=0)
def once():
    return threading.current_thread() is threading.main_thread(), len(crowd)

@app.job
async def nap_async():
    await asyncio.sleep(0.01)
    return len(crowd)

@app.job(rerun_lost=1)
def mixed(name):
    mark(f"mixed {name}")
    if name == "crashing":
        await_gate("crashing")
        os._exit(1)
    # Long enough to be killed again, if the crashing run were put in the same worker.
    time.sleep(300 if rota.current().attempt == 1 else 0.2)
"""
THREADS = 12


@pytest.fixture(scope="module")
def node(shared_project):
    shared_project.serve(JOBS, f"[pools.default]\nmin = 1\nmax = 1\nthreads = {THREADS}\nslots = 20")
    return shared_project


@pytest.fixture
def bystander(node, request):
    """Keeps the worker from being idle, and checks that the test cost that run nothing."""
    name = f"beside-{request.node.name}"
    run = node.client.submit("wait", [name])
    (worker,) = node.await_pids(name)
    yield
    node.open_gate(name)
    assert run.result(TIMEOUT_S)[0] == worker


def test_runs_share_a_worker_and_keep_their_own_output_context_and_progress(node):
    names = [f"many-{'x' * number}." for number in range(THREADS)]
    runs = node.client.submit_many("wait", [[name] for name in names])
    (worker,) = {node.await_pids(name)[0] for name in names}
    assert [tuple(run.info().progress) for run in runs] == [(len(name), 100) for name in names]
    assert len(node.client.status().workers[0].runs) == THREADS
    for name in names:
        node.open_gate(name)
    for name, run in zip(names, runs, strict=True):
        assert run.result(TIMEOUT_S) == [worker, run.id, run.id]
        printed, logged = run.output().splitlines()
        assert printed == f"printed {name}"
        assert logged.endswith(f"logged {name}")


@pytest.mark.parametrize(
    "ways",
    [["spin", "sleep", "queue", "subprocess", "asyncio", "result"], ["logging"] * 8],
    ids=["waits", "log"],
)
def test_a_timeout_raises_in_its_own_thread_only(node, bystander, ways):
    for run in node.client.submit_many("blocked", [[how] for how in ways]):
        assert "timed out" in run.wait(TIMEOUT_S).error
        assert "slept in full: True" in run.output()


def test_an_interrupt_that_races_the_end_of_its_run_hits_nothing_else(node, bystander):
    racing, others = [], []
    for number in range(100):
        racing.append(node.client.submit("racing", [0.002 + number % 20 * 0.0005]))
        others.append(node.client.submit("echo", [number]))
    assert [run.result(TIMEOUT_S) for run in others] == list(range(100))
    errors = [error for run in racing if (error := run.wait(TIMEOUT_S).error)]
    assert all("timed out" in error for error in errors)


def test_a_thread_that_cannot_be_interrupted_costs_the_worker_and_other_runs_rerun_uncharged(node):
    other_run = node.client.submit("wait", ["beside-reading"])
    (worker,) = node.await_pids("beside-reading")
    culprit = node.client.submit("reading")
    node.await_mark("reading")
    node.client.submit("echo").result(TIMEOUT_S)
    culprit.cancel()
    assert culprit.wait(TIMEOUT_S).state == "cancelled"
    node.open_gate("beside-reading")
    assert other_run.result(TIMEOUT_S)[0] != worker
    assert other_run.info().attempts == 1
    assert f"killed to stop run {culprit.id} of reading" in other_run.attempts()[0].error
    assert ", in reading" in culprit.output()


def test_a_stopped_runs_key_is_held_until_its_children_are_gone(node):
    run = node.client.submit("spawn", key="k")
    after = node.client.submit("living", [node.await_pids("spawn")], key="k")
    run.cancel()
    assert after.result(TIMEOUT_S) == []
    assert run.info().state == "cancelled"


def test_a_worker_that_is_never_idle_undoes_a_runs_changes_and_reaps_its_orphans(node):
    first = node.client.submit("wait", ["before-meddling"])
    node.await_mark("before-meddling")
    orphan = node.client.submit("orphan").result(TIMEOUT_S)
    node.client.submit("meddle").result(TIMEOUT_S)
    until(lambda: psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE)
    second = node.client.submit("wait", ["after-meddling"])
    node.await_mark("after-meddling")
    node.open_gate("before-meddling")
    first.result(TIMEOUT_S)
    look = node.client.submit("look")
    assert look.result(TIMEOUT_S) == [None, []]
    assert look.output() == "seen\n"
    until(lambda: not psutil.pid_exists(orphan))
    node.open_gate("after-meddling")
    second.result(TIMEOUT_S)


def test_a_job_may_fork_and_may_pass_its_context_to_a_thread(node, bystander):
    assert node.client.submit("forks").result(TIMEOUT_S) == 3
    run = node.client.submit("starts_a_thread")
    run.result(TIMEOUT_S)
    assert run.output() == f"{run.id}\n"


def test_async_and_at_most_once_runs_never_execute_beside_threads(node):
    naps = node.client.submit_many("nap", [[0.05]] * 3)
    once, in_slot = node.client.submit("once"), node.client.submit("nap_async")
    assert once.result(TIMEOUT_S) == [True, 0]
    assert in_slot.result(TIMEOUT_S) == 0
    assert [run.wait(TIMEOUT_S).state for run in naps] == ["succeeded"] * 3


def test_a_batch_of_short_runs_never_uses_more_threads_than_the_pool_has(node):
    runs = node.client.submit_many("nap", [[0.002]] * 300)
    assert 1 < max(run.result(TIMEOUT_S) for run in runs) <= THREADS


def test_threads_that_all_wait_for_other_runs_get_an_extra_worker(node):
    runs = node.client.submit_many("parent", [[number] for number in range(THREADS + 2)])
    assert [run.result(TIMEOUT_S) for run in runs] == list(range(THREADS + 2))


def test_a_run_that_kills_its_worker_does_not_use_up_the_reruns_of_others(node):
    harmless, crashing = node.client.submit_many("mixed", [["harmless"], ["crashing"]])
    until(lambda: {"mixed harmless", "mixed crashing"} <= set(node.marks))
    node.open_gate("crashing")
    assert crashing.wait(TIMEOUT_S).state == "failed"
    assert harmless.wait(TIMEOUT_S).state == "succeeded"


LEAN_APP = """
import os, sys, time
import rota

app = rota.App()

@app.job
def hold(name):
    open(f"began-{name}", "w").close()
    while not os.path.exists(f"gate-{name}") and not rota.current().stopping:
        time.sleep(0.005)
    return os.getpid(), "asyncio" in sys.modules
"""


def test_recycling_a_reload_and_a_drain_let_threads_finish_and_asyncio_is_never_imported(project):
    project.write(config="[pools.default]\nmin = 1\nmax = 2\nthreads = 3\nmax_runs = 1")
    (project.folder / "jobs.py").write_text(LEAN_APP)
    project.start()

    def hold(name):
        run = project.client.submit("hold", [name])
        until((project.folder / f"began-{name}").exists)
        return run

    first, second = hold("first"), hold("second")
    project.open_gate("first")
    worker, has_asyncio = first.result(TIMEOUT_S)
    assert not has_asyncio
    third = hold("third")
    project.rota("reload")
    project.open_gate("second")
    assert second.result(TIMEOUT_S) == [worker, False]
    project.stop()
    project.start()
    assert third.result(TIMEOUT_S)[0] != worker
    assert third.info().attempts == 1


def test_an_app_that_gevent_has_patched_is_refused(project):
    pytest.importorskip("gevent")
    app = project.write(config="[pools.default]\nmin = 1\nthreads = 2").folder / "jobs.py"
    app.write_text(f"from gevent import monkey; monkey.patch_all()\n{app.read_text()}")
    assert project.launch().wait(TIMEOUT_S) != 0
    assert "cannot run in a pool with `threads`" in project.log
