"""Telling people that the gate needs them."""

import ipaddress
from datetime import datetime, timedelta
from typing import Self

from bramka.core.base.data import Frozen, clip, readable, visible
from bramka.core.base.wire import PendingApproval
from bramka.core.records.audit import AuditRecord, Event
from bramka.core.records.card import Card, Line

INBOX_PORT = 8300

GIVE_UP_AFTER = timedelta(days=3)
_LONGEST_PAUSE_SECONDS = 300
_TITLE = 150
_FACT = 400
_LABEL = 80
_MOST_MESSAGES = 3
_MOST_LINES = 12
"""Of a card's urgent lines, and as many of its others."""

_HEADINGS: dict[str, str] = {
    Event.APPROVAL_OPENED: "Approval needed",
    Event.APPROVAL_REMINDED: "Still waiting",
    Event.APPROVAL_ESCALATED: "Escalated",
    Event.APPROVAL_REOPENED: "Approval needed again",
    Event.CALL_UNKNOWN: "Outcome unknown",
    Event.CALL_CONTRADICTED: "A late result contradicts a finding",
}


class Notice(Frozen):
    """One audit record, put for people: what a channel is given to send.

    Its text is masked, and the title and each fact are one line. It comes from models and tools, so escape it.

    Attributes:
        id: The same in every attempt, so that a receiver can drop repeats.
        title: What happened and to which call, such as "Approval needed: Refund A1".
        facts: The details by label, such as "Agent" and "Deadline", with what the tool's `facts` rule found and
            where each value came from. Alerts come first. `text` has them one a line.
        link: A page of the inbox. It holds no secret, and opening it decides nothing.
        record: The audit record that it tells of.
    """

    id: str
    title: str
    facts: dict[str, str]
    link: str
    record: AuditRecord

    @classmethod
    def of(cls, record: AuditRecord, inbox_url: str, approval: PendingApproval | None = None) -> Self:
        """The notice of a record. `approval` is the one that it tells of, if that still waited then."""
        said = record.details
        card = Card.model_validate(dict(approval) if approval else said)
        # Only the latest messages, since they are the likeliest to take a request back.
        lines = card.but(messages=card.messages[-_MOST_MESSAGES:]).lines()
        question = said.get("is_question") and (said.get("arguments") or {}).get("question")
        heading = _HEADINGS.get(record.event) or str(said.get("decision", record.event)).capitalize()
        if said.get("is_question"):
            heading = heading.replace("Approval needed", "Answer needed")
        waiting = "expires_at" in said and "decision" not in said
        facts = {
            "Warning": " ".join(said.get("warnings", ())),
            **_labelled([line for line in lines if line.urgent], "More alerts and doubts"),
            "Tenant": said.get("tenant"),
            "Agent": record.agent,
            "On behalf of": " → ".join(said.get("on_behalf_of", ())),
            "Tool": f"{said.get('tool')} ({said.get('risk')})",
            "Question": question,
            "Arguments": not question and said.get("arguments") and readable(said["arguments"]),
            **_labelled([line for line in lines if not line.urgent], "More facts"),
            "Triggered by": said.get("triggered_by"),
            "Run": record.workflow_id,
            "Deadline": waiting and f"{datetime.fromisoformat(said['expires_at']):%Y-%m-%d %H:%M:%S} UTC",
            "Escalated to": ", ".join(said.get("escalated_to", ())),
            "Decided by": said.get("approver"),
            "Answer" if said.get("decision") == "answered" else "Comment": said.get("comment"),
            "Why": said.get("detail"),
            "Finding": said.get("contradicts"),
            "Result": said.get("result"),
        }
        page = f"unknowns/{said['call_id']}" if record.event.startswith("call.") else f"approvals/{said['approval_id']}"
        return cls(
            id=f"msg_{record.hash[:32]}",
            title=_line(f"{heading}: {question or said.get('summary') or said.get('tool')}", _TITLE),
            facts={name: _line(text, _FACT) for name, text in facts.items() if text},
            link=f"{inbox_url.rstrip('/')}/{page}",
            record=record,
        )

    @property
    def text(self) -> str:
        """The facts, one a line."""
        return "\n".join(f"{name}: {fact}" for name, fact in self.facts.items())


def pause_after(failures: int) -> timedelta:
    return timedelta(seconds=min(2 ** min(failures - 1, 16), _LONGEST_PAUSE_SECONDS))


def is_loopback(host: str | None) -> bool:
    """Whether traffic to `host` stays on this machine, and so may go without TLS."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _labelled(lines: list[Line], more: str) -> dict[str, str]:
    """Each label starts with a word of ours, so that a fact cannot pass for the deadline or the tool."""
    labelled: dict[str, str] = {}
    for line in lines[:_MOST_LINES]:
        subject = f" {readable(_line(line.subject, _LABEL))}" if line.subject else ""
        labelled.setdefault(f"{line.kind.capitalize()}{subject}", line.text)
    left_out = len(lines) - len(labelled)
    return labelled | ({more: f"{left_out:,}, in the inbox"} if left_out else {})


def _line(text: str, length: int) -> str:
    return clip(visible(clip(text, length), keep=""), length)
