"""The sensitive values that a tree of runs has met, and the masker that hides them."""

import json
import threading
from collections.abc import Iterable

from cachetools import LRUCache

from bramka.core.base.ids import fingerprint
from bramka.core.privacy.hidden import Hidden, hidden_by
from bramka.core.privacy.masking import Masker
from bramka.store import runs
from bramka.store.database import Tx

_CACHED_BYTES = 32_000_000
# A masker that is larger than the whole cache is given back as soon as another is needed.
_maskers: LRUCache[tuple[object, ...], Masker] = LRUCache(_CACHED_BYTES, lambda m: min(m.size + 4_000, _CACHED_BYTES))
_frozen: LRUCache[tuple[bytes, str], tuple[str, Hidden]] = LRUCache(10_000)
_lock = threading.Lock()


def remember(tx: Tx, run: str, values: Iterable[str]) -> None:
    for value in values:
        run = _frozen_by(tx, run)[0]
        name = fingerprint(run, value)
        sql = "INSERT INTO secrets (run, id, checksum, body) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
        tx.execute(sql, run, name, int(name[:10], 16), json.dumps(value))


def masker(tx: Tx, run: str) -> Masker:
    """It is built again only when the run's values have changed, which their checksums show."""
    run, hidden = _frozen_by(tx, run)
    ((count, checksum),) = tx.rows("SELECT count(*), sum(checksum) FROM secrets WHERE run = ?", run)
    if not count:
        return Masker(hidden=hidden)
    with _lock:
        found = _maskers.get((run, hidden, count, checksum))
    if found is None:
        rows = tx.rows("SELECT checksum, body FROM secrets WHERE run = ?", run)
        found = Masker(frozenset(json.loads(body) for _, body in rows), hidden)
        with _lock:
            _maskers[run, hidden, len(rows), sum(checksum for checksum, _ in rows)] = found
    return found


def _frozen_by(tx: Tx, run_id: str) -> tuple[str, Hidden]:
    """The root under which a run's values are kept, and what its guardrails and its ancestors' hide."""
    with _lock:
        found = _frozen.get((tx.key, run_id))
    if found is None:
        if (run := runs.get(tx, run_id)) is None:
            return run_id, Hidden()
        inherited = run.lineage.checks if run.lineage else ()
        found = run.root, hidden_by([*runs.manifest(tx, run.manifest).required_checks, *inherited])
        with _lock:
            _frozen[tx.key, run_id] = found
    return found
