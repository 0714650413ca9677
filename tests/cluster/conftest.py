import shutil
import subprocess

import pytest

from support.clusters import Nodes
from support.nodes import until
from support.postgres import AS_OWNER, PASSWORD, free_port, server_folder


@pytest.fixture
def nodes(projects, tmp_path, postgres):
    made = Nodes(projects, tmp_path, postgres)
    yield made
    made.close()


@pytest.fixture
def pgbouncer_port(nodes):
    program = shutil.which("pgbouncer", path="/usr/sbin:/usr/bin:/usr/local/bin")
    if not program:
        pytest.skip("PgBouncer is not installed")
    folder, port = server_folder(), free_port()
    (folder / "users").write_text(f'"rota" "{PASSWORD}"\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={nodes.postgres.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
        f"listen_port = {port}\nunix_socket_dir =\nauth_type = md5\nauth_file = users\nlogfile = log\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    with subprocess.Popen([program, "--quiet", "ini"], cwd=folder, **AS_OWNER) as process:
        until(lambda: (folder / "log").exists() and "process up" in (folder / "log").read_text())
        yield port
        process.kill()
    shutil.rmtree(folder)
