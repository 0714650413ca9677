"""The application's table: every statement that reads or writes it, and what its rows mean."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import psycopg
from psycopg import sql

from rota_protocol.errors import Refused
from rota_protocol.messages.job_table import Row
from rota_supervisor.config.settings import JobTable
from rota_supervisor.gateways.job_table.sql import names
from rota_supervisor.gateways.job_table.sql.session import Connection

_INTEGERS = ("id", "schedule_time", "start_time", "end_time", "user_id")
_TEXTS = ("name", "status", "error_message")
# From 1973 to 5138. The span is a factor of 1000, so no number is in it in two units.
_EARLIEST_S = 10**8
_LATEST_S = 10**11
_LONGEST_PLAIN_NAME = 200

# A row's flag is an advisory lock on its id xor this, which keeps it clear of the numbers that an application locks.
_FLAG = 0x526F << 48

_FRAGMENTS = {
    "flag": str(_FLAG),
    "flagged": f"""select (classid::bigint << 32 | objid::bigint) # {_FLAG} from pg_locks
                   where locktype = 'advisory' and objsubid = 1 and mode = 'ShareLock'
                     and database = (select oid from pg_database where datname = current_database())""",
    "same_key": """(user_id = %(userid)s or %(userid)s::bigint is null and user_id is null)
                    and (not %(by_name)s or coalesce(name::text, '') = %(name)s)""",
    "queued": "lower(status::text) = 'queued'",
    "running": "lower(status::text) = 'running'",
}
_COLUMNS = """
    select attname, atttypid::regtype::text, has_column_privilege(attrelid, attnum, 'update')
    from pg_attribute where attrelid = to_regclass(%(table)s) and not attisdropped
"""
_QUEUED_AMONG = "select {row} from {table} where id = any(%(ids)s::bigint[]) and {queued}"
# Each key's first row sorts before any key's second, so one user's backlog cannot fill the window.
# Users who have a running row sort last, so they cannot fill it either.
_NEAR = """
    select * from (
        select {row}, row_number() over (
            partition by user_id, case when user_id is null or %(by_name)s then name end
            order by schedule_time, id) as place
        from {table}
        where {queued} and (schedule_time <= %(horizon)s or schedule_time >= %(latest)s or schedule_time is null)
    ) near
    where place <= %(per_key)s
    order by place, user_id in (select user_id from {table} where {running}) is true, 4, 1 limit %(limit)s
"""
_FAR = """
    select {row} from {table} where {queued} and schedule_time > %(horizon)s and schedule_time < %(latest)s
    order by schedule_time, id limit %(limit)s
"""
_RUNNING = "select {row}, start_time from {table} where {running} order by id limit %(limit)s"
_REJECT = """
    update {table} set status = 'error', end_time = %(now)s, error_message = %(message)s
    where id = (select id from {table} where {unchanged} and {queued} for no key update skip locked)
    returning id
"""
_LOCK_USER = "select pg_advisory_xact_lock(hashtext('rota.job_table'), hashtext(%(user)s))"
_LOCK_ROW = "select 1 from {table} where {unchanged} and {queued} for no key update"
# A program may give its row another status before it exits. So a node also flags each row that it is running
# with a session's advisory lock, which goes when the node does.
_HOLDER = """
    select id from {table} where {same_key} and {running}
    union all
    select id from {table} where id = any(array({flagged})) and {same_key} and end_time is null and not {queued}
    limit 1
