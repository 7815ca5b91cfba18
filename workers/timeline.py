"""A run as a person reads it: observation, plan, tool, approval, result and answer. All of its text is masked."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from pydantic import Field

from bramka.core.base.data import Frozen, JsonObject, readable
from bramka.core.base.ids import depth
from bramka.core.base.messages import Reply, Usage, UserMessage
from bramka.core.base.risk import Risk
from bramka.core.base.runs import RunRow
from bramka.core.base.wire import Verdict
from bramka.core.conversation.transcript import Entry
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord
from bramka.core.privacy.masking import Masker
from bramka.store import Tx, accounts, approvals, calls, erased, run_events, runs, secrets, transcripts, trees

MAX_TEXT = 4_000
"""Characters of an observation, a plan or a result. Arguments and answers are not cut."""
_CLOCKS_DIFFER = timedelta(hours=1)


class Kind(StrEnum):
    OBSERVATION = "observation"
    """The user's message."""
    NOTE = "note"
    """What Bramka told the model."""
    PLAN = "plan"
    """The agent's own claim. Nothing has checked it."""
    TOOL = "tool"
    APPROVAL = "approval"
    RESULT = "result"
    ANSWER = "answer"


class ShownVote(Frozen):
    approver: str
    verdict: Verdict
    comment: str
    signed: bool
    at: datetime


class Moment(Frozen):
    kind: Kind
    id: str
    """The call's id, the approval's id, or else a place in the transcript."""
    step: int
    at: datetime
    text: str = ""
    state: str = ""
    """An approval's state, a result's outcome, or the status that an answer ended its turn with."""
    tool: str = ""
    risk: Risk | None = None
    is_question: bool = False
    """Whether the call only asks a person something."""
    delegates: bool = False
    """Whether the call hands a task to a sub-agent."""
    arguments: JsonObject | None = None
    remark: str = ""
    """Of a call: that an allowance let it run, or that an approver amended it. Of an approval: why it was closed."""
    votes: list[ShownVote] = Field(default_factory=list)
    sub_run: "Timeline | None" = None
    """Of a call to a sub-agent: the run that it started, if that is yours to see."""


class Timeline(Frozen):
    workflow_id: str
    agent: str
    tenant: str | None
    status: str
    triggered_by: str
    started_at: datetime
    ended_at: datetime | None
    on_behalf_of: list[str]
    """The agents that delegated to this one, the first run's first."""
    steps: int
    usage: Usage
    """Like `steps`, it includes its sub-agents'."""
    head: str
    moments: list[Moment]
    """Empty once the run is erased."""
    before_reset: list[Moment]
    """The effects of steps that a reset undid. They happened all the same."""
    run: str
    """Its key in the store."""
    context: JsonObject
    unread: list[Moment]
    """The messages that no step has taken up, as when the model failed on them."""
    error: str
    erased: bool


def read(tx: Tx, name: str, since: str = "") -> Timeline:
    """The run with this workflow id or key. With `since`, an earlier timeline's `head`, it starts at that step."""
    return of_run(tx, runs.latest(tx, name), since)


def of_run(
    tx: Tx, row: RunRow, since: str = "", steps: slice = slice(None), sees: Callable[[str], bool] = lambda _: True
) -> Timeline:
    """The timeline of a run that the caller has found, and may see. Its moments are those of `steps`.

    `sees` says, by its key, whether they may see the run of a sub-agent too.
    """

    def with_sub_run(moment: Moment) -> Moment:
        child = trees.child_of(tx, moment.id) if moment.kind is Kind.TOOL and moment.delegates else None
        return moment.but(sub_run=of_run(tx, runs.latest(tx, child), sees=sees)) if child and sees(child) else moment

    run, masker = row.run, secrets.masker(tx, row.run.id)
    if since:
        entries, undone = _entries(tx, row, since), []
    else:
        branch = run_events.branch(tx, row)
        entries = [entry for one in branch[steps] if (entry := transcripts.entry(tx, run.id, one))]
        undone = _undone(tx, run.id, branch)
    first = min((entry.at for entry in [*entries, *undone]), default=run.started_at)
    ended = run_events.call_endings(tx, run.id, first - _CLOCKS_DIFFER)
    last = transcripts.entry(tx, run.id, row.head)
    arrived = run_events.arrivals(tx, run)
    below = accounts.spent_below(tx, run.id)
    moments = [
        with_sub_run(moment)
        for entry in entries
        for moment in _dated(_step(tx, run.id, entry, masker, ended), arrived[depth(entry.id)])
    ]
    return Timeline(
        workflow_id=run.workflow_id,
        agent=run.agent,
        tenant=run.tenant,
        status=row.status,
        triggered_by=masker.text(run.triggered_by),
        started_at=run.started_at,
        ended_at=row.ended_at,
        on_behalf_of=run.on_behalf_of,
        steps=below.steps + (last.counters.steps if last else 0),
        usage=below.usage + (last.counters.usage if last else Usage()),
        head=row.head,
        moments=moments,
        before_reset=[
            with_sub_run(moment)
            for entry in undone
            for call in calls.of_entry(tx, run.id, entry.id)
            if (call.changes_state and call.started_at) or (call.delegates and trees.child_of(tx, call.id))
            for moment in _call(tx, call, entry, masker, ended)
        ],
        run=run.id,
        context=masker.json(run.context),
        # No guardrail has seen them yet, so they are masked as an error would be.
        unread=[
            Moment(kind=Kind.OBSERVATION, id=one, step=0, at=at, text=masker.for_logs.preview(text, MAX_TEXT))
            for one, at in run_events.unread(tx, row)
            if (text := transcripts.message(tx, run.id, one))
        ],
        error=run_events.error(tx, run.id) if row.ended_at else "",
        erased=erased.is_erased(tx, run.id),
    )


