"""Bramka's own worker."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from bramka.core.agent import Agent
from bramka.core.wire import TASK_QUEUE
from bramka.workers.plugin import BramkaPlugin

GRACE = timedelta(seconds=60)
"""How long a stopping worker waits for the activities that it has started."""


@asynccontextmanager
async def running(
    client: Client,
    agents: Sequence[Agent],
    *,
    task_queue: str = TASK_QUEUE,
    store: str | None = None,
    lock: Path | None = None,
    grace: timedelta = GRACE,
) -> AsyncIterator[asyncio.Task[None]]:
    """Serve agents inside the block, then stop gracefully. The task ends early only if the worker fails."""
    worker = Worker(
        client,
        task_queue=task_queue,
        plugins=[BramkaPlugin(agents, store=store, lock=lock)],
        # Both are short, so that a dead worker costs seconds and a live one is never taken for dead.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        max_heartbeat_throttle_interval=timedelta(seconds=2),
        graceful_shutdown_timeout=grace,
    )
    task = asyncio.create_task(worker.run())
    try:
        while not (worker.is_running or task.done()):
            await asyncio.wait([task], timeout=0.01)
        if not task.done():
            yield task
    finally:
        if worker.is_running:
            await worker.shutdown()
        else:
            task.cancel()
        await task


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
