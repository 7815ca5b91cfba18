"""A call to a sub-agent: the last check before it starts, and what Temporal knows of parent and child."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowQueryRejectedError
from temporalio.common import QueryRejectCondition

from bramka.activities import restoring
from bramka.activities.boundary import NotYet
from bramka.activities.not_found import ENDED, unless_not_found
from bramka.activities.reviving import revive_if_reset
from bramka.activities.runtime import Runtime
from bramka.activities.validation import CallValidator
from bramka.core.base import ids
from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Ancestor, Run
from bramka.core.base.steps import AWAITS_QUERY, Awaited, Delegate, Delegated
from bramka.core.gate.admission import stops_later_effects
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.store import Tx, calls, denials, ledger, secrets, trees

_RPC_TIMEOUT = timedelta(seconds=10)


async def delegate(runtime: Runtime, request: Delegate) -> Delegated:
    run, store, agents = await runtime.run(request.run), runtime.store, {}
    await revive_if_reset(runtime, run, request.calls)
    for call_id in request.calls:
        call = await store.read(calls.get, call_id)
        active = await runtime.active_run(run.id, call.manifest)
        if call.state.open and (reason := await store.read(_stopped_by_earlier, call)):
            call = await store.write_durably(_end_unbegun, run, call.skipped(reason))
        if call.state.open:
            await runtime.give_way(active.live, call.version)
            try:
                await CallValidator(active, await store.read(secrets.masker, run.id)).again(call)
                if await store.read(denials.stopping, call):
                    raise InvalidInput("a standing denial covers this tool.")
            except InvalidInput as refusal:
                call = await store.write_durably(_end_unbegun, run, call.refused(str(refusal)))
        if call.state.open:
            agents[call.id] = active.manifest.tools[call.tool].agent
    return Delegated(agents=agents)


async def notice_failed_starts(runtime: Runtime, run: Run, call_ids: Sequence[str]) -> None:
    """A sub-agent that ends before its run is in the store cannot give its call a result itself."""
    for call in await runtime.store.read(_unbegun, call_ids):
        child = activity.client().get_workflow_handle(ids.child_workflow_id(run.workflow_id, call.id))
        described = await unless_not_found(child.describe(rpc_timeout=_RPC_TIMEOUT))
        if described is None or described.status not in ENDED:
            continue
        why = "The store has lost its run."
        try:
            await child.result()
        except WorkflowFailureError as error:
            why = getattr(error.cause, "message", "") or f"It ended as {ENDED[described.status]}."
        failed = call.ended(CallState.FAILED, f"The sub-agent gave no answer, and changed nothing. {why}")
        # If it did begin, it is first put back with its effects.
        await restoring.write(runtime.witness, partial(_end_unbegun, run=run, ended=failed))


async def check_awaited(runtime: Runtime, run: Run) -> None:
    """Before a sub-agent's effect: stop it if a run above it has ended or been reset, which the store may not know.

    Raises `NotYet` while a run above it has a message or a withdrawal to read, which may be about this effect.
    """
    children = [*(ancestor.run for ancestor in run.ancestors[1:]), run.id]
    for ancestor, child in zip(run.ancestors, children, strict=True):
        awaited = await _awaited(ancestor)
        if ancestor.call not in awaited.calls:
            return await restoring.write(runtime.witness, partial(_stop, run=run, child=child))
        if awaited.unread:
            raise NotYet(f"Waiting for run {ancestor.workflow_id} to read what it was sent.")
    return None


async def _awaited(ancestor: Ancestor) -> Awaited:
    """Temporal answers a query only once the workflow has seen all that was recorded before it."""
    handle = activity.client().get_workflow_handle(ancestor.workflow_id)
    try:
        answer = await handle.query(
            AWAITS_QUERY, reject_condition=QueryRejectCondition.NOT_OPEN, rpc_timeout=_RPC_TIMEOUT
        )
    except WorkflowQueryRejectedError as rejection:
        if rejection.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            raise NotYet(f"Run {ancestor.workflow_id} is continuing as new.") from None
        return Awaited()
    return Awaited.model_validate(answer)


def _stop(tx: Tx, run: Run, child: str) -> None:
    trees.lock(tx, run)
    ledger.stop(tx, child, "the run that delegated to it no longer waits for it")


def _stopped_by_earlier(tx: Tx, call: CallRecord) -> str | None:
    """An effect finds this out in its claim, which a delegation does not have."""
    earlier = calls.of_step(tx, call.run, call.entry)[: call.position]
    return next(filter(None, (stops_later_effects(other) for other in earlier if not other.delegates)), None)


def _unbegun(tx: Tx, call_ids: Sequence[str]) -> list[CallRecord]:
    return [call for one in call_ids if (call := calls.get(tx, one)).state.open and not trees.child_of(tx, one)]


def _end_unbegun(tx: Tx, run: Run, ended: CallRecord) -> CallRecord:
    trees.lock(tx, run)
    for call in _unbegun(tx, [ended.id]):
        ledger.end_delegation(tx, call, ended)
    return calls.get(tx, ended.id)
