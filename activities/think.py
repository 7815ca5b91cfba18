"""The model activity: one model call, then what it proposed is validated, classified and recorded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from temporalio import activity

from bramka.activities import offering
from bramka.activities.boundary import Retryable, execution, writer
from bramka.activities.capacity import Work
from bramka.activities.runtime import ActiveRun, Runtime
from bramka.activities.thinking import answering, compacting, inputs, model_calls, stopping
from bramka.activities.thinking.recording import record
from bramka.activities.thinking.step import Step
from bramka.activities.validation import CallValidator
from bramka.core.base import ids
from bramka.core.base.data import repair_text
from bramka.core.base.errors import ContextOverflow, ModelUnavailable, NotFound, SetupError
from bramka.core.base.messages import ProposedCall, Reply
from bramka.core.base.runs import Status
from bramka.core.base.steps import Proposal, Think
from bramka.core.conversation import sources
from bramka.core.conversation.manifest import difference, freeze
from bramka.core.conversation.transcript import Transcript
from bramka.core.privacy.logs import log_error
from bramka.core.records.audit import Event
from bramka.models.rate_limited import taking_turns
from bramka.store import Store, Tx, approvals, calls, guarded, runs, secrets, transcripts
from bramka.store.store import retry_outages


async def think(runtime: Runtime, request: Think) -> Proposal:
    active = await runtime.active_run(request.run)
    tenant = active.run.tenant
    with runtime.capacity.taken(Work.MODEL, tenant), taking_turns(runtime.turn and partial(runtime.turn, tenant)):
        proposal = await _think(runtime, active, request)
    return runtime.quick_reads.marked(active.run.agent, proposal) if runtime.is_upgraded else proposal


async def _think(runtime: Runtime, active: ActiveRun, request: Think) -> Proposal:
    store = runtime.store
    if request.chat and not active.run.chat:
        active = replace(active, run=active.run.but(chat=True))
    entry_id = ids.entry_id(request.head, writer())
    if activity.info().attempt > 1 and (done := await store.read(transcripts.proposal, request.run, entry_id)):
        return done
    cached = runtime.transcripts.get(request.run)
    step, message = await store.read(_open, active, store, request, entry_id, cached)
    if any(call.state.open for call in step.finished):  # A restore may have lost that it ran.
        await runtime.check_store()
        step, message = await store.read(_open, active, store, request, entry_id, cached)
    await runtime.give_way(active.live, step.counters.version or active.run.version)
    if step.counters.updated:
        step.active = replace(step.active, manifest=await runtime.manifest(step.counters.updated))
    if request.news and not (step.finished or step.late):
        return Proposal(entry=request.head, no_news=True)
    if request.news:
        step.counters = step.counters.resumed()
    await secrets.prepare(stored := step.masker)

    proposed = await _take_step(step, message)

    async def placeholders_of(placeholders: Sequence[str]) -> dict[str, str]:
        return step.placeholders | await store.read(guarded.values, request.run, placeholders)

    passages = partial(_passages, runtime, step, [])
    validator = CallValidator(step.active, step.masker, placeholders_of, passages, step.untrusted)
    validated = await validator.step(entry_id, step.counters.turn, proposed, step.rationale, step.counters.updated)
    if step.status:
        step.answered = step.counters.answered
        step.count(heard=tuple(one for one in step.counters.heard if one not in step.answered))
    entry, by = step.entry(), execution()
    runtime.transcripts.pop(request.run, None)  # If the store has lost it, a retry must fail before it asks the model.
    proposal, size = await retry_outages(lambda: store.write(record, step, entry, validated, validator, stored, by))
    runtime.transcripts[request.run] = step.before.then(entry, size) if size else step.before
    return proposal


async def _take_step(step: Step, message: str | None) -> Sequence[ProposedCall]:
    """Gives the calls that the model proposes. With none, and no ending, the workflow simply comes back."""
    stopping.check_deploy(step)
    if not step.status:
        await inputs.add_results(step)
        if message is not None:
            await inputs.add_message(step, message)
    if not step.status and message is not None:
        await _offer(step)
        await compacting.slide_window(step)
    if not step.status:
        await stopping.check_progress(step)
    if step.status:
        return ()
    try:
        if not compacting.is_due(step):
            return await _ask_model(step)
        await compacting.compact(step)
    except ModelUnavailable as error:
        # If a classifier has been paid, the step is recorded as it stands, so that no retry pays it again.
        if step.counters.usage == step.before.counters.usage:
            raise Retryable(error, step.active.live.model.patience) from None
    return ()


async def _offer(step: Step) -> None:
    """Fix what the model is offered in the turn that starts."""
    before = step.active.offered
    if step.active.run.chat and (step.counters.version or step.active.run.version) != step.active.live.version:
        await _take_up_deploy(step)
    manifest, problems = await offering.for_turn(step.active, step.masker)
    step.events += [(Event.TOOL_WITHHELD, {"tool": tool, "reason": why}) for tool, why in problems.items()]
    step.active = replace(step.active, turn_manifest=manifest)
    step.count(
        manifest=manifest.id if manifest else "", size=step.counters.size + step.active.offered.tokens - before.tokens
    )
    if step.active.offered.id != before.id and any(isinstance(m, Reply) for m in step.seen):
        # A model's signed thinking is bound to the instructions and tools that it had.
        step.restart([m.but(native=None) if isinstance(m, Reply) else m for m in step.seen])


async def _take_up_deploy(step: Step) -> None:
    old, live = step.active.manifest, step.active.live
    try:
        listing = await live.list_tools(chat=True)
    except SetupError as error:
        log_error(step.masker, "A chat keeps its tools until its next turn", error)
        return
    new = freeze(live.agent, repair_text(listing.instructions), listing.tools, earlier=old)
    step.count(version=live.version)
    if new.id != old.id:
        step.active = replace(step.active, manifest=new)
        step.count(updated=new.id)
        step.events.append(
            (Event.AGENT_UPDATED, {"turn": step.counters.turn, "manifest": new.id, **difference(old, new)})
        )


async def _passages(runtime: Runtime, step: Step, found: list[sources.Passage]) -> list[sources.Passage]:
    """Of the whole run, whatever has been dropped from the model's context. `found` keeps them for the next call."""
    run = step.active.run
    if not found and step.counters.in_tree:
        found += await runtime.passages.of_tree(step.store, run, step.before.head, sources.in_messages(step.messages))
    elif not found and step.counters.base:
        found += await runtime.passages.up_to(step.store, run, step.before.head)
        found += sources.in_messages(step.messages)
    elif not found:
        found += sources.passages(run.context, step.seen)
    return found


