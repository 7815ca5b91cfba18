"""A run waits for its approval while one deploy replaces another."""

import json
import uuid
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator
from temporalio.common import RetryPolicy

from bramka import Agent, Approval, Risk
from bramka.activities.witness import Witness
from bramka.models import Reply
from bramka.testing import ScriptedModel, call
from tests.processes import eventually
from tests.promises.conftest import WAIT
from tests.records import audit_of, observed


async def test_new_prose_changes_nothing_for_a_waiting_run(site):
    await site.waiting(site.agent(agent={"instructions": "Old."}))
    async with site.deploy(site.agent(doc="Reworded.", agent={"instructions": "New."})):
        await site.approve()
        await site.run.result()
    request = site.model.requests[-1]
    assert (site.ran, request.instructions, request.tools[0].description) == (["a", "note"], "Old.", "Refund.")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"name": "repay"}, "no longer deployed"),
        ({"hint": int}, "invalid arguments"),
        ({"check": lambda call: "Refunds are paused."}, "Refunds are paused."),
    ],
    ids=["gone", "schema", "rule"],
)
async def test_an_approval_closes_at_once_if_its_call_can_no_longer_run(site, change, reason):
    await site.waiting(site.agent())
    async with site.deploy(site.agent(**change)):
        assert (await site.run.result()).status == "completed"
    assert site.ran == ["note"] and reason in observed(site.model)[0].text
    assert reason.rstrip(".") in (await site.approve()).detail


async def test_a_rule_that_raises_during_a_deploy_closes_nothing(site):
    asked = []

    def check(call):
        asked.append(call)
        if len(asked) == 1:
            raise ConnectionError

    await site.waiting(site.agent())
    async with site.deploy(site.agent(check=check)):
        await eventually(lambda: asked)
        await site.approve()
        await site.run.result()
    assert site.ran == ["a", "note"]


@pytest.mark.parametrize(("change", "ran"), [({"hint": str | int}, "a"), ({"extra": None}, ("a", None))])
async def test_a_call_that_validates_to_the_same_values_runs_on_its_approval(site, change, ran):
    await site.waiting(site.agent())
    async with site.deploy(site.agent(**change)):
        await site.approve()
        await site.run.result()
    assert site.ran == [ran, "note"]


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize(
    ("change", "ran", "named", "was"),
    [
        ({"extra": "EUR"}, ("a", "EUR"), "currency (new)", {}),
        ({"hint": Annotated[str, AfterValidator(str.upper)]}, "A", "order", {"order": "a"}),
    ],
    ids=["default", "validator"],
)
async def test_changed_values_void_an_approval_and_a_new_one_shows_them(site, change, ran, named, was, approved):
    await site.waiting(site.agent())
    if approved:
        await site.approve(wait=timedelta(0))

    async def asked_again():
        return [one for one in await site.run.pending() if one.approval_id != site.approval.approval_id]

    async with site.deploy(site.agent(**change)):
        (again,) = await eventually(asked_again)
        assert named in again.warnings[0] and again.amended_from == was and site.ran == []
        assert (await site.approve()).status == "cancelled"
        await site.approve(again)
        await site.run.result()
    assert site.ran == [ran, "note"]


async def test_temporal_is_told_of_an_approval_that_a_deploy_opens(site):
    async def marked():
        pages = Witness(site.client.temporal, site.client._store)._backwards()
        return [one.approval_id async for page in pages for mark in page for one in mark.asked_again]

    await site.waiting(site.agent())
    async with site.deploy(site.agent(extra="EUR")):
        assert await eventually(marked) == [one.approval_id for one in await site.run.pending()]


async def test_a_denial_that_no_worker_has_judged_outlives_a_deploy(site):
    await site.waiting(site.agent())
    await site.client.decide(site.approval.approval_id, "deny_always", "lead", comment="Fraud.", wait=timedelta(0))
    async with site.deploy(site.agent(extra="EUR")):
        assert [one.why for one in (await site.run.result()).not_run] == ["denied"]
    assert len(await audit_of(site.client, site.run, "approval.opened")) == 1


