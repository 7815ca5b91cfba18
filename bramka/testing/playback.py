"""What a test that `bramka replay --save-test` wrote stands on: an agent whose tools give recorded results."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from bramka.core.base.errors import NotFound, OutcomeUnknown, ToolError
from bramka.core.base.models import Model
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.allowance import Allowance
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Call
from bramka.core.definitions.tools import Tool, ToolContext
from bramka.core.gate.values import value_key
from bramka.core.privacy.guardrails import Classifier
from bramka.workers import apps
from bramka.workers.rehearsal import agents

_UNBOUNDED = 10**30


@dataclass(frozen=True, eq=False)
class RecordedResult:
    """What came of one call, for `played_back`.

    Attributes:
        tool: The tool's name.
        arguments: They tell several calls of one tool apart.
        result: What the tool returns, or the text of its error or refusal.
        outcome: `done`, `failed`, `unknown`, `refused`, or `denied` for one that a person kept from running.
        asked: Whether a person was asked.
        forced: It was refused, or asked about, because of something outside its run, such as a full quota or a spent
            `once` key. It is so again, whatever the rules say.
    """

    tool: str
    arguments: Mapping[str, Any]
    result: Any = None
    _: KW_ONLY
    outcome: Literal["done", "failed", "unknown", "refused", "denied"] = "done"
    asked: bool = False
    forced: bool = False


async def played_back(app: str | Path, agent: str, model: Model, results: Sequence[RecordedResult]) -> Agent:
    """Make a copy of an agent for a `Harness`, whose rules and gate are real and whose tools give recorded results.

    It reaches nothing outside. Its lifespan is not entered, and a rule that reads `deps` goes by `results`, unless the
    harness is given `deps`. It has no samples, notices, typed output, reflection, compaction or classifier models.

    Args:
        app: The Python file or module that defines the agent.
        agent: The agent's name.
        model: Takes the place of its model.
        results: One for each call that the model will propose, in order.

    Raises:
        NotFound: The app has no such agent.
        DefinitionError: The app cannot be loaded.
    """
    if not (found := [one for one in apps.load(str(app)).agents if one.name == agent]):
        raise NotFound(f"{app} has no agent {agent!r}.")
    (copy,) = await agents.disarmed(found[:1], _Player(results).fitted, {})
    return replace(
        copy,
        model=model,
        instructions="",
        output=None,
        thinking=replace(copy.thinking, reflection=None, compaction=None, confidence=None),
        guardrails=[g for g in copy.guardrails if not (isinstance(g, Classifier) and isinstance(g.judge, Model))],
        limits=copy.limits.but(cost=None),
        lifespan=copy.lifespan and (lambda: nullcontext(agents.NoDeps())),
    )


class _Player:
    def __init__(self, results: Sequence[RecordedResult]) -> None:
        self._results = results
        self._left = [one for one in results if one.outcome in ("done", "failed", "unknown")]

    def fitted(self, tool: Tool) -> Tool:
        async def run(ctx: ToolContext, arguments: dict[str, Any]) -> Any:
            own, values = [one for one in self._left if one.tool == tool.name], _values(tool.name, arguments)
            if not own:
                raise ToolError("No result was recorded for this call.")
            # Else the next in order: a tool may have gained a default since.
            self._left.remove(
                recorded := next((one for one in own if _values(one.tool, one.arguments) == values), own[0])
            )
            if recorded.outcome != "done":
                raise (ToolError if recorded.outcome == "failed" else OutcomeUnknown)(str(recorded.result))
            return recorded.result

        def check(call: Call) -> Any:
            if (recorded := self._of(call)) and recorded.forced and recorded.outcome == "refused":
                return self._refusal(call)
            return tool.check and _or(tool.check, self._refusal)(call)

        return replace(
            tool,
            run=run,
            agent=None,  # A sub-agent gives its recorded answer, like any other tool.
            idempotent=False,
            check=check,
            classify=_or(tool.classify, lambda _: tool.risk),
            once=_or(tool.once, lambda call: _values(call.tool, call.arguments)),
            approval=_or(tool.approval, lambda _: Approval()),
            facts=_or(tool.facts, lambda _: {}),
            summary=_or(tool.summary, lambda _: ""),
            offered=_or(tool.offered, lambda _: True),
            allowance=tool.allowance and self._allowance(tool.allowance),
        )

    def _allowance(self, allowance: Allowance) -> Allowance:
        def unless_asked(answer: object) -> Callable[[Call], object]:
            def otherwise(call: Call) -> object:
                if (recorded := self._of(call)) and recorded.asked:
                    raise ToolError("a person was asked in the recorded run.")
                return answer

            return otherwise

        def when(call: Call) -> Any:
            if (recorded := self._of(call)) and recorded.forced:
                return False
            return _or(allowance.when, unless_asked(True))(call) if allowance.when else True

        quotas = [
            replace(quota, total=_or(quota.total, unless_asked(_UNBOUNDED)), by=_or(quota.by, unless_asked("all")))
            for quota in allowance.quotas
        ]
        amount, each = _or(allowance.amount, unless_asked(1)), _or(allowance.each, unless_asked(_UNBOUNDED))
        return Allowance(amount=amount, each=each, quotas=quotas, when=when)

    def _refusal(self, call: Call) -> str | None:
        recorded = self._of(call)
        return str(recorded.result) if recorded and recorded.outcome == "refused" else None

    def _of(self, call: Call) -> RecordedResult | None:
        """A rule is asked twice about one call, so this goes by how many like it have ended."""
        values = _values(call.tool, call.arguments)
        ended = sum(_values(earlier.tool, earlier.arguments) == values for earlier in call.earlier)
        return next(iter([one for one in self._results if _values(one.tool, one.arguments) == values][ended:]), None)


def _values(tool: str, arguments: Mapping[str, Any]) -> str:
    return value_key(b"", tool, to_jsonable_python(arguments, fallback=str))


def _or(rule: Any, otherwise: Callable[[Any], object]) -> Any:
    """The rule, with `otherwise` in its place whenever it reaches for `deps`. What is no function stays as it is."""

    async def awaited(answer: Awaitable[object], subject: object) -> object:
        try:
            return await answer
        except agents.Reached:
            return otherwise(subject)

    def ask(subject: object) -> object:
        try:
            answer = rule(subject)
        except agents.Reached:
            return otherwise(subject)
        return awaited(answer, subject) if inspect.isawaitable(answer) else answer

    return ask if callable(rule) else rule
