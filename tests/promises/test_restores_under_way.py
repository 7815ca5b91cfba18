"""The store goes back while workers are at work, as in a failover. The models are scripted."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity

from bramka import Agent, Risk, tool
from bramka.activities import call as tool_activity
from bramka.activities import recovering, restoring, signals, witness
from bramka.core.base.steps import RECHECK_SIGNAL
from bramka.core.gate.admission import Candidate
from bramka.core.gate.call_record import Amendment
from bramka.store import Store, approvals, decisions, marks, withdrawals
from bramka.store.decisions import Signal
from bramka.testing import ScriptedModel, call
from tests.backups import back_up
from tests.processes import eventually
from tests.records import audit_of, outcomes, reset
from tests.samples import admit, begin_run, policy_of, proposed_call
from tests.trees import agents


class Bank:
    """Its payment of 1 waits inside the tool."""

    def __init__(self):
        self.paid, self.entered, self.released = [], asyncio.Event(), asyncio.Event()

        @tool(Risk.CRITICAL, per_turn=5)
        async def pay(cents: int) -> str:
            self.paid.append(cents)
            if cents == 1:
                self.entered.set()
                await self.released.wait()
            return "paid"

        self.pay = pay


async def acknowledge(test):
    await eventually(lambda: test.client._store.write(marks.acknowledge, "operator", "test"))


async def two_payments(harness, url, bank, first=1):
    """A run whose one step pays `first` and then 2, with the approvals of both."""
    model = ScriptedModel([agents.pay(first), agents.pay(2)], "Done.")
    test = await harness(Agent("shop", model=model, tools=[bank.pay]), store=url)
    run = await test.client.start("shop", "go")

    async def both():
        return found if len(found := await run.pending()) == 2 else None

    return test, run, *sorted(await eventually(both), key=lambda approval: approval.arguments["cents"] == 2)


def witness_of(test):
    return witness.Witness(test.client.temporal, test.client._store)


@pytest.mark.parametrize("when", ["bramka.think", "bramka.finish"])
async def test_a_payment_is_not_reported_as_unmade_if_the_store_goes_back_after_it(harness, url, monkeypatch, when):
    bank, restores, transact = Bank(), [], Store._run

    async def restored_first(self, mode, work):
        # For the model that is before it reads the step's results, and for the run's end just before it writes.
        due = activity.in_activity() and activity.info().activity_type == when and bank.paid
        if due and restores and (mode == "read") == (when == "bramka.think"):
            await restores.pop()()
        return await transact(self, mode, work)

    monkeypatch.setattr(Store, "_run", restored_first)
    test = await harness(
        Agent("shop", model=(model := ScriptedModel(agents.pay(2), "Done.")), tools=[bank.pay]), store=url
    )
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    restores.append(await back_up(url))
    await test.approve(approval)
    assert outcomes(await run.result()) == [("pay", "done")] and not restores
    assert [one["outcome"] for one in await audit_of(test.client, run, "call.finished")] == ["done"]
    assert model.requests[-1].messages[-1].results[0].text.startswith("paid")


async def test_a_store_that_goes_back_again_while_effects_are_put_back_gets_them_again(harness, url, monkeypatch):
    test, run, first, _ = await two_payments(harness, url, bank := Bank())
    restore, outcome, asked = await back_up(url), recovering._outcome, []
    await test.approve(first)
    await bank.entered.wait()

    async def restored_once_more(*arguments):
        if not asked:
            asked.append(await restore())
        return await outcome(*arguments)

    monkeypatch.setattr(recovering, "_outcome", restored_once_more)
    await restore()
    await restoring.check(witness_of(test))
    assert (await test.client._store.read(marks.unacknowledged)).effects == 1
    assert await audit_of(test.client, run, "decision.counted")
    bank.released.set()


async def test_a_withdrawal_that_came_too_late_is_too_late_after_a_restore(harness, url):
    test, run, first, _ = await two_payments(harness, url, bank := Bank())
    restore = await back_up(url)
    await test.approve(first)
    await bank.entered.wait()
    assert (await run.withdraw(first.approval_id)).status == "already_decided"
    await restore()
    await restoring.check(witness_of(test))
    assert await audit_of(test.client, run, "approval.withdrawn") == []
    bank.released.set()


@pytest.mark.parametrize("meanwhile", ["it continues as new", "another restore waits to be acknowledged"])
async def test_a_withdrawal_is_put_back_although(harness, url, monkeypatch, meanwhile):
    monkeypatch.setattr("bramka.workflows.run.MAX_EVENTS", 70)
    test, run, first, second = await two_payments(harness, url, bank := Bank(), first=3)
    await test.approve(second)
    restore, log, handle = await back_up(url), witness_of(test), test.client.temporal.get_workflow_handle(run.id)
    began_as = (await handle.describe()).run_id

    async def has_continued():
        await handle.signal(RECHECK_SIGNAL)
        return (await handle.describe()).run_id != began_as

    if "restore" in meanwhile:
        await log.set_clock()
        await restore()
        await restoring.check(log)
    assert (await run.withdraw(second.approval_id)).counted
    if "continues" in meanwhile:
        await eventually(has_continued)
    await restore()
    await restoring.check(log)
    await acknowledge(test)
    await test.approve(first)
    assert [one.why for one in (await run.result()).not_run] == ["withdrawn"] and bank.paid == [3]


async def test_an_approval_that_a_restore_opens_again_does_not_strand_its_run(harness, url):
    test, run, first, second = await two_payments(harness, url, bank := Bank())
    await test.approve(first)
    await bank.entered.wait()
    restore, handle = await back_up(url), test.client.temporal.get_workflow_handle(run.id)

    async def waits_for(count):
        return len(await handle.query("pending")) == count

    await test.approve(second)
    await eventually(lambda: waits_for(0))
    await restore()  # It has lost no effect, so nothing notices.
    await handle.signal(RECHECK_SIGNAL)
    await eventually(lambda: waits_for(1))
    await test.approve(second)
    bank.released.set()
    assert outcomes(await run.result()) == [("pay", "done")] * 2 and bank.paid == [1, 2]


async def test_a_withdrawal_of_an_approved_call_outlives_a_restore(harness, url):
    test, run, first, second = await two_payments(harness, url, bank := Bank())
    for approval in (second, first):
        await test.approve(approval)
    await bank.entered.wait()
    restore, log = await back_up(url), witness_of(test)
    before = await log.latest()
    assert (await run.withdraw(second.approval_id)).counted

    async def witnessed():
        return await log.latest() != before

    await eventually(witnessed)
    await restore()
    bank.released.set()
    await acknowledge(test)
    assert [one.why for one in (await run.result()).not_run] == ["withdrawn"] and bank.paid == [1]


async def test_a_withdrawal_by_a_chats_model_outlives_a_restore(harness, url, monkeypatch):
    bank, restores = Bank(), []
    approved = asyncio.Event()

    async def script(request):
        last = request.messages[-1]
        if last.role == "user" and "Never mind" in last.text:
            await approved.wait()
            return call("withdraw_approval", approval_id=approval.approval_id)
        return agents.pay(2) if len(request.messages) == 1 else "Noted."

    async def backing_up(*arguments, **options):
        if activity.in_activity() and not restores and arguments[1] is withdrawals.by_model:
            restores.append(await back_up(url))
        return await write(*arguments, **options)

    async def then_restored(runtime, request):
        called = await run_call(runtime, request)
        if len(restores) == 1:
            restores.append(await restores[0]())
        return called

    write, run_call = Store.write_durably, tool_activity._call
    monkeypatch.setattr(Store, "write_durably", backing_up)
    monkeypatch.setattr(tool_activity, "_call", then_restored)
    test = await harness(Agent("shop", model=ScriptedModel(script), tools=[bank.pay]), store=url)
    run = await test.client.start("shop", "Pay.", chat=True)
    approval = await test.approval(run)
    await run.send("Never mind.")
    await test.approve(approval)
    approved.set()
    await eventually(lambda: len(restores) == 2)
    await run.close()
    assert [one.why for one in (await run.result()).not_run] == ["withdrawn"] and bank.paid == []


async def test_consent_to_an_approval_that_was_lost_does_not_count_for_the_one_that_takes_its_id(url):
    async with await Store.open(url, migrate=True) as store:
        run = await store.write(begin_run, "run")
        (asked,) = await store.write(admit, run, [proposed_call(run, risk=Risk.CRITICAL)])
        (gate,) = await store.write(decisions.ask, run, [asked.id], now := store.now())

        async def send(verdict, at):
            sent = {"approval_id": gate.shown.approval_id, "verdict": verdict, "approver": "ann"}
            return await store.write(decisions.decide, run, Signal(verdict, "decide", at, "", sent), lambda _: None)

        early = now - timedelta(seconds=5)
        assert (await send("approve", early)).detail == "it was sent before the approval opened"
        assert (await send("deny", early)).status == "accepted"


async def test_a_call_that_is_asked_about_again_after_a_restore_gets_an_approval_with_a_new_id(url):
    async with await Store.open(url, migrate=True) as store:
        run = await store.write(begin_run, "run")
        (asked,) = await store.write(admit, run, [proposed_call(run, risk=Risk.CRITICAL)])
        await store.write(decisions.ask, run, [asked.id], store.now())
        restore = await back_up(url)
        lost = await store.write(approvals.add, run, asked, store.now())
        await restore()
        assert (await store.write(approvals.add, run, asked, store.now())).shown.approval_id != lost.shown.approval_id


async def test_an_amendment_that_meets_changed_facts_again_after_a_restore_gets_an_approval_with_a_new_id(url):
    async with await Store.open(url, migrate=True) as store:
        run = await store.write(begin_run, "run")
        (asked,) = await store.write(admit, run, [proposed_call(run, risk=Risk.CRITICAL)])
        (gate,) = await store.write(decisions.ask, run, [asked.id], store.now())
        new = proposed_call(run, risk=Risk.CRITICAL, amends=Amendment(call_id=asked.id, by="ann", was={}))
        candidate = Candidate(new.but(facts_changes=1), policy_of(new), new.digest)
        sent = {"approval_id": gate.shown.approval_id, "verdict": "amend", "approver": "ann", "arguments": {"cents": 4}}
        signal = Signal("amendment", "decide", store.now(), "", sent)

        async def amend():
            receipt = await store.write(decisions.decide, run, signal, lambda _: None, candidate)
            (opened,) = await store.read(approvals.pending_in, run.id)
            original = await store.read(approvals.require, gate.shown.approval_id)
            assert original.superseded_by == opened.shown.approval_id and original.superseded_by in receipt.detail
            return original.superseded_by

        restore = await back_up(url)
        lost = await amend()
        await restore()
        assert await amend() != lost


async def test_a_decision_that_a_reset_sends_again_keeps_its_time(harness, url):
    test, run, _, second = await two_payments(harness, url, Bank())
    await test.approve(second)
    temporal = test.client.temporal
    await reset(temporal, run.id, lambda tasks: tasks[0])
    execution = (await temporal.get_workflow_handle(run.id).describe()).run_id
    original, copy = await signals.read_closed(temporal, run.id, execution, 0, ("decide",))
    assert original.id != copy.id and original.at == copy.at
