import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest, ResetStickyTaskQueueRequest
from temporalio.client import WorkflowFailureError

from bramka import Approval, InvalidInput, Limits, Risk, RunFailed, ToolContext, tool
from bramka.core.base.errors import ModelError
from bramka.core.base.steps import RECHECK_SIGNAL
from bramka.models import Reply, Stop, Usage
from bramka.testing import ScriptedModel, call
from bramka.workflows import run as workflow_run
from tests.processes import eventually
from tests.records import audit_of, before_first, histories, reset
from tests.trees.agents import agent, obey, pay, paying, task, to


async def approvals(run, count=1):
    async def enough():
        return found if len(found := await run.pending()) == count else None

    return await eventually(enough)


async def ends_as(temporal, workflow_id, status):
    async def has():
        return (await temporal.get_workflow_handle(workflow_id).describe()).status.name == status

    await eventually(has)


async def test_a_child_has_its_own_policy_and_output_and_its_parents_tenant_context_and_starter(
    harness, temporal, store_url
):
    class Customer(BaseModel):
        customer: str
        plan: str = "free"

    class Outcome(BaseModel):
        said: str

    seen = []

    @tool(Risk.CRITICAL)
    async def pay(ctx: ToolContext, cents: int) -> str:
        seen.append((ctx.agent, ctx.tenant, ctx.context, ctx.typed.plan))
        return "paid"

    def answer(request):
        said = json.dumps({"said": obey(request)}) if request.step else None
        return Reply(text=said, stop=Stop.ANSWER, usage=Usage(input_tokens=7)) if said else obey(request)

    policy = Approval(self_approval=False)
    billing = agent(
        "billing", pay, script=answer, context=Customer, output=Outcome, approval=policy, instructions="Bill."
    )
    test = await harness(agent("desk", billing), store=store_url)
    about = {"tenant": "acme", "context": {"customer": "c1", "channel": "web"}, "starter": "sam"}
    run = await test.client.start("desk", task(to("billing", call("pay", cents=700))), **about)
    approval, handle = await test.approval(run), temporal.get_workflow_handle(run.id)
    assert (approval.agent, approval.on_behalf_of, approval.root_workflow_id) == ("billing", ["desk"], run.id)
    assert (await temporal.get_workflow_handle(approval.workflow_id).describe()).parent_id == run.id
    assert [one["approval_id"] for one in await eventually(lambda: handle.query("pending"))] == [approval.approval_id]
    assert (await run.state()).phase == "waiting"
    with pytest.raises(InvalidInput, match="sam triggered this run"):
        await test.approve(approval, "sam")

    await handle.signal("decide", {"approval_id": approval.approval_id, "verdict": "approve", "approver": "ann"})
    result = await run.result()
    assert (result.output, result.steps, result.usage.input_tokens) == ('{"said": "paid"}', 4, 7)
    assert [(e.agent, e.tool, e.approvers, e.result) for e in result.effects] == [("billing", "pay", ["ann"], "paid")]
    assert seen == [("billing", "acme", {"customer": "c1", "plan": "free"}, "free")]
    assert billing.model.requests[0].instructions.startswith("Bill.")
    told = [event.type async for event in run.stream() if event.tool == "pay"]
    assert told == ["approval_opened", "approval_closed", "call_started", "call_ended"]

    # Neither a caller nor a second workflow can pose as that child.
    forged = {"agent": "billing", "task": "", "delegated_by": "c_" + approval.workflow_id.rpartition("-c_")[2]}
    with pytest.raises(WorkflowFailureError) as failure:
        await temporal.execute_workflow("AgentRun", forged, id=f"{run.id}-forged", task_queue=test.task_queue)
    assert "delegated_by is for a parent run" in failure.value.cause.message
    assert "Start a run" in (await (await test.client.start_call("desk", "billing", {"task": "x"})).result()).result


