"""The model activity: one model call, then what it proposed is validated, classified and recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from temporalio import activity

from bramka.activities import telemetry
from bramka.activities.boundary import Setback, execution, writer
from bramka.activities.runtime import Runtime, Scope
from bramka.activities.store import Tx, audit, calls, ledger, runs, secrets, transcripts
from bramka.activities.store.store import patiently
from bramka.activities.vetting import Vetting
from bramka.core import ids
from bramka.core.audit import Event
from bramka.core.calls import CallRecord
from bramka.core.data import clip_bytes, repair
from bramka.core.errors import ModelUnavailable
from bramka.core.masking import Masker
from bramka.core.messages import Message, Observations, Reply, Stop, UserMessage
from bramka.core.models import Request
from bramka.core.runs import Status
from bramka.core.steps import Ending, Proposal, Think
from bramka.core.transcript import Entry, Tally, Transcript
from bramka.core.wire import MAX_OUTPUT_BYTES

MAX_UNREADABLE = 3

_ENDINGS = {
    Stop.ANSWER: Status.COMPLETED,
    Stop.TRUNCATED: Status.TRUNCATED,
    Stop.CONTEXT_FULL: Status.TRUNCATED,
    Stop.REFUSAL: Status.REFUSAL,
    Stop.UNREADABLE: Status.UNREADABLE,
    Stop.OTHER: Status.MODEL_STOPPED,
}


@dataclass
class Step:
    """One entry in the making."""

    before: Transcript
    tally: Tally
    messages: list[Message]
    masker: Masker
    said: str = ""
    calls: Sequence[CallRecord] = ()
    status: Status | None = None
    detail: str = ""


async def think(runtime: Runtime, request: Think) -> Proposal:
    scope, store = await runtime.scope(request.run), runtime.store
    entry_id = ids.entry_id(request.head, writer())
    if activity.info().attempt > 1 and (done := await store.read(transcripts.proposal, request.run, entry_id)):
        return done
    step = await store.read(_catch_up, request, runtime.transcripts.get(request.run))
    limits = scope.run.limits.tightened(scope.live.agent.limits.stated())
    vetting = Vetting(scope, store.key, step.masker)
    if step.tally.turn_steps >= limits.steps:
        step.status = Status.STEP_LIMIT
    else:
        reply = await _ask_model(scope, step)
        _take(step, reply)
        vetted = await vetting.step(entry_id, step.tally.turn, reply.calls, reply.text)
        step.calls = vetted if reply.stop is Stop.CALLS else ()
    entry = Entry(
        id=entry_id, parent=request.head, at=datetime.now(UTC), messages=tuple(step.messages), tally=step.tally
    )
    by = execution()
    proposal, size = await patiently(lambda: store.write(_record, scope, step, entry, vetting, limits.approvals, by))
    runtime.transcripts[request.run] = step.before.then(entry, size) if size else step.before
    return proposal


def _catch_up(tx: Tx, request: Think, cached: Transcript | None) -> Step:
    """The transcript, with what has happened since its last entry."""
    before = transcripts.load(tx, request.run, request.head, cached)
    step = Step(before, before.tally, [], secrets.masker(tx, request.run))
    if finished := calls.of_entry(tx, request.run, request.head):
        step.messages.append(Observations(results=tuple(call.observation() for call in finished)))
        step.tally = step.tally.observed(finished)
    if request.message:
        step.messages.append(UserMessage(text=transcripts.message(tx, request.run, request.message) or ""))
        step.tally = step.tally.next_turn()
    return step


async def _ask_model(scope: Scope, step: Step) -> Reply:
    model = scope.live.model
    request = Request(
        instructions=scope.manifest.instructions,
        messages=(*step.before.messages, *step.messages),
        tools=scope.manifest.definitions,
        step=step.tally.steps,
        attempt=activity.info().attempt,
    )
    try:
        reply = await telemetry.reply(scope.run, model, request)
    except ModelUnavailable as error:
        raise Setback(error, model.patience) from None
    return _repaired(reply)


def _repaired(reply: Reply) -> Reply:
    try:
        reply.model_dump_json()
    except ValueError:  # Text that is not valid Unicode.
        return Reply.model_validate(repair(reply.model_dump(), -8))
    return reply


def _take(step: Step, reply: Reply) -> None:
    step.tally, step.said, step.detail = step.tally.replied(reply), reply.text, reply.detail
    unreadable = step.tally.unreadable + 1 if reply.stop is Stop.UNREADABLE else 0
    step.tally = step.tally.but(unreadable=unreadable)
    # A call that will never run must not stay in the transcript without a result.
    kept = reply if reply.stop is Stop.CALLS or not reply.calls else reply.but(calls=(), native=None)
    step.messages.append(kept)
    if 0 < unreadable <= MAX_UNREADABLE:
        correction = reply.detail or "That reply could not be read. Try again."
        step.messages.append(UserMessage(text=correction, from_runtime=True))
    else:
        step.status = _ENDINGS.get(Stop.ANSWER if reply.stop is Stop.CALLS and not reply.calls else reply.stop)


def _record(
    tx: Tx, scope: Scope, step: Step, entry: Entry, vetting: Vetting, approvals: int, by: str
) -> tuple[Proposal, int]:
    """Gives a size of 0 if another attempt at this activity wrote the entry first. Its reply is the one that counts."""
    run, masker = scope.run, vetting.masker
    tx.lock(run.id)
    if done := transcripts.proposal(tx, run.id, entry.id):
        return done, 0
    secrets.remember(tx, run.id, masker.secrets - step.masker.secrets)
    admitted = ledger.admit(tx, run, step.calls, step.before, approvals)
    proposal = vetting.proposal(entry.id, "" if step.status else step.said, admitted)
    if step.status:
        output = clip_bytes(masker.preview(step.said, MAX_OUTPUT_BYTES), MAX_OUTPUT_BYTES)
        proposal = proposal.but(ending=Ending(status=step.status, output=output))
        about = {"turn": step.tally.turn, "steps": step.tally.turn_steps, "detail": masker.preview(step.detail, 2_000)}
        audit.append(tx, run, Event.TURN_ENDED, status=step.status, **about)
    runs.advance(tx, run.id, entry.id, by)
    return proposal, transcripts.append(tx, run.id, entry, proposal)
