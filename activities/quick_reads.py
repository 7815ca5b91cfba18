"""Reads as local activities, which cost Temporal far less. One holds up its run's signals, so it must be quick."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from cachetools import LRUCache

from bramka.core.base.steps import LOCAL_SECONDS, WITHDRAW_TOOL, Called, CallKind, Proposal

_QUICK_SECONDS = LOCAL_SECONDS / 2
_PROOF = 3
"""How many quick reads in a row make a tool quick. One that has been slow needs ten more."""


class QuickReads:
    def __init__(self) -> None:
        self._streaks: LRUCache[tuple[str, str], int] = LRUCache(10_000)
        self._running: dict[str, asyncio.Task[Called]] = {}

    def took(self, agent: str, tool: str, seconds: float) -> None:
        self._streaks[agent, tool] = self._streaks.get((agent, tool), 0) + 1 if seconds < _QUICK_SECONDS else -10

    def is_quick(self, agent: str, tool: str) -> bool:
        """On this worker. So a read that kills its worker is not tried locally by the next one to start."""
        return tool != WITHDRAW_TOOL and self._streaks.get((agent, tool), 0) >= _PROOF

    def marked(self, agent: str, proposal: Proposal) -> Proposal:
        calls = [c.but(quick=c.kind is CallKind.READ and self.is_quick(agent, c.tool)) for c in proposal.calls]
        return proposal.but(calls=tuple(calls))

    async def attempt(self, call_id: str, read: Coroutine[Any, Any, Called]) -> Called | None:
        """Gives `None` if the read is slow. It goes on, for the ordinary activity to join."""

        def forget(done: asyncio.Task[Called]) -> None:
            if self._running.get(call_id) is done:
                del self._running[call_id]
            _ = done.cancelled() or done.exception()

        task = self._running[call_id] = asyncio.create_task(read)
        task.add_done_callback(forget)
        await asyncio.wait([task], timeout=LOCAL_SECONDS)
        return task.result() if task.done() else None

    async def join(self, call_id: str) -> None:
        if task := self._running.get(call_id):
            try:
                await asyncio.wait([task])
            finally:
                task.cancel()

    def cancel(self) -> None:
        for task in self._running.values():
            task.cancel()
