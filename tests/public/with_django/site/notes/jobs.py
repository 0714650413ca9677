import asyncio
import gc
import os

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections, transaction

from notes.models import Note
from rota.django import app

notes_at_start = []


@app.on_worker_start
def look_around():
    notes_at_start.append(Note._meta.label)


@app.job
def echo(value=None):
    return value


@app.job
def started_with():
    return notes_at_start


@app.job
def read(note_id: int):
    return Note.objects.get(id=note_id).text


@app.job
async def read_async(note_id: int):
    return (await Note.objects.aget(id=note_id)).text


@app.job
async def read_in_thread(note_id: int):
    return await asyncio.to_thread(read, note_id)


def query(alias="default", sql="select pg_backend_pid()"):
    with connections[alias].cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


async def query_async(alias="default", sql="select pg_backend_pid()"):
    try:
        return await sync_to_async(query)(alias, sql)
    except asyncio.CancelledError:
        print("the await is over")
        raise


async def query_in_thread(alias):
    return await asyncio.to_thread(query, alias)


app.job(name="collect")(lambda: gc.collect())
app.job(name="plain")(query)
app.job(name="async")(query_async)
app.job(name="to_thread")(query_in_thread)
app.job(name="asyncio.run")(lambda alias: asyncio.run(query_async(alias)))
app.job(name="async_to_sync")(lambda alias: async_to_sync(query_async)(alias))
if "SITE_POSTGRES" in os.environ:
    app.job(name="threaded", pool="shared")(query)
    app.job(name="slots", pool="shared")(query_async)


def ask_the_database(previous):
    return 3600 + query("unkept", "select 0")


if "SITE_POSTGRES" in os.environ:
    app.job(name="delayed", next_delay=ask_the_database, enabled=False)(lambda: None)


@app.job
def leave_a_transaction_open():
    transaction.atomic().__enter__()
    Note.objects.create(text="never committed")
