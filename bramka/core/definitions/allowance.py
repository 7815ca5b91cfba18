"""An approval written in code: which small calls run unasked, and how much of them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from decimal import Decimal

from bramka.core.base.errors import require
from bramka.core.definitions.call import Rule

Amount = int | float | Decimal

MAX_PERIOD = timedelta(days=3_660)
_MAX_DIGITS = 40
"""On either side of the point, so that sums of amounts are exact."""


def as_amount(value: object) -> Decimal | None:
    """A finite number above zero, exactly. `None` for anything else, text and `True` included."""
    if type(value) is int and 0 < value < 10**9:
        return Decimal(value)
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    number = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    if not number.is_finite() or number <= 0:
        return None
    return number if number.adjusted() < _MAX_DIGITS and int(number.as_tuple().exponent) >= -_MAX_DIGITS else None


@dataclass(frozen=True)
class Quota:
    """How much may run unasked over a period. It is counted apart for each tenant.

    An amount is reserved as its call is admitted, so racing calls cannot exceed the total. It stays spent if the call
    ends as `done` or `unknown`, and is given back otherwise. A call that a person approves takes nothing from it.

    Attributes:
        name: Tools that name the same quota share it, across agents too.
        total: The most that the amounts may add up to, or a rule that returns it.
        per: The period, counted back from now. An amount counts from its admission until `per` after its call ends.
        by: A rule that returns whose share this call counts toward, such as the customer. By default there is one.

    Raises:
        DefinitionError: A value is of the wrong kind or not above zero.

    Example:
        >>> quota = Quota("customer", total=10_000, per=timedelta(days=1), by=lambda call: call.context["customer"])
    """

    name: str
    _: KW_ONLY
    total: Amount | Rule[Amount]
    per: timedelta
    by: Rule[object] | None = None

    def __post_init__(self) -> None:
        require(self, isinstance(self.name, str) and 0 < len(self.name.strip()) <= 64, "give it a short name first")
        require(self, callable(self.total) or as_amount(self.total), "total must be a number above zero, or a function")
        is_period = isinstance(self.per, timedelta) and timedelta(0) < self.per <= MAX_PERIOD
        require(self, is_period, "per must be a timedelta, above zero and at most ten years")
        require(self, self.by is None or callable(self.by), "by must be a function")


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """Lets a gated tool's small calls run unasked. Any other call, and any doubtful one, asks a person.

    It is for a tool of class `IRREVERSIBLE` or `CRITICAL`. A call runs unasked if its amount is above zero and at most
    `each`, and every quota has room. A call asks, however small it is, in these cases:

    - One of the allowance's rules raises, hangs, or returns something other than a finite number above zero.
    - One of the call's facts is an `Alert`, or the call is an amendment.
    - A call of this tool was denied, withdrawn or left to expire earlier in the run.
    - A denied sample has suspended the allowance for this agent and tenant.
    - The run began before the tool had an allowance.

    An allowed call keeps its class, and must still pass `check`, `once`, `per_turn` and the standing denials. Its audit
    record has the allowance's terms and what was left of each quota. If a deploy changes a limit that is a plain
    number, an open run keeps the lower one.

    Attributes:
        amount: A rule that returns the call's size, in any unit. To count calls, return 1.
        each: The largest amount that runs unasked, or a rule that returns it.
        quotas: The call runs unasked only while every one has room for it.
        when: A rule that narrows it further. It must return `True` for the call to run unasked.
        sample: The share of eligible calls, from 0 to 1, that ask all the same. If one of them is denied, the
            allowance is suspended until an operator restores it.

    Raises:
        DefinitionError: A value is of the wrong kind or out of range, or two quotas have one name.

    Example:
        >>> small = Allowance(
        ...     amount=lambda call: call.arguments["cents"],
        ...     each=2_000,
        ...     quotas=[Quota("shop", total=500_000, per=timedelta(days=1))],
        ... )
    """

    amount: Rule[object]
    each: Amount | Rule[Amount]
    quotas: Sequence[Quota] = ()
    when: Rule[bool] | None = None
    sample: float = 0

    def __post_init__(self) -> None:
        require(self, callable(self.amount), "amount must be a function of the call")
        require(self, callable(self.each) or as_amount(self.each), "each must be a number above zero, or a function")
        listed = isinstance(self.quotas, list | tuple) and all(isinstance(quota, Quota) for quota in self.quotas)
        require(self, listed, "quotas must be a list of Quota")
        require(self, max(Counter(q.name for q in self.quotas).values(), default=1) == 1, "two quotas have one name")
        require(self, self.when is None or callable(self.when), "when must be a function")
        is_share = type(self.sample) in (int, float) and math.isfinite(self.sample) and 0 <= self.sample <= 1
        require(self, is_share, "sample must be from 0 to 1")

    def stated(self) -> dict[str, Decimal]:
        """The limits that are plain numbers, which a run freezes: `each`, and `quota:NAME` for each quota's total."""
        limits = {"each": self.each, **{f"quota:{quota.name}": quota.total for quota in self.quotas}}
        return {name: amount for name, limit in limits.items() if (amount := as_amount(limit))}
