"""A migration that older code cannot work with waits until no older node is alive."""

from support.nodes import TIMEOUT_S
from support.releases import Release, first_release_source
from support.store_reports import dump

KEYED = """
@app.job(key="user:{user}")
def keyed(user):
    return user
"""


def test_a_postgres_migration_is_refused_while_an_older_node_is_alive(projects, database_url, tmp_path):
    # The lease is longer than any wait here, so the new node cannot pass by waiting for its end.
    config = f'database = "{database_url}"\nlease = "10m"\n[pools.default]\nmin = 1'
    old, new = projects("old").write(KEYED, config), projects("new").write(KEYED, config)
    old.program = [Release(tmp_path / "release", first_release_source(tmp_path / "source")).script]
    old.home.mkdir(mode=0o700)
    (old.home / "node").write_text("first-release-node\n")
    client = old.start()
    running, blocked = client.submit("held", ["a"], key="user:1"), client.submit("keyed", [1])
    timer = client.submit("keyed", [2], delay="1d")
    old.await_mark("start a")

    def contents():
        """A node's row changes each time that it renews its lease."""
        return dump(database_url, "--exclude-table-data=rota.nodes", "--exclude-table-data=rota.counts")

    before = contents()
    assert new.launch().wait(TIMEOUT_S) != 0
    assert "first-release-node" in new.log and "stop" in new.log
    assert contents() == before
    assert [node.name for node in client.status().nodes] == ["first-release-node"]

    old.open_gate("a")
    assert (running.result(TIMEOUT_S), running.info().attempts, blocked.result(TIMEOUT_S)) == ("a", 1, 1)
    assert client.submit("keyed", [3]).result(TIMEOUT_S) == 3
    runs = client.runs()
    old.stop()

    assert new.start().runs() == runs
    assert new.client.run(timer.id).reschedule().result(TIMEOUT_S) == 2
