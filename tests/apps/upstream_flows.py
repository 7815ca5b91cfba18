"""A user's own workflows. They run in Temporal's sandbox, and import Bramka with no precautions."""

from datetime import date

from pydantic import BaseModel
from temporalio import workflow

from bramka import Limits
from bramka.upstream import gated_call, run_agent


class Claim(BaseModel):
    queue: str
    text: str = "go"
    due: date = date(2027, 1, 31)
    steps: int = 5


class Finding(BaseModel):
    refund: bool
    by: date


@workflow.defn
class Settle:
    @workflow.run
    async def run(self, claim: Claim) -> dict:
        assert workflow.unsafe.in_sandbox()
        where = {"task_queue": claim.queue, "context": {"tenant": "tenant-north"}}
        agent = await run_agent("desk", claim.text, **where)
        call = await gated_call("desk", "pay", {"to": claim.text, "due": claim.due}, **where)
        return {"output": agent.output, "outcome": call.outcome, "result": call.result}


@workflow.defn
class Judge:
    @workflow.run
    async def run(self, claim: Claim) -> str:
        limits = Limits(steps=claim.steps)
        result = await run_agent("desk", claim.text, output=Finding, task_queue=claim.queue, limits=limits)
        return f"{result.status}: {result.output and result.output.by.year}"


@workflow.defn
class Ask:
    @workflow.run
    async def run(self, claim: Claim) -> str:
        return (await run_agent("desk", claim.text, task_queue=claim.queue)).status
