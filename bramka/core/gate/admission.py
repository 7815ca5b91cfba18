"""Admission: whether a call runs, waits for a person, or is refused.

`admit` is the only place that decides. A call passes it when it is proposed, and again as it is claimed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from operator import not_
from typing import Annotated, NamedTuple

from pydantic import Field

from bramka.core.base.data import canonical
from bramka.core.base.risk import Risk
from bramka.core.base.stored import Stored
from bramka.core.definitions.approval import Approval
from bramka.core.gate.allowing import AllowanceTerms
from bramka.core.gate.call_record import CallRecord, CallState, Denial
from bramka.core.gate.facts import Facts

MAX_OPEN_APPROVALS = 20
"""In one tree of runs."""
MAX_OPEN_BYTES = 1_000_000
"""Of their arguments as Temporal is sent them, which keeps them all within one payload."""
MAX_DELEGATIONS = 20
"""Sub-agents at work at once, in one tree."""
TOO_MANY_AT_WORK = f"at most {MAX_DELEGATIONS} sub-agents can work at once. Propose it again later."


class Action(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    REFUSE = "refuse"


class Rule(StrEnum):
    """Which rule decided. Unlike the reason's words, it outlasts erasure."""

    CLASS = "class"
    ALLOWANCE = "allowance"
    """It is within its allowance, or else it is not."""
    SAMPLE = "sample"
    AMENDED = "amended"
    FACTS = "facts"
    DEPLOY = "deploy"
    TOOL = "tool"
    """The tool's own schema or rules."""
    RECORDED = "recorded"
    """It ran before a reset, and gets that result."""
    SKIPPED = "skipped"
    STANDING_DENIAL = "standing_denial"
    UNKNOWN_OUTCOME = "unknown_outcome"
    SETTLED_LATE = "settled_late"
    ONCE = "once"
    BEFORE_TENANTS = "before_tenants"
    DENIED_BEFORE = "denied_before"
    PENDING = "pending"
    """An identical call was pending in this turn."""
    LIMIT = "limit"
    APPROVAL = "approval"
    """Its approval is missing or stale."""


_WARNINGS = (Rule.UNKNOWN_OUTCOME, Rule.BEFORE_TENANTS, Rule.FACTS, Rule.DEPLOY)


class Admission(Stored):
    action: Action
    rule: Rule
    reason: str
    terms: Annotated[AllowanceTerms | None, Field(exclude_if=not_)] = None
    """By which an allowance allows it."""

    def is_news_to(self, call: CallRecord) -> bool:
        """Whether it warns of a possible repeat that nobody was warned of when the call was proposed."""
        return self.rule in _WARNINGS and not call.warned


@dataclass(frozen=True, kw_only=True)
class CallPolicy:
    """What an agent's code makes of one call."""

    refusal: str | None = None
    """Why the tool's schema or rules refuse it."""
    risk: Risk | None = None
    limit: int = 0
    """The tool's calls in a turn."""
    approvals: tuple[Approval, ...] = ()
    """What an approval must satisfy, if it needs one."""
    approvals_limit: int | None = None
    """Requests for a decision in a turn."""
    unshowable: str | None = None
    """Why it could not be put to a person."""
    allowance: AllowanceTerms | str | None = None
    """Its allowance's terms, or why the allowance's own rules do not cover it."""
    sampled: bool = False
    facts: Facts | None = None


class Candidate(NamedTuple):
    """A call that has been validated, and not yet admitted."""

    call: CallRecord
    policy: CallPolicy
    value_key: str = ""
    once_without_tenant: str | None = None
    """The hash that its business key would have had before its app passed tenants."""


@dataclass(frozen=True, kw_only=True)
class LedgerState:
    """What the store knows that bears on one call. Two calls are identical if their values are.

    A turn is the root run's, and holds the calls of all the sub-agents that it started.
    """

    stopped: str = ""
    """Why the run, which is a sub-agent's, may do nothing more."""
    delegations: int = 0
    """Sub-agents at work in the tree."""
    denial: Denial | None = None
    used: int = 0
    """The tool's slots that are taken in this turn."""
    earlier_in_step: tuple[CallRecord, ...] = ()
    identical: tuple[CallRecord, ...] = ()
    """Other identical calls in this turn, on any branch."""
    beside: tuple[CallRecord, ...] = ()
    """Identical calls of the tree's other runs in this turn. Those that a reset has undone are in `identical`."""
    undone: CallRecord | None = None
    """The same call in another turn, on a branch that a reset has undone. A chat's turns depend on timing."""
    carried: tuple[CallRecord, ...] = ()
    """Identical calls that are pending, or were as this turn began."""
    parked: tuple[CallRecord, ...] = ()
    """The calls of a chat's earlier steps, and of the tree's other runs, that are pending."""
    unblocked_at: datetime | None = None
    """When the last approval before it in its step was decided."""
    unknown: tuple[CallRecord, ...] = ()
    """Identical calls, in any run, whose outcome is unknown."""
    settled_late: CallRecord | None = None
    """An identical call that this run's model knows only as unknown, and that has since turned out done."""
    key_holder: CallRecord | None = None
    """Another call that holds this one's business key."""
    matches_untenanted: bool = False
    """A call with no tenant holds this one's business key, or is identical and unknown."""
    spent: Mapping[str, Decimal] = field(default_factory=dict)
    """Of each quota of its allowance, without this call."""
    suspended: bool = False
    turned_down: bool = False
    """A call of this tool has been denied, withdrawn or left to expire in this tree."""
    asked: int = 0
    """Requests for a decision in the earlier steps of this turn."""

    def recorded(self, call: CallRecord) -> CallRecord | None:
        """An identical call that started on a branch which a reset has undone."""
        started = (other for other in self.identical if other.started_at and other.state is not CallState.FAILED)
        return next((other for other in started if other.id not in call.twins), self.undone)


