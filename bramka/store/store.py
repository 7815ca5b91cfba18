"""Opening the store, and running transactions off the event loop."""

import asyncio
import itertools
import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from queue import PriorityQueue
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from bramka.core.base.errors import StoreError, StoreUnavailable
from bramka.core.base.ids import keyed
from bramka.store import schema, watching
from bramka.store.clock import Clock
from bramka.store.database import Database, Mode, Restart, Tx
from bramka.store.sqlite import SQLite

P = ParamSpec("P")
T = TypeVar("T")

_LEAST_FREE_BYTES = 1_000_000

logger = logging.getLogger("bramka")

_priority: ContextVar[int] = ContextVar("bramka.store.priority", default=0)


@contextmanager
def priority(*, first: bool = False, last: bool = False) -> Iterator[None]:
    """Have the block's transactions go before or after all others that wait for a connection."""
    token = _priority.set(last - first)
    try:
        yield
    finally:
        _priority.reset(token)


class _Threads:
    """A pool that takes the most urgent work first, so that no decision waits behind a thousand steps."""

    def __init__(self, count: int) -> None:
        self._pool, self._order = ThreadPoolExecutor(count, "bramka-store"), itertools.count()
        self._waiting: PriorityQueue[tuple[int, int, Callable[[], Any], Future[Any]]] = PriorityQueue()
        self.shutdown = self._pool.shutdown

    def submit(self, work: Callable[[], T]) -> Future[T]:
        outcome = Future[T]()
        self._waiting.put((_priority.get(), next(self._order), work, outcome))
        self._pool.submit(self._run_next)
        return outcome

    def _run_next(self) -> None:
        *_, work, outcome = self._waiting.get_nowait()
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)


class Store:
    """An open store.

    Attributes:
        key: The secret behind its keyed hashes.
        id: Names it to Temporal. A backup has the same one.
        applied: The migrations that opening it applied.
        watcher: Wakes those who wait to read more of a run.
    """

    def __init__(self, database: Database, opened: schema.Opened) -> None:
        self.database = database
        self.key, self._own_schema, self.applied = opened
        self.id = keyed(self.key, "store id")[:16]
        self.clock, self.closed = Clock(), False
        self.watcher = watching.Watcher(database, lambda runs: self.read(watching.versions, runs))
        self._writers = _Threads(database.writers)
        self._readers = _Threads(4) if database.writers == 1 else self._writers

    @classmethod
    async def open(cls, url: str | None = None, *, migrate: bool = False) -> Self:
        """Open `url`, or `BRAMKA_STORE`, or the default SQLite file in the home folder.

        Only `bramka migrate`, `bramka dev` and a worker pass `migrate`, which creates the store or brings it up to
        date. Without it, a missing or older store raises `StoreError`.
        """
        if not migrate and (path := sqlite_path(url)) and not os.path.exists(path):
            raise schema.missing(str(path))
        database = await asyncio.to_thread(_database, url)
        try:
            return cls(database, await asyncio.to_thread(_migrate if migrate else schema.check, database))
        except BaseException:
            database.close()
            raise

    def now(self) -> datetime:
        """Temporal's time in a worker. See `Tx.now`."""
        return self.clock.now() or datetime.now(UTC)

    def is_full(self) -> bool:
        """Whether a SQLite store's disk is full. A small write would not tell: its log reuses the room that it has."""
        return isinstance(self.database, SQLite) and shutil.disk_usage(self.database.name).free < _LEAST_FREE_BYTES

    async def ping(self) -> None:
        """Raise `StoreError` unless the store can be read."""
        await self.read(lambda tx: tx.value("SELECT count(*) FROM settings"))

    async def close(self) -> None:
        await self.watcher.close()
        self.closed = True
        for threads in (self._writers, self._readers):
            await asyncio.to_thread(threads.shutdown)
        await asyncio.to_thread(self.database.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run("read", lambda tx: work(tx, *args, **kwargs))

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run("write", lambda tx: work(tx, *args, **kwargs))

    async def write_durably(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For claims, verdicts and the results of effects, which a power cut must not undo.

        These are flushed even on a PostgreSQL server that has `synchronous_commit` off.
        """
        return await self._run("durable", lambda tx: work(tx, *args, **kwargs))

    async def write_fleetingly(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """For what is out of date by the time that a machine has restarted. It does not wait for the disk."""
        return await self._run("fleeting", lambda tx: work(tx, *args, **kwargs))

    def read_now(self, work: Callable[[Tx], T]) -> T:
        """`read` for code that cannot await, such as a lazy attribute in a user's rule. It blocks."""
        return self._submit("read", work).result()

    async def _run(self, mode: Mode, work: Callable[[Tx], T]) -> T:
        try:
            return await asyncio.wrap_future(self._submit(mode, work, may_restart=mode != "read"))
        except Restart as restart:
            await restart.first()
        return await asyncio.wrap_future(self._submit(mode, work))

    def _submit(self, mode: Mode, work: Callable[[Tx], T], may_restart: bool = False) -> Future[T]:
        def transact() -> T:
            with self.database.transaction(mode) as tx:
                tx.clock, tx.key, tx.may_restart = self.clock, self.key, may_restart
                if self._own_schema:
                    schema.use_own_schema(tx)
                return work(tx)

        threads = self._readers if mode == "read" else self._writers
        return threads.submit(transact)


async def retry_outages(work: Callable[[], Awaitable[T]]) -> T:
    """Wait out a store outage, for work that holds something Temporal's retry would lose. It must be idempotent."""
    while True:
        try:
            return await work()
        except StoreUnavailable as error:
            logger.warning("%s Waiting for it.", error)
            await asyncio.sleep(1)


def sqlite_path(url: str | None = None) -> Path | None:
    """The file that `Store.open(url)` would use, if it is SQLite."""
    scheme, rest = _split(url)
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return Path(rest[1:]).expanduser().absolute()
    return None


def _split(url: str | None) -> tuple[str, str]:
    url = (url or os.environ.get("BRAMKA_STORE") or "").strip() or "sqlite:///~/.bramka/store.db"
    scheme, _, rest = url.partition("://")
    return scheme.lower(), rest


def _database(url: str | None) -> Database:
    if path := sqlite_path(url):
        return SQLite(path)
    scheme, rest = _split(url)
    if scheme in ("postgresql", "postgres"):
        from bramka.store.postgres import Postgres

        return Postgres(f"postgresql://{rest}")
    raise StoreError("BRAMKA_STORE must look like sqlite:////absolute/path.db or postgresql://user@host/database.")


def _migrate(database: Database) -> schema.Opened:
    # SQLite does not wait for its lock while another process turns a new file to WAL.
    for _ in range(5):
        try:
            return schema.migrate(database)
        except StoreUnavailable:
            time.sleep(0.1)
    return schema.migrate(database)
