"""The files that a run's sandbox keeps between calls, so that any worker can take the next one."""

import base64
import json
from collections.abc import Mapping
from typing import NamedTuple

from bramka.core.base.errors import ToolError
from bramka.store import runs
from bramka.store.database import Tx


class Kept(NamedTuple):
    call_id: str
    """The last call that succeeded."""
    answer: str
    files: dict[str, bytes]


def load(tx: Tx, run: str) -> Kept:
    call_id, answer = _last(tx, run)
    rows = tx.rows("SELECT path, body FROM sandbox_files WHERE run = ?", run)
    return Kept(call_id, answer, {path: base64.b64decode(body) for path, body in rows})


def file(tx: Tx, run: str, path: str) -> bytes | None:
    body = tx.value("SELECT body FROM sandbox_files WHERE run = ? AND path = ?", run, path)
    return None if body is None else base64.b64decode(body)


def save(tx: Tx, run: str, before: Kept, call_id: str, answer: str, files: Mapping[str, bytes]) -> str:
    """Give the call's answer. Of two attempts at one call, the first to finish counts."""
    tx.lock(run)
    runs.check_writable(tx, run)
    last, last_answer = _last(tx, run)
    if last == call_id:
        return last_answer
    if last != before.call_id:
        raise ToolError("Another call changed the sandbox's files while this one ran, so this one was discarded.")
    for path in before.files.keys() | files.keys():
        if before.files.get(path) != files.get(path):
            tx.execute("DELETE FROM sandbox_files WHERE run = ? AND path = ?", run, path)
            if path in files:
                body = base64.b64encode(files[path]).decode()
                tx.execute("INSERT INTO sandbox_files (run, path, body) VALUES (?, ?, ?)", run, path, body)
    tx.execute("DELETE FROM sandboxes WHERE run = ?", run)
    tx.execute("INSERT INTO sandboxes (run, call_id, body) VALUES (?, ?, ?)", run, call_id, json.dumps(answer))
    return answer


def _last(tx: Tx, run: str) -> tuple[str, str]:
    rows = tx.rows("SELECT call_id, body FROM sandboxes WHERE run = ?", run)
    return (rows[0][0], json.loads(rows[0][1])) if rows else ("", "")
