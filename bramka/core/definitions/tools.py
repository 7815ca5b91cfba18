"""What a tool is to the loop. Python, activity, HTTP, MCP, sandbox, memory and skill tools are all a `Tool`."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from functools import cached_property
from operator import not_
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypedDict, get_args, get_origin

from pydantic import Field

from bramka.core.base.caching import by_identity
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import DefinitionError
from bramka.core.base.ids import fingerprint
from bramka.core.base.risk import Risk
from bramka.core.base.stored import Stored
from bramka.core.definitions.about import About
from bramka.core.definitions.allowance import Allowance
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Call, Rule
from bramka.core.definitions.schemas import shape
from bramka.core.definitions.tool_context import ToolContext as ToolContext

if TYPE_CHECKING:
    from bramka.core.definitions.agent import Agent

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
"""The names that every provider accepts."""

MAX_TIMEOUT = timedelta(days=1)
_DECIDING_RULES = ("check", "classify", "once", "approval", "facts", "offered")


def legal_name(name: str) -> str:
    """An outside name as a tool's name. One that must change ends in its hash, so that no two names become one."""
    if TOOL_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', name)[:55]}_{fingerprint(name)[:8]}"


Offered = Callable[[ToolContext], bool | Awaitable[bool]]
Reconcile = Callable[[ToolContext, Call], Any]


class Arguments(NamedTuple):
    """One call's validated arguments, with defaults filled in.

    Attributes:
        json: As they are shown, stored and digested.
        values: As the tool and its rules get them.
    """

    json: JsonObject
    values: dict[str, Any]


