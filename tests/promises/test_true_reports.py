"""Nothing says more than it knows: results, failures, resets, and workers that are where they should not be."""

import asyncio
import json
import uuid
from contextlib import suppress

import pytest
import temporalio.client
from temporalio import activity
from temporalio.api.workflowservice.v1 import SetWorkerDeploymentCurrentVersionRequest
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerDeploymentConfig, WorkerDeploymentVersion

from bramka import Agent, InvalidInput, Risk, SetupError, tool
from bramka.activities import restoring, signals
from bramka.client import Client, RunFailed
from bramka.models import ModelError
from bramka.testing import Harness, ScriptedModel, call
from bramka.worker import BramkaPlugin
from bramka.workers import worker
from bramka.workers.devserver import dev_server
from tests.processes import ROOT, eventually
from tests.records import audit_of, before_first, outcomes, reset

APP = ROOT / "tests/apps/payments.py"


async def own_client(deployment):
    """The SDK lets one client have one worker on a queue."""
    return await temporalio.client.Client.connect(deployment.env["TEMPORAL_ADDRESS"])


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(ran):
    @tool(Risk.IRREVERSIBLE, check=lambda call: "No such order." if call.arguments["order"] in gone else None)
    def refund(order: str) -> dict:
        ran.append(order)
        return {"refunded": order, "note": "x" * 300_000 if order == "long" else ""}

    @tool(Risk.REVERSIBLE)
    def draft(text: str) -> str:
        ran.append(text)
        return "drafted"

    def shop(*script):
        return Agent(
            "shop", model=ScriptedModel(*(script or [call("refund", order="A"), "Done."])), tools=[refund, draft]
        )

    gone = shop.gone = {"gone"}
    return shop


@pytest.mark.parametrize("how", ["denied", "refused as proposed", "refused at its claim"])
async def test_the_effects_after_a_call_that_does_not_run_are_skipped(harness, shop, ran, how):
    first = "gone" if how == "refused as proposed" else "A"
    test = await harness(
        shop([call("refund", order=first), call("draft", text="mail"), call("refund", order="B")], "Done.")
    )
    run = await test.client.start("shop", "go")
    if how == "denied":
        await test.deny(await test.approval(run))
    elif how == "refused at its claim":
        approval = await test.approval(run)
        shop.gone.add("A")
        await test.approve(approval)
    result = await run.result()
    assert [(one.arguments["order"], one.why) for one in result.not_run] == [(first, how.split()[0]), ("B", "skipped")]
    assert ran == result.effects == await test.client.pending() == []


async def test_a_run_that_fails_after_paying_says_so_and_goes_on_when_resumed(harness, shop, ran):
    def answer(request):
        if broken:
            raise ModelError("The key was revoked.")
        return "Done."

    broken = True
    test = await harness(shop(call("refund", order="A"), answer))
    run = await test.client.start("shop", "go")
    await test.approve(approval := await test.approval(run), "lead")
    with pytest.raises(RunFailed, match="revoked") as failure:
        await run.result()
    (effect,) = failure.value.result.effects
    assert (effect.approval_id, effect.approvers, effect.arguments) == (approval.approval_id, ["lead"], {"order": "A"})
    assert effect.result == {"refunded": "A", "note": ""}
    with pytest.raises(WorkflowFailureError) as raw:
        await test.client.temporal.get_workflow_handle(run.id).result()
    assert outcomes(raw.value.cause.details[0]) == [("refund", "done")]

    broken = False
    await run.resume()
    result = await run.result()
    assert (result.output, result.effects, ran) == ("Done.", [effect], ["A"])
    with pytest.raises(InvalidInput, match="is completed, and only a failed run"):
        await run.resume()


async def test_a_long_list_of_effects_is_cut_to_previews_and_a_call_is_picked_up_by_its_id(harness, shop):
    test = await harness(shop())
    started = await test.client.start_call("shop", "refund", {"order": "long"})
    await test.approve(await test.approval(test.client.call(started.id)))
    (effect,) = (await test.client.call(started.id).result()).effects
    assert effect.result.startswith('{"refunded": "long"') and len(effect.result) <= 200


