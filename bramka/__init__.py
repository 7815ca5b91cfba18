"""AI agents on Temporal: the model proposes, a person approves, and the call runs at most once."""

from bramka.core.about import About, Credential
from bramka.core.agent import Agent
from bramka.core.approvals import Approval
from bramka.core.egress import Egress
from bramka.core.errors import BramkaError, ToolError
from bramka.core.functions import tool
from bramka.core.limits import Limits
from bramka.core.schemas import Sensitive
from bramka.core.tools import Call, Risk, Tool, ToolContext

__all__ = [
    "About",
    "Agent",
    "Approval",
    "BramkaError",
    "Call",
    "Credential",
    "Egress",
    "Limits",
    "Risk",
    "Sensitive",
    "Tool",
    "ToolContext",
    "ToolError",
    "tool",
]
