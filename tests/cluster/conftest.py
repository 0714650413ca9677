import pytest

from clusters import Nodes


@pytest.fixture
def nodes(projects, tmp_path, postgres):
    made = Nodes(projects, tmp_path, postgres)
    yield made
    made.close()
