"""Between turns: waiting for the next message."""

from contextlib import suppress

from temporalio import workflow

from bramka.core.runs import Status
from bramka.workflows.run import DurableRun


async def next_message(run: DurableRun) -> Status | None:
    """Start the next turn, or say why there is none. Messages sent before `close` are answered first."""
    progress, gate = run.progress, run.gate
    if progress.in_turn:
        return None
    progress.idle_until = progress.idle_until or workflow.now() + progress.idle
    if not (progress.messages or progress.closing) and progress.idle_until > workflow.now():
        run.show()
        with suppress(TimeoutError):
            await run.wait(lambda: bool(progress.messages or progress.closing), until=progress.idle_until)
    await run.wait(lambda: bool(progress.messages) or not gate.hearing)
    if not progress.messages:
        return Status.COMPLETED if progress.closing else Status.IDLE
    progress.start_turn()
    run.show()
    return None