async def test_children_work_at_once_and_the_parent_waits_through_continue_as_new(harness, temporal, monkeypatch):
    monkeypatch.setattr(workflow_run, "MAX_EVENTS", 40)
    paid = []
    billing = agent("billing", paying(paid, per_turn=5, editable=["cents"]))
    test = await harness(agent("desk", agent("team", billing), billing))
    run = await test.client.start(
        "desk", task([to("billing", pay(1)), to("team", to("billing", pay(2))), to("billing", pay(3))])
    )
    one, two, three = sorted(await approvals(run, 3), key=lambda approval: approval.arguments["cents"])
    assert two.on_behalf_of == ["desk", "team"]
    handle = temporal.get_workflow_handle(run.id)

    async def has_continued():
        await handle.signal("decide", "noise")
        return len(await histories(temporal, run.id)) > 2

    await eventually(has_continued)
    await test.approve(one)
    await handle.signal(
        "decide", {"approval_id": two.approval_id, "verdict": "amend", "approver": "ann", "arguments": {"cents": 20}}
    )
    await handle.signal("withdraw", {"approval_id": three.approval_id})
    result = await test.client.run(run.id).result()
    assert (sorted(paid), [(n.agent, n.why) for n in result.not_run]) == ([1, 20], [("billing", "withdrawn")])
    assert result.output.startswith("paid 1 | [An approver changed") and len(result.effects) == 2


async def test_a_child_that_fails_is_a_tool_error_that_lists_what_it_had_done(harness):
    class Needs(BaseModel):
        customer: str

    def breaks(request):
        if request.step:
            raise ModelError("The model is gone.")
        return obey(request)

    paid, mail = [], []
    billing = agent("billing", paying(paid, Risk.REVERSIBLE), script=breaks)
    desk = agent(
        "desk", billing, agent("typed", context=Needs), replace(paying(mail, Risk.REVERSIBLE), name="announce")
    )
    test = await harness(desk)
    run = await test.client.start("desk", task([to("billing", pay(7)), to("typed"), call("announce", cents=7)]))
    result = await run.result()
    failed, unbegun, skipped = desk.model.requests[-1].messages[-1].results
    assert failed.is_error and "The model is gone" in failed.text and '- pay {"cents": 7}: done' in failed.text
    assert unbegun.is_error and "changed nothing" in unbegun.text and "does not fit Needs" in unbegun.text
    assert skipped.text.startswith("Not run") and (paid, mail) == ([7], [])
    assert (result.status, [effect.agent for effect in result.effects]) == ("completed", ["billing"])
    (child, *_) = await audit_of(test.client, run, "run.delegated")
    with pytest.raises(InvalidInput, match="sub-agent's"):
        await test.client.run(child["sub_run"]).resume()


async def test_a_delegation_after_a_denied_call_does_not_start(harness):
    paid = []
    billing = agent("billing", paying(paid, Risk.REVERSIBLE))
    test = await harness(agent("desk", billing, paying(paid)))
    run = await test.client.start("desk", task([pay(1), to("billing", pay(2))]))
    await test.deny(await test.approval(run))
    assert "Not run: the call to pay before it" in (await run.result()).output
    assert (paid, billing.model.requests) == ([], [])


async def test_cancelling_the_parent_closes_approvals_below_and_waits_for_an_effect_that_has_started(harness, temporal):
    paid, started, release = [], asyncio.Event(), asyncio.Event()

    @tool(Risk.REVERSIBLE)
    async def slow() -> str:
        started.set()
        await release.wait()
        return "written"

    billing = agent("billing", paying(paid), slow)
    test = await harness(agent("desk", agent("team", billing), billing))
    run = await test.client.start(
        "desk", task([to("team", to("billing", pay(700))), to("billing", call("slow"), pay(1))])
    )
    approval = await test.approval(run)
    await started.wait()
    await run.cancel()
    await ends_as(temporal, approval.workflow_id, "CANCELED")
    assert (await test.client.decide(approval.approval_id, "approve", "ann")).status == "cancelled"
    assert (await temporal.get_workflow_handle(run.id).describe()).status.name == "RUNNING"
    release.set()
    with pytest.raises(RunFailed) as failure:
        await run.result()
    assert [(effect.tool, effect.outcome) for effect in failure.value.result.effects] == [("slow", "done")]
    assert (paid, [one.why for one in failure.value.result.not_run], await test.client.pending()) == (
        [],
        ["skipped"],
        [],
    )


