"""The gate as a state machine: pending, then approved, denied, expired or cancelled.

A denial or an expiry is final, and so is an approval once its call has started. Until then it can be withdrawn. Only a
cancellation that came with the run's end is ever undone, when a reset brings the run back.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from operator import not_
from typing import Annotated

from pydantic import Field
from pydantic_core import core_schema

from bramka.core.base.data import canonical, timestamp
from bramka.core.base.names import person
from bramka.core.base.stored import Stored, Versioned
from bramka.core.base.wire import Decision, PendingApproval, Receipt, ReceiptStatus, Verdict
from bramka.core.definitions.approval import Approval

_CLOCK_SKEW = timedelta(seconds=1)
"""Between two of Temporal's machines."""


class ApprovalState(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    DENIED = "denied"
    EXPIRED = "expired"
    CANCELLED = "cancelled"

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        # Clients that were generated from the inbox's API know it by this name.
        return core_schema.enum_schema(cls, list(cls), sub_type="str", ref="GateState")


class Vote(Stored):
    """A well-formed decision."""

    approver: str
    verdict: Verdict
    comment: str = ""
    at: datetime
    """When Temporal recorded the signal."""
    key: str | None = None
    """The key that vouches for the approver. Without one, the name is only claimed."""
    groups: tuple[str, ...] = ()

    @property
    def assurance(self) -> str:
        return "verified" if self.key else "claimed"


class ApprovalRecord(Versioned):
    """One approval: what is shown of its call, the policies that it must satisfy, and the votes so far."""

    shown: PendingApproval
    run: str
    call_id: str
    position: int = 0
    """Among its siblings."""
    policies: tuple[Approval, ...]
    """The frozen policy and each live one that differed. All of them must be satisfied."""
    opened_at: datetime
    added_at: Annotated[datetime | None, Field(exclude_if=not_)] = None
    """When it entered the store. Nobody could see it before that."""
    superseded_by: Annotated[str | None, Field(exclude_if=not_)] = None
    """The approval of the amended call that took its place. This one is then cancelled."""
    closed_because: Annotated[str, Field(exclude_if=not_)] = ""
    """Why it was cancelled while its run went on: its call could no longer run as it was shown."""
    withdrawn: Annotated[bool, Field(exclude_if=not_)] = False
    depth: Annotated[int, Field(exclude_if=not_)] = 0
    """Of the step that proposed its call. A message that the model had not read by then is shown with it."""
    root: Annotated[str, Field(exclude_if=not_)] = ""
    """If a sub-agent asks, the run at the top of its tree. `depth` is then of that run's step."""
    starter: Annotated[str, Field(exclude_if=not_)] = ""
    state: ApprovalState = ApprovalState.PENDING
    votes: tuple[Vote, ...] = ()
    closed_at: datetime | None = None
    reminded: bool = False
    escalated: bool = False

    @property
    def pending(self) -> bool:
        return self.state is ApprovalState.PENDING

    @property
    def deciding_vote(self) -> Vote | None:
        return self.votes[-1] if self.state in (ApprovalState.APPROVED, ApprovalState.DENIED) else None

    @property
    def in_a_word(self) -> str:
        if self.superseded_by or self.withdrawn:
            return "withdrawn" if self.withdrawn else "amended"
        return "answered" if self.shown.question and self.state is ApprovalState.APPROVED else self.state

    def under(self, policy: Approval | None) -> "ApprovalRecord":
        """This approval with a live policy added. Its deadline stays."""
        if policy is None or policy in self.policies:
            return self
        shown = self.shown.but(signed=self.shown.signed or policy.signed)
        return self.but(policies=(*self.policies, policy), shown=shown)

    def judge(self, vote: Vote) -> "tuple[ApprovalRecord, Receipt]":
        if receipt := self.closed_receipt(vote.at):
            return self, receipt
        if objection := self._objection(vote):
            return self, Receipt(status=ReceiptStatus.UNAUTHORISED, detail=objection)
        if vote.verdict is Verdict.AMEND:  # It changes nothing here: the amended call gets an approval of its own.
            return self, Receipt(status=ReceiptStatus.COUNTED, detail=f"{vote.approver} may amend it")
        if vote.verdict.agrees and person(vote.approver) in self._approvers():
            return self, Receipt(status=ReceiptStatus.REPEATED, detail=f"{vote.approver} has approved already")
        gate = self.but(votes=(*self.votes, vote))
        if vote.verdict.agrees and gate.missing():
            return gate, Receipt(status=ReceiptStatus.COUNTED, detail=f"{gate.missing()} more must {vote.verdict}")
        state = ApprovalState.APPROVED if vote.verdict.agrees else ApprovalState.DENIED
        gate = gate.but(state=state, closed_at=vote.at)
        return gate, Receipt(status=ReceiptStatus.ACCEPTED, detail=gate.in_a_word)

    def closed_receipt(self, at: datetime) -> Receipt | None:
        """What any decision made at `at` gets, if it comes too late."""
        if vote := self.deciding_vote:
            return Receipt(status=ReceiptStatus.ALREADY_DECIDED, detail=f"{self.in_a_word} by {vote.approver}")
        if self.superseded_by:
            return Receipt(status=ReceiptStatus.ALREADY_DECIDED, detail=f"it was amended: see {self.superseded_by}")
        if self.state is ApprovalState.CANCELLED:
            why = "it was withdrawn" if self.withdrawn else self.closed_because.rstrip(".")
            return Receipt(status=ReceiptStatus.CANCELLED, detail=why or "the run no longer waits for this call")
        if self.state is ApprovalState.EXPIRED or at >= self.shown.expires_at:
            return Receipt(status=ReceiptStatus.EXPIRED, detail=f"the deadline was {timestamp(self.shown.expires_at)}")
        return None

    def is_too_early(self, decision: Decision, at: datetime) -> bool:
        """Whether consent was for an approval with this id, since lost in a restore. Its facts may have differed."""
        consents = decision.verdict.agrees or decision.verdict is Verdict.AMEND
        return consents and self.added_at is not None and at < self.added_at - _CLOCK_SKEW

    def missing(self) -> int:
        """How many more people must approve."""
        return max(0, max(policy.quorum for policy in self.policies) - len(self._approvers()))

    def tick(self, now: datetime) -> "ApprovalRecord":
        """Let time pass. Every signal that Temporal recorded before `now` must have been judged first."""
        if not self.pending:
            return self
        if now >= self.shown.expires_at:
            return self.but(state=ApprovalState.EXPIRED, closed_at=self.shown.expires_at)
        return self.but(
            reminded=self.reminded or any(now >= at for at in self._times("remind_after")),
            escalated=self.escalated or any(now >= at for at in self._times("escalate_after")),
        )

    def cancel(self, now: datetime) -> "ApprovalRecord":
        return self.but(state=ApprovalState.CANCELLED, closed_at=now) if self.pending else self

    def void(self, now: datetime, because: str) -> "ApprovalRecord":
        """Cancel it even if it is approved. Its call must not have started."""
        return self.but(state=ApprovalState.CANCELLED, closed_at=now, closed_because=because)

    def reopen(self) -> "ApprovalRecord":
        """Undo the cancellation of an approval whose run a reset has brought back. Its deadline and votes stay."""
        return self.but(state=ApprovalState.PENDING, closed_at=None) if self.state is ApprovalState.CANCELLED else self

    def mismatch(self, decision: Decision) -> str | None:
        """Why a decision is about some other call than this one."""
        if decision.digest not in (None, self.shown.digest):
            return "its digest is not this call's"
        if self.shown.question and decision.verdict in (Verdict.APPROVE, Verdict.AMEND):
            return "it is a question, which takes the verdict answer or deny"
        if decision.verdict is Verdict.ANSWER and not (self.shown.question and (decision.comment or "").strip()):
            return "an answer goes in the comment" if self.shown.question else "it is not a question"
        if decision.verdict is Verdict.AMEND:
            return None if decision.arguments or decision.stored_arguments else "an amendment needs arguments"
        if decision.stored_arguments:
            return f"the verdict {decision.verdict} takes no stored_arguments"
        if decision.arguments is not None and canonical(decision.arguments) != canonical(self.shown.arguments):
            return f"its arguments are not this call's, and the verdict {decision.verdict} changes none"
        return None

    def wake_at(self) -> datetime:
        """When `tick` next has something to do."""
        reminders = () if self.reminded else self._times("remind_after")
        escalations = () if self.escalated else self._times("escalate_after")
        return min([self.shown.expires_at, *reminders, *escalations])

    def bars(self, now: datetime, unblocked_at: datetime | None = None) -> str | None:
        """Why the call may not start at `now`. The wait for earlier calls of its step ended at `unblocked_at`."""
        if self.state is not ApprovalState.APPROVED or self.closed_at is None:
            return "it is not approved."
        if self.missing():
            return "its approval does not satisfy the policy that is in force now."
        if now > max(self.closed_at, unblocked_at or self.closed_at) + min(
            policy.start_within for policy in self.policies
        ):
            return "it could not start in time, and its approval is stale."
        return None

    def _times(self, field: str) -> Iterable[datetime]:
        return [self.opened_at + after for policy in self.policies if (after := getattr(policy, field))]

    def _approvers(self) -> set[str]:
        return {person(v.approver) for v in self.votes if v.verdict.agrees and not self._objection(v)}

    def _objection(self, vote: Vote) -> str | None:
        name, groups = person(vote.approver), set(map(person, vote.groups))
        started_it = name in (person(self.shown.triggered_by), person(self.starter))
        for policy in self.policies:
            if vote.verdict.agrees and policy.self_approval is False and started_it:
                return f"{vote.approver} triggered this run, and may not approve its calls"
            if not policy.signed:
                continue
            if not vote.key:
                return "this approval needs a signed decision"
            allowed = list(policy.groups)
            if policy.escalate_to and policy.escalate_after and vote.at >= self.opened_at + policy.escalate_after:
                allowed.append(policy.escalate_to)
            if name not in map(person, policy.approvers) and groups.isdisjoint(map(person, allowed)):
                named = [*policy.approvers, *(f"the group {group}" for group in allowed)]
                return f"{vote.approver} is not among those who may decide: {', '.join(named)}"
        return None
