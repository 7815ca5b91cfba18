"""The gate's activities: `ask` opens approvals, and `settle` is the only way that one is decided or expires."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from temporalio import activity

from bramka.activities import amending, delegating, forwarding, restoring, signals, telemetry
from bramka.activities.amending import Amended
from bramka.activities.boundary import execution
from bramka.activities.reviving import revive_if_reset
from bramka.activities.runtime import Runtime
from bramka.activities.validation import planned
from bramka.core.base.errors import InvalidInput
from bramka.core.base.ids import approval_id
from bramka.core.base.runs import Run
from bramka.core.base.steps import ApprovalStatus, Ask, Settle, Settled
from bramka.core.base.wire import ChatMessage, Withdrawal
from bramka.core.definitions.approval import Approval
from bramka.core.gate.approval_record import ApprovalRecord, ApprovalState
from bramka.core.gate.marks import AskedAgain, Mark
from bramka.core.records.audit import Event
from bramka.store import (
    Tx,
    approvals,
    audit,
    calls,
    decisions,
    heard,
    ledger,
    rechecks,
    recovery,
    runs,
    secrets,
    transcripts,
    trees,
    withdrawals,
)
from bramka.store.decisions import Signal


async def ask(runtime: Runtime, request: Ask) -> ApprovalStatus:
    run = await runtime.run(request.run)
    await revive_if_reset(runtime, run, request.calls)
    gates = await runtime.store.write_durably(_ask, run, request.calls, activity.info().started_time)
    return await _status(runtime, run, request.calls, gates, known=())


async def settle(runtime: Runtime, request: Settle) -> Settled:
    run, client = await runtime.run(request.run), activity.client()
    # A deploy may have put an approved call to a person again.
    about = request.waiting + request.approved
    await revive_if_reset(runtime, run, about)
    *earlier, current = request.cursors
    found: list[Signal] = []
    for cursor in earlier:
        found += await signals.read_closed(client, run.workflow_id, cursor.execution or "", cursor.after)
    latest, after = await signals.read(client, run.workflow_id, execution(), current.after)
    owned = await runtime.store.read(forwarding.by_owner, run, found + latest) if found or latest else {}
    own = owned.pop(run.id, [])
    for owner, theirs in owned.items():
        await _forward(runtime, await runtime.run(owner), theirs, run)
    # A claim may have opened an approval that the workflow does not wait for yet.
    if run.lineage and (about or any(signal.name in signals.ON_APPROVALS for signal in own)):
        own = await forwarding.with_others(activity.client(), runtime.store, run, own, run)
    if request.delegations:
        await delegating.notice_failed_starts(runtime, run, request.delegations)
    amended = await amending.candidates(runtime, run, own)
    policy = _policy(runtime, run)
    gates, settled = await restoring.write(
        runtime.witness, lambda tx: _settle(tx, run, request, own, policy, amended), lambda tx: _mark(tx, run, own)
    )
    for gate in gates:
        if not gate.pending and gate.call_id not in request.approved:
            telemetry.approval_closed(run, gate)
    # The workflow has let go of what it showed of an approval that was given, and a restore may have opened it again.
    return settled.but(**dict(await _status(runtime, run, about, gates, known=request.waiting)), after=after)


async def _forward(runtime: Runtime, owner: Run, found: Sequence[Signal], sent_to: Run) -> None:
    """Judge decisions that were sent to a run above the one that asked, and have that one look again."""
    found = await forwarding.with_others(activity.client(), runtime.store, owner, found, sent_to)
    amended, policy = await amending.candidates(runtime, owner, found), _policy(runtime, owner)

    def judge(tx: Tx) -> None:
        trees.lock(tx, owner)
        runs.require(tx, owner.id)  # This worker may remember a run that a restore has just lost.
        for signal in found:
            _judge(tx, owner, signal, policy, amended)
        rechecks.add(tx, [owner.id])

    await restoring.write(runtime.witness, judge, lambda tx: _mark(tx, owner, found))


def _mark(tx: Tx, run: Run, judged: Sequence[Signal]) -> Mark | None:
    """What recovery could not learn from these signals alone. Any other decision it judges again."""
    named = set()
    for signal in (one for one in judged if one.name == "withdraw"):
        with suppress(InvalidInput):
            named.add(Withdrawal.from_outside(signal.value).approval_id)
    withdrawn = tuple(filter(None, (withdrawals.for_witness(tx, run.id, one) for one in named)))
    receipts = {one.id: decisions.judged(tx, run.id, one) for one in judged if one.amendment}
    refused = tuple(signal for signal, receipt in receipts.items() if receipt and not receipt.counted)
    counted = (one for one in judged if one.amendment and one.id not in refused)
    amended = (
        calls.latest_version(tx, gate.call_id) for one in counted if (gate := approvals.get(tx, one.approval_id))
    )
    asked = tuple(one for call in amended if call.facts_changes for one in recovery.asked_again(tx, call))
    return Mark(withdrawn=withdrawn, refused=refused, asked_again=asked) if withdrawn or refused or asked else None


def _policy(runtime: Runtime, run: Run) -> Callable[[str], Approval | None]:
    live = runtime.agents.get(run.agent)
    return live.approval if live else lambda _: None


def _ask(tx: Tx, run: Run, call_ids: Sequence[str], now: datetime) -> list[ApprovalRecord]:
    decisions.ask(tx, run, call_ids, now)
    ledger.close_hopeless(tx, run, call_ids)
    return decisions.ask(tx, run, call_ids, now)


def _settle(
    tx: Tx,
    run: Run,
    request: Settle,
    found: Sequence[Signal],
    policy: Callable[[str], Approval | None],
    amended: Mapping[str, Amended],
) -> tuple[list[ApprovalRecord], Settled]:
    trees.lock(tx, run)
    runs.check_writable(tx, run.id)
    messages: list[str] = []
    for signal in found:
        if signal.name in signals.ON_APPROVALS:
            _judge(tx, run, signal, policy, amended)
        elif signal.name == signals.UNDONE:
            heard.undo(tx, run.id, signal.id)
        elif signal.name == "message" and _accept_message(tx, run, signal, has_room=len(messages) < request.room):
            messages.append(signal.id)
    # Only now, so that a decision which had counted before the restore does not go on record as ignored.
    for call_id, shown in request.asked_again.items():
        recovery.refuse_if_lost(tx, AskedAgain(call_ids=(call_id,), approval_id=shown))
    ledger.close_hopeless(tx, run, request.waiting + request.approved)
    # Time passes only now, when every decision that came before the timer has been judged.
    gates = decisions.tick(tx, run, request.waiting + request.approved, request.fired)
    settled = Settled(after=0, messages=tuple(messages))
    return gates, _with_sub_agents(tx, run, request, settled) if request.delegations else settled


def _judge(
    tx: Tx, run: Run, signal: Signal, policy: Callable[[str], Approval | None], amended: Mapping[str, Amended]
) -> None:
    if signal.name == "withdraw":
        withdrawals.by_signal(tx, run, signal)
        return
    candidate, sensitive = amended.get(signal.id, (None, ()))
    secrets.remember(tx, run.id, sensitive)
    decisions.decide(tx, run, signal, policy, candidate)


def _with_sub_agents(tx: Tx, run: Run, request: Settle, settled: Settled) -> Settled:
    returned = tuple(one for one in request.delegations if not calls.get(tx, one).state.open)
    rechecks.done(tx, returned)
    waiting = (gate.shown for gate in approvals.pending_in(tx, run.id) if gate.run != run.id)
    below = {one.approval_id: None if one.approval_id in request.below else one.without_facts() for one in waiting}
    return settled.but(returned=returned, below=below)


def _accept_message(tx: Tx, run: Run, signal: Signal, has_room: bool) -> bool:
    message = None
    try:
        message = ChatMessage.from_outside(signal.value)
        if not (has_room or (message.id and heard.by_key(tx, run.id, message.id))):
            raise InvalidInput("the run is not an open chat, or has too many unread messages")
    except InvalidInput as error:
        if transcripts.save_message(tx, run.id, signal.id, None):
            about = {"key": message.id} if message and message.id else {}
            audit.append(tx, run, Event.MESSAGE_IGNORED, **about, sent_at=signal.at, reason=str(error))
        return False
    return heard.accept(tx, run, signal.id, message, signal.at) and has_room


async def _status(
    runtime: Runtime, run: Run, call_ids: Sequence[str], gates: Sequence[ApprovalRecord], known: Sequence[str]
) -> ApprovalStatus:
    """Where the approvals of these calls stand. An amended call's stands for its original's.

    The workflow shows those of the `known` calls already, so they are sent again only if they have changed.
    """
    replaced = {}
    if amended := {gate.call_id for gate in gates} - set(call_ids):
        for one in call_ids:
            if (call := await runtime.store.read(calls.latest_version, one)).id in amended:
                replaced[one] = planned(await runtime.active_run(run.id, call.manifest), call)
    newer = (g for g in gates if g.call_id not in known or _is_not_as_asked(g))
    return ApprovalStatus(
        open={gate.call_id: gate.wake_at() for gate in gates if gate.pending},
        approved=tuple(gate.call_id for gate in gates if gate.state is ApprovalState.APPROVED),
        shown={gate.call_id: gate.shown.without_facts() for gate in newer if gate.pending},
        replaced=replaced,
    )


def _is_not_as_asked(gate: ApprovalRecord) -> bool:
    return len(gate.policies) > 1 or gate.shown.approval_id != approval_id(gate.call_id)
