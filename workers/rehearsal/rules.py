"""Asking today's rules about a past call. They see the run as it was then, and none of your systems."""

import asyncio
import inspect
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from bramka.activities.runtime import ActiveRun
from bramka.core.base.caching import LazyMapping
from bramka.core.base.data import copied, json_object
from bramka.core.base.errors import ToolError
from bramka.core.base.messages import UserMessage
from bramka.core.conversation import sources
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Call, FinishedCall
from bramka.core.definitions.tools import Tool, ToolContext
from bramka.core.gate.admission import Action, Rule
from bramka.core.gate.call_record import CallRecord
from bramka.core.privacy.logs import log_error
from bramka.core.records.recording import RecordedCall, Recording
from bramka.toolkits.invoke import RULE_SECONDS, Supervised, run_rule
from bramka.workers.rehearsal.agents import NoDeps, Reached

_ALLOWANCE_RULES = ("amount", "each", "when", "total", "by")


@dataclass(slots=True)
class Hearing:
    """One past call, and what asking about it has left in doubt."""

    recording: Recording
    past: RecordedCall
    doubt: str = ""
    """Why no verdict can be given, unless the call is refused in any case."""
    refusal_in_doubt: bool = False
    """Its refusal, too, comes only from a rule that could not be asked."""
    kept_answers: list[str] = field(default_factory=list)
    """The rules whose recorded answers stood in."""

    @property
    def rules_then(self) -> Sequence[str]:
        spec = self.recording.manifest.tools.get(self.past.record.tool)
        return spec.rules if spec else ()

    @property
    def passed_then(self) -> bool:
        """Whether the tool's own rules let it through."""
        past = self.past
        return past.admission.rule is not Rule.TOOL if past.admission else past.action is not Action.REFUSE

    def kept_answer(self, name: str) -> Any:
        """What a rule that reads `deps` said at the time. Raises `ToolError` where the record does not tell."""
        if name == "summary":
            return ""
        if name in ("check", "classify", "approval") and name in self.rules_then and self.passed_then:
            self.kept_answers.append(name)
            return {"check": None, "classify": self.past.record.risk, "approval": Approval()}[name]
        self.doubt = self.doubt or f"its {name} rule reads deps, and its answer was not kept"
        self.refusal_in_doubt |= name not in _ALLOWANCE_RULES
        raise ToolError(self.doubt)


class _Earlier(Sequence[FinishedCall]):
    def __init__(self, hearing: Hearing) -> None:
        self._recording, self._past = hearing.recording, hearing.past

    def __iter__(self) -> Iterator[FinishedCall]:
        return iter(self._calls)

    @cached_property
    def _calls(self) -> list[FinishedCall]:
        at, entry = self._past.at, self._past.record.entry
        before = [call for call in self._recording.calls if call.record.entry != entry and call.at <= at]
        if tree := self._recording.tree:
            going = (run.run for run in tree[1:] if any(step.at >= at for step in run.outlines.values()))
            unanswered = {run.ancestors[-1].call for run in going}
            before += [call for run in tree if run is not self._recording for call in run.calls if call.at <= at]
            before = sorted((call for call in before if call.record.id not in unanswered), key=lambda call: call.at)
        return [call.final.finished() for call in before if call.settled_at and call.settled_at <= at]

    def __getitem__(self, index: Any) -> Any:
        return self._calls[index]

    def __len__(self) -> int:
        return len(self._calls)


def _sources(recording: Recording, past: RecordedCall) -> dict[str, str]:
    """They are traced again only where the record has none, and a rule looks."""
    written = (past.written or "").strip() or "{}"
    context = recording.run.context
    if tree := recording.tree:
        context = tree[0].run.context | context
        told = [(run, entry) for run in tree for entry in run.branch(run.head) if entry.at <= past.at]
        told.sort(key=lambda one: one[1].at)
    else:
        told = [(recording, entry) for entry in recording.branch(past.record.entry)]
    if not any(entry.messages for _, entry in told):
        return sources.trace(json_object(written), sources.passages(context, [UserMessage(text=written)]))
    relayed = {run.run.id: _relayed(run) for run in tree or [recording]}
    found = [
        one for run, entry in told for one in sources.in_messages(entry.messages) if one[0] not in relayed[run.run.id]
    ]
    return sources.trace(json_object(written), sources.passages(context, ()) + found)


def _relayed(recording: Recording) -> set[str]:
    """A task and a sub-agent's answer are a model's words, and no source. An answer may be an earlier run's."""
    tools = {call.tool for call in recording.records.values() if call.delegates}
    tools |= {name for name, spec in recording.manifest.tools.items() if spec.agent}
    return {f"result:{name}" for name in tools} | ({sources.MESSAGE} if recording.run.lineage else set())


