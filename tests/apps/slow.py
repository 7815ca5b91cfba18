"""Agents with something slow in them. Their models are scripted."""

import asyncio
import json
import os
import sqlite3
import time
from contextlib import asynccontextmanager
from pathlib import Path

from bramka import Agent, Risk, ToolContext, tool
from bramka.testing import ScriptedModel, call

FOLDER = Path(os.environ.get("TEST_FOLDER", "."))


def note(name, **line):
    with (FOLDER / f"{name}.jsonl").open("a") as file:
        print(json.dumps(line | {"pid": os.getpid()}), file=file)


@asynccontextmanager
async def lifespan():
    """Its queue and task belong to one event loop, and its connection to one thread."""
    requests = asyncio.Queue()

    async def answer():
        while True:
            (await requests.get()).set_result("pooled")

    async with asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(answer())
        yield requests, sqlite3.connect(":memory:")
        serving.cancel()
    note("closed")


@tool(Risk.READ)
async def pooled(ctx: ToolContext) -> str:
    """Use what the lifespan made."""
    note("pooled")
    requests, database = ctx.deps
    await requests.put(answered := asyncio.get_running_loop().create_future())
    return database.execute("SELECT ?", [await answered]).fetchone()[0]


@tool(Risk.READ, name="look_up")
async def blocks_the_loop() -> str:
    """Wait without awaiting."""
    note("blocking")
    while (FOLDER / "hold").exists():
        time.sleep(0.01)
    return "found"


@tool(Risk.READ)
def count(n: int) -> str:
    """Count."""
    return str(n)


@tool(Risk.CRITICAL)
def pay(cents: int) -> str:
    """Pay."""
    note("paid", cents=cents)
    return "paid"


def ten_steps(request):
    note("asked", step=request.step)
    return call("count", n=request.step) if request.step < 9 else "Done."


async def waits(request):
    note("waiting", attempt=request.attempt)
    while (FOLDER / "hold").exists() and request.attempt == 1:
        await asyncio.sleep(0.05)
    return "Done."


blocker = Agent("blocker", model=ScriptedModel(call("look_up"), "Done."), tools=[blocks_the_loop])
counter = Agent("counter", model=ScriptedModel(ten_steps), tools=[count, pay])
pooler = Agent(
    "pooler",
    model=ScriptedModel(call("pooled"), lambda request: request.messages[-1].results[0].text),
    tools=[pooled],
    lifespan=lifespan,
)
waiter = Agent("waiter", model=ScriptedModel(waits))
