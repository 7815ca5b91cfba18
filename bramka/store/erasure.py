"""Removing a run's content, while its audit chain still verifies and its effects still bar their repetition."""

import asyncio
import json
import secrets
import sqlite3
from collections.abc import Collection
from contextlib import closing

from bramka.core.base.data import Frozen, JsonObject, timestamp
from bramka.core.base.errors import StoreUnavailable
from bramka.core.base.runs import Run, RunRow
from bramka.core.base.wire import Receipt
from bramka.core.gate.admission import Action, Admission, Rule
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.facts import Facts
from bramka.core.records import chain
from bramka.core.records.audit import Event
from bramka.store import (
    admissions,
    approvals,
    audit,
    calls,
    erased,
    erasure_search,
    index,
    memories,
    runs,
    trees,
    verification,
)
from bramka.store.database import Tx, load
from bramka.store.store import Store

# Every table is in one of these four, and a test fails until a new one is.
DELETED = (
    *("entries", "messages", "secrets", "placeholders", "guarded_results", "sandboxes", "sandbox_files"),
    *("memories", "saved_skills", "bramka_heard"),
    *("bramka_stored_arguments", "bramka_own_values", "bramka_answers", "bramka_turn_manifests"),
    *("bramka_drafts", "bramka_sub_answers"),
)
"""A run's rows go, by their `run` column."""
FOLLOWING = ("memory_words", "memory_vectors")
"""The database removes their rows with those of `memories`."""
BLANKED = (
    "runs",
    "calls",
    "approvals",
    "decisions",
    "audit",
    "bramka_admissions",
    "bramka_indexed_runs",
    "bramka_indexed_approvals",
)
"""A run's rows stay, without their content."""
KEPT = (
    *("migrations", "settings", "manifests", "chains", "erasures", "denials", "approver_keys", "notices"),
    *("bramka_tenant_keys", "bramka_tenant_tokens", "bramka_tenant_sessions", "bramka_tenant_denials"),
    *("inbox_tokens", "inbox_sessions", "bramka_channel_pauses", "bramka_pins"),
    *("bramka_rechecks", "bramka_continuations", "bramka_versions", "bramka_version_workers"),
    *("bramka_leases", "bramka_leased_tasks"),
    *("bramka_quota_uses", "bramka_quota_sums", "bramka_suspensions"),
    *("bramka_additions", "bramka_call_approvals", "bramka_run_keys", "bramka_joins"),
    *("bramka_marks", "bramka_restores", "bramka_namespaces", "bramka_workers", "bramka_run_tenants"),
    *("bramka_erasures", "bramka_erased_contexts", "bramka_sent_decisions"),
    *("bramka_audiences", "bramka_indexed_names", "bramka_daily_counts"),
    *("bramka_delegations", "bramka_descendants", "bramka_accounts", "bramka_turn_accounts"),
)
"""They hold no run's content."""

_BUSY_SECONDS = 20


class Erasure(Frozen):
    """What became of one run."""

    run: str
    workflow_id: str
    changed: bool = False
    """Whether there was anything left to erase."""
    memories: int = 0
    skipped: str | None = None
    """Why it was not erased."""


def erase(
    tx: Tx, run_id: str, by: str, comment: str = "", spared: Collection[str] = (), *, keep_evidence: bool = False
) -> Erasure:
    """Erase a run in the store. A repeat goes on record only if it found more to remove.

    `spared` names tables to leave alone. `keep_evidence` leaves what approvers saw and said, and what came of it.
    """
    trees.lock(tx, run := runs.latest(tx, run_id).run)
    below = trees.below(tx, run.id)
    if reason := next(
        filter(None, (_still_going(tx, runs.latest(tx, one)) for one in [run.root, run.id, *below])), None
    ):
        return Erasure(run=run.id, workflow_id=run.workflow_id, skipped=reason)
    # The root holds the tree's sensitive values, without which no sub-agent's content could be masked.
    for one in below if not run.lineage else ():
        erase(tx, one, by, comment, spared, keep_evidence=keep_evidence)
    # Altered content is about to vanish with the rest, so what it shows is put on record.
    before = verification.check(tx, run.id)
    first = not erased.is_erased(tx, run.id)
    erasure_search.keep_context(tx, run)
    if "memories" in spared:
        memories.remask(tx, run.id)
    tables = [table for table in DELETED if table not in spared]
    removed = {table: tx.execute(f"DELETE FROM {table} WHERE run = ?", run.id) for table in tables}
    _blank(tx, run, first, keep_evidence)
    rewritten, relinked = _blank_audit(tx, before, keep_evidence)
    forgotten = removed.get("memories", 0)
    if changed := first or rewritten or any(removed.values()):
        sql = "INSERT INTO erasures (run, at) VALUES (?, ?) ON CONFLICT (run) DO UPDATE SET at = excluded.at"
        tx.execute(sql, run.id, tx.now())
        about: JsonObject = {"memories": forgotten, "skills": removed.get("saved_skills", 0)}
        about |= {"evidence_kept": True} if keep_evidence else {}
        about |= {"old_head": before.head} if relinked else {}
        audit.append(tx, run, Event.RUN_ERASED, by=by, comment=comment, **about, was_broken_at=before.broken_at)
    index.follow_erasure(tx, run.id)
    _note_progress(tx, run.id, before.length, before.length + changed, keep_evidence)
    return Erasure(run=run.id, workflow_id=run.workflow_id, changed=changed, memories=forgotten)


def forget(tx: Tx, run_id: str, by: str, comment: str) -> int:
    """Delete the memories that a run saved, and give their number."""
    memory_ids = [memory_id for (memory_id,) in tx.rows("SELECT id FROM memories WHERE run = ?", run_id)]
    memories.delete(tx, memory_ids, by, comment)
    return len(memory_ids)


