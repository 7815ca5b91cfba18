"""The models that an agent can use, and what a model of your own needs. No SDK loads until it is used."""

from bramka.activities.models.claude import Claude
from bramka.activities.models.fallback import Fallback
from bramka.activities.models.openai import OpenAICompatible
from bramka.activities.models.react import ReAct
from bramka.core.errors import ContextOverflow, ModelError, ModelUnavailable
from bramka.core.messages import Observations, ProposedCall, Reply, Stop, Usage, UserMessage
from bramka.core.models import Model, Request

__all__ = [
    "Claude",
    "ContextOverflow",
    "Fallback",
    "Model",
    "ModelError",
    "ModelUnavailable",
    "Observations",
    "OpenAICompatible",
    "ProposedCall",
    "ReAct",
    "Reply",
    "Request",
    "Stop",
    "Usage",
    "UserMessage",
]
