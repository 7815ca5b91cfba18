"""A source of tools that are known only once a worker is running."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bramka.core.base.data import JsonObject
from bramka.core.definitions.about import About
from bramka.core.definitions.egress import Egress
from bramka.core.definitions.lock import pin_hash
from bramka.core.definitions.tools import Tool, ToolContext


@dataclass(frozen=True, kw_only=True)
class ListOptions:
    """What the runtime asks a toolkit to keep to."""

    egress: Egress
    """The agent's."""
    lock: Mapping[str, str] | None = None
    """The hashes to enforce, by pinned name. With `None`, every definition is taken as it is."""
    lock_in_store: bool = False
    """They are the store's, because there is no `bramka.lock`."""
    fresh: bool = False
    """Look at the source again, because a run is starting or a call is about to run."""

    def objection(self, name: str, definition: JsonObject) -> str | None:
        """Why the outside definition that is pinned as `name` must be withheld, or `None`."""
        if self.lock is None or self.lock.get(name) == pin_hash(definition):
            return None
        problem = "has changed since it was pinned" if name in self.lock else "is not pinned"
        if self.lock_in_store:
            return f"{name} {problem} in the store. A person must review it with `bramka store pins`."
        return f"{name} {problem} in bramka.lock. A person must review it and run `bramka pin`."


@dataclass(frozen=True, kw_only=True)
class Listing:
    tools: Sequence[Tool] = ()
    instructions: str = ""
    """Added to the agent's own when a run starts."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Why something is not offered, by its tool name. This goes on record."""
    pins: Mapping[str, JsonObject] = field(default_factory=dict)
    """Each outside definition as it is now, withheld or not, for `bramka pin`. A name is a path: "skill/tax"."""


class Toolkit(ABC):
    """Goes in an agent's `tools`, beside single tools."""

    about: About | None = None
    """Answers for all of its tools. The fields that a tool's own `about` states replace these."""

    @abstractmethod
    async def list_tools(self, options: ListOptions) -> Listing:
        """Called for every step, so it must be cheap unless `options.fresh`. `SetupError` means: not reachable now."""

    async def briefing(self, ctx: ToolContext, task: str) -> str:
        """Data for the model to have before a run's first step.

        `task` is as the guardrails let it through. The text passes the guardrails for results, and the model gets up to
        40,000 characters of it, quoted as data. A briefing that raises, or takes over two minutes, is retried for up to
        a minute and then fails the run.
        """
        return ""

    async def aclose(self) -> None:
        """Called when the worker stops. The toolkit may be used again later."""
        return
