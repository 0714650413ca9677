"""`connection=` with each kind of connection that applications hold, on a real node and in the test kit."""

import asyncio
import contextlib
import inspect
import traceback

import asyncpg
import psycopg
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import rota
from support import kit_node


@contextlib.asynccontextmanager
async def psycopg_connection(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection, connection.transaction, connection.transaction


@contextlib.asynccontextmanager
async def psycopg_async_connection(url):
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        yield connection, connection.transaction, connection.transaction


@contextlib.asynccontextmanager
async def asyncpg_pooled_connection(url):
    async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as connection:
        yield connection, connection.transaction, connection.transaction


def engine_of(make, driver, url):
    return make(url.replace("postgresql", f"postgresql+{driver}"), poolclass=sqlalchemy.NullPool)


@contextlib.asynccontextmanager
async def sqlalchemy_connection(url):
    with engine_of(sqlalchemy.create_engine, "psycopg", url).connect() as connection:
        yield connection, connection.begin, connection.begin_nested


@contextlib.asynccontextmanager
async def sqlalchemy_session(url):
    with Session(engine_of(sqlalchemy.create_engine, "psycopg", url)) as session:
        yield session, session.begin, session.begin_nested


@contextlib.asynccontextmanager
async def sqlalchemy_scoped_session(url):
    session = scoped_session(sessionmaker(engine_of(sqlalchemy.create_engine, "psycopg", url)))
    yield session, session.begin, session.begin_nested
    session.remove()


@contextlib.asynccontextmanager
async def sqlalchemy_async_connection(url):
    async with engine_of(create_async_engine, "psycopg", url).connect() as connection:
        yield connection, connection.begin, connection.begin_nested


@contextlib.asynccontextmanager
async def sqlalchemy_async_session(url):
    async with AsyncSession(engine_of(create_async_engine, "asyncpg", url)) as session:
        yield session, session.begin, session.begin_nested


KINDS = [
    psycopg_connection,
    psycopg_async_connection,
    asyncpg_pooled_connection,
    sqlalchemy_connection,
    sqlalchemy_session,
    sqlalchemy_scoped_session,
    sqlalchemy_async_connection,
    sqlalchemy_async_session,
]


@pytest.fixture(scope="module")
def store_url(shared_project, cluster):
    url = cluster.url(cluster.new_database())
    shared_project.serve(config=f'database = "{url}"\n[pools.default]\nmin = 1')
    return url


@pytest.fixture(params=["node", "kit"])
def client(request, store_url, shared_project, app):
    if request.param == "node":
        yield shared_project.client
    else:
        app.job(name="echo")(lambda value=None: value)
        with kit_node.Node(app) as node:
            yield node.client


class RollBack(Exception):
    pass


@contextlib.asynccontextmanager
async def within(begin, rolls_back=False):
    with contextlib.suppress(RollBack):
        async with contextlib.AsyncExitStack() as exits:
            transaction = begin()
            if hasattr(transaction, "__aenter__"):
                await exits.enter_async_context(transaction)
            else:
                exits.enter_context(transaction)
            yield
            if rolls_back:
                raise RollBack


@pytest.mark.parametrize("kind", KINDS)
def test_submits_commit_and_roll_back_with_their_transaction(kind, client, store_url):
    name = kind.__name__
    submitter = rota.AsyncClient.over(client.transport) if "async" in name else client
    twin = client.submit("echo", ["first"], unique=name, delay="1h")

    async def main():
        async with kind(store_url) as (connection, begin, savepoint):

            async def call(method, *args, **options):
                result = method(*args, connection=connection, **options)
                return await result if inspect.isawaitable(result) else result

            async with within(begin, rolls_back=True):
                dropped = await call(submitter.submit_many, "echo", [[1], [2]])
                await call(submitter.submit, "echo", ["dropped"], unique=name, replace=True)
            assert (twin.info().args, twin.info().state) == (["first"], "scheduled")
            async with within(begin):
                kept = await call(submitter.submit_many, "echo", [[b"\0"], {"value": "%s :a $1"}], key=name)
                with pytest.raises(rota.NotFound):
                    await call(submitter.submit, "nothing")
                async with within(savepoint, rolls_back=True):
                    dropped.append(await call(submitter.submit, "echo"))
                async with within(savepoint):
                    kept.append(await call(submitter.submit, "echo", ["last"], unique=name, replace=True))
            return [run.id for run in dropped], [run.id for run in kept]

    dropped, kept = asyncio.run(main())
    assert [client.run(one).result(30) for one in kept] == [b"\0", "%s :a $1", "last"]
    assert kept[-1] == twin.id
    for one in dropped:
        with pytest.raises(rota.NotFound):
            client.run(one).info()


def test_a_connection_of_the_wrong_kind_is_refused(store_url, shared_project):
    client = shared_project.client
    with pytest.raises(rota.Refused, match="not Engine"):
        client.submit("echo", connection=sqlalchemy.create_engine("sqlite://"))
    with pytest.raises(rota.Refused, match="needs submit_async"):
        client.submit("echo", connection=AsyncSession())
    with Session(sqlalchemy.create_engine("sqlite://")) as session:
        with pytest.raises(rota.Refused, match="PostgreSQL database of Rota's store, not to sqlite"):
            client.submit("echo", connection=session)
        with pytest.raises(rota.Refused, match="needs the blocking submit"):
            asyncio.run(rota.AsyncClient.over(client.transport).submit("echo", connection=session))


@pytest.mark.parametrize("kind", KINDS)
def test_no_log_or_error_of_the_library_shows_an_argument(kind, shared_project, store_url, caplog):
    caplog.set_level("INFO", "sqlalchemy.engine")
    client, card = shared_project.client, ["4111-1111"]
    submitter = rota.AsyncClient.over(client.transport) if "async" in kind.__name__ else client

    async def submit(url):
        async with kind(url) as (connection, begin, _), within(begin):
            read_only = "set transaction read only"
            done = connection.execute(
                sqlalchemy.text(read_only) if "sqlalchemy" in kind.__name__ else read_only
            )
            if inspect.isawaitable(done):
                await done
            result = submitter.submit("echo", card, connection=connection)
            return await result if inspect.isawaitable(result) else result

    with pytest.raises(Exception, match="read-only transaction") as raised:
        asyncio.run(submit(store_url))
    shown = traceback.TracebackException.from_exception(raised.value, capture_locals=True)
    theirs = [str(frame.locals) for frame in shown.stack if frame.filename != __file__]
    assert "4111-1111" not in f"{raised.value} {caplog.text} {theirs}"


def test_it_is_refused_where_the_clients_node_uses_sqlite(store_url, project):
    client = project.serve(config="[pools.default]\nmin = 0")
    with psycopg.connect(store_url, autocommit=True) as connection:
        with pytest.raises(rota.Refused, match=r"keeps its runs in .*rota\.db"):
            client.submit("echo", connection=connection)
        project.stop()
        project.env["ROTA_DATABASE"] = store_url
        assert project.start().submit("echo", [1], connection=connection).result(30) == 1
