"""The store as the gate's authority: a deadline and a verdict are each written once, both by Temporal's clock."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from bramka.core.base.data import clip
from bramka.core.base.errors import InvalidInput, NotFound
from bramka.core.base.runs import Run
from bramka.core.base.wire import Decision, Receipt, ReceiptStatus, Verdict
from bramka.core.definitions.approval import Approval
from bramka.core.gate import signing
from bramka.core.gate.admission import Candidate
from bramka.core.gate.approval_record import ApprovalRecord, ApprovalState, Vote
from bramka.core.gate.call_record import NO_TENANT, CallState, Denial
from bramka.core.records.audit import Event
from bramka.store import amendments, approvals, audit, calls, denials, keys, ledger, secrets, suspensions, trees
from bramka.store.database import Tx
from bramka.store.suspensions import Suspension

MAX_COMMENT = 10_000


@dataclass(frozen=True)
class Signal:
    id: str
    name: str
    at: datetime
    """When Temporal recorded it."""
    identity: str
    """The sender's own claim."""
    value: object
    """Its one argument. `None` if it had none, several, or one that is not JSON."""

    @property
    def approval_id(self) -> str:
        """The approval that it names, if any. Nothing has checked it."""
        return str(self.value.get("approval_id"))[:256] if isinstance(self.value, dict) else ""

    @cached_property
    def amendment(self) -> Decision | None:
        """Its decision, if that is a well-formed amendment."""
        with suppress(InvalidInput):
            if self.name == "decide" and (decision := Decision.from_outside(self.value)).verdict is Verdict.AMEND:
                return decision
        return None


def ask(tx: Tx, run: Run, call_ids: Sequence[str], now: datetime) -> list[ApprovalRecord]:
    """Open an approval for each call that has none yet."""
    trees.lock(tx, run)
    gates = []
    for call in (calls.latest_version(tx, call_id) for call_id in call_ids):
        gate = approvals.of_call(tx, call)
        if gate is None and call.state is CallState.PROPOSED:
            gate = approvals.add(tx, run, call, now)
        gates += [gate] if gate else []
    return gates


def decide(
    tx: Tx, run: Run, signal: Signal, live_policy: Callable[[str], Approval | None], amended: Candidate | None = None
) -> Receipt:
    """Judge one `decide` signal, once. Whatever it holds goes on record.

    `amended` is the call that an amendment makes, which only a worker that has the tool can validate.
    """
    trees.lock(tx, run)
    if before := judged(tx, run.id, signal):
        return before
    masker = secrets.masker(tx, run.id)
    sent = signal.value if isinstance(signal.value, dict) else {}
    said = {
        name: masker.preview(value, MAX_COMMENT if name == "comment" else 256)
        for name in ("approval_id", "verdict", "approver", "comment")
        if isinstance(value := sent.get(name), str)
    }
    receipt, change, token, vote = _judge(tx, run, signal, said.get("comment", ""), live_policy)
    successor = None
    if change and vote and vote.verdict is Verdict.AMEND and receipt.counted:
        receipt, successor = amendments.judge(tx, run, change[1], vote, amended)
    vote = vote if receipt.counted else None
    if "comment" in said:  # The vote keeps what guardrails hide, so that the model can be given placeholders for it.
        said["comment"] = masker.for_logs.text(said["comment"])
    audit.append(
        tx,
        run,
        Event.DECISION_COUNTED if vote else Event.DECISION_IGNORED,
        **said,
        **({"assurance": vote.assurance, "key": vote.key} if vote else {}),
        sent_at=signal.at,
        identity=masker.preview(signal.identity, 256),
        receipt=receipt.status,
        reason=masker.text(receipt.detail),
    )
    keep_receipt(tx, run, signal, receipt, token)
    if change and successor:
        amendments.supersede(tx, run, change[0], successor)
    elif change:
        _save(tx, run, *change)
    return receipt


def tick(tx: Tx, run: Run, call_ids: Sequence[str], now: datetime | None) -> list[ApprovalRecord]:
    """The approvals of these calls as they stand, after reminding, escalating or expiring if `now` says so."""
    gates = []
    for call_id in call_ids:  # In the step's order, since one that expires cancels those after it.
        call = calls.latest_version(tx, call_id)
        if (before := approvals.of_call(tx, call)) is None:
            if call.state is not CallState.PROPOSED:  # A restore has lost its approval, and recovery has moved it on.
                continue
            raise NotFound(f"The approval of call {call_id} is not in the store. Check BRAMKA_STORE.")
        gates.append(before.tick(now) if now else before)
        _save(tx, run, before, gates[-1])
    return gates


