"""A restore changes neither which decision came first nor what the record says of it. The models are scripted."""

import asyncio
from datetime import timedelta

import pytest

from bramka import Agent, Allowance, RunFailed
from bramka.activities import call as tool_activity
from bramka.activities import forwarding, restoring, settling, signals
from bramka.core.base.errors import StoreUnavailable
from bramka.store import approvals, audit, rechecks, recovery
from bramka.testing import ScriptedModel
from tests.backups import back_up
from tests.processes import eventually
from tests.promises.test_restores_under_way import acknowledge, witness_of
from tests.records import audit_of, before_first, observed, reset
from tests.trees import agents

ANN_APPROVES = {"verdict": "approve", "approver": "ann"}


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 3600)
    return f"sqlite:///{tmp_path}/store.db"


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


async def shown_by(handle, *but):
    return [one["approval_id"] for one in await handle.query("pending") if one["approval_id"] not in but]


@pytest.fixture
async def second_approval(harness, url, monkeypatch):
    """A run that waits on its call's second approval, and a way back to the store and the facts of the first."""
    paid, facts, restores, run_call = [], {"balance": 1}, [], tool_activity._call

    async def backed_up_first(runtime, request):
        if not restores:
            restores.append(await back_up(url))
        return await run_call(runtime, request)

    monkeypatch.setattr(tool_activity, "_call", backed_up_first)
    test = await harness(shop(paid, facts=lambda _: dict(facts)), store=url)
    run = await test.client.start("shop", "go")
    first, handle = await test.approval(run), test.client.temporal.get_workflow_handle(run.id)
    facts["balance"] = 2
    await test.approve(first)
    (second,) = await eventually(lambda: shown_by(handle, first.approval_id))

    async def go_back():
        facts["balance"] = 1
        await restores[0]()

    return test, run, paid, lambda name, said: handle.signal(name, {"approval_id": second, **said}), go_back


@pytest.fixture
def unmarked(monkeypatch):
    """As when an earlier restore waits to be acknowledged. Only the workflow then knows of a second approval."""
    monkeypatch.setattr(recovery, "mark_of_asking", lambda *_: None)


@pytest.fixture
async def lost_approval(unmarked, second_approval):
    *rest, go_back = second_approval
    await go_back()
    return rest


@pytest.mark.parametrize(("name", "said"), [("withdraw", {}), ("decide", {"verdict": "deny", "approver": "bob"})])
async def test_a_call_is_asked_about_again_if_its_latest_approval_is_lost(lost_approval, name, said):
    test, run, paid, signal_lost = lost_approval
    await signal_lost(name, said)
    replacement = await test.approval(run)
    assert paid == [] and "restore" in replacement.why_asked
    await test.approve(replacement)
    await run.result()
    assert paid == [100]


@pytest.fixture
async def denied_unheard(harness, url, monkeypatch):
    """A claim asks again, Bob denies that, and the store goes back to before it. The claim is then retried."""

    async def play(agent, change, change_back, approve):
        asked, retry, restores, run_call = asyncio.Event(), asyncio.Event(), [], tool_activity._call

        async def cut_off_once(runtime, request):
            if not restores:
                restores.append(await back_up(url))
                change()
                await run_call(runtime, request)
                asked.set()
                await retry.wait()
            return await run_call(runtime, request)

        async def settle_later(*arguments):
            if asked.is_set():
                await retry.wait()
            await revive(*arguments)

        revive = settling.revive_if_reset
        monkeypatch.setattr(tool_activity, "_call", cut_off_once)
        monkeypatch.setattr(settling, "revive_if_reset", settle_later)
        test = await harness(agent, store=url)
        run = await test.client.start("shop", "go")
        if approve:
            await test.approve(await test.approval(run))
        await asked.wait()
        (second,) = await test.client.pending()
        await test.client.decide(second.approval_id, "deny", "bob", wait=timedelta(0))
        await restores[0]()
        change_back()
        await restoring.check(witness_of(test))
        await acknowledge(test)
        retry.set()
        return test, run

    return play


async def test_a_call_is_asked_about_again_if_its_workflow_never_heard_of_the_lost_approval(denied_unheard):
    paid, facts = [], {"balance": 1}
    agent = shop(paid, facts=lambda _: dict(facts))
    test, run = await denied_unheard(agent, lambda: facts.update(balance=2), lambda: facts.update(balance=1), True)
    replacement = await test.approval(run)
    assert paid == [] and "restore" in replacement.why_asked
    await test.approve(replacement)
    await run.result()
    assert paid == [100]


