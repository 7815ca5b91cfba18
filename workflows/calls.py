"""The way of one step's calls: reads side by side, state-changing calls one at a time and in order."""

import asyncio
from datetime import timedelta
from itertools import takewhile

from bramka.core import steps
from bramka.core.ledger import MAX_TRIES
from bramka.core.steps import PlannedCall, Way
from bramka.core.wire import Outcome
from bramka.workflows.activities import execute
from bramka.workflows.display import call_summary
from bramka.workflows.run import DurableRun

_OVERHEAD = timedelta(minutes=5)


async def carry_out(run: DurableRun) -> None:
    progress = run.progress
    await run.gate.ask()
    while progress.calls:
        if reads := list(takewhile(lambda call: call.way is Way.READ, progress.calls)):
            await asyncio.gather(*(_call(run, read) for read in reads))
            del progress.calls[: len(reads)]
            continue
        await run.wait(lambda: progress.calls[0].id not in progress.open)
        call = progress.calls.pop(0)
        if call.way is Way.GATED and call.id not in progress.approved:
            continue
        # The shield keeps a cancellation from reaching an effect that may have started.
        run.effect = asyncio.create_task(_call(run, call))
        outcome = await asyncio.shield(run.effect)
        if outcome in (Outcome.FAILED, Outcome.UNKNOWN):
            await _skip_effects(run, f"the call to {call.tool} before it ended as {outcome}")


async def _call(run: DurableRun, call: PlannedCall) -> Outcome:
    request = steps.OneCall(run=run.progress.run, call=call.id)
    timeout = timedelta(seconds=call.seconds) * (MAX_TRIES + 1) + _OVERHEAD
    return (await execute(steps.CALL, request, summary=call_summary(call), timeout=timeout)).outcome


async def _skip_effects(run: DurableRun, reason: str) -> None:
    progress = run.progress
    if skipped := tuple(call.id for call in progress.calls if call.way is not Way.READ):
        await run.gate.abandon(reason, skipped)
        progress.calls = [call for call in progress.calls if call.way is Way.READ]
