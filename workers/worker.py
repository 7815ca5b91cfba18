"""Bramka's own worker."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from bramka.activities import telemetry
from bramka.activities.binding import namespace_of
from bramka.activities.runtime import Runtime
from bramka.core.base.errors import StoreError
from bramka.core.base.wire import TASK_QUEUE
from bramka.core.definitions.agent import Agent
from bramka.loops import Loop
from bramka.workers.health import answering
from bramka.workers.plugin import BramkaPlugin

GRACE = timedelta(seconds=60)
"""How long a stopping worker waits for the activities that it has started."""
WORKFLOW_POLLS = 20
"""A task that finds no poll waiting goes through Temporal's database. With the SDK's 5, a busy worker's often do."""
_CACHED_RUNS = 500
"""Half the SDK's default, to bound the memory that waiting runs take. One that has been dropped is replayed."""
_PROBE_SECONDS = 2


@asynccontextmanager
async def running(
    client: Client,
    agents: Sequence[Agent],
    *,
    task_queue: str = TASK_QUEUE,
    store: str | None = None,
    lock: Path | None = None,
    grace: timedelta = GRACE,
    health: str | None = None,
    alone: bool = False,
    developing: bool = False,
    app_loop: Loop | None = None,
) -> AsyncIterator[asyncio.Task[None]]:
    """Serve agents inside the block, then stop gracefully. The task ends early only if the worker fails.

    `health` is `PORT` or `HOST:PORT`, where probes are answered until the last activity has ended. `alone` says that
    no other worker will serve the queue, so that a run whose agent this one lacks fails at once. With no `lock`
    the store pins outside definitions, unless `developing`. `app_loop` runs the app's code, if this loop does not.
    """
    plugin = BramkaPlugin(agents, store=store, lock=lock or False)
    plugin.runtime.app_loop = app_loop
    for live in plugin.runtime.agents.values() if developing else ():
        live.pins_in_store = False
    if alone:
        plugin.runtime.unserved_wait = timedelta(0)
    stopping = asyncio.Event()

    async def trouble() -> str | None:
        if stopping.is_set() or not worker.is_running:
            return "stopping" if stopping.is_set() else "starting"
        return await _unready(client, plugin.runtime)

    worker = Worker(
        _carrying_traces(client),
        task_queue=task_queue,
        plugins=[plugin],
        # Both are short, so that a dead worker costs seconds and a live one is never taken for dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=grace,
        max_cached_workflows=_CACHED_RUNS,
        max_concurrent_workflow_task_polls=WORKFLOW_POLLS,
    )
    async with answering(health, trouble, lambda: bool(app_loop and app_loop.is_stuck)) if health else nullcontext():
        task = asyncio.create_task(worker.run())
        try:
            while not (worker.is_running or task.done()):
                await asyncio.wait([task], timeout=0.01)
            if not task.done():
                yield task
        finally:
            stopping.set()
            if worker.is_running:
                await worker.shutdown()
            else:
                task.cancel()
            await task


@asynccontextmanager
async def running_apart(client: Client, agents: Sequence[Agent], **options: Any) -> AsyncIterator[asyncio.Task[None]]:
    """`running`, in a thread. The app's code stays on this loop, where it cannot block the worker."""
    serving = running(client, agents, app_loop=Loop(), **options)
    async with Loop.in_thread("bramka-worker") as own:
        ended = None
        try:
            async with own.entered(serving) as task:
                yield (ended := asyncio.create_task(own.run(_until_done(task))))
        finally:
            if ended:
                await ended


async def _until_done(task: asyncio.Task[None]) -> None:
    await asyncio.wait([task])


def _carrying_traces(client: Client) -> Client:
    """A client that a user has fitted out, as one that is given to a `Harness` may be, is left alone."""
    config = client.config()
    if config["interceptors"] or config["plugins"] or not telemetry.tracing():
        return client
    from bramka.workers.propagation import Propagation

    config["interceptors"] = [Propagation()]
    return Client(**config)


async def _unready(client: Client, runtime: Runtime) -> str | None:
    """Only the part's name: anyone who can reach the port can read this."""
    try:
        # Temporal Cloud refuses the health check itself to an API key.
        await asyncio.wait_for(namespace_of(client), _PROBE_SECONDS)
    except (RPCError, TimeoutError):
        return "Temporal does not answer"
    if runtime.store.is_full():
        return "the store's disk is full"
    try:
        await asyncio.wait_for(runtime.report(), _PROBE_SECONDS)
    except (StoreError, TimeoutError):
        return "the store does not answer, or takes no writes"
    return None


async def until_stopped(worker: asyncio.Task[None]) -> None:
    """Wait for SIGTERM or SIGINT, or for the worker to fail. A second signal stops the process at once."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    worker.add_done_callback(lambda _: stop.set())
    await stop.wait()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
