"""A run's events for its customer. The audit chain gives their order, and the transcript their words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bramka.core.base.data import JsonObject, readable
from bramka.core.base.errors import NotFound
from bramka.core.base.runs import Run, RunRow, Status
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.records.audit import AuditRecord, Event
from bramka.core.records.events import ChatItem, EventType, RunEvent
from bramka.store import (
    answers,
    approvals,
    audit,
    calls,
    drafts,
    early_turns,
    erased,
    heard,
    runs,
    secrets,
    transcripts,
    trees,
)
from bramka.store.database import Tx
from bramka.store.transcripts import TASK

PAGE = 100
"""Audit records."""
_RECENT = 500
_SHOWN = (Status.COMPLETED, Status.TRUNCATED)
"""Any other turn's output is a draft that did not pass, or a rule's own words."""


class Page(NamedTuple):
    records: list[tuple[int, list[RunEvent]]]
    """The `seq` of each record, with its events."""
    draft: str
    """The reply that is being written. It is current only if there are no records."""
    ended: str | None
    """The run's status, if it had ended before the records were read."""


def read(tx: Tx, run: Run, start: int) -> Page:
    """From the record `start` on. In this order nothing is missed, even if each statement sees a later store."""
    ((status, ended_at),) = tx.rows("SELECT status, ended_at FROM runs WHERE id = ?", run.id)
    draft = drafts.text(tx, run.id)
    records = audit.of_run(tx, run.id, start - 1, PAGE)
    if records and erased.is_erased(tx, run.id):
        told = [(r.seq, list(_events(tx, run, r)) if r.event == Event.RUN_ENDED else []) for r in records]
    else:
        told = [(r.seq, [event.but(at=event.at or r.at) for event in _events(tx, run, r)]) for r in records]
    return Page(told, draft, status if ended_at else None)


def latest(tx: Tx, namespace: str, workflow_id: str) -> RunRow | None:
    where = "workflow_id = ? AND namespace = ? ORDER BY started_at DESC LIMIT 1"
    return next(iter(runs.rows(tx, where, workflow_id, namespace)), None)


def with_earlier(tx: Tx, run: Run) -> list[Run]:
    """The runs that make one conversation, oldest first."""
    found = [run]
    while earlier := found[-1].continues:
        found.append(runs.require(tx, earlier))
    return found[::-1]


def find_message(tx: Tx, run: Run, message_id: str) -> tuple[Run, int] | None:
    """The run of the conversation that heard a message, and a record that is no later than the message."""
    for one in reversed(with_earlier(tx, run)):
        own_id = heard.by_key(tx, one.id, message_id) or message_id
        if own_id == TASK and not transcripts.message(tx, run.id, TASK):
            raise NotFound(f"Run {run.workflow_id} has no task.")
        if transcripts.message(tx, one.id, own_id):
            record = None if own_id == TASK else _received(tx, one.id, own_id)
            return one, record.seq if record else 1
    return None


def has_heard(tx: Tx, run: Run, key: str) -> bool:
    return any(heard.by_key(tx, one.id, key) for one in with_earlier(tx, run))


def approval_of(tx: Tx, run: str, approval_id: str) -> ApprovalRecord | None:
    gate = approvals.get(tx, approval_id)
    return gate if gate and trees.is_within(tx, gate.run, run) else None


def recent(tx: Tx, run: str) -> int:
    """The first of the records among which a message that has just been sent may have been refused."""
    return max(1, int(tx.value("SELECT length FROM chains WHERE run = ?", run)) - _RECENT)


def as_it_stands(tx: Tx, item: ChatItem) -> ChatItem:
    """An approval with its present state."""
    gate = approvals.get(tx, item.approval_id or "")
    if gate is None:
        return item
    state = calls.get(tx, gate.call_id).state
    return item.but(status=str(gate.in_a_word), outcome=None if state.open else state.outcome.value)


def _events(tx: Tx, run: Run, record: AuditRecord) -> Iterator[RunEvent]:
    said = record.details
    call: JsonObject = {name: said.get(name) for name in ("tool", "call_id", "approval_id")}
    approval: JsonObject = call | {"expires_at": said.get("expires_at"), "is_question": said.get("is_question", False)}
    match said["of"] if record.event == Event.RUN_RELAYED else record.event:
        case Event.RUN_STARTED:
            if task := transcripts.message(tx, run.id, TASK):
                # A sub-agent's task is a model's words, and not the customer's own.
                task = secrets.masker(tx, run.id).for_logs.text(task) if run.lineage else task
                yield RunEvent(type=EventType.MESSAGE, text=task, message_id=TASK)
            else:
                yield from early_turns.message_after(tx, run, record)
        case Event.MESSAGE_RECEIVED:
            text = transcripts.message(tx, run.id, said["message_id"]) or ""
            yield RunEvent(type=EventType.MESSAGE, text=text, message_id=said.get("key") or said["message_id"])
        case Event.MESSAGE_IGNORED:
            yield RunEvent(type=EventType.MESSAGE_IGNORED, message_id=said.get("key"))
        case Event.REPLY_WRITTEN:
            yield RunEvent(type=EventType.REPLY, text=answers.of_entry(tx, run.id, said["entry"]) or "")
        case Event.TURN_ENDED:
            yield _turn_end(tx, run, record)
            yield from early_turns.message_after(tx, run, record)
        case Event.APPROVAL_OPENED | Event.APPROVAL_REOPENED:
            yield RunEvent(type=EventType.APPROVAL_OPENED, **approval)
        case Event.APPROVAL_CLOSED:
            yield RunEvent(type=EventType.APPROVAL_CLOSED, status=said["decision"], **approval)
        case Event.CALL_STARTED:
            yield RunEvent(type=EventType.CALL_STARTED, **call)
        case Event.CALL_FINISHED | Event.CALL_UNKNOWN | Event.CALL_RESOLVED | Event.CALL_CONTRADICTED:
            yield RunEvent(type=EventType.CALL_ENDED, status=said["outcome"], **call)
        case Event.RUN_ENDED:
            yield RunEvent(type=EventType.RUN_ENDED, at=record.at, status=said["status"])


def _turn_end(tx: Tx, run: Run, record: AuditRecord) -> RunEvent:
    said, answered = record.details, early_turns.answered_by(tx, run, record)
    for message_id in said.get("answers", ()):
        received = None if message_id == TASK else _received(tx, run.id, message_id, record.seq)
        answered.append(received.details.get("key", message_id) if received else message_id)
    output: Any = None
    if said["status"] in _SHOWN:
        output = answers.of_entry(tx, run.id, said.get("entry") or early_turns.last_entry(tx, run, said["turn"]))
    is_text = output is None or isinstance(output, str)
    return RunEvent(
        type=EventType.TURN_ENDED,
        status=said["status"],
        answers=tuple(dict.fromkeys(answered)),
        text=output or "" if is_text else readable(output),
        output=None if is_text else output,
    )


def _received(tx: Tx, run: str, message_id: str, before: int = 2**31 - 1) -> AuditRecord | None:
    """The search goes back through the chain, so begin it only for a message that it will find."""
    sql = "SELECT body FROM audit WHERE run = ? AND seq < ? AND event = ? AND body LIKE ? ORDER BY seq DESC LIMIT 1"
    return tx.one(AuditRecord, sql, run, before, Event.MESSAGE_RECEIVED, f'%"message_id": "{message_id}"%')
