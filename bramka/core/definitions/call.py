"""A call, as a tool's rules see it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from bramka.core.base.wire import Outcome

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class FinishedCall:
    """A call that has ended.

    Attributes:
        tool: The tool's name.
        arguments: Validated, as JSON, and not masked.
        outcome: How it ended.
        result: What it returned, as JSON and not masked, or else why it did not.
    """

    tool: str
    arguments: Mapping[str, Any]
    outcome: Outcome
    result: Any


@dataclass(frozen=True, kw_only=True)
class Call:
    """A proposed call, as a tool's rules see it. The agent's rationale is not here, by design.

    Sources are traced by whole words and numbers, without letter case, and a tool's error is not a source. `true`,
    `false`, `null` and blanks have none. Past 200 values in one call, an argument counts as the model's.

    Attributes:
        tool: The tool's name.
        arguments: Validated, with defaults filled in. Each rule gets its own copy.
        context: The caller's trusted data.
        tenant: Whose run it is, or `None`.
        deps: What the agent's `lifespan` yielded in this worker.
        sources: Where each argument's value first appeared, by its path, such as `items.0.sku`: `context`, `message`,
            `result:TOOL`, `approver` for an amended value, or `model` for nowhere.
        earlier: This run's calls that have ended, oldest first. Refused and failed ones are there too.

    Example:
        >>> def looked_up(call: Call) -> str | None:
        ...     found = [c.arguments["order_id"] for c in call.earlier if (c.tool, c.outcome) == ("find_order", "done")]
        ...     return None if call.arguments["order_id"] in found else "Look the order up first."
    """

    tool: str
    arguments: Mapping[str, Any]
    context: Mapping[str, Any]
    tenant: str | None = None
    deps: Any = None
    sources: Mapping[str, str] = field(default_factory=dict)
    earlier: Sequence[FinishedCall] = ()


Rule = Callable[[Call], T | Awaitable[T]]
