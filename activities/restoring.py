"""Finding that the store has gone back in time, and putting back what Temporal still knows."""

from collections.abc import Sequence
from contextlib import suppress

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext

from bramka.activities import forwarding, signals
from bramka.activities.not_found import describe, unless_not_found
from bramka.activities.witness import Witness
from bramka.core.base.runs import Run
from bramka.core.base.steps import Called
from bramka.core.base.wire import Outcome, Verdict
from bramka.core.gate.call_record import CallState
from bramka.core.gate.marks import Claim
from bramka.core.privacy.logs import logger
from bramka.store import Tx, approvals, decisions, marks, recovery, runs, withdrawals
from bramka.store.decisions import Signal

_PAGE = 200


async def check(witness: Witness) -> None:
    """Make the store's record true, if it has gone back. Call this before recording that a call did not run."""
    if await witness.store.read(marks.missing, await witness.latest()):
        async with witness.recovering:  # Those that wait here then find nothing left to put back.
            await recover(witness)


async def recover(witness: Witness) -> None:
    """Stop all effects, and put back those that the store has lost. It is safe to repeat, and for several to do."""
    store, client = witness.store, witness.client
    lost, incomplete = await witness.lost()
    if not lost:
        return
    claims = {mark.claim.call.id: mark.claim for mark in lost if mark.claim}
    await store.write_durably(marks.note_restore, lost[0].id, len(claims), incomplete)
    logger.error("%s Putting back %d effects that it has lost.", marks.WentBack(), len(claims))
    await _judge_decisions_again(witness)
    for claim in claims.values():
        await store.write_durably(recovery.put_back, claim, *await _outcome(client, claim))
    # Last, so that a worker which dies on the way leaves the store to be found behind again.
    await store.write_durably(lambda tx: [marks.add(tx, mark.id) for mark in lost])


async def _judge_decisions_again(witness: Witness) -> None:
    """An approval that is open in the store may have been decided or withdrawn since."""
    store, client, after = witness.store, witness.client, None
    while gates := await store.read(approvals.pending, _PAGE, after):
        for run in [await store.read(runs.get, one) for one in {gate.run for gate in gates}]:
            if run and run.namespace == client.namespace and (latest := await describe(client, run)):
                sent = await signals.read_closed(client, run.workflow_id, latest.run_id, 0, signals.ON_APPROVALS)
                sent = await forwarding.with_others(client, store, run, sent, run) if run.lineage else sent
                await store.write_durably(_judge, run, sent)
        after = (gates[-1].shown.expires_at, gates[-1].shown.approval_id)


def _judge(tx: Tx, run: Run, sent: Sequence[Signal]) -> None:
    known = {gate.shown.approval_id for gate in approvals.of_run(tx, run.id)}
    for signal in sent:
        # One on an approval that the store has lost would go on record as ignored, which it was not.
        if not isinstance(signal.value, dict) or str(signal.value.get("approval_id")) not in known:
            continue
        if signal.name == "withdraw":
            withdrawals.by_signal(tx, run, signal)
        elif signal.value.get("verdict") != Verdict.AMEND:  # If an amended call ran, its mark puts it back.
            decisions.decide(tx, run, signal, lambda _: None)


async def _outcome(client: Client, claim: Claim) -> tuple[CallState, str]:
    """How the run's history says that a call ended, and the preview of its result."""
    handle = client.get_workflow_handle(claim.run.workflow_id, run_id=claim.execution)
    history, scheduled = await unless_not_found(handle.fetch_history()), None
    for event in history.events if history else ():
        if event.activity_task_scheduled_event_attributes.activity_id == claim.activity_id:
            scheduled = event
        elif scheduled and event.activity_task_completed_event_attributes.scheduled_event_id == scheduled.event_id:
            with suppress(Exception):  # What cannot be read is not known.
                called = await _result(client, claim, scheduled, event)
                if called.outcome in (Outcome.DONE, Outcome.FAILED):
                    return CallState(called.outcome), called.preview
    return CallState.UNKNOWN, ""


async def _result(client: Client, claim: Claim, scheduled: HistoryEvent, completed: HistoryEvent) -> Called:
    about = scheduled.activity_task_scheduled_event_attributes
    context = ActivitySerializationContext(
        namespace=client.namespace,
        workflow_id=claim.run.workflow_id,
        workflow_type=claim.run.workflow_type,
        activity_id=about.activity_id,
        activity_type=about.activity_type.name,
        activity_task_queue=about.task_queue.name,
        is_local=False,
    )
    payloads = completed.activity_task_completed_event_attributes.result.payloads
    return Called.model_validate((await client.data_converter.with_context(context).decode(payloads))[0])
