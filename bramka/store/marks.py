"""The store's side of the two witnesses: its marks, and the times that it was found to have lost some."""

from collections.abc import Sequence
from datetime import datetime

from bramka.core.base.errors import StoreError
from bramka.core.base.ids import fingerprint
from bramka.core.gate.marks import Restore
from bramka.core.records.audit import STORE_CHAIN, Event
from bramka.store import audit
from bramka.store.database import Tx


class WentBack(StoreError):
    """No effect may start. Temporal retries the activity until one may."""

    def __init__(self) -> None:
        super().__init__(
            "The store has gone back in time, as after a restore or a failover, so no effect runs."
            " An operator must add again the denials and revocations that it has lost, and then run"
            " `bramka store acknowledge-restore --reason TEXT`."
        )


def add(tx: Tx, mark_id: str) -> bool:
    """Say whether it is new."""
    return tx.execute("INSERT INTO bramka_marks (id) VALUES (?) ON CONFLICT DO NOTHING", mark_id) > 0


def missing(tx: Tx, mark_ids: Sequence[str]) -> set[str]:
    sql = f"SELECT id FROM bramka_marks WHERE id IN ({', '.join('?' * len(mark_ids))})"
    return set(mark_ids) - {found for (found,) in tx.rows(sql, *mark_ids)} if mark_ids else set()


def require(tx: Tx, mark_ids: Sequence[str]) -> None:
    """Raise `WentBack` unless the store has all of these marks."""
    if missing(tx, mark_ids):
        raise WentBack


def require_current(tx: Tx, witnessed: Sequence[str]) -> None:
    """The same, and every restore must have been acknowledged."""
    require(tx, witnessed)
    if unacknowledged(tx):
        raise WentBack


def progress(tx: Tx) -> str:
    """The id of a mark for how far the audit log has come: to the ten seconds for runs, and exactly for the rest."""
    latest = tx.value("SELECT max(at) FROM audit") or ""
    return fingerprint(latest[:18], tx.value("SELECT head FROM chains WHERE run = ?", STORE_CHAIN))[:32]


def note_restore(tx: Tx, first_lost: str, effects: int, incomplete: bool) -> None:
    """Stop all effects. Workers that find the same loss make one record of it."""
    latest = tx.value("SELECT max(at) FROM audit")
    known_until = datetime.fromisoformat(latest) if latest else None
    restore = Restore(
        id=first_lost, detected_at=tx.now(), known_until=known_until, effects=effects, incomplete=incomplete
    )
    tx.lock(STORE_CHAIN)
    sql = "INSERT INTO bramka_restores (id, acknowledged, body) VALUES (?, 0, ?) ON CONFLICT DO NOTHING"
    if not unacknowledged(tx) and tx.execute(sql, restore.id, restore):
        audit.append(tx, None, Event.STORE_RESTORED, known_until=known_until, effects=effects, incomplete=incomplete)


def unacknowledged(tx: Tx) -> Restore | None:
    return tx.one(Restore, "SELECT body FROM bramka_restores WHERE acknowledged = 0")


def restores(tx: Tx) -> list[Restore]:
    return sorted(tx.all(Restore, "SELECT body FROM bramka_restores"), key=lambda restore: restore.detected_at)


def acknowledge(tx: Tx, by: str, reason: str) -> Restore | None:
    """Let effects run again. `None` if nothing was stopping them."""
    tx.lock(STORE_CHAIN)
    if restore := unacknowledged(tx):
        restore = restore.but(acknowledged_by=by, acknowledged_at=tx.now(), reason=reason)
        tx.execute("UPDATE bramka_restores SET acknowledged = 1, body = ? WHERE id = ?", restore, restore.id)
        audit.append(tx, None, Event.STORE_ACKNOWLEDGED, by=by, reason=reason, known_until=restore.known_until)
    return restore
