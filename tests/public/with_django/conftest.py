import django
import pytest

from support.django_sites import DjangoSite
from support.postgres import Postgres, binaries

# The site has tests of its own. `django.tasks` came with Django 6, which .ci/compatibility installs.
collect_ignore = ["site", *(["test_tasks.py"] if django.VERSION < (6, 0) else [])]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A Django project with its node. Its PostgreSQL is its own, because a test restarts it."""
    if not binaries():
        pytest.skip("PostgreSQL is not installed (on Debian: apt install postgresql)")
    server = Postgres(fsync="off")
    made = DjangoSite(tmp_path_factory.mktemp("django"), server)
    try:
        made.manage("prepare")
        made.start()
        yield made
    finally:
        made.close()
        server.close()


@pytest.fixture
def bare_site(tmp_path):
    """The same project on SQLite, with no rota.toml and no node."""
    made = DjangoSite(tmp_path)
    (made.folder / "rota.toml").unlink()
    yield made
    made.close()
