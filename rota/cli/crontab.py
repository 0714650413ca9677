"""The command that turns a crontab into TOML."""

from __future__ import annotations

import sys
from typing import BinaryIO

import click

from rota.cli import common
from rota_protocol.errors import Error, Refused
from rota_protocol.values.text import counted


@common.command("import-crontab")
@click.argument("file", type=click.File("rb"))
@click.option("--system", is_flag=True, help="It has a user column, as /etc/crontab has.")
def import_crontab(file: BinaryIO, system: bool, as_json: bool) -> None:
    """Print the TOML for a crontab. FILE may be -, for stdin.

    It runs nothing. A line that cannot be carried over is reported, and the exit code is then 1.
    """
    from rota_protocol.system.accounts import own_environment
    from rota_supervisor.config.crontab import importer

    owner = own_environment().get("USER", "root")
    try:
        toml, problems, warnings = importer.import_crontab(file.read(importer.MAX_BYTES + 1), system, owner)
    except Refused as error:
        raise Refused(f"{file.name}: {error}") from None
    if as_json:
        remarks = {"problems": problems, "warnings": warnings}
        common.print_json(
            {"toml": toml} | {kind: [one._asdict() for one in remarks[kind]] for kind in remarks}
        )
    else:
        sys.stdout.buffer.write(toml.encode())  # TOML is UTF-8 in any locale
        sys.stdout.flush()
    for remark in warnings:
        common.print_error(f"line {remark.line}: {remark.text}")
    for remark in problems:
        common.print_error(f"line {remark.line} is not carried over: {remark.text}")
    if problems:
        raise Error(f"{counted(len(problems), 'line')} could not be carried over")
