import pytest

from support.clusters import Nodes


@pytest.fixture
def nodes(projects, tmp_path, postgres):
    made = Nodes(projects, tmp_path, postgres)
    yield made
    made.close()
