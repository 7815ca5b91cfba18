"""Transcript entries, and the user's messages that wait to enter one."""

import json
from dataclasses import dataclass

from bramka.core.base.errors import NotFound
from bramka.core.base.ids import depth
from bramka.core.base.steps import Proposal
from bramka.core.conversation.transcript import Entry, Transcript
from bramka.store.database import Tx

TASK = "task"
"""The id of a run's first message."""


def append(tx: Tx, run: str, entry: Entry, proposal: Proposal) -> int:
    """Give the entry's size. Raises `NotFound` without its parent, which a restore may have lost."""
    body = entry.model_dump_json()
    sql = "INSERT INTO entries (run, depth, id, parent, proposal, body) SELECT ?, ?, ?, ?, ?, ?"
    values = [run, depth(entry.id), entry.id, entry.parent, proposal, body]
    if entry.parent:
        sql += " FROM entries WHERE run = ? AND depth = ? AND id = ?"
        values += [run, depth(entry.parent), entry.parent]
    if not tx.execute(sql, *values):
        raise _not_here(run)
    return len(body)


def proposal(tx: Tx, run: str, entry: str) -> Proposal | None:
    sql = "SELECT proposal FROM entries WHERE run = ? AND depth = ? AND id = ?"
    return tx.one(Proposal, sql, run, depth(entry), entry)


def entry(tx: Tx, run: str, entry_id: str) -> Entry | None:
    return tx.one(
        Entry, "SELECT body FROM entries WHERE run = ? AND depth = ? AND id = ?", run, depth(entry_id), entry_id
    )


def load(tx: Tx, run: str, head: str, known: Transcript | None = None) -> Transcript:
    """What the model is given at `head`. Nothing before the latest restart is read, nor what `known` has of it."""
    known = known or Transcript()
    if known.head == head:
        return known
    last = entry(tx, run, head)
    skipped = max(last.counters.base - 1, 0) if last else 0
    bodies, reached = _walk(tx, run, head, max(skipped, depth(known.head)))
    if reached != known.head:
        known, bodies = Transcript(), bodies if depth(reached) == skipped else _branch(tx, run, head, skipped)
    for body in bodies:
        known = known.then(Entry.model_validate_json(body), len(body))
    return known


def branch(tx: Tx, run: str, head: str) -> list[Entry]:
    """The full transcript, whatever has been dropped from the model's context."""
    return [Entry.model_validate_json(body) for body in _branch(tx, run, head, 0)]


def after(tx: Tx, run: str, known: str, head: str) -> list[Entry] | None:
    """The entries from `known` to `head`, or `None` if `known` is not on that branch."""
    bodies, reached = _walk(tx, run, head, depth(known))
    return [Entry.model_validate_json(body) for body in bodies] if reached == known else None


@dataclass(frozen=True)
class Ancestors:
    """The ids of `head` and the entries before it, looked up as they are asked for."""

    tx: Tx
    run: str
    head: str

    def __contains__(self, entry_id: object) -> bool:
        level = depth(str(entry_id))
        if level > depth(self.head):
            return False
        # Unless a reset has made a branch, each depth has one entry.
        peers = self.tx.rows("SELECT id FROM entries WHERE run = ? AND depth = ?", self.run, level)
        return entry_id == (peers[0][0] if len(peers) == 1 else _walk(self.tx, self.run, self.head, level)[1])


def save_message(tx: Tx, run: str, message_id: str, text: str | None) -> bool:
    """Say whether it is new. `None` marks a message that was ignored."""
    return (
        tx.execute(
            "INSERT INTO messages (run, id, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
            run,
            message_id,
            json.dumps(text),
        )
        > 0
    )


def message(tx: Tx, run: str, message_id: str) -> str | None:
    text: str | None = json.loads(
        tx.value("SELECT body FROM messages WHERE run = ? AND id = ?", run, message_id) or "null"
    )
    return text


def _branch(tx: Tx, run: str, head: str, skipped: int) -> list[str]:
    bodies, reached = _walk(tx, run, head, skipped)
    if depth(reached) != skipped:
        raise _not_here(run)
    return bodies


def _not_here(run: str) -> NotFound:
    return NotFound(
        f"The transcript of run {run} is not in this store. It was erased, a restore has lost it, or BRAMKA_STORE"
        " has changed."
    )


def _walk(tx: Tx, run: str, head: str, skipped: int) -> tuple[list[str], str]:
    """The entries up to `head` that are deeper than `skipped`, oldest first, and the id of the one before them."""
    sql = "SELECT id, parent, body FROM entries WHERE run = ? AND depth > ? AND depth <= ?"
    entries = {row[0]: row[1:] for row in tx.rows(sql, run, skipped, depth(head))}
    bodies = []
    while head in entries:
        head, body = entries[head]
        bodies.append(body)
    return bodies[::-1], head


def last_answered(tx: Tx, run: str, output: object) -> str | None:
    """The entry of the latest turn that ended with this output, among the last few."""
    sql = "SELECT id, proposal FROM entries WHERE run = ? AND proposal NOT LIKE ? ORDER BY depth DESC LIMIT 20"
    for entry_id, body in tx.rows(sql, run, '%"ending":null}'):
        if (ending := Proposal.model_validate_json(body).ending) and ending.output == output:
            return str(entry_id)
    return None
