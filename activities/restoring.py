"""Finding that the store has gone back in time, and putting back what Temporal still knows."""

import uuid
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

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
from bramka.core.gate.marks import Claim, Mark, Withdrawn
from bramka.core.privacy.logs import logger
from bramka.store import Store, Tx, approvals, decisions, marks, recovery, runs, withdrawals
from bramka.store.decisions import Signal

T = TypeVar("T")

_PAGE = 200


async def check(witness: Witness) -> None:
    """Make the store's record true, if it has gone back."""
    if await witness.store.read(marks.missing, await witness.latest()):
        async with witness.recovering:  # Those that wait here then find nothing left to put back.
            await recover(witness)


async def write(witness: Witness, work: Callable[[Tx], T], withdrawn: Withdrawn | None = None) -> T:
    """For a write that may record that a call did not run. It is made only in a store that has lost no effect.

    A check before the write would not do, since the store can go back between the two. Temporal is told of `withdrawn`.
    """
    mark = withdrawn and Mark(id=uuid.uuid4().hex, withdrawn=withdrawn)

    def unless_behind(tx: Tx, witnessed: Sequence[str]) -> tuple[T, bool]:
        if marks.missing(tx, witnessed):
            raise marks.WentBack
        return work(tx), bool(mark and not marks.unacknowledged(tx) and marks.add(tx, mark.id))

    try:
        done, is_marked = await witness.store.write_durably(unless_behind, await witness.latest())
    except marks.WentBack:
        await check(witness)
        done, is_marked = await witness.store.write_durably(unless_behind, await witness.latest())
    if mark and is_marked:
        await witness.record(mark)
    return done


async def recover(witness: Witness) -> None:
    """Stop all effects, and put back those that the store has lost. It is safe to repeat, and for several to do."""
    store, client = witness.store, witness.client
    lost, incomplete = await witness.lost()
    if not lost:
        return
    claims = {mark.claim.call.id: mark.claim for mark in lost if mark.claim}
    await store.write_durably(marks.note_restore, lost[0].id, len(claims), incomplete)
    logger.error("%s Putting back %d effects that it has lost.", marks.WentBack(), len(claims))
    withdrawn = [mark.withdrawn for mark in lost if mark.withdrawn]
    await _judge_again(witness, {one.run for one in withdrawn if not one.by_model}, claims)
    async for waiting in _runs_that_wait(store):
        await _judge_again(witness, waiting, claims)
    for claim in claims.values():
        await store.write_durably(recovery.put_back, claim, *await _outcome(client, claim))
    for one in (one for one in withdrawn if one.by_model):
        if await store.read(runs.get, one.run):
            await store.write_durably(withdrawals.by_model, one.run, one.by_model)
    # Last, so that a worker which dies on the way leaves the store to be found behind again.
    await store.write_durably(lambda tx: [marks.add(tx, mark.id) for mark in lost])


async def _runs_that_wait(store: Store) -> AsyncIterator[set[str]]:
    after = None
    while gates := await store.read(approvals.pending, _PAGE, after):
        yield {gate.run for gate in gates}
        after = (gates[-1].shown.expires_at, gates[-1].shown.approval_id)


async def _judge_again(witness: Witness, run_ids: Collection[str], started: Collection[str]) -> None:
    """Their approvals may have been decided or withdrawn since. The calls in `started` ran, whatever the store says."""
    store, client = witness.store, witness.client
    for run in [await store.read(runs.get, one) for one in run_ids]:
        if run and run.namespace == client.namespace and (latest := await describe(client, run)):
            sent = await signals.read_closed(client, run.workflow_id, latest.run_id, 0, signals.ON_APPROVALS)
            sent = await forwarding.with_others(client, store, run, sent, run) if run.lineage else sent
            await store.write_durably(_judge, run, sent, started)


def _judge(tx: Tx, run: Run, sent: Sequence[Signal], started: Collection[str]) -> None:
    known = {gate.shown.approval_id: gate.call_id for gate in approvals.of_run(tx, run.id)}
    for signal in sent:
        # One on an approval that the store has lost would go on record as ignored, which it was not.
        if not isinstance(signal.value, dict) or not (call := known.get(str(signal.value.get("approval_id")))):
            continue
        if signal.name == "withdraw":
            if call not in started:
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
