"""Stores that are thrown away, in which a simulation or a replay does its writing."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from functools import cache

from bramka.core.base.data import timestamp
from bramka.core.gate.allowing import AllowanceTerms
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.people import Viewer
from bramka.store import quotas, schema
from bramka.store.clock import Clock
from bramka.store.database import Mode, Tx
from bramka.store.sqlite import SQLite, SQLiteTx
from bramka.store.store import Store
from bramka.store.tenants import confined

_PAGE = 5_000
_HOLD = "INSERT INTO held (once, call_id, state, since, until) VALUES (?, ?, ?, ?, ?)"
_USE = "INSERT INTO bramka_quota_uses (call_id, quota, amount, ended_at) VALUES (?, ?, ?, ?)"
_NEVER = "~"
"""It sorts after any time."""


class _InMemory(SQLite):
    def __init__(self) -> None:
        self.name = "memory"
        self.connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self._turn = threading.Lock()

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[Tx]:
        with self._turn, self.connection:
            self.connection.execute("BEGIN")
            yield SQLiteTx(self.connection)

    def close(self) -> None:
        self.connection.close()


@cache
def _empty() -> _InMemory:
    schema.migrate(database := _InMemory())
    return database


def in_memory(key: bytes) -> Store:
    """An empty store that never reaches a disk. With another's key, it makes the same hashes and placeholders."""
    database = _InMemory()
    _empty().connection.backup(database.connection)
    return Store(database, schema.Opened(key, own_schema=False))


class _RecordedTime(Clock):
    moment: datetime | None = None

    def now(self) -> datetime | None:
        return self.moment


class Ledger:
    """What a simulation's calls have spent of quotas, and the `once` keys that they hold.

    It is in a file with no name, so that memory does not grow with it, and holds only hashes, amounts and times.
    """

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        _empty().connection.backup(self._connection)
        self._connection.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;"
            "CREATE TABLE held (once TEXT, call_id TEXT, state TEXT, since TEXT, until TEXT);"
            "CREATE INDEX held_by_key ON held (once);"
        )
        self._tx, self._time = SQLiteTx(self._connection), _RecordedTime()
        self._tx.clock = self._time

    def close(self) -> None:
        self._connection.close()

    async def carry_over(self, store: Store, viewer: Viewer, start: datetime, spent_since: datetime) -> None:
        """Take what the runs that ended before `start` really held and spent."""
        own, tenants = confined(viewer, "runs.id")
        over = f"JOIN runs ON runs.id = calls.run WHERE runs.ended_at < ? AND {own}"
        keys = f"SELECT once, calls.id, state, '', '{_NEVER}' FROM calls {over}"
        keys += " AND once IS NOT NULL AND calls.started_at IS NOT NULL AND state <> 'failed'"
        await self._copy(store, _HOLD, keys, "once, calls.id", start, *tenants)
        uses = "SELECT call_id, quota, amount, u.ended_at FROM bramka_quota_uses u JOIN calls ON calls.id = call_id"
        uses += f" {over} AND u.ended_at > ?"
        await self._copy(store, _USE, uses, "call_id, quota", start, *tenants, spent_since)

    def spent(self, call: CallRecord, terms: AllowanceTerms, at: datetime) -> dict[str, Decimal]:
        self._time.moment = at
        return quotas.spent(self._tx, call, terms)

    def follow(self, before: CallRecord | None, call: CallRecord, at: datetime) -> None:
        """Keep the quotas in step with an allowed call, as it is admitted and as it ends."""
        self._time.moment = at
        quotas.follow(self._tx, before, call)

    def hold(self, call: CallRecord, since: datetime, ended_at: datetime) -> None:
        """A call that started holds its key for good, unless it fails."""
        until = timestamp(ended_at) if call.state is CallState.FAILED else _NEVER
        self._connection.execute(_HOLD, [call.once, call.id, call.state.value, timestamp(since), until])

    def key_holder(self, call: CallRecord, at: datetime) -> CallRecord | None:
        sql = "SELECT call_id, state, since, until FROM held WHERE once = ?"
        for call_id, state, since, until in self._connection.execute(sql, [call.once]) if call.once else ():
            if since <= timestamp(at) < until:
                return call.but(id=call_id, state=CallState(state))
        return None

    async def _copy(self, store: Store, insert: str, sql: str, order: str, *parameters: object) -> None:
        """`order` names the query's first two columns."""
        sql, after = f"{sql} AND ({order}) > (?, ?) ORDER BY {order} LIMIT {_PAGE}", ("", "")
        while rows := await store.read(Tx.rows, sql, *parameters, *after):
            self._connection.executemany(insert, rows)
            after = rows[-1][:2]
