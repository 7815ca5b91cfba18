"""Reading what the store knows that bears on a call's admission. The caller holds the tree's lock."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from bramka.core.base.ids import keyed
from bramka.core.base.runs import Run
from bramka.core.conversation.transcript import Counters, Transcript
from bramka.core.gate.admission import CallPolicy, LedgerState
from bramka.core.gate.allowing import AllowanceTerms
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.values import value_key
from bramka.store import accounts, admissions, approvals, calls, denials, quotas, runs, suspensions, transcripts, trees
from bramka.store.database import Tx

_SAME = 20


def of_read(tx: Tx, run: Run, call: CallRecord, earlier: Sequence[CallRecord], counters: Counters) -> LedgerState:
    """For a read or a delegation that is being proposed, after the `earlier` calls of its step."""
    used = counters.reads.get(call.tool, 0)
    if counters.in_tree:
        used = max(used, accounts.reads(tx, run, call.turn).get(call.tool, 0))
    state = LedgerState(
        denial=denials.stopping(tx, call), stopped=trees.stopped(tx, run), used=used + _open(call, earlier)
    )
    if not call.delegates:
        return state
    unfinished = (one for other in (run.root, *trees.at_work(tx, run.root)) for one in calls.unfinished(tx, other))
    return replace(state, earlier_in_step=tuple(earlier), delegations=sum(one.delegates for one in unfinished))


def as_proposed(
    tx: Tx, run: Run, call: CallRecord, values: str, earlier: Sequence[CallRecord], before: Transcript
) -> LedgerState:
    """For a state-changing call that is being proposed. `before` holds the turn so far."""
    state = of_effect(tx, run, call, values, before.head)
    parked = [calls.latest_version(tx, one) for one in before.counters.pending]
    waited = [*parked, *(calls.latest_version(tx, one) for one in before.counters.carried)]
    if run.lineage:
        waited += [calls.latest_version(tx, one) for one in run.lineage.carried]
    if before.counters.in_tree:
        others = {run.root, *trees.at_work(tx, run.root)} - {run.id}
        parked += [one for other in others for one in calls.unfinished(tx, other)]
        # Those of this turn are in `state` already. A run that this one continues has counted its own turns.
        waited += [one for one in _below(tx, waited) if (trees.root_of(tx, one.run), one.turn) != (run.root, call.turn)]
    carried = tuple(other for other in waited if other.changes_state and admissions.values_of(tx, other) == values)
    asked = (
        _asked_in_tree(tx, run, call.turn)
        if before.counters.in_tree
        else approvals.asked_in_turn(tx, run.id, call.turn)
    )
    state = replace(state, used=state.used + _open(call, earlier), earlier_in_step=tuple(earlier), asked=asked)
    return replace(state, carried=carried, parked=tuple(parked))


def of_effect(tx: Tx, run: Run, call: CallRecord, values: str, head: str | None = None) -> LedgerState:
    """What holds for a state-changing call at any stage. `head` is the step before, if its own is not yet recorded."""
    others = {run.root, *trees.below(tx, run.root, call.turn)} - {run.id}
    elsewhere = [
        (one, _is_live(tx, one, run.id, head)) for other in others for one in _identical(tx, other, call, values)
    ]
    return LedgerState(
        stopped=trees.stopped(tx, run),
        denial=denials.stopping(tx, call),
        used=sum(calls.count_started_in_turn(tx, one, call) for one in (run.id, *others)),
        identical=(*_identical(tx, run.id, call, values), *(one for one, is_live in elsewhere if not is_live)),
        beside=tuple(one for one, is_live in elsewhere if is_live),
        unknown=tuple(calls.identical_unknown(tx, call, values)),
        settled_late=calls.settled_late(tx, run.root, values),
        key_holder=calls.key_holder(tx, call),
    )


def undone(tx: Tx, call: CallRecord, head: str) -> CallRecord | None:
    """Each effect that a reset has cut from a chat's tree stands for one call on the new branch."""
    same = [(other, _is_live(tx, other, call.run, head)) for other in calls.latest_same(tx, call, _SAME)]
    taken = {other.repeats for other, is_live in same if is_live}
    cut = (other for other, is_live in reversed(same) if not is_live and other.turn != call.turn)
    return next((other for other in cut if other.started_at and other.id not in taken), None)


