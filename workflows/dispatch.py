"""One step's calls, in order: reads side by side, sub-agents too, and state-changing calls one at a time."""

import asyncio
from datetime import timedelta
from functools import partial
from itertools import takewhile

from temporalio import workflow

from bramka.core.base import steps
from bramka.core.base.steps import CallKind, PlannedCall
from bramka.core.base.wire import Outcome
from bramka.core.gate.ledger import MAX_TRIES
from bramka.workflows import sub_agents
from bramka.workflows.activities import execute
from bramka.workflows.display import call_summary
from bramka.workflows.progress import Progress
from bramka.workflows.run import DurableRun

_OVERHEAD = timedelta(minutes=5)


async def run_calls(run: DurableRun) -> bool:
    """Say whether the turn goes on. If not, a chat has parked the calls that are left."""
    progress = run.progress
    await _withdraw_first(run)
    await run.waiter.ask()
    while progress.calls:
        if reads := list(takewhile(lambda call: call.kind is CallKind.READ, progress.calls)):
            await asyncio.gather(*(_call(run, read) for read in reads))
            del progress.calls[: len(reads)]
        elif delegations := _new_delegations(progress):
            await sub_agents.start(run, delegations)
        elif progress.parked and not progress.resumed and progress.waits(progress.calls[0]):
            # The model is told at once that it is pending, since it may yet mean to withdraw an earlier call.
            progress.park()
            progress.in_turn = True
        elif await _is_next(run):
            await _effect(run, progress.calls.pop(0))
        else:
            progress.park()
            return False
    return True


def _new_delegations(progress: Progress) -> list[PlannedCall]:
    leading = takewhile(lambda call: call.kind is CallKind.DELEGATION, progress.calls)
    return [call for call in leading if call.id not in progress.delegations]


async def _withdraw_first(run: DurableRun) -> None:
    """A withdrawal must not wait behind a call that needs a person."""
    progress = run.progress
    if progress.parked and (withdrawals := [call for call in progress.calls if call.tool == steps.WITHDRAW_TOOL]):
        await asyncio.gather(*(_call(run, call) for call in withdrawals))
        progress.calls = [call for call in progress.calls if call not in withdrawals]
        await run.waiter.refresh()


async def _is_next(run: DurableRun) -> bool:
    """Wait until the step's first call can go on, or its chat has something else to do first."""
    progress = run.progress
    if progress.calls[0].kind is CallKind.EFFECT:
        return True
    progress.answering, passed_over = False, 0
    while True:
        if run.waiter.withdrawal_in_transit:
            await workflow.wait_condition(lambda: not run.waiter.withdrawal_in_transit)
        waits = progress.waits(progress.calls[0])
        if len(progress.messages) > passed_over or (progress.messages and not waits):
            if (waits or progress.calls[0].id in progress.approved) and _listens(run, waits):
                return False
            passed_over = len(progress.messages)
        if not waits or progress.resumed or progress.ready():
            return not waits
        await run.wait(partial(_has_changed, progress, passed_over))


def _has_changed(progress: Progress, messages: int) -> bool:
    return not progress.waits(progress.calls[0]) or len(progress.messages) > messages or bool(progress.ready())


def _listens(run: DurableRun, waits: bool) -> bool:
    """A chat of the first release did not. A patch that is missing once is missing for good, so each time has one."""
    progress = run.progress
    return workflow.patched("listen") or workflow.patched(f"listen-{progress.steps}-{len(progress.messages)}-{waits:d}")


async def _effect(run: DurableRun, call: PlannedCall) -> None:
    progress = run.progress
    if call.kind is CallKind.DELEGATION:
        del progress.delegations[call.id]
        return
    if call.kind is CallKind.GATED and call.id not in progress.approved:
        return  # The store has given up on the effects after it, and `settle` has said so.
    hold = call.kind is CallKind.GATED and progress.chat and not progress.messages
    # The shield keeps a cancellation from reaching an effect that may have started.
    progress.has_effects = True
    effect = run.effect = asyncio.create_task(_call(run, call, hold))
    called = await asyncio.shield(effect)
    if called.held:
        progress.calls.insert(0, call)
        await workflow.wait_condition(lambda: bool(progress.messages) or not run.waiter.message_in_transit)
    elif called.ask_again and workflow.patched("ask-again"):
        await run.waiter.ask_again(call)
    elif called.outcome in (Outcome.FAILED, Outcome.UNKNOWN) or (
        called.outcome is Outcome.REFUSED and progress.open and workflow.patched("skip-after-refusal")
    ):
        await _skip_effects(run, f"the call to {call.tool} before it ended as {called.outcome}")


async def _call(run: DurableRun, call: PlannedCall, hold: bool = False) -> steps.Called:
    request = steps.OneCall(run=run.progress.run, call=call.id, hold=hold)
    timeout = timedelta(seconds=call.seconds) * (MAX_TRIES + 1) + _OVERHEAD
    return await execute(
        steps.CALL,
        request,
        summary=call_summary(call),
        timeout=timeout,
        local=call.quick,
        urgent=call.kind is CallKind.GATED,
    )


async def _skip_effects(run: DurableRun, reason: str) -> None:
    progress = run.progress
    if skipped := tuple(call.id for call in progress.calls if call.kind is not CallKind.READ):
        await run.waiter.abandon(reason, skipped)
        progress.calls = [call for call in progress.calls if call.kind is CallKind.READ]
