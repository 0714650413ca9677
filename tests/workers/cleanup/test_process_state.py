"""What a run does to its process is undone before the next run, or the worker is replaced."""

import signal

import psutil
import pytest

from rota_protocol.system import signals
from support.nodes import TIMEOUT_S, until

CODE = """
import contextvars, io, resource, threading

customer = contextvars.ContextVar("customer", default=None)
libc = ctypes.CDLL(None)

def await_idle_threads():
    "ZeroMQ's thread aborts the process if its descriptors are closed before it has gone back to sleep."
    others = [task for task in Path("/proc/self/task").iterdir() if task.name != str(os.getpid())]
    while any((task / "stat").read_text().rpartition(") ")[2][0] != "S" for task in others):
        time.sleep(0.001)

def look():
    os.umask(umask := os.umask(0))
    signal.set_wakeup_fd(wakeup_fd := signal.set_wakeup_fd(-1))
    return {
        "folder": os.getcwd(),
        "umask": umask,
        "timers": [signal.getitimer(which) for which in range(3)],
        "handlers": [repr(signal.getsignal(number)).split(" at ")[0] for number in range(1, 32)],
        "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
        "wakeup": wakeup_fd,
        "stdin": [os.fstat(0).st_rdev, sys.stdin.read()],
        "environment": [os.environ.get("ADDED"), os.environ.get("ROTA_HOME"), time.tzname],
        "context": customer.get(),
        "identity": [os.geteuid(), os.getpriority(os.PRIO_PROCESS, 0), resource.getrlimit(resource.RLIMIT_NOFILE)],
    }

def look_closely():
    status = Path("/proc/self/status").read_text().splitlines()
    return {
        "native": [line for line in status if line.startswith(("SigIgn", "SigCgt", "Cpus_allowed:", "Gid"))],
        "limits": Path("/proc/self/limits").read_text(),
        "others": [os.get_blocking(1), sys.getrecursionlimit(), sys.stdout.encoding, os.sched_getscheduler(0)],
        "loop is closed": asyncio.get_event_loop_policy().get_event_loop().is_closed() if HAS_DEFAULT_LOOP else False,
    }

HAS_DEFAULT_LOOP = sys.version_info < (3, 14)

@app.job
def act(statement="", closely=False):
    seen = look() | (look_closely() if closely else {})
    print("out")
    print("err", file=sys.stderr)
    exec(statement)
    return seen

@app.job
async def act_async(statement=""):
    exec(statement)
    await asyncio.sleep(0)
    return await asyncio.to_thread(int, "7")

@app.job
async def keep_loop():
    app.loop = asyncio.get_running_loop()

@app.job(pool="io")
async def act_beside(statement):
    exec(statement)
    return "done"

@app.job(rerun_lost=0)
def once(statement):
    exec(statement)

@app.job
def leak():
    return len([os.open(os.devnull, os.O_RDONLY) for _ in range(20)])

@app.job
def large(index):
    journal = Path(".rota/work", rota.current().token.split("/")[0] + ".journal")
    return bytes(1_000_000) if index else None, journal.stat().st_size

@app.job
def limits_files_in_c(size):
    if size:
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        assert libc.setrlimit(resource.RLIMIT_FSIZE, (ctypes.c_long * 2)(1000, hard)) == 0
    return bytes(size), rota.current().attempt

@app.job
def imports_lazily():
    import sets_a_variable
    return os.environ.get("SET_BY_IMPORT")

@app.job(pool="io")
async def other_run(name):
    mark(f"{name} {os.getpid()}")
    await await_gate_async(name)
    return rota.current().attempt

@app.job
def reads_in_c(name):
    os.mkfifo(name)
    fd = os.open(name, os.O_RDWR)
    mark(f"{name} {os.getpid()}")
    return libc.read(fd, ctypes.create_string_buffer(1), 1)
"""

CONFIG = """
[pools.default]
min = 1
max = 1

[pools.io]
min = 1
max = 1
slots = 4

[jobs.exits]
command = "echo $ADDED; exit 3"

[jobs.dispositions]
command = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
"""

