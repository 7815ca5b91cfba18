"""The reasons not to ask the model again."""

from datetime import timedelta

from temporalio import activity

from bramka.activities.boundary import ROLLING_DEPLOY
from bramka.activities.runtime import ActiveRun
from bramka.activities.thinking import spending
from bramka.activities.thinking.model_calls import cost_of, may_ask
from bramka.activities.thinking.step import Step
from bramka.core.base.errors import SetupError
from bramka.core.base.limits import Limits
from bramka.core.base.messages import Reply, UserMessage
from bramka.core.base.runs import Status
from bramka.core.conversation import budgets, circling
from bramka.core.definitions import prices
from bramka.core.definitions.thinking import Situation
from bramka.core.gate.call_record import CallState
from bramka.core.privacy.logs import log_error
from bramka.store import accounts
from bramka.toolkits.invoke import run_rule


def lacking(active: ActiveRun, limits: Limits) -> list[str]:
    """What a run began with and needs, and the deployed agent does not have."""
    agent = active.live.agent
    lost = [check for check in active.manifest.required_checks if check not in agent.required_checks]
    unpriced = (
        prices.unpriced([active.live.model, *agent.auxiliary_models], agent.thinking.prices) if limits.cost else []
    )
    return lost + [f"a price for model {name}" for name in unpriced]


def check_deploy(step: Step) -> None:
    """A run does not go on without a check that it began with."""
    spending.note_tree(step)
    lost = lacking(step.active, step.limits)
    if lost:
        problem = f"The deployed agent lacks what this run needs: {'; '.join(lost[:5])}."
        # In a rolling deploy another worker may have it.
        if step.store.now() - activity.info().scheduled_time < ROLLING_DEPLOY / 2:
            raise SetupError(problem)
        step.end(Status.AGENT_CHANGED, problem)
    elif step.limits.cost and step.counters.cost is None:
        step.count(cost=cost_of(step, step.active.live.model.members()[0], step.counters.usage))


async def check_progress(step: Step) -> None:
    rounds = _rounds(step)
    if rounds >= circling.STOP_AT:
        step.end(Status.CIRCLING, f"The same calls gave the same results {rounds} times.")
    elif reason := await _stop_rule(step):
        step.end(Status.STOP_RULE, reason, output=reason)
    elif status := await spending.exhausted(step):
        step.end(status)
    elif not may_ask(step, step.active.live.model):
        step.end(Status.PRIVACY, "The run holds personal data, and none of the agent's models may see it.")
    elif rounds >= circling.WARN_AT:
        step.add(UserMessage(text=circling.WARNING.format(rounds=rounds), from_runtime=True))


def _rounds(step: Step) -> int:
    if not step.finished or any(call.state.open for call in step.finished):
        return 0
    tools = step.active.manifest.tools
    if any(call.state is CallState.DONE and call.tool in tools and tools[call.tool].polls for call in step.finished):
        step.count(trail=())
        return 0
    # A call with invalid arguments has no digest.
    written = next(m for m in reversed(step.before.messages) if isinstance(m, Reply)).calls
    taken = [
        (c.tool, c.digest or written[c.position].arguments, c.result.model_dump_json() if c.result else "")
        for c in step.finished
    ]
    step.count(trail=circling.extended(step.counters.trail, taken))
    return circling.rounds(step.counters.trail)


async def _stop_rule(step: Step) -> str | None:
    if (rule := step.agent.thinking.stop) is None:
        return None
    below = (
        await step.store.read(accounts.spent_below, step.active.run.id) if step.counters.in_tree else budgets.Spent()
    )
    situation = Situation(
        steps=step.counters.steps + below.steps,
        usage=step.counters.usage + below.usage,
        working_time=timedelta(seconds=step.clocked().seconds + below.seconds),
        calls=[call.finished() for call in step.finished],
        context=step.active.tool_context("").context,
    )
    try:
        reason = await run_rule(rule, situation)
    except Exception as error:
        log_error(step.masker, "The stop rule raised", error)
        return f"The stop rule raised {type(error).__name__}."
    if reason is None or reason is False:
        return None
    return reason if isinstance(reason, str) and reason else "The stop rule gave no reason."
