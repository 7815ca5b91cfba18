"""The effect ledger: the rules of admission and of `bramka.core.gate.ledger`, applied under the run's lock."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import dropwhile

from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Run, Status
from bramka.core.conversation.transcript import Transcript
from bramka.core.definitions.results import Result
from bramka.core.gate import admission, ledger
from bramka.core.gate.admission import Action, Admission, Candidate, LedgerState, Rule
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.ledger import Attempt
from bramka.core.records.audit import Event
from bramka.store import (
    accounts,
    admissions,
    approvals,
    audit,
    calls,
    denials,
    ledger_state,
    rechecks,
    runs,
    secrets,
    sub_answers,
    transcripts,
    trees,
)
from bramka.store.database import Tx

_REASON = 2_000


def admit(tx: Tx, run: Run, candidates: Sequence[Candidate], before: Transcript) -> list[CallRecord]:
    """Admit and record one step's calls, before anyone is asked. `before` holds the turn so far."""
    admitted: list[CallRecord] = []
    told: list[CallRecord] = []
    for call, policy, values, once_without_tenant in candidates:
        state = LedgerState()
        if policy.refusal is None and not call.changes_state:
            state = ledger_state.of_read(tx, run, call, admitted, before.counters)
        elif policy.refusal is None:
            state = ledger_state.as_proposed(tx, run, call, values, admitted, before)
            if run.chat or run.lineage:
                state = replace(state, undone=ledger_state.undone(tx, call, before.head))
            state = ledger_state.with_allowance(tx, run, call, policy, state)
            if call.tenant:
                untenanted = ledger_state.matches_untenanted(tx, call.but(once=once_without_tenant))
                state = replace(state, matches_untenanted=untenanted)
            call = call.but(twins=_twins(call, state, before.turn_entries))
        decided = admission.admit(call, policy, state)
        if decided.rule is Rule.SETTLED_LATE and state.settled_late:
            told.append(state.settled_late)
        admissions.add(tx, call, "proposal", _masked(tx, run, decided), values)
        admitted.append(calls.insert(tx, run, admission.applied(decided, call, policy, state)))
        if decided.terms:
            _audit_allowed(tx, run, admitted[-1], decided)
    if before.counters.in_tree and (reads := [c for c in admitted if c.state.open and not c.changes_state]):
        accounts.count_reads(tx, run, reads[0].turn, (read.tool for read in reads))
    for late in told:  # The refusal tells the model the outcome, so what it proposes next is meant.
        calls.save_notes(tx, late.but(told_unknown=False))
    return admitted


def claim(tx: Tx, run: Run, call_id: str, attempt: Attempt, not_before: datetime) -> CallRecord:
    """Admit the call again, check its approval, and claim it."""

    def rule(call: CallRecord) -> CallRecord:
        if once := attempt.once or call.once:
            tx.lock(once)
        state = ledger_state.of_effect(tx, run, call.but(once=once), admissions.values_of(tx, call))
        if run.chat or run.lineage:
            state = replace(state, undone=ledger_state.undone(tx, call, call.entry))
        if call.position:
            earlier = tuple(calls.of_step(tx, run.id, call.entry)[: call.position])
            state = replace(state, earlier_in_step=earlier, unblocked_at=ledger_state.unblocked_at(tx, earlier))
        if call.tenant:
            if attempt.once_without_tenant:
                tx.lock(attempt.once_without_tenant)
            state = replace(
                state,
                matches_untenanted=ledger_state.matches_untenanted(tx, call.but(once=attempt.once_without_tenant)),
            )
        if call.allowed:
            state = ledger_state.with_allowance(tx, run, call, attempt.policy, state)
        gate = approvals.of_call(tx, call)
        claimed, decided = ledger.claim(call, attempt, state, gate, max(not_before, tx.now()))
        if gate and gate.pending and not claimed.state.open:  # A restore has undone its approval.
            approvals.save(tx, run, gate, gate.cancel(tx.now()))
        asks_again = decided is not None and claimed.state is CallState.PROPOSED
        if decided and (asks_again or decided.action is Action.REFUSE):
            admissions.add(tx, call, "claim", _masked(tx, run, decided))
        if asks_again:
            approvals.add(tx, run, claimed, max(not_before, tx.now()))
        return claimed

    return change(tx, run, call_id, rule)


