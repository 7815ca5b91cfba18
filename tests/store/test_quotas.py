"""A quota's sum stays right, and a call waits for the others of its tenant only where it must."""

import asyncio
import threading
from datetime import timedelta

import pytest

from bramka import Risk
from bramka.core.conversation.transcript import Transcript
from bramka.core.gate.admission import Candidate
from bramka.core.gate.allowing import AllowanceTerms, QuotaShare
from bramka.core.gate.call_record import CallState
from bramka.core.gate.ledger import Attempt
from bramka.store import Store, ledger, quotas
from tests.samples import begin_run, policy_of, proposed_call

DAY = timedelta(days=1)


def terms(amount, total=100):
    return AllowanceTerms(amount=amount, each=100, quotas=(QuotaShare(id="q", name="q", total=total, per=DAY),))


def reserve(tx, name, amount):
    run = begin_run(tx, name)
    call = proposed_call(run, risk=Risk.CRITICAL)
    (admitted,) = ledger.admit(tx, run, [Candidate(call, policy_of(call, allowance=terms(amount)))], Transcript())
    return run, admitted


def claim(tx, run, call, allowance):
    return ledger.claim(tx, run, call.id, Attempt(id="a", policy=policy_of(call, allowance=allowance)), tx.now())


def end(tx, run, call):
    ledger.change(tx, run, call.id, lambda now: now.ended(CallState.DONE, "paid"))


def spent(tx):
    (usage,) = quotas.usage(tx)
    return usage.spent


async def test_a_call_that_has_its_room_is_claimed_while_another_is_being_admitted(postgres):
    admitting, go_on = threading.Event(), threading.Event()

    def slowly(tx):
        reserve(tx, "second", 10)
        admitting.set()
        assert go_on.wait(8)

    async with await Store.open(postgres.new_database(), migrate=True) as store:
        first = await store.write(reserve, "first", 60)
        second = asyncio.create_task(store.write(slowly))
        await asyncio.to_thread(admitting.wait)
        assert (await store.write(claim, *first, terms(60))).state is CallState.CLAIMED
        go_on.set()
        await second
        assert await store.read(spent) == 70


@pytest.mark.parametrize(
    ("now", "state", "left_spent"),
    [
        (terms(60, total=90), CallState.CLAIMED, 90),
        (terms(60, total=89), CallState.PROPOSED, 30),
        (terms(70), CallState.CLAIMED, 100),
        (terms(71), CallState.PROPOSED, 30),
    ],
)
async def test_a_claim_holds_a_call_to_its_amount_and_total_as_they_are_then(store, now, state, left_spent):
    first = await store.write(reserve, "first", 60)
    await store.write(reserve, "second", 30)
    assert (await store.write(claim, *first, now)).state is state
    assert await store.read(spent) == left_spent


async def test_a_use_counts_from_its_end(store):
    first = await store.write(reserve, "first", 60)
    await store.write(quotas.advance, 3 * DAY)
    await store.write(end, *first)
    await store.write(quotas.advance, DAY / 2)
    assert await store.read(spent) == 60
    await store.write(quotas.advance, DAY / 2)
    assert await store.read(spent) == 0


async def test_a_use_that_ends_by_a_lagging_clock_is_not_counted_for_ever(store):
    late = await store.write(reserve, "late", 60)
    await store.write(end, *await store.write(reserve, "early", 10))
    await store.write(quotas.advance, 2 * DAY)
    await store.write(reserve, "ahead", 5)
    await store.write(quotas.advance, -2 * DAY)
    await store.write(end, *late)
    await store.write(quotas.advance, 2 * DAY)
    assert await store.read(spent) == 5
