"""An agent's definition."""

import inspect
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel, ValidationError

from bramka.core.base.data import JsonObject, readable
from bramka.core.base.errors import DefinitionError, InvalidInput, explain
from bramka.core.base.limits import Limits
from bramka.core.base.models import Model
from bramka.core.definitions import prices, sub_agents
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Rule
from bramka.core.definitions.channels import Channel
from bramka.core.definitions.egress import Egress
from bramka.core.definitions.schemas import schema_of
from bramka.core.definitions.thinking import Learner, Thinking
from bramka.core.definitions.tool_context import ToolContext
from bramka.core.definitions.toolkits import Toolkit
from bramka.core.definitions.tools import Offered, Tool
from bramka.core.privacy.guardrails import Classifier, Guardrail

_NAME = re.compile(r"\w[\w .-]{0,127}")


@dataclass(frozen=True, eq=False)
class Agent:
    """A model, its instructions, its tools, and the policy that they run under.

    A worker serves every agent at the top level of its app, and callers start runs by the agent's name.

    Attributes:
        name: 1 to 128 letters, digits, spaces, dots, underscores and hyphens.
        model: A Claude model's name, or a `Model`. An agent with none serves only `GatedCall`.
        instructions: The system prompt, or a function of the `ToolContext` that returns it. That is asked once a turn.
        tools: Functions under `@tool`, sub-agents from `as_tool`, and toolkits from `bramka.toolkits`.
        output: A pydantic model. The run's `output` is then this model's JSON, validated.
        thinking: How the loop compacts, reflects, stops and counts cost. See `bramka.thinking`.
        guardrails: Checks on the input, tool results and the answer. See `bramka.guardrails`.
        approval: Who may decide on its gated calls, and by when. A tool can replace parts of it.
        limits: How much a run may do and spend.
        notify: Channels that tell people what waits for them. See `bramka.notices`.
        egress: The hosts that its HTTP tools may reach.
        previews: Whether Temporal's history gets short masked previews of rationales, arguments and results.
        stream: Whether `RunHandle.stream` gives the model's text as it is written, and not only each whole reply.
        require_tenant: Whether a run that is started without a `tenant` is refused.
        lifespan: A function that returns an async context manager. Each worker enters it once, for all the agents that
            name it, and what it yields is `ctx.deps` in a tool and `call.deps` in a rule.
        context: A pydantic model. A run whose context does not fit it fails before its first step. A field that the
            model does not know is refused too, unless the model sets `extra`.

    Raises:
        DefinitionError: An option has the wrong type, two tools share a name, or a policy cannot be met.

    Example:
        >>> support = Agent("support", model="claude-sonnet-5-6", instructions="Resolve the customer's problem.")
    """

    name: str
    _: KW_ONLY
    model: str | Model | None = None
    instructions: str | Callable[[ToolContext], str | Awaitable[str]] = ""
    tools: Sequence[Tool | Toolkit] = ()
    output: type[BaseModel] | None = None
    thinking: Thinking = field(default_factory=Thinking)
    guardrails: Sequence[Guardrail] = ()
    approval: Approval = field(default_factory=Approval)
    limits: Limits = field(default_factory=Limits)
    notify: Sequence[Channel] = ()
    egress: Egress = field(default_factory=Egress)
    previews: bool = True
    stream: bool = False
    require_tenant: bool = False
    lifespan: Callable[[], AbstractAsyncContextManager[Any]] | None = None
    context: type[BaseModel] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise self._problem("a name is 1 to 128 letters, digits, spaces, dots, underscores and hyphens")
        kinds = {"model": str | Model | None, "approval": Approval, "limits": Limits}
        kinds |= {"thinking": Thinking, "guardrails": list | tuple, "require_tenant": bool, "stream": bool}
        for name, kind in {**kinds, "egress": Egress, "tools": list | tuple, "notify": list | tuple}.items():
            if not isinstance(getattr(self, name), kind):
                raise self._problem(f"{name}= cannot be a {type(getattr(self, name)).__name__}")
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            raise self._problem(f"instructions= cannot be a {type(self.instructions).__name__}")
        if self.lifespan is not None and (not callable(self.lifespan) or hasattr(self.lifespan, "__aenter__")):
            raise self._problem("lifespan= takes the function itself, and not what calling it returns")
        if inspect.isasyncgenfunction(self.lifespan):
            raise self._problem("lifespan= needs @asynccontextmanager on its function")
        if self.context is not None and not (isinstance(self.context, type) and issubclass(self.context, BaseModel)):
            raise self._problem("context= must be a pydantic model class")
        for item in self.tools:
            if not isinstance(item, Tool | Toolkit):
                raise self._problem(f"tool {getattr(item, '__name__', item)!r} has no class. Add @tool(Risk.…) to it")
        if problem := self.approval.problem() or self._thinking_problem() or self._notify_problem():
            raise self._problem(problem)
        self.check_tools([item for item in self.tools if isinstance(item, Tool)])
        sub_agents.with_sub_agents([self])
        self.check_limits(self.limits)

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        per_turn: int = 10,
        offered: Offered | None = None,
        check: Rule[str | None] | None = None,
    ) -> Tool:
        """Make a tool with which another agent's model delegates a `task` to this agent.

        Each call starts a child workflow, with this agent's instructions, tools, policy and output, and the parent's
        tenant, context and starter. Budgets, limits, denials and sensitive values count across the whole tree of runs.
        A worker that serves the parent serves this agent too. A tree is at most 4 levels deep below its first run,
        and has at most 20 sub-agents at work at once.

        Args:
            name: The tool's name. By default this agent's.
            description: Tells the parent's model what this agent is good for.
            per_turn: How many tasks it may get in one turn.
            offered: Says from the `ToolContext` whether the parent's model gets the tool in a turn.
            check: Returns a reason to refuse a task, or `None`.

        Raises:
            DefinitionError: This agent has no model, or an option has the wrong type.

        Example:
            >>> billing = Agent("billing", model="claude-sonnet-5-6")
            >>> desk = Agent("desk", model="claude-sonnet-5-6", tools=[billing.as_tool(description="Does refunds.")])
        """
        if self.model is None:
            raise self._problem("it has no model, so it cannot be a sub-agent")
        return sub_agents.as_tool(self, name, description, per_turn=per_turn, offered=offered, check=check)

    @property
    def toolkits(self) -> list[Toolkit]:
        """Those of its `tools` that supply tools when a run starts."""
        return [item for item in self.tools if isinstance(item, Toolkit)]

    @property
    def auxiliary_models(self) -> list[Model]:
        """The models that write its summaries, judge its drafts and classify its content."""
        options = filter(None, [self.thinking.compaction, self.thinking.reflection])
        judges = (guardrail.judge for guardrail in self.guardrails if isinstance(guardrail, Classifier))
        return [model for model in [*(o.model for o in options), *judges] if isinstance(model, Model)]

    @cached_property
    def output_schema(self) -> JsonObject | None:
        """The JSON schema of `output`, with its marks."""
        try:
            return schema_of(self.output) if self.output else None
        except DefinitionError as problem:
            raise self._problem(f"output= cannot be used: {problem}") from None

    @cached_property
    def required_checks(self) -> dict[str, None]:
        """The checks that a run which began with them does not go on without, as an ordered set."""
        rule = ["a stop rule"] if self.thinking.stop else []
        return dict.fromkeys(
            [*rule, *(check for guardrail in self.guardrails for check in guardrail.required_checks())]
        )

    @cached_property
    def unpriced(self) -> list[str]:
        """The names of its models, and its sub-agents', whose price is not known."""
        tree = sub_agents.with_sub_agents([self])
        return [name for a in tree for name in prices.unpriced([a.model, *a.auxiliary_models], a.thinking.prices)]

    def typed_context(self, context: JsonObject, inherited: bool = False) -> BaseModel | None:
        """A caller's `context` as an instance of its model, if it has one. Raises `InvalidInput` if it does not fit.

        A context that is `inherited` from a parent run may have more fields than the model.
        """
        if self.context is None:
            return None
        try:
            stated = self.context.model_config.get("extra")
            extra = "ignore" if inherited and stated != "allow" else stated or "forbid"
            return self.context.model_validate_json(readable(context), extra=extra)
        except ValidationError as error:
            raise InvalidInput(f"The context does not fit {self.context.__name__}: {explain(error)}.") from None

    def check_limits(self, limits: Limits) -> None:
        """Raise `DefinitionError` if `limits` has a cost that the price of some model is missing for."""
        if limits.cost and self.unpriced:
            advice = f"Give it in Thinking(prices={{{self.unpriced[0]!r}: Price(input=…, output=…)}})"
            raise self._problem(
                f"a cost limit needs the price of model {self.unpriced[0]}, which is not known. {advice}"
            )

    def check_tools(self, tools: Sequence[Tool]) -> None:
        """Raise `DefinitionError` if two of `tools` share a name, or the policy of one cannot be met."""
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise self._problem(f"{count} tools are named {name!r}. Rename one")
        for tool in tools:
            if problem := self.approval.overridden(tool.stated_approval).problem():
                raise self._problem(f"tool {tool.name!r}: {problem}")

    def _thinking_problem(self) -> str | None:
        is_model = isinstance(self.output, type) and issubclass(self.output, BaseModel)
        if self.output is not None and not (is_model and self.output_schema):
            return "output= must be a pydantic model class"
        if not all(isinstance(guardrail, Guardrail) for guardrail in self.guardrails):
            return 'guardrails= takes what bramka.guardrails makes. Wrap a function: Classifier("name", function)'
        reflection = self.thinking.reflection
        if reflection and reflection.remember and not any(isinstance(t, Learner) for t in self.toolkits):
            return "Reflection(remember=True) needs Memory among the tools"
        return None

    def _notify_problem(self) -> str | None:
        if not all(isinstance(channel, Channel) for channel in self.notify):
            return "notify= takes channels, such as those of bramka.notices"
        distinct = {id(channel): channel.id for channel in self.notify}
        for name, count in Counter(distinct.values()).items():
            if count > 1:
                return f"{count} channels have the id {name}. Give one a name="
        return None

    def _problem(self, problem: str) -> DefinitionError:
        return DefinitionError(f"Agent {self.name!r}: {problem}.")
