"""Sending a message to a run, and the tables of steps and children."""

from __future__ import annotations

import json
from collections.abc import Sequence

import click

from rota.cli import common
from rota_protocol.client import conversions
from rota_protocol.errors import Refused
from rota_protocol.messages.steps import Step, StepKind
from rota_protocol.values import times
from rota_protocol.values.text import counted, first_line

STEP_HEADINGS = ("STEP", "KIND", "STARTED", "TOOK", "RESULT")


@common.command()
@click.argument("words", metavar="ID NAME [JSON]", nargs=-1)
@click.option(
    "--unique", metavar="NAME", help="In place of ID: the unfinished runs submitted under this name."
)
def send(words: tuple[str, ...], unique: str | None, as_json: bool) -> None:
    """Send a message to a run, for rota.receive. With no JSON its value is null."""
    run_id, rest = (None, words) if unique is not None or not words else (words[0], words[1:])
    if len(rest) not in (1, 2) or isinstance(conversions.run_id(run_id), str):
        raise Refused(
            "give a run's id or --unique NAME, then the message's name, and perhaps its value as JSON"
        )
    try:
        value = json.loads(rest[1]) if len(rest) == 2 else None
    except (ValueError, RecursionError) as error:
        raise Refused(
            f"""the value must be JSON, in which text is quoted, as in '"paid"': {error}"""
        ) from None
    with common.as_action():
        ids = common.connect().send(rest[0], value, run_id=run_id, unique=unique)
    common.report(as_json, {"ids": ids}, f"sent {rest[0]} to run {', '.join(map(str, ids))}")


def step_rows(steps: Sequence[Step], run_has_ended: bool) -> list[tuple[object, ...]]:
    return [
        (
            f"{step.name} ({step.number})" if step.number > 1 else step.name,
            step.kind,
            common.show_time(step.started),
            step.ended and times.format_duration(max(0.0, (step.ended - step.started).total_seconds())),
            "unfinished" if run_has_ended and not step.ended else first_line(_outcome(step), 100),
        )
        for step in steps
    ]


def _outcome(step: Step) -> str:
    runs = counted(step.children, "run")
    if step.ended is None:
        until = f" until {common.show_time(step.until)}" if step.until else ""
        return f"waiting for {runs}" if step.children else f"waiting{until}"
    if step.kind is StepKind.SLEEP:
        return ""
    if step.kind is StepKind.RECEIVE:
        return "timed out" if step.message is None else f"{step.message}: {step.result!r}"
    if step.failed:
        return f"{len(step.failed):,} of {runs} did not succeed"
    if step.children and step.result is None:
        return f"{runs} succeeded"
    return repr(step.result[0] if step.kind is StepKind.CALL else step.result)
