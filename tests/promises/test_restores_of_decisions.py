"""A restore changes neither which decision came first nor what the record says of it. The models are scripted."""

import asyncio
from datetime import timedelta

import pytest

from bramka import Agent, RunFailed
from bramka.activities import call as tool_activity
from bramka.activities import forwarding, restoring, settling, signals
from bramka.store import approvals, audit, rechecks
from bramka.testing import ScriptedModel
from tests.backups import back_up
from tests.processes import eventually
from tests.promises.test_restores_under_way import acknowledge, witness_of
from tests.records import audit_of, before_first, observed, reset
from tests.trees import agents

ANN_APPROVES = {"verdict": "approve", "approver": "ann"}


def shop(paid, **options):
    model = ScriptedModel(lambda request: agents.pay(100) if len(request.messages) == 1 else "Done.")
    return Agent("shop", model=model, tools=[agents.paying(paid, per_turn=5, **options)])


async def recovered(test, restore):
    await restore()
    await restoring.check(witness_of(test))
    await acknowledge(test)


async def deciders(test, run, event):
    return [record["approver"] for record in await audit_of(test.client, run, event)]


def hold_calls(monkeypatch, once_run=False):
    """The first event is set when a call is held, before it runs or after. Setting the second lets it go."""
    reached, go, run_call = asyncio.Event(), asyncio.Event(), tool_activity._call

    async def held(runtime, request):
        called = await run_call(runtime, request) if once_run else None
        reached.set()
        await go.wait()
        return called or await run_call(runtime, request)

    monkeypatch.setattr(tool_activity, "_call", held)
    return reached, go


async def test_an_amendment_stays_ahead_of_a_later_approval(harness, url, monkeypatch):
    paid, go, revive = [], asyncio.Event(), settling.revive_if_reset

    async def held(*arguments):
        await go.wait()
        await revive(*arguments)

    test = await harness(shop(paid, editable=["cents"]), store=url)
    run = await test.client.start("shop", "go")
    approval, restore, temporal = await test.approval(run), await back_up(url), test.client.temporal
    monkeypatch.setattr(settling, "revive_if_reset", held)
    await witness_of(test).set_clock()
    handle, about = temporal.get_workflow_handle(run.id), {"approval_id": approval.approval_id}
    await handle.signal("decide", about | {"verdict": "amend", "approver": "ann", "arguments": {"cents": 40}})
    await handle.signal("decide", about | {"verdict": "approve", "approver": "bob"})

    async def both_in_history():
        return len(await signals.read_closed(temporal, run.id, "", 0)) == 2

    await eventually(both_in_history)
    await recovered(test, restore)
    go.set()
    await run.result()
    assert paid == [40]


async def test_a_denial_that_came_after_an_amendment_does_not_count(harness, url, monkeypatch):
    ran, go = hold_calls(monkeypatch, once_run=True)
    test = await harness(shop(paid := [], editable=["cents"]), store=url)
    run = await test.client.start("shop", "go")
    approval, restore = await test.approval(run), await back_up(url)
    await test.client.decide(approval.approval_id, "amend", "ann", arguments={"cents": 40})
    await ran.wait()
    sent = {"approval_id": approval.approval_id, "verdict": "deny", "approver": "bob"}
    await test.client.temporal.get_workflow_handle(run.id).signal("decide", sent)
    await eventually(lambda: deciders(test, run, "decision.ignored"))
    await recovered(test, restore)
    go.set()
    assert ((await run.result()).not_run, paid) == ([], [40])
    assert "bob" not in await deciders(test, run, "decision.counted")


async def test_an_approval_that_came_after_a_refused_amendment_counts(harness, url, monkeypatch):
    reached, go = hold_calls(monkeypatch)
    test = await harness(shop(paid := [], editable=["cents"]), store=url)
    run = await test.client.start("shop", "go")
    approval, restore = await test.approval(run), await back_up(url)
    assert not (await test.client.decide(approval.approval_id, "amend", "ann", arguments={"cents": "forty"})).counted
    await test.client.decide(approval.approval_id, "approve", "bob")
    await reached.wait()
    await recovered(test, restore)
    go.set()
    await run.result()
    assert paid == [100]
    assert [await deciders(test, run, f"decision.{one}") for one in ("ignored", "counted")] == [["ann"], ["bob"]]


