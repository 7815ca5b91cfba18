"""Bringing the calls that wait in line with the code that is deployed now."""

from collections.abc import Iterable
from functools import reduce

from bramka.core.base.runs import Run
from bramka.core.gate.admission import Action, Admission, Candidate, Rule, asking, refuse
from bramka.core.gate.approval_record import ApprovalRecord
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.redeploying import Change, Fate, change_to
from bramka.store import admissions, approvals, calls, ledger, rechecks, secrets, trees
from bramka.store.database import Tx


def unchecked(tx: Tx, namespace: str, agent: str, version: str | None) -> list[str]:
    """The ids of the calls that another version validated, in the runs of an agent that wait for a person.

    With no `version` it has them all.
    """
    found = tx.rows(
        "SELECT id FROM calls WHERE state = 'proposed' AND changes_state = 1 AND body NOT LIKE ?"
        " AND run IN (SELECT run FROM approvals JOIN runs ON runs.id = run"
        " WHERE state = 'pending' AND namespace = ? AND agent = ?) ORDER BY id",
        *(f'%"version":"{version}"%', namespace, agent),
    )
    return [call_id for (call_id,) in found]


def apply(tx: Tx, run: Run, judged: CallRecord, change: Change, version: str, sensitive: Iterable[str]) -> None:
    """Do nothing if the call has moved on since it was judged."""
    trees.lock(tx, run)
    call = calls.get(tx, judged.id)
    gate = approvals.of_call(tx, call)
    if (
        gate is None
        or call.state is not CallState.PROPOSED
        or (call.version, call.digest) != (judged.version, judged.digest)
    ):
        return
    secrets.remember(tx, run.id, sensitive)
    if change.candidate:  # Votes may have come meanwhile.
        change = change_to(call, gate, change.candidate)
    if change.fate is Fate.CLOSES:
        ledger.refuse_waiting(tx, run, call, refuse(Rule.TOOL, change.reason))
    elif change.fate is Fate.ASKS_AGAIN and change.candidate:
        _ask_again(tx, run, call.but(version=version), gate, change.candidate, change.reason)
    elif change.candidate:
        calls.save_notes(tx, call.but(version=version))
        approvals.save(tx, run, gate, reduce(ApprovalRecord.under, change.candidate.policy.approvals, gate))
    if change.fate not in (Fate.STAYS, Fate.UNKNOWN):
        rechecks.add(tx, [run.id])


def _ask_again(tx: Tx, run: Run, call: CallRecord, gate: ApprovalRecord, now: Candidate, reason: str) -> None:
    reason = secrets.masker(tx, run.id).text(reason)
    admission = Admission(action=Action.ASK, rule=Rule.DEPLOY, reason=reason)
    fresh = ("arguments", "digest", "shown", "obscured", "summary", "once", "editable", "risk", "before_deploy")
    again = call.but(**{name: getattr(now.call, name) for name in fresh}, policies=gate.policies, comments=())
    again = asking(admission, again.but(asked_again=True), now.policy)
    calls.save_values(tx, again)
    admissions.add(tx, again, "claim", admission)
    admissions.change_values(tx, again, now.value_key)
    approvals.save(tx, run, gate, gate.void(tx.now(), reason))
    approvals.add(tx, run, again, tx.now())
