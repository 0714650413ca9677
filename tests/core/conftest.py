import pytest

from core.rig import Rig


@pytest.fixture
def rig(tmp_path):
    """Starts a node on simulated time: `rig(job=options, ..., config=table)`."""
    made = []

    def make(config=None, **jobs):
        made.append(Rig(tmp_path / str(len(made)), jobs or {"job": {}}, config or {}))
        return made[-1]

    yield make
    for node in made:
        node.kill()