def flattened(shown: Timeline) -> Iterator[tuple[Timeline, Moment]]:
    """Each moment with the run that it is of. A sub-agent's come after the call that started it."""
    for moment in shown.moments:
        yield shown, moment
        yield from flattened(moment.sub_run) if moment.sub_run else ()


def _dated(moments: Iterable[Moment], arrived: list[datetime]) -> Iterator[Moment]:
    """A step is dated by the model's reply, and the messages that it read came before that."""
    times = iter(arrived)
    for moment in moments:
        yield moment.but(at=min(next(times, moment.at), moment.at)) if moment.kind is Kind.OBSERVATION else moment


def _undone(tx: Tx, run: str, branch: Sequence[str]) -> list[Entry]:
    kept = set(branch)
    acted = [*run_events.entries_with_effects(tx, run), *trees.delegating_entries(tx, run)]
    undone = dict.fromkeys(entry for entry in acted if entry not in kept)
    return [entry for entry_id in undone if (entry := transcripts.entry(tx, run, entry_id))]


def _entries(tx: Tx, row: RunRow, since: str) -> list[Entry]:
    newest_first, head = [], row.head
    while head and (entry := transcripts.entry(tx, row.run.id, head)):
        newest_first.append(entry)
        head = "" if entry.id == since else entry.parent
    return newest_first[::-1]


def _step(tx: Tx, run: str, entry: Entry, masker: Masker, ended: Mapping[str, datetime]) -> Iterator[Moment]:
    proposal = transcripts.proposal(tx, run, entry.id)
    ending = proposal.ending if proposal else None

    def said(kind: Kind, place: int, text: str, state: str = "") -> Moment:
        return Moment(
            kind=kind, id=f"{entry.id}.{place}", step=entry.counters.steps, at=entry.at, text=text, state=state
        )

    for place, message in enumerate(entry.messages):
        if isinstance(message, UserMessage):
            kind = Kind.NOTE if message.from_runtime else Kind.OBSERVATION
            yield said(kind, place, masker.preview(message.text, MAX_TEXT))
        elif isinstance(message, Reply) and message.text.strip() and (message.calls or not ending):
            yield said(Kind.PLAN, place, masker.preview(message.text.strip(), MAX_TEXT))
    for call in calls.of_entry(tx, run, entry.id):
        yield from _call(tx, call, entry, masker, ended)
    if ending:
        output = masker.json(ending.output)
        text = output if isinstance(output, str) else readable(output)
        yield said(Kind.ANSWER, len(entry.messages), text, ending.status)


def _call(tx: Tx, call: CallRecord, entry: Entry, masker: Masker, ended: Mapping[str, datetime]) -> Iterator[Moment]:
    proposed = Moment(
        kind=Kind.TOOL, id=call.id, step=entry.counters.steps, at=entry.at, tool=call.tool, risk=call.risk
    ).but(is_question=call.is_question, delegates=call.delegates)
    yield proposed.but(arguments=masker.json(call.shown), text=masker.text(call.summary), remark=_remark(call))
    if gate := approvals.of_call(tx, call):
        at, text = gate.closed_at or gate.opened_at, masker.text(_votes(gate))
        votes = [
            ShownVote(
                approver=v.approver, verdict=v.verdict, comment=masker.text(v.comment), signed=bool(v.key), at=v.at
            )
            for v in gate.votes
        ]
        asked = proposed.but(kind=Kind.APPROVAL, id=gate.shown.approval_id, state=gate.in_a_word)
        yield asked.but(at=at, text=text, votes=votes, remark=masker.text(gate.closed_because))
    if not call.state.open:
        text = masker.preview(call.result.text if call.result else "", MAX_TEXT)
        at = ended.get(call.id) or call.started_at or entry.at
        yield proposed.but(kind=Kind.RESULT, at=at, state=call.state.outcome.value, text=text)


def _remark(call: CallRecord) -> str:
    if call.amends:
        was = ", ".join(f"{name} {readable(value)}" for name, value in call.amends.was.items())
        return f"{call.amends.by} amended it." + (f" The agent had proposed {was}." if was else "")
    return f"Allowed without asking: {call.allowed.in_words()}" if call.allowed and not call.asked else ""


def _votes(gate: ApprovalRecord) -> str:
    return "; ".join(
        f"{vote.verdict} from {vote.approver} ({vote.assurance})" + (f": {vote.comment}" if vote.comment else "")
        for vote in gate.votes
    )
