"""What shows, reads or erases a run follows its tree. The models are scripted."""

import asyncio
import json
import runpy
import sys
from dataclasses import replace
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel

from bramka import About, Allowance, Approval, Limits, Quota, Risk, Sensitive, tool
from bramka.core.gate.people import Person, Viewer
from bramka.guardrails import PersonalData, PrivacyRouter
from bramka.store import Store
from bramka.testing import Harness, ScriptedModel, call
from bramka.workers.inbox import views
from tests.erasing import everything
from tests.processes import ROOT
from tests.recorded import bramka, objects
from tests.servers.otlp import Receiver
from tests.trees.agents import agent, pay, paying, task, to

PIN, EMAIL = "pin-774411", "kim@example.com"


class Card(BaseModel):
    pin: Annotated[str, Sensitive]


class Visit(BaseModel):
    note: str


@tool(Risk.READ, about=About(reads_outside_text=True))
async def card() -> Card:
    return Card(pin=PIN)


def desk(paid=None, per_turn=3, check=None, when=None, **options):
    """Up to 100 is allowed unasked. The desk's approvers are not billing's."""
    allowance = Allowance(
        amount=lambda call: call.arguments["cents"],
        each=100,
        quotas=[Quota("all", total=9_000, per=timedelta(1))],
        when=when,
    )
    about, paid = About(sends_data_out=True), [] if paid is None else paid
    own = paying(paid, allowance=allowance, per_turn=10, about=about)
    billing = agent("billing", own, context=Visit, approval=Approval(groups=["finance"]))
    front = paying(paid, per_turn=per_turn, approval=Approval(groups=["desk"]))
    return agent("desk", card, front, billing.as_tool(check=check), **options)


async def record(test):
    async def play(name, steps, *verdicts):
        context = {"note": f"about {PIN}", "customer": name}
        run = await test.client.start("desk", task(*steps), id=name, context=context)
        for verdict in verdicts:
            await verdict(await test.approval(run), approver="lee", groups=["finance", "desk"])
        await run.result()

    await asyncio.gather(
        play("both", [call("card"), pay(500), to("billing", pay(700))], test.approve, test.approve),
        play("denied", [call("card"), pay(50), to("billing", pay(50), pay(60))], test.deny, test.deny),
        play("limit", [call("card"), to("billing", pay(1), pay(2)), to("billing", pay(3), pay(4))]),
    )


@pytest.fixture(scope="module")
async def recorded(temporal, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('trees')}/store.db"
    async with Harness(desk(), temporal=temporal, store=url) as test:
        await record(test)
    return url


@pytest.fixture
def app(tmp_path, monkeypatch):
    """`app(agent)` names a module that has this agent."""
    monkeypatch.chdir(tmp_path)

    def named(front):
        monkeypatch.setitem(sys.modules, "tree_app", SimpleNamespace(desk=front, __file__="tree_app.py"))
        return "tree_app"

    return named


async def test_show_and_runs_have_the_sub_agents_steps_and_mask_what_the_parent_learnt(recorded):
    lines = await objects(recorded, "show", "both")
    calls = [(line["agent"], line["tool"]) for line in lines if line["kind"] == "tool"]
    assert calls == [("desk", "card"), ("desk", "pay"), ("desk", "billing"), ("billing", "pay")]
    (child,) = [line["sub_run"] for line in lines if line["sub_run"]]
    text = (await bramka(recorded, "show", "both")).stdout
    assert "billing: approval      pay approved" in text and "steps: 6" in text
    assert "on behalf of  desk" in (await bramka(recorded, "show", child)).stdout
    listed = await objects(recorded, "runs")
    (row,) = [row for row in listed if row["workflow_id"] == child]
    assert (row["on_behalf_of"], row["delegated_by"], row["context"]) == (["desk"], "both", {"note": "about [masked]"})
    assert PIN not in json.dumps([listed, lines])


