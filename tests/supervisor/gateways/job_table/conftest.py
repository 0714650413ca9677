import pytest

from support.job_tables import Table


@pytest.fixture
def tables(postgres):
    made = []

    def make(schema=None):
        made.append(Table(postgres, schema))
        return made[-1]

    yield make
    for table in made:
        table.close()


@pytest.fixture
def table(tables):
    return tables()
