"""Calling a user's function, sync or async, so that it can neither block nor stop the worker."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from bramka import loops

RULE_SECONDS = 20


@dataclass(frozen=True)
class Supervised:
    """A rule that is wrapped already in all that `run_rule` does for one."""

    ask: Callable[..., Awaitable[Any]]

    def __call__(self, *arguments: object) -> Awaitable[Any]:
        return self.ask(*arguments)


async def invoke(function: Callable[..., Any], *arguments: object) -> Any:
    name = getattr(function, "__qualname__", type(function).__name__)
    if inspect.iscoroutinefunction(function):
        return await loops.on_app(_awaited(lambda: function(*arguments)), name)
    value = await _awaited(lambda: _in_thread(function, arguments))
    return await loops.on_app(_awaited(lambda: value), name) if inspect.isawaitable(value) else value


async def _awaited(start: Callable[[], Awaitable[Any]]) -> Any:
    try:
        return await start()
    except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"the function raised {type(error).__name__}") from error


async def run_rule(function: Callable[..., Any], *arguments: object, seconds: float = RULE_SECONDS) -> Any:
    """Call a user's function, or slow work of ours, off the event loop and with a timeout."""
    if isinstance(function, Supervised):
        return await function.ask(*arguments)
    async with loops.timeout(seconds):
        return await invoke(function, *arguments)


def _in_thread(function: Callable[..., Any], arguments: tuple[object, ...]) -> asyncio.Future[Any]:
    """A thread of its own and not a pool's: one that hangs takes no slot, and does not hold up the exit."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            # asyncio can carry neither StopIteration nor an exit.
            carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
            outcome.set_exception(error if carried else RuntimeError(f"the function raised {type(error).__name__}"))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(outcome)
