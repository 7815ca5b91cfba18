"""The effect ledger's rules: one approval, at most one effect. The store applies each in one transaction."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import reduce

from bramka.core.base.data import timestamp
from bramka.core.base.errors import InvalidInput
from bramka.core.definitions.results import Result
from bramka.core.gate.admission import (
    Action,
    Admission,
    CallPolicy,
    LedgerState,
    Rule,
    admit,
    asking,
    concluded,
    refuse,
)
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.facts import MAX_CHANGES, NO_FACTS

MAX_TRIES = 3
"""For a read, or for a tool marked idempotent."""
LINGER = timedelta(minutes=5)
"""How long after its timeout a state-changing call is left running, in case its result still comes."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One worker's wish to run a call, with what its live tool says."""

    id: str
    policy: CallPolicy
    digest: str | None = None
    """Of the arguments that it has checked, and would run the tool with."""
    idempotent: bool = False
    timeout: timedelta = timedelta(0)
    once: str | None = None
    once_without_tenant: str | None = None
    trouble: str = "the worker stopped while the tool was running"
    """Why the attempt before this one, if there was one, recorded nothing."""


def claim(
    call: CallRecord, attempt: Attempt, state: LedgerState, approval: ApprovalRecord | None, now: datetime
) -> tuple[CallRecord, Admission | None]:
    """The attempt may run the tool if, and only if, the call comes back claimed with its id.

    A first attempt is admitted afresh, and gets that admission too. If the call comes back still proposed, a person
    must be asked: its facts have changed, its allowance no longer covers it, or a deploy has raised its class.
    """
    if not call.state.open or call.attempt_id == attempt.id:
        return call, None
    held = {"attempt_id": attempt.id, "tries": call.tries + 1, "quiet_at": now + attempt.timeout + LINGER}
    unapproved = _unapproved(call, attempt.policy, approval, now, state) if call.asked else None
    if call.state is CallState.CLAIMED:
        barred = attempt.policy.refusal is not None or unapproved or state.denial or state.stopped
        retries = attempt.idempotent and call.tries < MAX_TRIES and not barred
        return call.but(**held) if retries else call.unknown(attempt.trouble), None
    if call.asked_again and approval and approval.pending:
        return call, None  # An attempt before this one opened that approval, and the workflow has not heard.
    if attempt.digest not in (None, call.digest):
        return call, None  # A deploy has changed the call since this attempt read it.
    # Denying one of two identical calls does not undo the approval of the other.
    state = replace(state, identical=tuple(other for other in state.identical if other.started_at), beside=())
    call = call.but(limit=min(call.limit, attempt.policy.limit), once=attempt.once or call.once)
    policy = replace(
        attempt.policy, limit=call.limit, sampled=False, allowance=attempt.policy.allowance if call.allowed else None
    )
    admission = admit(call, policy, state)
    if unapproved and policy.refusal is None:
        admission = refuse(Rule.APPROVAL, unapproved)
    elif admission.action is Action.ASK and (not call.asked or admission.is_news_to(call)):
        return asking(admission, call, policy).but(asked_again=True), admission
    elif call.asked and _facts_changed(call, policy) and concluded(admission, call, state).state.open:
        return _with_new_facts(call, policy, state)
    call = concluded(admission, call, state)
    if call.allowed and admission.terms and not call.allowed.reserves_as(admission.terms):
        call = call.but(allowed=admission.terms)
    return call.but(state=CallState.CLAIMED, started_at=now, **held) if call.state.open else call, admission


def report(call: CallRecord, attempt_id: str, happened: bool, result: Result) -> CallRecord:
    """Record what an attempt found. A late success replaces `unknown`, and even a finding that it did not happen."""
    finding = call.resolved_by and f"{call.resolved_by} had found it {call.state}: {call.preview}"
    if happened:
        done = call.state is CallState.DONE
        return call if done else call.but(state=CallState.DONE, result=result, resolved_by=None, contradicts=finding)
    if call.attempt_id != attempt_id:
        return call
    if finding and call.state is CallState.DONE and call.tries == 1:
        # Somebody saw it in the outside system, so its key stays spent.
        return call.but(result=result, resolved_by=None, contradicts=finding)
    if call.state not in (CallState.CLAIMED, CallState.UNKNOWN):
        return call
    if call.tries == 1:
        return call.but(state=CallState.FAILED, result=result)
    # "Nothing happened" speaks for this attempt alone.
    return call.unknown(f"an attempt gave no answer, and the next said: {result.text}") if call.state.open else call


def resolve(call: CallRecord, happened: bool, result: Result, by: str) -> CallRecord:
    """Settle an unknown call with what a person or the tool's `reconcile` found."""
    if call.state is not CallState.UNKNOWN:
        return call
    return call.but(state=CallState.DONE if happened else CallState.FAILED, result=result, resolved_by=by)


def check_finding(call: CallRecord, happened: bool, now: datetime) -> None:
    """Raise `InvalidInput` unless a person may say this of the call now."""
    if call.state is not CallState.UNKNOWN:
        raise InvalidInput(f"Call {call.id} is {call.state}, not unknown, so there is nothing to resolve.")
    if not happened and (until := call.running_until(now)):
        raise InvalidInput(
            f"Call {call.id} may still be running until {timestamp(until)}, so it may yet happen."
            " Nothing was recorded. Look again after that time."
        )


def fence(call: CallRecord, reason: str) -> CallRecord:
    """Make sure that a call which has not started never does."""
    return call.skipped(reason) if call.state is CallState.PROPOSED else call


def _unapproved(
    call: CallRecord, policy: CallPolicy, approval: ApprovalRecord | None, now: datetime, state: LedgerState
) -> str | None:
    if approval is None:
        return "it needs an approval and has none."
    if (approval.call_id, approval.shown.digest) != (call.id, call.digest):
        return "its approval is for another call."
    return reduce(ApprovalRecord.under, policy.approvals, approval).bars(now, state.unblocked_at)


def _facts_changed(call: CallRecord, policy: CallPolicy) -> bool:
    """A rule that was deployed after the call was put to a person has shown them nothing, and so voids nothing."""
    return call.facts is not None and call.facts.digest != (policy.facts or NO_FACTS).digest


def _with_new_facts(call: CallRecord, policy: CallPolicy, state: LedgerState) -> tuple[CallRecord, Admission]:
    if call.facts_changes >= MAX_CHANGES:
        admission = refuse(Rule.FACTS, "the facts changed each time that a person had approved it.")
        return concluded(admission, call, state), admission
    admission = Admission(action=Action.ASK, rule=Rule.FACTS, reason="the facts have changed since it was approved.")
    changed = (policy.facts or NO_FACTS).changed_from(call.facts or NO_FACTS)
    again = call.but(asked_again=True, facts_changes=call.facts_changes + 1, changed_facts=changed)
    return asking(admission, again, policy), admission
