"""The store is put back to an earlier time, and Temporal is not."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import pytest

from bramka import Agent, Approval, Risk, RunFailed, tool
from bramka.activities import witness
from bramka.core.gate.people import UNLIMITED
from bramka.store import calls, marks
from bramka.store.store import retry_outages
from bramka.testing import ScriptedModel, call
from bramka.workers.inbox import views
from tests.backups import back_up
from tests.processes import ROOT, Deployment, eventually
from tests.recorded import bramka, objects
from tests.records import audit_of, lines, outcomes
from tests.trees import agents

APP = ROOT / "tests/apps/payments.py"
ACKNOWLEDGE = ("store", "acknowledge-restore", "--reason", "The disk failed.")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(paid):
    @tool(Risk.CRITICAL, once=lambda call: call.arguments["order"])
    def refund(order: str) -> str:
        paid.append(order)
        return "paid"

    @tool(Risk.REVERSIBLE)
    def credit(order: str) -> str:
        paid.append(order)
        return "credited"

    return Agent("shop", model=ScriptedModel(call("refund", order="A"), "Done."), tools=[refund, credit])


async def read(test, work, *arguments):
    return await retry_outages(lambda: test.client._store.read(work, *arguments))


async def held_back(test, run):
    """Wait until the run's call has been turned away because of the restore."""

    async def said():
        pending = (await test.client.temporal.get_workflow_handle(run.id).describe()).raw_description.pending_activities
        return any("gone back in time" in activity.last_failure.message for activity in pending)

    await eventually(said)


async def test_a_payment_whose_worker_died_is_not_made_again_after_a_restore(temporal, tmp_path, store_url):
    async with Deployment(temporal, tmp_path, store_url) as deployment:
        first = await deployment.worker(APP, DIE="after the effect")
        run = await deployment.client.start("payments", json.dumps([{"tool": "refund", "cents": 500}]))
        (approval,) = await deployment.approvals(run)
        (tmp_path / "hold-claim").touch()
        assert (await deployment.client.decide(approval.approval_id, "approve", "lead")).counted
        restore = await back_up(store_url)
        (tmp_path / "hold-claim").unlink()
        await eventually(lambda: first.process.poll() is not None)
        await restore()

        await deployment.worker(APP)
        assert outcomes(await run.result()) == [("refund", "unknown")]
        assert len(lines(tmp_path, "effects")) == 1
        assert (await deployment.bramka("audit", "--verify")).returncode == 1
        said = await deployment.bramka(*ACKNOWLEDGE)
        assert said.returncode == 0 and all(word in said.stdout for word in ("Revoked keys", "denials", "Erased data"))
        assert said.stdout.index("Revoked keys") < said.stdout.index("Acknowledged")
        verified = await deployment.bramka("audit", "--verify")
        assert verified.returncode == 0 and "was restored" in verified.stdout
        assert (await deployment.bramka(*ACKNOWLEDGE)).returncode == 1


async def test_a_finished_payment_is_put_back_with_its_approval_and_its_key(harness, shop, paid, store_url):
    test = await harness(shop, store=store_url)
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    restore = await back_up(store_url)
    await test.approve(approval, "lead")
    assert outcomes(await run.result()) == [("refund", "done")]
    await restore()

    await eventually(lambda: read(test, marks.unacknowledged))
    await eventually(lambda: audit_of(test.client, run, "run.ended"))
    (finished,) = await audit_of(test.client, run, "call.finished")
    assert (finished["outcome"], finished["decision"], finished["approver"]) == ("done", "approved", "lead")
    assert "Not run" not in json.dumps(await audit_of(test.client, run))
    await test.client._store.write(marks.acknowledge, "operator", "test")
    again = await test.client.start_call("shop", "refund", {"order": "A"})
    assert ((await again.result()).outcome, paid) == ("refused", ["A"])


