import pytest

import rota
from notes.models import Note
from notes.tests import READERS
from rota.django import app


@pytest.mark.parametrize("job", READERS)
@pytest.mark.parametrize("database", ["db", "transactional_db"])
def test_a_job_sees_the_tests_rows(request, database, job):
    request.getfixturevalue(database)
    with rota.testing.Node(app):
        assert job.submit(Note.objects.create(text="mine").id).result() == "mine"
    assert Note.objects.count() == 1


def test_a_job_without_queries_needs_no_database():
    with rota.testing.Node(app) as node:
        assert node.client.submit("echo", [1]).result() == 1
