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
def shared_page(browser, site):
    """It is signed in, and shared, as a new one costs half a second."""
    with browsers.watched_page(browser, site.url, site.token) as page:
        yield page


@pytest.fixture
def page(shared_page):
    """Each test gets it blank, so that none can come to depend on the one before."""
    size = shared_page.viewport_size
    yield shared_page
    shared_page.unroute_all()
    shared_page.goto("about:blank")
    shared_page.set_viewport_size(size)
    shared_page.emulate_media(color_scheme="light")
    shared_page.mouse.move(0, 0)
