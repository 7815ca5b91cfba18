"""Calls: rows and their audit records. `ledger` changes them."""

import math
from datetime import datetime
from typing import Any, NamedTuple

from bramka.core.base.errors import NotFound
from bramka.core.base.ids import depth
from bramka.core.base.runs import Run
from bramka.core.definitions.results import Result
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.masking import WITHHELD_UNCHECKED, Masker
from bramka.core.records.audit import Event
from bramka.store import admissions, approvals, audit, quotas, rechecks, relays, secrets, trees
from bramka.store.database import Tx, load

_PREVIEW = 2_000


class Preview(NamedTuple):
    """The start of a result's text, as one masker shows it."""

    of: str
    masker: Masker
    text: str


def preview_of(text: str, masker: Masker) -> Preview:
    return Preview(text, masker, masker.for_results.preview(text, _PREVIEW))


def insert(tx: Tx, run: Run, call: CallRecord) -> CallRecord:
    quotas.follow(tx, None, call)
    call = _audited(tx, run, call)
    tx.execute(
        "INSERT INTO calls (id, run, entry, turn, tool, changes_state, digest, scope,"
        " state, once, started_at, body, result) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        *(call.id, call.run, call.entry, call.turn, call.tool, call.changes_state, call.digest, call.context_digest),
        *(call.state, call.once, call.started_at, call, call.result),
    )
    return call


def save(tx: Tx, run: Run, before: CallRecord, call: CallRecord, preview: Preview | None = None) -> CallRecord:
    """`preview` spares the transaction the masking, if it is of this result and by the run's masker."""
    if call is before:
        return call
    if call.once and call.state in (CallState.DONE, CallState.UNKNOWN):
        rechecks.after_key_spent(tx, call)
    call = _audited(tx, run, call, preview)
    tx.execute(
        "UPDATE calls SET state = ?, once = ?, started_at = ?, body = ?, result = ? WHERE id = ?",
        *(call.state, call.once, call.started_at, call, call.result, call.id),
    )
    quotas.follow(tx, before, call)  # Last, since it makes the tenant's other calls wait.
    return call


def find(tx: Tx, call_id: str) -> CallRecord | None:
    """Without its result."""
    return next(iter(_where(tx, "id = ?", call_id)), None)


def get(tx: Tx, call_id: str) -> CallRecord:
    if call := find(tx, call_id):
        return call
    raise NotFound(f"There is no call {call_id!r} in the store. Check the id and BRAMKA_STORE.")


def with_result(tx: Tx, run: str, call_id: str) -> CallRecord | None:
    return next(iter(_with_results(tx, "id = ? AND run = ?", call_id, run)), None)


def _where(tx: Tx, condition: str, *parameters: object) -> list[CallRecord]:
    """Calls without their results. `condition` is SQL written in our source, with any order and limit."""
    return tx.all(CallRecord, f"SELECT body FROM calls WHERE {condition}", *parameters)


def _with_results(tx: Tx, condition: str, *parameters: object) -> list[CallRecord]:
    return [_joined(*row) for row in tx.rows(f"SELECT body, result FROM calls WHERE {condition}", *parameters)]


def of_entry(tx: Tx, run: str, entry: str) -> list[CallRecord]:
    return _in_place(_with_results(tx, "run = ? AND entry = ?", run, entry))


def unfinished(tx: Tx, run: str) -> list[CallRecord]:
    return _where(tx, "run = ? AND state IN ('proposed', 'claimed')", run)


def of_step(tx: Tx, run: str, entry: str) -> list[CallRecord]:
    """`of_entry` without the results."""
    return _in_place(_where(tx, "run = ? AND entry = ?", run, entry))


def started(tx: Tx, run: str) -> list[CallRecord]:
    """A run's effects on any branch, oldest first."""
    return _where(tx, "run = ? AND started_at IS NOT NULL ORDER BY started_at", run)


def latest_effects(tx: Tx, run: str, limit: int) -> list[CallRecord]:
    """Those whose outcome is unknown come first, and then the newest."""
    return _where(
        tx, "run = ? AND started_at IS NOT NULL ORDER BY state <> 'unknown', started_at DESC LIMIT ?", run, limit
    )


def latest_done(tx: Tx, run: str, tool: str, limit: int) -> list[CallRecord]:
    """One tool's successful calls, newest first."""
    condition = "run = ? AND tool = ? AND state = 'done'"
    return _where(tx, f"{condition} ORDER BY length(entry) DESC, entry DESC LIMIT ?", run, tool, limit)


def latest_denied(tx: Tx, run: str, limit: int) -> list[CallRecord]:
    """Those that were denied or expired, newest first. An entry's id starts with its depth."""
    condition = "run = ? AND changes_state = 1 AND state IN ('denied', 'expired')"
    return _with_results(tx, f"{condition} ORDER BY length(entry) DESC, entry DESC LIMIT ?", run, limit)


