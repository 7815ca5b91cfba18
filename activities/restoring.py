"""Finding that the store has gone back in time, before anything is recorded on the strength of it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from bramka.activities.recovering import recover
from bramka.activities.witness import Witness
from bramka.core.gate.marks import Mark
from bramka.store import Tx, marks

T = TypeVar("T")


async def check(witness: Witness) -> None:
    """Make the store's record true, if it has gone back."""
    if await witness.store.read(marks.missing, await witness.latest()):
        async with witness.recovering:
            if await witness.store.read(marks.missing, await witness.latest()):  # Or another has done it meanwhile.
                await recover(witness)


async def write(witness: Witness, work: Callable[[Tx], T], mark: Mark | None = None) -> T:
    """For a write that may record that a call did not run. It is made only in a store that has lost no effect.

    A check before the write would not do, since the store can go back between the two. With a `mark`, the loss of this
    write is noticed too.
    """

    def unless_behind(tx: Tx, witnessed: Sequence[str]) -> tuple[T, bool]:
        if marks.missing(tx, witnessed):
            raise marks.WentBack
        return work(tx), bool(mark and not marks.unacknowledged(tx) and marks.add(tx, mark.id))

    try:
        done, is_marked = await witness.store.write_durably(unless_behind, await witness.latest())
    except marks.WentBack:
        await check(witness)
        done, is_marked = await witness.store.write_durably(unless_behind, await witness.latest())
    if mark and is_marked:
        await witness.record(mark)
    return done
