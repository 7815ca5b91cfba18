"""One run played again: the workers' own model step, on a store in memory, with the record in place of the world."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from math import inf

from temporalio.testing import ActivityEnvironment

from bramka.activities.boundary import Retryable
from bramka.activities.runtime import Runtime
from bramka.activities.think import think
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import SetupError, ToolError
from bramka.core.base.runs import ENDS_ONLY_TURN, Run, Status
from bramka.core.base.steps import Proposal, Think
from bramka.core.conversation.manifest import Manifest
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.results import Result
from bramka.core.gate.admission import stops_later_effects
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.masking import Masker
from bramka.core.records.recording import Label
from bramka.store import Store, Tx, calls, decisions, guarded, ledger, runs, secrets, transcripts
from bramka.store.current import using_store
from bramka.toolkits.invoke import invoke
from bramka.workers.rehearsal import agents
from bramka.workers.rehearsal.matching import Match, Matcher
from bramka.workers.rehearsal.progress import Budget
from bramka.workers.rehearsal.results import Divergence, Effort, Finding, Kind, Outcome, RunResult
from bramka.workers.rehearsal.script import BUILT_IN, Line, Moment, Script

_EXECUTION = "replay"
_NO_LIMIT = 1e12
"""Dollars. A run counts its cost only under a limit."""


class NeedsDeps(SetupError):
    """No run of this agent can be replayed as things stand."""


class _OfflineRuntime(Runtime):
    async def check_store(self) -> None:
        """A replay's store is its own, and Temporal knows nothing of it."""


