"""The manual's Python does what its page says. A page's test fails unless each function and lambda on the page has run.

The tutorial has a test of its own, in tests/packaging.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import bramka.testing
import bramka.toolkits
from bramka import Agent, Call, Risk, ToolContext, ToolError, tool
from bramka.client import Client
from bramka.testing import ScriptedModel, call
from tests.docs.pages import GENERATED, PAGES, fences, load, name_of
from tests.packaging.surface import public_names
from tests.processes import create_store, eventually

SECRETS = {
    "SLACK_WEBHOOK_URL": "http://127.0.0.1/slack",
    "SMTP_URL": "smtp://127.0.0.1",
    "WEBHOOK_SECRET": f"whsec_{'A' * 32}",
    "PAY_KEY": "key",
    "OPENAI_API_KEY": "key",
}
"""What the pages' apps read from the environment as they load. Nothing is sent anywhere."""
WITH_PYTHON = {name_of(page): page for page in PAGES if fences(page, "python") and page not in GENERATED}
del WITH_PYTHON["tutorial.md"]
EXERCISED = set()


def on(name):
    EXERCISED.add(name)
    return pytest.mark.parametrize("blocks", [name], indirect=True)


@pytest.fixture
def settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def blocks(request, settings, monkeypatch, temporal):
    """A module for each of the page's blocks."""
    monkeypatch.setattr(bramka.testing, "Harness", partial(bramka.testing.Harness, temporal=temporal))
    page, unrun = WITH_PYTHON[request.param], set()
    yield [load(page, fence, unrun, monkeypatch) for fence in fences(page, "python")]
    assert not unrun, f"These functions of {request.param} have not run."


def scripted(agent, *lines):
    return replace(agent, model=ScriptedModel(*lines))


async def approving(test, work):
    """Approve the one call that `work` comes to wait for, and give what it returns."""
    task = asyncio.ensure_future(work)
    while not (pending := await test.client.pending()):
        await asyncio.wait([task], timeout=0.05)
        assert not task.done(), f"It asked nobody, and gave {task.result()!r}."
    await test.approve(pending[0])
    return await task


async def outcome(test, tool, arguments, **options):
    return (await (await test.client.start_call("support", tool, arguments, **options)).result()).outcome


@on("README.md")
async def test_the_readmes_refund_waits_for_a_person(blocks, harness):
    test = await harness(scripted(blocks[0].support, call("refund", order_id="A1", cents=2500), "Done."))
    result = await approving(test, (await test.client.start("support", "Refund A1.")).result())
    assert [effect.result for effect in result.effects] == ["Refunded 2500 cents for order A1."]


@on("guides/moving-over.md")
async def test_the_agent_does_the_same_before_and_after_the_move(blocks, harness):
    import agents
    from agents import testing
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    with_pydantic_ai, with_openai, after = blocks
    arguments, paid, asked = {"order_id": "A1", "cents": 500}, "Refunded 500 cents to c-42.", []
    decisions = iter([False, True] * 2)

    def ask_a_person(call):
        asked.append(call)
        return next(decisions)

    def twice(messages, _):
        returned = [str(part.content) for one in messages for part in one.parts if part.part_kind == "tool-return"]
        return ModelResponse([ToolCallPart("refund", arguments) if len(returned) < 2 else TextPart("|".join(returned))])

    said = await with_pydantic_ai.handle("Refund A1.", "c-42", FunctionModel(twice), ask_a_person)
    assert [text == paid for text in said.split("|")] == [False, True]

    agents.set_tracing_disabled(True)
    calls = [[testing.function_call("refund", arguments, call_id=name)] for name in "ab"]
    model = testing.ScriptedModel([*calls, [testing.assistant_message("Done.")]])
    assert await with_openai.handle("Refund A1.", "c-42", model, ask_a_person) == "Done."
    outputs = [item["output"] for item in model.calls[-1].input if item.get("type") == "function_call_output"]
    assert [text == paid for text in outputs] == [False, True] and len(asked) == 4

    test = await harness(scripted(after.support, call("refund", **arguments), lambda r: r.messages[-1].results[0].text))
    assert await approving(test, after.handle(test.client, "Refund A1.", "c-42")) == paid


