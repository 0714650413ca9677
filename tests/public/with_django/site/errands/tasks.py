"""For Django 6."""

import os
import signal
import time

from django.db import transaction
from django.tasks import task
from notes.models import Note

import rota


class Declined(Exception):
    pass


@task
def add(a: int, b: int = 1):
    return a + b


@task(queue_name="mail", priority=5)
def identity(value: tuple):
    return type(value).__name__, value


@task
async def read(note_id):
    return (await Note.objects.aget(id=note_id)).text


@task
@transaction.atomic
def decorated(text):
    return Note.objects.create(text=text).text


@task(backend="inline")
def visitor():
    return rota.current().job


@task
def fail(message="no"):
    raise Declined(message)


@task
async def fail_async():
    raise Declined


@task
def unsupported_result():
    return {1}


@task(takes_context=True)
def flaky(context, fails_times):
    if context.attempt <= fails_times:
        raise KeyError(context.attempt)
    result = context.task_result
    return [context.attempt, result.id, result.status, len(result.errors)]


@task(takes_context=True)
def later(context):
    if context.attempt == 1:
        raise rota.Retry("1h")


@task(takes_context=True)
def hang_then_die(context):
    if context.attempt == 1:
        time.sleep(100)
    if context.attempt == 2:
        os.kill(os.getpid(), signal.SIGKILL)
