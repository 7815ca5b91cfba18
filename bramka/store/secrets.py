"""The sensitive values that a tree of runs has met, and the masker that hides them."""

import asyncio
import json
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from cachetools import LRUCache, TTLCache

from bramka.core.base.ids import fingerprint
from bramka.core.privacy.hidden import Hidden, hidden_by
from bramka.core.privacy.masking import Masker
from bramka.store import runs, sql
from bramka.store.database import Restart, Tx

T = TypeVar("T")

_QUICK = 50_000
"""Characters of sensitive values that are not worth a thread."""
_CACHED_BYTES = 32_000_000
_VALUE_BYTES = 40
"""What one more value counts as, since a short one takes more memory than its length says."""
_UNUSED_SECONDS = 20


def _weight(masker: Masker) -> int:
    """One that is larger than the whole cache is given back as soon as another is needed."""
    return min(masker.size + _VALUE_BYTES * len(masker.secrets) + 4_000, _CACHED_BYTES)


class _State(NamedTuple):
    """It changes whenever a tree's values do."""

    root: str
    hidden: Hidden
    values: int
    checksum: int


_maskers: TTLCache[_State, Masker] = TTLCache(_CACHED_BYTES, _UNUSED_SECONDS, getsizeof=_weight)
_frozen: LRUCache[tuple[bytes, str], tuple[str, Hidden]] = LRUCache(10_000)
_lock = threading.Lock()
_threads = ThreadPoolExecutor(2, "bramka-masking")
"""Not the loop's own pool, which a user's code can fill while an effect's result waits to be recorded."""


def remember(tx: Tx, run: str, values: Iterable[str]) -> None:
    rows = []
    for value in values:
        root = _frozen_by(tx, run)[0]
        name = fingerprint(root, value)
        rows.append((root, name, int(name[:10], 16), json.dumps(value)))
    sql.insert(tx, "secrets (run, id, checksum, body)", rows, "ON CONFLICT DO NOTHING")


def masker(tx: Tx, run: str) -> Masker:
    """A write that needs a large one indexed lets go of its locks for that, and starts again."""
    found = _load(tx, run)
    if tx.may_restart and found.size >= _QUICK and not found.is_prepared:
        raise Restart(partial(prepare, found))
    return found


async def prepare(masker: Masker) -> None:
    """Do a masker's slow first step now, where it holds up neither the worker nor the store."""
    if not masker.is_prepared:
        await off_loop(masker, masker.prepare)


async def off_loop(masker: Masker, work: Callable[[], T]) -> T:
    """Do work that grows with a masker's values, in a thread if they are many."""
    return work() if masker.size < _QUICK else await asyncio.wrap_future(_threads.submit(work))


def _load(tx: Tx, run: str) -> Masker:
    """It is built again only when the run's values have changed, or it has been unused for a while."""
    state = _state(tx, run)
    if (found := _cached(state)) is None:
        rows = tx.rows("SELECT checksum, body FROM secrets WHERE run = ?", state.root)
        found = Masker(frozenset(json.loads(body) for _, body in rows), state.hidden)
        with _lock:
            _maskers[state._replace(values=len(rows), checksum=sum(checksum for checksum, _ in rows))] = found
    return found


def replace(tx: Tx, run: str, old: Masker, new: Masker) -> bool:
    """Make `new` the run's masker, if `old` still is. It knows more, and the caller holds the tree's lock."""
    if _load(tx, run) != old:
        return False
    remember(tx, run, new.secrets - old.secrets)
    state = _state(tx, run)
    with _lock:
        _maskers[state] = new
    return True


def drop_unused() -> None:
    """Give back the memory of the maskers that nothing has asked for lately."""
    with _lock:
        _maskers.expire()


def _state(tx: Tx, run: str) -> _State:
    root, hidden = _frozen_by(tx, run)
    ((count, checksum),) = tx.rows("SELECT count(*), sum(checksum) FROM secrets WHERE run = ?", root)
    return _State(root, hidden, count, checksum)


def _cached(state: _State) -> Masker | None:
    if not state.values:
        return Masker(hidden=state.hidden)
    with _lock:
        if found := _maskers.get(state):
            _maskers[state] = found  # Its time starts again.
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