async def test_no_approval_is_left_open_for_a_call_that_lost_its_consent(harness, url, monkeypatch):
    reached, go = hold_calls(monkeypatch)
    test = await harness(shop(paid := []), store=url)
    run = await test.client.start("shop", "go")
    approval, restore = await test.approval(run), await back_up(url)
    await test.approve(approval)
    await reached.wait()
    await restore()  # No mark is lost, so nothing shows that the store has gone back.
    go.set()
    assert [one.why for one in (await run.result()).not_run] == ["refused"]
    assert (paid, await test.client.pending()) == ([], [])


@pytest.mark.parametrize("before", ["ask", "settle"])
async def test_an_original_cannot_run_beside_its_amended_call(harness, url, before):
    test = await harness(agent := shop(paid := [], editable=["cents"]), store=url)
    run = await test.client.start("shop", "go")
    approval, restore = await test.approval(run), await back_up(url)
    await test.client.decide(approval.approval_id, "amend", "ann", arguments={"cents": 40})
    await run.result()
    (first,) = observed(agent.model)
    await recovered(test, restore)
    assert await test.client.pending() == []

    await reset(test.client.temporal, run.id, before_first(before))
    assert not (await test.client.decide(approval.approval_id, "approve", "bob")).counted
    result = await test.client.run(run.id).result()
    assert (paid, [effect.outcome for effect in result.effects]) == ([40], ["done"])
    (again,) = observed(agent.model)
    assert again.id == first.id and again.text.startswith("[An approver changed this call's arguments.")


async def test_a_withdrawal_stays_ahead_of_a_later_decision_although_another_call_ran(harness, url):
    model = ScriptedModel([agents.pay(1), agents.pay(2)], "Done.")
    test = await harness(Agent("shop", model=model, tools=[agents.paying([], per_turn=5)]), store=url)
    run = await test.client.start("shop", "go")

    async def both():
        return found if len(found := await run.pending()) == 2 else None

    first, second = sorted(await eventually(both), key=lambda one: one.arguments["cents"])
    restore, handle = await back_up(url), test.client.temporal.get_workflow_handle(run.id)
    await handle.signal("withdraw", {"approval_id": second.approval_id})
    await handle.signal("decide", {"approval_id": second.approval_id, "verdict": "deny_always", "approver": "bob"})
    await test.approve(first)
    await run.result()
    await recovered(test, restore)
    assert await deciders(test, run, "decision.ignored") == ["bob"]


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_lost_decision_that_counted_is_not_recorded_as_ignored(harness, url, monkeypatch, delegated):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 0.2)
    pay, step = agents.paying(paid := []), agents.pay(1)
    test = await harness(agents.agent("desk", agents.agent("billing", pay) if delegated else pay), store=url)
    restore = await back_up(url)
    run = await test.client.start("desk", agents.task(agents.to("billing", step) if delegated else step))
    sent = {"approval_id": (await test.approval(run)).approval_id, "verdict": "approve", "approver": "ann"}
    await test.client.temporal.get_workflow_handle(run.id).signal("decide", sent)
    await run.result()
    await restore()
    await eventually(lambda: audit_of(test.client, run, "run.ended"))
    assert (paid, await audit_of(test.client, run, "decision.ignored")) == ([1], [])


async def test_nothing_is_written_for_a_sub_agent_that_is_lost_while_its_parent_judges(harness, url, monkeypatch):
    with_others, restored = forwarding.with_others, asyncio.Event()

    async def then_restored(client, store, owner, found, read):
        sent = await with_others(client, store, owner, found, read)
        if not read.lineage and not restored.is_set():
            await restore()
            restored.set()
        return sent

    async def back_up_first(request):
        backups.append(await back_up(url))
        return agents.obey(request)

    backups = []
    monkeypatch.setattr("bramka.activities.boundary.ROLLING_DEPLOY", timedelta(0))
    monkeypatch.setattr(forwarding, "with_others", then_restored)
    billing = agents.agent("billing", agents.paying([]))
    test = await harness(agents.agent("desk", billing, script=back_up_first), store=url)
    run = await test.client.start("desk", agents.task(agents.to("billing", agents.pay(1))))
    approval, restore, store = await test.approval(run), backups[0], test.client._store
    child = (await store.read(approvals.require, approval.approval_id)).run
    sent = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "ann"}
    await test.client.temporal.get_workflow_handle(run.id).signal("decide", sent)
    with pytest.raises(RunFailed):
        await run.result()
    assert restored.is_set() and await store.read(audit.of_run, child) == []


async def test_news_for_a_lost_run_is_dropped(harness, url):
    store = (await harness(shop([]), store=url)).client._store
    await store.write(rechecks.add, ["lost"])
    await eventually(lambda: store.read(lambda tx: not tx.value("SELECT count(*) FROM bramka_rechecks")))
