"""What `bramka worker` serves. Only the limits that the workloads would pass are not the defaults."""

import os
import random
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from benchmarks.speed import script
from bramka import Agent, Allowance, Approval, Limits, Quota, Risk, Sensitive, tool
from bramka.thinking import Compaction, Thinking

FOLDER = Path(os.environ["TEST_FOLDER"])
MOST_STEPS = 100_000


@tool(Risk.READ, per_turn=MOST_STEPS)
async def read(number: int, pages: int, size: int, pay: bool) -> str:
    """Read one page."""
    return script.page(number, pages, size, pay)


@tool(Risk.READ, name="read", per_turn=MOST_STEPS)
async def read_and_note_cpu(number: int, pages: int, size: int, pay: bool) -> str:
    """Read one page."""
    with (FOLDER / "cpu").open("a") as notes:
        print(time.process_time(), file=notes)
    return script.page(number, pages, size, pay)


@tool(Risk.CRITICAL)
async def pay(cents: int) -> str:
    """Pay the customer."""
    started = time.time()
    (FOLDER / "paid").write_text(str(started))
    return f"paid at {started}"


alike = {"model": script.MODEL, "instructions": script.INSTRUCTIONS, "limits": Limits(steps=MOST_STEPS)}
reader = Agent("reader", tools=[read], **alike)
payer = Agent("payer", tools=[read, pay], approval=Approval(timeout=timedelta(days=1)), **alike)
compacting = Agent(
    "compacting", tools=[read_and_note_cpu], thinking=Thinking(compaction=Compaction(tokens=50_000)), **alike
)


@tool(Risk.READ, name="read")
async def read_in_private(number: int, pages: int, size: int, pay: bool) -> Annotated[str, Sensitive]:
    """Read one page."""
    return script.page(number, pages, 100, pay) + random.Random(size).randbytes(size // 2).hex(" ", 40)[: size - 100]


discreet = Agent("discreet", tools=[read_in_private], **alike)


async def give(cents: int) -> str:
    """Give the customer money back."""
    return "given"


quotas = [
    Quota("amount", total=10**9, per=timedelta(days=1), by=lambda call: call.arguments["cents"]),
    Quota("shop", total=10**9, per=timedelta(days=1)),
]
small = Allowance(amount=lambda call: call.arguments["cents"], each=10**6, quotas=quotas)
crediting = Agent(
    "crediting",
    tools=[tool(Risk.REVERSIBLE, name="credit")(give), tool(Risk.CRITICAL, name="small_refund", allowance=small)(give)],
)


pay_unasked = tool(Risk.CRITICAL, name="pay", allowance=small)(pay.__wrapped__)
chatting = Agent(
    "chatting", tools=[read, pay_unasked], thinking=Thinking(compaction=Compaction(tokens=10_000)), **alike
)
