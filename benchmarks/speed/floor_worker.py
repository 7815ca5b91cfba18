"""The empty workflow: two empty activities a step, with no sandbox, no model and no store."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker


@activity.defn
async def nothing() -> None:
    pass


@workflow.defn(sandboxed=False)
class Floor:
    @workflow.run
    async def run(self, steps: int) -> int:
        for _ in range(2 * steps):
            await workflow.execute_activity(nothing, start_to_close_timeout=timedelta(minutes=1))
        return steps


async def serve():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    polls = {"max_concurrent_workflow_task_polls": int(os.environ["BENCH_POLLS"])}
    async with Worker(client, task_queue="floor", workflows=[Floor], activities=[nothing], **polls):
        print("Serving", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(serve())
