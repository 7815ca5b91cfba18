"""Telling Temporal that this worker's activities are alive, from a thread that neither load nor a tool can hold up.

A heartbeat goes through the SDK, which cancels an activity that it has not heard from, whatever Temporal has heard.
That needs the worker's loop. While the loop is too slow, the thread sends heartbeats straight to Temporal. It does so
too where the worker lets the SDK hold them back until shortly before their timeout, as it does by default.
"""

import asyncio
import contextvars
import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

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
    tell_sdk: Callable[[], object]
    is_queued: bool = False
    """Whether a heartbeat is waiting for the worker's loop."""


class Heartbeats:
    def __init__(self, client: Client, loops: Loops, throttle: timedelta) -> None:
        self._client, self._loops, self._throttle = client, loops, throttle.total_seconds()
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

        def heartbeat() -> None:
            running.is_queued, running.due = False, time.monotonic() + every
            if task.number in self.running:
                activity.heartbeat(*info.heartbeat_details)

        tell_sdk = partial(loop.call_soon_threadsafe, heartbeat, context=context)
        running = self.running[task.number] = Running(task, every, time.monotonic() - age + every, tell_sdk)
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
                    if running.due <= now and running.is_queued:
                        running.due = math.inf
                        beats.create_task(self._stand_in(running))
                    elif running.due <= now:
                        running.is_queued, running.due = True, now + running.every / 4
                        running.tell_sdk()
                        if self._throttle > running.every:
                            beats.create_task(self.is_given_up(running))
                await asyncio.sleep(_TICK_SECONDS)

    async def is_given_up(self, running: Running) -> bool:
        """Whether Temporal has stopped waiting for this attempt. Asking is a heartbeat too."""
        with suppress(RPCError):
            return not await self._beat(running)
        return False

    async def _stand_in(self, running: Running) -> None:
        due = time.monotonic() + running.every
        try:
            await self._beat(running)
        except RPCError:
            due = time.monotonic() + running.every / 4
        running.due = due

    async def _beat(self, running: Running) -> bool:
        """Say whether Temporal is still waiting for this attempt."""
        client = self._client
        request = RecordActivityTaskHeartbeatRequest(
            namespace=client.namespace, identity=client.identity, task_token=running.task.token
        )
        try:
            answer = await client.workflow_service.record_activity_task_heartbeat(request, timeout=_RPC_TIMEOUT)
        except RPCError as error:
            if error.status is RPCStatusCode.NOT_FOUND:
                return False
            raise
        return not (answer.cancel_requested or answer.activity_paused or answer.activity_reset)