@on("guides/tools.md")
async def test_a_tool_keeps_to_its_customer_and_an_order_is_refunded_once(blocks, harness):
    looking, paying = blocks
    test = await harness(replace(looking.support, model=None, tools=[looking.find_order, paying.refund]))
    mine, theirs = ({"context": {"customer": name}} for name in ("c-42", "c-43"))
    assert await outcome(test, "find_order", {"order_id": "A1"}, **mine) == "done"
    assert await outcome(test, "find_order", {"order_id": "A1"}, **theirs) == "failed"
    assert await approving(test, outcome(test, "refund", {"order_id": "A1", "cents": 5}, **mine)) == "done"
    assert await outcome(test, "refund", {"order_id": "A1", "cents": 6}, **mine) == "refused"

    [key], asked = paying.REFUNDS, Call(tool="refund", arguments={}, context={})
    assert paying.find_refund(ToolContext(workflow_id="w", idempotency_key=key), asked) == "Refunded 5 cents."
    with pytest.raises(ToolError):
        paying.find_refund(ToolContext(workflow_id="w", idempotency_key="other"), asked)


@on("guides/policy.md")
async def test_the_policy_refuses_shows_facts_and_allows_as_the_guide_says(blocks, harness):
    checked, allowed = blocks
    test = await harness(Agent("support", tools=[checked.refund]))
    assert await outcome(test, "refund", {"order_id": "A1", "cents": 4901}) == "refused"
    run = await test.client.start_call("support", "refund", {"order_id": "A1", "cents": 4900})
    approval = await test.approval(run)
    assert approval.alerts == ["Card"] and approval.facts["Order total"] == 4900
    await test.amend(approval, {"cents": 450})
    assert (await run.result()).result == "Refunded 450 cents."

    @tool(Risk.READ)
    def find_order() -> dict:
        return {"cents": 1800}

    refund = replace(allowed.refund, allowance=replace(allowed.small, sample=0))
    model = ScriptedModel(call("find_order"), call("refund", order_id="A1", cents=1800), "Done.")
    test = await harness(Agent("support", model=model, tools=[find_order, refund]))
    start = partial(test.client.start, "support", "Refund A1.", context={"customer": "c-42"})
    assert [(e.outcome, e.approvers) for e in (await (await start()).result()).effects] == [("done", [])]
    assert "quota customer" in (await test.approval(await start())).why_asked
    invented = await test.client.start("support", "Refund 1800 for A1.", context={"customer": "c-43"})
    assert (await test.approval(invented)).sources["cents"] == "message"


@on("guides/approvers.md")
async def test_a_large_refund_needs_two_people_in_finance(blocks, harness):
    test = await harness(replace(blocks[0].support, model=None))
    run = await test.client.start_call("support", "refund", {"order_id": "A1", "cents": 50_001})
    approval = await test.approval(run)
    receipts = [await test.approve(approval, name, groups=["finance"]) for name in ("lead", "controller")]
    assert [receipt.status for receipt in receipts] == ["counted", "accepted"]
    assert (await run.result()).outcome == "done" and len(blocks[1].support.notify) == 3


@on("guides/sub-agents.md")
async def test_the_sub_agents_guides_own_test_passes(blocks):
    await blocks[0].test_billing_refunds_for_the_desk()


