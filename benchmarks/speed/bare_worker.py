"""The least that an agent on Temporal can do: a model call as an activity, and a read as a local one.

It keeps its transcript in memory, so it would not survive a restart. It validates, masks and records nothing.
"""

import asyncio
import os
from datetime import timedelta

import uvloop
from anthropic import AsyncAnthropic
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

from benchmarks.speed import script

TOOLS = [{"name": "read", "description": "Read one page.", "input_schema": {"type": "object"}}]
MINUTE = timedelta(minutes=1)

claude, transcripts = AsyncAnthropic(), {}


@activity.defn
async def think(task: str) -> str:
    messages = transcripts.setdefault(activity.info().workflow_id, [{"role": "user", "content": task}])
    body = {"model": script.MODEL, "max_tokens": 1_000, "system": script.INSTRUCTIONS, "tools": TOOLS}
    (block,) = (await claude.post("/v1/messages", body=body | {"messages": messages}, cast_to=object))["content"]
    messages.append({"role": "assistant", "content": [block]})
    return transcripts.pop(activity.info().workflow_id) and block["text"] if block["type"] == "text" else ""


@activity.defn
async def read() -> None:
    messages = transcripts[activity.info().workflow_id]
    (call,) = messages[-1]["content"]
    result = {"type": "tool_result", "tool_use_id": call["id"], "content": script.page(**call["input"])}
    messages.append({"role": "user", "content": [result]})


@workflow.defn(sandboxed=False)
class Bare:
    @workflow.run
    async def run(self, task: str) -> str:
        while not (answer := await workflow.execute_activity(think, task, start_to_close_timeout=MINUTE)):
            await workflow.execute_local_activity(read, start_to_close_timeout=MINUTE)
        return answer


async def serve():
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    polls = {"max_concurrent_workflow_task_polls": int(os.environ["BENCH_POLLS"])}
    async with Worker(client, task_queue="bare", workflows=[Bare], activities=[think, read], **polls):
        print("Serving", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    uvloop.run(serve())
