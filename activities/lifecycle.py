"""The activities at a run's two ends."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from temporalio import activity

from bramka.activities import inheriting, offering, restoring, telemetry
from bramka.activities.boundary import NotYet, execution
from bramka.activities.reviving import revive_if_reset
from bramka.activities.runtime import ActiveRun, Runtime
from bramka.activities.search_attributes import searchable
from bramka.activities.validation import CallValidator
from bramka.core.base import ids
from bramka.core.base.data import JsonObject, readable, repair, repair_text
from bramka.core.base.errors import InvalidInput
from bramka.core.base.limits import Limits
from bramka.core.base.messages import ProposedCall, UserMessage
from bramka.core.base.runs import WITHOUT_RESULT, Run
from bramka.core.base.steps import Abandon, Begin, Begun, Finish, Finished, InRun, Joined, Nothing, Proposal, Propose
from bramka.core.base.wire import TENANT_ATTRIBUTE
from bramka.core.conversation import sources
from bramka.core.conversation.manifest import Manifest, freeze
from bramka.core.conversation.transcript import Counters, Entry, Transcript
from bramka.core.gate.admission import Candidate
from bramka.core.records.audit import Event
from bramka.store import (
    Tx,
    audit,
    calls,
    continuations,
    deployment,
    ledger,
    results,
    run_keys,
    runs,
    secrets,
    stored_arguments,
    transcripts,
    trees,
)
from bramka.store.run_keys import Holder


class _Start(NamedTuple):
    manifest: Manifest
    withheld: Mapping[str, str]
    task: str | None
    continue_from: str | None


async def begin(runtime: Runtime, request: Begin) -> Begun:
    """Freeze the agent. From here on the workflow reads only activity results, so no deploy can break its replay."""
    if parent := await inheriting.parent_of(runtime, request):
        request = parent.request(request)
    live, info = runtime.agent(request.agent), activity.info()
    if live.agent.require_tenant and request.tenant is None:
        raise InvalidInput(f"Agent {request.agent!r} requires a tenant, and this run was started without one.")
    typed = live.agent.typed_context(request.context, inherited=bool(parent))
    context = repair(typed.model_dump(mode="json", by_alias=True, round_trip=True)) if typed else request.context
    agent, listing = live.agent, await live.list_tools(request.chat)
    manifest = freeze(agent, repair_text(listing.instructions), listing.tools)
    limits = agent.limits.tightened(Limits.model_validate(request.limits))
    agent.check_limits(limits)
    key = None
    if request.key:
        key = run_keys.hashed(runtime.store.key, agent.name, request.tenant, request.key, request.input_digest)
    run = Run(
        id=request.run,
        namespace=info.namespace,
        workflow_id=info.workflow_id or "",
        first_execution=request.first_execution,
        workflow_type=info.workflow_type or "",
        agent=agent.name,
        manifest=manifest.id,
        triggered_by=request.triggered_by,
        context=context,
        limits=limits,
        previews=agent.previews,
        channels=tuple(dict.fromkeys(channel.id for channel in agent.notify)),
        started_at=runtime.store.now(),
        tenant=request.tenant,
        starter=request.starter,
        key=key,
        trace=telemetry.run_context(parent.run if parent else None),
        version=live.version,
        chat=request.chat,
        stream=agent.stream,
    )
    run = parent.child(run, runtime.store.key) if parent else run
    if request.task is None:
        await _revive_call(runtime, run)
    task = request.task if request.task and request.task.strip() else None
    start = _Start(manifest, listing.withheld, task, request.continue_from)
    work = partial(_begin, run=run, start=start, namespace_id=runtime.namespace.id, by=execution())
    # A restore may have lost the run that holds this key.
    begun = await (restoring.write(runtime.witness, work) if key else runtime.store.write(work))
    if isinstance(begun, Holder):
        if request.stored_arguments:
            await runtime.store.write(stored_arguments.discard, request.stored_arguments)
        conflict = f"the key was used with other input, by run {begun.run.workflow_id}"
        return Begun(idle=limits.idle, joins=begun.run.id, conflict=None if begun.same_input else conflict)
    run = begun
    runtime.remember(run)
    return Begun(
        head=continuations.first_entry(run),
        message=task and transcripts.TASK,
        idle=run.limits.idle,
        searchable=await searchable(activity.client()),
        tenant_searchable=bool(run.tenant) and await searchable(activity.client(), (TENANT_ATTRIBUTE,)),
    )


async def propose(runtime: Runtime, request: Propose) -> Proposal:
    """A `GatedCall`'s one step. Its entry has the same id after a reset, so it is the same call."""
    active, entry_id = await runtime.active_run(request.run), ids.entry_id("", request.run)
    masker = await runtime.store.read(secrets.masker, request.run)
    active = replace(active, turn_manifest=(await offering.for_turn(active, masker, instruct=False)).manifest)
    await _revive_call(runtime, active.run)
    arguments = request.arguments
    if request.stored_arguments:
        arguments = arguments | await runtime.store.write(stored_arguments.claim, active.run, request.stored_arguments)

    async def passages() -> list[sources.Passage]:
        return sources.passages(active.run.context, [UserMessage(text=readable(arguments))])

    validator = CallValidator(active, masker, passages=passages)
    proposed = ProposedCall(id="", name=request.tool, arguments=readable(arguments))
    validated = await validator.step(entry_id, 1, [proposed], request.rationale)
    return await runtime.store.write(_propose, active, entry_id, validator, validated, execution())


