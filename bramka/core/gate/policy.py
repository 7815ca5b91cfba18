"""Of the policy that a run froze and the one that is deployed now, the stricter holds."""

from dataclasses import dataclass
from datetime import timedelta

from bramka.core.base.errors import InvalidInput
from bramka.core.base.risk import Risk
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.tools import ToolSpec


@dataclass(frozen=True)
class Policy:
    frozen: ToolSpec
    live: ToolSpec
    agents: Approval
    """The live agent's own policy, as it was written."""

    @property
    def lost_rules(self) -> list[str]:
        """A rule that is no longer deployed cannot be asked, so it cannot allow a new call."""
        return [rule for rule in self.frozen.rules if rule not in self.live.rules]

    @property
    def limit(self) -> int:
        """Follows the declared class, so that a rule which lowers small amounts does not allow many of them."""
        return min(self.frozen.limit, self.live.limit)

    @property
    def idempotent(self) -> bool:
        return self.frozen.idempotent and self.live.idempotent

    @property
    def timeout(self) -> timedelta:
        return min(self.frozen.timeout, self.live.timeout)

    @property
    def editable(self) -> tuple[str, ...]:
        return tuple(name for name in self.live.editable if name in self.frozen.editable)

    def approvals(self, chosen: object = None) -> tuple[Approval, ...]:
        """What one call's approval must satisfy, given what the tool's `approval` rule returned."""
        frozen, live = self.frozen.approval, self.live.approval
        if "approval" in self.live.rules:
            if not isinstance(chosen, Approval):
                raise InvalidInput("the tool's approval rule did not return an Approval.")
            live = self.agents.overridden(chosen)
            frozen = frozen.overridden(chosen) if "approval" in self.frozen.rules else frozen
            if problem := live.problem():
                raise InvalidInput(f"the tool's approval rule returned a policy that cannot work: {problem}.")
        return (frozen,) if frozen == live else (frozen, live)

    def risk(self, classified: object = None) -> Risk:
        """One call's class, given what the tool's `classify` rule returned."""
        declared = self.frozen.risk.stricter(self.live.risk)
        if "classify" not in self.live.rules:
            return declared
        if not isinstance(classified, Risk):
            raise InvalidInput("the tool's classify rule did not return a Risk.")
        if classified is Risk.READ and declared is not Risk.READ:
            raise InvalidInput("the tool's classify rule made a read of a tool that changes state.")
        may_lower = "classify" in self.frozen.rules and self.frozen.risk is self.live.risk
        return classified if may_lower else classified.stricter(declared)
