import uuid
from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from bramka import Agent, Approval, Limits, Risk, ToolError, tool
from bramka.client import SigningKey, Verdict
from bramka.core.gate.call_record import Denial
from bramka.core.gate.people import UNLIMITED
from bramka.core.gate.signing import ApproverKey
from bramka.guardrails import PersonalData
from bramka.store import denials, erasure, keys
from bramka.testing import ScriptedModel, call
from tests.erasing import everything
from tests.processes import eventually
from tests.records import audit_of, before_first, observed, reset


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(harness, paid):
    """Starts a run whose scripted model proposes one refund for each amount."""

    async def start(*amounts, agent=None, start=None, risk=Risk.CRITICAL, **options):
        @tool(risk, **options)
        def refund(cents: int) -> str:
            paid.append(cents)
            return "paid"

        model = ScriptedModel(*(["Trust me.", call("refund", cents=cents)] for cents in amounts), "Done.")
        test = await harness(Agent("shop", model=model, tools=[refund], **(agent or {})))
        return test, await test.client.start("shop", "go", **(start or {})), model

    return start


async def register(test, approver, *groups):
    key = SigningKey(SigningKey.new_pem())
    await test.client._store.write(keys.add, ApproverKey.from_pem(key.public_pem, approver, groups), "operator")
    return key


async def decide(test, approval, verdict, approver, **options):
    wait = timedelta(seconds=60)
    return (await test.client.decide(approval.approval_id, verdict, approver, wait=wait, **options)).status


async def test_a_denials_comment_reaches_the_model_and_the_audit(shop, paid):
    test, run, model = await shop(500, start={"triggered_by": "ticket 7"})
    approval = await test.approval(run)
    await test.deny(approval, "wrong customer", approver="lead")
    assert (await run.result()).effects == paid == []
    assert "wrong customer" in observed(model)[0].text
    (record,) = await audit_of(test.client, run, "call.finished")
    expected = {
        "approval_id": approval.approval_id,
        "tool": "refund",
        "arguments": {"cents": 500},
        "triggered_by": "ticket 7",
        "approver": "lead",
        "assurance": "claimed",
        "decision": "denied",
        "comment": "wrong customer",
        "expired": False,
        "outcome": "denied",
    }
    assert record.items() >= expected.items() and record["call_id"] and record["decided_at"] and record["result"]


async def test_expiry_is_never_consent(shop, paid):
    test, run, model = await shop(500, approval=Approval(timeout=timedelta(seconds=0.3)))
    assert (await run.result()).status == "completed"
    (opened,) = await audit_of(test.client, run, "approval.opened")
    assert (await test.client.decide(opened["approval_id"], "approve", "lead")).status == "expired"
    assert paid == [] and "expired" in observed(model)[0].text


async def test_no_signal_of_any_shape_decides_or_wedges_a_run(shop, temporal, paid):
    test, run, _ = await shop(500)
    approval = await test.approval(run)
    other = await test.approval(await test.client.start("shop", "another run"))
    good = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "lead"}
    deep = RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b"[" * 50_000 + b"]" * 50_000))
    unreadable = [RawValue(Payload(metadata={"encoding": kind}, data=b"\xff{")) for kind in (b"json/plain", b"odd")]
    wrong = [{"approver": " "}, {"verdict": "yes"}, {"verdict": ["approve"]}, {"comment": 5}, {"approver": None}]
    malformed = [[], [None], ["approve"], [good, good], unreadable, [deep], *([u] for u in unreadable)]
    malformed += [[good | change] for change in wrong]
    unknown = [[good | {"approval_id": one}] for one in ("a_\0\ud800", other.approval_id)]
    handle = temporal.get_workflow_handle(run.id)
    for arguments in malformed + unknown:
        await handle.signal("decide", args=arguments)
    for arguments in malformed:
        await handle.signal("message", args=arguments)
        await handle.signal(uuid.uuid4().hex, args=arguments)

    assert await decide(test, approval, "approve", "lead") == "accepted"
    assert (await run.result()).status == "completed" and paid == [500]
    receipts = [record["receipt"] for record in await audit_of(test.client, run, "decision.ignored")]
    assert receipts == ["malformed"] * len(malformed) + ["unknown_approval"] * 2
    assert len(await audit_of(test.client, run, "message.ignored")) == len(malformed)
    assert [approval.approval_id for approval in await test.client.pending()] == [other.approval_id]


