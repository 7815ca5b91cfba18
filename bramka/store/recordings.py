"""Reading whole runs, a page at a time, for `bramka simulate` and `bramka replay`."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import accumulate
from typing import Any

from bramka.core.base.caching import LazyMapping
from bramka.core.base.runs import Run
from bramka.core.conversation.transcript import Entry
from bramka.core.definitions.results import Result
from bramka.core.gate.admission import Admission
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.recording import Outline, Recording
from bramka.store import runs
from bramka.store.database import Tx, load
from bramka.store.sql import one_of
from bramka.store.store import Store
from bramka.store.tenants import confined, placeholders

_PAGE_RUNS = 100
_PAGE_ENTRIES = 400
"""A page ends with the run that takes it past this many."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A run must match everything that is stated."""

    viewer: Viewer = UNLIMITED
    agents: Sequence[str] | None = None
    names: Sequence[str] = ()
    """Workflow ids or keys."""
    since: datetime | None = None
    until: datetime | None = None
    """These two bound its start."""
    open_since: datetime | None = None
    """It had not ended before this."""
    trees: bool = False
    """Only the runs that a caller started are matched, and each brings its sub-agents' in `tree`."""

    def where(self) -> tuple[str, list[object]]:
        own, tenants = confined(self.viewer, "runs.id")
        parts: dict[str, Sequence[object]] = {own: tenants}
        if self.agents is not None:
            parts[f"runs.agent IN ({placeholders(self.agents)})"] = self.agents
        if names := placeholders(self.names) if self.names else "":
            parts[f"(workflow_id IN ({names}) OR runs.id IN ({names}))"] = [*self.names, *self.names]
        times = {"runs.started_at >= ?": self.since, "runs.started_at < ?": self.until}
        times["(runs.ended_at IS NULL OR runs.ended_at >= ?)"] = self.open_since
        parts |= {sql: [moment] for sql, moment in times.items() if moment}
        return " AND ".join(parts), [value for values in parts.values() for value in values]


def count_runs(tx: Tx, selection: Selection) -> int:
    where, parameters = selection.where()
    return int(tx.value(f"SELECT count(*) FROM runs WHERE {where}", *parameters))


def count_calls(tx: Tx, selection: Selection) -> int:
    where, parameters = selection.where()
    return int(tx.value(f"SELECT count(*) FROM runs JOIN calls ON calls.run = runs.id WHERE {where}", *parameters))


async def stream(store: Store, selection: Selection) -> AsyncIterator[Recording]:
    """In the order in which they started."""
    async for page in pages(store, selection):
        for recording in page:
            yield recording


async def pages(store: Store, selection: Selection) -> AsyncIterator[list[Recording]]:
    """Each is a transaction of its own."""
    after: tuple[object, str] = ("", "")
    while page := await store.read(_page, selection, after):
        after = page[-1].run.started_at, page[-1].run.id
        yield page


def _page(tx: Tx, selection: Selection, after: tuple[object, str]) -> list[Recording]:
    where, parameters = selection.where()
    where += " AND NOT EXISTS (SELECT 1 FROM bramka_delegations WHERE run = runs.id)" * selection.trees
    size = "(SELECT count(*) FROM entries WHERE entries.run = runs.id) + (SELECT count(*)"
    size += " FROM bramka_descendants JOIN entries USING (run) WHERE ancestor = runs.id)"
    rows = tx.rows(
        f"SELECT id, body, head, {size} FROM runs WHERE started_at >= ? AND (started_at, id) > (?, ?) AND {where}"
        f" ORDER BY started_at, id LIMIT {_PAGE_RUNS}",
        *(after[0], *after, *parameters),
    )
    before = accumulate((row[3] for row in rows), initial=0)
    page = _recordings(tx, [row for row, entries in zip(rows, before, strict=False) if entries < _PAGE_ENTRIES])
    if selection.trees and page:
        _add_trees(tx, page)
    return page


def _add_trees(tx: Tx, roots: Sequence[Recording]) -> None:
    trees = {root.run.id: [root] for root in roots}
    below = one_of("ancestor", trees)
    sql = f"SELECT id, body, head FROM bramka_descendants JOIN runs ON id = run WHERE {below.sql} ORDER BY started_at"
    rows = tx.rows(sql, *below.values)
    for start in range(0, len(rows), _PAGE_RUNS):
        for child in _recordings(tx, rows[start : start + _PAGE_RUNS]):
            tree = trees[child.run.root]
            tree.append(child)
            child.tree = tree[0].tree = tree


def _recordings(tx: Tx, rows: Sequence[Any]) -> list[Recording]:
    """Of rows that start with a run's id, body and head."""
    if not (found := {row[0]: row for row in rows}):
        return []
    started = [load(Run, row[1]) for row in rows]
    roots = {run.root for run in started}

    def of_each(sql: str, keys: Collection[str] = found) -> defaultdict[str, list[Any]]:
        by_run, among = defaultdict(list), one_of("run", keys)
        for run, *row in tx.rows(sql.format(among.sql), *among.values):
            by_run[run].append(row)
        return by_run

    entries = of_each("SELECT run, id, body, proposal FROM entries WHERE {}")
    admitted = "LEFT JOIN bramka_admissions a ON a.call_id = c.id AND a.stage = 'proposal'"
    calls = of_each(f"SELECT c.run, c.id, c.body, c.result, a.body FROM calls c {admitted} WHERE c.{{}}")
    approvals = of_each("SELECT run, body FROM approvals WHERE {} ORDER BY expires_at")
    secrets = of_each("SELECT run, body FROM secrets WHERE {}", roots)
    hidden = of_each("SELECT run, id, body FROM placeholders WHERE {}", roots)
    erased = of_each("SELECT run FROM erasures WHERE {}")
    manifests = {one: runs.manifest(tx, one) for one in {run.manifest for run in started}}
    return [
        Recording(
            run=run,
            head=found[run.id][2],
            erased=run.id in erased,
            manifest=manifests[run.manifest],
            entries=LazyMapping(partial(_entries, entries[run.id])),
            outlines={name: Outline.model_validate_json(body) for name, body, _ in entries[run.id]},
            endings=LazyMapping(partial(_endings, entries[run.id])),
            records={name: _with_result(body, result) for name, body, result, _ in calls[run.id]},
            admissions={name: load(Admission, body) for name, _, _, body in calls[run.id] if body},
            approvals=_by_call([load(ApprovalRecord, body) for (body,) in approvals[run.id]]),
            secrets=frozenset(json.loads(body) for (body,) in secrets[run.root]),
            placeholders={name: json.loads(body) for name, body in hidden[run.root]},
        )
        for run in started
    ]


def _entries(rows: Sequence[Any]) -> dict[str, Entry]:
    return {name: load(Entry, body) for name, body, _ in rows}


def _endings(rows: Sequence[Any]) -> dict[str, str]:
    return {name: end["status"] for name, _, step in rows if (end := json.loads(step)["ending"])}


def _with_result(body: str, result: str | None) -> CallRecord:
    return load(CallRecord, body).but(result=Result.model_validate_json(result) if result else None)


def _by_call(approvals: Sequence[ApprovalRecord]) -> dict[str, list[ApprovalRecord]]:
    found = defaultdict(list)
    for approval in sorted(approvals, key=lambda one: one.opened_at):
        found[approval.call_id].append(approval)
    return found
