"""What was approved is what is true, and what runs is what the approver made of it."""

from typing import Annotated

import pytest

from bramka import Agent, Alert, Allowance, Approval, InvalidInput, Note, Risk, Sensitive, ToolError, tool
from bramka.client import Verdict
from bramka.testing import ScriptedModel, call
from tests.processes import eventually
from tests.records import audit_of, before_first, histories, observed, reset

FINANCE = ["finance"]


class Shop:
    def __init__(self):
        self.paid, self.total, self.seen = [], 900, 0

    def facts(self, call):
        if call.arguments["order"] == "gone":
            raise ToolError("There is no such order.")
        self.seen += 1
        return {
            "Total": self.total,
            "Looked at": Note(self.seen),
            "Card": Alert(f"zzchanged to {call.arguments['card']}"),
        }

    def agent(self, *calls, **options):
        @tool(Risk.CRITICAL, per_turn=5, editable=["cents", "card"], **options)
        def refund(order: str, cents: int, card: Annotated[str, Sensitive] = "4111111111111111") -> str:
            self.paid.append((order, cents) if card.startswith("4") else card)
            return "paid"

        self.model = ScriptedModel(list(calls or [call("refund", order="A", cents=500)]), "Done.")
        return Agent("shop", model=self.model, tools=[refund])


@pytest.fixture
def shop():
    return Shop()


def by_size(call):
    return Approval(groups=FINANCE, quorum=2) if call.arguments["cents"] > 1_000 else Approval()


async def next_approval(run, after):
    async def newer():
        return [one for one in await run.pending() if one.approval_id != after.approval_id]

    return (await eventually(newer))[0]


async def history_of(test, run):
    found = await histories(test.client.temporal, run.id)
    return b"".join(event.SerializeToString() for history in found for event in history.events)


async def test_facts_are_shown_masked_with_alerts_first_and_a_changed_note_voids_nothing(harness, shop):
    test = await harness(shop.agent(facts=shop.facts))
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    assert list(approval.facts.items()) == [("Card", "zzchanged to [masked]"), ("Total", 900), ("Looked at", 1)]
    await test.approve(approval)
    await run.result()
    assert shop.paid == [("A", 500)] and b"zzchanged" not in await history_of(test, run)
    missing = await test.client.start_call("shop", "refund", {"order": "gone", "cents": 1})
    assert (await missing.result()).result == "Refused, and nothing ran: There is no such order."


@pytest.mark.parametrize(("changes", "paid"), [(2, [("A", 500)]), (3, [])])
async def test_changed_facts_void_the_approval_and_the_third_change_refuses(harness, shop, store_url, changes, paid):
    test = await harness(shop.agent(facts=shop.facts), store=store_url)
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    for change in range(3):
        was, shop.total = shop.total, shop.total + (change < changes)
        await test.approve(approval)
        if change < 2:
            approval = await next_approval(run, approval)
            assert (approval.changed, approval.facts["Total"], shop.paid) == ({"Total": was}, shop.total, [])
    result = await run.result()
    assert shop.paid == paid and [one.why for one in result.not_run] == ([] if paid else ["refused"])


async def test_an_amendment_runs_in_one_step_and_the_model_and_the_audit_get_both_versions(harness, shop, store_url):
    two = call("refund", order="A", cents=500), call("refund", order="B", cents=7)
    test = await harness(shop.agent(*two), store=store_url)
    run = await test.client.start("shop", "go")
    first = await test.approval(run)
    assert (await test.amend(first, {"cents": 300}, "lead")).status == "accepted"
    assert (await test.client.decide(first.approval_id, "approve", "late")).status == "already_decided"
    await test.approve(await next_approval(run, first))
    result = await run.result()
    assert shop.paid == [("A", 300), ("B", 7)] and result.not_run == []
    assert (result.effects[0].arguments["cents"], result.effects[0].approvers) == (300, ["lead"])
    assert "cents from 500 to 300" in observed(shop.model)[0].text and len(observed(shop.model)) == 2
    (record,) = await audit_of(test.client, run, "call.amended")
    assert (record["original"]["cents"], record["arguments"]["cents"], record["approver"]) == (500, 300, "lead")


