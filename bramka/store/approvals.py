"""Approvals: rows and their audit records. `decisions` changes them."""

from datetime import datetime
from heapq import nlargest

from bramka.core.base import ids
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import NotFound
from bramka.core.base.risk import Risk
from bramka.core.base.runs import Run
from bramka.core.base.wire import EarlierCall, PendingApproval
from bramka.core.gate.approval_record import ApprovalRecord, ApprovalState
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.facts import Facts
from bramka.core.records.audit import Event
from bramka.store import admissions, audit, heard, relays, secrets, trees
from bramka.store.database import Tx

_EARLIER_SHOWN = 3


def new(run: Run, call: CallRecord, number: int, since: datetime, now: datetime) -> ApprovalRecord:
    """A call's `number`th approval, not yet stored. Its deadline counts from `now`, and its escalation from `since`."""
    deadline = now + min(policy.timeout for policy in call.policies)
    shown = PendingApproval(
        approval_id=ids.numbered_approval_id(call.id, number, deadline),
        tool=call.tool,
        arguments=call.shown,
        rationale=call.rationale,
        triggered_by=run.triggered_by,
        expires_at=deadline,
        workflow_id=run.workflow_id,
        agent=run.agent,
        risk=call.risk or Risk.CRITICAL,
        digest=call.digest,
        summary=call.summary,
        signed=any(policy.signed for policy in call.policies),
        obscured=list(call.obscured),
        tenant=run.tenant,
        facts=call.facts.shown if call.facts else {},
        alerts=list(call.facts.alerts) if call.facts else [],
        changed=call.changed_facts,
        sources=call.sources,
        doubtful=list(call.doubtful),
        editable=list(call.editable),
        amended_from=call.before_deploy | (call.amends.was if call.amends else {}),
        why_asked=call.why_asked,
        question=str(call.shown.get("question", "")) if call.is_question else "",
        warnings=[call.warning] if call.warning else [],
        on_behalf_of=run.on_behalf_of,
        root_workflow_id=run.ancestors[0].workflow_id if run.lineage else None,
    )
    gate = ApprovalRecord(shown=shown, run=run.id, call_id=call.id, policies=call.policies, opened_at=since)
    gate = gate.but(position=call.position, starter=run.starter, depth=ids.depth(call.entry))
    return gate.but(root=run.root, depth=run.lineage.depth) if run.lineage else gate


def next_number(tx: Tx, call: CallRecord) -> int:
    """An amended call whose facts have changed is asked about again, so it starts at 2."""
    before: int | None = tx.value("SELECT max(number) FROM bramka_call_approvals WHERE call_id = ?", call.id)
    return 1 + (before or bool((call.amends and call.facts_changes) or get(tx, ids.approval_id(call.id))))


def add(tx: Tx, run: Run, call: CallRecord, now: datetime, since: datetime | None = None) -> ApprovalRecord:
    """Open a new approval for a call. It takes the place of any that the call has had."""
    number = next_number(tx, call)
    gate = _with_earlier(tx, new(run, call, number, since or now, now)).but(added_at=tx.now())
    shown = gate.shown
    sql = "INSERT INTO approvals (id, run, turn, state, expires_at, body) VALUES (?, ?, ?, ?, ?, ?)"
    tx.execute(sql, shown.approval_id, run.id, call.turn, gate.state, shown.expires_at, gate)
    sql = "INSERT INTO bramka_call_approvals (call_id, number, approval_id) VALUES (?, ?, ?)"
    tx.execute(sql, call.id, number, shown.approval_id)
    more = shown.model_dump(include={"changed", "sources", "doubtful", "why_asked"}, exclude_defaults=True)
    more |= facts_on_record(call.facts)
    relays.append(
        tx, run, Event.APPROVAL_OPENED, **describe(tx, gate), **more, rationale_claimed_by_agent=shown.rationale
    )
    return gate


def of_call(tx: Tx, call: CallRecord) -> ApprovalRecord | None:
    """A call's latest approval. Those that the first release opened have no number on file."""
    latest = "SELECT approval_id FROM bramka_call_approvals WHERE call_id = ? ORDER BY number DESC LIMIT 1"
    sql = f"SELECT body FROM approvals WHERE id = coalesce(({latest}), ?)"
    return tx.one(ApprovalRecord, sql, call.id, ids.approval_id(call.id)) if call.asked else None


def first_id(tx: Tx, call_id: str) -> str:
    """The id of a call's first approval, or the one that it would have."""
    sql = "SELECT approval_id FROM bramka_call_approvals WHERE call_id = ? ORDER BY number LIMIT 1"
    return str(tx.value(sql, call_id) or ids.approval_id(call_id))


def of_run(tx: Tx, run: str) -> list[ApprovalRecord]:
    return tx.all(ApprovalRecord, "SELECT body FROM approvals WHERE run = ?", run)