def change(
    tx: Tx,
    run: Run,
    call_id: str,
    rule: Callable[[CallRecord], CallRecord],
    found: Iterable[str] = (),
    preview: calls.Preview | None = None,
) -> CallRecord:
    """Apply a rule to one call. `found` are the sensitive values in what it adds."""
    trees.lock(tx, run)
    secrets.remember(tx, run.id, found)
    call = calls.get(tx, call_id)
    call.check_supported()
    return calls.save(tx, run, call, rule(call), preview)


def note(tx: Tx, run: Run, call_id: str, rule: Callable[[CallRecord], CallRecord]) -> None:
    """Apply a rule that changes only the ledger's own notes on a call, and so adds no audit record."""
    trees.lock(tx, run)
    calls.save_notes(tx, rule(calls.get(tx, call_id)))


def resolve(tx: Tx, call_id: str, happened: bool, by: str, comment: str) -> CallRecord:
    """Record what a person found out about an unknown call."""
    if not by.strip():
        raise InvalidInput("Say who found this out.")
    run = runs.require(tx, calls.get(tx, call_id).run)
    finding = f"{by} found that this call {'happened' if happened else 'did not happen'}. {comment}".strip()

    def rule(call: CallRecord) -> CallRecord:
        ledger.check_finding(call, happened, tx.now())
        return ledger.resolve(call, happened, Result(text=finding), by)

    return change(tx, run, call_id, rule)


def abandon(tx: Tx, run: Run, call_ids: Iterable[str] | None, reason: str, claims_too: bool = False) -> None:
    """Fence calls that have not started, cancel their approvals, and stop their sub-agents.

    `claims_too` marks started calls unknown, and ends delegations without waiting for their sub-agents to end.
    """
    trees.lock(tx, run)
    for call in calls.unfinished(tx, run.id) if call_ids is None else [calls.get(tx, one) for one in call_ids]:
        if call.delegates and call.state.open and (child := trees.child_of(tx, call.id)):
            stop(tx, child, reason)
            if claims_too:
                hand_back(tx, runs.require(tx, child), Status.CANCELLED)
            continue
        if gate := approvals.of_call(tx, call):
            approvals.save(tx, run, gate, gate.cancel(tx.now()))
        lost = claims_too and call.state is CallState.CLAIMED
        calls.save(tx, run, call, call.unknown(reason) if lost else ledger.fence(call, reason))


def stop(tx: Tx, child: str, reason: str) -> None:
    """Make sure that a sub-agent, and those below it, start nothing more. A worker then cancels their workflows."""
    for stopped in trees.stop(tx, [child], reason):
        abandon(tx, runs.require(tx, stopped), None, reason)
        rechecks.add(tx, [stopped])


def hand_back(tx: Tx, child: Run, status: str, error: str = "") -> None:
    """Give the call that started a sub-agent its result, unless it has one."""
    why = trees.stopped(tx, child) or error
    trees.stop(tx, [child.id], "its run has returned to its parent")
    # A restore may have lost the parent.
    if (call := calls.find(tx, child.ancestors[-1].call)) and call.state.open:
        end_delegation(tx, call, sub_answers.ended(tx, call, child, status, why))


def end_delegation(tx: Tx, before: CallRecord, call: CallRecord) -> None:
    parent = runs.require(tx, call.run)
    skip_after(tx, parent, calls.save(tx, parent, before, call))
    rechecks.after_return(tx, call)


def end_run(tx: Tx, run: Run, status: str, execution: str, **details: object) -> bool:
    """Close a run's record, once its calls are abandoned. Say whether this call was the one that ended it."""
    ended = runs.end(tx, run, status, execution, **details)
    accounts.release(tx, run)
    if run.lineage:
        hand_back(tx, run, status, str(details.get("error", "")))
    return ended


