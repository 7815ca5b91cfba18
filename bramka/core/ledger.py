"""The effect ledger's rules: one approval, at most one effect. The store applies each in one transaction."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from bramka.core.approvals import Approval
from bramka.core.calls import CallRecord, CallState, Denial
from bramka.core.gate import Gate
from bramka.core.results import Result

MAX_TRIES = 3
"""For a read, or for a tool marked idempotent."""
LINGER = timedelta(minutes=5)
"""How long after its timeout a state-changing call is left running, in case its result still comes."""


@dataclass(frozen=True)
class Facts:
    """What the store knows that bears on one call."""

    denial: Denial | None = None
    used: int = 0
    """The tool's slots that are taken in this turn."""
    identical: tuple[CallRecord, ...] = ()
    """Other calls with this digest in this turn, on any branch."""
    unsettled: CallRecord | None = None
    """An identical call with the same context, in any run, whose outcome is unknown."""
    key_holder: CallRecord | None = None
    """Another call that holds this one's business key."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One worker's wish to run a call, with what its live tool says."""

    token: str
    refusal: str | None = None
    limit: int = 0
    idempotent: bool = False
    timeout: timedelta = timedelta(0)
    once: str | None = None
    approval: Approval | None = None
    """The live policy, if the call needs an approval now."""
    trouble: str = "the worker stopped while the tool was running"
    """Why the attempt before this one, if there was one, recorded nothing."""


def screen(call: CallRecord, facts: Facts) -> CallRecord:
    """The call unchanged if the ledger lets it go on. It is screened before anyone is asked, and again at its claim."""
    for other in facts.identical:
        if other.started_at and other.state is not CallState.FAILED and other.id not in call.twins:
            if other.state is CallState.DONE:
                return call.but(state=CallState.DONE, result=other.result, repeats=other.id)
            return call.refused("an identical call has started already, and its outcome is unknown. Do not repeat it.")
    if facts.denial:
        # Without its reason, which may speak of another run's customer.
        return call.refused("a standing denial covers this tool.")
    if facts.unsettled:
        return call.refused(f"the outcome of an identical call, {facts.unsettled.id}, is unknown. Do not repeat it.")
    if facts.key_holder:
        outcome = facts.key_holder.state.outcome
        return call.refused(f"it may run once for this key, and call {facts.key_holder.id} has ({outcome}).")
    if any(other.state is CallState.DENIED for other in facts.identical):
        return call.refused("an identical call was denied in this turn.")
    if facts.used >= call.limit:
        return call.refused(f"this tool has reached its limit of {call.limit} in one turn.")
    return call


def claim(call: CallRecord, attempt: Attempt, facts: Facts, gate: Gate | None, now: datetime) -> CallRecord:
    """The attempt may run the tool if, and only if, the call comes back claimed with its token."""
    if not call.state.open or call.token == attempt.token:
        return call
    held = {"token": attempt.token, "tries": call.tries + 1, "quiet_at": now + attempt.timeout + LINGER}
    bar = attempt.refusal or _unapproved(call, attempt, gate, now)
    if call.state is CallState.CLAIMED:
        if attempt.idempotent and call.tries < MAX_TRIES and not (bar or facts.denial):
            return call.but(**held)
        return call.unknown(attempt.trouble)
    if bar:
        return call.refused(bar)
    # Denying one of two identical calls does not undo the approval of the other.
    facts = replace(facts, identical=tuple(other for other in facts.identical if other.started_at))
    call = screen(call.but(limit=min(call.limit, attempt.limit), once=attempt.once or call.once), facts)
    return call.but(state=CallState.CLAIMED, started_at=now, **held) if call.state.open else call


def report(call: CallRecord, token: str, happened: bool, result: Result) -> CallRecord:
    """Record what an attempt found. A late success replaces `unknown`, and even a person's finding."""
    if happened:
        done = call.state is CallState.DONE
        return call if done else call.but(state=CallState.DONE, result=result, resolved_by=None)
    if call.token != token or call.state not in (CallState.CLAIMED, CallState.UNKNOWN):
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


def fence(call: CallRecord, reason: str) -> CallRecord:
    """Make sure that a call which has not started never does."""
    return call.ended(CallState.ABANDONED, f"Not run: {reason}.") if call.state is CallState.PROPOSED else call


def _unapproved(call: CallRecord, attempt: Attempt, gate: Gate | None, now: datetime) -> str | None:
    if not (call.gated or attempt.approval):
        return None
    if gate is None:
        return "it needs an approval and has none."
    if (gate.call_id, gate.shown.digest) != (call.id, call.digest):
        return "its approval is for another call."
    return gate.under(attempt.approval).bars(now)