async def test_a_denied_call_gives_its_slot_back_but_is_not_asked_again(shop, paid):
    test, run, model = await shop(500, 500, 400, 300)
    await test.deny(await test.approval(run))
    second = await test.approval(run)
    await test.approve(second)
    await run.result()
    assert (second.arguments, paid) == ({"cents": 400}, [400])
    assert "identical call was denied" in observed(model)[1].text and "limit of 1" in observed(model)[3].text


async def test_the_approval_limit_stops_pestering(shop):
    test, run, model = await shop(1, 2, agent={"limits": Limits(approvals=1)})
    await test.deny(await test.approval(run))
    await run.result()
    assert "limit of 1 approval requests" in observed(model)[1].text


async def test_deny_always_stands_in_all_runs_until_lifted_and_is_checked_at_execution(shop, paid):
    test, run, model = await shop(500)
    waiting = await test.client.start("shop", "already waiting")
    early = await test.approval(waiting)
    assert await decide(test, await test.approval(run), "deny_always", "lead", comment="fraud") == "accepted"
    await test.approve(early)
    await waiting.result(), await run.result()
    await (await test.client.start("shop", "later")).result()
    assert paid == [] and observed(model)[0].text.endswith("a standing denial covers this tool.")

    await test.client._store.write(denials.lift, "shop", "refund", "lead", "")
    lifted = await test.client.start("shop", "after the lift")
    await test.approve(await test.approval(lifted))
    await lifted.result()
    assert paid == [500]


async def test_a_denials_comment_is_masked_on_record_and_is_erased_with_its_run(harness):
    refund = tool(Risk.CRITICAL, name="refund")(lambda: "Paid.")
    model = ScriptedModel(call("refund"), "No.")
    test = await harness(Agent("shop", model=model, tools=[refund], guardrails=[PersonalData()]))
    run, store = await test.client.start("shop", "go"), test.client._store
    await decide(test, await test.approval(run), "deny_always", "lead", comment="Fraud by kim@example.com")
    await run.result()
    logged = str(await store.read(lambda tx: tx.rows("SELECT body FROM audit")))
    assert "Fraud by" in logged and "kim@" not in logged and "Fraud by [EMAIL_" in observed(model)[0].text
    assert [one.reason for one in await store.read(denials.standing, UNLIMITED)] == ["Fraud by kim@example.com"]
    await store.write(erasure.erase, run.id, "lead")
    await erasure.scrub(store)
    assert "Fraud by" not in await everything(store) and len(await store.read(denials.standing, UNLIMITED)) == 1


async def test_the_kill_switch_covers_every_tool(shop, paid):
    test, run, model = await shop(500, risk=Risk.READ)
    await run.result()
    await test.client._store.write(
        denials.add, Denial(agent="*", tool="*", by="ops", reason="", at="2026-01-01T00:00Z")
    )
    await (await test.client.start("shop", "go")).result()
    assert paid == [500] and "standing denial" in observed(model)[0].text


def raises(error):
    def rule(call):
        raise error

    return rule


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"check": lambda call: "More than the order's total."}, "More than the order's total."),
        ({"check": lambda call: True}, "must return a reason"),
        ({"check": raises(ToolError("No such order."))}, "No such order."),
        ({"check": raises(SystemExit())}, "check rule raised"),
        ({"classify": raises(KeyError())}, "classify rule raised KeyError"),
        ({"classify": lambda call: None}, "did not return a Risk"),
        ({"classify": lambda call: Risk.READ}, "made a read"),
        ({"summary": raises(KeyError())}, "summary rule raised"),
        ({"once": lambda call: None}, "once rule must return"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_rule_that_objects_or_breaks_refuses_before_anyone_is_asked(shop, paid, options, reason):
    test, run, model = await shop(500, **options)
    await run.result()
    assert paid == [] and reason in observed(model)[0].text
    assert await audit_of(test.client, run, "approval.opened") == []


async def test_a_rule_gates_by_amount_and_sees_the_context_but_never_the_rationale(shop, paid):
    seen = []

    def by_amount(call):
        seen.append(repr(call))
        return Risk.REVERSIBLE if call.arguments["cents"] < call.context["small"] else Risk.CRITICAL

    options = {"classify": by_amount, "per_turn": 2, "summary": lambda call: f"Refund\n{call.arguments['cents']}"}
    test, run, _ = await shop(5, 5000, start={"context": {"small": 100}}, **options)
    approval = await test.approval(run)
    assert (paid, approval.summary) == ([5], "Refund 5000")
    assert seen and not any("Trust me" in call for call in seen)


async def test_with_an_approver_list_only_a_signed_decision_counts(shop, temporal, paid):
    test, run, _ = await shop(500, approval=Approval(approvers=["Lead"]))
    approval = await test.approval(run)
    old, new, outsider = await register(test, "lead"), await register(test, "lead"), await register(test, "clerk")
    await test.client._store.write(keys.revoke, old.id, "operator")
    for approver, key in [("lead", None), ("lead", old), ("lead", outsider), ("clerk", outsider)]:
        for verdict in ("approve", "deny"):
            assert await decide(test, approval, verdict, approver, key=key) == "unauthorised"
    altered = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "lead"}
    await temporal.get_workflow_handle(run.id).signal(
        "decide", altered | {"token": new.sign(approval, Verdict.DENY, "lead")}
    )
    assert await decide(test, approval, "approve", "lead", key=new) == "accepted"
    await run.result()
    ignored = await audit_of(test.client, run, "decision.ignored")
    assert (len(ignored), ignored[-1]["reason"]) == (9, "the token was signed for another verdict")
    assert paid == [500] and (await audit_of(test.client, run, "call.finished"))[0]["assurance"] == "verified"


