"""pydantic-ai's workflow and worker, as in its Temporal guide."""

import asyncio
import os

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

# The guide defines the agent beside the workflow, where the sandbox builds it anew for each run. This is faster.
with workflow.unsafe.imports_passed_through():
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow
    from pydantic_ai.usage import UsageLimits

    from benchmarks.speed.pydantic_agent import reader


@workflow.defn
class Reader(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (reader,)

    @workflow.run
    async def run(self, task: str) -> str:
        return (await reader.run(task, usage_limits=UsageLimits(request_limit=None))).output


async def serve():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])
    polls = {"max_concurrent_workflow_task_polls": int(os.environ["BENCH_POLLS"])}
    async with Worker(client, task_queue="pydantic-ai", workflows=[Reader], **polls):
        print("Serving", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(serve())