@pytest.mark.parametrize("to", [lambda tasks: tasks[-1], before_first("ask")], ids=["the wait", "the asking"])
async def test_a_run_that_is_terminated_and_then_reset_comes_back_with_its_approval(
    harness, shop, ran, monkeypatch, to
):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 0.1)
    test = await harness(shop([call("refund", order="A"), call("draft", text="mail")], "Done."))
    run = await test.client.start("shop", "go")
    approval, handle = await test.approval(run), test.client.temporal.get_workflow_handle(run.id)
    await eventually(lambda: handle.query("pending"))
    await handle.terminate()
    await eventually(lambda: audit_of(test.client, run, "run.ended"))
    assert await test.client.pending() == []

    await reset(test.client.temporal, run.id, to)
    assert await eventually(test.client.pending) == [approval]
    await test.approve(approval)
    assert ((await test.client.run(run.id).result()).status, ran) == ("completed", ["A", "mail"])


@pytest.mark.parametrize("stop", ["cancel", "terminate"])
async def test_a_decision_is_on_record_if_its_run_is_stopped_just_after_it_has_finished(
    harness, shop, monkeypatch, stop
):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 0.1)
    write, finished = restoring.write, asyncio.Event()

    async def held_after_finishing(*arguments):
        done = await write(*arguments)
        if activity.in_activity() and activity.info().activity_type == "bramka.finish":
            finished.set()
            await asyncio.wait_for(released.wait(), 30)
        return done

    released = asyncio.Event()
    monkeypatch.setattr(restoring, "write", held_after_finishing)
    test = await harness(shop())
    run = await test.client.start("shop", "go")
    approval, handle = await test.approval(run), test.client.temporal.get_workflow_handle(run.id)
    await test.approve(approval)
    await finished.wait()

    async def no_answer(*_):
        await released.wait()

    monkeypatch.setattr("bramka.activities.settling.revive_if_reset", no_answer)  # The workflow reads no more signals.
    await handle.signal("decide", {"approval_id": approval.approval_id, "verdict": "deny", "approver": "late"})
    await getattr(handle, stop)()
    try:
        (ignored,) = await eventually(lambda: audit_of(test.client, run, "decision.ignored"))
    finally:
        released.set()
    assert (ignored["approver"], ignored["receipt"]) == ("late", "already_decided")


async def test_a_decision_is_on_record_if_its_run_is_terminated_just_after_it_continues_as_new(
    harness, shop, monkeypatch
):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 0.1)
    monkeypatch.setattr("bramka.workflows.run.MAX_EVENTS", 60)
    read, sent, continued, released = signals.read, [], asyncio.Event(), asyncio.Event()

    async def send():
        sent.append(str(len(sent)))
        await handle.signal("decide", {"approval_id": "a_none", "verdict": "deny", "approver": sent[-1]})

    async def always_one_behind(client, workflow_id, execution, *rest):
        if activity.in_activity() and execution != activity.info().workflow_run_id:
            continued.set()
            await released.wait()
        found = await read(client, workflow_id, execution, *rest)
        if activity.in_activity() and not continued.is_set():
            await send()
        return found

    monkeypatch.setattr(signals, "read", always_one_behind)
    test = await harness(shop())
    run = await test.client.start("shop", "go")
    await test.approval(run)
    handle = test.client.temporal.get_workflow_handle(run.id)
    await send()
    await continued.wait()
    await handle.terminate()
    await eventually(lambda: audit_of(test.client, run, "run.ended"))
    ignored = await audit_of(test.client, run, "decision.ignored")
    released.set()
    assert [record["approver"] for record in ignored] == sent


async def test_a_worker_refuses_a_queue_that_another_store_serves_until_it_is_adopted(deployment, shop, tmp_path):
    await deployment.worker(APP)
    other = f"sqlite:///{tmp_path}/other.db"

    async def second():
        return worker.running(await own_client(deployment), [shop()], task_queue=deployment.task_queue, store=other)

    with pytest.raises(SetupError, match=r"Another store .* serves the task queue"):
        async with await second():
            pass
    adopt = ("store", "adopt", "--task-queue", deployment.task_queue, "--reason", "The disk is gone.")
    assert (await deployment.bramka(*adopt, BRAMKA_STORE=other)).returncode == 0
    async with await second() as serving:
        assert not serving.done()


async def test_another_temporal_server_can_close_no_run(harness, shop, tmp_path):
    test = await harness(shop(), store=(url := f"sqlite:///{tmp_path}/store.db"))
    approval = await test.approval(await test.client.start("shop", "go"))
    async with dev_server() as other, await Client.connect(other.client, store=url) as stray:
        with pytest.raises(SetupError, match="another Temporal server"):
            async with Harness(shop(), temporal=other.client, store=url):
                pass
        with pytest.raises(SetupError, match="another Temporal server"):
            await stray.decide(approval.approval_id, "deny", "lead")
    assert await test.client.pending() == [approval]


