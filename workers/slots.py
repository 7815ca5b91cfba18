"""The activity slots of a worker that has the user's activities beside Bramka's."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

SDK_SLOTS = 100
"""What the SDK gives a worker of each kind of slot, by default."""


class SharedSlots(CustomSlotSupplier):
    """Has `slots` in all, and stops the worker's polling while the user's own activities hold the SDK's default.

    A slot counts as theirs from when it is reserved until it turns out to hold an activity of Bramka's.
    """

    def __init__(self, slots: int) -> None:
        self._free, self._theirs = slots, 0
        self._lock = threading.Lock()  # The SDK calls from its own threads.
        self._waiting: deque[Future[None]] = deque()

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while True:
            with self._lock:
                if self._take():
                    return SlotPermit()
                self._waiting.append(released := Future[None]())
            await asyncio.wrap_future(released)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            return SlotPermit() if self._take() else None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        if _is_ours(ctx.slot_info):
            self._give_back(0, 1)

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        self._give_back(1, 0 if _is_ours(ctx.slot_info) else 1)

    def _give_back(self, slots: int, of_theirs: int) -> None:
        with self._lock:
            self._free += slots
            self._theirs -= of_theirs
            waiting, self._waiting = self._waiting, deque()
        for released in waiting:
            if released.set_running_or_notify_cancel():
                released.set_result(None)

    def _take(self) -> bool:
        has_room = self._free > 0 and self._theirs < SDK_SLOTS
        self._free -= has_room
        self._theirs += has_room
        return has_room


def _is_ours(info: object) -> bool:
    return str(getattr(info, "activity_type", "")).startswith("bramka.")