async def test_a_quorum_takes_different_people_and_not_the_one_who_triggered_the_run(shop, paid):
    policy = Approval(groups=["finance"], quorum=2, self_approval=False)
    test, run, _ = await shop(500, agent={"approval": policy}, start={"triggered_by": "Clerk"})
    approval = await test.approval(run)
    service = await register(test, "*", "finance")
    votes = [("clerk", "finance"), ("lead", "finance"), ("LEAD ", "finance"), ("guest", "sales"), ("cfo", "finance")]
    receipts = [await decide(test, approval, "approve", name, key=service, groups=[group]) for name, group in votes]
    assert receipts == ["unauthorised", "counted", "repeated", "unauthorised", "accepted"]
    await run.result()
    assert paid == [500]


async def test_escalation_widens_who_may_decide_and_is_never_consent(shop, paid):
    policy = Approval(approvers=["lead"], remind_after=0.2, escalate_after=0.5, escalate_to="managers")
    test, run, _ = await shop(500, approval=policy)
    approval = await test.approval(run)
    await eventually(lambda: audit_of(test.client, run, "approval.escalated"))
    assert len(await audit_of(test.client, run, "approval.reminded")) == 1
    assert paid == [] and await run.pending() == [approval]
    assert await decide(test, approval, "approve", "boss", key=await register(test, "boss", "managers")) == "accepted"
    await run.result()
    assert paid == [500]


async def test_a_token_that_came_too_early_does_not_count_when_a_reset_sends_it_again(shop, temporal, paid):
    test, run, _ = await shop(500, approval=Approval(approvers=["lead"], escalate_after=290, escalate_to="managers"))
    approval = await test.approval(run)
    assert (
        await decide(test, approval, "approve", "boss", key=await register(test, "boss", "managers")) == "unauthorised"
    )
    await reset(temporal, run.id, before_first("ask"))

    async def receipts():
        ignored = await audit_of(test.client, run, "decision.ignored")
        return len(ignored) == 2 and [record["receipt"] for record in ignored]

    assert await eventually(receipts) == ["unauthorised", "repeated"]


async def test_whoever_started_a_run_cannot_approve_it_whatever_it_says_triggered_it(shop, paid, monkeypatch):
    monkeypatch.setenv("BRAMKA_USER", "Ann")
    policy = Approval(approvers=["ann", "bob"])
    test, run, _ = await shop(500, approval=policy, start={"triggered_by": "ticket 7"})
    named = await test.client.start("shop", "go", starter="bob")
    for one, starter, other in [(run, "ann", "bob"), (named, "bob", "ann")]:
        approval = await test.approval(one)
        assert await decide(test, approval, "approve", starter, key=await register(test, starter)) == "unauthorised"
        assert await decide(test, approval, "approve", other, key=await register(test, other)) == "accepted"


async def test_an_approval_of_some_other_call_is_malformed(shop, paid, temporal):
    test, run, _ = await shop(500)
    approval = await test.approval(run)
    good = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "lead"}
    for more in [{"arguments": {"cents": 5}}, {"digest": "0" * 64}, {"cents": 5}]:
        await temporal.get_workflow_handle(run.id).signal("decide", good | more)

    async def judged():
        return len(ignored := await audit_of(test.client, run, "decision.ignored")) == 3 and ignored

    assert {record["receipt"] for record in await eventually(judged)} == {"malformed"} and paid == []
    same = {"arguments": {"cents": 500}, "digest": approval.digest}
    await temporal.get_workflow_handle(run.id).signal("decide", good | same)
    await run.result()
    assert paid == [500]