class ToolOptions(TypedDict, total=False):
    """The optional fields of `Tool`, in the only form in which a type checker can check `**options`."""

    idempotent: bool
    per_turn: int | None
    timeout: timedelta
    approval: Approval | Rule[Approval] | None
    allowance: Allowance | None
    facts: Rule[Mapping[str, object]] | None
    editable: Sequence[str]
    offered: Offered | None
    check: Rule[str | None] | None
    classify: Rule[Risk] | None
    summary: Rule[str] | None
    once: Rule[object] | None
    reconcile: Reconcile | None
    polls: bool
    about: About | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Tool:
    """Something that an agent can call. Make one with `@tool`, or take it from `bramka.toolkits`.

    Besides these attributes, it has each option that `tool` describes.

    Attributes:
        name: What the model calls it.
        description: What the model is told of it.
        risk: Its class.
        schema: The arguments' JSON schema, with its marks.
        parse: Validates arguments, or raises `InvalidInput`.
        run: Runs one call. A sync function gets a thread.
        result_schema: Says which parts of a result are sensitive.
        asks: Its call is a question, and a person's answer is its result.
        agent: The sub-agent that its call starts, if `Agent.as_tool` made it.
    """

    name: str
    description: str
    risk: Risk
    schema: JsonObject
    parse: Callable[[JsonObject], Arguments]
    run: Callable[[ToolContext, dict[str, Any]], Any]
    result_schema: JsonObject = field(default_factory=dict)
    asks: bool = False
    agent: "Agent | None" = field(default=None, repr=False)

    idempotent: bool = False
    per_turn: int | None = None
    timeout: timedelta = timedelta(seconds=60)
    approval: Approval | Rule[Approval] | None = None
    allowance: Allowance | None = None
    facts: Rule[Mapping[str, object]] | None = None
    editable: Sequence[str] = ()
    offered: Offered | None = None
    check: Rule[str | None] | None = None
    classify: Rule[Risk] | None = None
    summary: Rule[str] | None = None
    once: Rule[object] | None = None
    reconcile: Reconcile | None = None
    polls: bool = False
    about: About | None = None

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise DefinitionError(f"Tool {self.name!r}: {problem}.")

    def _problem(self) -> str | None:
        if not isinstance(self.risk, Risk):
            return "it has no class. Give one: Risk.READ, Risk.REVERSIBLE, Risk.IRREVERSIBLE or Risk.CRITICAL"
        if not TOOL_NAME.fullmatch(self.name):
            return "a name is 1 to 64 ASCII letters, digits, underscores and hyphens"
        if self.per_turn is not None and (not isinstance(self.per_turn, int) or self.per_turn < 1):
            return "per_turn must be a whole number, 1 or more"
        if not isinstance(self.timeout, timedelta) or not timedelta(0) < self.timeout <= MAX_TIMEOUT:
            return "timeout must be a timedelta, above zero and at most one day"
        if not (isinstance(self.approval, Approval | None) or callable(self.approval)):
            return "approval must be an Approval, or a function of the call that returns one"
        if not isinstance(self.allowance, Allowance | None):
            return "allowance must be an Allowance"
        if not isinstance(self.editable, list | tuple) or not all(isinstance(name, str) for name in self.editable):
            return 'editable must be a list of arguments\' names, such as ["cents"]'
        if unknown := set(self.editable) - set(self.schema.get("properties", self.editable)):
            return f"editable names {min(unknown)!r}, which is not one of its arguments"
        if self.about is not None and not isinstance(self.about, About):
            return "about must be an About"
        for option in ("approval", "allowance", "facts", "editable"):
            if getattr(self, option) and not (self.risk.gated or self.classify):
                return f"{option}= has no effect on Risk.{self.risk.name}. Use Risk.IRREVERSIBLE or Risk.CRITICAL"
        if self.risk is Risk.READ and (self.once or self.reconcile):
            return "once= and reconcile= are for tools that change state, and this one is Risk.READ"
        for option, hint in ToolOptions.__annotations__.items():
            value, kinds = getattr(self, option), {get_origin(kind) or kind for kind in get_args(hint) or [hint]}
            if kinds == {Callable, NoneType} and not (value is None or callable(value)):
                return f"{option}= must be a function"
            if kinds == {bool} and not isinstance(value, bool):
                return f"{option}= must be True or False"
        return None

    @cached_property
    def shape(self) -> str:
        """A hash of what its arguments accept and mark. A change of wording does not change it."""
        return fingerprint(shape(self.schema))[:16]

    @property
    def stated_approval(self) -> Approval | None:
        """Its `approval`, unless that is a function."""
        return self.approval if isinstance(self.approval, Approval) else None

    def spec(self, approval: Approval) -> "ToolSpec":
        """This tool as data, under an agent whose policy is `approval`."""
        return self._specs(approval)

    @cached_property
    def _specs(self) -> Callable[[Approval], "ToolSpec"]:
        return by_identity(self._spec)

    def _spec(self, approval: Approval) -> "ToolSpec":
        return ToolSpec(
            name=self.name,
            description=self.description,
            arguments=self.schema,
            shape=self.shape,
            risk=self.risk,
            idempotent=self.idempotent,
            per_turn=self.per_turn,
            timeout=self.timeout,
            approval=approval.overridden(self.stated_approval),
            rules=tuple(rule for rule in _DECIDING_RULES if callable(getattr(self, rule))),
            allowance=self.allowance.stated() if self.allowance else None,
            editable=tuple(self.editable),
            polls=self.polls,
            agent=self.agent.name if self.agent else "",
        )


class ToolSpec(Stored):
    """A tool's definition and policy, as a run freezes them."""

    name: str
    description: str
    arguments: JsonObject
    shape: str
    risk: Risk
    idempotent: bool
    per_turn: int | None
    timeout: timedelta
    approval: Approval
    rules: tuple[str, ...]
    polls: bool
    allowance: Annotated[dict[str, Decimal] | None, Field(exclude_if=lambda limits: limits is None)] = None
    """Those of its limits that are plain numbers. `None` if it has no allowance."""
    editable: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()
    agent: Annotated[str, Field(exclude_if=not_)] = ""
    """The sub-agent that its call starts."""

    @property
    def limit(self) -> int:
        """Its calls in a turn."""
        return self.per_turn or self.risk.per_turn
