"""One slow thing does not hurt the rest. The models are scripted."""

import asyncio
import signal
import threading
import time
from contextlib import AsyncExitStack, ExitStack
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bramka import Agent, Risk, tool
from bramka.activities.capacity import Capacity, NoRoom, Work
from bramka.store import Store
from bramka.store.store import priority
from bramka.testing import ScriptedModel, call
from bramka.worker import BramkaPlugin
from bramka.workflows import activities
from tests.processes import ROOT, Deployment, eventually
from tests.records import lines

APP = ROOT / "tests/apps/slow.py"


def fill(stack, capacity, work, tenant=None):
    for held in range(capacity.slots + 1):
        try:
            stack.enter_context(capacity.taken(work, tenant))
        except NoRoom:
            return held
    return None


def test_slow_work_leaves_room_for_other_tenants_for_gated_calls_and_for_decisions():
    capacity = Capacity()
    with ExitStack() as stack:
        held = [fill(stack, capacity, Work.MODEL, "big"), fill(stack, capacity, Work.MODEL, "small")]
        held += [fill(stack, capacity, work, str(n)) for n in range(9) for work in (Work.MODEL, Work.TOOL, Work.START)]
        gated = sum(fill(stack, capacity, Work.GATED, str(n)) for n in range(9))
    assert (held[:2], gated, capacity.slots - sum(held) - gated) == ([2160, 432], 150, 150)
    with ExitStack() as stack:
        assert fill(stack, capacity, Work.MODEL, "big") == 2160
    with ExitStack() as stack:
        assert fill(stack, Capacity(1), Work.MODEL) == 1