@on("guides/testing.md")
async def test_the_guides_own_tests_pass(blocks):
    tests = [test for name, test in vars(blocks[0]).items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        await test()


@on("guides/chat.md")
async def test_a_customer_is_answered_twice_and_reads_it_back(blocks, harness, capsys):
    test = await harness(Agent("support", model=ScriptedModel("It is on its way.", "Tomorrow."), stream=True))
    after = await blocks[0].ask(test.client, "c-42", "Where is it?")
    await blocks[0].ask(test.client, "c-42", "When?", after)
    assert capsys.readouterr().out == "It is on its way.Tomorrow."
    said = ["Where is it?", "It is on its way.", "When?", "Tomorrow."]
    assert await blocks[0].history(test.client, "c-42") == list(zip(["user", "assistant"] * 2, said, strict=True))


@on("guides/workflows.md")
async def test_a_service_and_a_workflow_start_runs(blocks, harness, temporal):
    service, parent = blocks

    @tool(Risk.CRITICAL)
    def refund(order_id: str, cents: int) -> int:
        return cents

    test = await harness(
        Agent("support", model=ScriptedModel(call("refund", order_id="A1", cents=5), "Done."), tools=[refund]),
        Agent("reviewer", model=ScriptedModel('{"cents": 700}'), output=parent.Finding),
        Agent("payments", tools=[refund]),
    )
    ticket = partial(service.handle_ticket, test.client, "T-1", "It broke.", "c-42")
    assert await approving(test, ticket()) and await ticket()

    for name in ("run_agent", "gated_call"):
        setattr(parent, name, partial(getattr(parent, name), task_queue=test.task_queue))
    queue = f"{test.task_queue}-shop"
    runner = UnsandboxedWorkflowRunner()  # The block is in no file. The tutorial's workflow runs in the sandbox.
    async with Worker(temporal, task_queue=queue, workflows=[parent.Complaint], workflow_runner=runner):
        complaint = temporal.execute_workflow(parent.Complaint.run, "A2", id=queue, task_queue=queue)
        assert await approving(test, complaint) == "done"


@on("guides/own-worker.md")
async def test_an_own_worker_gates_an_activity(blocks, temporal, monkeypatch, tmp_path):
    serving, paying = blocks
    monkeypatch.setenv("BRAMKA_STORE", await create_store(f"sqlite:///{tmp_path}/store.db"))
    async with (
        serving.make_worker(temporal, [paying.payments], queue := "docs-own-worker"),
        Worker(temporal, task_queue="payments", activities=[paying.refund]),
        await Client.connect(temporal, task_queue=queue) as client,
    ):
        run = await client.start_call("payments", "refund", {"order_id": "A1", "cents": 5})
        [approval] = await eventually(run.pending)
        await client.decide(approval.approval_id, "approve", "lead")
        assert (await run.result()).result == "Refunded 5 cents."


@on("guides/personal-data.md")
async def test_a_marked_value_is_masked_and_the_model_never_gets_the_address(blocks, harness):
    marked, guarded = blocks
    model = ScriptedModel(lambda request: call("send_receipt", to=request.messages[0].text.split()[-1]), "Sent.")
    test = await harness(replace(guarded.support, model=model, tools=[guarded.send_receipt, marked.pay_out]))
    run = await test.client.start_call("support", "pay_out", {"iban": "PL61109010140000071219812874", "cents": 5})
    assert (await approving(test, run.result())).result == "Paid 5 cents into [masked]."

    start = partial(test.client.start, "support", context={"email": "me@example.com"})
    assert (await approving(test, (await start("Send it to me@example.com")).result())).effects[0].outcome == "done"
    assert (await (await start("Send it to other@example.com")).result()).not_run[0].why == "refused"
    assert (await (await start("I will bring a lawsuit.")).result()).status == "blocked"
    assert "@example" not in str(model.requests)


@on("guides/production.md")
def test_the_stated_answers_satisfy_the_review(blocks, tmp_path):
    [fence] = fences(WITH_PYTHON["guides/production.md"], "python")
    (tmp_path / "app.py").write_text(f"{fence.content}\nfrom bramka import Agent\nagent = Agent('a', tools=[refund])\n")
    command = [sys.executable, "-m", "bramka.workers.cli", "check", "app.py", "--json"]
    done = subprocess.run(command, env={"BRAMKA_STORE": f"sqlite:///{tmp_path}/none.db"}, capture_output=True)
    assert done.returncode == 0 and "unanswered" not in {json.loads(line)["level"] for line in done.stdout.splitlines()}
    assert blocks[0].refund("A1", 5) == "Refunded 5 cents."


@on("guides/monitoring.md")
async def test_the_auditors_check_accepts_a_chain_and_finds_a_change(blocks, harness):
    test = await harness(Agent("support", model=ScriptedModel("Hello.")))
    records = [record async for record in (await test.client.start("support", "Hello?")).follow()]
    lines = [record.model_dump_json() for record in records]
    assert blocks[0].last_hash(lines) == records[-1].hash
    with pytest.raises(ValueError, match="record 1"):
        blocks[0].last_hash([line.replace("support", "other") for line in lines])


@pytest.mark.parametrize("blocks", sorted(WITH_PYTHON.keys() - EXERCISED), indirect=True)
def test_a_page_with_no_test_of_its_own_only_defines_agents(blocks):
    assert all(any(isinstance(value, Agent) for value in vars(block).values()) for block in blocks)


def test_a_function_that_has_not_run_is_noticed(monkeypatch, tmp_path):
    (page := tmp_path / "page.md").write_text("```python\ndef used():\n    return lambda: 1\n```")
    block = load(page, fences(page, "python")[0], unrun := set(), monkeypatch)
    assert len(unrun) == 2
    inner = block.used()
    assert unrun == {"lambda, line 3, column 11"}
    assert inner() == 1 and not unrun


def docstring_examples():
    for page in GENERATED:
        for n, source in enumerate(re.findall(r"^Example:\n\n```python\n(.*?)```", page.read_text(), re.M | re.S)):
            yield pytest.param(source, id=f"{page.name}-{n + 1}")


@pytest.mark.parametrize("source", list(docstring_examples()))
def test_a_docstrings_example_runs(source, settings, tmp_path):
    from pydantic import create_model
    from temporalio import activity

    class Payments:
        @activity.defn
        async def charge(self, cents: int) -> str: ...

    (tmp_path / "skills").mkdir()
    yours = {
        "Payments": Payments,
        "Refund": create_model("Refund", payment_id=str),
        "refund": bramka.toolkits.AskPerson(),
    }
    exec(source, {name: thing for _, name, thing in public_names()} | {"timedelta": timedelta, "os": os} | yours)