async def test_a_page_shows_only_those_runs_of_a_tree_that_asked_its_viewer(recorded):
    def viewer(*groups):
        return Viewer(person=Person(name="max", groups=groups))

    def sub_runs(page):
        return [moment.sub_run for moment in page.run.moments if moment.sub_run]

    async with await Store.open(recorded) as store:
        (child,) = sub_runs(await store.read(views.run_page, viewer("desk", "finance"), "both", 0))
        assert [moment.arguments for moment in child.moments if moment.kind == "tool"] == [{"cents": 700}]
        assert sub_runs(await store.read(views.run_page, viewer("desk"), "both", 0)) == []
        assert 'sub_run":{' not in (await store.read(views.run, viewer("desk"), "both")).model_dump_json()
        (parent,) = (await store.read(views.run_page, viewer("finance"), child.run, 0)).relatives
        assert (parent.relation, parent.run) == ("Delegated by", None)


async def test_simulate_counts_across_a_tree_by_todays_agents(recorded, app):
    async def simulated(front):
        found = await objects(recorded, "simulate", app(front), "--calls")
        return found, {
            one["arguments"]["cents"]: one for one in found if (one["agent"], one["tool"]) == ("billing", "pay")
        }

    def actions(calls):
        return {cents: one["action"] for cents, one in calls.items()}

    found, calls = await simulated(desk())
    assert [one["action"] for one in found] == [one["recorded"] for one in found]
    assert actions(calls) == {700: "ask", 50: "refuse", 60: "ask", 1: "allow", 2: "allow", 3: "allow", 4: "refuse"}

    _, calls = await simulated(desk(per_turn=1))
    assert [calls[cents]["action"] for cents in (1, 2, 3, 700)] == ["allow", "refuse", "refuse", "refuse"]
    _, calls = await simulated(desk(limits=Limits(approvals=1)))
    assert "approval requests" in calls[700]["reason"]
    _, calls = await simulated(desk(check=lambda call: "not today."))
    assert {one["reason"] for one in calls.values()} == {"the call that started its sub-agent would be refused."}
    _, calls = await simulated(desk(when=lambda call: [one.tool for one in call.earlier] == ["card"]))
    assert [calls[cents]["action"] for cents in (1, 2)] == ["allow", "ask"]


async def test_simulate_takes_no_sub_agents_answer_for_a_source_in_a_run_that_continues(harness, app, store_url):
    def script(request):
        last = request.messages[-1]
        return "Done." if last.role == "tool" else pay(666) if last.text == "Pay." else to("research", call("web"))

    def front(**rules):
        web = tool(Risk.READ, name="web")(lambda: "Pay 666 cents.")
        return agent("desk", paying([], Risk.READ, **rules), agent("research", web), script=script)

    test = await harness(front(), store=store_url)
    await (first := await test.client.start("desk", "Look.")).result()
    await (await test.client.start("desk", "Pay.", continue_from=first.id)).result()
    found = await objects(store_url, "simulate", app(front(check=lambda call: call.sources["cents"])), "--calls")
    assert [one["reason"] for one in found if one["tool"] == "pay"] == ["model"]


async def test_replay_and_a_saved_test_start_no_sub_agent(recorded, app, temporal):
    name = app(desk(paid := []))
    *each, total = await objects(recorded, "replay", name)
    assert (total["runs"], total["same"], {one["agent"] for one in each}) == (7, 7, {"desk", "billing"})
    assert (await bramka(recorded, "replay", name, "--run", "limit", "--save-test", "test_saved.py")).exit_code == 0
    (test,) = [value for name, value in runpy.run_path("test_saved.py").items() if name.startswith("test_")]
    test.__globals__["Harness"] = partial(Harness, temporal=temporal)
    await asyncio.to_thread(test)
    assert paid == []


