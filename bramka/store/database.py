"""What the store needs from a database."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from bramka.core.base.data import repair_text, timestamp
from bramka.store.clock import Clock

M = TypeVar("M", bound=BaseModel)

Mode = Literal["read", "fleeting", "write", "durable"]
"""A durable write survives a power cut too. A fleeting one does not wait for the disk."""
Dialect = Literal["sqlite", "postgres"]


class Restart(BaseException):
    """Rolls back a write that has met slow work. The store does that work `first`, and then begins the write again."""

    def __init__(self, first: Callable[[], Awaitable[None]]) -> None:
        self.first = first


class Tx(ABC):
    """One transaction. SQL is written once for both databases, with `?` for each parameter."""

    dialect: Dialect
    clock: Clock | None = None
    key = b""
    """The store's."""
    may_restart = False
    """Whether it may raise `Restart`. Only a write's first attempt may."""

    @abstractmethod
    def _execute(self, sql: str, parameters: list[object]) -> Any:
        """Give a DB-API cursor."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Exclude other writers of `name` until the commit. Take a run's lock before any other."""

    @abstractmethod
    def wake(self, run: str) -> None:
        """Once this has committed, wake whoever waits to read more of a run."""

    def now(self) -> datetime:
        """Temporal's time in a worker, and the database's anywhere else."""
        if self.clock and (now := self.clock.now()):
            return now
        if self.dialect == "sqlite":
            return datetime.now(UTC)
        return datetime.fromtimestamp(float(self.value("SELECT extract(epoch FROM clock_timestamp())")), UTC)

    def execute(self, sql: str, *parameters: object) -> int:
        """Give the number of rows changed."""
        return int(self._execute(sql, list(map(_column, parameters))).rowcount)

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        return list(self._execute(sql, list(map(_column, parameters))).fetchall())

    def value(self, sql: str, *parameters: object) -> Any:
        return next((row[0] for row in self.rows(sql, *parameters)), None)

    def all(self, model: type[M], sql: str, *parameters: object) -> list[M]:
        return [load(model, row[0]) for row in self.rows(sql, *parameters)]

    def one(self, model: type[M], sql: str, *parameters: object) -> M | None:
        return next(iter(self.all(model, sql, *parameters)), None)


class Database(ABC):
    """Raises `StoreUnavailable` for a fault that can pass, and `StoreError` for one that cannot."""

    name: str
    """For messages. It holds no password."""
    writers: int

    @abstractmethod
    def transaction(self, mode: Mode) -> AbstractContextManager[Tx]: ...

    @abstractmethod
    def listen(self) -> AsyncGenerator[str | None, None]:
        """Gives `None` once it listens, and then each run passed to `Tx.wake`. It ends at once if it cannot listen."""

    @abstractmethod
    def close(self) -> None: ...


def load(model: type[M], body: str) -> M:
    """Read a stored record, even if a newer release has added a field to a part that refuses them from users."""
    try:
        return model.model_validate_json(body)
    except ValidationError:
        return model.model_validate_json(body, extra="allow")


def conditions(filters: Mapping[str, object]) -> tuple[str, list[object]]:
    """The SQL and the parameters of those filters that have a value. Each filter has one `?`."""
    stated = {sql: value for sql, value in filters.items() if value is not None}
    return " AND ".join(stated) or "TRUE", list(stated.values())


def _column(value: object) -> object:
    if value is None or type(value) is int or (type(value) is str and value.isascii() and "\0" not in value):
        return value
    if isinstance(value, str):
        # JSON escapes NUL, so only a name used for look-up can hold one. PostgreSQL would refuse it.
        return repair_text(str(value)).replace("\0", "\ufffd")
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    if isinstance(value, datetime):
        return timestamp(value)
    return int(value) if isinstance(value, bool) else value
