"""An agent's definition, and the copy of it that a run freezes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property

from bramka.core.approvals import Approval
from bramka.core.data import Frozen
from bramka.core.egress import Egress
from bramka.core.errors import DefinitionError
from bramka.core.limits import Limits
from bramka.core.models import Model, ToolDefinition
from bramka.core.notices import Channel
from bramka.core.schemas import without_marks
from bramka.core.toolkits import Toolkit
from bramka.core.tools import Tool, ToolSpec

_NAME = re.compile(r"\w[\w .-]{0,127}")


@dataclass(frozen=True, eq=False)
class Agent:
    """A model, its instructions, its tools, and the policy that they run under."""

    name: str
    _: KW_ONLY
    model: str | Model | None = None
    """A Claude model's name, or a `Model`. An agent with none serves only `GatedCall`."""
    instructions: str = ""
    tools: Sequence[Tool | Toolkit] = ()
    approval: Approval = field(default_factory=Approval)
    limits: Limits = field(default_factory=Limits)
    notify: Sequence[Channel] = ()
    egress: Egress = field(default_factory=Egress)
    previews: bool = True
    """Whether Temporal's history gets short masked previews of rationales, arguments and results."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise self._flaw("a name is 1 to 128 letters, digits, spaces, dots, underscores and hyphens")
        kinds = {"model": str | Model | None, "instructions": str, "approval": Approval, "limits": Limits}
        for name, kind in {**kinds, "egress": Egress, "tools": list | tuple, "notify": list | tuple}.items():
            if not isinstance(getattr(self, name), kind):
                raise self._flaw(f"{name}= cannot be a {type(getattr(self, name)).__name__}")
        for item in self.tools:
            if not isinstance(item, Tool | Toolkit):
                raise self._flaw(f"tool {getattr(item, '__name__', item)!r} has no class. Add @tool(Risk.…) to it")
        if flaw := self.approval.flaw():
            raise self._flaw(flaw)
        self.check_tools([item for item in self.tools if isinstance(item, Tool)])

    @property
    def toolkits(self) -> list[Toolkit]:
        return [item for item in self.tools if isinstance(item, Toolkit)]

    def check_tools(self, tools: Sequence[Tool]) -> None:
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise self._flaw(f"{count} tools are named {name!r}. Rename one")
        for tool in tools:
            if flaw := self.approval.overridden(tool.approval).flaw():
                raise self._flaw(f"tool {tool.name!r}: {flaw}")

    def _flaw(self, flaw: str) -> DefinitionError:
        return DefinitionError(f"Agent {self.name!r}: {flaw}.")


class Manifest(Frozen):
    """An agent as it was when a run started. A deploy does not change what that run's model is offered."""

    instructions: str
    tools: dict[str, ToolSpec]

    @cached_property
    def definitions(self) -> list[ToolDefinition]:
        return [ToolDefinition(t.name, t.description, without_marks(t.arguments)) for t in self.tools.values()]
