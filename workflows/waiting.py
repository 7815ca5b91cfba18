"""The workflow's side of the gate: it notes that signals came, keeps one timer, and lets `settle` judge.

Handlers cannot judge. After an outage the SDK delivers signals before timers, and `workflow.now()` is the time of the
delivery. Only the history says when Temporal recorded a signal, so one activity reads it, for chat messages too.
"""

import asyncio
from collections.abc import Callable, Collection
from datetime import datetime
from typing import NoReturn

from temporalio import workflow

from bramka.core.base import steps
from bramka.core.base.ids import approval_id
from bramka.workflows.activities import execute
from bramka.workflows.display import timer_summary
from bramka.workflows.progress import Progress

MAX_UNREAD_MESSAGES = 10_000


class ApprovalWaiter:
    def __init__(self, progress: Progress, on_change: Callable[[], None]) -> None:
        self._progress = progress
        self._on_change = on_change
        self._lock = asyncio.Lock()
        self._signals: set[str] = set()
        self._reading: set[str] = set()
        self._after = 0
        self._reset = False
        self._timer: asyncio.Task[None] | None = None
        self._timer_at: datetime | None = None
        self._fired: datetime | None = None

    def signalled(self, name: str) -> None:
        self._signals.add(name)

    def was_reset(self) -> None:
        """Temporal gives a workflow a new random seed when it is reset, and no other sign of it."""
        self._reset = True

    @property
    def _needs_settling(self) -> bool:
        """Whether there is anything for `settle` to do."""
        return bool(self._signals or self._fired or self._progress.unread)

    @property
    def message_in_transit(self) -> bool:
        """Whether a chat message may be on its way to `progress.messages`."""
        return "message" in self._signals | self._reading or bool(self._progress.unread)

    @property
    def withdrawal_in_transit(self) -> bool:
        return "withdraw" in self._signals | self._reading

    async def process_signals(self) -> NoReturn:
        """Runs beside the loop for the whole run, so that every decision gets its receipt at once."""
        self._set_timer()
        while True:
            await workflow.wait_condition(lambda: self._needs_settling or self._reset)
            # The run may have ended before the reset. If it only waits, nothing else would open its record again.
            waits = self._progress.open or self._progress.idle_until or self._progress.at_work
            if self._reset and waits and workflow.patched("settle-after-reset"):
                self.signalled("decide")
            self._reset = False
            async with self._lock:
                await self._settle()

    async def ask(self) -> None:
        """Open the approvals of this step's gated calls, all at once."""
        progress = self._progress
        gated = tuple(call.id for call in progress.calls if call.kind is steps.CallKind.GATED)
        if gated and not progress.asked:
            async with self._lock:
                request = steps.Ask(run=progress.run, calls=gated)
                asked = await execute(steps.ASK, request, summary="Ask for approval")
                progress.asked = True
                self._apply(asked, gated)
                if workflow.info().attempt > 1:  # The execution before this retry may hold a decision already.
                    self.signalled("decide")

    async def ask_again(self, call: steps.PlannedCall) -> None:
        """Put a call back at the head of the step: its claim has opened a new approval for it."""
        progress = self._progress
        progress.calls.insert(0, call.but(kind=steps.CallKind.GATED, allowed=False))
        progress.asked, progress.approved = False, [one for one in progress.approved if one != call.id]
        await self.ask()

    async def refresh(self) -> None:
        """Learn what an activity has done to the approvals."""
        async with self._lock:
            self.signalled(steps.RECHECK_SIGNAL)
            await self._settle()

    async def _settle(self) -> None:
        """Call this with the lock held."""
        if not self._needs_settling:
            return
        progress = self._progress
        request = steps.Settle(
            run=progress.run,
            cursors=(*progress.unread, steps.Cursor(after=self._after)),
            waiting=tuple(progress.open),
            approved=tuple(call.id for call in progress.all_calls if call.id in progress.approved),
            fired=self._fired,
            room=MAX_UNREAD_MESSAGES - len(progress.messages) if progress.chat else 0,
            delegations=progress.at_work,
            below=tuple(progress.below),
            asked_again={
                call: shown.approval_id
                for call, shown in progress.open.items()
                if shown.approval_id != approval_id(call)
            },
        )
        summary = "Read signals" if self._signals or not self._fired else "Check the deadline"
        self._reading, self._signals, self._fired = self._signals, set(), None
        try:
            settled = await execute(steps.SETTLE, request, summary=summary)
        except BaseException:
            self._signals |= self._reading
            raise
        self._reading, self._after, progress.unread = set(), settled.after, []
        progress.messages += settled.messages
        progress.delegations |= dict.fromkeys(settled.returned, False)
        progress.below = {name: shown or progress.below[name] for name, shown in settled.below.items()}
        self._apply(settled, request.waiting)

    async def abandon(self, reason: str, calls: tuple[str, ...] | None = None) -> None:
        """Give up on calls that have not started, and cancel their approvals."""
        progress = self._progress
        async with self._lock:
            request = steps.Abandon(run=progress.run, reason=reason, calls=calls)
            await execute(steps.ABANDON, request, summary="Give up on calls that have not started")
            self._apply(steps.ApprovalStatus(), tuple(progress.open) if calls is None else calls)

    async def drain(self, rounds: int) -> None:
        """Judge stray signals before this execution ends. A flood of them cannot keep it from ending."""
        await self._lock.acquire()
        try:
            for _ in range(rounds):
                await self._settle()
        except BaseException:
            self._lock.release()
            raise

    async def hand_over(self) -> None:
        """Leave the signals that come during the last `settle` to the next execution."""
        await self.drain(rounds=1)
        if self._signals:
            self._progress.unread.append(steps.Cursor(execution=workflow.info().run_id, after=self._after))

    def _apply(self, status: steps.ApprovalStatus, about: Collection[str]) -> None:
        """Take in what has become of the calls in `about`."""
        progress = self._progress
        for calls in [progress.calls, *(step.calls for step in progress.parked)]:
            calls[:] = [status.replaced.get(call.id, call) for call in calls]
        shown = progress.open | status.shown
        progress.wake_at = {call: at for call, at in progress.wake_at.items() if call not in about} | status.open
        progress.open = {call.id: shown[call.id] for call in progress.all_calls if call.id in progress.wake_at}
        progress.wake_at = {call: progress.wake_at[call] for call in progress.open}
        still = [call for call in progress.approved if call not in status.open]
        progress.approved = list(dict.fromkeys([*still, *status.approved]))
        self._set_timer()
        self._on_change()

    def _set_timer(self) -> None:
        at = min(self._progress.wake_at.values(), default=None)
        if at != self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at, self._timer = at, asyncio.create_task(self._sleep_until(at)) if at else None

    async def _sleep_until(self, at: datetime) -> None:
        if at > workflow.now():
            await workflow.sleep(at - workflow.now(), summary=timer_summary(self._progress, at))
        self._fired = at
