"""The models that an agent can use, and what a model of your own needs. No SDK loads until it is used.

Bramka treats a model's failures in these ways:

- It retries the step until the model's `patience` runs out after a lost connection, 300 silent seconds, a stream that
  is cut, HTTP 408, 409, 424, 425, 429, 498 or 5xx, or a 401 for one of Claude's short-lived credentials. It follows
  `retry-after`, and fails at once if that is longer than the patience that is left.
- It fails the run at once after a rejected key, a spend limit or any other 4xx.
- It compacts the conversation if the request is too long for the context or for a minute's allowance of tokens, or if
  the reply reaches the end of the context.
- It ends the turn as `truncated` if the reply reaches `max_tokens`, and as `refusal` after a refusal or a content
  filter. The provider's reason is in the audit log.
- It tells the model why a reply was unreadable and asks again, up to three times.

Most providers have no code for an overflow, a filter or a refused image, so these are recognised by their English
wording. An error in other words fails the run, and is quoted.

A model's reasoning is never its answer, its rationale or a call, and it goes back only to the model and server that
wrote it. Bramka recognises it in fields of its own, in typed parts, and between marks such as `<think>`. Reasoning with
no mark cannot be told from an answer. Some chat templates leave only a closing mark, and a worker then streams the
reasoning as text and takes it back, until it has seen one whole answer. Turn on such a server's reasoning parser. A
reply that holds only reasoning is asked for again, except Claude's, which is an empty answer.

A tool's JPEG, PNG, GIF or WebP image of up to 5 MB is shown to the model, and none is resized. In place of any other
image, or of one that the server refuses, the model gets a notice. Parts of a schema that a provider is known to refuse
are rewritten, or moved into the tool's description. If the server still refuses the schema, the tool is offered with
its schema as text, and is withheld if that is refused too. Every call is checked against the tool's whole schema,
whatever the model was given.
"""

from bramka.core.base.errors import ContextOverflow, ModelError, ModelUnavailable
from bramka.core.base.messages import (
    Image,
    Message,
    Observation,
    Observations,
    ProposedCall,
    Reply,
    Stop,
    Usage,
    UserMessage,
)
from bramka.core.base.models import Hosting, Model, Request, TextStream, ToolDefinition
from bramka.models.claude import Claude
from bramka.models.fallback import Fallback
from bramka.models.openai import OpenAICompatible, OpenAIResponses
from bramka.models.rate_limited import RateLimited
from bramka.models.react import ReAct

__all__ = [
    "Claude",
    "ContextOverflow",
    "Fallback",
    "Hosting",
    "Image",
    "Message",
    "Model",
    "ModelError",
    "ModelUnavailable",
    "Observation",
    "Observations",
    "OpenAICompatible",
    "OpenAIResponses",
    "ProposedCall",
    "RateLimited",
    "ReAct",
    "Reply",
    "Request",
    "Stop",
    "TextStream",
    "ToolDefinition",
    "Usage",
    "UserMessage",
]