@pytest.mark.parametrize("approved_at_once", [True, False])
async def test_a_terminated_parents_child_pays_nothing(harness, temporal, approved_at_once):
    paid = []
    test = await harness(agent("desk", agent("billing", paying(paid))))
    run = await test.client.start("desk", task(to("billing", pay(700))))
    approval = await test.approval(run)
    await temporal.get_workflow_handle(run.id).terminate()
    if approved_at_once:  # Before any worker has noticed.
        await test.client.decide(approval.approval_id, "approve", "ann")

    async def has_ended():
        return (await temporal.get_workflow_handle(approval.workflow_id).describe()).status.name != "RUNNING"

    await eventually(has_ended)
    assert (paid, await test.client.pending()) == ([], [])


async def test_a_terminated_child_is_a_tool_error(harness, temporal):
    test = await harness(agent("desk", agent("billing", paying([]))))
    run = await test.client.start("desk", task(to("billing", pay(700))))
    await temporal.get_workflow_handle((await test.approval(run)).workflow_id).terminate()
    assert (await run.result()).output == "Agent billing gave no answer: it ended as terminated. It changed nothing."


async def test_no_reset_of_parent_or_child_repeats_an_effect(harness, temporal):
    paid = []
    test = await harness(agent("desk", agent("billing", paying(paid, per_turn=5))))
    run = await test.client.start("desk", task(to("billing", pay(1), pay(2))))
    await test.approve(await test.approval(run))
    await eventually(lambda: paid)
    orphaned = await eventually(lambda: _second(run))

    await reset(temporal, run.id, before_first("delegate"))  # The same call, and so the same child.
    await reset(temporal, run.id, before_first("think"))  # A new call, and a new child.
    await test.client.decide(orphaned.approval_id, "approve", "ann")
    run = test.client.run(run.id)
    again = await eventually(lambda: _second(run, unlike=orphaned))
    await test.approve(again)
    assert ((await run.result()).output, paid) == ("paid 2", [1, 2])
    done = [one for one in await audit_of(test.client, run, "run.relayed") if one.get("outcome") == "done"]
    assert [one.get("repeats") for one in done] == [None, done[0]["call_id"], None]

    await reset(temporal, again.workflow_id, before_first("think"))
    await eventually(lambda: _has_ended(temporal, again.workflow_id))
    assert (paid, await test.client.pending()) == ([1, 2], [])


async def _second(run, unlike=None):
    found = [one for one in await run.pending() if one.arguments["cents"] == 2]
    return next((one for one in found if not unlike or one.workflow_id != unlike.workflow_id), None)


async def _has_ended(temporal, workflow_id):
    return (await temporal.get_workflow_handle(workflow_id).describe()).status.name != "RUNNING"


async def test_decisions_sent_to_parent_and_child_count_in_order_and_by_the_deadline_with_no_worker_up(deployment):
    worker = await deployment.worker("tests/apps/front_desk.py", APPROVAL_SECONDS=12)
    temporal, runs = deployment.temporal, [await deployment.client.start("desk", str(cents)) for cents in (1, 2, 3)]
    waiting = [(await deployment.approvals(run))[0] for run in runs]
    await worker.stop()

    async def send(to, approval, verdict):
        decision = {"approval_id": approval.approval_id, "verdict": verdict, "approver": "ann"}
        await temporal.get_workflow_handle(to).signal("decide", decision)

    await send(runs[0].id, waiting[0], "approve")
    await send(runs[1].id, waiting[1], "deny")
    await send(waiting[1].workflow_id, waiting[1], "approve")
    await send(waiting[2].workflow_id, waiting[2], "deny")
    await send(runs[2].id, waiting[2], "approve")

    await eventually(lambda: datetime.now(UTC) > max(one.expires_at for one in waiting))
    await deployment.worker("tests/apps/front_desk.py", APPROVAL_SECONDS=12)
    results = [await run.result() for run in runs]
    assert [[one.why for one in result.not_run] for result in results] == [[], ["denied"], ["denied"]]
    assert (deployment.folder / "bank.jsonl").read_text() == "1\n"


