"""A run's result, as the store bears it out. It goes into Temporal's history, so all of it is masked."""

from typing import Any

from bramka.core.base.data import JsonObject, canonical, clip_bytes, readable
from bramka.core.base.runs import Run
from bramka.core.base.wire import (
    MAX_EFFECTS_LISTED,
    MAX_LISTED_BYTES,
    MAX_NOT_RUN_LISTED,
    MAX_OUTPUT_BYTES,
    CallResult,
    Effect,
    NotRun,
    Outcome,
    RunResult,
    Verdict,
)
from bramka.core.conversation.transcript import Counters
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.masking import WITHHELD_UNCHECKED, Masker
from bramka.store import accounts, approvals, calls, guarded, runs, secrets, transcripts
from bramka.store.database import Tx

_PREVIEW_BYTES = 200


def of_run(tx: Tx, run: Run, status: str, head: str) -> RunResult | CallResult:
    """The result of a run that ended with `status` at the entry `head`."""
    masker = secrets.masker(tx, run.id)
    effects, not_run = _listed(tx, run)
    if run.workflow_type == "GatedCall":
        call = next(iter(calls.of_entry(tx, run.id, head)), None)
        outcome = call.state.outcome if call else effects[-1].outcome if effects else Outcome.REFUSED
        return CallResult(outcome=outcome, result=call and _value(tx, call, masker), effects=effects, not_run=not_run)
    last, proposal = transcripts.entry(tx, run.id, head), transcripts.proposal(tx, run.id, head)
    counters = last.counters if last else Counters()
    output = proposal.ending.output if proposal and proposal.ending else ""
    below = accounts.spent_below(tx, run.id)
    steps, usage = counters.steps + below.steps, counters.usage + below.usage
    return RunResult(status=status, output=output, steps=steps, usage=usage, effects=effects, not_run=not_run)


def _listed(tx: Tx, run: Run) -> tuple[list[Effect], list[NotRun]]:
    started = calls.effects(tx, run.id, MAX_EFFECTS_LISTED)
    stopped = [c for c in calls.not_started(tx, run.id, MAX_NOT_RUN_LISTED) if c.asked or (c.risk and c.risk.gated)]
    if not (listed := started + stopped):
        return [], []
    size = calls.size_of_effects(tx, run.id) + sum(len(canonical([call.shown, call.preview])) for call in listed)
    room = None if size <= MAX_LISTED_BYTES else min(_PREVIEW_BYTES, MAX_LISTED_BYTES // len(listed))
    # A sub-agent may hide more than its parent does.
    owners = {call.run for call in listed}
    maskers = {one: secrets.masker(tx, one) for one in owners}
    previews = {one: run.previews and (one == run.id or runs.require(tx, one).previews) for one in owners}

    def text(call: CallRecord) -> str:
        masked = maskers[call.run].for_results.text(call.preview) if previews[call.run] else ""
        return clip_bytes(masked, room or MAX_LISTED_BYTES)

    def arguments(call: CallRecord) -> JsonObject:
        shown: JsonObject = maskers[call.run].json(call.shown) if previews[call.run] else {}
        return {"…": clip_bytes(readable(shown), room)} if room and len(canonical(shown)) > room else shown

    def effect(call: CallRecord) -> Effect:
        gate = approvals.of_call(tx, call)
        whole = calls.with_result(tx, call.run, call.id) if previews[call.run] and not room else None
        return Effect(
            tool=call.tool,
            outcome=call.state.outcome,
            call_id=call.id,
            approval_id=gate.shown.approval_id if gate else None,
            approvers=[vote.approver for vote in gate.votes if vote.verdict is Verdict.APPROVE] if gate else [],
            arguments=arguments(call),
            result=_value(tx, whole, maskers[call.run]) if whole else text(call) or None,
            agent=None if call.run == run.id else call.agent,
        )

    def not_run(call: CallRecord) -> NotRun:
        gate = approvals.of_call(tx, call)
        return NotRun(
            tool=call.tool,
            why="withdrawn" if call.withdrawn else "skipped" if call.state is CallState.ABANDONED else call.state.value,
            reason=text(call),
            call_id=call.id,
            approval_id=gate.shown.approval_id if gate else None,
            arguments=arguments(call),
            agent=None if call.run == run.id else call.agent,
        )

    return list(map(effect, started)), list(map(not_run, stopped))


def _value(tx: Tx, call: CallRecord, masker: Masker) -> Any:
    if call.result is None:
        return None
    if calls.withheld(call, masker) and not guarded.passed(tx, call):
        return WITHHELD_UNCHECKED
    masker = masker.for_results
    # Looking for personal data in megabytes that will be cut anyway would hold up the store.
    if not masker.hidden.in_results.kinds or len(call.result.text) <= 2 * MAX_OUTPUT_BYTES:
        value = masker.json(call.result.value())
        if len(canonical(value)) <= MAX_OUTPUT_BYTES:
            return value
    return clip_bytes(masker.preview(call.result.text, MAX_OUTPUT_BYTES), MAX_OUTPUT_BYTES)
