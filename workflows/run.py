"""What `AgentRun` and `GatedCall` share: the start, signals, queries, continue-as-new, and every way to end."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from bramka.core.base import steps
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import InvalidInput, RunFailed
from bramka.core.base.runs import Status
from bramka.core.base.wire import CallResult, Outcome, Phase, RunInput, RunState, Start
from bramka.workflows import inputs
from bramka.workflows.activities import execute
from bramka.workflows.display import Display
from bramka.workflows.progress import Progress
from bramka.workflows.waiting import ApprovalWaiter

MAX_EVENTS = 2_000
MAX_HISTORY_BYTES = 10_000_000
_LATER_SIGNALS = ("withdraw", steps.RECHECK_SIGNAL)


class DurableRun:
    def __init__(self) -> None:
        self.progress = Progress()
        self.waiter = ApprovalWaiter(self.progress, self.show)
        self.start: Start | None = None
        """The caller's input. It is `None` after continue-as-new."""
        self.effect: asyncio.Task[object] | None = None
        self._display = Display()
        self._ended = self._joins = self._ending = False
        self._signals: asyncio.Task[str] | None = None

    async def work(self) -> str:
        """Do the run's work from wherever `progress` stands, and return its status."""
        raise NotImplementedError

    # A named handler drops or fails on arguments that it cannot convert. This one gets them raw.
    @workflow.signal(dynamic=True)
    def signal(self, name: str, args: Sequence[RawValue]) -> None:
        if name == "close":
            self.progress.closing = True
        elif name in ("decide", "message") or (name in _LATER_SIGNALS and workflow.patched("withdraw")):
            self.waiter.signalled(name)

    @workflow.query(description="The approvals that wait for a `decide` signal.")
    def pending(self) -> list[JsonObject]:
        return [approval.model_dump(mode="json") for approval in self.progress.all_open]

    @workflow.query(description="The phase, the turns finished and the latest answer.")
    def state(self) -> JsonObject:
        phase = Phase.WORKING if self._phase() is Phase.IDLE and self.waiter.message_in_transit else self._phase()
        return RunState(phase=phase, turns=self.progress.turns, output=self.progress.output).model_dump(mode="json")

    @workflow.query(name=steps.STEPS_QUERY)
    def entries(self) -> list[str]:
        return [self.progress.head, self.progress.resumed, *(step.entry for step in self.progress.parked)]

    @workflow.query(name=steps.UNREAD_QUERY)
    def unread(self) -> bool:
        in_transit = self.waiter.message_in_transit or self.waiter.withdrawal_in_transit
        return bool(self.progress.messages) or self.progress.answering or in_transit

    @workflow.query(name=steps.AWAITS_QUERY)
    def awaits(self) -> JsonObject:
        calls = (call.id for call in self.progress.all_calls if call.kind is steps.CallKind.DELEGATION)
        unread = self.unread() if self.progress.chat else self.waiter.withdrawal_in_transit
        return steps.payload(steps.Awaited() if self._ending else steps.Awaited(calls=tuple(calls), unread=unread))

    async def execute_run(self, kind: type[Start], raw: Sequence[object]) -> JsonObject:
        self.start = inputs.read(kind, raw, self.progress)
        workflow.register_random_seed_callback(lambda _: self.waiter.was_reset())
        try:
            if self.start and (begun := await self._begin(self.start)).joins:
                return await self._join(begun.joins, begun.conflict)
            self.show()
            self._signals = asyncio.create_task(self.waiter.process_signals())
            work = asyncio.create_task(self.work())
            try:
                done, _ = await workflow.wait([work, self._signals], return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
            status = done[0].result()  # The keeper only ever ends by failing.
            if self.progress.at_work:
                await self._give_up(f"the run ended ({status})")
        except (ActivityError, asyncio.CancelledError) as error:
            raise await self._abort(error) from None
        return await self._finish(status)

    async def wait(self, condition: Callable[[], bool]) -> None:
        """A wait that may be long. Only call it with no activity under way, because it may continue as new."""
        await workflow.wait_condition(lambda: condition() or _history_is_long())
        if not condition():
            await self.continue_as_new_if_long()

    async def continue_as_new_if_long(self) -> None:
        if _history_is_long():
            await self.waiter.hand_over()
            workflow.continue_as_new(inputs.carried_over(self.progress))

    def show(self) -> None:
        self._display.show(self.progress, self._phase())

    def _phase(self) -> Phase:
        progress = self.progress
        if self._ended or (progress.idle_until and not progress.messages):
            return Phase.IDLE
        busy = progress.parked and (progress.in_turn or progress.messages) and not progress.calls
        return Phase.WAITING if progress.all_open and not busy else Phase.WORKING

    async def _begin(self, start: Start) -> steps.Begun:
        begun = await execute(steps.BEGIN, inputs.begin(start, self.progress.run), summary="Freeze the agent")
        self.progress.idle, self.progress.searchable = begun.idle, begun.searchable
        self.progress.tenant_searchable = begun.tenant_searchable
        self.progress.head = begun.head
        self.progress.messages = [begun.message] if begun.message else []
        self.progress.chat = isinstance(start, RunInput) and start.chat
        return begun

    async def _join(self, first: str, conflict: str | None) -> JsonObject:
        """Another run had this one's key first, so this one does nothing of its own."""
        self.progress.messages, self._joins = [], True
        if conflict and isinstance(self.start, RunInput):
            raise ApplicationError(f"Nothing ran: {conflict}.", type=InvalidInput.__name__, non_retryable=True)
        if conflict:
            refused = CallResult(outcome=Outcome.REFUSED, result=f"Refused, and nothing ran: {conflict}.")
            return refused.model_dump(mode="json")
        joined = await execute(steps.JOIN, steps.InRun(run=first), summary="Wait for the first run with this key")
        self._ended, self.progress.output = True, joined.result.get("output", "")
        if joined.error:
            raise ApplicationError(joined.error, joined.result, type=RunFailed.__name__, non_retryable=True)
        return joined.result

    async def _abort(self, error: BaseException) -> BaseException:
        """Close the record of a run that was cancelled or cannot work, and give the error to end it with."""
        cause = error.cause if isinstance(error, ActivityError) else None
        cancelled = is_cancelled_exception(error)
        message = "" if cancelled else getattr(cause, "message", str(error))
        result = []
        if (self._signals or cancelled) and not self._joins:
            with suppress(ActivityError):
                await self._give_up("the run was cancelled" if cancelled else "the run failed")
                result = [await self._finish(Status.CANCELLED if cancelled else Status.FAILED, message)]
        if cancelled:
            return error
        kind = cause.type if isinstance(cause, ApplicationError) else None
        return ApplicationError(message, *result, type=kind, non_retryable=True)

    async def _give_up(self, reason: str) -> None:
        """Start nothing more, and wait for the effects that have started, here or in a sub-agent."""
        progress, self._ending = self.progress, True
        if progress.open or self.effect or progress.at_work:
            await self.waiter.abandon(reason)
        if self.effect:
            await workflow.wait([self.effect])
        if progress.at_work and (signals := self._signals):
            self.waiter.signalled(steps.RECHECK_SIGNAL)
            await workflow.wait_condition(lambda: not progress.at_work or signals.done())

    async def _finish(self, status: str, error: str = "") -> JsonObject:
        progress = self.progress
        # A local activity can run and then be forgotten. Only a run that has its answer is sure to end the same way.
        local = progress.quick and status == Status.COMPLETED and not progress.chat
        progress.chat = False
        request = steps.Finish(
            run=progress.run,
            status=status,
            head=progress.head,
            error=error,
            unanswered=len(progress.messages),
            has_effects=progress.has_effects,
        )
        finished = await execute(steps.FINISH, request, summary=f"Close the record: {status}", local=local)
        await self.waiter.drain(rounds=3)
        self._ended, progress.open, progress.below = True, {}, {}
        self.show()
        return finished.result


def _history_is_long() -> bool:
    info = workflow.info()
    return (
        info.get_current_history_length() > MAX_EVENTS
        or info.get_current_history_size() > MAX_HISTORY_BYTES
        or info.is_continue_as_new_suggested()
    )
