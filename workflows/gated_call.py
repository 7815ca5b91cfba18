"""One tool call through validation, the gate, the ledger and the audit, with no model."""

from temporalio import workflow

from bramka.core import steps
from bramka.core.data import JsonObject
from bramka.core.runs import Status
from bramka.core.wire import CallInput
from bramka.workflows.activities import execute
from bramka.workflows.calls import carry_out
from bramka.workflows.inputs import any_arguments
from bramka.workflows.run import DurableRun


@workflow.defn(name="GatedCall", sandboxed=False)
class GatedCall(DurableRun):
    @workflow.run
    @any_arguments
    async def run(self, *raw: object) -> JsonObject:
        return await self.live(CallInput, raw)

    async def work(self) -> str:
        if isinstance(self.start, CallInput):
            request = steps.Propose(run=self.progress.run, tool=self.start.tool, arguments=self.start.arguments)
            self.progress.take(await execute(steps.PROPOSE, request, summary="Check the call"))
        await carry_out(self)
        return Status.COMPLETED
