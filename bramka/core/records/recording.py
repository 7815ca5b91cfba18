"""A run as the store has it, whole: its steps, its calls, and what people made of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from typing import Annotated

from typing_extensions import TypedDict

from bramka.core.base.data import Frozen, readable, stored_as
from bramka.core.base.ids import depth
from bramka.core.base.messages import ProposedCall
from bramka.core.base.runs import Run
from bramka.core.conversation.manifest import Manifest
from bramka.core.conversation.transcript import Entry
from bramka.core.gate.admission import Action, Admission
from bramka.core.gate.approval_record import ApprovalRecord, ApprovalState
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.hidden import hidden_by
from bramka.core.privacy.masking import Masker


class Label(StrEnum):
    """What came of asking a person about a call."""

    APPROVED = "approved"
    DENIED = "denied"
    AMENDED = "amended"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"

    @property
    def overrules(self) -> bool:
        """Whether a person said that the call, as it was proposed, must not run."""
        return self in (Label.DENIED, Label.AMENDED)


_LABELS = {
    ApprovalState.APPROVED: Label.APPROVED,
    ApprovalState.DENIED: Label.DENIED,
    ApprovalState.EXPIRED: Label.EXPIRED,
}


class _Written(TypedDict):
    arguments: str


class _Said(TypedDict, total=False):
    calls: list[_Written]


class _Waiting(TypedDict, total=False):
    pending: dict[str, str]
    carried: tuple[str, ...]


class Outline(Frozen):
    """The parts of an `Entry` that bear on its calls. They are read in a fraction of the time that the whole takes."""

    parent: str
    at: datetime
    messages: tuple[_Said, ...] = ()
    counters: Annotated[_Waiting, stored_as("tally")]


@dataclass(kw_only=True, slots=True)
class RecordedCall:
    """A call that a model or a caller proposed."""

    record: CallRecord
    final: CallRecord
    """The amended call that took its place, or else the same record."""
    at: datetime
    """When it was admitted."""
    heard_at: datetime | None
    """When the model got its result, if it first knew it as pending."""
    written: str | None
    """Its arguments before validation. `None` if they were not kept."""
    admission: Admission | None
    """The first release kept none."""
    approvals: Sequence[ApprovalRecord]
    """Its own and those of its amendments, oldest first."""
    carried: Sequence[str]
    """The ids of the calls that were pending as its turn began."""

    @property
    def ids(self) -> set[str]:
        """Its own, and those of its amendments."""
        return {self.record.id, *(approval.call_id for approval in self.approvals)}

    @property
    def action(self) -> Action:
        if self.record.asked:
            return Action.ASK
        if self.admission:
            return self.admission.action
        return Action.REFUSE if self.record.state is CallState.REFUSED else Action.ALLOW

    @property
    def label(self) -> Label | None:
        if self.record.superseded_by:
            return Label.AMENDED
        return self.final_label

    @property
    def final_label(self) -> Label | None:
        if self.final.withdrawn:
            return Label.WITHDRAWN
        return _LABELS.get(self.approvals[-1].state) if self.approvals else None

    @property
    def turned_down(self) -> bool:
        """As `bramka.store.calls.turned_down` counts it."""
        cancelled = any(approval.state is ApprovalState.CANCELLED for approval in self.approvals)
        taken_back = cancelled and self.final.state is CallState.REFUSED
        return taken_back or self.final.lost_approval or self.final_label in (Label.DENIED, Label.EXPIRED)

    @property
    def settled_at(self) -> datetime | None:
        """When it started, or was found not to run. `None` while it waits."""
        if self.final.state is CallState.PROPOSED:
            return None
        return self.final.started_at or (self.approvals and self.approvals[-1].closed_at) or self.heard_at or self.at

    @property
    def took(self) -> timedelta:
        return timedelta(seconds=self.final.seconds)

    def proposed(self) -> ProposedCall:
        return ProposedCall(id=self.record.provider_id, name=self.record.tool, arguments=self.written or "")


@dataclass(kw_only=True)
class Recording:
    """Nothing in it is masked."""

    run: Run
    head: str
    erased: bool
    manifest: Manifest
    entries: Mapping[str, Entry]
    """By id, on every branch."""
    outlines: Mapping[str, Outline]
    """Of the same entries."""
    endings: Mapping[str, str]
    """The status of each entry that ended a turn."""
    records: Mapping[str, CallRecord]
    """Its calls by id, with their results."""
    admissions: Mapping[str, Admission]
    approvals: Mapping[str, Sequence[ApprovalRecord]]
    """By their call's id, oldest first."""
    secrets: frozenset[str]
    placeholders: Mapping[str, str]
    """Like `secrets`, they are those of its whole tree."""
    tree: Sequence["Recording"] = field(default=(), repr=False, compare=False)
    """All the runs of its tree, oldest first, if it has one and they were read with it."""

    @cached_property
    def masker(self) -> Masker:
        inherited = self.run.lineage.checks if self.run.lineage else ()
        return Masker(self.secrets, hidden_by([*self.manifest.required_checks, *inherited]))

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """On every branch, in the order in which they were proposed."""
        found = [self._call(record) for record in self.records.values() if not record.amends]
        return sorted(found, key=lambda call: (depth(call.record.entry), call.record.entry, call.record.position))

    @cached_property
    def _late(self) -> dict[str, datetime]:
        return {
            call_id: entry.at
            for entry in self.outlines.values()
            if (parent := self.outlines.get(entry.parent))
            for call_id in parent.counters.get("pending", ())
            if call_id not in entry.counters.get("pending", ())
        }

    def branch(self, head: str) -> list[Entry]:
        """The entries up to `head`, oldest first."""
        entries = []
        while entry := self.entries.get(head):
            entries.append(entry)
            head = entry.parent
        return entries[::-1]

    def _call(self, record: CallRecord) -> RecordedCall:
        final, approvals = record, list(self.approvals.get(record.id, ()))
        while final.superseded_by and final.superseded_by in self.records:
            final = self.records[final.superseded_by]
            approvals += self.approvals.get(final.id, ())
        entry = self.outlines.get(record.entry)
        at = entry.at if entry else approvals[0].opened_at if approvals else record.started_at or self.run.started_at
        return RecordedCall(
            record=record,
            final=final,
            at=at,
            written=_written(entry, record) if entry else None,
            admission=self.admissions.get(record.id),
            approvals=approvals,
            carried=entry.counters.get("carried", ()) if entry else (),
            heard_at=self._late.get(final.id),
        )


def _written(entry: Outline, record: CallRecord) -> str | None:
    """A `GatedCall` has no reply, and keeps its arguments only if they were valid."""
    for message in reversed(entry.messages):
        if record.position < len(calls := message.get("calls", ())):
            return calls[record.position]["arguments"]
    return readable(record.arguments) if record.digest else None
