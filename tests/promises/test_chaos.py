from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from benchmarks.chaos import chaos, judge


@pytest.mark.timeout(480)
@pytest.mark.usefixtures("postgres")  # Only to skip where there is none: the chaos crashes a server of its own.
async def test_every_promise_holds_through_one_round_of_every_fault():
    done, violations = await chaos(calls=40, seed=7, at_once=4)
    assert done["requests that reached the bank"] >= 10
    assert violations == {"without approval": [], "twice": [], "stuck runs": [], "missing from the audit": []}


def test_the_judge_sees_each_kind_of_violation():
    def sent(verdict, at, cents=5):
        arguments = {"payment": "p", "cents": cents}
        approval = SimpleNamespace(approval_id="a_1", arguments=arguments, expires_at=datetime.fromtimestamp(10, UTC))
        return judge.Sent(approval, verdict, "request", at, acknowledged=True)

    effect = {"payment": "p", "cents": 5, "key": "c_1", "at": 20}
    assert judge.without_approval([effect], [sent("approve", 9), sent("deny", 9.5)]) == []
    for decisions in [], [sent("approve", 11)], [sent("approve", 9, cents=6)], [sent("deny", 1), sent("approve", 2)]:
        assert judge.without_approval([effect], decisions) == [effect]
    keyed = effect | {"payment": "pk"}
    assert (judge.twice([effect, effect]), judge.twice([keyed, keyed])) == (["p"], [])
    assert judge.twice([keyed, keyed | {"key": "c_2"}]) == ["pk"]
    assert len(judge.missing_from_audit([effect], [sent("approve", 9)], [], set())) == 2
