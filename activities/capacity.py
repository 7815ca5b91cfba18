"""Sharing a worker's activity slots, so that no kind of work and no tenant can take them all.

Temporal fills a slot before it knows with what. So the worker has many, and hands back what does not fit its share.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from bramka.store.store import priority

SLOTS = 3_000
"""One tenant's model calls may take 2,160 of them."""
_GREED = 4
"""One tenant's work of one kind may hold this many times as many slots as it leaves free."""


class Work(StrEnum):
    """What may be slow. Decisions and the store's own work are not, and may take any slot."""

    MODEL = "model calls"
    TOOL = "tool calls"
    START = "starts"
    GATED = "gated calls"


class NoRoom(Exception):
    """The activity has done nothing, and Temporal is to offer it again."""


class Capacity:
    def __init__(self, slots: int = SLOTS) -> None:
        self.slots = slots
        self._held: Counter[tuple[Work, str | None]] = Counter()
        self._total = 0

    @contextmanager
    def taken(self, work: Work, tenant: str | None) -> Iterator[None]:
        """Hold a slot for the block, or raise `NoRoom`. A tenth are kept for gated calls and for decisions."""
        key, kept = (work, tenant), self.slots // (20 if work is Work.GATED else 10)
        if self._held[key] >= _GREED * (self.slots - kept - self._total):
            raise NoRoom(f"The worker has no room for more {work} of this tenant. They go on as others end.")
        self._held[key] += 1
        self._total += 1
        try:
            with priority(last=work is not Work.GATED):
                yield
        finally:
            self._total -= 1
            self._held[key] -= 1
            if not self._held[key]:
                del self._held[key]
