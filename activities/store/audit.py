"""The audit log. A record is appended in the transaction of the change it describes, so it is written exactly once."""

import json
from datetime import UTC, datetime

from pydantic_core import to_jsonable_python

from bramka.activities.store.database import Tx
from bramka.core.audit import NOTICED, STORE_CHAIN, AuditRecord, Event, record_hash
from bramka.core.data import repair, timestamp
from bramka.core.runs import Run


def append(tx: Tx, run: Run | None, event: Event, /, **details: object) -> None:
    """Add to a run's chain, or to the store's own. The caller masks the details."""
    chain = run.id if run else STORE_CHAIN
    tx.lock(chain)
    length, previous = next(iter(tx.rows("SELECT length, head FROM chains WHERE run = ?", chain)), (0, ""))
    seq, at = length + 1, timestamp(datetime.now(UTC))
    about = {"run": chain, "workflow_id": run.workflow_id if run else "", "agent": run.agent if run else ""}
    plain = to_jsonable_python({name: repair(value, -8) for name, value in details.items()})
    record = {"seq": seq, "at": at, "event": event.value, **about, **plain, "previous": previous}
    record["hash"] = record_hash(record)
    tx.execute(
        "INSERT INTO audit VALUES (?, ?, ?, ?, ?, ?)", chain, seq, at, event, record["agent"], json.dumps(record)
    )
    tx.execute(
        "INSERT INTO chains VALUES (?, ?, ?)"
        " ON CONFLICT (run) DO UPDATE SET length = excluded.length, head = excluded.head",
        *(chain, seq, record["hash"]),
    )
    if run and event in NOTICED:
        for channel in run.channels:
            tx.execute("INSERT INTO notices VALUES (?, ?, ?, ?, ?, 0)", chain, seq, channel, run.agent, at)


def of_run(tx: Tx, run: str, after: int = 0, limit: int = 1000) -> list[AuditRecord]:
    return tx.all(
        AuditRecord, "SELECT body FROM audit WHERE run = ? AND seq > ? ORDER BY seq LIMIT ?", run, after, limit
    )
