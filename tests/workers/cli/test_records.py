"""`bramka audit`, `runs` and `stats`."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest

from bramka import Agent, Risk, Sensitive, tool
from bramka.core.base.data import timestamp
from bramka.core.base.messages import Reply, Usage
from bramka.core.records import chain
from bramka.core.records.audit import Event
from bramka.store import Store, audit, listing, runs, secrets, stats, verification
from bramka.testing import ScriptedModel, call
from tests.processes import ROOT
from tests.recorded import begin, bramka, objects


@tool(Risk.READ)
def find_order(order_id: str) -> str:
    return "500 cents"


@tool(Risk.CRITICAL)
def refund(order_id: str, card: Annotated[str, Sensitive]) -> str:
    return f"refunded to {card}"


async def test_real_runs_can_be_listed_searched_counted_and_verified(harness, store_url):
    model = ScriptedModel(
        call("find_order", order_id="A1"),
        ["It came broken.", call("refund", order_id="A1", card="4111111111111111")],
        Reply(text="Done.", usage=Usage(input_tokens=700, output_tokens=30)),
    )
    test = await harness(Agent("shop", model=model, tools=[find_order, refund]), store=store_url)
    paid = await test.client.start("shop", "go", triggered_by="ticket 7")
    await test.approve(await test.approval(paid), "Finance-Lead")
    await paid.result()
    between = timestamp(datetime.now(UTC))
    denied = await test.client.start("shop", "go")
    approval = await test.approval(denied)
    assert [(r["workflow_id"], r["status"], r["waiting"], r["effects"]) for r in await objects(store_url, "runs")] == [
        (denied.id, "running", 1, 0),
        (paid.id, "completed", 0, 1),
    ]
    await test.deny(approval, "wrong customer", "support-lead")
    await denied.result()

    log = await objects(store_url, "audit", paid.id)
    assert [record["seq"] for record in log] == list(range(1, len(log) + 1))
    assert (log[0]["event"], log[-1]["event"]) == ("run.started", "run.ended")
    assert all(chain.record_hash(record) == record["hash"] for record in log)
    [last] = await objects(store_url, "audit", "--event", "call", "--approver", "finance-lead")
    assert (last["triggered_by"], last["decision"], last["result"]) == ("ticket 7", "approved", "refunded to [masked]")

    async def named(*filters):
        return [record["workflow_id"] for record in await objects(store_url, "audit", *filters)]

    assert await named("--tool", "find_order") == [paid.id, denied.id]
    assert await named("--event", "run.ended", "--since", between) == [denied.id]
    assert await named("--event", "run.ended", "--event", "turn", "--until", between) == [paid.id, paid.id]
    assert "has an agent 'other'" in str((await bramka(store_url, "audit", "--agent", "other")).exception)
    shown = (await bramka(store_url, "audit", denied.id)).stdout
    assert 'comment="wrong customer"' in shown and "4111" not in shown
    assert "Intact. Chains: 2." in (await bramka(store_url, "audit", "--verify")).stdout

    [figures] = await objects(store_url, "stats")
    assert (figures["runs"], figures["steps"]["p50"], figures["tokens"]["max"]) == (2, 3, 730)
    assert (figures["stops"], figures["calls"], figures["asked_share"]) == ({"completed": 2}, 4, 0.5)
    assert [(t["tool"], t["approved"], t["denied"]) for t in figures["tools"]] == [("refund", 1, 1)]
    [later] = await objects(store_url, "stats", "--since", between)
    assert (later["runs"], later["calls"], later["asked"]) == (1, 2, 1)
    assert "50.0% of calls" in (await bramka(store_url, "stats")).stdout
    record = await test.client._store.read(stats.track_record, "shop")
    assert (record.turns, record.steps.max, record.tools) == (2, 3, {"find_order": 2, "refund": 2})


def five_records(tx, name):
    run = begin(tx, name)
    for n in range(4):
        audit.append(tx, run, Event.CALL_FINISHED, tool="find", arguments={"n": n}, outcome="done")
    return run


def rewrite(seq, change):
    def tamper(tx, run):
        record = change(json.loads(tx.value("SELECT body FROM audit WHERE run = ? AND seq = ?", run, seq)))
        tx.execute("UPDATE audit SET body = ? WHERE run = ? AND seq = ?", json.dumps(record), run, seq)

    return tamper


def rehashed(record):
    record = {**record, "outcome": "failed"}
    return {**record, "hash": chain.record_hash(record)}


def sql(*statements):
    return lambda tx, run: [tx.execute(f"{statement} AND run = ?", run) for statement in statements]


RENUMBER = "UPDATE audit SET seq = {} WHERE seq = {}"
TAMPERING = {
    "a field": (rewrite(3, lambda r: {**r, "outcome": "failed"}), 3, "altered"),
    "a field and its hash": (rewrite(3, rehashed), 4, "does not follow"),
    "the last record and its hash": (rewrite(5, rehashed), 5, "replaced"),
    "erasable content": (rewrite(3, lambda r: {**r, "arguments": {"n": 9}}), 3, "content was altered"),
    "content, with no erasure": (rewrite(3, chain.without_content), 3, "no erasure is on record"),
    "a field called erasable": (rewrite(3, lambda r: {**r, "erasable": [*r["erasable"], "tool"]}), 3, "altered"),
    "not JSON": (sql("UPDATE audit SET body = '[' WHERE seq = 2"), 2, "no longer an audit record"),
    "a repeated key": (
        sql("""UPDATE audit SET body = '{"tool": 1, ' || substr(body, 2) WHERE seq = 2"""),
        2,
        "altered",
    ),
    "hidden from searches": (sql("UPDATE audit SET agent = 'nobody' WHERE seq = 2"), 2, "columns"),
    "removed": (sql("DELETE FROM audit WHERE seq = 2"), 2, "missing"),
    "reordered": (sql(RENUMBER.format(9, 2), RENUMBER.format(2, 3), RENUMBER.format(3, 9)), 2, "out of place"),
    "truncated": (sql("DELETE FROM audit WHERE seq > 3"), 4, "cut short"),
    "its end forgotten": (sql("DELETE FROM chains WHERE TRUE"), 1, "on file as ending"),
    "removed whole": (sql("DELETE FROM audit WHERE TRUE", "DELETE FROM chains WHERE TRUE"), 1, "whole chain"),
}


async def test_verify_names_the_first_broken_record_of_each_chain(store, store_url, monkeypatch):
    monkeypatch.setattr(verification, "_PAGE", 4)
    monkeypatch.setattr(audit, "PAGE", 2)
    await store.write(five_records, "untouched")
    for name, (tamper, _, _) in TAMPERING.items():
        await store.write(tamper, (await store.write(five_records, name)).id)

    done = await bramka(store_url, "audit", "--verify", "--json")
    found = {check["workflow_id"]: check for check in map(json.loads, done.stdout.splitlines())}
    assert (done.exit_code, found.pop("untouched")["broken_at"], found.keys()) == (1, None, TAMPERING.keys())
    for name, (_, seq, problem) in TAMPERING.items():
        assert found[name]["broken_at"] == seq and problem in found[name]["problem"], name
    assert "record 4 is the first that is broken" in (await bramka(store_url, "audit", "truncated", "--verify")).stdout
    for intact in ("untouched", "store"):
        assert (await bramka(store_url, "audit", intact, "--verify")).exit_code == 0
    assert "Audit record 2" in str((await bramka(store_url, "audit", "not JSON")).exception)


async def test_pages_lose_and_repeat_no_record_even_if_all_have_one_time(store, monkeypatch):
    monkeypatch.setattr(audit, "PAGE", 3)
    keys = sorted([(await store.write(five_records, f"run-{n}")).id for n in range(3)])
    await store.write(lambda tx: tx.execute("UPDATE audit SET at = ?", datetime.now(UTC)))
    search = audit.Search(since=datetime.now(UTC) - timedelta(hours=1))
    found = [(record["run"], record["seq"]) async for record in audit.stream(store, search)]
    assert found == [(key, seq) for key in keys for seq in range(1, 6)]


async def test_text_stays_text_in_a_spreadsheet_and_a_terminal(store, store_url):
    comments = ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "\uff1d1", 'a";=1\n=2', "\x1b[2J[red]żółć"]

    def write(tx):
        run = begin(tx, "=cmd")
        for comment in comments:
            audit.append(tx, run, Event.DECISION_COUNTED, comment=comment)

    await store.write(write)
    exported = (await bramka(store_url, "audit", "--csv", "--event", "decision")).stdout_bytes.decode("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(exported)))
    assert {row["workflow_id"] for row in rows} == {"'=cmd"}
    assert [row["comment"] for row in rows] == [
        *("'=1+1", "'+1", "'-1", "'@SUM(A1)", "'  =1", "\\t=1", "\\r=1", "'\uff1d1", 'a";=1\\n=2', "\\x1b[2J[red]żółć")
    ]
    shown = (await bramka(store_url, "audit")).stdout
    assert "\x1b" not in shown and "[red]żółć" in shown and len(shown.splitlines()) == 2 + len(comments)
    assert [record["comment"] for record in await objects(store_url, "audit", "--event", "decision")] == comments


async def test_a_reused_workflow_id_shows_the_newest_run_and_names_the_rest(store, store_url):
    first = await store.write(begin, "order")
    await store.write(runs.end, first, "completed", "first")
    second = await store.write(begin, "order", execution="second")
    done = await bramka(store_url, "audit", "order", "--json")
    assert json.loads(done.stdout)["run"] == second.id and first.id in done.stderr
    assert len(await objects(store_url, "audit", first.id)) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "nothing"], "no run 'nothing'"),
        (["audit", "--event", "paid"], "no event 'paid'"),
        (["audit", "--since", "yesterday"], "neither an age"),
        (["audit", "--since", "99999999999999d"], "neither an age"),
        (["audit", "--verify", "--tool", "refund"], "takes no filter"),
        (["audit", "--csv", "--json"], "goes with neither"),
        (["runs", "--tenant", ""], "at least 1 character"),
        (["runs", "--tenant", "*"], "cannot hold *"),
        (["show"], "give a run"),
        (["runs", "--status", "lost"], "no such status"),
        (["prune", "--older-than", "6M", "--yes"], "minutes or months"),
        (["prune", "--older-than", "30", "--yes"], "neither an age"),
        (["erase", "--yes"], "either runs"),
        (["erase", "--under", "customer=", "--yes"], "customer=42"),
    ],
)
async def test_bad_arguments_get_a_clear_error(tmp_path, arguments, message):
    async with await Store.open(store_url := f"sqlite:///{tmp_path}/store.db", migrate=True) as store:
        await store.write(begin, "order")
    done = await bramka(store_url, *arguments)
    assert done.exit_code and message in " ".join(f"{done.output} {done.exception}".replace("│", "").split())


async def test_the_docs_own_checker_agrees_before_and_after_erasure(tmp_path):
    store_url, page = f"sqlite:///{tmp_path}/store.db", {}
    exec((ROOT / "docs/guides/monitoring.md").read_text().split("```python")[1].split("```")[0], page)
    async with await Store.open(store_url, migrate=True) as store:
        await store.write(runs.end, await store.write(five_records, "żółć"), "completed", "first")
    for _ in range(2):
        exported = (await bramka(store_url, "audit", "żółć", "--json")).stdout
        [check] = await objects(store_url, "audit", "--verify")
        assert page["last_hash"](exported.splitlines()) == check["head"]
        with pytest.raises(ValueError, match="record 2"):
            page["last_hash"](exported.replace("done", "failed").splitlines())
        assert "Erased" in (await bramka(store_url, "erase", "żółć", "--yes")).stdout


def test_the_docs_describe_every_event():
    page = (ROOT / "docs/reference/audit.md").read_text()
    assert [event for event in Event if f"`{event}`" not in page] == []


async def test_every_under_applies_and_one_record_never_mixes_tenants(store, store_url, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE", 2)
    for name, tenant, plan in [
        ("a", "north", "gold"),
        ("b", "north", "free"),
        ("c", "south", "gold"),
        ("d", "north", "gold"),
    ]:
        run = await store.write(begin, name, context={"customer": 42, "plan": plan, "pin": "zq-991"}, tenant=tenant)
        await store.write(secrets.remember, run.id, ["zq-991"])
    under = ["--under", "plan=gold", "--under", "customer=42"]
    assert [run["workflow_id"] for run in await objects(store_url, "runs", *under)] == ["d", "c", "a"]
    assert await objects(store_url, "runs", *under, "--under", "customer=7") == []
    context = {"customer": 42, "plan": "gold", "pin": "[masked]"}
    log = await objects(store_url, "audit", *under, "--tenant", "north")
    assert [(record["workflow_id"], record["context"]) for record in log] == [("a", context), ("d", context)]
    for command in ("audit", "show"):
        assert "Add --tenant" in str((await bramka(store_url, command, *under)).exception)
    assert "no run 'b' under plan=gold" in str((await bramka(store_url, "show", "b", *under)).exception)
