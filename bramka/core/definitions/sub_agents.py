"""Agents as other agents' tools, and the trees that they make."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from bramka.core.base.errors import DefinitionError, ToolError
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About
from bramka.core.definitions.functions import tool
from bramka.core.definitions.tools import Tool, legal_name

if TYPE_CHECKING:
    from bramka.core.definitions.agent import Agent

MAX_DEPTH = 4
"""Levels of sub-agents below the first run."""
MAX_TASK = 100_000
"""Characters."""

_ABOUT = About(credentials=[], customer_data=[], reads_outside_text=False, sends_data_out=False)
"""The sub-agent's own tools answer for what it does."""


def as_tool(agent: "Agent", name: str | None, description: str | None, **options: Any) -> Tool:
    # A read, since it changes nothing itself. Each of the sub-agent's calls passes the gate in its own class.
    @tool(Risk.READ, name=legal_name(agent.name) if name is None else name, about=_ABOUT, **options)
    async def delegate(task: Annotated[str, Field(pattern=r"\S", max_length=MAX_TASK)]) -> str:
        """Delegate.

        Args:
            task: What the agent is to do. It sees nothing else of this conversation, so give it all that it needs.
        """
        raise ToolError("Only a run's model can delegate to a sub-agent.")

    said = description or f"Hand a task to the agent {agent.name}, and wait for its answer."
    return replace(delegate, description=said, agent=agent)


def sub_agents(agent: "Agent") -> list["Agent"]:
    return [item.agent for item in agent.tools if isinstance(item, Tool) and item.agent]


def with_sub_agents(agents: Iterable["Agent"]) -> list["Agent"]:
    """These agents, then each that they delegate to at any depth. Raises `DefinitionError` for a cycle."""
    found = dict.fromkeys(agents := list(agents))
    heights: dict[Agent, int] = {}

    def height(agent: "Agent", above: Sequence[str]) -> int:
        path = [*above, agent.name]
        if agent.name in above:
            raise DefinitionError(f"Agents delegate in a cycle: {' → '.join(path)}.")
        if agent not in heights and len(above) <= MAX_DEPTH:
            found.setdefault(agent)
            heights[agent] = max((1 + height(below, path) for below in sub_agents(agent)), default=0)
        if len(above) + heights.get(agent, 0) > MAX_DEPTH:
            raise DefinitionError(f"Sub-agents go at most {MAX_DEPTH} deep, and these go deeper: {' → '.join(path)}.")
        return heights[agent]

    for agent in agents:
        height(agent, ())
    return [*agents, *list(found)[len(set(agents)) :]]


def substituted(agents: Sequence["Agent"], **changes: Any) -> list["Agent"]:
    """Their whole trees with these changes, in which each of `agents` stands in for any sub-agent of its name."""
    given, made = {agent.name: agent for agent in agents}, dict["Agent", "Agent"]()

    def remade(agent: "Agent", above: tuple[str, ...]) -> "Agent":
        if agent not in made and agent.name not in above:
            tools = [
                replace(item, agent=remade(given.get(item.agent.name, item.agent), (*above, agent.name)))
                if isinstance(item, Tool) and item.agent
                else item
                for item in agent.tools
            ]
            made[agent] = replace(agent, tools=tools, **changes) if changes or sub_agents(agent) else agent
        return made.get(agent, agent)

    return [remade(agent, ()) for agent in agents]