async def join(runtime: Runtime, request: InRun) -> Joined:
    """The result of the run that had a key first, once it has one."""
    row = await runtime.store.read(runs.latest, request.run)
    if row.ended_at is None:
        raise NotYet(f"Waiting for run {row.run.workflow_id}, which had this key first.")
    run = _with_live_previews(runtime, row.run)
    result = await restoring.read(runtime.witness, lambda tx: results.of_run(tx, run, row.status, row.head))
    error = f"Run {row.run.workflow_id}, which had this key first, ended as {row.status}."
    return Joined(result=result.model_dump(mode="json"), error=error if row.status in WITHOUT_RESULT else "")


async def abandon(runtime: Runtime, request: Abandon) -> Nothing:
    run = await runtime.run(request.run)
    await restoring.write(runtime.witness, lambda tx: ledger.abandon(tx, run, request.calls, request.reason))
    return Nothing()


async def finish(runtime: Runtime, request: Finish) -> Finished:
    run = await runtime.run(request.run)
    work = partial(_finish, run=_with_live_previews(runtime, run), request=request, by=execution())
    unfinished = await runtime.store.read(calls.unfinished, run.id)
    if request.has_effects or unfinished:
        ended, result = await restoring.write(runtime.witness, work)
    else:
        ended, result = await runtime.store.write(work)
    runtime.transcripts.pop(run.id, None)
    if ended:
        telemetry.run_ended(run, request.status)
    return Finished(result=result)


async def _revive_call(runtime: Runtime, run: Run) -> None:
    """A `GatedCall` that is reset to its start comes back to the same call, which its ending may have fenced."""
    if step := await runtime.store.read(calls.of_step, run.id, ids.entry_id("", run.id)):
        await revive_if_reset(runtime, run, [call.id for call in step])


def _with_live_previews(runtime: Runtime, run: Run) -> Run:
    """A result goes into history, so a deploy that has turned previews off holds for it too."""
    live = runtime.agents.get(run.agent)
    return run.but(previews=False) if live and not live.agent.previews else run


def _begin(tx: Tx, run: Run, start: _Start, namespace_id: str, by: str) -> Run | Holder:
    deployment.require_namespace(tx, run.namespace, namespace_id)
    if first := run_keys.take(tx, run):
        run_keys.join(tx, run, first)
        return first
    if start.continue_from and not runs.get(tx, run.id):
        run = run.but(continues=continuations.source(tx, run, start.continue_from))
    trees.lock(tx, run)
    if run.lineage and not runs.get(tx, run.id):
        inheriting.attach(tx, run)
    if not runs.begin(tx, run, start.manifest, by):
        return runs.require(tx, run.id)
    for tool, reason in start.withheld.items():
        audit.append(tx, run, Event.TOOL_WITHHELD, tool=tool, reason=reason)
    if run.continues:
        continuations.copy(tx, run, run.continues, start.manifest.tokens)
        runs.advance(tx, run.id, continuations.first_entry(run), by)
    if start.task:
        transcripts.save_message(tx, run.id, transcripts.TASK, start.task)
    return run


def _propose(
    tx: Tx, active: ActiveRun, entry_id: str, validator: CallValidator, validated: Sequence[Candidate], by: str
) -> Proposal:
    run = active.run
    trees.lock(tx, run)
    runs.advance(tx, run.id, entry_id, by)
    if done := transcripts.proposal(tx, run.id, entry_id):
        return done
    secrets.remember(tx, run.id, validator.masker.secrets)
    proposal = validator.proposal(entry_id, "", ledger.admit(tx, run, validated, Transcript()))
    transcripts.append(tx, run.id, Entry(id=entry_id, parent="", at=tx.now(), counters=Counters(turn=1)), proposal)
    return proposal


def _finish(tx: Tx, run: Run, request: Finish, by: str) -> tuple[bool, JsonObject]:
    ledger.abandon(tx, run, None, f"the run ended ({request.status})", claims_too=True)
    last = transcripts.entry(tx, run.id, request.head)
    counters = last.counters if last else Counters()
    trouble = request.model_dump(include={"error", "unanswered"}, exclude_defaults=True)
    ended = ledger.end_run(tx, run, request.status, by, steps=counters.steps, usage=counters.usage, **trouble)
    return ended, results.of_run(tx, run, request.status, request.head).model_dump(mode="json")