async def scrub(store: Store) -> None:
    """Leave no copy of what was deleted in a SQLite store's files. PostgreSQL's files are its server's business."""
    if await store.read(lambda tx: tx.dialect) == "sqlite":
        await asyncio.to_thread(_scrub, store.database.name)


def _scrub(path: str) -> None:
    try:
        # A connection of its own, because VACUUM and a checkpoint cannot run in a transaction.
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
            # The full-text index keeps deleted words until it is merged.
            connection.execute("INSERT INTO memory_words (memory_words) VALUES ('optimize')")
            # secure_delete zeroes a deleted row, but not the stale copies that moving rows between pages left behind.
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise sqlite3.OperationalError("another program holds a transaction open")
    except sqlite3.OperationalError as error:
        raise StoreUnavailable(
            f"The content is out of the tables, but copies may remain in the files of {path}: {error}."
            " Run any `bramka erase` or `bramka prune` again to clear them."
        ) from None


def _still_going(tx: Tx, row: RunRow) -> str | None:
    if row.ended_at is None:
        return "it is still going. End it first; if Temporal has ended it, a worker must be up to record that"
    # A late result could not be masked once the sensitive values are gone.
    for call in calls.started(tx, row.run.id):
        unanswered = call.state is CallState.UNKNOWN or call.resolved_by
        if unanswered and call.quiet_at and call.quiet_at > tx.now():
            return f"call {call.id} may still be running. Try again after {timestamp(call.quiet_at)}"
    return None


def _blank(tx: Tx, run: Run, first: bool, keep_evidence: bool) -> None:
    """A call keeps its state and its keyed hashes, which are all that the ledger needs to refuse a repeat."""
    tx.execute("UPDATE runs SET body = ? WHERE id = ?", run.but(context={}), run.id)
    for (call_id,) in tx.rows("SELECT id FROM calls WHERE run = ?", run.id):
        call = calls.get(tx, call_id)
        if first:
            _keep_value_key(tx, call)
        call = call.but(arguments={}, rationale="", preview="", contradicts=None)
        if not (keep_evidence and approvals.of_call(tx, call)):
            call = call.but(shown={}, summary="", obscured=(), sources={}, doubtful=(), why_asked="", changed_facts={})
            call = call.but(comments=(), before_deploy={})
            call = call.but(facts=call.facts and Facts(shown={}, digest=call.facts.digest))
            call = call.but(amends=call.amends and call.amends.but(was={}))
        tx.execute("UPDATE calls SET body = ?, result = NULL WHERE id = ?", call, call_id)
    for gate in approvals.of_run(tx, run.id):
        gate = gate.but(shown=gate.shown.but(rationale=""))
        if not keep_evidence:
            shown = gate.shown.without_facts().but(arguments={}, summary="", obscured=[], amended_from={})
            shown = shown.but(sources={}, doubtful=[], why_asked="", question=shown.question and "…")
            gate = gate.but(closed_because="")
            gate = gate.but(shown=shown, votes=tuple(vote.but(comment="") for vote in gate.votes))
        tx.execute("UPDATE approvals SET body = ? WHERE id = ?", gate, gate.shown.approval_id)
    for signal, body in tx.rows("SELECT id, body FROM decisions WHERE run = ?", run.id):
        if (receipt := load(Receipt, body)).status in chain.QUOTING_RECEIPTS:
            tx.execute("UPDATE decisions SET body = ? WHERE run = ? AND id = ?", receipt.but(detail=""), run.id, signal)
    admissions.blank(tx, run.id)


def _keep_value_key(tx: Tx, call: CallRecord) -> None:
    """For an effect of the first release it is worked out from the arguments, so this is the last chance."""
    if call.started_at and admissions.of_call(tx, call.id) is None:
        ran = Admission(action=Action.ASK if call.asked else Action.ALLOW, rule=Rule.CLASS, reason="")
        admissions.add(tx, call, "proposal", ran, admissions.values_of(tx, call))


def _blank_audit(tx: Tx, before: chain.ChainCheck, keep_evidence: bool) -> tuple[bool, bool]:
    """Say whether any record changed, and whether the chain was linked afresh. A broken one never is."""
    rewritten, head = False, ""
    for row in audit.rows(tx, audit.Search(run=before.run)):
        record = stored = audit.parse(row)
        if not before.broken_at:
            record = chain.relinked(record, head, secrets.token_hex(16))
            head = record["hash"]
        if not (keep_evidence and chain.is_evidence(record)):
            record = chain.erased(record)
        if record != stored:
            rewritten = True
            tx.execute("UPDATE audit SET body = ? WHERE run = ? AND seq = ?", json.dumps(record), row.run, row.seq)
    if relinked := not before.broken_at and head != before.head:
        tx.execute("UPDATE chains SET head = ? WHERE run = ?", head, before.run)
    return rewritten, relinked


def _note_progress(tx: Tx, run: str, length_before: int, length: int, keep_evidence: bool) -> None:
    """Histories that were deleted stay so, unless a record has come since: a join or a reset leaves a new one."""
    sql = "SELECT histories_deleted FROM bramka_erasures WHERE run = ? AND length = ?"
    tx.execute(
        "INSERT INTO bramka_erasures (run, length, evidence_kept, histories_deleted) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (run) DO UPDATE SET length = excluded.length, evidence_kept = excluded.evidence_kept,"
        " histories_deleted = excluded.histories_deleted",
        *(run, length, keep_evidence, tx.value(sql, run, length_before) or 0),
    )
