"""What guardrails kept from a run's model: the values behind placeholders, and results as they were let through."""

import json
from collections.abc import Iterable, Mapping

from bramka.core.gate.call_record import CallRecord
from bramka.store import trees
from bramka.store.database import Tx


def save(tx: Tx, run: str, placeholders: Mapping[str, str], results: Mapping[str, str]) -> None:
    """Placeholders are kept under the root, since a task or an answer carries them through the tree."""
    root = trees.root_of(tx, run) if placeholders else run
    for placeholder, value in placeholders.items():
        sql = "INSERT INTO placeholders (run, id, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, root, placeholder, json.dumps(value))
    for call, text in results.items():
        sql = "INSERT INTO guarded_results (run, id, body) VALUES (?, ?, ?)"
        tx.execute(f"{sql} ON CONFLICT (run, id) DO UPDATE SET body = excluded.body", run, call, json.dumps(text))


def values(tx: Tx, run: str, placeholders: Iterable[str]) -> dict[str, str]:
    sql, run = "SELECT body FROM placeholders WHERE run = ? AND id = ?", trees.root_of(tx, run)
    return {name: json.loads(body) for name in placeholders if (body := tx.value(sql, run, name))}


def result(tx: Tx, call: CallRecord) -> str:
    """The text of a call's result that the model may have."""
    body = tx.value("SELECT body FROM guarded_results WHERE run = ? AND id = ?", call.run, call.id)
    text: str = json.loads(body) if body else call.result.text if call.result else ""
    return text


def passed(tx: Tx, call: CallRecord) -> bool:
    """Whether guardrails are on record as having let a call's result through as it is now."""
    body = tx.value("SELECT body FROM guarded_results WHERE run = ? AND id = ?", call.run, call.id)
    return bool(body and call.result and json.loads(body) == call.result.text)


def copy_placeholders(tx: Tx, source: str, run: str) -> None:
    tx.execute(
        "INSERT INTO placeholders (run, id, body) SELECT ?, id, body FROM placeholders WHERE run = ?", run, source
    )
