"""Transcript entries, and the user's messages that wait to enter one."""

import json

from bramka.activities.store.database import Tx
from bramka.core.errors import NotFound
from bramka.core.ids import depth
from bramka.core.steps import Proposal
from bramka.core.transcript import Entry, Transcript


def append(tx: Tx, run: str, entry: Entry, proposal: Proposal) -> int:
    """Give the entry's size."""
    body = entry.model_dump_json()
    sql = "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(sql, run, depth(entry.id), entry.id, entry.parent, proposal, body)
    return len(body)


def proposal(tx: Tx, run: str, entry: str) -> Proposal | None:
    sql = "SELECT proposal FROM entries WHERE run = ? AND depth = ? AND id = ?"
    return tx.one(Proposal, sql, run, depth(entry), entry)


def entry(tx: Tx, run: str, entry_id: str) -> Entry | None:
    return tx.one(
        Entry, "SELECT body FROM entries WHERE run = ? AND depth = ? AND id = ?", run, depth(entry_id), entry_id
    )


def load(tx: Tx, run: str, head: str, known: Transcript | None = None) -> Transcript:
    """The branch that ends at `head`. Only what `known` lacks is read, if it lies on that branch."""
    known = known or Transcript()
    bodies = _walk(tx, run, head, known.head)
    if bodies is None:
        known, bodies = Transcript(), _branch(tx, run, head)
    for body in bodies:
        known = known.then(Entry.model_validate_json(body), len(body))
    return known


def branch(tx: Tx, run: str, head: str) -> list[Entry]:
    return [Entry.model_validate_json(body) for body in _branch(tx, run, head)]


def keep_message(tx: Tx, run: str, message_id: str, text: str | None) -> bool:
    """Say whether it is new. `None` marks a message that was ignored."""
    return (
        tx.execute("INSERT INTO messages VALUES (?, ?, ?) ON CONFLICT DO NOTHING", run, message_id, json.dumps(text))
        > 0
    )


def message(tx: Tx, run: str, message_id: str) -> str | None:
    text: str | None = json.loads(
        tx.value("SELECT body FROM messages WHERE run = ? AND id = ?", run, message_id) or "null"
    )
    return text


def _branch(tx: Tx, run: str, head: str) -> list[str]:
    bodies = _walk(tx, run, head, "")
    if bodies is None:
        raise NotFound(f"The transcript of run {run} is not in this store. It was erased, or BRAMKA_STORE has changed.")
    return bodies


def _walk(tx: Tx, run: str, head: str, start: str) -> list[str] | None:
    if head == start:
        return []
    sql = "SELECT id, parent, body FROM entries WHERE run = ? AND depth > ? AND depth <= ?"
    entries = {row[0]: row[1:] for row in tx.rows(sql, run, depth(start), depth(head))}
    bodies = []
    while head in entries:
        head, body = entries[head]
        bodies.append(body)
    return bodies[::-1] if head == start else None
