"""What a model is to the loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from bramka.core.base.data import JsonObject
from bramka.core.base.messages import Message, Reply


@dataclass(frozen=True)
class ToolDefinition:
    """A tool, as a model is told of it.

    Attributes:
        name: What the model calls it by.
        description: What it does, and when to use it.
        schema: The JSON schema of its arguments.
    """

    name: str
    description: str
    schema: JsonObject


class TextStream:
    """Takes a reply's text while a model writes it. It never blocks, and the finished `Reply` has the last word.

    Args:
        changed: Called after each change.
        readable: Gives the part of the text so far that a reader may be shown.
    """

    def __init__(self, changed: Callable[[], None] = lambda: None, readable: Callable[[str], str] = str) -> None:
        self._changed, self._readable = changed, readable
        self._pieces: list[str] = []
        self._source: TextStream | None = None

    @property
    def written(self) -> str:
        """All that has been written since the last restart."""
        return self._source.text if self._source else "".join(self._pieces)

    @property
    def text(self) -> str:
        """The readable part of that."""
        return self._readable(self.written)

    def write(self, text: str) -> None:
        """Add a piece of the reply's text. Call it on the event loop.

        Args:
            text: What follows the last piece.

        Raises:
            TypeError: It is not a string.
        """
        if not isinstance(text, str):
            raise TypeError(f"A stream takes text, and this is a {type(text).__name__}.")
        if text:
            self._pieces.append(text)
            self._changed()

    def restart(self, readable: Callable[[str], str] = str) -> "TextStream":
        """Take back what has been written, as before asking another model.

        Args:
            readable: Gives the part of the new text so far that belongs in the reply.

        Returns:
            The stream to write to from now on.
        """
        self._source = TextStream(self._changed, readable)
        self._changed()
        return self._source


@dataclass(frozen=True, kw_only=True)
class Request:
    """All that a model is given for one reply.

    Attributes:
        instructions: The system prompt.
        messages: The conversation, oldest first.
        tools: The tools that the model may call. A request for a summary or a verdict has none.
        step: How many steps the run has taken.
        attempt: Starts at 1, and rises each time this step is retried.
        personal_data: The run holds personal data, so only a model that `sees_personal_data` may get this request.
        stop_at: Text at which the model may stop writing. A model is free to ignore it.
        stream: Where a model that `streams` writes its text as it comes. It is `None` if nobody may read along.
    """

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolDefinition] = ()
    step: int = 0
    attempt: int = 1
    personal_data: bool = False
    stop_at: Sequence[str] = ()
    stream: TextStream | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Hosting:
    """Where a model is served. One model has different prices at different hosts, and none on a server of one's own.

    Attributes:
        provider: The host's name in OpenTelemetry's conventions, such as `"aws.bedrock"`.
        url: Its address, by which the `genai-prices` catalogue knows a host.
        price_list: The catalogue's id of the provider whose prices hold if it does not know `url`.
    """

    provider: str
    url: str | None = None
    price_list: str | None = None


class Model(ABC):
    """A language model, as an agent uses it. Subclass this for a provider that `bramka.models` lacks.

    To propose calls, return a `Reply` with `calls` and `stop=Stop.CALLS`. Their results come in the next request as
    `Observations`. To stream, set `streams`, and pass each piece of text to `request.stream.write` whenever the request
    has a stream. Readers are corrected if the returned `Reply` differs.

    Attributes:
        name: The model's name, for records, traces and prices.
        context_window: How many tokens a request and its reply may hold together, where that is known.
        sees_personal_data: Whether it may get a run that a guardrail has marked as holding personal data.
        patience: How long it may stay unavailable before the run fails.
        hosting: Where it is served. Without that, its price is looked up by its name alone.
        streams: Whether it writes to `Request.stream`. Only then is it given one.

    Example:
        ```python
        class Echo(Model):
            name = "echo"

            async def reply(self, request: Request) -> Reply:
                said = [message.text for message in request.messages if isinstance(message, UserMessage)]
                return Reply(text=said[-1], model=self.name)
        ```
    """

    name: str
    context_window: int | None = None
    sees_personal_data: bool = False
    patience: timedelta = timedelta(minutes=10)
    hosting: Hosting | None = None
    streams: bool = False

    @abstractmethod
    async def reply(self, request: Request) -> Reply:
        """Ask the model once. Waiting and retrying are the runtime's job.

        Args:
            request: The instructions, the conversation and the tools.

        Returns:
            The model's reply, once it is complete.

        Raises:
            ModelUnavailable: The fault may pass, so the step is retried.
            ContextOverflow: The request is too long, so the conversation is compacted.
            ModelError: Asking again will not help, so the run fails.
        """

    def members(self) -> Sequence["Model"]:
        """List the models that may really get a request.

        Returns:
            This model, or those that it wraps.
        """
        return [self]

    def prepare(self) -> None:
        """Check that the model can work. A worker calls this when it starts.

        Raises:
            SetupError: Something is missing, such as a key or a package.
        """
        return

    async def aclose(self) -> None:
        """Close the model's connections. A worker calls this when it stops, and may use the model again later."""
        return