UNDONE_WITHIN_A_BATCH = [
    "os.chdir('/')",
    "os.umask(0o777)",
    "libc.chdir(b'/'); libc.umask(0o777)",
    "[libc.dup2(os.open('jobs.py', os.O_RDONLY), fd) for fd in range(3)]",
    "os.environ = {}",
    "signal.alarm(100)",
    "signal.setitimer(signal.ITIMER_PROF, 100, 100)",
    "signal.signal(signal.SIGTERM, signal.SIG_DFL)",
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "signal.signal(signal.SIGPIPE, signal.SIG_DFL); signal.signal(signal.SIGURG, print)",
    "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); signal.raise_signal(signal.SIGUSR1)",
    "os.set_blocking(fd := os.pipe()[1], False); signal.set_wakeup_fd(fd)",
    "sys.stdout = io.StringIO(); sys.stderr = None",
    "sys.stdout = io.TextIOWrapper(sys.stdout.buffer, line_buffering=True)",
    "os.dup2(os.open(os.devnull, os.O_WRONLY), 1); os.close(2)",
    "os.dup2(os.open('jobs.py', os.O_RDONLY), 0)",
    "sys.stdin.close(); sys.stdin = io.StringIO('typed')",
    "os.environ.update(ADDED='x', TZ='Asia/Tokyo'); del os.environ['ROTA_HOME']; time.tzset()",
    "os.environb[b'ADDED'] = b'x'; os.environ = {}",
    "customer.set('acme')",
    "resource.setrlimit(resource.RLIMIT_NOFILE, (100, 512))",
]
UNDONE_OR_REPLACED = [
    "libc.signal(signal.SIGCHLD, ctypes.c_void_p(1)); libc.signal(signal.SIGTERM, None)",
    "signal.signal(signal.SIGRTMIN, signal.SIG_DFL)",
    "resource.setrlimit(resource.RLIMIT_NOFILE, (5, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))",
    "resource.setrlimit(resource.RLIMIT_CPU, (1000, 1000))",
    "os.nice(5)",
    "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); os.set_blocking(1, False)",
    "os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))",
    "os.getuid() or (os.setgid(65534), os.setuid(65534))",
    "sys.setrecursionlimit(100)",
    "sys.stdout.close()",
    "sys.stderr.detach()",
    "sys.stdout.reconfigure(encoding='ascii')",
    "asyncio.run(asyncio.sleep(0))",
    "asyncio.set_event_loop(loop := asyncio.new_event_loop()); loop.close()",
]


@pytest.fixture(scope="module")
def node(shared_project):
    (shared_project.folder / "sets_a_variable.py").write_text(
        "import os; os.environ['SET_BY_IMPORT'] = 'kept'"
    )
    shared_project.write(CODE, CONFIG).start(under=["sh", "-c", 'ulimit -n 512; exec "$@"', "sh"])
    return shared_project


def call(node, job, *args):
    return node.client.submit(job, args).result(TIMEOUT_S)


def in_one_batch(node, job, calls):
    """A batch is as long as the job's streak of short runs."""
    runs = node.client.submit_many(job, [calls[0]] * 150 + calls)
    return [(run.result(TIMEOUT_S), run.output()) for run in runs[150:]]


def test_common_changes_are_undone_within_a_batch(node):
    worker, before = call(node, "pid"), call(node, "act")
    statements = ["", *UNDONE_WITHIN_A_BATCH, ""]
    found = in_one_batch(node, "act", [[statement] for statement in statements])
    for cause, seen in zip(statements, found[1:], strict=False):
        assert seen == (before, "out\nerr\n"), cause
    assert (before["folder"], call(node, "pid")) == (str(node.folder), worker)


@pytest.mark.parametrize("statement", UNDONE_OR_REPLACED)
def test_the_next_run_finds_a_worker_as_it_was(node, statement):
    before = call(node, "act", statement, True)
    run = node.client.submit("act", ["", True])
    assert (run.result(TIMEOUT_S), run.output(), run.info().attempts) == (before, "out\nerr\n", 1)


@pytest.mark.parametrize(
    ("job", "statement"),
    [
        ("act", "app.loop.close()"),
        ("act", "app.loop.run_until_complete(app.loop.shutdown_default_executor())"),
        ("act_async", "asyncio.get_running_loop().stop()"),
        ("act_beside", "asyncio.get_running_loop().stop()"),
        ("act_beside", "[task.cancel() for task in asyncio.all_tasks() - {asyncio.current_task()}]"),
    ],
)
def test_the_event_loop_works_whatever_was_done_to_it(node, job, statement):
    call(node, "keep_loop")
    run = node.client.submit(job, [statement])
    assert (run.wait(TIMEOUT_S).state, run.info().attempts) == ("succeeded", 1)
    assert call(node, "act_async") == 7


@pytest.mark.parametrize(
    ("job", "statement"),
    [
        ("act", "os.closerange(3, 1024)"),
        ("act", "os.closerange(3, 1024); app.files = [open('mine', 'a') for _ in range(40)]"),
        ("act", "app.file = open('mine', 'a'); [os.dup2(app.file.fileno(), n) for n in range(3, 100)]"),
        ("act_beside", "os.closerange(3, 1024)"),
    ],
)
def test_losing_its_descriptors_costs_only_that_worker(node, job, statement):
    scheduler = node.client.status().scheduler.pid
    run = node.client.submit(job, [f"await_idle_threads(); {statement}; print('after')"])
    assert (run.wait(TIMEOUT_S).state, run.info().attempts) == ("succeeded", 1)
    assert run.output().endswith("after\n")
    assert (call(node, "echo", 1), node.client.status().scheduler.pid) == (1, scheduler)
    assert not any(path.read_bytes() for path in node.folder.glob("mine"))