@pytest.mark.parametrize("approved", [False, True])
async def test_an_approval_is_void_once_its_facts_can_no_longer_be_checked(site, approved):
    await site.waiting(site.agent(facts=lambda call: {"Card": "as paid"}))
    if approved:
        await site.approve(wait=timedelta(0))

    async def asked_again():
        return [one for one in await site.run.pending() if one.approval_id != site.approval.approval_id]

    async with site.deploy(site.agent()):
        (again,) = await eventually(asked_again)
        assert again.facts == {} and "facts" in again.warnings[0] and site.ran == []


async def test_an_approved_call_that_is_asked_about_again_behind_another_can_be_amended(site):
    site.model = ScriptedModel([call("refund", order="a"), call("refund", order="b")], "Done.")
    async with site.deploy(site.agent(editable=["order"], per_turn=5)):
        run = await site.client.start("shop", "go")
        await site.approve((await eventually(run.pending))[1])

    async def both_asked_again():
        found = [one for one in await run.pending() if "currency" in one.arguments]
        return len(found) == 2 and sorted(found, key=lambda one: one.arguments["order"])

    async with site.deploy(site.agent(editable=["order"], per_turn=5, extra="EUR")):
        a, b = await eventually(both_asked_again)
        await site.client.decide(b.approval_id, "amend", "lead", arguments={"order": "c"}, wait=WAIT)
        await site.approve(a)
        await run.result()
    assert site.ran == [("a", "EUR"), ("c", "EUR")]


async def test_a_stricter_policy_shows_on_a_waiting_approval_at_once(site):
    await site.waiting(site.agent())

    async def signed():
        return (await site.run.pending())[0].signed

    async with site.deploy(site.agent(approval=lambda call: Approval(groups=["finance"]))):
        await eventually(signed)
        assert (await site.approve()).status == "unauthorised"


async def test_a_chat_takes_up_a_deploy_at_its_next_turn_and_never_goes_back_while_it_serves(site):
    signed = Reply(text="Hello.", native={"signed": "thinking"})
    site.model = ScriptedModel(lambda request: call("refund", order="a") if request.step == 1 else signed)
    old, new = site.agent(agent={"instructions": "Old."}), site.agent(extra="EUR", agent={"instructions": "New."})

    async def say(text):
        turns = (await run.state()).turns
        await run.send(text)
        await eventually(lambda: _has_turns(run, turns + 1))
        return site.model.requests[-1].instructions

    async with site.deploy(old):
        run = await site.client.start("shop", "hi", chat=True)
        await eventually(lambda: _has_turns(run, 1))
    async with site.deploy(new):
        await run.send("refund")
        (approval,) = await eventually(run.pending)
        async with site.deploy(old):
            await site.approve(approval)
            await eventually(lambda: _has_turns(run, 2))
            assert {await say(str(n)) for n in range(6)} == {"New."}
    async with site.deploy(old):
        assert await say("after the rollback") == "Old."
    assert all(m.native is None for m in site.model.requests[-1].messages if m.role == "assistant")
    first, _ = await audit_of(site.client, run, "agent.updated")
    assert (first["instructions_changed"], first["tools_changed"], site.ran) == (True, ["refund"], [("a", "EUR")])


async def _has_turns(run, count):
    return (await run.state()).turns >= count


async def test_check_says_beforehand_what_code_would_do_to_open_runs(deployment):
    app = """
from bramka import Agent, Risk, tool
from bramka.testing import ScriptedModel, call

@tool(Risk.CRITICAL)
def refund({}) -> str:
    return "paid"

shop = Agent("{}", model=ScriptedModel(call("refund", order="a"), "Done."), tools=[refund])
"""

    async def check(parameters, name="shop", *flags):
        (file := deployment.folder / f"app_{uuid.uuid4().hex}.py").write_text(app.format(parameters, name))
        return await deployment.bramka("check", file, "--open-runs", *flags)

    (deployment.folder / "first.py").write_text(app.format("order: str", "shop"))
    await deployment.worker(deployment.folder / "first.py")
    run = await deployment.client.start("shop", "go", chat=True)
    waiting = await deployment.approvals(run)
    changed = await check("order: str, currency: str = 'EUR'", "shop", "--json")
    assert [json.loads(line)["fate"] for line in changed.stdout.splitlines()] == ["updates", "asks_again"]
    closing, renamed = await check("order: int"), await check("order: str", "store")
    assert (changed.returncode, closing.returncode, renamed.returncode) == (0, 1, 1)
    assert waiting[0].approval_id in closing.stdout and "does not have its agent" in renamed.stdout
    assert await run.pending() == waiting


