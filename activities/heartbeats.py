"""Telling Temporal that this worker's activities are alive, from a thread that neither load nor a tool can hold up."""

import asyncio
import contextvars
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import RecordActivityTaskHeartbeatRequest
from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from bramka.loops import Loops
from bramka.store.leases import Task

_TICK_SECONDS = 0.2
_SHARE = 0.4
"""How much of an activity's heartbeat timeout passes between two heartbeats. One of them may be lost."""
_RPC_TIMEOUT = timedelta(seconds=5)


@dataclass
class Running:
    task: Task
    every: float
    due: float
    tell: Callable[[], object]
    """Has the SDK send a heartbeat of its own. That is how it learns to cancel the activity."""


class Heartbeats:
    def __init__(self, client: Client, loops: Loops) -> None:
        self._client, self._loops = client, loops
        self._numbers = itertools.count()
        self.running: dict[int, Running] = {}

    @property
    def is_stuck(self) -> bool:
        return any(loop.is_stuck for loop in self._loops)

    @contextmanager
    def kept_alive(self, age: float) -> Iterator[Running]:
        """Around an activity that Temporal gave out `age` seconds ago."""
        info, loop, context = activity.info(), asyncio.get_running_loop(), contextvars.copy_context()
        every = info.heartbeat_timeout.total_seconds() * _SHARE if info.heartbeat_timeout else math.inf
        task = Task(next(self._numbers), info.task_token, info.workflow_id or "")

        def tell() -> None:
            loop.call_soon_threadsafe(activity.heartbeat, *info.heartbeat_details, context=context)

        running = self.running[task.number] = Running(task, every, time.monotonic() - age + every, tell)
        try:
            yield running
        finally:
            del self.running[task.number]

    async def serve(self) -> None:
        """Run this on a loop of its own."""
        async with asyncio.TaskGroup() as beats:
            while True:
                for loop in set(self._loops):
                    loop.look()
                now = time.monotonic()
                for running in () if self.is_stuck else self.running.copy().values():
                    if running.due <= now:
                        running.due = math.inf
                        beats.create_task(self.beat(running))
                await asyncio.sleep(_TICK_SECONDS)

    async def beat(self, running: Running) -> bool:
        """Say whether Temporal may still be waiting for this attempt."""
        client, sent = self._client, time.monotonic()
        request = RecordActivityTaskHeartbeatRequest(
            namespace=client.namespace, identity=client.identity, task_token=running.task.token
        )
        try:
            answer = await client.workflow_service.record_activity_task_heartbeat(request, timeout=_RPC_TIMEOUT)
            wanted = not (answer.cancel_requested or answer.activity_paused or answer.activity_reset)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                running.due = time.monotonic() + running.every / 4
                return True
            wanted = False
        running.due = sent + running.every
        if not wanted and running.task.number in self.running:
            running.tell()
        return wanted
