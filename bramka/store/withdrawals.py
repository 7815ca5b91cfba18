"""Taking back a call that waits. It needs no right to decide, because it can only keep a call from running."""

from bramka.core.base import ids
from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Run
from bramka.core.base.wire import Receipt, ReceiptStatus, Withdrawal
from bramka.core.gate.approval_record import ApprovalState
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.marks import Withdrawn
from bramka.core.records.audit import Event
from bramka.store import approvals, audit, calls, decisions, ledger, rechecks, runs, secrets, trees
from bramka.store.database import Tx
from bramka.store.decisions import MAX_COMMENT, Signal

MODEL = "the agent"
STOPPED = "stopped"


def by_signal(tx: Tx, run: Run, signal: Signal) -> Receipt:
    """Judge one `withdraw` signal, once."""
    trees.lock(tx, run)
    if judged := decisions.judged(tx, run.id, signal):
        return judged
    masker = secrets.masker(tx, run.id).for_logs
    about = {"identity": masker.preview(signal.identity, 256), "sent_at": signal.at}
    try:
        sent = Withdrawal.from_outside(signal.value)
        about |= {"by": masker.preview(sent.by or "", 256), "comment": masker.preview(sent.reason or "", MAX_COMMENT)}
        about |= {"approval_id": masker.preview(sent.approval_id, 256)}
        receipt = _withdraw(tx, run, sent.approval_id, about)
    except InvalidInput as error:
        receipt = Receipt(status=ReceiptStatus.MALFORMED, detail=str(error))
    if not receipt.counted:
        about |= {"verdict": "withdraw", "receipt": receipt.status, "reason": masker.text(receipt.detail)}
        audit.append(tx, run, Event.DECISION_IGNORED, **about)
    decisions.keep_receipt(tx, run, signal, receipt)
    return receipt


def by_model(tx: Tx, run_id: str, approval_id: str) -> Receipt:
    """Its activity may be repeated, so a call that is withdrawn already counts."""
    trees.lock(tx, run := runs.require(tx, run_id))
    named, delegation = approvals.get(tx, approval_id), calls.find(tx, "c_" + approval_id.removeprefix("a_"))
    if delegation and delegation.delegates and delegation.run == run.id:
        return _withdraw_task(tx, run, delegation)
    if named and named.root == run.id:
        run = runs.require(tx, named.run)
        rechecks.add(tx, [run.id])
    receipt = _withdraw(tx, run, approval_id, {"by": MODEL})
    return receipt.but(status=ReceiptStatus.ACCEPTED) if receipt.status is ReceiptStatus.REPEATED else receipt


def for_witness(tx: Tx, run_id: str, approval_id: str) -> Withdrawn | None:
    """Names the call by the approval that a restore is least likely to lose. `None` if there is no such approval."""
    if (named := approvals.get(tx, approval_id)) is None:
        return None
    first, *_ = *calls.earlier_versions(tx, calls.get(tx, named.call_id)), named.call_id
    return Withdrawn(run=run_id, approval_id=ids.approval_id(first))


def put_back(tx: Tx, withdrawn: Withdrawn) -> None:
    """Make a withdrawal again, unless the store has it or has lost its run."""
    if (run := runs.get(tx, withdrawn.run)) and withdrawn.by_model:
        by_model(tx, run.id, withdrawn.approval_id)
    elif run:
        trees.lock(tx, run)
        _withdraw(tx, run, withdrawn.approval_id, {"by": "not known"})


def _withdraw_task(tx: Tx, run: Run, call: CallRecord) -> Receipt:
    """Stop a sub-agent. Its call's result will say what it had done."""
    if not (call.state.open or call.withdrawn):
        return Receipt(status=ReceiptStatus.ALREADY_DECIDED, detail="the sub-agent has ended")
    child = trees.child_of(tx, call.id)
    for gate in approvals.pending_in(tx, child) if child else ():
        _withdraw(tx, runs.require(tx, gate.run), gate.shown.approval_id, {"by": MODEL})
    calls.save_notes(tx, call.but(withdrawn=True))
    ledger.abandon(tx, run, [call.id], "its task was withdrawn")
    return Receipt(status=ReceiptStatus.ACCEPTED, detail=STOPPED)


def _withdraw(tx: Tx, run: Run, approval_id: str, about: dict[str, object]) -> Receipt:
    named = approvals.get(tx, approval_id)
    if named is None or named.run != run.id:
        return Receipt(status=ReceiptStatus.UNKNOWN_APPROVAL, detail="this run has no such approval")
    # Whoever takes a call back means it as it stands now, though it has been amended or asked about again.
    call = calls.latest_version(tx, named.call_id)
    gate = approvals.of_call(tx, call) or named
    if call.withdrawn:
        return Receipt(status=ReceiptStatus.REPEATED, detail="it was withdrawn already")
    if call.started_at or call.state is CallState.DONE:
        late = "it has been answered" if call.is_question else "it was approved, and the call has started"
        return Receipt(status=ReceiptStatus.ALREADY_DECIDED, detail=late)
    if call.state is not CallState.PROPOSED:
        closed = None if gate.state is ApprovalState.APPROVED else gate.closed_receipt(tx.now())
        return closed or Receipt(status=ReceiptStatus.CANCELLED, detail="the call has ended, and did not run")
    about = about | {"approval_id": gate.shown.approval_id, "call_id": call.id, "tool": call.tool}
    audit.append(tx, run, Event.APPROVAL_WITHDRAWN, **about)
    approvals.save(tx, run, gate, gate.void(tx.now(), "").but(withdrawn=True))
    reason = f" The reason given: {about['comment']}" if about.get("comment") else ""
    ended = call.ended(CallState.REFUSED, f"The call was withdrawn, so it did not run.{reason}").but(withdrawn=True)
    ledger.skip_after(tx, run, calls.save(tx, run, call, ended))
    return Receipt(status=ReceiptStatus.ACCEPTED, detail="withdrawn")
