"""A read that has been quick runs as a local activity. The model is scripted."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from bramka import Agent, Risk, tool
from bramka.activities import quick_reads
from bramka.activities.runtime import UPGRADE
from bramka.store import Store
from bramka.testing import ScriptedModel, call
from tests.processes import eventually
from tests.records import audit_of


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a loaded machine no read is quick."""
    monkeypatch.setattr(quick_reads, "_QUICK_SECONDS", 30)


def reader(*later, wait=None):
    reads = []

    @tool(Risk.READ)
    async def read(n: int) -> str:
        reads.append(n)
        if n < 0:
            await wait.wait()
        return f"page {n}"

    @tool(Risk.CRITICAL)
    async def pay() -> str:
        return "paid"

    model = ScriptedModel([call("read", n=n) for n in range(3)], *later, "Done.")
    return Agent("reader", model=model, tools=[read, pay]), reads


async def local_activities(temporal, run):
    """Each one's summary, and whether it gave a result."""
    found = []
    for event in (await temporal.get_workflow_handle(run.id).fetch_history()).events:
        if (marker := event.marker_recorded_event_attributes).marker_name == "core_local_activity":
            activity = json.loads(marker.details["data"].payloads[0].data)["activity_type"]
            assert activity in ("bramka.call", "bramka.finish")
            found.append((json.loads(event.user_metadata.summary.data), not marker.HasField("failure")))
    return found


async def test_a_quick_read_runs_locally_and_stays_visible_and_on_record(temporal, harness):
    agent, reads = reader(call("read", n=3), call("read", n=4))
    test = await harness(agent)
    run = await test.client.start("reader", "go")
    assert (await run.result()).status == "completed" and sorted(reads) == [0, 1, 2, 3, 4]
    summaries = [summary for summary, _ in await local_activities(temporal, run)]
    assert summaries == ['`read {"n": 3}`', '`read {"n": 4}`', "Close the record: completed"]
    assert len(await audit_of(test.client, run, "call.finished")) == 5


async def test_a_read_that_turns_slow_holds_up_no_decision_and_runs_once(temporal, harness):
    agent, reads = reader([call("read", n=-1), call("pay")], wait=(released := asyncio.Event()))
    test = await harness(agent)
    run = await test.client.start("reader", "go")
    await eventually(lambda: -1 in reads)
    assert (await test.approve(await test.approval(run))).counted
    released.set()
    assert (await run.result()).effects[0].outcome == "done" and reads.count(-1) == 1
    assert (await local_activities(temporal, run))[0] == ('`read {"n": -1}`', False)


async def test_a_run_that_is_cancelled_in_a_local_read_closes_its_record(temporal, harness):
    agent, reads = reader(call("read", n=-1), wait=asyncio.Event())
    test = await harness(agent)
    run = await test.client.start("reader", "go")
    await eventually(lambda: -1 in reads)
    await run.cancel()
    (ended,) = await eventually(lambda: audit_of(test.client, run, "run.ended"))
    assert ended["status"] == "cancelled"


@pytest.mark.parametrize(("ago", "count"), [(UPGRADE / 2, 0), (UPGRADE * 2, 2)])
async def test_no_read_is_local_while_the_first_release_may_have_to_replay_it(temporal, harness, tmp_path, ago, count):
    async with await Store.open(url := f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        sql = "INSERT INTO settings (name, value) VALUES ('upgraded at', ?)"
        await store.write(lambda tx: tx.execute(sql, datetime.now(UTC) - ago))
    test = await harness(reader(call("read", n=3))[0], store=url)
    await (run := await test.client.start("reader", "go")).result()
    assert len(await local_activities(temporal, run)) == count
