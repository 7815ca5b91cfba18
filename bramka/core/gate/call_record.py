"""One call's record, from its proposal to its outcome."""

from copy import deepcopy
from datetime import datetime
from enum import StrEnum
from operator import not_
from typing import Annotated

from pydantic import Field

from bramka.core.base.data import JsonObject, readable, stored_as
from bramka.core.base.messages import Observation
from bramka.core.base.risk import Risk
from bramka.core.base.stored import Stored, Versioned
from bramka.core.base.wire import Outcome
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import FinishedCall
from bramka.core.definitions.results import Result
from bramka.core.gate.allowing import AllowanceTerms
from bramka.core.gate.facts import Facts

NO_TENANT = ""
"""Stands for the runs that have no tenant."""

UNKNOWN_ADVICE = "It may or may not have happened. Do not repeat it: tell the user that a person must check."


class CallState(StrEnum):
    PROPOSED = "proposed"
    CLAIMED = "claimed"
    DONE = "done"
    FAILED = "failed"
    UNKNOWN = "unknown"
    DENIED = "denied"
    EXPIRED = "expired"
    REFUSED = "refused"
    ABANDONED = "abandoned"
    """The workflow gave up on it before it started, and nothing can claim it now."""

    @property
    def open(self) -> bool:
        return self in (CallState.PROPOSED, CallState.CLAIMED)

    @property
    def outcome(self) -> Outcome:
        if self is CallState.CLAIMED:
            return Outcome.UNKNOWN
        return Outcome.REFUSED if self in (CallState.PROPOSED, CallState.ABANDONED) else Outcome(self)


class Amendment(Stored):
    """How a call differs from the one that it took the place of."""

    call_id: str
    by: str
    was: JsonObject
    """The masked values that the model had proposed for the arguments that have changed."""


