from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from benchmarks.chaos import chaos, judge
from bramka.core.base.ids import numbered_approval_id


@pytest.mark.timeout(480)
@pytest.mark.usefixtures("postgres")  # Only to skip where there is none: the chaos crashes a server of its own.
async def test_every_promise_holds_through_one_round_of_every_fault():
    done, violations = await chaos(calls=40, seed=7, at_once=4)
    assert done["requests that reached the bank"] >= 10
    assert done["store restores"] and done["stray workers refused"] and done["workers ten minutes ahead"]
    assert done["effects that ran unasked"] and done["sub-agents' runs"] and done["queries answered"]
    assert done["histories replayed"] > done["sub-agents' runs"]
    kinds = ["without approval", "on changed facts", "quotas passed", "twice", "stuck runs", "missing from the audit"]
    assert violations == {kind: [] for kind in [*kinds, "false records", "histories that do not replay"]}


def sent(verdict, at, cents=5, approval_id="a_1", **more):
    arguments, expires_at = {"payment": "p", "cents": cents}, datetime.fromtimestamp(10, UTC)
    approval = SimpleNamespace(approval_id=approval_id, workflow_id="w", arguments=arguments, expires_at=expires_at)
    return judge.Sent(approval, verdict, "request", at, acknowledged=True, **more)


EFFECT = {"payment": "p", "cents": 5, "key": "c_1", "run": "w", "at": 20}


def test_the_judge_sees_a_passed_quota_a_stale_approval_and_an_original_that_was_amended():
    def found(check, effects, *decisions):
        return check(judge.approvals_of(effects, decisions))

    small = EFFECT | {"cents": 200, "customer": "c", "shop": "s"}
    large, approval = small | {"cents": 401}, sent("approve", 1, 200)
    assert found(judge.without_approval, [small, large]) == [large]
    assert found(judge.without_approval, [small], sent("deny", 1, 200)) == [small]
    three = [small | {"key": f"c_{number}"} for number in (2, 3, 4)]
    assert (found(judge.quotas_passed, [small, *three]), found(judge.quotas_passed, [small, *three], approval)) == (
        ["c"],
        [],
    )
    assert found(judge.quotas_passed, [small | {"customer": number} for number in range(7)]) == ["s"]

    stale, again = (
        sent("approve", 1, stale=True),
        sent("approve", 2, approval_id=numbered_approval_id("c_1", 2, datetime.fromtimestamp(10, UTC))),
    )
    assert (found(judge.on_changed_facts, [EFFECT], stale), found(judge.on_changed_facts, [EFFECT], stale, again)) == (
        [EFFECT],
        [],
    )
    amended, amendment = EFFECT | {"key": "c_9", "cents": 4}, sent("amend", 1, changes={"cents": 4})
    wrong = [EFFECT, amended | {"cents": 3}]
    assert found(judge.without_approval, [amended, *wrong], amendment, sent("approve", 2)) == wrong


def test_the_judge_sees_each_kind_of_violation():
    def without_approval(*decisions):
        return judge.without_approval(judge.approvals_of([effect], decisions))

    effect = EFFECT
    assert without_approval(sent("approve", 9), sent("deny", 9.5)) == []
    for decisions in [], [sent("approve", 11)], [sent("approve", 9, cents=6)], [sent("deny", 1), sent("approve", 2)]:
        assert without_approval(*decisions) == [effect]
    for stop in ("withdraw", "never mind"):
        assert without_approval(sent(stop, 1), sent("approve", 2)) == [effect]
        assert without_approval(sent("approve", 1), sent(stop, 2)) == []
    keyed = effect | {"payment": "pk"}
    assert (judge.twice([effect, effect]), judge.twice([keyed, keyed])) == (["p"], [])
    assert judge.twice([keyed, keyed | {"key": "c_2"}]) == ["pk"]
    assert len(judge.missing_from_audit([effect], [sent("approve", 9)], [], set())) == 2
    assert judge.missing_from_audit([effect], [sent("approve", 9)], [], set(), restored={"w"}) == [effect]


def test_the_judge_sees_each_kind_of_false_record():
    bank = [{"key": "paid", "run": "w", "at": 20}]

    def false(*audit, effects=(("paid", "done"),), not_run=()):
        listed = [{"call_id": key, "outcome": outcome} for key, outcome in effects]
        result = {"effects": listed, "not_run": [{"call_id": key, "why": "skipped"} for key in not_run]}
        records = [{"run": "r", "seq": seq, "event": "call.finished", **one} for seq, one in enumerate(audit)]
        return len(judge.false_records(bank, records, {"w": (datetime.fromtimestamp(10, UTC), result)}))

    def record(key, at=30, **says):
        return {"call_id": key, "at": datetime.fromtimestamp(at, UTC).isoformat(), **says}

    assert false(record("paid", outcome="unknown"), record("other", outcome="denied"), not_run=["other"]) == 0
    assert false(record("paid", outcome="refused"), record("paid", decision="denied")) == 2
    assert false(record("other", outcome="done"), record("again", outcome="done", repeats="paid")) == 1
    assert false(effects=[("paid", "failed"), ("other", "done")], not_run=["paid"]) == 3
    assert false(effects=[]) == 1
    revived = record("none", 40, event="run.revived", workflow_id="w")
    assert [false(record("paid", at, outcome="refused"), revived) for at in (10, 30)] == [0, 1]
    assert (false(revived, not_run=["paid"]), false(revived, record("paid", 10, outcome="denied"))) == (0, 1)
