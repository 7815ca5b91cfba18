"""A query changes nothing in a run, even one that meets the death of its worker. The model is scripted."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta

from temporalio.service import RPCError
from temporalio.worker import Replayer

from bramka.worker import BramkaPlugin
from bramka.workflows import inputs
from tests.processes import ROOT, eventually

APP = ROOT / "tests/apps/payments.py"


async def waiting(deployment):
    run = await deployment.client.start("payments", json.dumps([{"tool": "refund", "cents": 500}]))
    handle = deployment.temporal.get_workflow_handle(run.id)
    (approval,) = await eventually(lambda: handle.query("pending"))
    return handle, {"approval_id": approval["approval_id"], "verdict": "approve", "approver": "lead"}


async def query_between_two_signals(handle, decision, lead):
    """The query and the first signal each wait two seconds for the dead worker, so the query goes on first."""
    query = asyncio.create_task(handle.query("state", rpc_timeout=timedelta(seconds=10)))
    await asyncio.sleep(lead)
    await handle.signal("decide", {})
    with suppress(RPCError):  # Temporal may have handed it to the dead worker.
        await query
    await handle.signal("decide", decision)
    assert (await handle.result())["output"] == '["paid"]'
    return await handle.fetch_history()


async def test_a_run_replays_after_a_query_that_was_answered_between_two_events(deployment):
    first, leads = await deployment.worker(APP), (0.4, 0.8, 1.2, 1.5, 1.8)
    runs = [await waiting(deployment) for _ in leads]
    await deployment.worker(APP)
    first.kill()
    replayer = Replayer(workflows=[], plugins=[BramkaPlugin([])])
    races = (query_between_two_signals(*run, lead) for run, lead in zip(runs, leads, strict=True))
    for history in await asyncio.gather(*races):
        assert (await replayer.replay_workflow(history)).replay_failure is None


async def test_a_waiting_run_is_replayed_once_for_many_queries(site, temporal, monkeypatch):
    async with site.deploy(site.agent()):
        handle = temporal.get_workflow_handle((await site.client.start("shop", "go")).id)
        await eventually(lambda: handle.query("pending"))
    replays, read = [], inputs.read
    monkeypatch.setattr(inputs, "read", lambda *arguments: replays.append(1) or read(*arguments))
    async with site.deploy(site.agent()):
        assert [len(await handle.query("pending")) for _ in range(5)] == [1] * 5
    assert len(replays) == 1
