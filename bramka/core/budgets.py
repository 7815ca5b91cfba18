"""Whether a run has used up what it may."""

from collections.abc import Sequence
from itertools import groupby

from bramka.core.calls import CallRecord
from bramka.core.limits import Limits
from bramka.core.runs import Status
from bramka.core.transcript import Tally


def exhausted(limits: Limits, tally: Tally) -> Status | None:
    budgets = {
        Status.STEP_LIMIT: (tally.turn_steps, limits.steps),
        Status.TOKEN_LIMIT: (tally.usage.input_tokens + tally.usage.output_tokens, limits.tokens),
        Status.COST_LIMIT: (tally.cost or 0, limits.cost),
        Status.TIME_LIMIT: (tally.seconds, limits.working_time and limits.working_time.total_seconds()),
    }
    return next((status for status, (used, limit) in budgets.items() if limit and used >= limit), None)


def working_seconds(calls: Sequence[CallRecord]) -> float:
    """How long one step's tools ran. Reads that ran side by side count once, and no wait for a person counts."""
    groups = groupby(calls, lambda call: call.changes_state)
    return sum((sum if in_order else max)([call.seconds for call in group]) for in_order, group in groups)
