"""Putting recorded runs to today's prompts and models, several at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from bramka.activities.live import LiveAgent
from bramka.core.base.errors import BramkaError, DefinitionError
from bramka.core.base.ids import fingerprint
from bramka.core.base.models import Model
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.tools import Tool
from bramka.core.privacy.guardrails import inherited
from bramka.core.privacy.logs import log_error
from bramka.core.records.recording import Label, Recording
from bramka.store import Store, recordings, scratch
from bramka.workers.rehearsal import agents
from bramka.workers.rehearsal.progress import Budget, OverBudget, ProgressFile
from bramka.workers.rehearsal.results import Outcome, RunResult
from bramka.workers.rehearsal.script import Script
from bramka.workers.rehearsal.stage import NeedsDeps, Stage, identity

_POLICY = ("check", "classify", "once", "approval", "allowance", "facts", "summary")


@dataclass(frozen=True, kw_only=True)
class Plan:
    selection: recordings.Selection
    verdicts: Collection[Label] = ()
    """Only the runs in which a person gave one of these."""
    limit: int | None = None
    at_once: int = 4
    max_cost: float | None = None
    live: bool = False


class Replay:
    """Make one with `prepared`.

    Attributes:
        over_budget: Whether the cost cap left some runs out.
    """

    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan = store, plan
        self._agents: dict[str, Agent] = {}
        self._deps: dict[object, Any] = {}
        self._briefings: dict[str, list[str]] = {}
        self.over_budget = False

    @classmethod
    @asynccontextmanager
    async def prepared(cls, store: Store, app: Sequence[Agent], plan: Plan) -> AsyncIterator["Replay"]:
        """Raises `SetupError` for a model that cannot work, and `DefinitionError` for a cap on one with no price."""
        self = cls(store, plan)
        async with AsyncExitStack() as stack:
            self._deps = await stack.enter_async_context(agents.lifespans(app if plan.live else ()))
            for agent in await agents.disarmed(app, _without_policy, self._briefings):
                if plan.max_cost and agent.unpriced:
                    raise DefinitionError(
                        f"--max-cost needs the price of model {agent.unpriced[0]}, which is not known. Give it to agent"
                        f" {agent.name!r} in Thinking(prices={{{agent.unpriced[0]!r}: Price(input=…, output=…)}})."
                    )
                (live := LiveAgent(agent, {})).prepare()
                stack.push_async_callback(live.aclose)
                self._agents[agent.name] = replace(agent, model=live.model)
            yield self

    async def name(self) -> str:
        """A hash of the store, and of what each agent's models are and are given."""
        parts: list[object] = [self._store.id, self._plan.live]
        for agent in self._agents.values():
            live = LiveAgent(agent, {})
            models = [one.name for model in [live.model, *agent.auxiliary_models] for one in model.members()]
            parts.append([agent.name, (await agents.frozen(live, chat=False)).id, models])
        return fingerprint(parts)

    async def run(self, progress: ProgressFile, report: Callable[[RunResult | None], None]) -> None:
        """`report` gets each selected run's result as it comes, and `None` for a run that is passed over."""
        plan, room, chosen = self._plan, asyncio.Semaphore(self._plan.at_once), 0
        budget = Budget(plan.max_cost, progress) if plan.max_cost else None

        async def one(script: Script) -> None:
            try:
                result = await self._play(script, budget)
                if result.outcome is not Outcome.FAILED:
                    progress.add(result, script.recording.head)
                report(result)
            except OverBudget:
                self.over_budget = True
            finally:
                room.release()

        try:
            async with asyncio.TaskGroup() as group:
                async for recording in recordings.stream(self._store, plan.selection):
                    if not self._is_chosen(recording):
                        report(None)
                    elif why := self._obstacle(script := Script(recording)):
                        report(RunResult(**identity(recording.run), outcome=Outcome.SKIPPED, why=why))
                    elif (chosen := chosen + 1) > (plan.limit or chosen):
                        break
                    elif done := progress.result(recording.run.id, recording.head):
                        report(_with_arguments(done, recording))
                    elif not self.over_budget:
                        await room.acquire()
                        group.create_task(one(script))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    def _is_chosen(self, recording: Recording) -> bool:
        verdicts = self._plan.verdicts
        has_verdict = not verdicts or any(call.label in verdicts for call in recording.calls)
        return has_verdict and recording.run.workflow_type != "GatedCall"

    def _obstacle(self, script: Script) -> str | None:
        recording = script.recording
        if recording.erased:
            return "it was erased"
        if not script.cues:
            return "it has no finished turn"
        agent, lineage = self._agents[recording.run.agent], recording.run.lineage
        if lineage and lineage.personal_data:
            models = (model for model in [agent.model, *agent.auxiliary_models] if isinstance(model, Model))
            if not all(one.sees_personal_data for model in models for one in model.members()):
                return "its parent held personal data, which one of this agent's models may not see"
        checks = agent.required_checks
        if lost := [c for c in recording.manifest.required_checks if c not in checks and c != "a stop rule"]:
            return f"the agent lacks a guardrail that it had: {lost[0]}"
        return None

    async def _play(self, script: Script, budget: Budget | None) -> RunResult:
        run = script.recording.run
        agent = self._agents[run.agent]
        if run.lineage:  # It is played by itself, so it is given the guardrails that it had from the runs above it.
            above = inherited(run.lineage.checks, agent.required_checks)
            agent = replace(agent, guardrails=[*agent.guardrails, *above])
        deps = agents.NoDeps() if agent.lifespan and not self._plan.live else self._deps.get(agent.lifespan)
        async with scratch.in_memory(self._store.key) as store:
            stage, self._briefings[run.id] = Stage(script, agent, deps, store, budget), script.briefings
            try:
                return await stage.play()
            except (OverBudget, NeedsDeps):
                raise
            except BramkaError as error:
                why = (await stage.masker()).for_logs.preview(str(error), 500)
            except Exception as error:
                log_error(await stage.masker(), f"The replay of run {run.workflow_id} raised", error)
                why = f"unexpected {type(error).__name__}"
            finally:
                del self._briefings[run.id]
        return RunResult(**identity(run), outcome=Outcome.FAILED, why=why)


def _without_policy(tool: Tool) -> Tool:
    """What a call's rules said is part of its recorded result."""
    rules: dict[str, Any] = dict.fromkeys(_POLICY)
    return replace(tool, **rules, editable=())


def _with_arguments(result: RunResult, recording: Recording) -> RunResult:
    """Those of recorded calls can be looked up again."""
    masker, records = recording.masker.for_logs, recording.records
    findings = (
        one.but(arguments=masker.arguments({}, records[one.call_id].shown)) if one.call_id else one
        for one in result.findings
    )
    return result.but(findings=tuple(findings))
