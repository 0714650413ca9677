import pytest

from support.nginx import running_nginx
from support.sites import Site


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project)


@pytest.fixture(scope="module")
def nginx(site, tmp_path_factory):
    """The address of a proxy that has the site under each of `support.nginx.LOCATIONS`."""
    with running_nginx(tmp_path_factory.mktemp("nginx"), site.url) as url:
        yield url
