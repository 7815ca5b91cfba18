"""Which runs delegated to which. A tree's root is the run that a caller started."""

from collections.abc import Iterable
from typing import NamedTuple

from bramka.core.base.runs import Run
from bramka.store.database import Tx
from bramka.store.sql import Condition

_BELOW = "SELECT run FROM bramka_descendants WHERE ancestor = ?"


def lock(tx: Tx, run: Run) -> None:
    """Exclude the other writers of a run's whole tree. Take this before any other lock."""
    tx.lock(run.root)
    tx.lock(run.id)


def add(tx: Tx, run: Run) -> None:
    if run.lineage:
        sql = "INSERT INTO bramka_delegations (run, call_id, root, stopped) VALUES (?, ?, ?, '')"
        tx.execute(sql, run.id, run.ancestors[-1].call, run.root)
        for ancestor in run.ancestors:
            sql = "INSERT INTO bramka_descendants (ancestor, turn, run) VALUES (?, ?, ?)"
            tx.execute(sql, ancestor.run, run.lineage.turn, run.id)


def root_of(tx: Tx, run: str) -> str:
    return str(tx.value("SELECT root FROM bramka_delegations WHERE run = ?", run) or run)


def child_of(tx: Tx, call_id: str) -> str | None:
    """The run that a call has started, once that has begun."""
    found: str | None = tx.value("SELECT run FROM bramka_delegations WHERE call_id = ?", call_id)
    return found


def call_of(tx: Tx, run: str) -> str | None:
    """The call that started a sub-agent's run."""
    found: str | None = tx.value("SELECT call_id FROM bramka_delegations WHERE run = ?", run)
    return found


def below(tx: Tx, run: str, turn: int | None = None) -> list[str]:
    """The runs below this one at any depth, or only those of one of the root's turns."""
    rows = tx.rows(_BELOW, run) if turn is None else tx.rows(f"{_BELOW} AND turn = ?", run, turn)
    return [one for (one,) in rows]


def within(tx: Tx, run: str) -> Condition:
    """That the column `run` names this run or one below it."""
    if not tx.value(f"{_BELOW} LIMIT 1", run):
        return Condition("run = ?", (run,))
    return Condition(f"run IN (SELECT CAST(? AS TEXT) UNION ALL {_BELOW})", (run, run))


def is_within(tx: Tx, run: str, ancestor: str) -> bool:
    return run == ancestor or bool(tx.value(f"{_BELOW} AND run = ?", ancestor, run))


def at_work(tx: Tx, root: str) -> list[str]:
    """The tree's sub-agents that have neither returned nor been stopped."""
    return [one for (one,) in tx.rows("SELECT run FROM bramka_delegations WHERE root = ? AND stopped = ''", root)]


def stopped(tx: Tx, run: Run) -> str:
    """Why a sub-agent's run may do nothing more. It is empty for one that may, and for a root."""
    return str(tx.value("SELECT stopped FROM bramka_delegations WHERE run = ?", run.id) or "") if run.lineage else ""


def stop(tx: Tx, runs: Iterable[str], reason: str) -> list[str]:
    """Give those that had not been stopped before. Nothing undoes it, not even a reset."""
    sql = "UPDATE bramka_delegations SET stopped = ? WHERE run = ? AND stopped = ''"
    return [run for run in runs if tx.execute(sql, reason, run)]


class Member(NamedTuple):
    """A sub-agent's run."""

    run: str
    head: str
    parent: str
    tool: str
    """By which its parent knows it."""


def members(tx: Tx, root: str) -> list[Member]:
    sql = "SELECT runs.id, head, calls.run, tool FROM bramka_delegations AS d JOIN runs ON runs.id = d.run"
    return [Member(*row) for row in tx.rows(f"{sql} JOIN calls ON calls.id = call_id WHERE d.run IN ({_BELOW})", root)]


def delegating_entries(tx: Tx, run: str) -> list[str]:
    """The steps of a run, on any branch, that started a sub-agent."""
    sql = "SELECT entry FROM bramka_delegations AS d JOIN calls ON calls.id = call_id"
    return [entry for (entry,) in tx.rows(f"{sql} WHERE d.run IN ({_BELOW}) AND calls.run = ?", run, run)]
