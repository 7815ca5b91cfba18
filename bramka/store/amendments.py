"""An amendment is a new call that takes the place of the old one, with an approval of its own and no earlier votes."""

from datetime import datetime
from typing import NamedTuple

from bramka.core.base.runs import Run
from bramka.core.base.wire import Receipt, ReceiptStatus, Verdict
from bramka.core.gate.admission import Action, Admission, Candidate
from bramka.core.gate.approval_record import ApprovalRecord, Vote
from bramka.core.gate.call_record import CallRecord
from bramka.core.records.audit import Event
from bramka.store import admissions, approvals, audit, calls, ledger
from bramka.store.database import Tx

MAX_AMENDMENTS = 50


class Successor(NamedTuple):
    call: CallRecord
    admission: Admission
    value_key: str
    vote: Vote
    """The amender's approval of it, which counts if they may decide it and the facts are as they saw them."""
    approval_id: str
    asked_at: datetime


def judge(
    tx: Tx, run: Run, original: ApprovalRecord, vote: Vote, amended: Candidate | None
) -> tuple[Receipt, Successor | None]:
    """The receipt for an amendment by somebody who may decide on `original`. Nothing is written."""
    if amended is None:
        return Receipt(status=ReceiptStatus.REFUSED, detail="no worker could check the amendment"), None
    # It must satisfy the old call's policy and its own, so that neither lowering nor raising an amount escapes one.
    before = calls.get(tx, original.call_id).but(policies=original.policies)
    if len(calls.earlier_versions(tx, before)) >= MAX_AMENDMENTS:
        return Receipt(status=ReceiptStatus.REFUSED, detail=f"it has been amended {MAX_AMENDMENTS} times already"), None
    admission, call = ledger.admit_amendment(tx, run, amended, before)
    if admission.action is not Action.ASK:
        return Receipt(status=ReceiptStatus.REFUSED, detail=admission.reason), None
    approving = vote.but(verdict=Verdict.APPROVE)
    # After a restore the facts could differ again. A deadline from now gives their approval another id then.
    now = tx.now() if call.facts_changes else vote.at
    # It counts as open since the old one was, so that a group which was escalated to keeps its right.
    gate = approvals.new(run, call, approvals.next_number(tx, call), original.opened_at, now)
    successor = Successor(call, admission, amended.value_key, approving, gate.shown.approval_id, now)
    if call.facts_changes:
        detail = f"amended, as {gate.shown.approval_id}: the facts have changed, so look again"
        return Receipt(status=ReceiptStatus.COUNTED, detail=detail), successor
    gate, receipt = gate.judge(approving)
    if receipt.status is ReceiptStatus.ACCEPTED:
        detail = f"amended and approved, as {gate.shown.approval_id}"
    else:
        why = "" if receipt.counted else f" ({receipt.detail})"
        detail = f"amended, as {gate.shown.approval_id}: {gate.missing()} more must approve{why}"
    status = ReceiptStatus.ACCEPTED if not gate.pending else ReceiptStatus.COUNTED
    return Receipt(status=status, detail=detail), successor


def supersede(tx: Tx, run: Run, original: ApprovalRecord, successor: Successor) -> None:
    before, call, at = calls.get(tx, original.call_id), successor.call, successor.vote.at
    versions = {"arguments": call.shown, "original": before.shown, "call_id": call.id, "amends": before.id}
    about = {"tool": call.tool, "approver": successor.vote.approver, "approval_id": original.shown.approval_id}
    audit.append(tx, run, Event.CALL_AMENDED, **about, **versions)
    approvals.save(tx, run, original, original.cancel(at).but(superseded_by=successor.approval_id))
    calls.save(tx, run, before, before.skipped("an approver amended it").but(superseded_by=call.id))
    admissions.add(tx, call, "proposal", successor.admission, successor.value_key)
    opened = approvals.add(tx, run, calls.insert(tx, run, call), successor.asked_at, since=original.opened_at)
    if call.facts_changes:
        return
    approvals.save(tx, run, opened, voted := opened.judge(successor.vote)[0])
    if not voted.pending:
        ledger.take_comments(tx, run, voted)