def unblocked_at(tx: Tx, earlier: Sequence[CallRecord]) -> datetime | None:
    """When the last of these calls stopped waiting for a person or a sub-agent."""
    gates = (approvals.of_call(tx, call) for call in earlier)
    children = filter(None, (trees.child_of(tx, call.id) for call in earlier if call.delegates))
    times = [*(gate.closed_at for gate in gates if gate), *(runs.latest(tx, child).ended_at for child in children)]
    return max(filter(None, times), default=None)


def with_allowance(tx: Tx, run: Run, call: CallRecord, policy: CallPolicy, state: LedgerState) -> LedgerState:
    if not isinstance(policy.allowance, AllowanceTerms):
        return state
    return replace(
        state,
        suspended=suspensions.covers(tx, call),
        turned_down=calls.turned_down(tx, run.root, call.tool),
        spent=quotas.spent(tx, call, policy.allowance),  # Last, since it makes the tenant's other calls wait.
    )


def matches_untenanted(tx: Tx, call: CallRecord) -> bool:
    values = value_key(tx.key, call.tool, call.arguments)
    call = call.but(digest=keyed(tx.key, call.tool, call.arguments))
    return bool(calls.key_holder(tx, call) or calls.identical_unknown(tx, call, values))


def _open(call: CallRecord, earlier: Iterable[CallRecord]) -> int:
    return sum(other.tool == call.tool and other.state.open for other in earlier)


def _identical(tx: Tx, run: str, call: CallRecord, values: str) -> tuple[CallRecord, ...]:
    """An amended call stands for its original, which a model proposes again after a reset."""
    found = calls.identical_in_turn(tx, run, call, values)
    latest = (calls.latest_version(tx, one.id) if one.superseded_by else one for one in found)
    return tuple(one for one in latest if one.id != call.id)


def _is_live(tx: Tx, call: CallRecord, own: str, own_head: str | None) -> bool:
    """Whether no reset has undone a call's step, or any step above it that delegated."""
    head = own_head if call.run == own and own_head is not None else runs.latest(tx, call.run).head
    if call.entry not in transcripts.Ancestors(tx, call.run, head):
        return False
    above = calls.find(tx, trees.call_of(tx, call.run) or "") if call.on_behalf_of else None
    return _is_live(tx, above, own, own_head) if above else not call.on_behalf_of


def _below(tx: Tx, delegating: Iterable[CallRecord]) -> Iterator[CallRecord]:
    for child in filter(None, [trees.child_of(tx, call.id) for call in delegating if call.delegates]):
        yield from calls.changing_state(tx, child)


def _asked_in_tree(tx: Tx, run: Run, turn: int) -> int:
    """As many of the run's own limit as leaves it no more room than any run above it has."""

    def asked(one: str) -> int:
        tree = (one, *trees.below(tx, one, turn))
        # Another run may be between its step's record and the opening of its approvals.
        proposed = (call for other in tree if other != run.id for call in calls.unfinished(tx, other))
        opening = [
            c
            for c in proposed
            if c.turn == turn and c.asked and c.state is CallState.PROPOSED and not approvals.of_call(tx, c)
        ]
        return len(opening) + sum(approvals.asked_in_turn(tx, other, turn) for other in tree)

    limits = {
        one: account.limits.approvals
        for one in (*(a.run for a in run.ancestors), run.id)
        if (account := accounts.of_run(tx, one))
    }
    return max(asked(one) + limits[run.id] - limit for one, limit in limits.items())