def judged(tx: Tx, run: str, signal: Signal) -> Receipt | None:
    return tx.one(Receipt, "SELECT body FROM decisions WHERE run = ? AND id = ?", run, signal.id)


def keep_receipt(tx: Tx, run: Run, signal: Signal, receipt: Receipt, token: str | None = None) -> None:
    request_id = signal.value.get("request_id") if isinstance(signal.value, dict) else None
    request_id = clip(request_id, 128) if isinstance(request_id, str) else None
    sql = "INSERT INTO decisions (run, id, request_id, token, at, body) VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(sql, run.id, signal.id, request_id, token, signal.at, receipt)


def receipt(tx: Tx, request_id: str) -> Receipt | None:
    """The first one: a reset sends a signal through again."""
    return tx.one(Receipt, "SELECT body FROM decisions WHERE request_id = ? ORDER BY at LIMIT 1", request_id)


class _Judgement(NamedTuple):
    receipt: Receipt
    change: tuple[ApprovalRecord, ApprovalRecord] | None = None
    token: str | None = None
    """The id of a genuine token, which is now spent whether or not it counted."""
    vote: Vote | None = None


def _judge(tx: Tx, run: Run, signal: Signal, comment: str, live_policy: Callable[[str], Approval | None]) -> _Judgement:
    try:
        decision = Decision.from_outside(signal.value)
    except InvalidInput as error:
        return _Judgement(Receipt(status=ReceiptStatus.MALFORMED, detail=str(error)))
    before = approvals.get(tx, decision.approval_id)
    if before is None or before.run != run.id:
        return _Judgement(Receipt(status=ReceiptStatus.UNKNOWN_APPROVAL, detail="this run has no such approval"))
    before.check_supported()
    if mismatch := before.mismatch(decision):
        return _Judgement(Receipt(status=ReceiptStatus.MALFORMED, detail=mismatch))
    if late := before.closed_receipt(signal.at):
        return _Judgement(late)
    if before.is_too_early(decision, signal.at):
        return _Judgement(
            Receipt(status=ReceiptStatus.UNKNOWN_APPROVAL, detail="it was sent before the approval opened")
        )
    vote, token = Vote(approver=decision.approver, verdict=decision.verdict, comment=comment, at=signal.at), None
    if decision.token:
        try:
            key, groups = signing.verify(decision, before.shown, signal.at, lambda key_id: keys.get(tx, key_id))
        except InvalidInput as error:
            return _Judgement(Receipt(status=ReceiptStatus.UNAUTHORISED, detail=str(error)))
        vote, token = vote.but(key=key, groups=groups), signing.token_id(decision.token)
        # A reset sends signals through again with new times, and anyone who reads the history can too.
        if tx.value("SELECT 1 FROM decisions WHERE run = ? AND token = ?", run.id, token):
            return _Judgement(Receipt(status=ReceiptStatus.REPEATED, detail="this token was sent before"))
    gate, receipt = before.but(starter=run.starter).under(live_policy(before.shown.tool)).judge(vote)
    return _Judgement(receipt, (before, gate), token, vote)


def _save(tx: Tx, run: Run, before: ApprovalRecord, gate: ApprovalRecord) -> None:
    """A denial, an expiry or an answer is also the call's result."""
    approvals.save(tx, run, before, gate)
    if not before.pending or gate.state in (ApprovalState.PENDING, ApprovalState.CANCELLED):
        return
    if gate.state is ApprovalState.APPROVED:
        ledger.take_comments(tx, run, gate)
        return
    call, vote = calls.get(tx, gate.call_id), gate.deciding_vote
    if vote is None:
        ended = call.ended(CallState.EXPIRED, "The approval expired, so the call did not run.")
    else:
        comment = f" Their comment: {vote.comment}" if vote.comment else ""
        ended = call.ended(CallState.DENIED, f"A person denied this call, so it did not run.{comment}")
    ledger.skip_after(tx, run, calls.save(tx, run, call, ended))
    if vote and call.sampled:
        about = {"agent": run.agent, "tool": call.tool, "tenant": run.tenant, "by": vote.approver, "at": vote.at}
        suspensions.add(tx, run, Suspension.model_validate({**about, "approval_id": gate.shown.approval_id}))
    if vote and vote.verdict is Verdict.DENY_ALWAYS:
        denial = Denial(agent=run.agent, tool=call.tool, by=vote.approver, reason="", at=vote.at)
        denials.add(tx, denial.but(tenant=run.tenant or NO_TENANT, approval_id=gate.shown.approval_id))
