"""The audit log. A record is appended in the transaction of the change it describes, so it is written exactly once."""

import json
import secrets
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime

from pydantic_core import to_jsonable_python

from bramka.core.base.data import JsonObject, repair, timestamp
from bramka.core.base.errors import StoreError
from bramka.core.base.names import person
from bramka.core.base.runs import Run
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.audit import NOTICED, STORE_CHAIN, AuditRecord, Event
from bramka.core.records.chain import Row, linked
from bramka.store import erased
from bramka.store.database import Tx
from bramka.store.store import Store
from bramka.store.tenants import confined

PAGE = 500


def append(tx: Tx, run: Run | None, event: Event, /, **details: object) -> None:
    """Add to a run's chain, or to the store's own. The caller masks the details."""
    chain = run.id if run else STORE_CHAIN
    tx.lock(chain)
    if event is Event.DECISION_IGNORED and erased.is_erased(tx, chain):
        details.pop("comment", None)  # The values that would have been masked in it are gone.
    length, previous = next(iter(tx.rows("SELECT length, head FROM chains WHERE run = ?", chain)), (0, ""))
    seq, at = length + 1, timestamp(tx.now())
    about = {"run": chain, "workflow_id": run.workflow_id if run else "", "agent": run.agent if run else ""}
    about |= {"tenant": run.tenant} if run and run.tenant else {}
    plain = to_jsonable_python({name: repair(value, -8) for name, value in details.items()})
    record = linked({"seq": seq, "at": at, "event": event.value, **about, **plain}, previous, secrets.token_hex(16))
    tx.execute(
        "INSERT INTO audit (run, seq, at, event, agent, body) VALUES (?, ?, ?, ?, ?, ?)",
        chain,
        seq,
        at,
        event,
        record["agent"],
        json.dumps(record),
    )
    tx.execute(
        "INSERT INTO chains (run, length, head) VALUES (?, ?, ?)"
        " ON CONFLICT (run) DO UPDATE SET length = excluded.length, head = excluded.head",
        *(chain, seq, record["hash"]),
    )
    if run:
        tx.wake(run.id)
    if run and event in NOTICED:
        for channel in run.channels:
            tx.execute(
                "INSERT INTO notices (run, seq, channel, agent, due_at, attempts) VALUES (?, ?, ?, ?, ?, 0)",
                chain,
                seq,
                channel,
                run.lineage.notifies_as if run.lineage else run.agent,
                at,
            )


def of_run(tx: Tx, run: str, after: int = 0, limit: int = 1000) -> list[AuditRecord]:
    return tx.all(
        AuditRecord, "SELECT body FROM audit WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?", run, after, limit
    )


def decisions_on(tx: Tx, run: str, approval_id: str, limit: int) -> list[AuditRecord]:
    """The latest `limit` decisions on an approval that counted, and as many that did not, oldest first."""
    sql = "SELECT body FROM audit WHERE run = ? AND event = ? AND body LIKE ? ORDER BY seq DESC LIMIT ?"
    records = [
        record
        for event in (Event.DECISION_COUNTED, Event.DECISION_IGNORED)
        for record in tx.all(AuditRecord, sql, run, event, f'%"approval_id": "{approval_id}"%', limit)
        if record.details.get("approval_id") == approval_id
    ]
    return sorted(records, key=lambda record: record.seq)


@dataclass(frozen=True, kw_only=True)
class Search:
    """A record must match everything that is stated."""

    viewer: Viewer = UNLIMITED
    run: str | None = None
    agent: str | None = None
    events: tuple[str, ...] = ()
    since: datetime | None = None
    until: datetime | None = None
    tool: str | None = None
    approver: str | None = None

    def admits(self, record: JsonObject) -> bool:
        """The part of the search that has no column."""
        # The store's own chain has no run to tell whose a record is.
        if record["run"] == STORE_CHAIN and not self.viewer.covers_all(record.get("tenants") or [record.get("tenant")]):
            return False
        people = [record.get("approver") or "", *record.get("approvers", ())]
        return self.tool in (None, record.get("tool")) and (
            self.approver is None or person(self.approver) in map(person, people)
        )


async def stream(store: Store, search: Search) -> AsyncIterator[JsonObject]:
    """Oldest first. Each page is a transaction of its own, so a slow reader holds nothing in the store."""
    last = None
    while rows := await store.read(_page, search, last):
        for record in filter(search.admits, map(parse, rows)):
            yield record
        last = rows[-1]


def rows(tx: Tx, search: Search) -> Iterator[Row]:
    """Oldest first, a page at a time. `tool` and `approver` do not count here."""
    last = None
    while page := _page(tx, search, last):
        yield from page
        last = page[-1]


def parse(row: Row) -> JsonObject:
    try:
        record: JsonObject = json.loads(row.body)
        AuditRecord.model_validate(record)
    except ValueError:
        raise StoreError(f"Audit record {row.seq} of run {row.run} is damaged. Run `bramka audit --verify`.") from None
    return record


def _page(tx: Tx, search: Search, last: Row | None) -> list[Row]:
    # With one lower bound the index starts where the last page ended, and not at `since` each time.
    since = last.at if last and not search.run else search.since
    stated = {"run = ?": search.run, "agent = ?": search.agent, "at >= ?": since, "at < ?": search.until}
    conditions: dict[str, tuple[object, ...]] = {sql: (value,) for sql, value in stated.items() if value is not None}
    if search.events:
        conditions[f"event IN ({', '.join('?' * len(search.events))})"] = search.events
    own, tenants = confined(search.viewer, "audit.run")
    if search.viewer.tenants is not None:
        conditions[f"(run = ? OR {own})"] = (STORE_CHAIN, *tenants)
    if last and search.run:
        conditions["seq > ?"] = (last.seq,)
    elif last:
        conditions["(at > ? OR (run, seq) > (?, ?))"] = (last.at, last.run, last.seq)
    where, order = " AND ".join(conditions) or "TRUE", "seq" if search.run else "at, run, seq"
    sql = f"SELECT run, seq, at, event, agent, body FROM audit WHERE {where} ORDER BY {order} LIMIT {PAGE}"
    return [Row(*row) for row in tx.rows(sql, *(value for values in conditions.values() for value in values))]
