"""Putting back what Temporal knows and the store does not: after the store was restored, or a run was reset."""

from collections.abc import Sequence

from bramka.core.base.ids import depth
from bramka.core.base.runs import Run
from bramka.core.conversation.manifest import Manifest
from bramka.core.definitions.results import Result
from bramka.core.gate.admission import Action, Admission, Rule, refuse, stops_later_effects
from bramka.core.gate.approval_record import ApprovalState
from bramka.core.gate.call_record import Amendment, CallRecord, CallState
from bramka.core.gate.marks import AskedAgain, Claim
from bramka.core.records.audit import Event
from bramka.store import admissions, approvals, audit, calls, ledger, rechecks, run_keys, runs, transcripts, trees
from bramka.store.database import Tx

_LOST = "the store was restored to a time before its result"
_LOST_APPROVAL = "a restore of the store has lost its latest approval, which someone may have denied."
_NO_MANIFEST = "lost"


def put_back(tx: Tx, claim: Claim, state: CallState, preview: str) -> None:
    """Record an effect that the store had lost. `state` and `preview` are what the run's history says of it."""
    trees.lock(tx, claim.run)
    if claim.root:
        _put_back_run(tx, claim.root)
    run = _put_back_run(tx, claim.run)
    before = calls.find(tx, claim.call.id)
    if before and before.tries >= claim.call.tries and before.state in (CallState.DONE, CallState.FAILED, state):
        return
    about = {"call_id": claim.call.id, "tool": claim.call.tool, "approvers": [vote.approver for vote in claim.votes]}
    audit.append(tx, run, Event.RUN_RECOVERED, **about, started_at=claim.call.started_at)
    gate = approvals.of_call(tx, before) if before else None
    if gate and claim.votes and gate.state is not ApprovalState.APPROVED:
        approved = gate.but(state=ApprovalState.APPROVED, votes=claim.votes, closed_at=claim.votes[-1].at)
        approvals.save(tx, run, gate, approved)
    held = {
        name: getattr(claim.call, name) for name in ("started_at", "tries", "attempt_id", "quiet_at", "once", "allowed")
    }
    call = before.but(**held) if before else claim.call
    originals = [] if before else list(filter(None, (calls.find(tx, one) for one in claim.replaces)))
    if originals:
        amends = Amendment(call_id=originals[-1].id, by="An approver", was={})
        call = call.but(provider_id=originals[-1].provider_id, amends=amends)
    if state is CallState.UNKNOWN:
        call = call.unknown(_LOST)
    else:
        call = call.but(state=state, result=Result(text=f"{preview} [Temporal's history has only this much: {_LOST}.]"))
    if before:
        saved = calls.save(tx, run, before, call)
        if before.digest != claim.call.digest:  # It ran with values that a deploy gave it, and those bar a repeat.
            calls.save_values(tx, changed := saved.but(digest=claim.call.digest))
            admissions.change_values(tx, changed, claim.value_key)
    else:
        recovered = Admission(action=Action.ALLOW, rule=Rule.RECORDED, reason="it started before a restore.")
        admissions.add(tx, call, "proposal", recovered, claim.value_key)
        calls.insert(tx, run, call)
        for original in originals:
            _supersede(tx, run, original, call)


def _supersede(tx: Tx, run: Run, original: CallRecord, amended: CallRecord) -> None:
    """The store has lost the amendment, so the original could be approved and run too."""
    if original.state in (CallState.PROPOSED, CallState.ABANDONED):
        if gate := approvals.of_call(tx, original):
            approvals.save(tx, run, gate, gate.void(tx.now(), "it was amended, and the amended call has started"))
        calls.save(tx, run, original, original.skipped("an approver amended it").but(superseded_by=amended.id))


def asked_again(tx: Tx, call: CallRecord) -> tuple[AskedAgain, ...]:
    """What Temporal is told of a call that may have been put to a person again. It is empty unless the call waits."""
    if (gate := approvals.of_call(tx, call)) is None or not gate.pending:
        return ()
    return (AskedAgain(call_ids=(*calls.earlier_versions(tx, call), call.id), approval_id=gate.shown.approval_id),)


def refuse_if_lost(tx: Tx, asked: AskedAgain) -> None:
    """Refuse a call if a restore has lost an approval of it, and could bring back the consent that came before.

    Whoever denied or withdrew the lost one would otherwise see the call run.
    """
    if approvals.get(tx, asked.approval_id):
        return
    latest = next(filter(None, (calls.find(tx, call_id) for call_id in reversed(asked.call_ids))), None)
    if latest is None:
        return
    trees.lock(tx, run := runs.require(tx, latest.run))
    call = calls.latest_version(tx, latest.id)  # An amendment on an earlier approval is no better consent.
    if call.state in (CallState.PROPOSED, CallState.ABANDONED):
        ledger.refuse_waiting(tx, run, call.but(lost_approval=True), refuse(Rule.APPROVAL, _LOST_APPROVAL))
        rechecks.add(tx, [run.id])


def _put_back_run(tx: Tx, marked: Run) -> Run:
    if (run := runs.get(tx, marked.id)) is None:
        run = marked.but(manifest=_NO_MANIFEST)
        runs.begin(tx, run, Manifest(instructions="", tools={}), run.first_execution)
        run_keys.take(tx, run)
    return run


def revive(tx: Tx, run: Run, execution: str, call_ids: Sequence[str]) -> None:
    """Bring back a run that had ended and was reset, with the steps that these calls are in."""
    trees.lock(tx, run)
    row = runs.latest(tx, run.id)
    if not runs.ended_elsewhere(tx, run.id, execution):
        return
    entries = sorted({calls.get(tx, one).entry for one in call_ids}, key=depth)
    # A chat may have gone on past the steps that wait.
    went_on = not entries or (run.chat and entries[-1] in transcripts.Ancestors(tx, run.id, row.head))
    runs.advance(tx, run.id, row.head if went_on else entries[-1], execution)
    audit.append(tx, run, Event.RUN_REVIVED, was=row.status)
    for entry in entries:
        _reopen(tx, run, entry)


def _reopen(tx: Tx, run: Run, entry: str) -> None:
    for call in calls.of_step(tx, run.id, entry):
        if call.state is CallState.ABANDONED:
            calls.save(tx, run, call, call.but(state=CallState.PROPOSED, result=None, preview=""))
            if gate := approvals.of_call(tx, call):
                approvals.save(tx, run, gate, gate.reopen())
        elif stops_later_effects(call):
            break
