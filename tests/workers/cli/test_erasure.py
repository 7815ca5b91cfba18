"""`bramka erase` and `bramka prune`."""

import asyncio
import json
import random
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Annotated

import pytest
from temporalio import activity
from temporalio.worker import Worker

from bramka import Agent, Risk, Sensitive, tool
from bramka.activities.not_found import unless_not_found
from bramka.client import RunFailed
from bramka.core.base.data import timestamp
from bramka.core.base.errors import StoreUnavailable
from bramka.core.records.audit import Event
from bramka.guardrails import PersonalData
from bramka.store import Store, audit, deployment, erasure, ledger, memories, runs, secrets, transcripts, verification
from bramka.testing import ScriptedModel, call
from bramka.toolkits import Memory, activity_tool
from bramka.workers.devserver import SETTINGS, dev_server
from tests.erasing import everything, tables
from tests.processes import eventually
from tests.recorded import begin, bramka, objects
from tests.records import before_first, histories, reset

CARD = "4111111111111111"


@pytest.fixture(scope="module")
async def temporal():
    # Its runs also continue as new early.
    async with dev_server(settings=[*SETTINGS, "limit.historyCount.suggestContinueAsNew=60"]) as server:
        yield server.client


def finished(tx, name, text="", key="customer=1", **options):
    run = begin(tx, name, **options)
    transcripts.save_message(tx, run.id, "task", text)
    memories.save(tx, b"key", run.id, key, "fact", f"{name} {text}")
    audit.append(tx, run, Event.GUARDRAIL_ACTED, action="block", reason=text)
    runs.end(tx, run, "completed", run.first_execution)
    return run


async def test_every_table_is_either_erased_or_listed_as_kept(store):
    listed = [*erasure.DELETED, *erasure.FOLLOWING, *erasure.BLANKED, *erasure.KEPT]
    assert await store.read(tables) - set(listed) == set(), "Say in store/erasure.py what erasure does with these."
    assert len(listed) == len(set(listed))


async def test_erasure_leaves_the_decision_and_none_of_the_content(harness, temporal, store_url, store):
    @tool(Risk.READ)
    def find(query: str) -> str:
        return "zzresult from zzperson@example.com"

    @tool(Risk.CRITICAL, summary=lambda call: "zzsummary")
    def refund(order: str, card: Annotated[str, Sensitive]) -> str:
        return f"zzpaid to {card}"

    model = ScriptedModel(
        [call("find", query="zzquery"), call("remember", text="zzmemory"), call("find", zzinvalid=1)],
        ["zzrationale", call("refund", order="zzorder", card=CARD)],
        "zzanswer",
        "zzreply",
    )
    tools = [find, refund, Memory(key="customer")]
    test = await harness(Agent("shop", model=model, tools=tools, guardrails=[PersonalData()]), store=store_url)
    run = await test.client.start("shop", "zztask", context={"customer": "zzcontext"}, chat=True)
    approval = await test.approval(run)
    refused = await bramka(store_url, "erase", run.id, "--yes")
    assert refused.exit_code == 1 and "it is still going" in refused.stderr
    await test.client.decide(approval.approval_id, "approve", "finance-lead", comment="zzcomment")
    await run.send("zzmessage")
    await run.close()
    await run.result()
    kinds = ["task", "context", "query", "result", "invalid", "memor", "rationale", "answer", "message", "reply"]
    evidence = ["zzorder", "zzsummary", "zzpaid", "zzcomment"]
    content = [CARD, "zzperson", *(f"zz{kind}" for kind in kinds), *evidence]
    before, log = await everything(store), await objects(store_url, "audit", run.id)
    assert [text for text in content if text not in before] == []
    figures = await objects(store_url, "stats")

    assert (await bramka(store_url, "erase", run.id, input="n\n")).exit_code == 1
    assert "zztask" in await everything(store)
    erase = partial(bramka, store_url, "erase", run.id, "--comment", "request 12", temporal=temporal)
    done = await erase("--keep-evidence", input="y\n")
    assert done.exit_code == 0 and "Erased 1 run and 1 memory." in done.stdout
    after = await everything(store)
    assert [text for text in content if text in after] == evidence
    [paid] = [r for r in await objects(store_url, "audit", run.id, "--tool", "refund") if r["event"] == "call.finished"]
    assert paid in log and paid["arguments"] == {"order": "zzorder", "card": "[masked]"}
    assert (await bramka(store_url, "audit", "--verify")).exit_code == 0

    assert (await erase("--yes")).exit_code == 0
    after = await everything(store)
    assert [text for text in content if text in after] == []
    again = await erase("--yes")
    assert again.exit_code == 0 and "Erased before: 1 run" in again.stdout
    *kept, _, last = await objects(store_url, "audit", run.id)
    assert [record["hash"] for record in kept] == [record["hash"] for record in log]
    assert (last["event"], last["by"], last["comment"]) == ("run.erased", "privacy-lead", "request 12")
    [paid] = [r for r in kept if r["event"] == "call.finished" and r["tool"] == "refund"]
    assert (paid["approver"], paid["decision"], paid["digest"]) == ("finance-lead", "approved", approval.digest)
    assert "finance-lead" in (await bramka(store_url, "audit", run.id)).stdout
    assert (await bramka(store_url, "audit", "--verify")).exit_code == 0
    assert await objects(store_url, "stats") == figures
    assert (await bramka(store_url, "show", run.id)).exit_code == 0

    late = await test.client.decide(approval.approval_id, "deny", "support-lead", comment=f"not {CARD}")
    assert late.status == "already_decided" and CARD not in await everything(store)


