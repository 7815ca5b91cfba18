"""Runs to tell that the store has news of their waiting calls. A row is written with the change that it tells of."""

import secrets
from collections.abc import Collection, Iterable
from datetime import timedelta

from bramka.core.gate.call_record import NO_TENANT, CallRecord, Denial
from bramka.store.database import Tx

_LEASE = timedelta(seconds=5)


def add(tx: Tx, runs: Iterable[str]) -> None:
    for run in set(runs):
        sql = "INSERT INTO bramka_rechecks (id, run, due_at) VALUES (?, ?, '')"
        tx.execute(sql, secrets.token_hex(12), run)


def after_return(tx: Tx, call: CallRecord) -> None:
    """It has the call's id, so that a parent which has learnt of the return by itself can mark it as done."""
    tx.execute(
        "INSERT INTO bramka_rechecks (id, run, due_at) VALUES (?, ?, '') ON CONFLICT DO NOTHING", call.id, call.run
    )


def after_key_spent(tx: Tx, call: CallRecord) -> None:
    add(tx, (run for (run,) in tx.rows("SELECT run FROM calls WHERE once = ? AND state = 'proposed'", call.once)))


def after_denial(tx: Tx, denial: Denial) -> None:
    sql = (
        "SELECT DISTINCT calls.run FROM approvals JOIN runs ON runs.id = approvals.run"
        " JOIN calls ON calls.run = approvals.run LEFT JOIN bramka_run_tenants t ON t.run = approvals.run"
        " WHERE approvals.state = 'pending' AND calls.state = 'proposed' AND ? IN (tool, '*')"
        " AND (? IN (agent, '*') OR runs.id IN (SELECT run FROM bramka_delegations WHERE stopped = ''))"
        " AND (? = 1 OR coalesce(t.tenant, '') = ?)"
    )
    found = tx.rows(sql, denial.tool, denial.agent, denial.tenant is None, denial.tenant or NO_TENANT)
    add(tx, (run for (run,) in found))


def any_due(tx: Tx) -> bool:
    return bool(tx.value("SELECT 1 FROM bramka_rechecks WHERE due_at <= ? LIMIT 1", tx.now()))


def take(tx: Tx, limit: int) -> dict[str, str]:
    """The runs of some that are due, by id. Other workers leave these alone for a while."""
    due = "SELECT id FROM bramka_rechecks WHERE due_at <= ? ORDER BY due_at LIMIT ?"
    sql = f"UPDATE bramka_rechecks SET due_at = ? WHERE due_at <= ? AND id IN ({due}) RETURNING id, run"
    now = tx.now()
    return dict(tx.rows(sql, now + _LEASE, now, now, limit))


def done(tx: Tx, ids: Collection[str]) -> None:
    for one in ids:
        tx.execute("DELETE FROM bramka_rechecks WHERE id = ?", one)
