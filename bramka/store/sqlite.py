"""SQLite: the default store, for one machine. Every commit but a fleeting one is flushed to disk."""

import sqlite3
import threading
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bramka.core.base.errors import StoreError, StoreUnavailable
from bramka.store.database import Database, Mode, Tx

_PASSING = {
    getattr(sqlite3, f"SQLITE_{name}") for name in ("BUSY", "LOCKED", "FULL", "IOERR", "PROTOCOL", "CANTOPEN", "NOMEM")
}
_LASTING = {getattr(sqlite3, f"SQLITE_{name}") for name in ("READONLY", "NOTADB", "CORRUPT", "PERM")}


class SQLiteTx(Tx):
    dialect = "sqlite"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _execute(self, sql: str, parameters: list[object]) -> Any:
        return self._connection.execute(sql, parameters)

    def lock(self, name: str) -> None:
        """BEGIN IMMEDIATE has locked the whole database."""

    def wake(self, run: str) -> None:
        """SQLite cannot tell another process, so readers poll."""


class SQLite(Database):
    writers = 1

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._connections: dict[int, sqlite3.Connection] = {}
        self._flushes: dict[sqlite3.Connection, bool] = {}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)  # It will hold sensitive values.
        except OSError as error:
            raise StoreError(f"Cannot write the store at {path}: {error.strerror}. Set BRAMKA_STORE.") from None

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[Tx]:
        try:
            connection = self._connection()
            if mode != "read" and (flushes := mode != "fleeting") != self._flushes.get(connection, True):
                connection.execute(f"PRAGMA synchronous={'FULL' if flushes else 'NORMAL'}")
                self._flushes[connection] = flushes
            # A plain BEGIN fails at once, without waiting, when it has to turn into a write under contention.
            connection.execute("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
            with connection:
                yield SQLiteTx(connection)
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in _PASSING | _LASTING:
                raise
            kind = StoreUnavailable if code in _PASSING else StoreError
            raise kind(f"Cannot use the store at {self.name}: {error}. Check BRAMKA_STORE.") from None

    async def listen(self) -> AsyncGenerator[str | None, None]:
        return
        yield

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _connection(self) -> sqlite3.Connection:
        thread = threading.get_ident()
        if thread not in self._connections:
            connection = sqlite3.connect(self.name, timeout=20, isolation_level=None, check_same_thread=False)
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=ON"):
                connection.execute(f"PRAGMA {pragma}")
            self._connections[thread] = connection
        return self._connections[thread]
