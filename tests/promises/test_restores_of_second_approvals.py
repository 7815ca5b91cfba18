"""If a restore loses a call's latest approval, no earlier consent counts in its place. The models are scripted."""

import asyncio
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator

from bramka import Agent, Allowance, Risk, tool
from bramka.activities import call as tool_activity
from bramka.activities import restoring, settling
from bramka.core.base.errors import StoreUnavailable
from bramka.store import recordings, recovery
from bramka.testing import ScriptedModel, call
from tests.backups import back_up
from tests.processes import eventually
from tests.promises.test_restores_of_decisions import ANN_APPROVES, hold_calls, recovered, shop
from tests.promises.test_restores_under_way import acknowledge, witness_of
from tests.records import audit_of, before_first, observed, reset
from tests.trees import agents

LOST = "a restore of the store has lost its latest approval"


async def not_run(run):
    return [one.why for one in (await run.result()).not_run]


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
    monkeypatch.setattr(recovery, "asked_again", lambda *_: ())


@pytest.fixture
async def lost_approval(unmarked, second_approval):
    *rest, go_back = second_approval
    await go_back()
    return rest


@pytest.mark.parametrize(("name", "said"), [("withdraw", {}), ("decide", {"verdict": "deny", "approver": "bob"})])
async def test_a_call_is_refused_if_its_latest_approval_is_lost(lost_approval, name, said):
    _, run, paid, signal_lost = lost_approval
    await signal_lost(name, said)
    assert (await not_run(run), paid) == (["refused"], [])


async def test_nobody_is_asked_about_a_call_of_a_run_that_has_ended_since_the_backup(second_approval):
    test, run, paid, signal_second, go_back = second_approval
    await signal_second("decide", {"verdict": "deny", "approver": "bob"})
    await run.result()
    await recovered(test, go_back)
    (finished,) = await audit_of(test.client, run, "call.finished")
    assert (finished["outcome"], await test.client.pending(), paid) == ("refused", [], [])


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


async def test_a_call_is_refused_although_its_workflow_never_heard_of_the_lost_approval(denied_unheard):
    paid, facts = [], {"balance": 1}
    agent = shop(paid, facts=lambda _: dict(facts))
    test, run = await denied_unheard(agent, lambda: facts.update(balance=2), lambda: facts.update(balance=1), True)
    assert (await not_run(run), paid) == (["refused"], []) and LOST in observed(agent.model)[0].text
    (recording,) = [one async for one in recordings.stream(test.client._store, recordings.Selection())]
    assert [call.turned_down for call in recording.calls] == [True]  # A simulation counts it as the store does.


async def test_neither_the_call_nor_its_repeat_goes_back_under_an_allowance(denied_unheard):
    paid, objections, model = [], [], ScriptedModel(agents.pay(100), agents.pay(100), "Done.")
    allowance = Allowance(amount=lambda _: 1, each=5, when=lambda _: not objections, sample=0)
    agent = Agent("shop", model=model, tools=[agents.paying(paid, per_turn=5, allowance=allowance)])
    test, run = await denied_unheard(agent, lambda: objections.append("no"), objections.clear, False)
    await test.deny(await test.approval(run))
    assert (await not_run(run), paid) == (["refused", "denied"], [])


async def test_an_amendment_that_met_changed_facts_is_not_judged_again_as_consent(harness, url, monkeypatch):
    paid, facts, status, due = [], {"balance": 1}, settling._status, [True]
    test = await harness(shop(paid, facts=lambda _: dict(facts), editable=["cents"]), store=url)
    run = await test.client.start("shop", "go")
    first, restore = await test.approval(run), await back_up(url)

    async def failing_over(*arguments, **options):
        if due:
            due.clear()
            (second,) = await test.client.pending()
            await test.client.decide(second.approval_id, "deny", "bob", wait=timedelta(0))
            facts["balance"] = 1
            await recovered(test, restore)
            raise StoreUnavailable("It has failed over.")
        return await status(*arguments, **options)

    await eventually(lambda: shown_by(test.client.temporal.get_workflow_handle(run.id)))
    monkeypatch.setattr(settling, "_status", failing_over)
    facts["balance"] = 2
    await test.client.decide(first.approval_id, "amend", "ann", arguments={"cents": 50}, wait=timedelta(0))
    assert (await not_run(run), paid) == (["refused"], [])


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


