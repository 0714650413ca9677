import pytest

from web.sites import Site


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project)
