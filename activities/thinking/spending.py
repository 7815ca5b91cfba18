"""Whether a step may ask its model. In a tree, that depends on what the other runs have spent and are spending."""

from bramka.activities.thinking.model_calls import cost_of
from bramka.activities.thinking.step import Step
from bramka.core.base.messages import Usage
from bramka.core.base.runs import Status
from bramka.core.conversation import budgets
from bramka.core.conversation.budgets import Spent
from bramka.store import accounts

_LONGEST_REPLY = 32_000
"""Tokens, for a model that does not say."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


def note_tree(step: Step) -> None:
    if not step.counters.in_tree and (step.active.run.lineage or step.active.manifest.delegates):
        step.count(in_tree=True)


async def exhausted(step: Step) -> Status | None:
    """Near a limit, the runs of a tree take turns, so that together they pass it by no more than one run could."""
    note_tree(step)
    if not step.counters.in_tree:
        return budgets.exhausted(step.limits, Spent.of(step.clocked()))
    pause, most = _FIRST_PAUSE, _most(step)
    while (room := await step.store.write(accounts.hold, step.active.run, step.limits, step.clocked(), most)).must_wait:
        await step.pause(pause := min(2 * pause, _LONGEST_PAUSE))
    step.untrusted = room.untrusted
    return room.exhausted


def _most(step: Step) -> Spent:
    """Twice the request and its longest reply: its size is an estimate, and a reflection may follow."""
    members = step.active.live.model.members()
    reply = max(getattr(member, "max_tokens", _LONGEST_REPLY) for member in members)
    usage = Usage(input_tokens=2 * step.counters.size, output_tokens=2 * reply)
    cost = max(cost_of(step, member, usage) for member in members) if step.limits.cost else 0
    return Spent(steps=1, usage=usage, cost=cost)
