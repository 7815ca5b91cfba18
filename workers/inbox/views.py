"""What the inbox shows, read from the store alone. These models hold only masked text, and are also the API's JSON."""

from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from bramka.core.base.data import Frozen, JsonObject
from bramka.core.base.errors import NotFound
from bramka.core.base.ids import depth
from bramka.core.base.risk import Risk
from bramka.core.base.runs import Run
from bramka.core.base.wire import Outcome, PendingApproval, Receipt
from bramka.core.gate.approval_record import ApprovalRecord, ApprovalState
from bramka.core.gate.call_record import CallRecord, CallState, Denial
from bramka.core.gate.people import Viewer
from bramka.store import (
    Tx,
    approvals,
    audit,
    calls,
    continuations,
    denials,
    erased,
    listing,
    marks,
    run_events,
    runs,
    searches,
    secrets,
    visible,
)
from bramka.store.run_events import Withdrawn
from bramka.store.sent_decisions import SentDecision
from bramka.workers import timeline
from bramka.workers.inbox import lists, paging
from bramka.workers.inbox.lists import ListedApproval
from bramka.workers.inbox.paging import Page, Place
from bramka.workers.inbox.standing import Standing

STEPS = 40
"""On one page of a timeline."""
_DECISIONS_SHOWN = 50
_RELATIVES_SHOWN = 50
_OVERDUE = timedelta(seconds=10)


class ShownCall(Frozen):
    call_id: str
    run: str
    workflow_id: str
    agent: str
    tenant: str | None
    tool: str
    risk: Risk | None
    summary: str
    arguments: JsonObject
    approval_id: str | None
    """`null` if nobody was asked, or if it is not yours to see."""
    waiting: bool
    """Whether its approval is open."""
    started_at: datetime | None
    outcome: Outcome | None
    """`null` until the call has ended."""
    result: str
    """Its start."""
    resolved_by: str | None
    running_until: datetime | None
    """Until when a call whose outcome is unknown may still be running."""
    contradicts: str | None
    """What a person had found, if the result came later and went against it."""


class ShownDecision(Frozen):
    """A decision that was judged, whether or not it counted."""

    seq: int
    approver: str
    verdict: str
    comment: str
    assurance: str | None
    sent_at: datetime
    receipt: Receipt


class Card(Frozen):
    approval: PendingApproval
    state: ApprovalState
    standing: Standing
    """What came of it: for one that was approved, the outcome of its call."""
    opened_at: datetime
    closed_at: datetime | None
    missing: int
    """How many more people must approve."""
    quorum: int
    decisions: list[ShownDecision]
    sent: list[SentDecision]
    """The decisions that no worker has judged yet, in the order in which they were sent."""
    call: ShownCall
    siblings: list[ShownCall]
    """The other calls that the agent proposed in the same step."""
    waits_for: ShownCall | None
    """An earlier call of its step that is undecided. This one cannot run before that is settled."""
    context: JsonObject
    closed_because: str
    """Why it was closed while its run went on."""
    withdrawn: Withdrawn | None
    superseded_by: str | None
    """The approval that took its place, because its call was amended or the call's facts changed."""
    amended_by: str | None
    """Who amended the model's call into this one."""
    erased: bool
    """Whether the run was erased, which empties the rationale and the result."""


class Counts(Frozen):
    waiting: int
    overdue: int
    """Past their deadline and still not closed, which means that no worker serves them."""
    unknown: int
    denials: int
    restored: bool
    """The store was put back to an earlier time, and no operator has acknowledged that."""


class Relative(NamedTuple):
    relation: str
    run: str | None = None
    """`None` if it is not the viewer's to see."""
    workflow_id: str = ""


class RunPage(NamedTuple):
    run: timeline.Timeline
    next: int | None
    waiting: list[ListedApproval]
    unknown: list[ShownCall]
    relatives: list[Relative]
    readable: set[str]
    """The approvals on the page that the viewer may open."""


def counts(tx: Tx, viewer: Viewer) -> Counts:
    open_ones = searches.count_waiting(tx, viewer, _OVERDUE)
    return Counts(
        waiting=open_ones.in_time,
        overdue=open_ones.overdue,
        unknown=visible.count_unknown(tx, viewer),
        denials=len(denials.standing(tx, viewer)),
        restored=marks.unacknowledged(tx) is not None,
    )


def unknowns(tx: Tx, viewer: Viewer, after: str) -> Page[ShownCall]:
    """Oldest first."""
    shown = [_shown(tx, viewer, record) for record in visible.unknown(tx, viewer, paging.SIZE + 1, paging.parse(after))]
    return paging.page(shown, lambda one: (one.started_at or datetime.now(UTC), one.call_id))


def standing_denials(tx: Tx, viewer: Viewer, after: str) -> Page[Denial]:
    """Oldest first."""

    def place(denial: Denial) -> Place:
        return denial.at, f"{denial.agent}~{denial.tool}~{denial.tenant}"

    start = paging.parse(after)
    found = sorted(denials.standing(tx, viewer), key=place)
    return paging.page([one for one in found if start is None or place(one) > start], place)


