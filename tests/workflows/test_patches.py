"""Temporal's SDK can take new work for a replay, and `workflow.patched` is then false. The model is scripted."""

import json
from datetime import UTC, datetime

import pytest
from temporalio import workflow

from bramka import Agent, Limits, Risk, tool
from bramka.store import Store
from bramka.testing import ScriptedModel, call
from bramka.workflows import run as durable_run
from tests.processes import eventually
from tests.records import histories


@tool(Risk.IRREVERSIBLE)
async def send() -> str:
    return "sent"


@tool(Risk.READ)
async def read() -> str:
    return "found"


def desk(*script, tools=(send, read), **options):
    return Agent("desk", model=ScriptedModel(*script), tools=tools, **options)


@pytest.fixture(params=[lambda name: name != "upgraded", lambda name: name == "upgraded"], ids=["later", "at start"])
def missed(request, monkeypatch):
    patched = workflow.patched
    monkeypatch.setattr(workflow, "patched", lambda name: not request.param(name) and patched(name))


async def markers(temporal, run):
    """The patches of each execution."""
    return [
        [
            json.loads(marker.details["patch-data"].payloads[0].data)["id"]
            for event in history.events
            if (marker := event.marker_recorded_event_attributes).marker_name == "core_patch"
        ]
        for history in await histories(temporal, run.id)
    ]


async def test_a_chat_answers_while_a_call_waits(harness, missed):
    test = await harness(desk(call("send"), "It waits."))
    run = await test.client.start("desk", "go", chat=True)
    await test.approval(run)
    assert (await run.reply(await run.send("Any news?"))).text == "It waits."


async def test_a_chat_goes_on_after_a_limit(harness, missed):
    test = await harness(desk(call("read"), "Two.", limits=Limits(steps=1)))
    run = await test.client.start("desk", "go", chat=True)
    assert (await run.reply(await run.send("Again."))).text == "Two."


async def test_a_withdrawal_counts(harness, temporal, missed):
    test = await harness(desk(call("send"), "Done."))
    run = await test.client.start("desk", "go")
    await temporal.get_workflow_handle(run.id).signal(
        "withdraw", {"approval_id": (await test.approval(run)).approval_id}
    )
    assert ((result := await run.result()).output, list(result.effects)) == ("Done.", [])


async def test_a_run_does_not_wait_for_the_call_after_a_refused_one(harness, missed):
    problems = []

    @tool(Risk.IRREVERSIBLE, check=lambda call: next(iter(problems), None))
    async def sell() -> str:
        return "sold"

    test = await harness(desk([call("sell"), call("send")], "Done.", tools=[sell, send]))
    run = await test.client.start("desk", "go")
    await test.approval(run)
    first, _ = await run.pending()
    problems.append("Sold out.")
    await test.approve(first)
    assert ((result := await run.result()).output, list(result.effects)) == ("Done.", [])


async def test_each_execution_has_the_one_marker(harness, temporal, monkeypatch):
    monkeypatch.setattr(durable_run, "MAX_EVENTS", 30)
    test = await harness(desk(call("send"), "It waits.", "It still does."))
    run = await test.client.start("desk", "go", chat=True)
    await test.approval(run)
    for _ in range(2):
        await run.reply(await run.send("Any news?"))
    await run.cancel()
    await eventually(lambda: _has_ended(temporal, run))
    found = await markers(temporal, run)
    assert len(found) > 1 and found == [["upgraded"]] * len(found)


async def _has_ended(temporal, run):
    return (await temporal.get_workflow_handle(run.id).describe()).close_time


async def test_a_run_has_no_marker_while_the_first_release_may_have_to_replay_it(harness, temporal, tmp_path):
    async with await Store.open(url := f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        sql = "INSERT INTO settings (name, value) VALUES ('upgraded at', ?)"
        await store.write(lambda tx: tx.execute(sql, datetime.now(UTC)))
    test = await harness(desk("Done."), store=url)
    await (run := await test.client.start("desk", "go")).result()
    assert await markers(temporal, run) == [[]]