def admit(call: CallRecord, policy: CallPolicy, state: LedgerState) -> Admission:
    """Allow the call, ask a person about it, or refuse it."""
    if policy.refusal is not None or policy.risk is None:
        return refuse(Rule.TOOL, policy.refusal or "the tool's check rule refused it.")
    if (recorded := state.recorded(call)) and recorded.state is CallState.DONE and recorded.digest == call.digest:
        return Admission(action=Action.ALLOW, rule=Rule.RECORDED, reason=f"it ran before a reset, as {recorded.id}.")
    if refusal := _barred(call, state) or _out_of_turn(call, policy, state):
        return refusal
    if state.unknown:
        reason = "the outcome of an identical call with another context is unknown."
        return _ask(Rule.UNKNOWN_OUTCOME, reason, call, policy, state)
    if state.matches_untenanted:
        reason = "it may repeat a call from before there were tenants, which may have been this tenant's or another's."
        return _ask(Rule.BEFORE_TENANTS, reason, call, policy, state)
    if call.amends and call.facts_changes and not call.asked:
        return _ask(
            Rule.FACTS, "it was amended, and the facts have changed since its amender saw them.", call, policy, state
        )
    if call.amends:
        return _ask(Rule.AMENDED, "it was amended.", call, policy, state)
    if not policy.risk.gated:
        return Admission(action=Action.ALLOW, rule=Rule.CLASS, reason=f"its class is {policy.risk}.")
    if policy.allowance is None:
        return _ask(Rule.CLASS, f"its class is {policy.risk}.", call, policy, state)
    if isinstance(policy.allowance, str):
        return _ask(Rule.ALLOWANCE, policy.allowance, call, policy, state)
    if doubt := _doubt(policy, state) or policy.allowance.objection(state.spent):
        return _ask(Rule.ALLOWANCE, doubt, call, policy, state)
    if policy.sampled:
        return _ask(Rule.SAMPLE, "it is within its allowance, and was drawn as a sample.", call, policy, state)
    terms = policy.allowance.after(state.spent)
    return Admission(action=Action.ALLOW, rule=Rule.ALLOWANCE, reason=terms.in_words(), terms=terms)


def applied(admission: Admission, call: CallRecord, policy: CallPolicy, state: LedgerState) -> CallRecord:
    """The record of a call that has just been proposed, with what admission made of it."""
    if admission.action is Action.ASK:
        return asking(admission, call, policy)
    if admission.terms:  # It keeps what a person would be shown, since its claim may yet ask one.
        return call.but(allowed=admission.terms, facts=policy.facts)
    return concluded(admission, call.but(summary="", rationale="", obscured=()), state)


def asking(admission: Admission, call: CallRecord, policy: CallPolicy) -> CallRecord:
    """The call, ready to be put to a person."""
    said = admission.reason[0].upper() + admission.reason[1:]
    return call.but(
        policies=(*call.policies, *(one for one in policy.approvals if one not in call.policies)),
        warning=" ".join(
            dict.fromkeys(filter(None, [call.warning * call.warned, said * (admission.rule in _WARNINGS)]))
        ),
        warned=call.warned or admission.rule in (Rule.UNKNOWN_OUTCOME, Rule.BEFORE_TENANTS),
        why_asked=said if admission.rule in (Rule.ALLOWANCE, Rule.SAMPLE) else "",
        sampled=call.sampled or admission.rule is Rule.SAMPLE,
        facts=policy.facts,
        allowed=None,
    )


def concluded(admission: Admission, call: CallRecord, state: LedgerState) -> CallRecord:
    """The call, ended if this admission ends it."""
    if admission.rule is Rule.RECORDED and (recorded := state.recorded(call)):
        return call.but(state=CallState.DONE, result=recorded.result, repeats=recorded.id)
    if admission.rule is Rule.SKIPPED:
        return call.skipped(admission.reason)
    return call.refused(admission.reason) if admission.action is Action.REFUSE else call