async def test_business_keys_and_unknown_calls_still_bar_a_repeat(harness, store_url, store, monkeypatch):
    monkeypatch.setattr(
        "bramka.core.gate.ledger.LINGER", -timedelta(minutes=1)
    )  # As if the wait for a late result is over.
    ran = []

    @tool(Risk.REVERSIBLE, once=lambda call: call.arguments["order"])
    def credit(order: str, cents: int) -> str:
        ran.append("credit")
        return "done"

    @tool(Risk.REVERSIBLE)
    def post(text: str) -> str:
        ran.append("post")
        raise ConnectionError

    test = await harness(Agent("shop", tools=[credit, post]), store=store_url)

    async def outcomes(cents):
        calls = [("credit", {"order": "A1", "cents": cents}), ("post", {"text": "hello"})]
        started = [await test.client.start_call("shop", *one, context={"customer": 1}) for one in calls]
        return [(await run.result()).outcome for run in started]

    assert await outcomes(500) == ["done", "unknown"]
    assert "Erased 2 runs" in (await bramka(store_url, "erase", "--under", "customer=1", "--yes")).stdout
    assert await outcomes(900) == ["refused", "refused"]
    assert sorted(ran) == ["credit", "post"]

    [unknown] = await objects(store_url, "audit", "--event", "call.unknown")
    await store.write(ledger.resolve, unknown["call_id"], False, "finance-lead", "")
    assert await outcomes(900) == ["refused", "unknown"]
    assert (await bramka(store_url, "audit", "--verify")).exit_code == 0


async def test_a_run_whose_call_may_yet_answer_is_not_erased(harness, temporal, tmp_path):
    store_url, answer = f"sqlite:///{tmp_path}/store.db", asyncio.Event()

    @tool(Risk.REVERSIBLE, timeout=timedelta(milliseconds=50))
    async def charge(card: Annotated[str, Sensitive]) -> str:
        await answer.wait()
        return f"charged {card}"

    test = await harness(Agent("shop", tools=[charge]), store=store_url)
    run = await test.client.start_call("shop", "charge", {"card": CARD})
    assert (await run.result()).outcome == "unknown"
    assert "may still be running" in (await bramka(store_url, "erase", run.id, "--yes")).stderr
    answer.set()
    [late] = await eventually(partial(objects, store_url, "audit", "--event", "call.finished"))
    assert late["result"] == "charged [masked]"
    assert (await bramka(store_url, "erase", run.id, "--yes", temporal=temporal)).exit_code == 0


