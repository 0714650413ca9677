"""A backup is one file: a copy of the store, which also carries the job table's claims until it is restored."""

from __future__ import annotations

import contextlib
import logging
import os
import sqlite3
from pathlib import Path

from rota_protocol.errors import Refused
from rota_protocol.messages.job_table import RECEIPTS_TABLE
from rota_protocol.system.home import Home
from rota_supervisor.store.sqlite.file.opening import is_restored, open_read_only, publish

log = logging.getLogger("rota.supervisor")

_CARRIED = "job_table_receipts"


def back_up(home: Home, target: Path) -> None:
    """Copies a store, live or not, as it stood at one moment."""
    store = home.store
    if not store.exists():
        raise Refused(f"there is no store at {store}")
    if target.is_dir() or (target.resolve().parent == store.parent and target.name.startswith(store.name)):
        raise Refused(f"{target} is a folder, or the store itself; name a new file")
    if store.stat().st_size == 0:
        raise Refused(f"the store {store} is damaged: the file is empty")
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch(mode=0o600)
        with (
            contextlib.closing(open_read_only(store)) as source,
            contextlib.closing(sqlite3.connect(draft)) as copy,
        ):
            claims = _row_claims(home)
            source.backup(copy)  # in one step: a stepped backup starts over at each write
            copy.execute("pragma journal_mode = delete")
            # Read on both sides of the copy, so that no run which it holds as running lacks its claim.
            claims |= _row_claims(home)
            with copy:
                copy.execute(
                    f"create table if not exists {_CARRIED}(token text primary key, receipt blob not null)"
                )
                copy.executemany(f"replace into {_CARRIED} values (?, ?)", claims.items())
            if (finding := copy.execute("pragma quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(finding)
        publish(draft, target)
    except (sqlite3.OperationalError, OSError) as error:
        raise Refused(f"cannot back up to {target}: {getattr(error, 'strerror', error)}") from None
    except sqlite3.DatabaseError as error:
        raise Refused(f"the store {store} is damaged: {error}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def unpack(home: Home) -> None:
    """For a node that is starting. Adds the claims that a restored backup carries to those that the home has."""
    if not (home.store.is_file() and is_restored(home.store)):
        return
    log.warning("%s is a restored backup; what happened after it was made is forgotten", home.store)
    with contextlib.closing(sqlite3.connect(home.store)) as store:
        try:
            claims = store.execute(f"select token, receipt from {_CARRIED}").fetchall()
        except sqlite3.Error:  # it carries none, or it is damaged, which the scheduler will say
            return
        try:
            if claims:
                with contextlib.closing(sqlite3.connect(home.job_table_receipts)) as receipts, receipts:
                    receipts.execute(RECEIPTS_TABLE)
                    receipts.executemany(
                        "insert or ignore into receipts(token, receipt) values (?, ?)", claims
                    )
            store.execute(f"drop table {_CARRIED}")
        except sqlite3.Error as error:
            raise Refused(f"cannot restore {home.job_table_receipts} from the backup: {error}") from None


def _row_claims(home: Home) -> dict[str, bytes]:
    if not home.job_table_receipts.exists():
        return {}
    with contextlib.closing(open_read_only(home.job_table_receipts)) as db:
        has_table = db.execute("select 1 from sqlite_master where name = 'receipts'").fetchone()
        return dict(db.execute("select token, receipt from receipts")) if has_table else {}