"""
_START = """
    update {table} set status = 'running', start_time = %(now)s, end_time = null, error_message = null
    where id = %(jobid)s
    returning txid_current(), case when %(flag)s then pg_advisory_lock_shared({flag} # id)::text end
"""
_SET_FLAGS = """
    select case when held is null then pg_advisory_lock_shared({flag} # wanted)::text
                when wanted is null then pg_advisory_unlock_shared({flag} # held)::text end
    from ({flagged} and pid = pg_backend_pid()) flags(held)
    full join unnest(%(ids)s::bigint[]) wanted on held = wanted
"""
_TRANSACTION_STATUS = "select case when %(xid)s < txid_current() then txid_status(%(xid)s) end"
_STARTED = "select start_time from {table} where id = %(jobid)s and not {queued}"
_RESTARTED = """
    select 1 from {table} where id = %(jobid)s and start_time <> %(start_time)s
      and (end_time is not null and not {running} or id in ({flagged} and pid <> pg_backend_pid()))
"""
# A row that was put back in the queue meanwhile is left there, and so is another that has been given its id.
_END = """
    update {table}
    set status = case when lower(status::text) = 'error' then status
                      when %(message)s::text is null then 'complete' else 'error' end,
        end_time = greatest(%(ended)s, %(start_time)s),
        error_message = coalesce(nullif(error_message, ''), %(message)s)
    where id = %(jobid)s and not {queued}
      and (start_time = %(start_time)s or {name} = %(name)s and user_id is not distinct from %(userid)s)
"""


@functools.cache
def _row_fragments(encoding: str) -> dict[str, str]:
    name = names.expression(encoding)
    return {
        "name": name,
        "row": f"id, {name}, user_id, coalesce(schedule_time, -1), xmin::text::bigint",
        "unchanged": f"""id = %(jobid)s and {name} = %(name)s
                         and user_id is not distinct from %(userid)s
                         and coalesce(schedule_time, -1) = %(schedule_time)s""",
    }


class Running(NamedTuple):
    row: Row
    start_time: int | None


class Table:
    def __init__(self, settings: JobTable) -> None:
        self._settings = settings
        self.name = settings.table
        self._identifier = sql.Identifier(*settings.table.split(".")).as_string()
        self._parts = _FRAGMENTS | {"table": self._identifier.replace("%", "%%")}
        self._per_second = 1000 if settings.time_unit == "ms" else 1

    def stamp(self, epoch_s: float) -> int:
        return int(epoch_s * self._per_second)

    def due(self, row: Row) -> float:
        return row.schedule_time / self._per_second

    def fault(self, row: Row) -> str | None:
        """Why the row can never run, if so."""
        if fault := names.fault(row.name):
            return fault
        if row.schedule_time == 0 or _EARLIEST_S <= self.due(row) < _LATEST_S:
            return None
        return (
            f"schedule_time {row.schedule_time} does not fit time_unit = {self._settings.time_unit!r}: "
            "it must be 0, or a time since the epoch between the years 1973 and 5138"
        )

    def key(self, row: Row) -> str:
        if not self._is_by_name(row):
            return f"user:{row.userid}"
        name = row.name
        if len(name) > _LONGEST_PLAIN_NAME:
            name = hashlib.sha256(name.encode()).hexdigest()
        return f"name:{name}" if row.userid is None else f"user:{row.userid}:{name}"

    def _is_by_name(self, row: Row) -> bool:
        return row.userid is None or self._settings.exclusive == "name+user"

    async def check(self, db: Connection) -> None:
        found = await self._run(db, _COLUMNS, table=self._identifier)
        if not found:
            raise Refused(f"there is no table {self.name!r} in the database {db.info.dbname!r}")
        types = {column: kind for column, kind, _ in found}
        if "xmin" not in types:
            raise Refused(f"{self.name!r} is a view or the like; name the table behind it")
        if missing := [column for column in (*_INTEGERS, *_TEXTS) if column not in types]:
            raise Refused(f"the table {self.name!r} has no column {', '.join(missing)}")
        for column in _INTEGERS:
            is_wide = column.endswith("_time") and self._per_second > 1
            if types[column] not in (("bigint",) if is_wide else ("bigint", "integer", "smallint")):
                wanted = "bigint, for time_unit = 'ms'" if is_wide else "an integer"
                raise Refused(f"the column {column} of {self.name!r} is {types[column]}; it must be {wanted}")
        for column, _, may_update in found:
            if column in ("status", "start_time", "end_time", "error_message") and not may_update:
                raise Refused(
                    f"the user {db.info.user!r} may not update the column {column} of {self.name!r}"
                )

    async def earlier(self, db: Connection, name: str) -> Table | None:
        """The table that the config named before a reload, if there still is one of that name."""
        table = Table(msgspec.structs.replace(self._settings, table=name))
        return table if await table._run(db, _COLUMNS, table=table._identifier) else None

    async def has_start_time(self, db: Connection, row: Row, start_time: int) -> bool:
        return await self._run(db, _STARTED, row) == [(start_time,)]

    async def listen(self, db: Connection) -> None:
        """`pg_notify('newJob')` keeps the capital, and a bare `NOTIFY newJob` folds its ASCII letters."""
        channel = self._settings.channel
        for spelling in {channel, channel.encode().lower().decode()}:
            await db.execute(sql.SQL("listen {}").format(sql.Identifier(spelling)))

    async def queued_among(self, db: Connection, ids: Iterable[int]) -> list[Row]:
        return [Row(*found) for found in await self._run(db, _QUEUED_AMONG, ids=list(ids))]

    async def near(self, db: Connection, horizon_s: float, per_key: int, limit: int) -> list[Row]:
        """The queued rows that are due by then, and those whose time makes no sense."""
        found = await self._run(
            db,
            _NEAR,
            by_name=self._settings.exclusive == "name+user",
            horizon=self.stamp(horizon_s),
            latest=self.stamp(_LATEST_S),
            per_key=per_key,
            limit=limit,
        )
        return [Row(*values[:-1]) for values in found]

    async def far(self, db: Connection, horizon_s: float, limit: int) -> list[Row]:
        bounds = {"horizon": self.stamp(horizon_s), "latest": self.stamp(_LATEST_S)}
        return [Row(*found) for found in await self._run(db, _FAR, None, limit=limit, **bounds)]

    async def running(self, db: Connection, limit: int) -> list[Running]:
        return [Running(Row(*found[:-1]), found[-1]) for found in await self._run(db, _RUNNING, limit=limit)]

    async def reject(self, db: Connection, row: Row, message: str, now_s: float) -> bool:
        """Ends a row that will not run, unless it has changed since it was read."""
        return bool(await self._write_message(db, _REJECT, row, message, now=self.stamp(now_s)))

    async def lock(self, db: Connection, row: Row) -> bool:
        """Locks the row's user, then the row, until the transaction ends. False if it is no longer so queued."""
        await self._run(db, _LOCK_USER, user=row.name if row.userid is None else str(row.userid))
        return bool(await self._run(db, _LOCK_ROW, row))

    async def holder(self, db: Connection, row: Row) -> int | None:
        """A running row that this one must wait for."""
        found = await self._run(db, _HOLDER, row, by_name=self._is_by_name(row))
        return found[0][0] if found else None

    async def start(self, db: Connection, row: Row, start_time: int, flag: bool) -> int | None:
        """Marks a locked row. Returns the transaction's id, unless a trigger or a policy kept the row as it was."""
        found = await self._run(db, _START, row, now=start_time, flag=flag)
        return found[0][0] if found else None

    async def set_flags(self, db: Connection, ids: Iterable[int]) -> None:
        """Leaves this connection with a flag on just those rows."""
        await self._run(db, _SET_FLAGS, ids=list(ids))

    async def was_started(self, db: Connection, row: Row, start_time: int, xid: int) -> bool | None:
        """Whether that `start` was committed, and the row not queued again. None while it may yet be."""
        [(status,)] = await self._run(db, _TRANSACTION_STATUS, xid=xid)
        if status == "in progress":
            return None
        started = await self._run(db, _STARTED, row)
        # A server that crashed, or was restored from a dump, may know nothing of the transaction.
        return bool(started) and (status == "committed" if status else started == [(start_time,)])

    async def was_started_again(self, db: Connection, row: Row, start_time: int) -> bool:
        """Whether the row has since had another turn, or is having one on another node."""
        return bool(await self._run(db, _RESTARTED, row, start_time=start_time))

    async def end(self, db: Connection, row: Row, start_time: int, ended_s: float, error: str | None) -> None:
        await self._write_message(db, _END, row, error, start_time=start_time, ended=self.stamp(ended_s))

    async def _write_message(
        self, db: Connection, statement: str, row: Row, message: str | None, **values: Any
    ) -> list[tuple[Any, ...]]:
        message = message and message.replace("\0", "")
        try:
            async with db.transaction():
                return await self._run(db, statement, row, message=message, **values)
        except psycopg.DataError:  # the column is a short varchar, or the database's encoding lacks a letter
            plain = message and message.encode("ascii", "replace").decode()[:100]
            return await self._run(db, statement, row, message=plain, **values)

    async def _run(
        self, db: Connection, statement: str, row: Row | None = None, **values: Any
    ) -> list[tuple[Any, ...]]:
        if row:
            values |= {name: getattr(row, name) for name in Row.__struct_fields__}
        parts = self._parts | _row_fragments(db.info.parameter_status("server_encoding") or "")
        cursor = await db.execute(statement.format_map(parts), values)
        return await cursor.fetchall() if cursor.rownumber is not None else []
