"""A cap on the requests to a model, which all workers share."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from bramka import loops
from bramka.core.base.errors import DefinitionError
from bramka.core.base.messages import Reply
from bramka.core.base.models import Model, Request
from bramka.models.fallback import as_model

Turn = Callable[["RateLimited"], Awaitable[None]]
"""Waits until a request may be sent."""

_turn: ContextVar[Turn | None] = ContextVar("bramka.turn", default=None)


@contextmanager
def taking_turns(turn: Turn | None) -> Iterator[None]:
    token = _turn.set(turn)
    try:
        yield
    finally:
        _turn.reset(token)


class RateLimited(Model):
    """Caps the requests to a model, across all workers of a Temporal namespace.

    Each request first waits for its turn, which Temporal gives out from a task queue that has this rate. Tenants take
    turns, so one's burst delays another by only a few requests for each worker. A turn costs two Temporal actions, and
    waiting for it does not use up the model's patience. Outside a worker, as in `bramka replay`, there is no cap.

    Args:
        model: The model. A string names a Claude model.
        per_minute: The most requests in a minute, retries included. Temporal allows a burst of one second's
            worth, or of four.
        key: Names the cap. Models with the same key share one, and must state the same rate. By default it is the
            model's name.

    Raises:
        DefinitionError: `model` is neither a name nor a `Model`, the rate is below 1, or the key is not 1 to 100
            printable characters.

    Example:
        ```python
        model = RateLimited("claude-sonnet-5-6", per_minute=4_000)
        ```
    """

    def __init__(self, model: str | Model, *, per_minute: float, key: str | None = None) -> None:
        self._model = as_model(model)
        self.name, self.per_minute = self._model.name, per_minute
        self.key = self.name[:100] if key is None else key
        if isinstance(per_minute, bool) or not isinstance(per_minute, int | float) or not 1 <= per_minute < math.inf:
            raise DefinitionError(f"{self!r}: per_minute must be a number, 1 or more.")
        if not (isinstance(self.key, str) and 0 < len(self.key) <= 100 and self.key.isprintable()):
            raise DefinitionError(f"{self!r}: key must be 1 to 100 printable characters.")
        self.sees_personal_data = self._model.sees_personal_data
        self.patience = self._model.patience
        self.streams = self._model.streams

    def __repr__(self) -> str:
        return f"RateLimited({self.name})"

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        return self._model.context_window

    def members(self) -> Sequence[Model]:
        return self._model.members()

    def prepare(self) -> None:
        self._model.prepare()

    async def aclose(self) -> None:
        await self._model.aclose()

    async def reply(self, request: Request) -> Reply:
        if turn := _turn.get():
            await turn(self)
        return await loops.reply(self._model, request)
