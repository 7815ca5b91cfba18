"""Versioned migrations: `NNNN_name.sql`, or `NNNN_name.sqlite.sql` beside `NNNN_name.postgres.sql`.

One in `migrations/` changes what earlier releases use, so they refuse a store that has it. One in `additions/` only
adds what they can ignore, and is recorded in a table that they do not check, so they keep running beside this release.
A new table's name starts with `bramka_`, as the database may be shared with another program.

A released migration is never edited. A statement ends with a semicolon at the end of a line.
"""

import re
import secrets
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from bramka.core.base.errors import StoreError
from bramka.store.database import Database, Dialect, Tx

OWN_SCHEMA = "bramka_store"
"""Where the store goes in a PostgreSQL database in which another program has taken one of its tables' names.

It is not `bramka`, because a role of that name would then find the store's tables before its own.
"""

_LOGS = {"migrations": "migrations", "additions": "bramka_additions"}
"""Each folder of scripts, and the table that names those that have been applied."""


class Opened(NamedTuple):
    key: bytes
    own_schema: bool
    applied: tuple[str, ...] = ()
    """The migrations that opening it applied."""


def check(database: Database) -> Opened:
    """Open a store as it is. Raises `StoreError`, saying what to run, if it is missing, older or newer."""
    with database.transaction("read") as tx:
        own_schema = _locate(tx)
        if not _exists(tx):
            raise missing(database.name)
        if _due(tx, database):
            raise StoreError(f"The store at {database.name} is from an older Bramka. Run `bramka migrate`.")
        return Opened(_key(tx), own_schema)


def migrate(database: Database) -> Opened:
    """Create the store or bring it up to date. Processes that start together take turns."""
    with database.transaction("durable") as tx:
        tx.lock("migrations")
        own_schema = _locate(tx)
        if not _exists(tx) and not own_schema and (taken := _tables(tx) & _table_names(tx.dialect)):
            if tx.dialect == "sqlite":
                raise StoreError(f"{database.name} has another program's table {min(taken)}. Use a file of its own.")
            if not tx.value("SELECT 1 FROM pg_namespace WHERE nspname = ?", OWN_SCHEMA):
                tx.execute(f"CREATE SCHEMA {OWN_SCHEMA}")
            own_schema = True
            use_own_schema(tx)
        # With nothing due, nothing is created, so a role that has only row privileges gets through.
        due = _due(tx, database)
        if _exists(tx) and _LOGS["additions"] not in _tables(tx):
            tx.execute("INSERT INTO settings (name, value) VALUES ('upgraded at', ?) ON CONFLICT DO NOTHING", tx.now())
        for folder, name in due:
            tx.execute(f"CREATE TABLE IF NOT EXISTS {_LOGS[folder]} (name TEXT PRIMARY KEY)")
            for statement in filter(str.strip, _scripts(folder, tx.dialect)[name].split(";\n")):
                tx.execute(statement)
            tx.execute(f"INSERT INTO {_LOGS[folder]} (name) VALUES (?)", name)
        if due:
            sql = "INSERT INTO settings (name, value) VALUES ('key', ?) ON CONFLICT DO NOTHING"
            tx.execute(sql, secrets.token_hex(32))
        return Opened(_key(tx), own_schema, tuple(name for _, name in due))


def upgraded_at(tx: Tx) -> datetime | None:
    """When the store was migrated from the first release, if that made it."""
    at = tx.value("SELECT value FROM settings WHERE name = 'upgraded at'")
    return datetime.fromisoformat(at) if at else None


def missing(name: str) -> StoreError:
    return StoreError(
        f"There is no store at {name}. Set BRAMKA_STORE to the one that the workers use,"
        " or create it with `bramka migrate`."
    )


def use_own_schema(tx: Tx) -> None:
    """For this transaction only, since a pooler would lose a session's setting."""
    tx.rows(f"SELECT set_config('search_path', '{OWN_SCHEMA},' || current_setting('search_path'), true)")


def add_vector_table(tx: Tx) -> bool:
    """Create PostgreSQL's table of embeddings, if the database has pgvector. Say whether the store has one now."""
    if tx.dialect == "sqlite" or tx.value("SELECT to_regclass('memory_vectors')"):
        return True
    tx.lock("migrations")
    if not tx.value("SELECT 1 FROM pg_extension WHERE extname = 'vector'"):
        return False
    tx.execute(
        "CREATE TABLE IF NOT EXISTS memory_vectors (id TEXT PRIMARY KEY REFERENCES memories ON DELETE CASCADE,"
        " scope TEXT NOT NULL, model TEXT NOT NULL, vector VECTOR NOT NULL)"
    )
    tx.execute("CREATE INDEX IF NOT EXISTS memory_vectors_by_scope ON memory_vectors (scope, model)")
    return True


def _locate(tx: Tx) -> bool:
    """Turn to the store's own schema if it has one, and say so."""
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'approver_keys'"
    if found := tx.dialect == "postgres" and bool(tx.value(sql, OWN_SCHEMA)):
        use_own_schema(tx)
    return found


def _tables(tx: Tx) -> set[str]:
    if tx.dialect == "sqlite":
        return {name for (name,) in tx.rows("SELECT name FROM sqlite_master")}
    return {name for (name,) in tx.rows("SELECT relname::text FROM pg_class WHERE pg_table_is_visible(oid)")}


def _exists(tx: Tx) -> bool:
    return {"migrations", "approver_keys", "manifests"} <= _tables(tx)


def _due(tx: Tx, database: Database) -> list[tuple[str, str]]:
    """The scripts still to apply, in order, each with its folder."""
    tables = _tables(tx) if _exists(tx) else set()
    due: list[tuple[str, str]] = []
    for folder, log in _LOGS.items():
        applied = {name for (name,) in tx.rows(f"SELECT name FROM {log}")} if log in tables else set()
        known = _scripts(folder, tx.dialect).keys()
        if folder == "migrations" and (newer := applied - known):
            raise StoreError(
                f"The store at {database.name} is from a newer Bramka (migration {max(newer)}). Upgrade Bramka."
            )
        due += [(folder, name) for name in sorted(known - applied)]
    return due


def _key(tx: Tx) -> bytes:
    return bytes.fromhex(tx.value("SELECT value FROM settings WHERE name = 'key'"))


def _table_names(dialect: Dialect) -> set[str]:
    scripts = "".join(script for folder in _LOGS for script in _scripts(folder, dialect).values())
    return {*_LOGS.values(), *re.findall(r"CREATE (?:TABLE|INDEX) (\w+)", scripts)}


@cache
def _scripts(folder: str, dialect: Dialect) -> dict[str, str]:
    scripts = {}
    for file in files("bramka.store").joinpath(folder).iterdir():
        name, _, kind = file.name.partition(".")
        if kind in ("sql", f"{dialect}.sql"):
            scripts[name] = file.read_text(encoding="utf-8")
    return scripts
