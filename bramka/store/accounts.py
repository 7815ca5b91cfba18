"""What the runs of a tree have spent, so that sub-agents which work at once cannot pass a limit together."""

from collections.abc import Iterable
from typing import NamedTuple

from bramka.core.base.errors import InvalidInput
from bramka.core.base.limits import Limits
from bramka.core.base.runs import Run, Status
from bramka.core.conversation import budgets
from bramka.core.conversation.budgets import Account, Hold, Spent, Turn
from bramka.core.conversation.transcript import Counters
from bramka.store import runs, trees
from bramka.store.database import Tx


class Room(NamedTuple):
    exhausted: Status | None = None
    must_wait: bool = False
    """The steps under way may use up what is left."""
    untrusted: tuple[str, ...] = ()


def hold(tx: Tx, run: Run, limits: Limits, counters: Counters, most: Spent) -> Room:
    """Set aside the most that a run's next step can spend, if every limit above it has room."""
    trees.lock(tx, run)
    if run.lineage and runs.latest(tx, run.id).ended_at:  # Its step has outlived it, and nothing would free the hold.
        raise InvalidInput("A sub-agent's run cannot go on once it has ended.")
    turn, now, root = _turn_of(run, counters), tx.now(), of_run(tx, run.root) or Account(limits=limits)
    holds = [one for one in root.holds if one.run != run.id and now - one.at < budgets.HOLD_FOR]
    room, above = Room(), tuple(ancestor.run for ancestor in run.ancestors)
    for one in (*above, run.id):
        account, in_turn = of_run(tx, one) or Account(limits=limits), _turn(tx, one, turn)
        if one == run.id:
            account, in_turn = (
                account.but(limits=limits, own=Spent.of(counters)),
                in_turn.but(own_steps=counters.turn_steps),
            )
        spent = (account.own + account.below).but(steps=in_turn.own_steps + in_turn.steps_below)
        if status := budgets.exhausted(account.limits, spent):
            room = Room(status)
            break
        if budgets.exhausted(account.limits, spent + budgets.held(holds, one, turn)):
            room = Room(must_wait=True)
    if room == Room():
        holds.append(Hold(run=run.id, above=above, turn=turn, most=most, at=now))
    _save(tx, run.root, root.but(holds=tuple(holds)))
    return room._replace(untrusted=root.untrusted)


def charge(tx: Tx, run: Run, limits: Limits, before: Counters, after: Counters, untrusted: Iterable[str]) -> None:
    """Count a step that is being recorded, in place of its hold."""
    turn, spent = _turn_of(run, after), Spent.between(before, after)
    own = of_run(tx, run.id) or Account(limits=limits)
    _save(tx, run.id, own.but(limits=limits, own=Spent.of(after)))
    _save_turn(tx, run.id, turn, _turn(tx, run.id, turn).but(own_steps=after.turn_steps))
    for ancestor in run.ancestors:
        account, in_turn = of_run(tx, ancestor.run) or Account(limits=limits), _turn(tx, ancestor.run, turn)
        _save(tx, ancestor.run, account.but(below=account.below + spent))
        _save_turn(tx, ancestor.run, turn, in_turn.but(steps_below=in_turn.steps_below + spent.steps))
    release(tx, run, untrusted)


def release(tx: Tx, run: Run, untrusted: Iterable[str] = ()) -> None:
    if root := of_run(tx, run.root):
        holds = tuple(one for one in root.holds if one.run != run.id)
        _save(tx, run.root, root.but(holds=holds, untrusted=tuple(sorted({*root.untrusted, *untrusted}))))


def spent_below(tx: Tx, run: str) -> Spent:
    return account.below if (account := of_run(tx, run)) else Spent()


def reads(tx: Tx, run: Run, turn: int) -> dict[str, int]:
    """How many reads and delegations the whole tree has had in a turn, by tool."""
    return _turn(tx, run.root, turn).reads


def count_reads(tx: Tx, run: Run, turn: int, tools: Iterable[str]) -> None:
    _save_turn(tx, run.root, turn, _turn(tx, run.root, turn).with_reads(tools))


def of_run(tx: Tx, run: str) -> Account | None:
    return tx.one(Account, "SELECT body FROM bramka_accounts WHERE run = ?", run)


def _turn_of(run: Run, counters: Counters) -> int:
    return run.lineage.turn if run.lineage else counters.turn


def _turn(tx: Tx, run: str, turn: int) -> Turn:
    return tx.one(Turn, "SELECT body FROM bramka_turn_accounts WHERE run = ? AND turn = ?", run, turn) or Turn()


def _save(tx: Tx, run: str, account: Account) -> None:
    sql = "INSERT INTO bramka_accounts (run, body) VALUES (?, ?)"
    tx.execute(f"{sql} ON CONFLICT (run) DO UPDATE SET body = excluded.body", run, account)


def _save_turn(tx: Tx, run: str, turn: int, counts: Turn) -> None:
    sql = "INSERT INTO bramka_turn_accounts (run, turn, body) VALUES (?, ?, ?)"
    tx.execute(f"{sql} ON CONFLICT (run, turn) DO UPDATE SET body = excluded.body", run, turn, counts)