@pytest.mark.parametrize("point", ["begin", "think", "ask", "call", "idle"])
async def test_an_erased_run_that_is_reset_fails_and_shows_nothing(harness, temporal, tmp_path, point):
    store_url, paid = f"sqlite:///{tmp_path}/store.db", []

    @tool(Risk.CRITICAL)
    def refund(card: Annotated[str, Sensitive]) -> str:
        paid.append(card)
        return f"refunded to {card}"

    model = ScriptedModel(call("refund", card=CARD), f"Refunded to {CARD}.", f"It was {CARD}.")
    test = await harness(Agent("shop", model=model, tools=[refund]), store=store_url)
    run = await test.client.start("shop", "go", chat=True)
    await test.approve(await test.approval(run))

    async def idle():
        return (await run.state()).phase == "idle"

    await eventually(idle)
    # Terminated, and not closed, so that the worker still has the transcript in its cache.
    await temporal.get_workflow_handle(run.id).terminate()
    await eventually(partial(objects, store_url, "runs", "--status", "terminated"))
    # Temporal is out of its reach, so the history stays.
    assert "Erased 1 run" in (await bramka(store_url, "erase", run.id, "--yes")).stdout

    await reset(temporal, run.id, (lambda tasks: tasks[-1]) if point == "idle" else before_first(point))
    if point == "idle":
        await test.client.run(run.id).send("Which card was it?")
    with pytest.raises(RunFailed, match="was erased, so it cannot go on"):
        await test.client.run(run.id).result()
    assert (paid, len(model.requests)) == ([CARD], 2)
    [history] = await histories(temporal, run.id)
    assert not any(CARD.encode() in event.SerializeToString() for event in history.events)
    left = await everything(test.client._store)
    assert CARD not in left and "Which card" not in left
    assert (await bramka(store_url, "audit", "--verify")).exit_code == 0


async def test_prune_takes_only_runs_that_ended_before_the_time(store, store_url):
    await store.write(finished, "old", "zzold")
    await store.write(finished, "other", "zzother", agent="other")
    slow = await store.write(begin, "slow")
    await store.write(begin, "going")
    moment = timestamp(datetime.now(UTC))
    await store.write(runs.end, slow, "completed", "first")
    prune = partial(bramka, store_url, "prune", "--yes", "--agent", "shop", "--older-than")

    assert "Erased 0 runs" in (await prune("30d")).stdout
    done = await prune(moment)
    assert done.exit_code == 0 and "histories of 1 run were not deleted" in done.stderr
    assert "Erased 1 run and 0 memories" in done.stdout and "Skipped 1 run" in done.stderr
    assert [run["workflow_id"] for run in await objects(store_url, "runs") if run["erased_at"]] == ["old"]
    assert "Erased 0 runs" in (await prune(moment, "--keep-memories")).stdout
    assert "Erased 1 run and 1 memory" in (await prune(moment, "--delete-memories")).stdout
    left = await everything(store)
    assert "zzold" not in left and "zzother" in left


async def test_a_memory_that_outlives_its_run_keeps_none_of_its_sensitive_values(store, store_url):
    run = await store.write(finished, "old", f"pays with {CARD}")
    await store.write(secrets.remember, run.id, [CARD])
    await bramka(store_url, "prune", "--older-than", "0s", "--keep-memories", "--yes")
    assert [memory["text"] for memory in await objects(store_url, "memory", "list")] == ["old pays with [masked]"]
    assert CARD not in await everything(store)


async def test_erasing_a_customer_takes_their_runs_and_memories_under_every_agent(store, store_url):
    theirs = {"key": "customer=42", "context": {"customer": 42}}
    await store.write(finished, "pruned", "zzpruned", **theirs)
    await bramka(store_url, "prune", "--older-than", "0s", "--keep-memories", "--yes")
    await store.write(finished, "billing", "zzbilling", agent="billing", **theirs)
    await store.write(finished, "neighbour", "zzneighbour", key="customer=421", context={"customer": 421})
    assert (
        "Erased 2 runs and 2 memories" in (await bramka(store_url, "erase", "--under", "customer=42", "--yes")).stdout
    )
    left = await everything(store)
    assert "zzprun" not in left and "zzbill" not in left and "zzneighbour" in left
    assert (await bramka(store_url, "audit", "--verify")).exit_code == 0


async def test_a_misspelt_run_stops_the_command_before_anything_is_erased(store, store_url):
    await store.write(finished, "order", "zzfirst")
    await store.write(finished, "order", "zzsecond", execution="second")
    assert "no run 'odrer'" in str((await bramka(store_url, "erase", "order", "odrer", "--yes")).exception)
    assert "zzfirst" in await everything(store)
    assert "Erased 2 runs" in (await bramka(store_url, "erase", "order", "--yes")).stdout


async def test_erasure_does_not_hide_that_content_was_altered(store):
    def altered(tx):
        run = finished(tx, "order")
        audit.append(tx, run, Event.CALL_FINISHED, result="five")
        tx.execute("UPDATE audit SET body = replace(body, 'five', 'nine')")
        return run.id

    key = await store.write(altered)
    broken_at = (await store.read(verification.check, key)).broken_at
    await store.write(erasure.erase, key, "privacy-lead")
    assert (await store.read(audit.of_run, key))[-1].details["was_broken_at"] == broken_at == 5
    assert (await store.read(verification.check, key)).broken_at == 5


