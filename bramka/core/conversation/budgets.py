"""Whether a run has used up what it may. What its sub-agents spend counts against its limits too."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import Field

from bramka.core.base.limits import Limits
from bramka.core.base.messages import Usage
from bramka.core.base.runs import Status
from bramka.core.base.stored import Stored
from bramka.core.conversation.transcript import Counters

HOLD_FOR = timedelta(minutes=15)
"""How long a step that is never recorded can keep others waiting."""


class Spent(Stored):
    steps: int = 0
    usage: Usage = Usage()
    cost: float = 0
    seconds: float = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(**{name: getattr(self, name) + getattr(other, name) for name in Spent.model_fields})

    @classmethod
    def of(cls, counters: Counters) -> "Spent":
        """As limits count it: the steps of this turn, and the rest of the whole run."""
        return cls(steps=counters.turn_steps, usage=counters.usage, cost=counters.cost or 0, seconds=counters.seconds)

    @classmethod
    def between(cls, before: Counters, after: Counters) -> "Spent":
        usage = Usage(**{name: count - getattr(before.usage, name) for name, count in after.usage})
        cost, seconds = (after.cost or 0) - (before.cost or 0), after.seconds - before.seconds
        return cls(steps=after.steps - before.steps, usage=usage, cost=cost, seconds=seconds)


class Hold(Stored):
    """The most that a step under way can spend."""

    run: str
    above: tuple[str, ...]
    turn: int
    most: Spent
    at: datetime


class Account(Stored):
    """What one run of a tree, and the runs below it, have spent in the whole run."""

    limits: Limits
    own: Spent = Spent()
    below: Spent = Spent()
    holds: tuple[Hold, ...] = ()
    """The root's account has those of the whole tree."""
    untrusted: tuple[str, ...] = ()
    """The root's account names the tree's tools whose results can hold what a stranger wrote."""


class Turn(Stored):
    """What one run of a tree, and the runs below it, have done in one of the root's turns."""

    own_steps: int = 0
    steps_below: int = 0
    reads: dict[str, int] = Field(default_factory=dict)
    """The root's has the whole tree's, by tool."""

    def with_reads(self, tools: Iterable[str]) -> "Turn":
        return self.but(reads=dict(Counter(self.reads) + Counter(tools)))


def exhausted(limits: Limits, spent: Spent) -> Status | None:
    budgets = {
        Status.STEP_LIMIT: (spent.steps, limits.steps),
        Status.TOKEN_LIMIT: (spent.usage.input_tokens + spent.usage.output_tokens, limits.tokens),
        Status.COST_LIMIT: (spent.cost, limits.cost),
        Status.TIME_LIMIT: (spent.seconds, limits.working_time and limits.working_time.total_seconds()),
    }
    return next((status for status, (used, limit) in budgets.items() if limit and used >= limit), None)


def held(holds: Iterable[Hold], run: str, turn: int) -> Spent:
    """What the steps under way in a run, and below it, may yet spend."""
    within = [hold for hold in holds if run in (hold.run, *hold.above)]
    return sum((hold.most if hold.turn == turn else hold.most.but(steps=0) for hold in within), Spent())
