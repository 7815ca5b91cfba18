"""The loop: the model proposes, and the runtime carries out what it may."""

from temporalio import workflow

from bramka.core.base import steps
from bramka.core.base.data import JsonObject
from bramka.core.base.runs import ENDS_ONLY_TURN, Status
from bramka.core.base.wire import RunInput
from bramka.workflows.activities import execute
from bramka.workflows.chat import next_turn
from bramka.workflows.dispatch import run_calls
from bramka.workflows.inputs import any_arguments
from bramka.workflows.run import DurableRun


# No user code enters this workflow, so the sandbox would only cost time and memory.
@workflow.defn(name="AgentRun", sandboxed=False)
class AgentRun(DurableRun):
    @workflow.run
    @any_arguments
    async def run(self, *raw: object) -> JsonObject:
        result = await self.execute_run(RunInput, raw)
        return {**result, "output": self.progress.output}

    async def work(self) -> str:
        while (end := await next_turn(self)) is None:
            status = await self.turn()
            if status and not (self.progress.chat and _goes_on_after(status)):
                return status
        return end

    async def turn(self) -> str | None:
        """Give how it ended, or `None` if a chat has left it without an answer."""
        while self.progress.in_turn and await run_calls(self):
            await self.continue_as_new_if_long()
            proposal = await self.think()
            if proposal.ending:
                return self.progress.end_turn(proposal.ending)
        return None

    async def think(self) -> steps.Proposal:
        progress = self.progress
        request = steps.Think(
            run=progress.run,
            head=progress.head,
            message=progress.message,
            chat=progress.chat,
            news=progress.news and not progress.message,
        )
        activity = steps.LISTEN if progress.parked or progress.news else steps.THINK
        proposal = await execute(activity, request, summary=f"Model, step {progress.steps + 1}")
        progress.take(proposal)
        return proposal


def _goes_on_after(status: str) -> bool:
    return status == Status.COMPLETED or (status in ENDS_ONLY_TURN and workflow.patched("limits-end-turns"))
