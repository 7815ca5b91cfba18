"""Finding within seconds that a worker has died, and handing its activities back to Temporal.

Heartbeats alone would do that only if each activity sent one every second. So a worker keeps a lease in the store, with
the tasks that it is running, and renews it with one write however many they are. A lease decides no outcome: Temporal
retries the activity, as after a heartbeat timeout, which still catches any task that the lease has missed.
"""

import asyncio
import itertools
import time
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.failure.v1 import ApplicationFailureInfo, Failure
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest, RespondActivityTaskFailedRequest
from temporalio.client import Client
from temporalio.service import RPCError

from bramka.activities.heartbeats import Heartbeats
from bramka.core.base.errors import StoreError
from bramka.core.privacy.logs import logger
from bramka.store import Store, Tx, leases
from bramka.store.leases import Task
from bramka.store.store import priority

RENEW_SECONDS = 0.5
MISSED_RENEWALS = 5
"""A worker is dead once another has renewed this often and it has not. So no clock counts, nor a store's outage."""
_NOTE_SECONDS = 0.05
"""How soon a new task is in the store."""
_AT_ONCE = 50
_RPC_TIMEOUT = timedelta(seconds=5)
_LOST = Failure(
    message="Its worker has stopped answering.",
    application_failure_info=ApplicationFailureInfo(type="WorkerLost", next_retry_delay=Duration(nanos=1_000_000)),
)


class Lease:
    def __init__(self, worker: str, namespace: str, client: Client, store: Store, heartbeats: Heartbeats) -> None:
        self._worker, self._namespace = worker, namespace
        self._client, self._store, self._heartbeats = client, store, heartbeats
        self._noted: set[int] = set()
        self._held, self._count = False, itertools.count()
        self._others: dict[str, tuple[int, int]] = {}
        """Each other worker's count, and for how many rounds it has stood there."""

    async def serve(self) -> None:
        """Run this on the heartbeats' loop."""
        renewed = 0.0
        async with asyncio.TaskGroup() as handing_back:
            while True:
                running = {} if self._heartbeats.is_stuck else self._heartbeats.running.copy()
                is_due = time.monotonic() - renewed >= RENEW_SECONDS
                if (is_due or not running.keys() <= self._noted) and not self._heartbeats.is_stuck:
                    try:
                        with priority(first=True):
                            await self._renew({number: one.task for number, one in running.items()})
                            if is_due and (orphans := await self._find_orphans()):
                                handing_back.create_task(self._hand_back(orphans))
                    except Exception as error:  # The activities report the store's trouble.
                        logger.debug("The worker's lease was not renewed: %s", type(error).__name__)
                        self._others = {}
                        await asyncio.sleep(RENEW_SECONDS)
                    renewed = time.monotonic() if is_due else renewed
                await asyncio.sleep(_NOTE_SECONDS)

    async def end(self) -> None:
        if self._held:
            with suppress(StoreError):
                await self._store.write_fleetingly(leases.end, self._worker)

    async def _renew(self, tasks: dict[int, Task]) -> None:
        """An idle worker holds no lease, and writes only to show that another one could have."""
        if tasks or any(rounds for _, rounds in self._others.values()):
            started = [task for number, task in tasks.items() if number not in self._noted]
            ended = list(self._noted - tasks.keys())
            was_held = await self._store.write_fleetingly(
                leases.renew, self._worker, self._namespace, next(self._count), started, ended
            )
            self._held, self._noted = True, set(tasks) if was_held else {task.number for task in started}
        elif self._held:
            await self._store.write_fleetingly(leases.end, self._worker)
            self._held, self._noted = False, set()

    async def _find_orphans(self) -> Collection[Task]:
        counts = await self._store.read(leases.renewals, self._namespace)
        counts.pop(self._worker, None)
        before = self._others
        self._others = {
            worker: (count, before[worker][1] + 1 if worker in before and before[worker][0] == count else 0)
            for worker, count in counts.items()
        }
        dead = {worker: count for worker, (count, rounds) in self._others.items() if rounds >= MISSED_RENEWALS}
        return await self._store.write_fleetingly(_take_over, dead) if dead else ()

    async def _hand_back(self, tasks: Collection[Task]) -> None:
        logger.warning("A worker has stopped answering. Handing its %d activities back to Temporal.", len(tasks))
        client, left = self._client, iter(tasks)
        service, namespace = client.workflow_service, client.namespace

        async def work() -> None:
            for task in left:
                failed = RespondActivityTaskFailedRequest(
                    namespace=namespace, identity=client.identity, task_token=task.token, failure=_LOST
                )
                # Or the run's next workflow task would first be offered to the dead worker.
                unstuck = ResetStickyTaskQueueRequest(
                    namespace=namespace, execution=WorkflowExecution(workflow_id=task.workflow_id)
                )
                with suppress(RPCError):  # It has ended, or its heartbeat timeout will end it.
                    await service.reset_sticky_task_queue(unstuck, timeout=_RPC_TIMEOUT)
                with suppress(RPCError):
                    await service.respond_activity_task_failed(failed, retry=True, timeout=_RPC_TIMEOUT)

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))


def _take_over(tx: Tx, dead: dict[str, int]) -> list[Task]:
    return [task for worker in sorted(dead) for task in leases.take_over(tx, worker, dead[worker])]
