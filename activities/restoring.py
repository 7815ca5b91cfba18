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


async def read(witness: Witness, work: Callable[[Tx], T]) -> T:
    """For a read that may report that a call did not run. It is made only in a store that has lost no effect."""
    return await _unless_behind(witness, work, writes=False)


async def write(witness: Witness, work: Callable[[Tx], T], mark_of: Callable[[Tx], Mark | None] = lambda _: None) -> T:
    """The same for a write that may record it. If `mark_of` then gives a mark, the write's loss is noticed too."""

    def marking(tx: Tx) -> tuple[T, Mark | None]:
        done, mark = work(tx), mark_of(tx)
        return done, mark if mark and not marks.unacknowledged(tx) and marks.add(tx, mark.id) else None

    done, mark = await _unless_behind(witness, marking, writes=True)
    if mark:
        await witness.record(mark)
    return done


async def _unless_behind(witness: Witness, work: Callable[[Tx], T], writes: bool) -> T:
    """A check before the transaction would not do, since the store can go back between the two."""

    def checked(tx: Tx, witnessed: Sequence[str]) -> T:
        marks.require(tx, witnessed)
        return work(tx)

    transact = witness.store.write_durably if writes else witness.store.read
    try:
        return await transact(checked, await witness.latest())
    except marks.WentBack:
        await check(witness)
        return await transact(checked, await witness.latest())
