import pytest

from support import browsers
from support.sites import Site


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project, browsers.CODE, browsers.CONFIG)


@pytest.fixture(scope="module")
def browser():
    with browsers.chromium() as launched:
        yield launched


@pytest.fixture
def blank_page(browser, site):
    with browsers.watched_page(browser, site.url) as page:
        yield page


@pytest.fixture(scope="module")
def page(browser, site):
    """It is signed in, and shared, as a new one costs half a second."""
    with browsers.watched_page(browser, site.url, site.token) as page:
        yield page
