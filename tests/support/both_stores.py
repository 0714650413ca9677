"""Fixtures that give the test kit's node on each store."""

import functools

import psycopg
import pytest


@pytest.fixture(scope="module")
def shared_database(cluster):
    return cluster.url(cluster.new_database())


@pytest.fixture(params=["sqlite", "postgres"])
def start(request, start):
    if request.param == "sqlite":
        return start
    url = request.getfixturevalue("shared_database")
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("drop schema if exists rota cascade")
    return functools.partial(start, database_url=url)
