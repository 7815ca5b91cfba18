"""Putting back into a store that has gone back in time what Temporal still knows."""

import uuid
from collections.abc import AsyncIterator, Callable, Container, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.converter import ActivitySerializationContext

from bramka.activities import forwarding, signals
from bramka.activities.not_found import describe, unless_not_found
from bramka.activities.witness import Witness
from bramka.core.base.runs import Run
from bramka.core.base.steps import Called
from bramka.core.base.wire import Outcome
from bramka.core.gate.admission import CallPolicy, Candidate
from bramka.core.gate.call_record import CallState
from bramka.core.gate.marks import Claim
from bramka.core.privacy.logs import logger
from bramka.store import Store, Tx, approvals, calls, decisions, marks, recovery, runs, withdrawals
from bramka.store.decisions import Signal

_PAGE = 200
_REFUSED = "it was refused before a restore, which has lost the reason."


class _Writes:
    """Each leaves a mark that the next one needs. So none is made after a second restore has undone an earlier one."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last: list[str] = []

    async def make(self, work: Callable[[Tx], object]) -> None:
        """Raises `WentBack` if the store has gone back again."""
        needed, mark = self._last, uuid.uuid4().hex

        def linked(tx: Tx) -> None:
            marks.require(tx, needed)
            work(tx)
            marks.add(tx, mark)

        await self._store.write_durably(linked)
        self._last = [mark]


async def recover(witness: Witness) -> None:
    """Stop all effects, and put back those that the store has lost. It is safe to repeat, and for several to do."""
    while True:
        with suppress(marks.WentBack):
            return await _recover(witness, _Writes(witness.store))


async def _recover(witness: Witness, writes: _Writes) -> None:
    await writes.make(lambda _: None)
    lost, incomplete = await witness.lost()
    if not lost:
        return
    claims = {mark.claim.call.id: mark.claim for mark in lost if mark.claim}
    await writes.make(lambda tx: marks.note_restore(tx, lost[0].id, len(claims), incomplete))
    logger.error("%s Putting back %d effects that it has lost.", marks.WentBack(), len(claims))
    with_effects, later = {claim.run.id for claim in claims.values()}, []
    started = {one for claim in claims.values() for one in (claim.call.id, *claim.replaces)}
    refused = {signal for mark in lost for signal in mark.refused}
    async for run, sent in _sent_to_waiting_runs(witness):
        again = partial(_judge, run=run, sent=sent, refused=refused)
        await writes.make(partial(again, started=started))
        if run.id in with_effects:
            later.append(partial(again, started=()))
    for claim in claims.values():
        state, preview = await _outcome(witness.client, claim)
        await writes.make(partial(recovery.put_back, claim=claim, state=state, preview=preview))
    for judge in later:
        await writes.make(judge)
    for withdrawn in (one for mark in lost for one in mark.withdrawn):
        await writes.make(partial(withdrawals.put_back, withdrawn=withdrawn))
    for asked in (one for mark in lost for one in mark.asked_again):
        await writes.make(partial(recovery.refuse_if_lost, asked=asked))
    # Last, so that a worker which dies on the way leaves the store to be found behind again.
    await writes.make(lambda tx: [marks.add(tx, mark.id) for mark in lost])


async def _sent_to_waiting_runs(witness: Witness) -> AsyncIterator[tuple[Run, list[Signal]]]:
    """A call that waits in the store may have been decided or withdrawn since."""
    store, client, after = witness.store, witness.client, ""
    while page := await store.read(runs.running, _PAGE, after):
        for run in (row.run for row in page if row.run.namespace == client.namespace):
            since = await store.read(_waiting_since, run.id)
            if since and (latest := await describe(client, run)):
                sent = await signals.read_since(client, run.workflow_id, latest.run_id, since)
                yield run, await forwarding.with_others(client, store, run, sent, run) if run.lineage else sent
        after = page[-1].run.id


def _waiting_since(tx: Tx, run: str) -> datetime | None:
    gates = (approvals.of_call(tx, call) for call in calls.unfinished(tx, run) if call.state is CallState.PROPOSED)
    return min((gate.opened_at for gate in gates if gate), default=None)


def _judge(tx: Tx, run: Run, sent: Sequence[Signal], refused: Container[str], started: Container[str]) -> None:
    """Judge signals again, in order. `started` are the calls whose effects have yet to be put back."""
    call_of = {gate.shown.approval_id: gate.call_id for gate in approvals.of_run(tx, run.id)}
    amended = set()
    # One on an approval that the store has lost would go on record as ignored, which it was not.
    for signal in (one for one in sent if one.approval_id in call_of and not decisions.judged(tx, run.id, one)):
        call_id = call_of[signal.approval_id]
        if signal.name == "withdraw":
            if call_id not in started:  # Or it came too late, which shows only once the effect is back.
                withdrawals.by_signal(tx, run, signal)
        elif signal.approval_id in amended or (signal.amendment and signal.id not in refused):
            # It has counted, or a worker with the tool has yet to judge it. Later decisions stay behind it.
            amended.add(signal.approval_id)
        else:
            refusal = Candidate(calls.get(tx, call_id), CallPolicy(refusal=_REFUSED)) if signal.amendment else None
            decisions.decide(tx, run, signal, lambda _: None, refusal)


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
