"""The model activity: one model call, then what it proposed is validated, classified and recorded."""

from collections.abc import Sequence

from temporalio import activity

from bramka.activities.boundary import Setback, execution, writer
from bramka.activities.runtime import Runtime, Scope
from bramka.activities.store import Store, Tx, calls, erased, guarded, secrets, transcripts
from bramka.activities.store.store import patiently
from bramka.activities.thinking import answering, asking, compacting, hearing, stopping
from bramka.activities.thinking.recording import record
from bramka.activities.thinking.step import Step
from bramka.activities.vetting import Vetting
from bramka.core import ids
from bramka.core.errors import ContextOverflow, ModelUnavailable
from bramka.core.messages import ProposedCall
from bramka.core.runs import Status
from bramka.core.steps import Proposal, Think
from bramka.core.transcript import Transcript


async def think(runtime: Runtime, request: Think) -> Proposal:
    scope, store = await runtime.scope(request.run), runtime.store
    entry_id = ids.entry_id(request.head, writer())
    if activity.info().attempt > 1 and (done := await store.read(transcripts.proposal, request.run, entry_id)):
        return done
    step, message = await store.read(_open, scope, store, request, entry_id, runtime.transcripts.get(request.run))
    stored = step.masker

    proposed = await _take_step(step, message)

    async def behind(placeholders: Sequence[str]) -> dict[str, str]:
        return step.placeholders | await store.read(guarded.values, request.run, placeholders)

    vetting = Vetting(scope, store.key, step.masker, behind)
    vetted = await vetting.step(entry_id, step.tally.turn, proposed, step.rationale)
    entry, by = step.entry(), execution()
    proposal, size = await patiently(lambda: store.write(record, step, entry, vetted, vetting, stored, by))
    runtime.transcripts[request.run] = step.before.then(entry, size) if size else step.before
    return proposal


async def _take_step(step: Step, message: str | None) -> Sequence[ProposedCall]:
    """Gives the calls that the model proposes. With none, and no ending, the workflow simply comes back."""
    stopping.check_deploy(step)
    if not step.status:
        await hearing.hear_results(step)
        if message is not None:
            await hearing.hear_message(step, message)
    if not step.status and message is not None:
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
        if step.tally.usage == step.before.tally.usage:
            raise Setback(error, step.scope.live.model.patience) from None
    return ()


async def _ask_model(step: Step) -> Sequence[ProposedCall]:
    model, manifest = step.scope.live.model, step.scope.manifest
    try:
        reply = await asking.ask(step, model, manifest.instructions, step.seen, manifest.definitions)
    except ContextOverflow as error:
        compacting.overflowed(step, Status.CONTEXT_FULL, str(error))
        return ()
    return await answering.take(step, reply)


def _open(
    tx: Tx, scope: Scope, store: Store, request: Think, entry_id: str, cached: Transcript | None
) -> tuple[Step, str | None]:
    """A step after the transcript's last entry, and the user's message if it starts a turn."""
    erased.refuse(tx, request.run)
    before = transcripts.load(tx, request.run, request.head, cached)
    step = Step(
        scope=scope,
        store=store,
        id=entry_id,
        before=before,
        limits=scope.run.limits.tightened(scope.live.agent.limits.stated()),
        masker=secrets.masker(tx, request.run),
        tally=before.tally if before.head else before.tally.but(size=scope.manifest.tokens),
        gist=before.gist,
        seen=list(before.messages),
        finished=calls.of_entry(tx, request.run, request.head),
    )
    return step, (transcripts.message(tx, request.run, request.message) or "") if request.message else None