async def test_a_reset_does_not_bring_back_the_earlier_consent(lost_approval):
    test, run, paid, signal_lost = lost_approval
    await signal_lost("decide", ANN_APPROVES)
    await run.result()
    await reset(test.client.temporal, run.id, before_first("call"))
    assert (await not_run(test.client.run(run.id)), paid) == (["refused"], [])


async def test_a_sub_agents_call_is_refused_if_the_approval_before_a_lost_one_is_given_afresh(harness, url):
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
    assert LOST in (await run.result()).output and paid == []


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


async def opened_by_the_deploy(site):
    handle = site.client.temporal.get_workflow_handle(site.run.id)
    (second,) = await eventually(lambda: shown_by(handle, site.approval.approval_id))
    return handle, {"approval_id": second, "verdict": "deny", "approver": "bob"}


async def test_a_denied_calls_repeat_needs_a_person_although_its_first_approval_is_open_again(site, monkeypatch):
    objections, status = ["no"], settling._status
    site.model = ScriptedModel(call("refund", order="a"), call("refund", order="a"), "Done.")
    options = {
        "allowance": Allowance(amount=lambda _: 1, each=5, when=lambda _: not objections, sample=0),
        "per_turn": 5,
    }
    await site.waiting(site.agent(**options))
    restore = await back_up(site.store)

    async def failing_over(runtime, run, ids, gates, **options):
        if objections and any(gate.state == "denied" for gate in gates):
            objections.clear()
            await recovered(site, restore)
        return await status(runtime, run, ids, gates, **options)

    monkeypatch.setattr(settling, "_status", failing_over)
    async with site.deploy(site.agent(extra="EUR", **options)):
        handle, denial = await opened_by_the_deploy(site)
        await handle.signal("decide", denial)
        (repeat,) = await eventually(lambda: shown_by(handle, site.approval.approval_id, denial["approval_id"]))
        await site.client.decide(repeat, "deny", "bob")
        assert (await not_run(site.run), site.ran) == (["refused", "denied"], [])


@pytest.mark.parametrize("marked", [True, False])
async def test_an_amendment_on_the_first_approval_does_not_beat_a_denial_of_the_lost_one(
    site, monkeypatch, request, marked
):
    go, revive = asyncio.Event(), settling.revive_if_reset
    if not marked:
        request.getfixturevalue("unmarked")
    site.model = ScriptedModel(call("refund", order="a"), "Done.")
    await site.waiting(site.agent(editable=["order"]))
    restore = await back_up(site.store)

    async def held(*arguments):
        await go.wait()
        await revive(*arguments)

    async with site.deploy(site.agent(editable=["order"], hint=Annotated[str, AfterValidator(str.upper)])):
        handle, denial = await opened_by_the_deploy(site)
        monkeypatch.setattr(settling, "revive_if_reset", held)
        await handle.signal("decide", denial)
        amendment = {"verdict": "amend", "approver": "ann", "arguments": {"order": "b"}}
        await handle.signal("decide", {"approval_id": site.approval.approval_id, **amendment})
        await (recovered(site, restore) if marked else restore())
        go.set()
        assert ((await not_run(site.run))[-1], site.ran) == ("refused", [])


async def test_an_argument_is_not_taken_for_a_lost_approval(harness):
    @tool(
        Risk.CRITICAL,
        per_turn=5,
        check=lambda call: "No." if call.arguments["lost_approval"] else None,
        allowance=Allowance(amount=lambda _: 1, each=5, sample=0),
    )
    async def pay(lost_approval: bool) -> str:
        return "paid"

    model = ScriptedModel(call("pay", lost_approval=True), call("pay", lost_approval=False), "Done.")
    test = await harness(Agent("shop", model=model, tools=[pay]))
    result = await (await test.client.start("shop", "go")).result()
    assert [effect.outcome for effect in result.effects] == ["done"]
