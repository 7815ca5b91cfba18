from datetime import date, timedelta

import pytest

from bramka import About, Agent, Approval, Credential, Limits, Risk, tool
from bramka.core.base.errors import DefinitionError
from bramka.core.definitions.toolkits import Listing
from bramka.core.records.review import Evidence, review
from bramka.core.records.stats import Spread
from bramka.toolkits import MCPServer

QUIET = About(credentials=[], customer_data=[], reads_outside_text=False, sends_data_out=False)
PAYS = QUIET.but(changes="a payment", owner="the customer")
NO_RUNS = {"today": date(2026, 12, 1), "store": "a store", "turns": 0, "steps": None, "suggested_steps": None}


def made(name, risk=Risk.READ, about=QUIET, **options):
    return tool(risk, name=name, about=about, **options)(lambda: None)


def findings(*tools, listings=None, evidence=None, **options):
    agent = Agent("a", model="m", tools=tools, **{"approval": Approval(groups=["finance"]), **options})
    return review(
        agent, {agent: listings or {}}, Evidence(**{**NO_RUNS, "calls": {}, "pinned": None, **(evidence or {})})
    )


def flagged(found, levels=("warning", "unanswered", "error")):
    return [(f.topic, f.level, f.tools, f.text) for f in found if f.level in levels]


def test_an_agent_that_states_everything_has_nothing_flagged():
    assert flagged(findings(made("find"), made("pay", Risk.CRITICAL, PAYS))) == []


def test_what_is_not_stated_is_unanswered_by_name():
    assert flagged(findings(made("find", about=None), made("pay", Risk.CRITICAL, About(changes="a payment")))) == [
        ("changes", "unanswered", ["pay"], "state About(owner=)"),
        ("credentials", "unanswered", ["find", "pay"], "state About(credentials=), which is [] for none"),
        ("data", "unanswered", ["find"], "state About(customer_data=, reads_outside_text=, sends_data_out=)"),
        ("data", "unanswered", ["pay"], "state About(customer_data=, reads_outside_text=)"),
    ]


def test_a_read_that_changes_something_is_an_error():
    assert [found[:3] for found in flagged(findings(made("find", about=PAYS)))] == [("undo", "error", ["find"])]


def test_the_approval_answer_is_the_tools_own_policy_over_the_agents():
    own = Approval(timeout=timedelta(hours=2), quorum=2, escalate_after=timedelta(seconds=90), escalate_to="directors")
    (answer,) = [
        f for f in findings(made("pay", Risk.CRITICAL, PAYS, approval=own)) if f.topic == "approval" and f.tools
    ]
    assert answer.text == (
        "the group finance (2 people), but not whoever triggered the run, within 2 hours; "
        "the group directors may decide after 90 seconds; with no decision the call does not run"
    )


def test_unused_grants_and_an_old_review_are_flagged():
    key = Credential(name="key", issuer="finance", reviewed=date(2025, 6, 1), grants=["read", "refund", "payout"])
    tools = [made(name, about=QUIET.but(credentials=[key], uses=[name])) for name in ("read", "refund", "export")]
    found = findings(*tools, evidence={"turns": 3, "calls": {"read": 5}})
    assert [f.text for f in found if f.topic == "credentials" and f.level != "ok"] == [
        "uses export, which none of its credentials grants",
        "key: its last review was over a year ago",
        "key: no tool of this agent needs payout",
        "key: no recorded call has needed refund",
    ]


@pytest.mark.parametrize(("limit", "level"), [(9, "warning"), (10, "ok")])
def test_a_step_limit_that_turns_often_reach_is_flagged(limit, level):
    record = {"turns": 50, "steps": Spread(p50=3, p90=9, p99=9, max=9)}
    assert [f.level for f in findings(limits=Limits(steps=limit), evidence=record) if f.topic == "steps"] == [level]


@pytest.mark.parametrize(("count", "warnings"), [(20, 0), (21, 1)])
def test_more_than_twenty_tools_is_a_warning(count, warnings):
    assert len(flagged(findings(*(made(f"t{n}") for n in range(count))))) == warnings


@pytest.mark.parametrize(
    ("reads", "risk", "rule", "warned"),
    [
        (True, Risk.REVERSIBLE, None, True),
        (True, Risk.IRREVERSIBLE, None, False),
        (True, Risk.IRREVERSIBLE, lambda call: Risk.REVERSIBLE, True),
        (False, Risk.REVERSIBLE, None, False),
    ],
)
def test_outside_text_with_an_ungated_way_out_is_a_warning(reads, risk, rule, warned):
    inbox = made("inbox", about=QUIET.but(reads_outside_text=reads))
    send = made("send", risk, PAYS.but(sends_data_out=True), classify=rule)
    assert [found[:3] for found in flagged(findings(inbox, send))] == [("tools", "warning", ["send"])] * warned


def test_a_toolkit_answers_for_its_tools_unless_they_say_otherwise():
    server = MCPServer.http("s", "https://example.com/mcp", about=About(credentials=[], customer_data=[]))
    listing = Listing(tools=[made("search", about=None), made("time", about=About(sends_data_out=False))])
    assert [found[:3] for found in flagged(findings(listings={server: listing}))] == [("tools", "warning", ["search"])]
    with pytest.raises(DefinitionError, match="2 tools are named 'time'"):
        findings(made("time"), listings={server: listing})
