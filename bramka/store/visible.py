"""Approvals, runs and calls as one viewer may see them. What they may not see is reported as what does not exist."""

from collections.abc import Iterable
from datetime import datetime

from bramka.core.base.errors import NotFound
from bramka.core.base.runs import RunRow
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.audience import Audience, Member
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.people import Viewer
from bramka.store import approvals, calls, runs, searches, trees
from bramka.store.database import Tx
from bramka.store.sql import Condition
from bramka.store.tenants import confined


def approval(tx: Tx, viewer: Viewer, approval_id: str) -> ApprovalRecord:
    for gate in _approval(tx, viewer, approval_id):
        return approvals.current(tx, gate)
    raise NotFound("There is no such approval, or it is not yours to see. Check the id.")


def sees_approval(tx: Tx, viewer: Viewer, approval_id: str) -> bool:
    return bool(_approval(tx, viewer, approval_id))


def pending(tx: Tx, viewer: Viewer, limit: int, after: tuple[datetime, str] | None = None) -> list[ApprovalRecord]:
    """Those among the next `limit` of their tenants, by deadline. It needs no index, so it serves where no inbox runs.

    `after` is the deadline and id of the last approval on the page before.
    """
    own, tenants = confined(viewer, "approvals.run")
    sql = f"SELECT body FROM approvals WHERE state = 'pending' AND (expires_at, id) > (?, ?) AND {own}"
    found = tx.all(ApprovalRecord, f"{sql} ORDER BY expires_at, id LIMIT ?", *(after or ("", "")), *tenants, limit)
    return [approvals.current(tx, gate) for gate in in_audience(tx, viewer, found)]


def run(tx: Tx, viewer: Viewer, name: str) -> RunRow:
    """The newest run that they may see with this workflow id, or the run with this key."""
    own, tenants = confined(viewer, "runs.id")
    for row in runs.rows(tx, f"(workflow_id = ? OR id = ?) AND {own} ORDER BY started_at DESC", name, name, *tenants):
        if takes_part(tx, viewer, row.run.id):
            return row
    raise NotFound("There is no such run, or it is not yours to see. Check the id.")


def call(tx: Tx, viewer: Viewer, call_id: str) -> CallRecord:
    own, tenants = confined(viewer, "calls.run")
    its_run = tx.value(f"SELECT run FROM calls WHERE id = ? AND {own}", call_id, *tenants)
    if its_run and takes_part(tx, viewer, its_run):
        return calls.get(tx, call_id)
    raise NotFound("There is no such call, or it is not yours to see. Check the id.")


def unknown(tx: Tx, viewer: Viewer, limit: int, after: tuple[datetime, str] | None = None) -> list[CallRecord]:
    """One page, oldest first. `after` is the start and id of the last call on the page before."""
    where = _unknown(tx, viewer) & Condition("(started_at, id) > (?, ?)", after or ("", ""))
    sql = f"SELECT body FROM calls WHERE {where.sql} ORDER BY started_at, id LIMIT ?"
    return tx.all(CallRecord, sql, *where.values, limit)


def unknown_in(tx: Tx, viewer: Viewer, run_id: str) -> list[CallRecord]:
    """Of a run that the caller has found and may see, and of those of its sub-agents that they may see."""
    tree = trees.within(tx, run_id)
    sql = f"SELECT body FROM calls WHERE {tree.sql} AND state = 'unknown' ORDER BY started_at"
    return [call for call in tx.all(CallRecord, sql, *tree.values) if takes_part(tx, viewer, call.run)]


def count_unknown(tx: Tx, viewer: Viewer) -> int:
    where = _unknown(tx, viewer)
    return int(tx.value(f"SELECT count(*) FROM calls WHERE {where.sql}", *where.values))


def in_audience(tx: Tx, viewer: Viewer, gates: Iterable[ApprovalRecord]) -> list[ApprovalRecord]:
    """Those of these approvals that the viewer's role lets them see."""
    if viewer.person is None:
        return list(gates)
    who, now = Member.of(viewer.person), tx.now()
    return [gate for gate in gates if Audience.of(gate).includes(who, now)]


def takes_part(tx: Tx, viewer: Viewer, run_id: str) -> bool:
    """Whether their role lets them see a run. Its tenant is not looked at."""
    return viewer.person is None or bool(in_audience(tx, viewer, approvals.of_run(tx, run_id)))


def _approval(tx: Tx, viewer: Viewer, approval_id: str) -> list[ApprovalRecord]:
    own, tenants = confined(viewer, "approvals.run")
    found = tx.all(ApprovalRecord, f"SELECT body FROM approvals WHERE id = ? AND {own}", approval_id, *tenants)
    return in_audience(tx, viewer, found)


def _unknown(tx: Tx, viewer: Viewer) -> Condition:
    own = Condition(*confined(viewer, "calls.run"))
    return Condition("state = 'unknown'") & own & searches.takes_part(tx, viewer, "calls.run")