async def test_a_run_whose_agent_no_worker_has_says_so_and_waits_for_one(deployment, shop, monkeypatch):
    monkeypatch.setattr("bramka.activities.boundary.ROLLING_DEPLOY", None)  # That short wait must not apply.
    where = {"task_queue": deployment.task_queue, "store": deployment.store}
    async with worker.running(deployment.temporal, [Agent("other")], **where):
        run = await deployment.client.start("shop", "go")

        async def said():
            pending = (
                await deployment.temporal.get_workflow_handle(run.id).describe()
            ).raw_description.pending_activities
            return pending and pending[0].attempt > 3 and pending[0].last_failure.message

        assert "waits up to 24 hours" in await eventually(said)
        async with worker.running(await own_client(deployment), [shop("Done.")], **where):
            assert (await run.result()).output == "Done."


async def test_a_versioned_worker_serves_runs(deployment, shop):
    version = WorkerDeploymentVersion(deployment_name=f"shop-{uuid.uuid4().hex[:8]}", build_id="1")
    config = WorkerDeploymentConfig(version=version, use_worker_versioning=True)
    plugin = BramkaPlugin([shop("Done.")], store=deployment.store)
    async with Worker(
        deployment.temporal, task_queue=deployment.task_queue, plugins=[plugin], deployment_config=config
    ):
        current = SetWorkerDeploymentCurrentVersionRequest(
            namespace="default", deployment_name=version.deployment_name, build_id="1", identity="test"
        )

        async def made_current():
            with suppress(RPCError):
                return await deployment.temporal.workflow_service.set_worker_deployment_current_version(current)

        await eventually(made_current)
        assert (await (await deployment.client.start("shop", "go")).result()).output == "Done."


COMMANDS = [
    ("denials", "add", "*", "*"),
    ("pending",),
    ("unknown",),
    ("audit", "--verify"),
    ("erase", "--under", "c=1", "--yes"),
]


async def test_no_command_reports_all_clear_from_a_store_that_is_missing_or_that_no_worker_used(deployment, tmp_path):
    home = {"HOME": tmp_path / "home", "BRAMKA_STORE": ""}
    for env, cause in [(home, "There is no store"), ({}, "No worker has ever used")]:
        for done in await asyncio.gather(*(deployment.bramka(*command, **env) for command in COMMANDS)):
            assert (done.returncode, done.stdout) == (1, "") and cause in done.stderr
    assert not (tmp_path / "home/.bramka").exists()


async def test_no_command_reports_success_for_a_name_that_matches_nothing(deployment):
    await deployment.worker(APP)
    wrong = [("denials", "add", "payments", "refnud"), ("denials", "add", "paymnets", "*"), ("runs", "--agent", "x")]
    for done in await asyncio.gather(
        *(
            deployment.bramka(*command)
            for command in [*wrong, ("run", "paymnets", "go", "--task-queue", deployment.task_queue)]
        )
    ):
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert (await deployment.bramka("denials", "add", "payments", "refund")).returncode == 0


async def test_a_command_warns_of_a_store_that_its_workers_have_left(deployment):
    worker = await deployment.worker(APP)
    assert "No worker" not in (await deployment.bramka("pending")).stderr
    await worker.stop()
    assert "No worker is using the store" in (await deployment.bramka("pending")).stderr


async def test_the_command_line_prints_what_a_failed_run_had_done(deployment):
    await deployment.worker(APP)
    done = await deployment.bramka(
        "run",
        "payments",
        json.dumps([{"tool": "refund", "cents": 5}, "fail"]),
        "--json",
        "--task-queue",
        deployment.task_queue,
        input="y\n",
    )
    assert (done.returncode, outcomes(json.loads(done.stdout))) == (1, [("refund", "done")])


@pytest.mark.parametrize("point", ["begin", "propose"])
async def test_a_terminated_call_that_is_reported_as_not_run_is_fenced_until_a_reset(harness, shop, ran, point):
    test = await harness(shop())
    run = await test.client.start_call("shop", "refund", {"order": "A"})
    approval = await test.approval(run)
    await test.client.temporal.get_workflow_handle(run.id).terminate()
    with pytest.raises(RunFailed) as failure:
        await run.result()
    assert [one.why for one in failure.value.result.not_run] == ["skipped"] and await test.client.pending() == []
    await reset(test.client.temporal, run.id, before_first(point))
    assert await eventually(test.client.pending) == [approval]
    await test.approve(approval)
    assert ((await test.client.call(run.id).result()).outcome, ran) == ("done", ["A"])