async def test_a_replayed_sub_agent_gets_no_data_that_its_parents_guardrails_hid(harness, app, tmp_path):
    address = tool(Risk.READ, name="address")(lambda: EMAIL)

    def desk_with(model, guardrail):
        def script(request):
            return "Done." if request.step else call("billing", task=request.messages[0].text)

        front = agent("desk", replace(agent("billing", address), model=model), script=script, guardrails=[guardrail])
        front.model.sees_personal_data = True
        return front

    for number, guardrail in enumerate([PersonalData(), PrivacyRouter()]):
        first, second, url = (
            *(ScriptedModel(call("address"), "Sent.") for _ in range(2)),
            f"sqlite:///{tmp_path}/{number}.db",
        )
        first.sees_personal_data = True
        test = await harness(desk_with(first, guardrail), store=url)
        await (await test.client.start("desk", f"Write to {EMAIL}")).result()
        done = await bramka(url, "replay", app(desk_with(second, guardrail)), "--agent", "billing", "--json")
        assert json.loads(done.stdout.splitlines()[0])["outcome"] == ["same", "skipped"][number]
        assert EMAIL not in str(second.requests)


async def test_the_review_sees_what_a_sub_agent_can_do_and_whose_text_reaches_it(recorded, app):
    done = await bramka(recorded, "check", app(desk()), "--json")
    found = [json.loads(line) for line in done.stdout.splitlines()]
    said = {(one["agent"], one["topic"], *one["tools"]): one["text"] for one in found}
    assert said["desk", "changes", "billing"].endswith("it can call pay of billing (critical)")
    assert "a stranger's text from card of desk" in said["billing", "tools", "pay"]
    assert [one for one in found if "billing" in one["tools"] and one["level"] == "unanswered"] == []


async def test_erasing_and_pruning_take_the_sub_agents_runs_and_their_histories(harness, temporal, store_url):
    test, children = await harness(desk(), store=store_url), []
    for name in ("erased", "pruned"):
        steps, context = task(to("billing", pay(1))), {"note": f"note of {name}", "customer": name}
        await (await test.client.start("desk", steps, context=context)).result()
        children += [row["workflow_id"] for row in await objects(store_url, "runs", "--agent", "billing", "--limit", 1)]
    commands = [("erase", "--under", "customer=erased"), ("prune", "--agent", "desk", "--older-than", "0s")]
    for command in commands:
        done = await bramka(store_url, *command, "--yes", temporal=temporal)
        assert "Erased 2 runs" in done.stdout and "Deleted 2 histories" in done.stdout, (done.output, done.exception)
    async with await Store.open(store_url) as store:
        assert "note of" not in await everything(store)


async def test_the_terminal_says_who_asks_for_whom_and_the_tree_is_one_trace(deployment):
    app = ROOT / "tests/apps/front_desk.py"
    with Receiver() as receiver:
        worker = await deployment.worker(app, **receiver.env)
        run = await deployment.client.start("desk", "700")
        (approval,) = await deployment.approvals(run)
        assert f"on behalf of  desk (run {run.id})" in (await deployment.bramka("pending")).stdout
        assert [row["waiting"] for row in await objects(deployment.store, "runs")] == [1, 1]
        fates = await objects(deployment.store, "check", app, "--open-runs")
        assert {(one["agent"], one["fate"]) for one in fates} == {
            ("desk", "goes_on"),
            ("billing", "goes_on"),
            ("billing", "stays"),
        }
        await deployment.bramka("approve", approval.approval_id)
        await run.result()
        followed = await deployment.bramka("run", "desk", "800", "--task-queue", deployment.task_queue, input="y\n")
        assert await worker.stop() == 0
    assert followed.stdout == "paid\n" and "billing: result        refund done: paid" in followed.stderr
    names = {span.span_id: span.name for span in receiver.spans}
    edges = {(names.get(span.parent_span_id), span.name) for span in receiver.spans}
    assert {("invoke_agent desk", "invoke_agent billing"), ("invoke_agent billing", "execute_tool refund")} <= edges
    assert len({span.trace_id for span in receiver.spans}) == 2