@pytest.mark.parametrize("harm", ["os.close(LINK)", "os.dup2(1, LINK)"])
def test_a_job_that_loses_the_link_is_not_taken_for_the_supervisors_death(node, harm):
    name = f"beside-{len(harm)}"
    beside = node.client.submit("other_run", [name])
    node.await_mark(name)
    worker = call(node, "pid")
    link = "int(Path('/proc/self/cmdline').read_text().split('\\0')[-2])"
    call(node, "once", harm.replace("LINK", link))
    assert call(node, "pid") != worker
    node.open_gate(name)
    assert beside.result(TIMEOUT_S) == 1


def test_a_run_beside_others_is_undone_when_it_ends(node):
    beside = node.client.submit("other_run", ["undone"])
    node.await_mark("undone")
    call(
        node,
        "act_beside",
        "os.environ['ADDED'] = 'x'; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.chdir('/')",
    )
    call(
        node,
        "act_beside",
        "assert ('ADDED' in os.environ, subprocess.call('exit 3', shell=True)) == (False, 3)",
    )
    node.open_gate("undone")
    assert beside.result(TIMEOUT_S) == 1


def test_leaked_descriptors_fail_no_run(node):
    runs = node.client.submit_many("leak", [[]] * 30)
    assert {(run.result(TIMEOUT_S), run.info().attempts) for run in runs} == {(20, 1)}


def test_what_a_module_sets_as_it_is_imported_stays(node):
    assert [call(node, "imports_lazily") for _ in range(2)] == ["kept", "kept"]


def test_a_program_is_unaffected_by_the_runs_before_it(node):
    call(node, "act", "signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.environ['ADDED'] = 'x'")
    run = node.client.submit("exits")
    assert "status 3" in run.wait(TIMEOUT_S).error
    assert run.output() == "\n"


def test_a_program_is_unaffected_by_the_apps_own_signals(project):
    code = """
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    os.environ["ADDED"] = "at import"
    """
    client = project.serve(code, CONFIG)
    exits, dispositions = client.submit("exits"), client.submit("dispositions")
    assert ("status 3" in exits.wait(TIMEOUT_S).error, exits.output()) == (True, "at import\n")
    dispositions.result(TIMEOUT_S)
    # Signals 32 and 33 are the C library's own, and it sets them as it likes.
    assert [int(word, 16) & ~(3 << 31) for word in dispositions.output().split()[1::2]] == [0, 0]


def test_stray_signals_disturb_no_job(node):
    run = node.client.submit("reads_in_c", ["fifo"])
    (worker,) = node.await_pids("fifo")
    until(lambda: psutil.Process(worker).status() == psutil.STATUS_SLEEPING, "the job to block")
    for number in signals.IGNORED:
        node.kill(worker, number)
    (node.folder / "fifo").write_text("x")
    assert (run.result(TIMEOUT_S), call(node, "pid")) == (1, worker)


def test_sigquit_is_for_the_node(node):
    run = node.client.submit("other_run", ["sigquit"])
    node.kill(node.await_pids("sigquit")[0], signal.SIGQUIT)
    node.open_gate("sigquit")
    assert run.result(TIMEOUT_S) == 1


def test_a_jobs_own_alarm_with_no_handler_ends_it(node):
    run = node.client.submit("once", ["signal.setitimer(signal.ITIMER_REAL, 0.01); await_gate('never')"])
    assert "SIGALRM" in run.wait(TIMEOUT_S).error


@pytest.mark.parametrize("job", ["act_async", "act_beside", "once"])
def test_a_forked_child_does_not_carry_on_as_the_worker(node, job):
    statement = "(child := os.fork()) or sys.exit(5); assert os.waitpid(child, 0)[1] == 5 << 8"
    info = node.client.submit(job, [statement]).wait(TIMEOUT_S)
    assert (info.state, info.attempts) == ("succeeded", 1)


def test_a_forked_child_reports_no_progress(node):
    statement = """
rota.current().progress(1)
os.waitpid(os.fork() or (rota.current().progress(2), os._exit(0)), 0)
mark("forked")
await_gate("forked")
"""
    run = node.client.submit("once", [statement])
    node.await_mark("forked")
    assert until(lambda: run.info().progress) == (1, None)
    node.open_gate("forked")


def test_large_results_end_a_batch_early(node):
    found = in_one_batch(node, "large", [[index] for index in range(40)])
    assert max(journal_bytes for (_, journal_bytes), _ in found) < 12_000_000


def test_an_outcome_that_cannot_be_written_at_first_is_kept_and_the_batch_goes_on(node):
    sizes = [0, 200_000, 0, 0]
    found = in_one_batch(node, "limits_files_in_c", [[size] for size in sizes])
    assert [(len(data), attempt) for (data, attempt), _ in found] == [(size, 1) for size in sizes]


def test_a_thread_of_the_users_may_die(node):
    worker = call(node, "pid")
    call(node, "once", "(thread := threading.Thread(target=lambda: 1 / 0)).start(); thread.join()")
    assert call(node, "pid") == worker


def test_the_death_of_the_workers_own_thread_ends_it(node):
    statement = "os.fstat = None; print('wakes the thread'); time.sleep(60)"
    assert "status 70" in node.client.submit("once", [statement]).wait(TIMEOUT_S).error
