"""Runs as people list and name them. Of a run's content, only its masked context is here."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from bramka.core.base.data import Frozen, JsonObject
from bramka.core.base.errors import NotFound
from bramka.core.base.runs import Run
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.privacy.masking import Masker
from bramka.core.records.memory import is_under
from bramka.core.records.search import run_words
from bramka.store.database import Tx, conditions, load
from bramka.store.sql import one_of
from bramka.store.tenants import confined

_PAGE = 500


class ListedRun(Frozen):
    run: str
    workflow_id: str
    workflow_type: str
    namespace: str
    agent: str
    on_behalf_of: list[str]
    """The agents that delegated to this one, the first run's first."""
    delegated_by: str | None
    """The parent's workflow id."""
    tenant: str | None
    context: JsonObject
    triggered_by: str
    started_at: datetime
    status: str
    ended_at: datetime | None
    erased_at: datetime | None
    waiting: int
    """Approvals that are open, with those of its sub-agents."""
    effects: int
    unknown: int


_COLUMNS = {
    "status": "status",
    "ended_at": "ended_at",
    "erased_at": "(SELECT at FROM erasures WHERE run = runs.id)",
    "waiting": "(SELECT count(*) FROM approvals WHERE run = runs.id AND state = 'pending') + (SELECT count(*)"
    " FROM bramka_descendants JOIN approvals USING (run) WHERE ancestor = runs.id AND state = 'pending')",
    "effects": "(SELECT count(started_at) FROM calls WHERE run = runs.id AND changes_state = 1)",
    "unknown": "(SELECT count(*) FROM calls WHERE run = runs.id AND changes_state = 1 AND state = 'unknown')",
}


def newest(
    tx: Tx,
    viewer: Viewer,
    limit: int | None,
    *,
    under: Sequence[str] = (),
    name: str | None = None,
    agent: str | None = None,
    status: str | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[ListedRun]:
    """`under` holds `name=value` pairs, all of which a run's context must have. `name` is a workflow id or a key."""
    filters = {"agent = ?": agent, "status = ?": status, "started_at >= ?": since, "started_at < ?": until}
    where, parameters = conditions(filters)
    if name is not None:
        where, parameters = f"{where} AND (workflow_id = ? OR id = ?)", [*parameters, name, name]
    own, tenants = confined(viewer, "runs.id")
    found = (
        run for run in _newest_first(tx, f"{where} AND {own}", *parameters, *tenants) if is_under(run.context, under)
    )
    listed: list[ListedRun] = []
    wanted = islice(found, limit)
    while batch := list(islice(wanted, _PAGE)):
        listed += with_progress(tx, masked(tx, batch))
    return listed


def named(tx: Tx, name: str, viewer: Viewer = UNLIMITED) -> list[str]:
    """The keys of the runs with this workflow id, newest first, or of the run with this key. There is at least one."""
    own, tenants = confined(viewer, "runs.id")
    sql = f"SELECT id FROM runs WHERE (workflow_id = ? OR id = ?) AND {own} ORDER BY started_at DESC"
    if keys := [key for (key,) in tx.rows(sql, name, name, *tenants)]:
        return keys
    raise NotFound(f"There is no run {name!r} in the store. Check the id and BRAMKA_STORE.")


def masked(tx: Tx, found: Sequence[Run]) -> list[Run]:
    """With the sensitive values masked in their contexts and triggers."""
    own = one_of("run", {run.root for run in found})
    hiding = defaultdict(set)
    for key, body in tx.rows(f"SELECT run, body FROM secrets WHERE {own.sql}", *own.values):
        hiding[key].add(json.loads(body))

    def hidden(run: Run) -> Run:
        masker = Masker(frozenset(hiding[run.root]))
        return run.but(context=masker.json(run.context), triggered_by=masker.text(run.triggered_by))

    return [hidden(run) if run.root in hiding else run for run in found]


def words(masked_run: Run) -> str:
    """What a search for a run looks in."""
    return run_words([masked_run.workflow_id, masked_run.id, masked_run.triggered_by], masked_run.context)


def with_progress(tx: Tx, masked_runs: Sequence[Run]) -> list[ListedRun]:
    own = one_of("id", [run.id for run in masked_runs])
    rows = tx.rows(f"SELECT id, {', '.join(_COLUMNS.values())} FROM runs WHERE {own.sql}", *own.values)
    progress = {key: dict(zip(_COLUMNS, columns, strict=True)) for key, *columns in rows}
    return [
        ListedRun(
            **dict(run),
            **progress[run.id],
            run=run.id,
            on_behalf_of=run.on_behalf_of,
            delegated_by=run.ancestors[-1].workflow_id if run.lineage else None,
        )
        for run in masked_runs
    ]


def calls_of(tx: Tx, gates: Sequence[ApprovalRecord]) -> dict[str, CallRecord]:
    """The call of each of these approvals, by the approval's id, unless the call has had a later approval."""
    own = one_of("call_id", [gate.call_id for gate in gates])
    sql = f"SELECT call_id, approval_id FROM bramka_call_approvals WHERE {own.sql} ORDER BY number"
    latest = {gate.call_id: gate.shown.approval_id for gate in gates} | dict(tx.rows(sql, *own.values))
    own = one_of("id", latest)
    return {
        latest[call.id]: call for call in tx.all(CallRecord, f"SELECT body FROM calls WHERE {own.sql}", *own.values)
    }


def _newest_first(tx: Tx, condition: str, *parameters: object) -> Iterator[Run]:
    sql, order = (
        f"SELECT body, started_at, id FROM runs WHERE {condition}",
        f"ORDER BY started_at DESC, id DESC LIMIT {_PAGE}",
    )
    rows = tx.rows(f"{sql} {order}", *parameters)
    while rows:
        yield from (load(Run, row[0]) for row in rows)
        _, at, key = rows[-1]
        rows = tx.rows(f"{sql} AND started_at <= ? AND (started_at < ? OR id < ?) {order}", *parameters, at, at, key)
