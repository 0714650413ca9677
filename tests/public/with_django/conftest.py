import django
import pytest

from support.django_sites import DjangoSite
from support.postgres import Postgres, binaries

# The site's own tests run in processes of their own.
collect_ignore = ["site"]
# .ci/compatibility runs these on Django 6. The first needs it, and the others are too slow to run on both.
if django.VERSION < (6, 0):
    collect_ignore += ["test_tasks.py", "test_layouts.py", "test_other_machines.py"]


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