def save(tx: Tx, run: Run, before: ApprovalRecord, gate: ApprovalRecord) -> None:
    if gate == before:
        return
    tx.execute("UPDATE approvals SET state = ?, body = ? WHERE id = ?", gate.state, gate, gate.shown.approval_id)
    if gate.pending and gate.policies != before.policies and gate.votes == before.votes:
        audit.append(tx, run, Event.APPROVAL_POLICY_CHANGED, **describe(tx, gate), policy=gate.policies[-1])
    if gate.reminded and not before.reminded:
        audit.append(tx, run, Event.APPROVAL_REMINDED, **describe(tx, gate))
    if gate.escalated and not before.escalated:
        groups = sorted({policy.escalate_to for policy in gate.policies if policy.escalate_to})
        audit.append(tx, run, Event.APPROVAL_ESCALATED, **describe(tx, gate), escalated_to=groups)
    if gate.pending and not before.pending:
        relays.append(tx, run, Event.APPROVAL_REOPENED, **describe(tx, gate))
    if gate.state is not before.state and not gate.pending:
        relays.append(tx, run, Event.APPROVAL_CLOSED, **describe(tx, gate))


def describe(tx: Tx, gate: ApprovalRecord) -> JsonObject:
    """An approval's fields in the audit log. They repeat in the call's last record, which so tells the whole story."""
    shown = {"approval_id", "tool", "arguments", "summary", "risk", "digest", "triggered_by", "expires_at"}
    fields = {**gate.shown.model_dump(include=shown), "call_id": gate.call_id}
    fields |= {"warnings": gate.shown.warnings} if gate.shown.warnings else {}
    fields |= {"on_behalf_of": gate.shown.on_behalf_of} if gate.root else {}
    fields |= {"is_question": True} if gate.shown.question else {}
    if gate.pending:
        return fields
    vote = gate.deciding_vote
    return {
        **fields,
        **({"detail": gate.closed_because} if gate.closed_because else {}),
        "decision": gate.in_a_word,
        "decided_at": gate.closed_at,
        "opened_at": gate.opened_at,
        "expired": gate.state is ApprovalState.EXPIRED,
        "approver": vote and vote.approver,
        "approvers": [v.approver for v in gate.votes],
        "verdict": vote and vote.verdict,
        "assurance": vote and vote.assurance,
        "comment": vote and vote.comment and secrets.masker(tx, gate.run).for_logs.text(vote.comment),
    }


def facts_on_record(facts: Facts | None) -> JsonObject:
    """Erasure removes them, and leaves their hash."""
    return {"facts": facts.shown, "alerts": facts.alerts, "facts_digest": facts.digest} if facts else {}


def get(tx: Tx, approval_id: str) -> ApprovalRecord | None:
    return tx.one(ApprovalRecord, "SELECT body FROM approvals WHERE id = ?", approval_id)


def require(tx: Tx, approval_id: str) -> ApprovalRecord:
    if gate := get(tx, approval_id):
        return current(tx, gate)
    raise NotFound(f"There is no approval {approval_id!r} in the store. Check the id and BRAMKA_STORE.")


def pending(tx: Tx, limit: int, after: tuple[datetime, str] | None = None) -> list[ApprovalRecord]:
    """One page, by deadline. `after` is the deadline and id of the last approval on the page before."""
    sql = "SELECT body FROM approvals WHERE state = 'pending' AND (expires_at, id) > (?, ?)"
    gates = tx.all(ApprovalRecord, f"{sql} ORDER BY expires_at, id LIMIT ?", *(after or ("", "")), limit)
    return [current(tx, gate) for gate in gates]


def pending_in(tx: Tx, run: str) -> list[ApprovalRecord]:
    """Those of a run and of its sub-agents."""
    runs = trees.within(tx, run)
    gates = tx.all(ApprovalRecord, f"SELECT body FROM approvals WHERE {runs.sql} AND state = 'pending'", *runs.values)
    return [current(tx, gate) for gate in sorted(gates, key=lambda gate: (gate.opened_at, gate.position))]


def current(tx: Tx, gate: ApprovalRecord) -> ApprovalRecord:
    """A pending approval with the identical calls that have started by now, and the customer's later messages."""
    if not gate.pending:
        return gate
    gate = _with_earlier(tx, gate)
    return gate.but(shown=gate.shown.but(messages=heard.since(tx, gate.root or gate.run, gate.depth)))


def _with_earlier(tx: Tx, gate: ApprovalRecord) -> ApprovalRecord:
    """Identical calls that may have had their effect: those that are unknown first, and then the newest."""
    sql = (
        "SELECT (SELECT workflow_id FROM runs WHERE runs.id = run), state, started_at FROM calls"
        " WHERE digest = ? AND started_at IS NOT NULL AND state <> 'failed'"
        f" ORDER BY state = 'unknown' DESC, started_at DESC LIMIT {_EARLIER_SHOWN}"
    )
    digests = {gate.shown.digest, *admissions.spellings(tx, gate.call_id)}  # The first release's have no admission.
    found = (row for digest in digests for row in tx.rows(sql, digest))
    rows = nlargest(_EARLIER_SHOWN, found, key=lambda row: (row[1] == CallState.UNKNOWN, row[2]))
    earlier = [
        EarlierCall(workflow_id=name, outcome=CallState(state).outcome, started_at=at) for name, state, at in rows
    ]
    return gate.but(shown=gate.shown.but(earlier=earlier))


def asked_in_turn(tx: Tx, run: str, turn: int) -> int:
    return int(
        tx.value("SELECT count(*) FROM approvals WHERE run = ? AND turn = ? AND state <> 'cancelled'", run, turn)
    )


def count_waiting(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM approvals WHERE state = 'pending' AND expires_at > ?", tx.now()))