class CallRecord(Versioned):
    id: str
    run: str
    entry: str
    turn: int
    position: int
    provider_id: str = ""
    agent: str
    tenant: Annotated[str | None, Field(exclude_if=not_)] = None
    tool: str
    risk: Risk | None = None
    """`None` for a call to a tool that does not exist."""
    arguments: JsonObject = Field(default_factory=dict)
    """Validated and not masked."""
    shown: JsonObject = Field(default_factory=dict)
    """The masked arguments."""
    obscured: tuple[str, ...] = ()
    summary: str = ""
    warning: Annotated[str, Field(exclude_if=not_)] = ""
    """Why a person is asked, where that is more than its class."""
    warned: Annotated[bool, Field(exclude_if=not_)] = False
    """Its approver was told that it may repeat another call."""
    why_asked: Annotated[str, Field(exclude_if=not_)] = ""
    """Why its allowance did not let it run."""
    rationale: str = ""
    """Masked, and kept only if a person is asked."""
    digest: str = ""
    """A keyed hash of the tool and its arguments."""
    context_digest: Annotated[str, stored_as("scope")] = ""
    """A keyed hash of the caller's context."""
    once: str | None = None
    """A keyed hash of the tool and its business key."""
    limit: int = 0
    policies: tuple[Approval, ...] = ()
    """What its approval must satisfy. Empty if nobody is asked."""
    allowed: Annotated[AllowanceTerms | None, Field(exclude_if=not_)] = None
    """The terms by which it runs unasked."""
    sampled: Annotated[bool, Field(exclude_if=not_)] = False
    """Its allowance covered it, and it was drawn to be asked about."""
    facts: Annotated[Facts | None, Field(exclude_if=not_)] = None
    facts_changes: Annotated[int, Field(exclude_if=not_)] = 0
    changed_facts: Annotated[JsonObject, Field(exclude_if=not_)] = Field(default_factory=dict)
    """The earlier value of each fact whose change voided its last approval."""
    asked_again: Annotated[bool, Field(exclude_if=not_)] = False
    """Its claim sent it to a person."""
    sources: Annotated[dict[str, str], Field(exclude_if=not_)] = Field(default_factory=dict)
    doubtful: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """The paths of the values that came from nowhere, or from text that a stranger wrote."""
    editable: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    amends: Annotated[Amendment | None, Field(exclude_if=not_)] = None
    superseded_by: Annotated[str | None, Field(exclude_if=not_)] = None
    """The amended call that took its place in its step."""
    manifest: Annotated[str, Field(exclude_if=not_)] = ""
    """The one that it was proposed under, if that is not its run's."""
    version: Annotated[str, Field(exclude_if=not_)] = ""
    """Of the code that last validated it."""
    before_deploy: Annotated[JsonObject, Field(exclude_if=not_)] = Field(default_factory=dict)
    """What its last approval showed of the arguments that a deploy has changed."""
    is_question: Annotated[bool, Field(exclude_if=not_)] = False
    comments: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """What those who approved it said, masked."""
    delegates: Annotated[bool, Field(exclude_if=not_)] = False
    """It starts a sub-agent. It stays proposed while that works."""
    on_behalf_of: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    """The agents above its own in the tree."""
    withdrawn: Annotated[bool, Field(exclude_if=not_)] = False
    twins: tuple[str, ...] = ()
    """Identical calls earlier in this turn, on this branch of the transcript."""

    state: CallState = CallState.PROPOSED
    started_at: datetime | None = None
    """Set once it is an effect."""
    tries: int = 0
    tries_ended: Annotated[int, Field(exclude_if=not_)] = 0
    """Those that raised, and so are known to be running no longer."""
    attempt_id: Annotated[str, stored_as("token")] = ""
    """Names the attempt that holds the claim."""
    quiet_at: datetime | None = None
    """Until then an attempt, or a request that it sent, may still take effect."""
    seconds: float = 0
    repeats: str | None = None
    """The call whose recorded result this one got, after a reset."""
    resolved_by: str | None = None
    contradicts: Annotated[str | None, Field(exclude_if=not_)] = None
    """The finding that its late result went against."""
    lost_approval: Annotated[bool, Field(exclude_if=not_)] = False
    """It was refused because a restore lost its approval, which someone may have denied."""
    told_unknown: Annotated[bool, Field(exclude_if=not_)] = False
    """The last that the model heard of it is that its outcome is unknown."""
    preview: str = ""
    """The start of the result, masked."""
    result: Result | None = Field(default=None, exclude=True)
    """Stored apart, and loaded only where it is needed."""

    @property
    def asked(self) -> bool:
        """Whether admission said that a person must approve it."""
        return bool(self.policies)

    @property
    def changes_state(self) -> bool:
        return self.risk not in (None, Risk.READ)

    @property
    def may_act(self) -> bool:
        """Whether it or its sub-agent may change state."""
        return self.changes_state or self.delegates

    def running_until(self, now: datetime) -> datetime | None:
        """Until when an attempt that has not been seen to end may be alive. `None` if none can be."""
        unseen = self.tries > self.tries_ended
        return self.quiet_at if unseen and self.quiet_at and self.quiet_at > now else None

    def ended(self, state: CallState, text: str) -> "CallRecord":
        return self.but(state=state, result=Result(text=text))

    def refused(self, reason: str) -> "CallRecord":
        return self.ended(CallState.REFUSED, f"Refused, and nothing ran: {reason}")

    def skipped(self, reason: str) -> "CallRecord":
        return self.ended(CallState.ABANDONED, f"Not run: {reason}.")

    def unknown(self, reason: str) -> "CallRecord":
        return self.ended(CallState.UNKNOWN, f"Outcome unknown: {reason}. {UNKNOWN_ADVICE}")

    def finished(self) -> FinishedCall:
        """As a rule sees it once it has ended."""
        result = self.result.value() if self.result else None
        return FinishedCall(
            tool=self.tool, arguments=deepcopy(self.arguments), outcome=self.state.outcome, result=result
        )

    def approvers_note(self) -> str:
        """Tells the model what its approvers changed and said."""
        lines = [f"[An approver commented: {readable(comment)}]\n" for comment in self.comments]
        if self.amends:
            changes = (
                f"{k} from {readable(was)} to {readable(self.shown.get(k))}" for k, was in self.amends.was.items()
            )
            changed = ", and ".join(changes) or "arguments"  # A restore may have lost which.
            lines.append(f"[An approver changed this call's {changed}. This is the changed call's result.]\n")
        return "".join(lines)

    def observation(self, note: str = "") -> Observation:
        result = self.result or Result(text=f"Outcome unknown. {UNKNOWN_ADVICE}")
        return Observation(
            id=self.provider_id,
            tool=self.tool,
            text=note + result.first_page(self.id),
            is_error=self.state is not CallState.DONE,
            images=result.images,
        )


class Denial(Stored):
    """A standing denial. `*` stands for every agent or every tool."""

    agent: str
    tool: str
    by: str
    reason: str
    at: datetime
    tenant: Annotated[str | None, Field(exclude_if=lambda tenant: tenant is None)] = None
    """Whose runs it covers: one tenant's, those with no tenant if it is empty, or all if it is absent."""
    approval_id: Annotated[str | None, Field(exclude_if=not_)] = None
    """The approval whose `deny_always` made it. The reason is kept there, and so is erased with that run."""
