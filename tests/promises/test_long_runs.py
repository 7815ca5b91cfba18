import asyncio

import pytest

from bramka import Agent, Limits, Risk, tool
from bramka.testing import ScriptedModel, call
from bramka.workflows import run as workflow_run
from tests.records import audit_of, histories


@pytest.mark.timeout(480)
async def test_a_thousand_steps_cost_at_most_3500_bytes_of_history_each(harness, temporal):
    @tool(Risk.READ, per_turn=1_000)
    async def read(page: int, query: str) -> str:
        return f"{page} " + "ż" * (200_000 if page % 100 == 0 else 2_000)

    def script(request):
        return "Done." if request.step == 999 else ["ż" * 500, call("read", page=request.step, query="ż" * 500)]

    test = await harness(Agent("a", model=ScriptedModel(script), tools=[read], limits=Limits(steps=1_000)))
    run = await test.client.start("a", "go")
    result = await run.result()
    executions = await histories(temporal, run.id)
    assert (result.status, result.steps) == ("completed", 1_000) and len(executions) > 1
    assert sum(event.ByteSize() for history in executions for event in history.events) <= 3_500 * 1_000


async def test_continue_as_new_loses_no_approval_message_or_decision(harness, temporal, monkeypatch):
    monkeypatch.setattr(workflow_run, "MAX_EVENTS", 30)

    @tool(Risk.CRITICAL)
    def pay() -> str:
        return "paid"

    model = ScriptedModel(
        lambda request: request.messages[-1].text if request.step > 1 else [call("pay"), ""][request.step]
    )
    test = await harness(Agent("a", model=model, tools=[pay]))
    run = await test.client.start("a", "go", chat=True)
    approval = await test.approval(run)
    handle = temporal.get_workflow_handle(run.id)

    async def send_all(signal, values):
        for value in values:
            await handle.signal(signal, value)
            await asyncio.sleep(0.02)  # Spread over many workflow tasks.

    texts = [f"message {n}" for n in range(30)]
    await asyncio.gather(send_all("message", [{"text": text} for text in texts]), send_all("decide", range(30)))
    assert [one["approval_id"] for one in await handle.query("pending")] == [approval.approval_id]
    await run.close()
    await test.approve(approval)
    result = await test.client.run(run.id).result()

    *heard, late = [m.text for m in model.requests[-1].messages if m.role == "user"]
    assert heard == ["go", *texts] and late.endswith('"paid"')
    assert (result.output, len(result.effects), (await run.state()).turns) == (late, 1, 31)
    assert len(await audit_of(test.client, run, "decision.ignored")) == 30
    assert len(await histories(temporal, run.id)) > 5
