"""Validating amendments. That asks the tool's rules, so it comes before the transaction that judges them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from bramka.activities.runtime import Runtime
from bramka.activities.validation import CallValidator
from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Run
from bramka.core.base.wire import Decision
from bramka.core.gate.admission import CallPolicy, Candidate
from bramka.core.gate.call_record import CallRecord
from bramka.core.gate.facts import NO_FACTS
from bramka.store import Tx, approvals, calls, decisions, secrets, stored_arguments
from bramka.store.decisions import Signal


class Amended(NamedTuple):
    candidate: Candidate
    sensitive: frozenset[str]
    """The values in it that the run had not met."""


async def candidates(runtime: Runtime, run: Run, signals: Sequence[Signal]) -> dict[str, Amended]:
    """The call that each amendment of an open approval would make, by its signal's id."""
    found = {}
    for signal in signals:
        decision = signal.amendment
        if decision and (original := await runtime.store.read(_open_call, run, signal, decision)):
            with suppress(InvalidInput):  # The gate says what is wrong with it.
                found[signal.id] = await _amended(runtime, run, original, decision)
    return found


def _open_call(tx: Tx, run: Run, signal: Signal, decision: Decision) -> CallRecord | None:
    gate = approvals.get(tx, decision.approval_id)
    if gate is None or gate.run != run.id or not gate.pending or decisions.judged(tx, run.id, signal):
        return None
    return calls.get(tx, gate.call_id)


async def _amended(runtime: Runtime, run: Run, original: CallRecord, decision: Decision) -> Amended:
    changes = decision.arguments or {}
    if decision.stored_arguments:
        try:
            changes = changes | await runtime.store.write(stored_arguments.claim, run, decision.stored_arguments)
        except InvalidInput as error:
            return Amended(Candidate(original, CallPolicy(refusal=str(error))), frozenset())
    known = await runtime.store.read(secrets.masker, run.id)
    active = await runtime.active_run(run.id, original.manifest)
    await runtime.give_way(active.live, original.version)
    validator = CallValidator(active, known)
    candidate = await validator.amended(original, changes, decision.approver)
    if (original.facts or candidate.policy.facts) and candidate.policy.refusal is None:
        candidate = await _with_changed_facts(validator, original, candidate)
    return Amended(candidate, validator.masker.secrets - known.secrets)


async def _with_changed_facts(validator: CallValidator, original: CallRecord, new: Candidate) -> Candidate:
    """The amender saw the original's facts. The new call's may differ by its arguments, so the original's are asked."""
    seen = original.facts or NO_FACTS
    try:
        now = (await validator.again(original)).call_policy.facts or seen
    except InvalidInput:  # Its rules refuse it by now, so only the new call's facts can be held against those seen.
        now = new.policy.facts or seen
    if now.digest == seen.digest:
        now = new.policy.facts or seen
        if now.changed_from(seen).keys().isdisjoint(now.alerts):  # Else the amendment itself raises an alert.
            return new
    changes = {"changed_facts": now.changed_from(seen), "facts_changes": original.facts_changes + 1}
    return new._replace(call=new.call.but(**changes))