async def test_a_withdrawal_is_put_back_before_an_approval_that_came_after_it(harness, shop, paid, tmp_path):
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    run = await test.client.start("shop", "go", chat=True)
    approval = await test.approval(run)
    restore = await back_up(url)
    await run.withdraw(approval.approval_id)
    await test.client.decide(approval.approval_id, "approve", "lead")
    await (await test.client.start_call("shop", "credit", {"order": "lost"})).result()
    await restore()

    (closed,) = await eventually(lambda: audit_of(test.client, run, "approval.closed"))
    assert (closed["decision"], paid) == ("withdrawn", ["lost"])


async def test_no_effect_runs_until_the_restore_is_acknowledged(harness, shop, paid, tmp_path, monkeypatch):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 3600)  # The claim itself must notice.
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    restore = await back_up(url)
    await (await test.client.start_call("shop", "credit", {"order": "lost"}, key="lost")).result()
    await restore()

    waiting = await test.client.start_call("shop", "credit", {"order": "new"})
    await held_back(test, waiting)
    assert paid == ["lost"]
    await test.client._store.write(marks.acknowledge, "operator", "test")
    assert (await waiting.result()).outcome == "done"
    joined = await test.client.start_call("shop", "credit", {"order": "lost"}, key="lost")
    assert ((await joined.result()).outcome, paid) == ("done", ["lost", "new"])


async def test_effects_are_put_back_from_every_execution_of_the_witness(harness, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 3600)
    monkeypatch.setattr(witness, "RENEW_AFTER", 2)
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    log, restore, call_ids = witness.Witness(test.client.temporal, test.client._store), await back_up(url), []
    for order in "ABC":
        result = await (await test.client.start_call("shop", "credit", {"order": order})).result()
        call_ids.append(result.effects[0].call_id)
        await log.latest()
        await log.renew_if_long()
    assert len(await log.latest()) == 1
    await restore()

    await held_back(test, await test.client.start_call("shop", "credit", {"order": "D"}))
    assert [(await read(test, calls.get, one)).state for one in call_ids] == ["done"] * 3


async def test_the_loss_of_a_standing_denial_is_noticed_though_no_effect_was_lost(harness, shop, tmp_path, monkeypatch):
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 0.05)
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    log, restore = witness.Witness(test.client.temporal, test.client._store), await back_up(url)
    run = await test.client.start("shop", "go")
    await test.client.decide((await test.approval(run)).approval_id, "deny_always", "lead")
    await run.result()

    async def witnessed():
        return await read(test, marks.progress) in await log.latest()

    await eventually(witnessed)
    await restore()
    assert (await eventually(lambda: read(test, marks.unacknowledged))).effects == 0


async def test_a_claim_that_is_lost_before_temporal_hears_of_it_does_not_start(
    harness, shop, paid, tmp_path, monkeypatch
):
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    run = await test.client.start_call("shop", "refund", {"order": "A"})
    approval, record = await test.approval(run), witness.Witness.record
    restore = await back_up(url)

    async def delayed(self, mark):
        if mark.claim:
            await restore()
        await record(self, mark)

    monkeypatch.setattr(witness.Witness, "record", delayed)
    await test.client.decide(approval.approval_id, "approve", "lead", wait=timedelta(0))
    assert ((await run.result()).outcome, paid) == ("unknown", [])


async def test_a_worker_on_a_copy_of_the_store_stops_itself_and_not_the_original(harness, shop, paid, tmp_path):
    test = await harness(shop, store=f"sqlite:///{tmp_path}/store.db")
    with (
        closing(sqlite3.connect(tmp_path / "store.db")) as live,
        closing(sqlite3.connect(tmp_path / "copy.db")) as copy,
    ):
        live.backup(copy)
    await (await test.client.start_call("shop", "credit", {"order": "first"})).result()
    drill = await harness(shop, store=f"sqlite:///{tmp_path}/copy.db")
    await held_back(drill, await drill.client.start_call("shop", "credit", {"order": "drill"}))
    await (await test.client.start_call("shop", "credit", {"order": "second"})).result()
    assert (paid, await read(test, marks.restores)) == (["first", "second"], [])