class Stage:
    """With a `budget`, each step is checked against it and charged to it."""

    def __init__(self, script: Script, agent: Agent, deps: object, store: Store, budget: Budget | None) -> None:
        self._script, self._agent, self._store, self._budget = script, agent, store, budget
        self._runtime = _OfflineRuntime([agent], None, {})
        self._runtime.store, self._live = store, self._runtime.agent(agent.name)
        self._live.deps = deps
        self._head, self._steps, self._paid, self._requests = "", 0, 0.0, count()
        self._pending: dict[str, Match] = {}
        """By the id of the new call."""
        self._news = False
        self._withdrawn: set[Line] = set()
        self._unrecorded: list[CallRecord] = []
        self._diverged: tuple[CallRecord, str] | None = None
        self._stopped: str | None = None

    async def play(self) -> RunResult:
        script, recorded = self._script, self._script.recording.run
        manifest = await agents.frozen(self._live, script.is_chat)
        self._matcher = Matcher(script.lines, self._live.known_tools())
        self._run = Run(
            **recorded.model_dump(include={"id", "namespace", "workflow_id", "first_execution", "workflow_type"}),
            **recorded.model_dump(include={"agent", "tenant", "triggered_by", "started_at"}),
            manifest=manifest.id,
            context=agents.context_of(self._agent, recorded.context),
            limits=recorded.limits.but(cost=recorded.limits.cost or (_NO_LIMIT if self._budget else None)),
            previews=False,
            channels=(),
            chat=script.is_chat,
        )
        await self._store.write(self._begin, manifest)
        with using_store(self._store):
            for number in range(len(script.cues)):
                if not await self._take_cue(number):
                    break
        return await self._result()

    async def masker(self) -> Masker:
        """For all that the recorded run hid, and all that the new one has learnt to."""
        new = await self._store.read(secrets.masker, self._script.recording.run.id)
        return self._script.recording.masker.knowing(new.secrets)

    def _begin(self, tx: Tx, manifest: Manifest) -> None:
        script, run = self._script, self._run
        runs.begin(tx, run, manifest, _EXECUTION)
        secrets.remember(tx, run.id, script.recording.secrets)
        guarded.save(tx, run.id, script.recording.placeholders, {})
        for number, cue in enumerate(script.cues):
            transcripts.save_message(tx, run.id, f"cue-{number}", cue.message)
        if opening := script.opening:
            counters, messages = opening.counters.but(pending={}), (*opening.messages, *script.late_results)
            transcripts.append(
                tx, run.id, opening.but(counters=counters, messages=messages), Proposal(entry=opening.id)
            )
            self._head = opening.id

    async def _take_cue(self, number: int) -> bool:
        """Say whether the run goes on."""
        cue, status = self._script.cues[number], None
        await self._release((number, 0))
        if cue.message is None and not self._news:
            return True
        message = None if cue.message is None else f"cue-{number}"
        for step in count(1):
            proposal = await self._think(message, news=step == 1 and message is None)
            if proposal.ending or proposal.no_news:
                status = proposal.ending.status if proposal.ending else None
                break
            if not await self._answer(number):
                break
            await self._release((number, step))
            message = None
        await self._release((number, inf))
        if cue.status == Status.COMPLETED and status not in (None, Status.COMPLETED):
            self._stopped = self._stopped or status
        return not self._diverged and status in (None, Status.COMPLETED, *ENDS_ONLY_TURN)

    async def _think(self, message: str | None, news: bool) -> Proposal:
        if self._budget:
            self._budget.check()
        request = Think(run=self._run.id, head=self._head, message=message, chat=self._run.chat, news=news)
        try:
            proposal = await self._patiently(request)
        finally:
            if type(deps := self._live.deps) is agents.NoDeps and deps.reached:
                raise NeedsDeps(
                    f"The instructions or an offered rule of agent {self._agent.name!r} read deps."
                    " With --live, its lifespan is entered, and they read your systems as they are now."
                ) from None
        self._head, self._news = proposal.entry, False
        if entry := await self._store.read(transcripts.entry, self._run.id, self._head):
            self._steps, before, self._paid = entry.counters.steps, self._paid, entry.counters.cost or 0
            if self._budget:
                self._budget.charge(self._paid - before)
        return proposal

    async def _patiently(self, request: Think) -> Proposal:
        """As Temporal would retry the step, for as long as the model's patience."""
        environment, name, started = ActivityEnvironment(), str(next(self._requests)), time.monotonic()
        attempt = 1
        while True:
            environment.info = replace(environment.info, workflow_run_id=_EXECUTION, activity_id=name, attempt=attempt)
            try:
                return await environment.run(think, self._runtime, request)
            except Retryable as fault:
                wait = fault.error.retry_after.total_seconds() if fault.error.retry_after else 2 ** min(attempt - 1, 5)
                if time.monotonic() - started + wait > fault.patience.total_seconds():
                    raise fault.error from None
            await asyncio.sleep(wait)
            attempt += 1

    async def _answer(self, cue: int) -> bool:
        """Give the step's calls their recorded results. Say whether the model is asked again before the next cue."""
        waiting, stop, parked = {match.line for match in self._pending.values()}, None, False
        for call in await self._store.read(calls.of_step, self._run.id, self._head):
            if not call.digest:
                continue  # It is not valid, and has the runtime's own refusal.
            if call.tool in BUILT_IN:
                await self._run_built_in(call)
                continue
            match = self._matcher.take(call, cue, waiting, after_a_stop=bool(stop))
            if match and match.line.cue <= cue < match.line.heard[0]:
                self._pending[call.id], parked = match, True
                await self._store.write(self._leave_waiting, call, match)
            elif match:
                call = await self._end(call.id, _as_recorded(match))
            elif stop and call.changes_state:
                self._unrecorded.append(call)
                await self._end(call.id, {"state": CallState.ABANDONED, "result": call.skipped(stop).result})
            else:
                self._unrecorded.append(call)
                known = self._matcher.is_recorded(call)
                why = "its recorded result is from another point in the run" if known else "it was not recorded"
                self._diverged = self._diverged or (call, why)
            stop = stop or (stops_later_effects(call) if match and not parked else None)
        return not (parked or self._diverged)

    def _leave_waiting(self, tx: Tx, call: CallRecord, match: Match) -> None:
        policies = match.line.call.record.policies
        ledger.change(tx, self._run, call.id, lambda now: now.but(state=CallState.PROPOSED, policies=policies))
        decisions.ask(tx, self._run, [call.id] if policies else [], tx.now())

    async def _release(self, now: Moment) -> None:
        """End the pending calls whose results had come by this point of the recorded conversation."""
        for call_id, match in list(self._pending.items()):
            call = await self._store.read(calls.get, call_id)
            if not call.state.open:  # The new agent has withdrawn it, or one before it in its step.
                self._withdrawn.add(self._pending.pop(call_id).line)
            elif match.line.taken_back:
                if now >= (match.line.heard[0], inf):
                    self._diverged = self._diverged or (
                        call,
                        "it is left waiting, where the recorded agent withdrew it",
                    )
            elif match.line.heard <= now:
                await self._end(call_id, _as_recorded(self._pending.pop(call_id)))
                self._news = True

    async def _run_built_in(self, call: CallRecord) -> None:
        if call.state.open:
            tool, active = await self._live.tool(call.tool), await self._runtime.active_run(self._run.id)
            if tool in self._agent.tools:  # The app's own, under a built-in's name.
                self._diverged = self._diverged or (call, "it was not recorded")
                return
            try:
                state, text = CallState.DONE, await invoke(tool.run, active.tool_context(call.id), call.arguments)
            except ToolError as error:
                state, text = CallState.FAILED, str(error)
            await self._end(call.id, {"state": state, "result": Result(text=text)})

    async def _end(self, call_id: str, outcome: JsonObject) -> CallRecord:
        return await self._store.write(ledger.change, self._run, call_id, lambda call: call.but(**outcome))

    async def _result(self) -> RunResult:
        maskers = [(await self.masker()).for_logs, (await self._store.read(secrets.masker, self._run.id)).for_logs]

        def masked(call: CallRecord) -> JsonObject:
            return maskers[1].arguments({}, maskers[0].arguments({}, call.shown))

        findings = tuple(self._findings(masked))
        diverged = None
        if self._diverged:
            call, why = self._diverged
            diverged = Divergence(step=self._steps, tool=call.tool, reason=why, arguments=masked(call))
        same = {Kind.APPROVED, Kind.DENIED}.issuperset(f.kind for f in findings) and not self._unrecorded
        entries = await self._store.read(transcripts.branch, self._run.id, self._head)
        return RunResult(
            **identity(self._run),
            outcome=Outcome.DIVERGED if diverged else Outcome.SAME if same and not self._stopped else Outcome.CHANGED,
            findings=findings,
            diverged=diverged,
            stopped=self._stopped,
            recorded=Effort.of(self._script.entries, self._agent),
            replayed=Effort.of(entries[bool(self._script.opening) :], self._agent),
        )

    def _findings(self, masked: Callable[[CallRecord], JsonObject]) -> Iterator[Finding]:
        for line in self._script.lines:
            call, match = line.call, None if line in self._withdrawn else self._matcher.used.get(line)
            for kind in _kinds(line, match, bool(self._diverged)):
                record = call.record if kind in (Kind.DENIED, Kind.AVOIDED, Kind.UNREACHED) else call.final
                verdict = call.label if record is call.record else call.final_label
                yield Finding(kind=kind, tool=record.tool, call_id=record.id, verdict=verdict, arguments=masked(record))
        for new in self._unrecorded:
            if again := self._matcher.overruled(new):
                about = {"call_id": again.call.record.id, "verdict": again.call.label}
                yield Finding(kind=Kind.DENIED, tool=new.tool, arguments=masked(new)).but(**about)
            elif new.changes_state:
                yield Finding(kind=Kind.NEW, tool=new.tool, arguments=masked(new))


def identity(run: Run) -> JsonObject:
    return {"run": run.id, "workflow_id": run.workflow_id, "agent": run.agent, "tenant": run.tenant}


def _kinds(line: Line, match: Match | None, diverged: bool) -> Iterator[Kind]:
    label, approved = line.call.label, line.call.final_label is Label.APPROVED
    overruled = bool(label and label.overrules)
    if match is None and diverged:
        yield from [Kind.UNREACHED] * (approved or overruled)
    elif match is None:
        yield from [Kind.AVOIDED] * overruled
        yield from [Kind.DROPPED if approved else Kind.DROPPED_UNASKED] * (approved or line.took_effect)
    elif match.as_amended:
        yield Kind.AVOIDED
        yield from [Kind.APPROVED] * approved
    elif overruled or approved:
        yield Kind.DENIED if overruled else Kind.APPROVED


def _as_recorded(match: Match) -> JsonObject:
    """The fields that tell a model how a call ended, and what its approvers changed and said."""
    final = match.line.call.final
    told = [
        "state",
        "result",
        "started_at",
        "comments",
        "withdrawn",
        *([] if match.as_amended else ["amends", "shown"]),
    ]
    return {name: getattr(final, name) for name in told}
