import contextlib
import os

import pytest
from hypothesis import settings

import rota
from support import kit_node
from support.nodes import Project
from support.postgres import Postgres, binaries
from support.simulated_node import SimulatedNode

settings.register_profile("rota", derandomize=True, deadline=None, database=None)
settings.load_profile("rota")

for variable in ("ROTA_HOME", "ROTA_SOCKET", "ROTA_DATABASE", "ROTA_TOKEN", "ROTA_URL"):
    os.environ.pop(variable, None)


@pytest.fixture
def projects(tmp_path):
    """Makes projects by folder name, and ends their processes afterwards."""
    made = []

    def make(name):
        made.append(Project(tmp_path / name))
        return made[-1]

    yield make
    for project in made:
        project.close()


@pytest.fixture
def project(projects):
    return projects("project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For a module whose tests can share one node."""
    project = Project(tmp_path_factory.mktemp("shared"))
    yield project
    project.close()


@pytest.fixture
def simulated(tmp_path):
    """Starts a node on simulated time: `simulated(job=options, ..., config=table)`."""
    made = []

    def make(config=None, **jobs):
        made.append(SimulatedNode(tmp_path / str(len(made)), jobs or {"job": {}}, config or {}))
        return made[-1]

    yield make
    for node in made:
        node.kill()


@pytest.fixture
def app():
    return rota.App()


@pytest.fixture
def start(app):
    """Starts the test kit's node on a fake clock, once the test has declared its jobs."""
    with contextlib.ExitStack() as exits:
        yield lambda **options: exits.enter_context(kit_node.Node(app, **options))


@pytest.fixture(scope="session")
def cluster():
    if not binaries():
        pytest.skip("PostgreSQL is not installed (on Debian: apt install postgresql)")
    # No test cuts the machine's power, and a shutdown would sync every database that the tests have made.
    server = Postgres(fsync="off")
    yield server
    server.close()


@pytest.fixture
def postgres(cluster):
    """The server, which a test may stop and start. Each test process has its own."""
    yield cluster
    cluster.start()


@pytest.fixture
def database_url(postgres):
    return postgres.url(postgres.new_database())


def pytest_sessionfinish(session):
    """In CI everything is installed, so a skipped test is one that was silently lost."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA test was skipped, which CI does not allow.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