async def test_a_model_is_not_asked_with_a_message_that_the_store_has_lost(harness, monkeypatch):
    monkeypatch.setattr("bramka.activities.boundary.ROLLING_DEPLOY", timedelta(0))
    monkeypatch.setattr("bramka.store.transcripts.save_message", lambda *_: True)
    test = await harness(Agent("shop", model=(model := ScriptedModel("Done."))))
    with pytest.raises(RunFailed, match="A restore may have lost it"):
        await (await test.client.start("shop", "Refund A.")).result()
    assert not model.requests


async def test_a_run_that_is_lost_while_its_model_thinks_leaves_nothing_behind(harness, shop, store_url, monkeypatch):
    monkeypatch.setattr("bramka.activities.boundary.ROLLING_DEPLOY", timedelta(0))

    async def propose(_):
        await restore()
        return call("refund", order="A")

    test = await harness(
        replace(shop, model=ScriptedModel(propose), approval=Approval(timeout=timedelta(seconds=1))), store=store_url
    )
    restore = await back_up(store_url)
    with pytest.raises(RunFailed, match="A restore may have lost it"):
        await (await test.client.start("shop", "Refund A.")).result()
    for table in ("approvals", "calls", "entries"):
        assert await read(test, lambda tx, table=table: tx.value(f"SELECT count(*) FROM {table}")) == 0


async def test_a_run_whose_step_is_lost_fails_though_its_worker_remembers_it(harness, shop, store_url, monkeypatch):
    monkeypatch.setattr("bramka.activities.boundary.ROLLING_DEPLOY", timedelta(seconds=1.5))
    restores = []

    async def propose(request):
        if request.step == 0:
            restores.append(await back_up(store_url))
            return call("look_up")
        await restores.pop()()
        return "Done."

    look_up = tool(Risk.READ, name="look_up")(lambda: "found")
    test = await harness(Agent("shop", model=(model := ScriptedModel(propose)), tools=[look_up]), store=store_url)
    with pytest.raises(RunFailed, match="a restore has lost it"):
        await (await test.client.start("shop", "Look.")).result()
    assert (len(model.requests), await read(test, lambda tx: tx.value("SELECT count(*) FROM entries"))) == (2, 0)


async def test_an_approval_without_its_run_does_not_keep_effects_from_being_put_back(harness, shop, paid, tmp_path):
    test = await harness(shop, store=(url := f"sqlite:///{tmp_path}/store.db"))
    await test.approval(await test.client.start("shop", "go"))
    await test.client._store.write(lambda tx: tx.execute("DELETE FROM runs"))
    restore = await back_up(url)
    (effect,) = (await (await test.client.start_call("shop", "credit", {"order": "lost"})).result()).effects
    await restore()
    assert (await eventually(lambda: read(test, calls.find, effect.call_id))).state == "done"


async def test_a_sub_agents_effect_is_put_back_with_its_root_and_the_starts_key(harness, temporal, paid, tmp_path):
    desk = agents.agent("desk", agents.agent("billing", agents.paying(paid, Risk.REVERSIBLE)))
    test = await harness(desk, store=(url := f"sqlite:///{tmp_path}/store.db"))
    restore, task = await back_up(url), agents.task(agents.to("billing", agents.pay(1)))
    await (await test.client.start("desk", task, key="ticket")).result()
    await restore()

    async def ended():
        return [row for row in await objects(url, "runs", "--agent", "billing") if row["status"] != "running"]

    await eventually(lambda: test.client._store.write(marks.acknowledge, "operator", "test"))
    again = await test.client.start("desk", task, key="ticket")
    assert (outcomes(await again.result()), paid) == ([("pay", "done")], [1])

    (child,) = await eventually(ended)
    name = child["workflow_id"]
    assert (await read(test, views.run_page, UNLIMITED, name, 0)).run.workflow_id == name
    commands = [("show", name), ("audit", "--verify"), ("stats",), ("prune", "--older-than", "0s", "--yes")]
    for command in [*commands, ("erase", name, "--yes")]:
        done = await bramka(url, *command, temporal=temporal)
        assert done.exit_code == 0, (command, done.output)
    assert "Erased before: 2 runs" in done.output
