from dataclasses import replace

import pytest

from bramka import Agent, DefinitionError, Limits
from bramka.worker import BramkaPlugin
from tests.trees.agents import agent


def test_a_worker_serves_the_sub_agents_of_its_agents():
    billing = agent("billing team", agent("ledger"))
    desk = agent("desk", billing, agent("shipping", billing))
    assert list(BramkaPlugin([desk], lock=False).runtime.agents) == ["desk", "billing team", "ledger", "shipping"]
    assert desk.tools[0].name.startswith("billing_team") and list(desk.tools[0].schema["properties"]) == ["task"]


def test_a_cycle_fails_at_load():
    first = agent("a")
    second = agent("b", first)
    with pytest.raises(DefinitionError, match="cycle: a → b → a"):
        replace(first, tools=[second.as_tool()])
    first.tools.append(second.as_tool())
    with pytest.raises(DefinitionError, match="cycle: a → b → a"):
        BramkaPlugin([first], lock=False)


def test_a_tree_has_a_depth_limit():
    deepest = agent("1", agent("2", agent("3", agent("4", agent("5")))))
    with pytest.raises(DefinitionError, match="at most 4 deep"):
        agent("0", deepest)
    with pytest.raises(DefinitionError, match="at most 4 deep"):  # Also where a shorter way leads to it first.
        agent("0", (below := deepest.tools[0].agent), agent("other", below))


def test_a_sub_agent_needs_a_model_a_name_of_its_own_and_a_price_under_a_cost_limit():
    with pytest.raises(DefinitionError, match="no model"):
        Agent("billing").as_tool()
    with pytest.raises(DefinitionError, match="2 agents are named 'billing'"):
        BramkaPlugin([agent("desk", agent("billing")), agent("billing")], lock=False)
    unpriced = Agent("billing", model="claude-not-in-any-catalogue")
    with pytest.raises(DefinitionError, match="price of model claude-not-in-any-catalogue"):
        Agent("desk", model="claude-sonnet-4-5", tools=[unpriced.as_tool()], limits=Limits(cost=1))
