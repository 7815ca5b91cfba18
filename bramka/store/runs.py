"""Runs and their frozen manifests."""

from bramka.core.base.errors import NotFound
from bramka.core.base.runs import Run, RunRow, Status
from bramka.core.conversation.manifest import Manifest
from bramka.core.records.audit import Event
from bramka.store import audit, drafts, erased, trees
from bramka.store.database import Tx, load


def begin(tx: Tx, run: Run, manifest: Manifest, execution: str) -> bool:
    """Record a run, and say whether it is new. After a retry or a reset, what it froze the first time stays."""
    trees.lock(tx, run)
    if get(tx, run.id):
        advance(tx, run.id, "", execution)
        return False
    save_manifest(tx, run.manifest, manifest)
    tx.execute(
        "INSERT INTO runs (id, namespace, workflow_id, agent, status, head, started_at, ended_at, ended_by, body)"
        " VALUES (?, ?, ?, ?, ?, '', ?, NULL, NULL, ?)",
        *(run.id, run.namespace, run.workflow_id, run.agent, Status.RUNNING, run.started_at, run),
    )
    if run.tenant:
        tx.execute("INSERT INTO bramka_run_tenants (run, tenant) VALUES (?, ?)", run.id, run.tenant)
    trees.add(tx, run)
    details = {"workflow_type": run.workflow_type, "triggered_by": run.triggered_by, "manifest": run.manifest}
    details |= {"starter": run.starter} if run.starter else {}
    details |= {"continues": run.continues} if run.continues else {}
    details |= {"parent": run.ancestors[-1].workflow_id, "delegated_by": run.ancestors[-1].call} if run.lineage else {}
    audit.append(tx, run, Event.RUN_STARTED, **details, limits=run.limits)
    return True


def advance(tx: Tx, run: str, head: str, execution: str) -> None:
    """Note a run's latest entry. A reset revives an ended run, but a straggler of the execution that ended does not."""
    check_writable(tx, run)
    tx.execute(
        "UPDATE runs SET head = ?, status = 'running', ended_at = NULL, ended_by = NULL"
        " WHERE id = ? AND (ended_by IS NULL OR ended_by <> ?)",
        *(head, run, execution),
    )


def end(tx: Tx, run: Run, status: str, execution: str, **details: object) -> bool:
    """Say whether this call was the one that ended it."""
    sql = "UPDATE runs SET status = ?, ended_at = ?, ended_by = ? WHERE id = ?"
    ended = (
        tx.execute(f"{sql} AND (ended_at IS NULL OR ended_by <> ?)", status, tx.now(), execution, run.id, execution) > 0
    )
    if ended:
        drafts.clear(tx, run.id)
        audit.append(tx, run, Event.RUN_ENDED, status=status, **details)
    return ended


def get(tx: Tx, run: str) -> Run | None:
    return tx.one(Run, "SELECT body FROM runs WHERE id = ?", run)


def require(tx: Tx, run: str) -> Run:
    if found := get(tx, run):
        return found
    raise _not_here(run)


def check_writable(tx: Tx, run: str) -> None:
    """Refuse a run that was erased, or that a worker still remembers although a restore has taken it from the store."""
    found = tx.rows("SELECT erasures.run FROM runs LEFT JOIN erasures ON erasures.run = runs.id WHERE id = ?", run)
    if not found:
        raise _not_here(run)
    if found[0][0]:
        erased.refuse(tx, run)


def _not_here(run: str) -> NotFound:
    return NotFound(
        f"Run {run} is not in this store. A restore may have lost it."
        " All workers and clients must share one BRAMKA_STORE."
    )


def save_manifest(tx: Tx, manifest_id: str, frozen: Manifest) -> None:
    tx.execute("INSERT INTO manifests (id, body) VALUES (?, ?) ON CONFLICT DO NOTHING", manifest_id, frozen)


def manifest(tx: Tx, manifest_id: str) -> Manifest:
    return load(Manifest, tx.value("SELECT body FROM manifests WHERE id = ?", manifest_id))


def rows(tx: Tx, where: str, *parameters: object) -> list[RunRow]:
    """`where` is SQL written in our source, with any order and limit."""
    found = tx.rows(f"SELECT body, status, head, ended_at FROM runs WHERE {where}", *parameters)
    return [RunRow(run=load(Run, b), status=s, head=h, ended_at=e) for b, s, h, e in found]


def latest(tx: Tx, name: str) -> RunRow:
    """The newest run with this workflow id, or the run with this key."""
    for row in rows(tx, "workflow_id = ? OR id = ? ORDER BY started_at DESC LIMIT 1", name, name):
        return row
    raise NotFound(f"There is no run {name!r} in the store. Check the id and BRAMKA_STORE.")


def running(tx: Tx, limit: int, after: str = "") -> list[RunRow]:
    """One page of the runs that are going, by key."""
    return rows(tx, "status = 'running' AND id > ? ORDER BY id LIMIT ?", after, limit)


def running_as(tx: Tx, workflow_id: str) -> list[RunRow]:
    return rows(tx, "workflow_id = ? AND status = 'running'", workflow_id)


def recent_manifests(tx: Tx, agent: str) -> list[Manifest]:
    """What the latest runs of an agent froze, or of all agents for `*`."""
    latest_runs = rows(tx, "? IN (agent, '*') ORDER BY started_at DESC LIMIT 1000", agent)
    return [manifest(tx, one) for one in {row.run.manifest for row in latest_runs}]


def ended_elsewhere(tx: Tx, run: str, execution: str) -> bool:
    """Whether the run is on record as ended, by another execution than this one."""
    return bool(tx.value("SELECT 1 FROM runs WHERE id = ? AND ended_by <> ?", run, execution))


def save_turn_manifest(tx: Tx, run: str, turn_manifest: Manifest) -> None:
    sql = "INSERT INTO bramka_turn_manifests (run, id, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    tx.execute(sql, run, turn_manifest.id, turn_manifest)


def turn_manifest(tx: Tx, run: str, manifest_id: str) -> Manifest:
    return load(Manifest, tx.value("SELECT body FROM bramka_turn_manifests WHERE run = ? AND id = ?", run, manifest_id))


def note_fenced(tx: Tx, run: str, execution: str) -> None:
    """Note which execution's end fenced a run's calls, so that a reset revives them. A worker still closes the run."""
    tx.execute("UPDATE runs SET ended_by = ? WHERE id = ? AND ended_by IS NULL", execution, run)
