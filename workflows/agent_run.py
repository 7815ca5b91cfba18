"""The loop: the model proposes, and the runtime carries out what it may."""

from temporalio import workflow

from bramka.core import steps
from bramka.core.data import JsonObject
from bramka.core.runs import Status
from bramka.core.wire import RunInput
from bramka.workflows.activities import execute
from bramka.workflows.calls import carry_out
from bramka.workflows.chat import next_message
from bramka.workflows.inputs import any_arguments
from bramka.workflows.run import DurableRun


# No user code enters this workflow, so the sandbox would only cost time and memory.
@workflow.defn(name="AgentRun", sandboxed=False)
class AgentRun(DurableRun):
    @workflow.run
    @any_arguments
    async def run(self, *raw: object) -> JsonObject:
        result = await self.live(RunInput, raw)
        return {**result, "output": self.progress.output}

    async def work(self) -> str:
        while (end := await next_message(self)) is None:
            status = await self.turn()
            if status != Status.COMPLETED or not self.progress.chat:
                return status
        return end

    async def turn(self) -> str:
        while True:
            await carry_out(self)
            await self.renew_if_long()
            proposal = await self.think()
            if proposal.ending:
                return self.progress.end_turn(proposal.ending)

    async def think(self) -> steps.Proposal:
        progress = self.progress
        request = steps.Think(run=progress.run, head=progress.head, message=progress.message)
        proposal = await execute(steps.THINK, request, summary=f"Model, step {progress.steps + 1}")
        progress.take(proposal)
        return proposal