def refuse(rule: Rule, reason: str) -> Admission:
    return Admission(action=Action.REFUSE, rule=rule, reason=reason)


def stops_later_effects(call: CallRecord) -> str | None:
    """Why the effects after this call in its step are skipped: they may announce it, or build on it."""
    if (call.risk is Risk.READ and not call.delegates) or call.state.open or call.state is CallState.DONE:
        return None
    return f"the call to {call.tool} before it ended as {call.state.outcome}"


def hopeless(call: CallRecord, state: LedgerState) -> Admission | None:
    """Why a call that waits would be refused whatever its approvers said."""
    # A holder that is still running may yet fail, and free the key.
    holder = state.key_holder if state.key_holder and not state.key_holder.state.open else None
    return _barred(call, LedgerState(denial=state.denial, key_holder=holder))


def _barred(call: CallRecord, state: LedgerState) -> Admission | None:
    """What other calls and people have made impossible."""
    if state.stopped:
        return refuse(Rule.SKIPPED, state.stopped)
    if recorded := state.recorded(call):
        outcome = "done" if recorded.state is CallState.DONE else "unknown"
        reason = f"an identical call has started already, and its outcome is {outcome}. Do not repeat it."
        return refuse(Rule.UNKNOWN_OUTCOME, reason)
    if state.denial:
        # Without its reason, which may speak of another run's customer.
        return refuse(Rule.STANDING_DENIAL, "a standing denial covers this tool.")
    for other in state.unknown:
        if other.context_digest == call.context_digest:
            reason = f"the outcome of an identical call, {other.id}, is unknown. Do not repeat it."
            return refuse(Rule.UNKNOWN_OUTCOME, reason)
    if late := state.settled_late:
        reason = f"the identical call {late.id}, whose outcome was unknown, did happen. Do not repeat it."
        return refuse(Rule.SETTLED_LATE, reason)
    if holder := state.key_holder:
        return refuse(Rule.ONCE, f"it may run once for this key, and call {holder.id} has ({holder.state.outcome}).")
    if any(other.state is CallState.DENIED for other in state.identical + state.beside + state.carried):
        return refuse(Rule.DENIED_BEFORE, "an identical call was denied in this turn.")
    for other in state.carried:
        if other.state.open or other.state is CallState.DONE:
            stands = "is pending already" if other.state.open else "that was pending is done"
            return refuse(Rule.PENDING, f"an identical call {stands}. Do not repeat it.")
    return None


def _out_of_turn(call: CallRecord, policy: CallPolicy, state: LedgerState) -> Admission | None:
    """What this turn and this step have no room for."""
    if state.used >= policy.limit:
        return refuse(Rule.LIMIT, f"this tool has reached its limit of {policy.limit} in one turn.")
    if call.delegates and state.delegations >= MAX_DELEGATIONS:
        return refuse(Rule.LIMIT, TOO_MANY_AT_WORK)
    for other in state.earlier_in_step if call.may_act else ():
        if call.delegates and other.delegates:  # They work side by side.
            continue
        if call.once and other.once == call.once and other.state.open:
            return refuse(Rule.ONCE, "it may run once for this key, and another call in this step has the same key.")
        if reason := stops_later_effects(other):
            return refuse(Rule.SKIPPED, reason)
    return None


def _doubt(policy: CallPolicy, state: LedgerState) -> str | None:
    """Why a call asks although its amount may be small."""
    if state.suspended:
        return "its allowance is suspended, since a sample was denied."
    if state.turned_down:
        return "a call of this tool was turned down earlier in this run."
    return "one of its facts is an alert." if policy.facts and policy.facts.alerts else None


def _ask(rule: Rule, reason: str, call: CallRecord, policy: CallPolicy, state: LedgerState) -> Admission:
    waiting = [other for other in state.earlier_in_step if other.asked and other.state.open]
    asking = len(waiting)
    waiting += [other for other in state.parked if other.asked and other.state.open]
    if policy.unshowable:
        return refuse(Rule.TOOL, policy.unshowable)
    if policy.approvals_limit is not None and asking + state.asked >= policy.approvals_limit:
        return refuse(Rule.LIMIT, f"this turn has reached its limit of {policy.approvals_limit} approval requests.")
    if len(waiting) >= MAX_OPEN_APPROVALS:
        return refuse(
            Rule.LIMIT, f"at most {MAX_OPEN_APPROVALS} approvals can be open at once. Propose it again later."
        )
    if sum(len(canonical(one.shown)) for one in [call, *waiting]) > MAX_OPEN_BYTES:
        return refuse(Rule.LIMIT, "the approvals of this run are too long to open at once. Propose it again later.")
    return Admission(action=Action.ASK, rule=rule, reason=reason)