async def test_no_stale_copy_is_left_in_a_busy_sqlite_file(tmp_path):
    url, chance = f"sqlite:///{tmp_path}/store.db", random.Random(1)

    def fill(tx):
        made = [begin(tx, f"run-{n}", agent=("kept", "gone")[n % 2]) for n in range(40)]
        for n in range(10_000):
            run = chance.choice(made)
            transcripts.save_message(tx, run.id, f"{n}", f"zz{run.agent} " * chance.randrange(1, 60))
        for run in made:
            runs.end(tx, run, "completed", "first")

    async with await Store.open(url, migrate=True) as store:
        await store.write(fill)
        await bramka(url, "prune", "--older-than", "0s", "--agent", "gone", "--yes")
        left = await everything(store)
    assert "zzkept" in left and "zzgone" not in left


async def test_a_file_that_cannot_be_cleared_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "_BUSY_SECONDS", 0)
    async with await Store.open(f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        run = await store.write(finished, "order", "zztext")
        with closing(sqlite3.connect(tmp_path / "store.db")) as reader:
            reader.execute("BEGIN")
            assert json.loads(reader.execute("SELECT body FROM messages").fetchone()[0]) == "zztext"
            await store.write(erasure.erase, run.id, "privacy-lead")
            with pytest.raises(StoreUnavailable, match="copies may remain"):
                await erasure.scrub(store)
        await erasure.scrub(store)
        assert "zztext" not in await everything(store)


@pytest.mark.parametrize(("age", "cause"), [("1m", "minutes or months"), ("2999-01-01", "in the future")])
async def test_prune_refuses_an_age_that_would_take_more_than_was_meant(tmp_path, age, cause):
    url = f"sqlite:///{tmp_path}/store.db"
    async with await Store.open(url, migrate=True) as store:
        await store.write(finished, "order", "zztext")
        refused = await bramka(url, "prune", "--older-than", age, "--yes")
        assert refused.exit_code == 2 and cause in " ".join(refused.stderr.replace("│", " ").split())
        assert "Erased 0 runs" in (await bramka(url, "prune", "--older-than", "6 months", "--yes")).stdout
        assert "zztext" in await everything(store)


async def test_every_under_applies_also_to_the_memories_of_pruned_runs(store, store_url):
    for shop in ("north", "south"):
        await store.write(finished, f"old-{shop}", key="customer=77", context={"shop": shop, "customer": 77})
    await bramka(store_url, "prune", "--older-than", "0s", "--yes")
    for shop, customer in [("north", 77), ("south", 77), ("north", 78)]:
        context = {"shop": shop, "customer": customer}
        await store.write(finished, f"{shop}-{customer}", key=f"customer={customer}", context=context)
    await bramka(store_url, "erase", "--under", "shop=north", "--under", "customer=77", "--yes")
    left = {memory["workflow_id"] for memory in await objects(store_url, "memory", "list")}
    assert left == {"old-south", "south-77", "north-78"}


async def test_a_value_that_several_tenants_have_is_erased_only_for_those_named(store, store_url):
    for tenant in ("north", "south", None):
        theirs = {"context": {"customer": 77}, "tenant": tenant, "execution": str(tenant)}
        await store.write(finished, "order", f"zz{tenant}", key="customer=77", **theirs)

    async def left_after(*arguments):
        done, rows = await bramka(store_url, "erase", *arguments, "--yes"), await everything(store)
        return str(done.exception), [name for name in ("north", "south", "None") if f"zz{name}" in rows]

    for choice in (["--under", "customer=77"], ["order"]):
        error, left = await left_after(*choice)
        assert "several tenants" in error and "--all-tenants" in error and len(left) == 3
        error, left = await left_after(*choice, "--tenant", "west")
        assert "'west'" in error and len(left) == 3
    assert (await left_after("--under", "customer=77", "--tenant", "north"))[1] == ["south", "None"]
    assert (await left_after("order", "--no-tenant"))[1] == ["south"]
    assert (await left_after("--under", "customer=77", "--all-tenants"))[1] == []


async def test_a_near_miss_is_named_and_nothing_of_it_is_erased(store, store_url):
    spellings = ["Zo\u00eb@Example.com", " zo\u00eb@example.com", "zoe\u0308@example.com"]
    for number, spelling in enumerate([*spellings, "zoe@example.com"]):
        await store.write(finished, f"order-{number}", context={"customer": spelling})
    done = await bramka(store_url, "erase", "--under", "customer=zo\u00eb@example.com", "--yes")
    assert done.exit_code == 1 and "No run has or had" in str(done.exception)
    assert all(ascii(f"customer={spelling}") in done.stderr for spelling in spellings)
    assert done.stderr.count("Left alone") == 3
    assert not any(run["erased_at"] for run in await objects(store_url, "runs"))


async def test_an_erasure_that_could_not_reach_its_temporal_fails_and_is_finished_by_repeating_it(
    harness, temporal, store_url, store
):
    test = await harness(Agent("shop", model=ScriptedModel("Done.")), store=store_url)
    run = await test.client.start("shop", "zztask", context={"customer": "zzada"})
    await run.result()
    erase = partial(bramka, store_url, "erase", "--under", "customer=zzada", "--yes")

    unreachable = await erase()
    assert unreachable.exit_code == 1 and "Cannot reach Temporal" in unreachable.stderr
    assert "zzada" not in await everything(store)
    ours = await store.read(deployment.namespace_id, "default")
    await store.write(deployment.bind, "default", "another server's")
    wrong = await erase(temporal=temporal)
    assert wrong.exit_code == 1 and "Temporal server" in wrong.stderr
    assert await temporal.get_workflow_handle(run.id).describe()

    await store.write(deployment.bind, "default", ours)
    assert (await erase(temporal=temporal)).exit_code == 0
    assert await unless_not_found(temporal.get_workflow_handle(run.id).describe()) is None
    assert (await erase()).exit_code == 0
    assert (await bramka(store_url, "erase", "--under", "customer=zzbob", "--yes")).exit_code == 1


@pytest.mark.parametrize("name", ["order-1", "o'rder\\2"])
async def test_every_history_of_a_run_is_deleted_and_none_of_another_with_its_id(harness, temporal, tmp_path, name):
    @activity.defn
    async def look_up(number: int) -> str:
        return f"found {number}"

    store_url, queue = f"sqlite:///{tmp_path}/store.db", uuid.uuid4().hex
    model = ScriptedModel(lambda request: call("look_up", number=request.step) if request.step < 6 else "Done.")
    agent = Agent("shop", model=model, tools=[activity_tool(look_up, Risk.READ, task_queue=queue)])
    test = await harness(agent, store=store_url)
    start = partial(test.client.start, "shop", "go", id=name)

    async def executions():
        listed = [one async for one in temporal.list_workflows(f"TaskQueue = '{test.task_queue}'")]
        return {(one.id, one.run_id) for one in listed if one.workflow_type != "BramkaQueue"}

    async def exists(workflow_id, run_id):
        return bool(await unless_not_found(temporal.get_workflow_handle(workflow_id, run_id=run_id).describe()))

    async with Worker(temporal, task_queue=queue, activities=[look_up]):
        await (await start(context={"customer": 1}, key="ticket")).result()
        assert len(await histories(temporal, name)) > 1
        for _ in range(2):  # The first reset's execution is then on a branch that nothing leads to.
            await reset(temporal, name, lambda tasks: tasks[0])
            await temporal.get_workflow_handle(name).result()
        sent = {"agent": "shop", "task": "go", "context": {"customer": 1}, "key": "ticket"}
        await temporal.execute_workflow("AgentRun", sent, id=f"{queue}-joined", task_queue=test.task_queue)

        async def with_the_last():
            found = await executions()
            return any(workflow_id == f"{queue}-joined" for workflow_id, _ in found) and found

        theirs = await eventually(with_the_last)
        await temporal.execute_workflow(
            "AgentRun", {**sent, "context": {"customer": 2}, "key": None}, id=name, task_queue=test.task_queue
        )
    others = await histories(temporal, name)
    assert any(workflow_id.startswith("bramka-c_") for workflow_id, _ in theirs)

    done = await bramka(store_url, "erase", "--under", "customer=1", "--yes", temporal=temporal)
    assert done.exit_code == 0 and f"Deleted {len(theirs)} histories" in done.stdout
    assert [one for one in theirs if await exists(*one)] == []
    assert len(await histories(temporal, name)) == len(others)