def call(tx: Tx, viewer: Viewer, call_id: str) -> ShownCall:
    return _shown(tx, viewer, visible.call(tx, viewer, call_id))


def run(tx: Tx, viewer: Viewer, name: str) -> timeline.Timeline:
    return timeline.of_run(tx, visible.run(tx, viewer, name), sees=partial(visible.takes_part, tx, viewer))


def run_page(tx: Tx, viewer: Viewer, name: str, after: int) -> RunPage:
    """Some steps of a run, and all that it needs a person for."""
    row = visible.run(tx, viewer, name)
    shown = timeline.of_run(tx, row, steps=slice(after, after + STEPS), sees=partial(visible.takes_part, tx, viewer))
    whole = timeline.flattened(shown.but(moments=shown.moments + shown.before_reset))
    asked = [moment.id for _, moment in whole if moment.kind is timeline.Kind.APPROVAL]
    return RunPage(
        run=shown.but(moments=sorted(shown.moments, key=lambda moment: (moment.step, moment.at))),
        next=after + STEPS if depth(row.head) > after + STEPS and not shown.erased else None,
        waiting=lists.listed(tx, viewer, approvals.pending_in(tx, row.run.id)),
        unknown=[_shown(tx, viewer, call) for call in visible.unknown_in(tx, viewer, row.run.id)],
        relatives=_relatives(tx, viewer, row.run),
        readable={one for one in asked if viewer.person is None or visible.sees_approval(tx, viewer, one)},
    )


def card(tx: Tx, viewer: Viewer, approval_id: str) -> tuple[Card, ApprovalRecord]:
    gate = visible.approval(tx, viewer, approval_id)
    own = calls.get(tx, gate.call_id)
    step = [(other.position, _shown(tx, viewer, other)) for other in calls.of_step(tx, gate.run, own.entry)]
    undecided = (other for position, other in step if position < own.position and other.waiting)
    latest = (approvals.of_call(tx, own) or gate).shown.approval_id
    (row,), (its_run,) = lists.listed(tx, viewer, [gate]), listing.masked(tx, [runs.require(tx, gate.run)])
    shown = Card(
        **{name: getattr(row, name) for name in ("approval", "standing", "missing", "quorum", "sent")},
        state=gate.state,
        opened_at=gate.opened_at,
        closed_at=gate.closed_at,
        decisions=_decisions(tx, gate),
        call=_shown(tx, viewer, own),
        siblings=[other for position, other in step if position != own.position],
        waits_for=next(undecided, None) if own.state is CallState.PROPOSED else None,
        context=its_run.context,
        closed_because=gate.closed_because,
        withdrawn=run_events.withdrawal(tx, gate),
        superseded_by=gate.superseded_by or (latest if latest != approval_id else None),
        amended_by=own.amends.by if own.amends else None,
        erased=erased.is_erased(tx, gate.run),
    )
    return shown, gate


def _relatives(tx: Tx, viewer: Viewer, run: Run) -> list[Relative]:
    def relative(relation: str, key: str) -> Relative:
        try:
            return Relative(relation, key, visible.run(tx, viewer, key).run.workflow_id)
        except NotFound:
            return Relative(relation)

    related = [("Delegated by", run.ancestors[-1].run if run.lineage else None), ("Continues", run.continues)]
    related += [("Continued in", key) for key in continuations.of_run(tx, run.id)]
    return [relative(relation, key) for relation, key in related[:_RELATIVES_SHOWN] if key]


def _decisions(tx: Tx, gate: ApprovalRecord) -> list[ShownDecision]:
    """All that counted, and the latest that were ignored."""
    return [
        ShownDecision(
            seq=record.seq,
            **{name: record.details.get(name, "") for name in ("approver", "verdict", "comment")},
            assurance=record.details.get("assurance"),
            sent_at=record.details["sent_at"],
            receipt=Receipt(status=record.details["receipt"], detail=record.details.get("reason", "")),
        )
        for record in audit.decisions_on(tx, gate.run, gate.shown.approval_id, _DECISIONS_SHOWN)
    ]


def _shown(tx: Tx, viewer: Viewer, record: CallRecord) -> ShownCall:
    gate = approvals.of_call(tx, record)
    return ShownCall(
        call_id=record.id,
        run=record.run,
        workflow_id=runs.require(tx, record.run).workflow_id,
        agent=record.agent,
        tenant=record.tenant,
        tool=record.tool,
        risk=record.risk,
        summary=record.summary,
        arguments=record.shown,
        approval_id=gate.shown.approval_id if gate and visible.in_audience(tx, viewer, [gate]) else None,
        waiting=bool(gate and gate.pending),
        started_at=record.started_at,
        outcome=None if record.state.open else record.state.outcome,
        result=record.preview,
        resolved_by=record.resolved_by,
        running_until=record.running_until(tx.now()) if record.state is CallState.UNKNOWN else None,
        contradicts=record.contradicts and secrets.masker(tx, record.run).text(record.contradicts),
    )
