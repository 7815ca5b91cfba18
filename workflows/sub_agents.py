"""Starting sub-agents as child workflows. `settle` says when each has returned.

A child is abandoned as far as Temporal goes, since any other policy would end it when its parent continues as new. When
the parent really ends, the store stops the child at once, and a worker cancels it.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ChildWorkflowError, WorkflowAlreadyStartedError

from bramka.core.base import ids, steps
from bramka.core.base.wire import WORKFLOW_TASK_TIMEOUT, RunInput
from bramka.workflows.activities import execute
from bramka.workflows.display import delegation_summary, run_summary
from bramka.workflows.run import DurableRun


async def start(run: DurableRun, calls: Sequence[steps.PlannedCall]) -> None:
    progress = run.progress
    request = steps.Delegate(run=progress.run, calls=tuple(call.id for call in calls))
    agents = (await execute(steps.DELEGATE, request, summary=delegation_summary(calls))).agents
    progress.delegations |= {call.id: call.id in agents for call in calls}
    progress.has_effects = True
    await asyncio.gather(*(_start(run, call, agent) for call, agent in agents.items()))
    run.show()


async def _start(run: DurableRun, call: str, agent: str) -> None:
    child = RunInput(agent=agent, task="", tenant=run.progress.tenant, delegated_by=call)
    try:
        handle = await workflow.start_child_workflow(
            "AgentRun",
            child.as_sent(),
            id=ids.child_workflow_id(workflow.info().workflow_id, call),
            task_timeout=WORKFLOW_TASK_TIMEOUT,
            static_summary=run_summary(child),
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    except WorkflowAlreadyStartedError:  # Before a reset. It may have returned by now.
        return run.waiter.signalled(steps.RECHECK_SIGNAL)

    def ended(_: object) -> None:
        with suppress(ChildWorkflowError, asyncio.CancelledError):
            handle.result()
        if run.progress.delegations.get(call):
            run.waiter.signalled(steps.RECHECK_SIGNAL)

    return handle.add_done_callback(ended)
