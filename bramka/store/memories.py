"""Long-term memories. Whatever a run does here is confined to one scope: an agent, a tenant and a key."""

from collections.abc import Sequence

from bramka.core.base import ids
from bramka.core.base.errors import NotFound
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.audit import Event
from bramka.core.records.memory import MAX_TEXT, Kind, Remembered, query_words, words
from bramka.store import audit, runs, secrets
from bramka.store.database import Tx, conditions
from bramka.store.tenants import confined, owner


def scope(agent: str, key: str, tenant: str | None = None) -> str:
    return ids.fingerprint(owner(agent, tenant), key)[:32]


def tag(within: str) -> str:
    """Starts each of a scope's words in FTS5, which would otherwise count a word's uses in all scopes to rank it.

    It is all digits, so that the word is still stemmed. Two scopes may share one.
    """
    return f"{int(within[:8], 16):010}"


def save(tx: Tx, store_key: bytes, run_id: str, key: str, kind: Kind, text: str) -> Remembered:
    """The same text under the same key is one memory, whose source is the last run that saved it."""
    tx.lock(run_id)
    runs.check_writable(tx, run_id)
    run, text = runs.require(tx, run_id), secrets.masker(tx, run_id).preview(text, MAX_TEXT)
    memory = Remembered(
        id="m_" + ids.keyed(store_key, owner(run.agent, run.tenant), key, text)[:20],
        agent=run.agent,
        key=key,
        kind=kind,
        text=text,
        saved_at=tx.now(),
        run=run.id,
        workflow_id=run.workflow_id,
        tenant=run.tenant,
    )
    if put(tx, memory):
        audit.append(tx, run, Event.MEMORY_SAVED, memory=memory.id, kind=kind)
    return memory


def put(tx: Tx, memory: Remembered) -> bool:
    """Say whether anything changed, which it does not for a run's second attempt."""
    within = scope(memory.agent, memory.key, memory.tenant)
    indexed, start = ("to_tsvector('english', ?)", "") if tx.dialect == "postgres" else ("?", tag(within))
    changed = tx.execute(
        "INSERT INTO memories (id, scope, agent, key, run, at, embedded_by, words, body)"
        f" VALUES (?, ?, ?, ?, ?, ?, '', {indexed}, ?) ON CONFLICT (id) DO UPDATE"
        " SET run = excluded.run, at = excluded.at, body = excluded.body WHERE memories.run <> excluded.run",
        *(memory.id, within, owner(memory.agent, memory.tenant), memory.key, memory.run, memory.saved_at),
        *(" ".join(start + word for word in words(memory.text)), memory),
    )
    return changed > 0


def forget(tx: Tx, run_id: str, within: str, memory_id: str) -> bool:
    """Say whether there was such a memory in the scope."""
    tx.lock(run_id)
    found = tx.execute("DELETE FROM memories WHERE id = ? AND scope = ?", memory_id, within) > 0
    if found:
        audit.append(tx, runs.require(tx, run_id), Event.MEMORY_DELETED, memory=memory_id)
    return found


def delete(tx: Tx, memory_ids: Sequence[str], by: str, comment: str, viewer: Viewer = UNLIMITED) -> None:
    """A person's deletion: of all of them, or of none."""
    for memory_id in memory_ids:
        memory = tx.one(Remembered, "DELETE FROM memories WHERE id = ? RETURNING body", memory_id)
        if memory is None or not viewer.covers(memory.tenant):
            raise NotFound(f"There is no memory {memory_id!r}, so nothing was deleted. See `bramka memory list`.")
        about = memory.model_dump(include={"agent", "tenant"})
        audit.append(tx, None, Event.MEMORY_DELETED, memory=memory_id, **about, by=by, comment=comment)


def remask(tx: Tx, run: str) -> None:
    """Make a run's memories safe to keep without its sensitive values."""
    for memory in _where(tx, "run = ?", run):
        if memory != tx.one(Remembered, "SELECT body FROM memories WHERE id = ?", memory.id):
            tx.execute("DELETE FROM memories WHERE id = ?", memory.id)  # Its words and its vector go with it.
            put(tx, memory)


def matching(tx: Tx, within: str, query: str, limit: int) -> list[str]:
    """The ids of the memories that share a word with the query, best first."""
    if not (sought := query_words(query)):
        return []
    if tx.dialect == "postgres":
        rows = tx.rows(
            "SELECT id FROM memories, to_tsquery('english', ?) AS sought WHERE scope = ? AND words @@ sought"
            " ORDER BY ts_rank(words, sought, 1) DESC, at DESC LIMIT ?",
            *(" | ".join(sought), within, limit),
        )
    else:
        rows = tx.rows(
            "SELECT id FROM (SELECT rowid AS number, bm25(memory_words) AS score FROM memory_words"
            " WHERE memory_words MATCH ? ORDER BY score, rowid DESC LIMIT ?) CROSS JOIN memories USING (number)"
            " WHERE scope = ? ORDER BY score, number DESC",
            *(" OR ".join(f'"{tag(within)}{word}"' for word in sought), limit, within),
        )
    return [memory_id for (memory_id,) in rows]


def fetch(tx: Tx, within: str, memory_ids: Sequence[str]) -> list[Remembered]:
    """In the order given. The scope is checked again, so that no index is trusted with it."""
    return [memory for one in memory_ids for memory in _where(tx, "id = ? AND scope = ?", one, within)]


def newest_in(tx: Tx, within: str, limit: int) -> list[Remembered]:
    return _where(tx, "scope = ? ORDER BY at DESC LIMIT ?", within, limit)


def newest(
    tx: Tx, limit: int, *, agent: str | None, key: str | None, run: str | None = None, viewer: Viewer = UNLIMITED
) -> list[Remembered]:
    """Across scopes, for a person."""
    of_agent = "? IN (agent, (SELECT agent FROM runs WHERE runs.id = memories.run))"
    where, parameters = conditions({of_agent: agent, "key = ?": key, "run = ?": run})
    own, tenants = confined(viewer, "memories.run")
    return _where(tx, f"{where} AND {own} ORDER BY at DESC LIMIT ?", *parameters, *tenants, limit)


def _where(tx: Tx, condition: str, *parameters: object) -> list[Remembered]:
    """Masked again on the way out: the run that saved a memory may have learnt only later that a value is sensitive."""
    found = tx.all(Remembered, f"SELECT body FROM memories WHERE {condition}", *parameters)
    maskers = {run: secrets.masker(tx, run) for run in {memory.run for memory in found}}
    return [memory.but(text=maskers[memory.run].text(memory.text)) for memory in found]
