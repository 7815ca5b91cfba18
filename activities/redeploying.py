"""Checking a call that waits against the code that this worker has."""

from bramka.activities import restoring, signals
from bramka.activities.live import Unanswered
from bramka.activities.not_found import describe
from bramka.activities.runtime import Runtime
from bramka.activities.validation import CallValidator
from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Run
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.marks import Mark
from bramka.core.gate.redeploying import Change, Fate, change_to
from bramka.store import Tx, approvals, decisions, recovery, redeploys, secrets


async def judge(validator: CallValidator, call: CallRecord, gate: ApprovalRecord) -> Change:
    """This asks the tool's rules, and writes nothing."""
    try:
        return change_to(call, gate, await validator.under_new_code(call))
    except InvalidInput as refusal:
        fate = Fate.UNKNOWN if isinstance(refusal, Unanswered) else Fate.CLOSES
        return Change(fate, validator.masker.preview(str(refusal), 2_000))


async def bring_up_to_date(runtime: Runtime, call: CallRecord) -> bool:
    """Say whether that is done with. Raises `Outdated` if it is for a worker with newer code to do."""
    active, store = await runtime.active_run(call.run, call.manifest), runtime.store
    await runtime.give_way(active.live, call.version)
    if gate := await store.read(approvals.of_call, call):
        known = await store.read(secrets.masker, call.run)
        change = await judge(validator := CallValidator(active, known), call, gate)
        if change.fate in (Fate.ASKS_AGAIN, Fate.CLOSES) and await _may_have_closed(runtime, active.run, gate):
            return False
        sensitive = validator.masker.secrets - known.secrets
        await restoring.write(
            runtime.witness,
            lambda tx: redeploys.apply(tx, active.run, call, change, active.live.version, sensitive),
            lambda tx: _mark(tx, call, gate),
        )
    return True


def _mark(tx: Tx, call: CallRecord, before: ApprovalRecord) -> Mark | None:
    asked = tuple(one for one in recovery.asked_again(tx, call) if one.approval_id != before.shown.approval_id)
    return Mark(asked_again=asked) if asked else None


async def _may_have_closed(runtime: Runtime, run: Run, gate: ApprovalRecord) -> bool:
    """A decision or a deadline that came while no worker was up must be judged before the approval is voided."""
    client, store = runtime.witness.client, runtime.store
    if not gate.pending or (latest := await describe(client, run)) is None:
        return False
    if signals.held_since(latest):
        return True
    for signal in await signals.read_closed(client, run.workflow_id, latest.run_id, 0, signals.ON_APPROVALS):
        if signal.approval_id == gate.shown.approval_id and not await store.read(decisions.judged, run.id, signal):
            return True
    return store.now() >= gate.shown.expires_at