def unknown(tx: Tx, limit: int, after: tuple[datetime, str] | None = None) -> list[CallRecord]:
    """One page, oldest first. `after` is the start and id of the last call on the page before."""
    condition = "state = 'unknown' AND (started_at, id) > (?, ?) ORDER BY started_at, id LIMIT ?"
    return _where(tx, condition, *(after or ("", "")), limit)


def count_unknown(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM calls WHERE state = 'unknown'"))


def identical_in_turn(tx: Tx, run: str, call: CallRecord, values: str) -> list[CallRecord]:
    """Among the calls of `run`, which is the call's own or another of its tree."""
    condition = "run = ? AND turn = ? AND tool = ? AND changes_state = 1 AND id <> ?"
    same = f"(digest = ? OR id IN ({admissions.WITH_VALUES} AND run = ?))"
    return _with_results(tx, f"{condition} AND {same}", run, call.turn, call.tool, call.id, call.digest, values, run)


def identical_unknown(tx: Tx, call: CallRecord, values: str) -> list[CallRecord]:
    """In any run. Few calls are unknown at a time, so this starts from them."""
    key = "(SELECT value_key FROM bramka_admissions WHERE call_id = calls.id AND stage = 'proposal')"
    found = _where(tx, f"state = 'unknown' AND tool = ? AND coalesce({key}, ?) = ?", call.tool, values, values)
    return [other for other in found if other.digest == call.digest or admissions.values_of(tx, other) == values]


def settled_late(tx: Tx, root: str, values: str) -> CallRecord | None:
    """An identical call in any turn of one tree that is done, though its model knows it only as unknown."""
    runs = trees.within(tx, root)
    condition = f"state = 'done' AND body LIKE ? AND id IN ({admissions.WITH_VALUES} AND {runs.sql})"
    found = _where(tx, condition, '%"told_unknown":true%', values, *runs.values)
    return next((one for one in found if one.told_unknown), None)


def latest_same(tx: Tx, call: CallRecord, limit: int) -> list[CallRecord]:
    """The tree's other calls with this digest that are done or running, in any turn and on any branch."""
    runs = trees.within(tx, trees.root_of(tx, call.run) if call.on_behalf_of else call.run)
    condition = f"{runs.sql} AND changes_state = 1 AND tool = ? AND digest = ? AND id <> ?"
    condition += " AND state IN ('done', 'claimed') ORDER BY turn DESC LIMIT ?"
    return _with_results(tx, condition, *runs.values, call.tool, call.digest, call.id, limit)


def changing_state(tx: Tx, run: str) -> list[CallRecord]:
    """All the state-changing calls of a run and of those below it."""
    runs = trees.within(tx, run)
    return _where(tx, f"{runs.sql} AND changes_state = 1", *runs.values)


def key_holder(tx: Tx, call: CallRecord) -> CallRecord | None:
    holding = "once = ? AND id <> ? AND started_at IS NOT NULL AND state <> 'failed' LIMIT 1"
    return next(iter(_where(tx, holding, call.once, call.id)), None) if call.once else None


def count_started_in_turn(tx: Tx, run: str, call: CallRecord) -> int:
    condition = "run = ? AND turn = ? AND tool = ? AND changes_state = 1 AND started_at IS NOT NULL"
    return int(tx.value(f"SELECT count(*) FROM calls WHERE {condition}", run, call.turn, call.tool))


def effects(tx: Tx, run: str, limit: int) -> list[CallRecord]:
    """The latest state-changing calls that started in a run or below it, on any branch, oldest first."""
    runs = trees.within(tx, run)
    return _where(tx, f"{runs.sql} AND started_at IS NOT NULL ORDER BY started_at DESC LIMIT ?", *runs.values, limit)[
        ::-1
    ]


def not_started(tx: Tx, run: str, limit: int) -> list[CallRecord]:
    """The latest state-changing calls that ended without starting in a run or below it, oldest first."""
    runs = trees.within(tx, run)
    condition = f"{runs.sql} AND changes_state = 1 AND state IN ('denied', 'expired', 'refused', 'abandoned')"
    found = _where(tx, f"{condition} ORDER BY turn DESC, length(entry) DESC, entry DESC LIMIT ?", *runs.values, limit)
    return _as_proposed(tx, found)


def size_of_effects(tx: Tx, run: str) -> int:
    """The characters in the stored results of `effects`."""
    runs = trees.within(tx, run)
    sql = f"SELECT sum(length(result)) FROM calls WHERE {runs.sql} AND started_at IS NOT NULL"
    return int(tx.value(sql, *runs.values) or 0)


def save_notes(tx: Tx, call: CallRecord) -> None:
    """Save a change to the ledger's own notes on a call, which alters neither its state nor its result."""
    tx.execute("UPDATE calls SET body = ? WHERE id = ?", call, call.id)


def save_values(tx: Tx, call: CallRecord) -> None:
    """Save a waiting call whose arguments a deploy has changed."""
    tx.execute("UPDATE calls SET digest = ?, once = ?, body = ? WHERE id = ?", call.digest, call.once, call, call.id)


def latest_version(tx: Tx, call_id: str) -> CallRecord:
    """A call, or the amended one that has taken its place."""
    call = get(tx, call_id)
    return latest_version(tx, call.superseded_by) if call.superseded_by else call


def earlier_versions(tx: Tx, call: CallRecord) -> list[str]:
    """The ids of the calls that were amended to make this one, oldest first."""
    return [*earlier_versions(tx, get(tx, call.amends.call_id)), call.amends.call_id] if call.amends else []


def ended(tx: Tx, run: str) -> list[CallRecord]:
    """The calls that have ended anywhere in a run's tree, on any branch, oldest first."""
    runs = trees.within(tx, trees.root_of(tx, run))
    return _as_proposed(tx, _with_results(tx, f"{runs.sql} AND state NOT IN ('proposed', 'claimed')", *runs.values))


def turned_down(tx: Tx, root: str, tool: str) -> bool:
    """Whether a call of this tool has been denied, withdrawn or left to expire in a tree, or may have been."""
    own = trees.within(tx, root)
    refused = f"{own.sql} AND changes_state = 1 AND tool = ? AND state = 'refused' AND body LIKE ?"
    if any(call.lost_approval for call in _where(tx, refused, *own.values, tool, '%"lost_approval":true%')):
        return True
    closed = "SELECT 1 FROM bramka_call_approvals JOIN approvals ON approvals.id = approval_id"
    closed += " WHERE call_id = calls.id AND (approvals.state IN ('denied', 'expired')"
    closed += " OR (approvals.state = 'cancelled' AND calls.state = 'refused'))"
    sql = f"SELECT 1 FROM calls WHERE {own.sql} AND tool = ? AND EXISTS ({closed}) LIMIT 1"
    return bool(tx.value(sql, *own.values, tool))


def _as_proposed(tx: Tx, found: list[CallRecord]) -> list[CallRecord]:
    """`_in_place` for a tree's calls. A sub-agent's come just before the call that started it."""
    starts: dict[str, tuple[float, ...]] = {}

    def place(call: CallRecord) -> tuple[float, ...]:
        if call.run not in starts:
            above = find(tx, trees.call_of(tx, call.run) or "") if call.on_behalf_of else None
            starts[call.run] = place(above) if above else ()
        return (*starts[call.run], depth(call.entry), call.position)

    return sorted((call for call in found if not call.superseded_by), key=lambda call: (*place(call), math.inf))


def _in_place(found: list[CallRecord]) -> list[CallRecord]:
    """In the order in which they were proposed, with each amended call in the place of its original."""
    return sorted(
        (call for call in found if not call.superseded_by), key=lambda call: (depth(call.entry), call.position)
    )


def withheld(call: CallRecord, masker: Masker) -> bool:
    """Whether a call's result may hold a tool's words that nobody should see before a guardrail has."""
    not_a_tools = (
        call.resolved_by or call.withdrawn or call.state in (CallState.DENIED, CallState.EXPIRED, CallState.ABANDONED)
    )
    return masker.hidden.whole_results and not not_a_tools


def _joined(body: str, result: str | None) -> CallRecord:
    return load(CallRecord, body).but(result=Result.model_validate_json(result) if result else None)


def _audited(tx: Tx, run: Run, call: CallRecord, preview: Preview | None = None) -> CallRecord:
    if call.state is CallState.PROPOSED:
        return call
    fields: dict[str, Any] = {"call_id": call.id, "tool": call.tool, "risk": call.risk, "arguments": call.shown}
    if call.state is CallState.CLAIMED:
        relays.append(tx, run, Event.CALL_STARTED, **fields, attempt=call.tries)
        return call
    masker, text = secrets.masker(tx, run.id), call.result.text if call.result else ""
    if withheld(call, masker):
        call = call.but(preview=WITHHELD_UNCHECKED)
    elif preview and (preview.of, preview.masker) == (text, masker):
        call = call.but(preview=preview.text)
    else:
        call = call.but(preview=preview_of(text, masker).text)
    if gate := approvals.of_call(tx, call):
        fields |= approvals.describe(tx, gate)
    elif call.allowed and call.started_at:
        fields |= {"decision": "allowed", "allowance": call.allowed.on_record()}
    fields |= {"superseded_by": call.superseded_by} if call.superseded_by else {}
    # The log is read and exported widely, and what a read fetches is mostly customer data that nobody has marked.
    if call.changes_state or call.state is not CallState.DONE:
        fields["result"] = call.preview
    fields |= call.model_dump(include={"repeats", "resolved_by", "contradicts"}, exclude_none=True)
    event = Event.CALL_UNKNOWN if call.state is CallState.UNKNOWN else Event.CALL_FINISHED
    event = Event.CALL_RESOLVED if call.resolved_by else Event.CALL_CONTRADICTED if call.contradicts else event
    append = relays.append if call.changes_state else audit.append
    append(tx, run, event, **{"triggered_by": run.triggered_by, **fields}, outcome=call.state.outcome)
    return call
