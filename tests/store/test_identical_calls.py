"""An approval names the identical calls that matter most, at a cost that does not depend on how many there are."""

import uuid

import pytest

from bramka import Risk
from bramka.core.conversation.transcript import Transcript
from bramka.core.gate.admission import Candidate
from bramka.core.gate.call_record import CallState
from bramka.core.gate.ledger import Attempt
from bramka.core.gate.marks import Claim
from bramka.store import Store, approvals, calls, decisions, ledger, recovery
from tests.samples import begin_run, policy_of, proposed_call


def propose(tx, name, risk, digest, **fields):
    run = begin_run(tx, name)
    call = proposed_call(run, risk=risk, digest=digest, **fields)
    (admitted,) = ledger.admit(tx, run, [Candidate(call, policy_of(call), "the same values")], Transcript())
    return run, admitted


def start(tx, name, digest="as asked"):
    run, call = propose(tx, name, Risk.REVERSIBLE, digest)
    return run, ledger.claim(tx, run, call.id, Attempt(id="a", policy=policy_of(call)), tx.now())


def end(tx, run, call, state):
    lost = state is CallState.UNKNOWN
    ledger.change(tx, run, call.id, lambda now: now.unknown("lost") if lost else now.ended(state, "over"))


def ask(tx, name):
    run, call = propose(tx, name, Risk.CRITICAL, "as asked", once="one key")
    return decisions.ask(tx, run, [call.id], tx.now())


def earlier(tx):
    (gate,) = approvals.pending(tx, 10)
    return [(call.workflow_id, call.outcome) for call in gate.shown.earlier]


def forget_values(tx):
    tx.execute("DELETE FROM bramka_admissions")


def migrate_again(tx):
    for index in ("admissions_by_spelling", "effects_by_digest", "effects_by_key"):
        tx.execute(f"DROP INDEX bramka_{index}")
    tx.execute("ALTER TABLE bramka_admissions DROP COLUMN digest")
    tx.execute("DELETE FROM bramka_additions WHERE name = '0036_identical_calls'")


@pytest.mark.parametrize(
    ("digest", "then"),
    [("as asked", None), ("another", None), ("way {}", None), ("way {}", migrate_again), ("as asked", forget_values)],
)
async def test_an_unknown_call_comes_first_then_the_newest_and_no_failed_one(store, store_url, digest, then):
    await store.write(ask, "waiting")
    states = [CallState.UNKNOWN, *[CallState.DONE] * 4, *[CallState.FAILED] * 3]
    started = [await store.write(start, f"run-{number}", digest.format(number)) for number in range(len(states))]
    for (run, call), state in zip(started, states, strict=True):
        await store.write(end, run, call, state)
    if then:
        await store.write(then)
    async with await Store.open(store_url, migrate=True) as again:
        assert await again.read(earlier) == [("run-0", "unknown"), ("run-4", "done"), ("run-3", "done")]


async def test_no_step_of_a_call_costs_more_when_many_identical_ones_wait_or_have_ended(tmp_path):
    def add(tx, count):
        for _ in range(count):
            end(tx, *start(tx, uuid.uuid4().hex), CallState.DONE)
            ask(tx, uuid.uuid4().hex)
        for _ in range(count):
            end(tx, *start(tx, uuid.uuid4().hex), CallState.FAILED)

    def instructions(tx):
        """Those of SQLite's virtual machine, which do not vary as time does."""
        counted = []
        tx._connection.set_progress_handler(lambda: counted.append(1), 1)
        approvals.pending(tx, 10)
        add(tx, 1)
        assert not calls.turned_down(tx, "a run with no calls", "refund")
        tx._connection.set_progress_handler(None, 1)
        return len(counted)

    async with await Store.open(f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        await store.write(add, 20)
        few = await store.write(instructions)
        await store.write(add, 180)
        assert 0 < await store.write(instructions) < 1.02 * few


async def test_an_effect_that_is_put_back_after_a_restore_is_found_by_the_values_that_it_ran_with(store):
    def restored(tx):
        run = begin_run(tx, "lost")
        call = proposed_call(run, risk=Risk.CRITICAL, digest="before a deploy")
        (call,) = ledger.admit(tx, run, [Candidate(call, policy_of(call), "other values")], Transcript())
        ran = call.but(state=CallState.CLAIMED, started_at=tx.now(), tries=1, digest="another")
        recovery.put_back(tx, Claim.of(run, ran, "the same values", None, ("", ""), None, ()), CallState.UNKNOWN, "")

    await store.write(ask, "waiting")
    await store.write(restored)
    assert await store.read(earlier) == [("lost", "unknown")]
    assert (await store.write(start, "repeat"))[1].state is CallState.REFUSED
