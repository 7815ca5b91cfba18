"""The copy of an agent that a run freezes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import not_
from typing import Annotated

from pydantic import Field

from bramka.core.base.data import JsonObject, readable, stored_as
from bramka.core.base.ids import fingerprint
from bramka.core.base.models import ToolDefinition
from bramka.core.base.risk import Risk
from bramka.core.base.stored import Stored
from bramka.core.conversation import answers, context
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.schemas import without_marks
from bramka.core.definitions.tools import Tool, ToolSpec
from bramka.core.privacy import personal
from bramka.core.privacy.guardrails import PersonalData


class Manifest(Stored):
    """An agent as it was when a run started. Only a chat takes up another, between two turns."""

    instructions: str
    tools: dict[str, ToolSpec]
    output: JsonObject | None = None
    """The schema of its answers."""
    confidence: float | None = None
    instructed_by_turn: Annotated[bool, Field(exclude_if=not_)] = False
    """The agent's own instructions are a function, and go before these."""
    required_checks: Annotated[tuple[str, ...], stored_as("duties")] = ()

    @cached_property
    def id(self) -> str:
        return fingerprint(self.model_dump_json())

    @cached_property
    def delegates(self) -> bool:
        return any(spec.agent for spec in self.tools.values())

    def bounding(self, per_turn: Mapping[str, int]) -> dict[str, int]:
        """The limits on each tool's calls that its sub-agents inherit, given those that it inherited itself."""
        specs = (spec for spec in self.tools.values() if spec.per_turn or spec.risk is not Risk.READ)
        return {**per_turn, **{spec.name: min(spec.limit, per_turn.get(spec.name, spec.limit)) for spec in specs}}

    @cached_property
    def tokens(self) -> int:
        """What every request holds before its messages."""
        offered = [[tool.name, tool.description, tool.schema] for tool in self.definitions]
        return context.tokens(self.instructions + readable(offered))

    @cached_property
    def definitions(self) -> list[ToolDefinition]:
        return [ToolDefinition(t.name, t.description, without_marks(t.arguments)) for t in self.tools.values()]


def freeze(agent: Agent, instructions: str, tools: Sequence[Tool], earlier: Manifest | None = None) -> Manifest:
    """The agent as a run gets it. `instructions` and `tools` include those of its toolkits.

    A chat that had an `earlier` one keeps that one's output, which its caller expects.
    """
    output = earlier.output if earlier else agent.output_schema
    added = [
        any(isinstance(g, PersonalData) and g.action == "mask" for g in agent.guardrails) and personal.EXPLANATION,
        output and answers.output_instructions(output),
        agent.thinking.confidence and answers.STATE_CONFIDENCE,
    ]
    return Manifest(
        instructions="\n\n".join(part for part in [instructions, *added] if part and isinstance(part, str)),
        tools={tool.name: tool.spec(agent.approval) for tool in tools},
        output=output,
        instructed_by_turn=callable(agent.instructions),
        confidence=agent.thinking.confidence,
        required_checks=tuple(sorted(agent.required_checks)),
    )


def difference(old: Manifest, new: Manifest) -> JsonObject:
    """What a chat's record says of an update."""
    found = {
        "instructions_changed": old.instructions != new.instructions,
        "tools_added": [name for name in new.tools if name not in old.tools],
        "tools_removed": [name for name in old.tools if name not in new.tools],
        "tools_changed": [name for name, spec in new.tools.items() if old.tools.get(name, spec) != spec],
    }
    return {name: value for name, value in found.items() if value}
