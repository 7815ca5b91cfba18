"""Caps on requests to models. Each is a task queue with a rate, served by every worker that has asked it for a turn."""

import asyncio
import math
import uuid
from contextlib import suppress
from datetime import timedelta
from weakref import WeakValueDictionary

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.common import Priority, WorkerDeploymentVersion
from temporalio.worker import Worker, WorkerDeploymentConfig

from bramka import loops
from bramka.core.base.errors import ModelUnavailable
from bramka.core.base.ids import fingerprint
from bramka.models.rate_limited import RateLimited
from bramka.workflows.model_turn import TURN, ModelTurn

_AHEAD_SECONDS = 0.5
"""How much of the rate one tenant may have waiting in Temporal, from one worker. The rest waits here.

So the queue holds a few requests of each tenant, and is fair even on a server that has fairness keys turned off.
"""
_PARTITIONS = 4
"""Temporal splits a queue and its rate into this many by default. A part with nothing waiting wastes its share."""
_LONGEST_WAIT = timedelta(minutes=10)
"""Ends a turn that nobody waits for any more. One that somebody does is asked for again."""


@activity.defn(name=TURN)
async def _turn() -> None:
    pass


class RateLimits:
    def __init__(self, client: Client) -> None:
        # No interceptor, plugin or codec of the user's has anything to see here.
        self._client = Client(client.service_client, namespace=client.namespace)
        # The SDK refuses two workers of one queue on one connection, unless their builds differ.
        build = WorkerDeploymentVersion("bramka-turns", uuid.uuid4().hex)
        self._unique = WorkerDeploymentConfig(version=build, use_worker_versioning=False)
        self._workers: dict[str, tuple[Worker, asyncio.Task[None]]] = {}
        self._lines: WeakValueDictionary[tuple[str, str | None], asyncio.Semaphore] = WeakValueDictionary()

    async def wait(self, tenant: str | None, model: RateLimited) -> None:
        await loops.on_worker(self._wait(tenant, model))

    async def aclose(self) -> None:
        for worker, running in self._workers.values():
            if worker.is_running:
                await worker.shutdown()
            else:
                running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def _wait(self, tenant: str | None, model: RateLimited) -> None:
        queue, ahead = f"bramka-model-{model.key}", math.ceil(model.per_minute / 60 * _AHEAD_SECONDS)
        async with self._lines.setdefault((queue, tenant), asyncio.Semaphore(ahead + _PARTITIONS)):
            while True:
                self._serve(queue, model)
                with suppress(WorkflowFailureError):
                    return await self._client.execute_workflow(
                        ModelTurn.run,
                        id=f"bramka-turn-{uuid.uuid4().hex}",
                        task_queue=queue,
                        execution_timeout=_LONGEST_WAIT,
                        task_timeout=timedelta(seconds=4),
                        priority=Priority(fairness_key=fingerprint(tenant)[:32]),
                    )

    def _serve(self, queue: str, model: RateLimited) -> None:
        if queue in self._workers and self._workers[queue][1].done():
            _, ended = self._workers.pop(queue)
            cause = "it was stopped" if ended.cancelled() else type(ended.exception()).__name__
            raise ModelUnavailable(f"The task queue {queue!r}, which caps model {model.name}, is not served: {cause}.")
        if queue not in self._workers:
            worker = Worker(
                self._client,
                task_queue=queue,
                workflows=[ModelTurn],
                activities=[_turn],
                max_task_queue_activities_per_second=model.per_minute / 60,
                disable_eager_activity_execution=True,  # That would go round the queue, and so round its rate.
                max_cached_workflows=0,
                deployment_config=self._unique,
            )
            self._workers[queue] = worker, asyncio.create_task(worker.run())