async def test_a_call_does_not_go_back_under_its_allowance_if_its_approval_is_lost(denied_unheard):
    paid, objections = [], []
    agent = shop(paid, allowance=Allowance(amount=lambda _: 1, each=5, when=lambda _: not objections, sample=0))
    _, run = await denied_unheard(agent, lambda: objections.append("no"), objections.clear, False)
    assert ((await run.result()).status, paid) == ("completed", [])
    assert "a restore of the store has lost its approval" in observed(agent.model)[0].text


async def test_a_run_that_waits_goes_on_if_its_call_is_refused_for_a_lost_approval(harness, url, monkeypatch):
    paid, objections, (reached, go) = [], [], hold_calls(monkeypatch)
    allowance = Allowance(amount=lambda _: 1, each=5, when=lambda _: not objections, sample=0)
    test = await harness(shop(paid, allowance=allowance), store=url)
    run = await test.client.start("shop", "go")
    await reached.wait()
    restore = await back_up(url)
    objections.append("no")
    go.set()
    await eventually(lambda: shown_by(test.client.temporal.get_workflow_handle(run.id)))
    await recovered(test, restore)
    assert ((await run.result()).status, paid) == ("completed", [])


async def test_a_reset_leaves_the_replacement_of_a_lost_approval_open(lost_approval, monkeypatch):
    test, run, paid, signal_lost = lost_approval
    await signal_lost("decide", ANN_APPROVES)
    replacement = await test.approval(run)
    claimed, go = hold_calls(monkeypatch, once_run=True)
    await reset(test.client.temporal, run.id, before_first("call"))
    await claimed.wait()
    go.set()
    assert (await test.client.decide(replacement.approval_id, "approve", "ann")).counted
    await test.client.run(run.id).result()
    assert paid == [100]


async def test_a_lost_approval_is_replaced_only_once(lost_approval, monkeypatch):
    test, run, paid, signal_lost = lost_approval
    status = settling._status

    async def failing_until_approved(*arguments, **named):
        if await test.client.pending():
            raise StoreUnavailable("It is down.")
        return await status(*arguments, **named)

    async def failing_once_more(*arguments, **named):
        await failing_until_approved(*arguments, **named)
        monkeypatch.setattr(settling, "_status", status)
        raise StoreUnavailable("It is down.")

    monkeypatch.setattr(settling, "_status", failing_once_more)
    await signal_lost("decide", ANN_APPROVES)
    await test.approve(await test.approval(run))
    await eventually(lambda: paid)
    assert len(await audit_of(test.client, run, "approval.opened")) == 2


async def test_a_sub_agent_asks_again_if_the_approval_before_a_lost_one_is_given_afresh(harness, url):
    paid, facts = [], {"balance": 1}
    billing = agents.agent("billing", agents.paying(paid, facts=lambda _: dict(facts)))
    test = await harness(agents.agent("desk", billing), store=url)
    run = await test.client.start("desk", agents.task(agents.to("billing", agents.pay(1))))
    first, restore = await test.approval(run), await back_up(url)
    root, child = (test.client.temporal.get_workflow_handle(one) for one in (run.id, first.workflow_id))
    facts["balance"] = 2
    await root.signal("decide", {"approval_id": first.approval_id, **ANN_APPROVES})
    (second,) = await eventually(lambda: shown_by(child, first.approval_id))
    await restore()
    facts["balance"] = 1
    await child.signal("decide", {"approval_id": second, "verdict": "deny", "approver": "bob"})
    await eventually(lambda: shown_by(child, first.approval_id, second))
    assert paid == [] and "restore" in (await test.approval(run)).why_asked


async def test_a_withdrawal_holds_although_the_approval_that_it_names_is_lost(second_approval, monkeypatch):
    test, run, paid, signal_second, go_back = second_approval
    due, status = [True], settling._status

    async def failing_over(*arguments, **options):
        if due and await audit_of(test.client, run, "approval.withdrawn"):
            due.clear()
            await go_back()
            raise StoreUnavailable("It has failed over.")
        return await status(*arguments, **options)

    monkeypatch.setattr(settling, "_status", failing_over)
    await signal_second("withdraw", {})
    await acknowledge(test)
    assert [one.why for one in (await run.result()).not_run] == ["withdrawn"] and paid == []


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
