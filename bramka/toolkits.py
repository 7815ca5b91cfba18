"""Tools from outside your own code. Each loads when first named, so only the parts in use need their extras."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bramka.activities.toolkits.activity import activity_tool
    from bramka.activities.toolkits.http import HTTPTool
    from bramka.activities.toolkits.mcp import MCPServer, MCPTool
    from bramka.activities.toolkits.memory import Memory
    from bramka.activities.toolkits.sandbox import Sandbox
    from bramka.activities.toolkits.sandbox_bubblewrap import Bubblewrap
    from bramka.activities.toolkits.sandbox_engine import SandboxLimits
    from bramka.activities.toolkits.skills import Skills

_MODULES = {
    "Bubblewrap": "sandbox_bubblewrap",
    "HTTPTool": "http",
    "MCPServer": "mcp",
    "MCPTool": "mcp",
    "Memory": "memory",
    "Sandbox": "sandbox",
    "SandboxLimits": "sandbox_engine",
    "Skills": "skills",
    "activity_tool": "activity",
}

__all__ = [
    "Bubblewrap",
    "HTTPTool",
    "MCPServer",
    "MCPTool",
    "Memory",
    "Sandbox",
    "SandboxLimits",
    "Skills",
    "activity_tool",
]

if not TYPE_CHECKING:  # Hidden, so that a type checker still reports a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"bramka.activities.toolkits.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
