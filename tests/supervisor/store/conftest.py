import pytest

from support.stores import Driver, open_postgres, open_sqlite


@pytest.fixture(params=["sqlite", "postgres"])
def opener(request, tmp_path):
    if request.param == "sqlite":
        return lambda: open_sqlite(tmp_path)
    url = request.getfixturevalue("database_url")
    return lambda: open_postgres(url)


@pytest.fixture
def db(opener):
    driver = Driver(opener())
    yield driver
    driver.check_counts()
    driver.store.close()