@dataclass(frozen=True, kw_only=True)
class _PastCall(Call):
    hearing: Hearing = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class PastRun(ActiveRun):
    """A recorded run under today's agent."""

    hearings: dict[int, Hearing]
    """Of the step that is being validated, by position."""
    is_live: bool
    offered_by_deps: set[str] = field(default_factory=set)
    """The tools whose `offered` rule has reached for `deps`."""

    def tool_context(self, idempotency_key: str) -> ToolContext:
        ctx = super().tool_context(idempotency_key)
        vars(ctx)["deps"] = self._deps()
        return ctx

    def call(self, record: CallRecord, arguments: Mapping[str, Any]) -> Call:
        hearing = self.hearings[record.position]
        call = object.__new__(_PastCall)  # A frozen dataclass sets its fields one by one, in four times as long.
        vars(call).update(
            tool=record.tool,
            arguments=arguments,
            context=copied(self.run.context),
            tenant=self.run.tenant,
            deps=self._deps(),
            sources=dict(hearing.past.record.sources)
            or LazyMapping(partial(_sources, hearing.recording, hearing.past)),
            earlier=_Earlier(hearing),
            hearing=hearing,
        )
        return call

    def _deps(self) -> Any:
        return NoDeps() if self.live.agent.lifespan and not self.is_live else self.live.deps


class PastRules:
    """Fits tools with rules that can be asked about past calls.

    Attributes:
        is_live: Whether rules get real `deps`, and facts are computed afresh.
        with_facts: The tools whose `facts` rule was taken off, since the recorded facts stand in for it.
        offered_by_deps: That of the run whose tools are being offered.
    """

    def __init__(self, is_live: bool) -> None:
        self.is_live = is_live
        self._logged: set[tuple[str, str]] = set()
        self._alarm = False
        self.with_facts: set[Tool] = set()
        self.offered_by_deps: set[str] = set()

    def fitted(self, tool: Tool) -> Tool:
        def fitted(holder: Any, *names: str) -> dict[str, Any]:
            rules = {name: getattr(holder, name) for name in names}
            return {name: self._asking(name, rule) for name, rule in rules.items() if callable(rule)}

        changes = fitted(tool, "check", "classify", "once", "approval", "summary", "facts")
        if allowance := tool.allowance:
            quotas = [replace(quota, **fitted(quota, "total", "by")) for quota in allowance.quotas]
            changes["allowance"] = replace(allowance, quotas=quotas, **fitted(allowance, "amount", "each", "when"))
        if tool.offered:
            changes["offered"] = self._offering(tool.name, tool.offered)
        if self.is_live or not tool.facts:
            return replace(tool, **changes)
        self.with_facts.add(without := replace(replace(tool, **changes), facts=None))
        return without

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Lets a sync rule run without the thread that a worker gives it, which costs more than all the rest.

        An alarm then ends one that hangs. Only the main thread gets alarms, so elsewhere each rule keeps its thread.
        """

        def ring(*_: object) -> None:
            raise TimeoutError

        if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
            yield
            return
        before, self._alarm = signal.signal(signal.SIGALRM, ring), True
        try:
            yield
        finally:
            self._alarm = False
            signal.signal(signal.SIGALRM, before)

    def _asking(self, name: str, rule: Callable[[Call], Any]) -> Callable[[_PastCall], Any]:
        is_async = inspect.iscoroutinefunction(rule)

        async def ask(call: _PastCall) -> Any:
            try:
                answer = await self._answer(rule, is_async, call)
            except (Exception, Reached) as error:
                if _reached(call.deps):
                    return call.hearing.kept_answer(name)
                if isinstance(error, ToolError):
                    raise
                if (call.tool, name) not in self._logged:
                    self._logged.add((call.tool, name))
                    log_error(call.hearing.recording.masker, f"The {name} rule of {call.tool} raised", error)
                raise ToolError(f"the tool's {name} rule raised {type(error).__name__}.") from None
            return call.hearing.kept_answer(name) if _reached(call.deps) else answer

        return Supervised(ask)

    def _offering(self, tool: str, rule: Callable[[ToolContext], Any]) -> Callable[[ToolContext], Any]:
        is_async = inspect.iscoroutinefunction(rule)

        async def ask(ctx: ToolContext) -> Any:
            try:
                return await self._answer(rule, is_async, ctx)
            except (Exception, Reached):
                if not _reached(ctx.deps):
                    raise
            self.offered_by_deps.add(tool)
            return True

        return Supervised(ask)

    async def _answer(self, rule: Callable[[Any], Any], is_async: bool, argument: object) -> Any:
        if is_async or not self._alarm:
            return await run_rule(rule, argument, seconds=RULE_SECONDS)
        loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)  # As in a thread of its own, the rule may call `asyncio.run`.
        signal.setitimer(signal.ITIMER_REAL, RULE_SECONDS)
        try:
            answer = rule(argument)
        except (SystemExit, KeyboardInterrupt, asyncio.CancelledError) as error:
            raise RuntimeError(f"the function raised {type(error).__name__}") from error
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            asyncio._set_running_loop(loop)
        return await run_rule(_awaited, answer, seconds=RULE_SECONDS) if hasattr(answer, "__await__") else answer


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


def _reached(deps: object) -> bool:
    return type(deps) is NoDeps and deps.reached
