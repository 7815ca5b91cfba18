"""PostgreSQL: the store for several workers and machines."""

import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any

from bramka.core.base.errors import StoreError, StoreUnavailable, needs_extra
from bramka.store.database import Database, Mode, Tx

with needs_extra("postgres"):
    import psycopg
    from psycopg import errors, sql
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool

_CONNECTIONS = 8
_CHANNEL = "bramka_runs"
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    "client_encoding": "UTF8",
    "target_session_attrs": "read-write",  # After a failover, a cluster's address can name a reader for a while.
}
_PASSING = (psycopg.OperationalError, errors.IdleInTransactionSessionTimeout, errors.ReadOnlySqlTransaction)

# Everything is set for the transaction, in the one round trip that begins it, because a pooler keeps no session.
_BEGIN = (
    # Each statement after a lock must see what the lock's last holder wrote, whatever the server's default is.
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    # A frozen worker must not keep a run's lock.
    "SET LOCAL idle_in_transaction_session_timeout = '10s';"
    "SHOW transaction_read_only;"
)
_SESSION = "SELECT pg_backend_pid()"
_DURABLY = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_FLUSHING = {"durable": _DURABLY, "fleeting": "SET LOCAL synchronous_commit = off"}


class PostgresTx(Tx):
    dialect = "postgres"

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._locks: set[str] = set()
        self._woken: set[str] = set()

    def _execute(self, sql: str, parameters: list[object]) -> Any:
        return self._connection.execute(sql.replace("%", "%%").replace("?", "%s"), parameters)

    def lock(self, name: str) -> None:
        if name not in self._locks:
            self.rows("SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", f"bramka:{name}")
            self._locks.add(name)

    def wake(self, run: str) -> None:
        self._woken.add(run)

    def commit_and_wake(self) -> None:
        """Notifying comes after the commit, or a server-wide lock would be held until the disk has it."""
        if self._woken:
            wakes = [sql.SQL("NOTIFY {}, {};").format(sql.Identifier(_CHANNEL), run) for run in self._woken]
            self._connection.execute(sql.Composed([sql.SQL("COMMIT;"), *wakes]), prepare=False)


class Postgres(Database):
    writers = _CONNECTIONS

    def __init__(self, url: str) -> None:
        settings: dict[str, Any] = _DEFAULTS | _parse(url)
        self.name = f"PostgreSQL {settings.get('host', '')}:{settings.get('port', 5432)}/{settings.get('dbname', '')}"
        self._settings = settings
        self._needs_writer = settings["target_session_attrs"] in ("read-write", "primary")
        # A pool hides why it cannot connect, so the first connection is made without it.
        with self._translated(), psycopg.connect(**settings, autocommit=True) as first:
            self._check_encoding(first)
        self._pool = ConnectionPool(
            kwargs=settings | {"autocommit": True},
            min_size=1,
            max_size=_CONNECTIONS,
            timeout=5,
            reconnect_timeout=5,  # The pool's back-off has no ceiling: start it afresh, to see the server return.
            configure=_configure,
            open=True,
        )

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[Tx]:
        with self._translated():
            try:
                with self._pool.connection() as connection:
                    begun = connection.execute(_BEGIN + _FLUSHING.get(mode, ""), prepare=False)
                    # Reads stop too: a reader may lag, and a worker that cannot write is not ready.
                    if self._needs_writer and begun.set_result(2).fetchone() == ("on",):
                        raise errors.ReadOnlySqlTransaction("the server has become read-only")
                    yield (tx := PostgresTx(connection))
                    tx.commit_and_wake()
            except errors.ReadOnlySqlTransaction:
                self._pool.drain()  # New connections look for the writer.
                raise
            except psycopg.OperationalError:
                self._pool.check()  # After a restart the other connections are dead too.
                raise

    async def listen(self) -> AsyncGenerator[str | None, None]:
        with self._translated():
            connecting = psycopg.AsyncConnection.connect(**self._settings, autocommit=True, prepare_threshold=None)
            async with await connecting as connection:
                # Behind a pooler, LISTEN would stay with a session that goes on to serve others.
                if await (await connection.execute(_SESSION)).fetchone() != (connection.info.backend_pid,):
                    return
                await connection.execute(f"LISTEN {_CHANNEL}")
                yield None
                async for notice in connection.notifies():
                    yield notice.payload

    def close(self) -> None:
        self._pool.close()

    def _check_encoding(self, connection: psycopg.Connection[Any]) -> None:
        encoding = connection.info.parameter_status("server_encoding")
        if encoding == "UTF8":
            return
        # A store that 0.1.0 made in another encoding must still open. It could make none in SQL_ASCII.
        if encoding == "SQL_ASCII" or connection.execute("SELECT to_regclass('approvals')").fetchone() == (None,):
            raise StoreError(
                f"The database at {self.name} has the encoding {encoding}, and the store needs UTF8."
                " Make one with: CREATE DATABASE bramka ENCODING 'UTF8' TEMPLATE template0"
            )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (*_PASSING, errors.InsufficientPrivilege) as error:
            kind = StoreUnavailable if isinstance(error, _PASSING) else StoreError
            cause = str(error).partition("\n")[0]
            raise kind(f"Cannot use the store at {self.name}: {cause}. Check BRAMKA_STORE.") from None


def _parse(url: str) -> dict[str, Any]:
    """Refuses, without quoting it, any URL of which libpq would take a piece of the password for something else.

    Such a piece would be sent to a name server, and printed as the host, port or database in errors and logs.
    """
    invalid = StoreError(
        "BRAMKA_STORE is not a valid PostgreSQL URL. In a user name or password, write @ as %40, / as %2F, ? as %3F,"
        " % as %25 and a space as %20, or put the password in PGPASSWORD."
    )
    try:
        settings = conninfo_to_dict(url)
    except (psycopg.ProgrammingError, UnicodeError):
        raise invalid from None
    # libpq ends the user's part at the first @, unless a / comes before it.
    ((user, place, query),) = re.findall(r"^\w+://([^/@]*@)?([^?]*)(.*)", url, re.DOTALL)
    spilt = "@" in place or (":" in user and "@" in query) or re.search(r"[?&]password=", user)
    if spilt or "\0" in url or not re.fullmatch(r"[\d,]*", str(settings.get("port", ""))):
        raise invalid
    return settings


def _configure(connection: psycopg.Connection[Any]) -> None:
    # A pooler greets us with a process id of its own. It moves us between sessions, which lack what we have prepared.
    if connection.execute(_SESSION).fetchone() != (connection.info.backend_pid,):
        connection.prepare_threshold = None
