"""The reply that a run's model is writing. It is one row, which is rewritten as it grows and goes with its step."""

import json

from bramka.core.base.ids import depth
from bramka.store.database import Tx

_RECORDED = "SELECT 1 FROM entries WHERE entries.run = {} AND entries.depth = {} AND entries.id = {}"


def save(tx: Tx, run: str, entry: str, attempt: int, text: str) -> None:
    """An attempt that another has overtaken, or whose run has ended, writes nothing."""
    tx.lock(run)
    going = tx.value("SELECT 1 FROM runs WHERE id = ? AND ended_at IS NULL", run)
    if going and not tx.value(_RECORDED.format("?", "?", "?"), run, depth(entry), entry):
        tx.execute(
            "INSERT INTO bramka_drafts (run, depth, entry, attempt, version, body) VALUES (?, ?, ?, ?, 1, ?)"
            " ON CONFLICT (run) DO UPDATE SET depth = excluded.depth, entry = excluded.entry,"
            " attempt = excluded.attempt, version = bramka_drafts.version + 1, body = excluded.body"
            " WHERE bramka_drafts.entry <> excluded.entry OR bramka_drafts.attempt <= excluded.attempt",
            *(run, depth(entry), entry, attempt, json.dumps(text, ensure_ascii=False)),
        )
        tx.wake(run)


def clear(tx: Tx, run: str) -> None:
    if tx.execute("DELETE FROM bramka_drafts WHERE run = ?", run):
        tx.wake(run)


def text(tx: Tx, run: str) -> str:
    """A worker of the last release leaves the draft behind when it records the step, or ends the run."""
    sql = (
        "SELECT d.body FROM bramka_drafts d JOIN runs ON runs.id = d.run WHERE d.run = ? AND runs.ended_at IS NULL"
        f" AND NOT EXISTS ({_RECORDED.format('d.run', 'd.depth', 'd.entry')})"
    )
    return str(json.loads(tx.value(sql, run) or '""'))