async def _ask_model(step: Step) -> Sequence[ProposedCall]:
    model, manifest = step.active.live.model, step.active.offered
    try:
        reply = await model_calls.ask(step, model, manifest.instructions, step.seen, manifest.definitions)
    except ContextOverflow as error:
        compacting.overflowed(step, Status.CONTEXT_FULL, str(error))
        return ()
    return await answering.take(step, reply)


def _open(
    tx: Tx, active: ActiveRun, store: Store, request: Think, entry_id: str, cached: Transcript | None
) -> tuple[Step, str | None]:
    """A step after the transcript's last entry, and the user's message if it starts a turn."""
    runs.check_writable(tx, request.run)
    before = transcripts.load(tx, request.run, request.head, cached)
    if turn_manifest := before.counters.manifest:
        active = replace(active, turn_manifest=runs.turn_manifest(tx, request.run, turn_manifest))
    step = Step(
        active=active,
        store=store,
        id=entry_id,
        before=before,
        limits=active.run.limits.tightened(active.live.agent.limits.stated()),
        masker=secrets.masker(tx, request.run),
        counters=before.counters if before.head else before.counters.but(size=active.manifest.tokens),
        retained=before.retained,
        seen=list(before.messages),
        finished=calls.of_entry(tx, request.run, request.head),
        message=request.message,
    )
    _note_pending(tx, step)
    message = transcripts.message(tx, request.run, request.message) if request.message else None
    if request.message and message is None:
        raise NotFound(f"A message of run {request.run} is not in this store. A restore may have lost it.")
    return step, message


def _note_pending(tx: Tx, step: Step) -> None:
    """Find which of the calls that the model knows as pending have ended, and what the step's open calls wait for."""
    causes, late, told = {}, [], {}
    for call_id, cause in step.counters.pending.items():
        call = calls.latest_version(tx, call_id)
        if call.state.open:
            causes[call_id] = cause
        else:
            late.append(calls.with_result(tx, call.run, call.id) or call)
            told[call.id] = approvals.first_id(tx, call_id)
    gates = (approvals.of_call(tx, call) for call in step.finished if call.state.open)
    step.late, step.approvals = late, told | {gate.call_id: gate.shown.approval_id for gate in gates if gate}
    if late:
        step.count(pending=causes)
