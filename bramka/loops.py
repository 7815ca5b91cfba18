"""A worker's two event loops, so that async code which blocks stops neither the worker nor its models.

The app's loop runs whatever the user wrote: lifespans, async tools and rules, toolkits, channels and custom models.
They share one loop because they share pools and clients. `bramka worker` gives its own work a second loop, in a thread.
In a `Harness` or a user's own worker the two are the same loop, and outside a worker there are none.
"""

import asyncio
import contextvars
import logging
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from typing import Any, NamedTuple, TypeVar

from bramka.core.base.data import visible
from bramka.core.base.messages import Reply
from bramka.core.base.models import Model, Request

if sys.platform == "win32":
    _new_loop = asyncio.new_event_loop
else:
    from uvloop import new_event_loop as _new_loop

T = TypeVar("T")

BLOCKED_SECONDS = 1.0
"""Code that holds a loop for this long is named in the log."""
STUCK_SECONDS = 60.0
"""After this long without an answer from a loop, its worker gives up its calls and fails its health check."""

logger = logging.getLogger("bramka")


class Loop:
    """The event loop that is running where this is made. Any thread may use it."""

    def __init__(self) -> None:
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._names: dict[asyncio.Task[Any] | None, str] = {}
        self._asked_at: float | None = None
        self._holder: asyncio.Task[Any] | None = None
        self._looked_at = self._held_for = 0.0
        self.lost = 0.0
        """For how many seconds in all it has been blocked."""

    @classmethod
    @asynccontextmanager
    async def in_thread(cls, name: str) -> AsyncIterator["Loop"]:
        """A new loop, for as long as the block lasts."""
        made, stop, ended = Future[Loop](), Future[None](), Future[None]()

        async def serve() -> None:
            made.set_result(cls())
            await asyncio.wrap_future(stop)

        def run() -> None:
            try:
                with asyncio.Runner(loop_factory=_new_loop) as runner:
                    runner.run(serve())
            finally:
                ended.set_result(None)

        threading.Thread(target=run, name=name, daemon=True).start()
        try:
            yield made.result()
        finally:
            stop.set_result(None)
            await asyncio.shield(asyncio.wrap_future(ended))

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` on this loop. It gets the caller's context and cancellations, and has ended when this does."""
        here = asyncio.get_running_loop()
        if here is self._loop:
            return await work
        task: asyncio.Task[T]
        done = asyncio.Event()

        def start() -> None:
            nonlocal task
            task = self._loop.create_task(work)
            task.add_done_callback(lambda _: here.call_soon_threadsafe(done.set))

        self._loop.call_soon_threadsafe(start)
        while not done.is_set():
            try:
                await done.wait()
            except asyncio.CancelledError:
                self._loop.call_soon_threadsafe(lambda: task.cancel())
        return task.result()

    @asynccontextmanager
    async def entered(self, manager: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        """Enter and leave `manager` in one task on this loop. The block sees the context variables that it sets."""
        if asyncio.get_running_loop() is self._loop:
            async with manager as value:
                yield value
            return
        given, leave = Future[tuple[T, contextvars.Context]](), Future[None]()

        async def hold() -> None:
            async with manager as value:
                given.set_result((value, contextvars.copy_context()))
                await asyncio.wrap_future(leave)

        holding = asyncio.create_task(self.run(hold()))
        try:
            either: list[asyncio.Future[Any]] = [holding, asyncio.wrap_future(given)]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if given.done():
                value, context = given.result()
                for variable, its_value in context.items():
                    variable.set(its_value)
                yield value
        finally:
            if not given.done():
                holding.cancel()
            elif not leave.done():
                leave.set_result(None)
            await holding

    async def named(self, name: str, work: Coroutine[Any, Any, T]) -> T:
        """Await `work`, on this loop already, so that the log has `name` for it if it blocks."""
        if (task := asyncio.current_task()) in self._names:
            return await work
        self._names[task] = name
        try:
            return await work
        finally:
            del self._names[task]

    @property
    def is_blocked(self) -> bool:
        return self._held_for >= BLOCKED_SECONDS

    @property
    def is_stuck(self) -> bool:
        asked_at = self._asked_at
        return asked_at is not None and time.monotonic() - asked_at > STUCK_SECONDS

    def look(self) -> None:
        """Call this from another thread, a few times a second. A loop that is only busy goes from task to task."""
        now, task = time.monotonic(), asyncio.current_task(self._loop)
        # A frozen process has blocked nothing, so a long pause between two looks counts for little.
        passed, self._looked_at = min(now - self._looked_at, BLOCKED_SECONDS / 2), now
        if self._asked_at is not None and task is not None and task is self._holder:
            was_blocked = self.is_blocked
            self._held_for, self.lost = self._held_for + passed, self.lost + passed
            if self.is_blocked and not was_blocked:
                self._report(task)
            return
        self._holder, self._held_for = task, 0
        if self._asked_at is None:
            self._asked_at = now
            self._loop.call_soon_threadsafe(self._answer)

    def _answer(self) -> None:
        self._asked_at, self._held_for = None, 0

    def _report(self, task: asyncio.Task[Any]) -> None:
        names = self._names.copy()
        # A task that the app's code has started has no name, and belongs to one of those that have.
        suspects = [names[task]] if task in names else sorted(set(names.values()))[:10]
        if suspects and (frame := sys._current_frames().get(self._thread)):
            frames = traceback.StackSummary.extract(traceback.walk_stack(frame), limit=12, lookup_lines=False)
            logger.warning(
                "The event loop is blocked by %s, and other async tools wait for it. Await what is slow, or write the"
                " function with `def`, which runs in a thread. It is at:\n%s",
                visible(" or ".join(suspects), keep=""),
                "\n".join(f"{one.filename}:{one.lineno} in {one.name}" for one in frames),
            )


class Loops(NamedTuple):
    app: Loop
    worker: Loop


_loops: contextvars.ContextVar[Loops | None] = contextvars.ContextVar("bramka.loops", default=None)
_name: contextvars.ContextVar[str] = contextvars.ContextVar("bramka.loops.name", default="")


@contextmanager
def using(loops: Loops) -> Iterator[None]:
    token = _loops.set(loops)
    try:
        yield
    finally:
        _loops.reset(token)


@contextmanager
def naming(name: str) -> Iterator[None]:
    """What the log calls the app's code that runs inside the block."""
    token = _name.set(name)
    try:
        yield
    finally:
        _name.reset(token)


async def on_app(work: Coroutine[Any, Any, T], name: str = "") -> T:
    loops, name = _loops.get(), _name.get() or name or getattr(work, "__qualname__", "")
    return await (loops.app.run(loops.app.named(name, work)) if loops else work)


async def on_worker(work: Coroutine[Any, Any, T]) -> T:
    loops = _loops.get()
    return await (loops.worker.run(work) if loops else work)


async def reply(model: Model, request: Request) -> Reply:
    """Bramka's own models need no particular loop. Any other is the app's code."""
    if type(model).__module__.startswith("bramka."):
        return await model.reply(request)
    return await on_app(model.reply(request), f"model {model.name}")


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """`asyncio.timeout`, on a clock that stands while the app's loop is blocked."""
    loop, left = asyncio.get_running_loop(), Countdown(seconds)
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (more := left.seconds) > 0:
            timer = loop.call_later(more, check)
        else:
            scope.reschedule(loop.time())

    async with asyncio.timeout(None) as scope:
        timer = loop.call_later(seconds, check)
        try:
            yield
        finally:
            timer.cancel()


class Countdown:
    """Time that does not pass while the app's loop is blocked, for up to `STUCK_SECONDS` in all."""

    def __init__(self, seconds: float) -> None:
        self._loops = _loops.get()
        self._ends, self._lost = time.monotonic() + seconds, self._loops.app.lost if self._loops else 0

    @property
    def seconds(self) -> float:
        excused = min(self._loops.app.lost - self._lost, STUCK_SECONDS) if self._loops else 0
        return self._ends + excused - time.monotonic()