@pytest.mark.parametrize("strict", ["frozen", "live"])
async def test_of_the_frozen_and_the_live_class_the_stricter_holds(site, strict):
    agents = [site.agent(note=(Risk.IRREVERSIBLE, {})), site.agent()]
    await site.waiting(agents[strict == "live"])
    async with site.deploy(agents[strict == "frozen"]):
        await site.approve()
        assert [approval.tool for approval in await eventually(site.run.pending)] == ["note"]
    assert site.ran == ["a"]


@pytest.mark.parametrize("strict", ["frozen", "live"])
async def test_of_the_frozen_and_the_live_approvers_the_stricter_hold(site, strict):
    agents = [site.agent(approval=Approval(approvers=["cfo"])), site.agent()]
    await site.waiting(agents[strict == "live"])
    async with site.deploy(agents[strict == "frozen"]):
        assert (await site.approve()).status == "unauthorised"


async def test_a_rule_that_a_deploy_removed_allows_nothing(site):
    await site.waiting(site.agent(note=(Risk.REVERSIBLE, {"check": lambda call: "No."})))
    async with site.deploy(site.agent()):
        await site.approve()
        await site.run.result()
    assert site.ran == ["a"] and "no longer deployed" in observed(site.model)[1].text


async def test_a_worker_that_lacks_the_agent_leaves_the_run_to_one_that_has_it(site, temporal):
    await site.waiting(site.agent())

    async def failed_once():
        pending = (await temporal.get_workflow_handle(site.run.id).describe()).raw_description.pending_activities
        return any("Unknown agent" in activity.last_failure.message for activity in pending)

    async with site.deploy(Agent("other")):
        await site.approve()
        await eventually(failed_once)
    async with site.deploy(site.agent()):
        assert (await site.run.result()).status == "completed"
    assert site.ran == ["a", "note"]


async def test_a_decision_survives_a_retry_of_the_whole_workflow(site, temporal):
    start = {"agent": "shop", "tool": "refund", "arguments": {"order": "a"}}
    options = {
        "run_timeout": timedelta(seconds=10),
        "retry_policy": RetryPolicy(initial_interval=timedelta(seconds=0.1)),
    }
    async with site.deploy(site.agent()):
        first = await temporal.start_workflow("GatedCall", start, id=site.queue, task_queue=site.queue, **options)
        (approval,) = await eventually(site.client.pending)
    await site.approve(approval, wait=timedelta(0))

    async def retried():
        return (await temporal.get_workflow_handle(first.id).describe()).run_id != first.result_run_id

    await eventually(retried)
    async with site.deploy(site.agent()):
        assert (await first.result())["outcome"] == "done"
    assert site.ran == ["a"]


async def test_a_waiting_call_follows_a_rollback_though_so_many_wait_that_rounds_are_left_out(site, monkeypatch):
    monkeypatch.setattr("bramka.workers.deploys.PERIOD", 0.05)
    monkeypatch.setattr("bramka.workers.deploys._CALLS_A_PERIOD", 1)

    async def shows(order):
        return [one.arguments for one in await site.run.pending()] == [{"order": order}]

    old = site.agent(hint=Annotated[str, AfterValidator(str.lower)])
    await site.waiting(old)
    async with site.deploy(old):
        async with site.deploy(site.agent(hint=Annotated[str, AfterValidator(str.upper)], doc="Refund in capitals.")):
            await eventually(lambda: shows("A"))
        await eventually(lambda: shows("a"))