async def test_lowering_does_not_escape_a_quorum_or_reach_an_allowance_and_keeps_no_vote(harness, shop):
    small = Allowance(amount=lambda call: call.arguments["cents"], each=100)
    test = await harness(shop.agent(call("refund", order="A", cents=5_000), approval=by_size, allowance=small))
    run = await test.client.start("shop", "go")
    original = await test.approval(run)
    await test.approve(original, "ann", groups=FINANCE)
    with pytest.raises(InvalidInput, match="unauthorised"):
        await test.amend(original, {"cents": 50}, "stranger")
    assert (await test.amend(original, {"cents": 50}, "bob", groups=FINANCE)).status == "counted"
    amended = await next_approval(run, original)
    assert (amended.amended_from, amended.sources["cents"], shop.paid) == ({"cents": 5_000}, "approver", [])

    async def queried():
        pending = await test.client.temporal.get_workflow_handle(run.id).query("pending")
        return [one["approval_id"] for one in pending] == [amended.approval_id]

    await eventually(queried)
    await test.approve(amended, "ann", groups=FINANCE)
    await run.result()
    assert shop.paid == [("A", 50)]


async def test_raising_does_not_escape_a_stricter_policy(harness, shop):
    test = await harness(shop.agent(approval=by_size))
    run = await test.client.start("shop", "go")
    original = await test.approval(run)
    assert "2 more must approve" in (await test.amend(original, {"cents": 5_000}, "clerk")).detail
    amended = await next_approval(run, original)
    for name in ("ann", "bob"):
        assert shop.paid == []
        await test.approve(amended, name, groups=FINANCE)
    assert (await run.result()).effects[0].approvers == ["ann", "bob"]


async def test_a_refused_amendment_leaves_the_approval_open(harness, shop):
    test = await harness(shop.agent(check=lambda call: "Too much." if call.arguments["cents"] > 900 else None))
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    for changes, cause in [
        ({"order": "B"}, "order is not editable"),
        ({"cents": "many"}, "invalid arguments"),
        ({"cents": 901}, "Too much"),
        ({"cents": 500, "card": "[masked]"}, "changes nothing"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await test.amend(approval, changes)
    await test.approve(approval)
    await run.result()
    assert shop.paid == [("A", 500)]


async def test_a_call_is_amended_only_so_often(harness, shop, monkeypatch):
    monkeypatch.setattr("bramka.store.amendments.MAX_AMENDMENTS", 2)
    test = await harness(shop.agent(call("refund", order="A", cents=5_000), approval=by_size))
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    for cents in (4_000, 3_000):
        await test.amend(approval, {"cents": cents}, "ann", groups=FINANCE)
        approval = await next_approval(run, approval)
    with pytest.raises(InvalidInput, match="amended 2 times already"):
        await test.amend(approval, {"cents": 2_000}, "ann", groups=FINANCE)
    await test.approve(approval, "bob", groups=FINANCE)
    await run.result()
    assert shop.paid == [("A", 3_000)]


async def test_a_token_covers_the_new_arguments_and_a_sensitive_one_stays_out_of_history(harness, shop):
    test = await harness(shop.agent(approval=Approval(approvers=["lead"])))
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    token = (await test._signing_key()).sign(approval, Verdict.AMEND, "lead", arguments={"cents": 1})
    sent = {"approval_id": approval.approval_id, "verdict": "amend", "approver": "lead", "token": token}
    await test.client.temporal.get_workflow_handle(run.id).signal("decide", sent | {"arguments": {"cents": 900}})
    (ignored,) = await eventually(lambda: audit_of(test.client, run, "decision.ignored"))
    assert "signed for another arguments" in ignored["reason"]
    await test.amend(approval, {"card": "5555555555554444"}, "lead")
    await run.result()
    assert shop.paid == ["5555555555554444"] and b"5555555555554444" not in await history_of(test, run)
    assert "5555555555554444" not in str(await audit_of(test.client, run))


async def test_an_amendment_does_not_approve_facts_that_its_amender_never_saw(harness, shop):
    test = await harness(shop.agent(facts=shop.facts))
    run = await test.client.start("shop", "go")
    approval = await test.approval(run)
    shop.total = 100
    assert "look again" in (await test.amend(approval, {"cents": 450})).detail
    again = await next_approval(run, approval)
    assert (again.changed, again.facts["Total"], shop.paid) == ({"Total": 900}, 100, [])
    await test.approve(again)
    await run.result()
    assert shop.paid == [("A", 450)]


async def test_a_reset_does_not_repeat_a_call_that_ran_amended(harness, shop):
    test = await harness(shop.agent())
    run = await test.client.start("shop", "go")
    await test.amend(await test.approval(run), {"cents": 450})
    await run.result()
    await reset(test.client.temporal, run.id, before_first("think"))
    await test.client.run(run.id).result()
    assert shop.paid == [("A", 450)] and "has started already" in observed(shop.model)[0].text