async def test_a_decisions_transaction_goes_before_the_steps_that_wait(tmp_path):
    async with await Store.open(f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        order, started, released = [], threading.Event(), threading.Event()
        writes = [asyncio.create_task(store.write(lambda tx: (started.set(), released.wait())))]
        await asyncio.to_thread(started.wait)
        with priority(last=True):
            writes += [asyncio.create_task(store.write(lambda tx, n=n: order.append(n))) for n in range(3)]
        writes.append(asyncio.create_task(store.write(lambda tx: order.append("decision"))))
        await asyncio.sleep(0)
        released.set()
        await asyncio.gather(*writes)
    assert order == ["decision", 0, 1, 2]


@workflow.defn
class Theirs:
    @workflow.run
    async def run(self, count: int) -> None:
        timeout = timedelta(minutes=1)
        await asyncio.gather(
            *(workflow.execute_activity("theirs", start_to_close_timeout=timeout) for _ in range(count))
        )


@tool(Risk.CRITICAL)
async def pay(cents: int) -> str:
    return "paid"


class Crowd:
    """Calls that wait until they are released."""

    def __init__(self):
        self.count, self.released = 0, asyncio.Event()

    async def wait(self, _=None):
        self.count += 1
        await self.released.wait()
        return "Done."


def own_worker(deployment, *agents, **options):
    plugin = BramkaPlugin(agents, store=deployment.store, lock=False)
    return Worker(deployment.temporal, task_queue=deployment.task_queue, plugins=[plugin], **options)


async def test_a_payment_and_another_tenant_go_on_while_model_calls_wait_for_a_slot(deployment):
    crowd, client = Crowd(), deployment.client
    slow, quick = Agent("slow", model=ScriptedModel(crowd.wait), tools=[pay]), Agent("quick", model=ScriptedModel("Hi"))
    async with own_worker(deployment, slow, quick, max_concurrent_activities=10):
        runs = [await client.start("slow", "go", tenant="big") for _ in range(14)]
        await eventually(lambda: crowd.count == 8)
        payment = await client.start_call("slow", "pay", {"cents": 5}, tenant="big")
        await client.decide((await deployment.approvals(payment))[0].approval_id, "approve", "lead")
        assert (await payment.result()).outcome == "done"
        assert (await (await client.start("quick", "go", tenant="small")).result()).output == "Hi"
        assert crowd.count == 8
        crowd.released.set()
        assert {(await run.result()).status for run in runs} == {"completed"}
    assert crowd.count == 14


async def test_a_users_worker_has_more_slots_for_bramka_and_no_more_for_its_own_activities(deployment):
    ours, theirs = Crowd(), Crowd()

    @tool(Risk.READ, per_turn=200)
    async def read(n: int) -> str:
        return await ours.wait()

    @activity.defn(name="theirs")
    async def their_activity() -> str:
        return await theirs.wait()

    agent = Agent("reader", model=ScriptedModel([call("read", n=n) for n in range(40)], "Done."), tools=[read])
    options = {"workflows": [Theirs], "activities": [their_activity], "workflow_runner": UnsandboxedWorkflowRunner()}
    async with own_worker(deployment, agent, **options):
        run = await deployment.client.start("reader", "go")
        await eventually(lambda: ours.count == 40)
        place = {"id": f"{deployment.task_queue}-theirs", "task_queue": deployment.task_queue}
        handle = await deployment.temporal.start_workflow(Theirs.run, 130, **place)
        await eventually(lambda: theirs.count >= 100)
        ours.released.set()
        await eventually(lambda: all_ended(deployment, 40))
        assert theirs.count == 100
        theirs.released.set()
        await handle.result()
        assert (await run.result()).status == "completed"


async def all_ended(deployment, count):
    sql = "SELECT count(*) FROM calls WHERE state = 'done'"
    return await deployment.client._store.read(lambda tx: tx.value(sql)) == count


async def test_other_runs_go_on_while_an_async_tool_blocks_and_the_log_names_it(deployment, tmp_path):
    worker, client = await deployment.worker(APP), deployment.client
    (tmp_path / "hold").touch()
    blocked = await client.start("blocker", "go")
    await eventually(lambda: "blocked by tool look_up" in worker.log)
    assert "in blocks_the_loop" in worker.log
    waiting = await client.start("pooler", "go")

    assert (await (await client.start("counter", "go")).result()).steps == 10
    payment = await client.start_call("counter", "pay", {"cents": 5})
    await client.decide((await deployment.approvals(payment))[0].approval_id, "approve", "lead")
    assert (await payment.result()).outcome == "done"
    assert [line["step"] for line in lines(tmp_path, "asked")] == list(range(10))

    (tmp_path / "hold").unlink()
    assert ((await blocked.result()).status, (await waiting.result()).output) == ("completed", "pooled")
    assert len(lines(tmp_path, "blocking")) == len(lines(tmp_path, "pooled")) == 1
    assert await worker.stop() == 0 and lines(tmp_path, "closed") and "Traceback" not in worker.log


async def test_a_call_that_outlasts_its_heartbeat_timeout_is_made_once(deployment, monkeypatch):
    for name in ("HEARTBEAT_TIMEOUT", "MODEL_HEARTBEAT_TIMEOUT"):
        monkeypatch.setattr(activities, name, timedelta(seconds=2))
    started = []

    async def slowly(_=None):
        started.append(activity.info().attempt)
        # The SDK keeps a timer of its own, five seconds longer than Temporal's. A second attempt need not wait.
        await asyncio.sleep(9 if activity.info().attempt == 1 else 0)
        return "Done."

    @tool(Risk.READ)
    async def look_up() -> str:
        return await slowly()

    agent = Agent("shop", model=ScriptedModel(slowly), tools=[look_up])
    async with own_worker(deployment, agent, max_heartbeat_throttle_interval=timedelta(seconds=0.5)):
        runs = [await deployment.client.start("shop", "go"), await deployment.client.start_call("shop", "look_up", {})]
        assert [(await runs[0].result()).output, (await runs[1].result()).outcome] == ["Done.", "done"]
    assert started == [1, 1]


async def test_a_worker_with_the_default_throttle_does_not_rest_on_the_sdks_late_heartbeats(deployment, monkeypatch):
    monkeypatch.setattr(activities, "HEARTBEAT_TIMEOUT", timedelta(seconds=2))
    monkeypatch.setattr(activity, "heartbeat", lambda *_: None)
    started = []

    @tool(Risk.READ)
    async def look_up() -> str:
        started.append(activity.info().attempt)
        await asyncio.sleep(4 if activity.info().attempt == 1 else 0)
        return "found"

    async with own_worker(deployment, Agent("shop", model=ScriptedModel("Hi"), tools=[look_up])):
        assert (await (await deployment.client.start_call("shop", "look_up", {})).result()).outcome == "done"
    assert started == [1]


async def test_in_a_users_worker_a_blocked_loop_costs_other_runs_no_call(deployment, monkeypatch, caplog):
    for name in ("HEARTBEAT_TIMEOUT", "MODEL_HEARTBEAT_TIMEOUT"):
        monkeypatch.setattr(activities, name, timedelta(seconds=2))
    thinking, noting = Crowd(), Crowd()

    @tool(Risk.REVERSIBLE, timeout=timedelta(seconds=3))
    async def note() -> str:
        return await noting.wait()

    @tool(Risk.READ)
    async def look_up() -> str:
        time.sleep(4)
        for crowd in (thinking, noting):
            asyncio.get_running_loop().call_later(0.1, crowd.released.set)
        return "found"

    agent = Agent("shop", model=ScriptedModel(thinking.wait), tools=[note, look_up])
    async with own_worker(deployment, agent, max_heartbeat_throttle_interval=timedelta(seconds=0.5)):
        run = await deployment.client.start("shop", "go")
        effect = await deployment.client.start_call("shop", "note", {})
        await eventually(lambda: thinking.count and noting.count)
        await (await deployment.client.start_call("shop", "look_up", {})).result()
        assert ((await run.result()).status, (await effect.result()).outcome) == ("completed", "done")
    assert (thinking.count, noting.count) == (1, 1)
    assert "blocked by tool look_up" in caplog.text


async def test_a_dead_workers_model_call_is_handed_back_before_its_heartbeat_timeout(temporal, store_url, tmp_path):
    (tmp_path / "hold").touch()
    async with AsyncExitStack() as stack:
        deployment = await stack.enter_async_context(Deployment(temporal, tmp_path, store_url))
        doomed, store = await deployment.worker(APP), deployment.client._store
        run = await deployment.client.start("waiter", "go")
        await eventually(lambda: lines(tmp_path, "waiting"))
        spare = await deployment.worker(APP)

        def renewals():
            return store.read(lambda tx: tx.value("SELECT max(renewals) FROM bramka_leases"))

        async def outlived_a_lease(before=await renewals() or 0):  # noqa: B008
            return (await renewals() or 0) > before + 7

        await eventually(outlived_a_lease)
        assert len(lines(tmp_path, "waiting")) == 1
        doomed.process.send_signal(signal.SIGKILL)
        assert (await run.result()).status == "completed"
        events = (await temporal.get_workflow_handle(run.id).fetch_history()).events
        failures = [event.activity_task_started_event_attributes.last_failure for event in events]
        assert [one.application_failure_info.type for one in failures if one.message] == ["WorkerLost"]
        assert [line["pid"] for line in lines(tmp_path, "waiting")] == [doomed.process.pid, spare.process.pid]

        async def no_lease_is_left():
            return await renewals() is None

        await eventually(no_lease_is_left)