def take_comments(tx: Tx, run: Run, gate: ApprovalRecord) -> None:
    """Give an approved call what its approvers said. For a question that is the result."""
    if not (comments := tuple(vote.comment for vote in gate.votes if vote.comment.strip())):
        return
    call = calls.get(tx, gate.call_id)
    if call.is_question:
        calls.save(tx, run, call, call.ended(CallState.DONE, "\n\n".join(comments)))
    else:
        calls.save_notes(tx, call.but(comments=comments))


def close_hopeless(tx: Tx, run: Run, call_ids: Iterable[str]) -> None:
    """Refuse those of these waiting calls that could not run, so that nobody is left deciding on one."""
    for call_id in call_ids:
        call = calls.latest_version(tx, call_id)
        if call.state is not CallState.PROPOSED or (gate := approvals.of_call(tx, call)) is None:
            continue
        state = LedgerState(denial=denials.stopping(tx, call), key_holder=calls.key_holder(tx, call))
        if gate.pending and (refusal := admission.hopeless(call, state)):
            refuse_waiting(tx, run, call, refusal)
        elif not (gate.pending or call.position or gate.missing()) and (stale := gate.bars(tx.now())):
            refuse_waiting(tx, run, call, admission.refuse(Rule.APPROVAL, stale))


def refuse_waiting(tx: Tx, run: Run, call: CallRecord, refusal: Admission) -> None:
    refusal = _masked(tx, run, refusal)
    admissions.add(tx, call, "claim", refusal)
    if (gate := approvals.of_call(tx, call)) and gate.pending:
        approvals.save(tx, run, gate, gate.void(tx.now(), refusal.reason))
    skip_after(tx, run, calls.save(tx, run, call, call.refused(refusal.reason)))


def skip_after(tx: Tx, run: Run, call: CallRecord) -> None:
    """Give up on the later effects of a call's step, if the way that it ended stops them."""
    if reason := admission.stops_later_effects(call):
        later = calls.of_step(tx, run.id, call.entry)[call.position + 1 :]
        if call.delegates:  # The delegations that follow it directly are at work beside it.
            later = list(dropwhile(lambda other: other.delegates or not other.state.open, later))
        abandon(tx, run, [other.id for other in later if other.may_act and other.state.open], reason)


def admit_amendment(tx: Tx, run: Run, candidate: Candidate, original: CallRecord) -> tuple[Admission, CallRecord]:
    """What admission makes of an amended call in the place of `original`. Nothing is written."""
    call, policy = candidate.call, candidate.policy
    state = LedgerState()
    if policy.refusal is None:
        state = ledger_state.of_effect(tx, run, call, candidate.value_key)
        earlier = tuple(calls.of_step(tx, run.id, call.entry)[: call.position])
        call = call.but(twins=_twins(call, state, transcripts.Ancestors(tx, run.id, call.entry)))
        untenanted = bool(call.tenant) and ledger_state.matches_untenanted(
            tx, call.but(once=candidate.once_without_tenant)
        )
        state = replace(state, earlier_in_step=earlier, matches_untenanted=untenanted)
    decided = _masked(tx, run, admission.admit(call, policy, state))
    return decided, admission.asking(decided, call.but(policies=original.policies, sampled=original.sampled), policy)


def _twins(call: CallRecord, state: LedgerState, on_branch: Container[str]) -> tuple[str, ...]:
    own = (other for other in state.identical if other.run == call.run)
    return tuple(other.id for other in own if other.entry == call.entry or other.entry in on_branch)


def _audit_allowed(tx: Tx, run: Run, call: CallRecord, decided: Admission) -> None:
    about = {"call_id": call.id, "tool": call.tool, "risk": call.risk, "arguments": call.shown}
    terms = decided.terms and decided.terms.on_record()
    audit.append(tx, run, Event.CALL_ALLOWED, **about, **approvals.facts_on_record(call.facts), allowance=terms)


def _masked(tx: Tx, run: Run, decided: Admission) -> Admission:
    """Only a tool's own rules can quote a sensitive value."""
    if decided.rule is not Rule.TOOL:
        return decided
    return decided.but(reason=secrets.masker(tx, run.id).preview(decided.reason, _REASON))
