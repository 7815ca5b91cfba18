"""Who may decide on a call, and by when."""

import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from bramka.core.base.data import Strict
from bramka.core.base.limits import Duration
from bramka.core.base.names import Name, person


class Approval(Strict):
    """Who may decide on a gated call, and by when.

    Give one to an agent, to a tool, or to both. On a tool, the fields that it states replace the agent's.

    Names are compared without letter case. With no approvers or groups, whoever can signal the run may decide under any
    name, so `self_approval=False` then guards only against mistakes. A duration is a `timedelta`, a number of seconds,
    or text such as `10m`, `1h 30m`, `90 days` or `PT10M`. A month is 30 days. `10:00` and `1M` are refused, because
    each could mean two things.

    Attributes:
        timeout: After this the approval expires, and the call does not run.
        approvers: People who may decide. With approvers or groups, every decision must be signed.
        groups: Groups whose members may decide.
        quorum: How many different people must approve. More than one needs approvers or groups. One denial is final.
        self_approval: Whether whoever started the run may approve its calls. By default they may not where approvers
            or groups are listed.
        remind_after: When to send a reminder.
        escalate_after: When the members of `escalate_to` may decide too.
        escalate_to: The group that may decide after `escalate_after`.
        start_within: An approved call that could not start within this time does not run. Waiting for a decision on an
            earlier call of its step does not count.

    Raises:
        DefinitionError: A value is out of range. A policy that cannot be met raises it when its agent is defined.

    Example:
        >>> policy = Approval(groups=["finance"], quorum=2, timeout=timedelta(hours=4))
    """

    timeout: Duration = timedelta(minutes=5)
    approvers: Sequence[Name] = ()
    groups: Sequence[Name] = ()
    quorum: int = Field(default=1, ge=1, le=20)
    self_approval: bool | None = None
    remind_after: Duration | None = None
    escalate_after: Duration | None = None
    escalate_to: Name | None = None
    start_within: Duration = timedelta(hours=1)

    @model_validator(mode="after")
    def _lists(self) -> Self:
        # Equal policies must compare equal, whether they were typed or read from the store.
        self.__dict__.update(approvers=list(self.approvers), groups=list(self.groups))
        return self

    @property
    def signed(self) -> bool:
        """Whether every decision must be signed."""
        return bool(self.approvers or self.groups)

    def overridden(self, other: Self | None) -> Self:
        """The complete policy of a tool that states `other`, under an agent that states this."""
        policy = super().overridden(other)
        return policy.but(self_approval=not policy.signed) if policy.self_approval is None else policy

    def problem(self) -> str | None:
        """Why this policy, once complete, cannot work."""
        if (self.escalate_after is None) != (self.escalate_to is None):
            return "escalate_after and escalate_to go together"
        if self.escalate_to and not self.signed:
            return "escalation needs approvers or groups: without them anyone may decide already"
        if any(after and after >= self.timeout for after in (self.remind_after, self.escalate_after)):
            return "remind_after and escalate_after must be shorter than the timeout"
        if listed := [name for name in self.approvers if re.search(r";|@.*@", name)]:
            return f"the approver {listed[0]!r} looks like several people. Give each as an item of the list"
        if self.quorum > 1 and not self.signed:
            return "a quorum needs approvers or groups: without them one person can approve under two names"
        people = len(set(map(person, self.approvers)))
        if people and not (self.groups or self.escalate_to) and self.quorum > people:
            return f"a quorum of {self.quorum} cannot be reached with {people} different approvers"
        return None