@pytest.mark.parametrize("named", ["the approval", "the task"])
async def test_a_chat_hears_a_message_while_a_child_waits_and_can_take_its_call_back(harness, named):
    paid, reading, release = [], asyncio.Event(), asyncio.Event()

    async def desk(request):
        last = request.messages[-1]
        if last.role == "user" and last.text == "Never mind.":
            pending = request.messages[-2].results[0].text
            assert 'pay {"cents": 700}' in pending
            reading.set()
            await release.wait()
            ids = [word.strip(").") for word in pending.split() if word.startswith("a_")]
            return call("withdraw_approval", approval_id=ids[named == "the task"])
        return obey(request)

    test = await harness(agent("desk", agent("billing", paying(paid)), script=desk))
    run = await test.client.start("desk", task(to("billing", pay(700))), chat=True)
    approval = await test.approval(run)
    message = await run.send("Never mind.")
    await reading.wait()
    assert (await run.pending())[0].messages == ["Never mind."]
    await test.approve(approval)  # It is held, since the chat has not finished with the message.
    child = test.client.temporal.get_workflow_handle(approval.workflow_id)

    async def is_held():
        return any(one.attempt > 1 for one in (await child.describe()).raw_description.pending_activities)

    await eventually(is_held)
    release.set()
    assert (await run.reply(message)).text.startswith("Withdrawn")
    late = (await run.reply()).text
    assert "withdrawn" in late and ("It changed nothing" in late) == (named == "the task")
    await run.close()
    assert (paid, (await run.result()).effects) == ([], [])
    assert [item.approval_id for item in await run.messages() if item.role == "approval"] == [approval.approval_id]


async def test_a_chat_that_ends_at_its_budget_ends_its_children(harness, temporal):
    def spends(request):
        said = obey(request)
        return (
            Reply(text=said, stop=Stop.ANSWER, usage=Usage(input_tokens=9_999, output_tokens=1))
            if isinstance(said, str)
            else said
        )

    test = await harness(agent("desk", agent("billing", paying([])), script=spends, limits=Limits(tokens=10_000)))
    run = await test.client.start("desk", task(to("billing", pay(700))), chat=True)
    approval = await test.approval(run)
    await run.send(task())
    await run.send(task())
    result = await run.result()
    assert (result.status, [one.why for one in result.not_run]) == ("token_limit", ["skipped"])
    await ends_as(temporal, approval.workflow_id, "CANCELED")


async def test_a_harness_puts_a_scripted_agent_in_the_place_of_a_sub_agent(harness):
    billing = replace(agent("billing"), model="claude-sonnet-5-6")
    test = await harness(agent("desk", billing), replace(billing, model=ScriptedModel("Scripted.")))
    assert (await (await test.client.start("desk", task(to("billing")))).result()).output == "Scripted."


async def test_a_denial_that_waits_behind_the_parents_workflow_task_counts_before_a_later_approval(deployment):
    worker = await deployment.worker("tests/apps/front_desk.py", APPROVAL_SECONDS=300)
    temporal, run = deployment.temporal, await deployment.client.start("desk", "1")
    (approval,), parent = await deployment.approvals(run), temporal.get_workflow_handle(run.id)
    child = temporal.get_workflow_handle(approval.workflow_id)

    async def is_at_rest():
        described = [(await handle.describe()).raw_description for handle in (parent, child)]
        return not any(one.pending_activities or one.HasField("pending_workflow_task") for one in described)

    await eventually(lambda: parent.query("pending"))
    await eventually(is_at_rest)
    await worker.stop()

    # A worker takes a task of the parent's and dies. Until that task times out, the denial is in no history.
    service, about = temporal.workflow_service, {"namespace": temporal.namespace}
    for one in (parent, child):
        await service.reset_sticky_task_queue(ResetStickyTaskQueueRequest(**about, execution={"workflow_id": one.id}))
    await parent.signal(RECHECK_SIGNAL)
    poll = PollWorkflowTaskQueueRequest(**about, task_queue={"name": deployment.task_queue})
    while (await service.poll_workflow_task_queue(poll)).workflow_execution.workflow_id != run.id:
        pass
    for name, verdict in [(run.id, "deny"), (approval.workflow_id, "approve")]:
        decision = {"approval_id": approval.approval_id, "verdict": verdict, "approver": "ann"}
        await temporal.get_workflow_handle(name).signal("decide", decision)
    await deployment.worker("tests/apps/front_desk.py", APPROVAL_SECONDS=300)
    assert [one.why for one in (await run.result()).not_run] == ["denied"]
