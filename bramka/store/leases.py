"""Which worker is running which activities, so that the others can hand them back to Temporal when it dies."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, TypeVar

from bramka.store.database import Tx

T = TypeVar("T")

_BATCH = 200


class Task(NamedTuple):
    number: int
    token: bytes
    workflow_id: str


def renew(tx: Tx, worker: str, namespace: str, count: int, started: Sequence[Task], ended: Sequence[int]) -> bool:
    """Say whether the lease was there. If not, the store has none of the worker's earlier tasks."""
    held = tx.execute("UPDATE bramka_leases SET renewals = ? WHERE worker = ?", count, worker) > 0
    if not held:
        tx.execute("INSERT INTO bramka_leases (worker, namespace, renewals) VALUES (?, ?, ?)", worker, namespace, count)
    for numbers in _batches(ended):
        marks = ", ".join("?" * len(numbers))
        tx.execute(f"DELETE FROM bramka_leased_tasks WHERE worker = ? AND number IN ({marks})", worker, *numbers)
    for tasks in _batches(started):
        rows = ", ".join(["(?, ?, ?, ?)"] * len(tasks))
        tx.execute(
            "INSERT INTO bramka_leased_tasks (worker, number, token, workflow_id)"
            f" VALUES {rows} ON CONFLICT DO NOTHING",
            *(v for task in tasks for v in (worker, task.number, b64encode(task.token).decode(), task.workflow_id)),
        )
    return held


def renewals(tx: Tx, namespace: str) -> dict[str, int]:
    """How far each worker has counted."""
    return dict(tx.rows("SELECT worker, renewals FROM bramka_leases WHERE namespace = ?", namespace))


def take_over(tx: Tx, worker: str, seen: int) -> Collection[Task]:
    """End a lease that still stands at `seen`, and give its tasks. Of workers that race, one gets them."""
    if not tx.execute("DELETE FROM bramka_leases WHERE worker = ? AND renewals = ?", worker, seen):
        return ()
    rows = tx.rows("SELECT number, token, workflow_id FROM bramka_leased_tasks WHERE worker = ?", worker)
    end(tx, worker)
    return [Task(number, b64decode(token), workflow_id) for number, token, workflow_id in rows]


def end(tx: Tx, worker: str) -> None:
    tx.execute("DELETE FROM bramka_leases WHERE worker = ?", worker)
    tx.execute("DELETE FROM bramka_leased_tasks WHERE worker = ?", worker)


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _BATCH] for start in range(0, len(items), _BATCH))
