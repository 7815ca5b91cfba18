"""Tools for a model that cannot call them: it writes its calls as text, and they pass the same gate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bramka import loops
from bramka.core.base.messages import Message, Reply, Stop, UserMessage
from bramka.core.base.models import Model, Request
from bramka.core.conversation import react
from bramka.core.conversation.pairing import paired
from bramka.core.conversation.reasoning import without_reasoning
from bramka.models import unfinished
from bramka.models.fallback import as_model


class ReAct(Model):
    """Gives tools to a model that has no tool calls, by having it write them as text.

    The model writes Thought, Action and Action Input, gets an Observation, and ends with a Final Answer. Its Thought is
    the rationale, and its calls pass the same gate as any other.

    It makes one call in each step. Labels may be in any letter case, bold, numbered or in a code fence. The input must
    be one JSON object, and an unreadable reply goes back with the reason and is never repaired. All that follows the
    first call is cut off, so the model never sees an observation that it invented. A result is sent as one JSON string,
    so that it cannot pose as a label.

    The server gets no stop sequence, because one could cut reasoning short and leave a drafted call as the reply. So a
    reply that runs on past its call until `max_tokens` is unreadable. If any tool has a `Sensitive` argument, an
    unreadable call is masked whole. The model sees no images, and only its Final Answer is streamed.

    Args:
        model: The model that writes. A string names a Claude model.

    Raises:
        DefinitionError: `model` is neither a name nor a `Model`.

    Example:
        ```python
        model = ReAct(OpenAICompatible("gemma3:12b", base_url="http://localhost:11434/v1", context_window=32_000))
        ```
    """

    def __init__(self, model: str | Model) -> None:
        self._model = as_model(model)
        self.name = self._model.name
        self.sees_personal_data = self._model.sees_personal_data
        self.patience = self._model.patience
        self.streams = self._model.streams

    def __repr__(self) -> str:
        return f"ReAct({self.name})"

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        return self._model.context_window

    def members(self) -> Sequence[Model]:
        return self._model.members()

    def prepare(self) -> None:
        self._model.prepare()

    async def aclose(self) -> None:
        await self._model.aclose()

    async def reply(self, request: Request) -> Reply:
        # With no tool to call, as for a summary, the format could only get in the way.
        labelled = bool(request.tools)
        plain = replace(request, tools=(), messages=list(_as_text(request.messages, labelled)))
        if labelled:
            # No stop sequence: one that fired inside reasoning would leave a drafted call looking like the reply.
            plain = replace(plain, instructions=react.instructions(request.instructions, request.tools))
        if request.stream:
            readable = unfinished.final_answer if labelled else unfinished.after_reasoning
            plain = replace(plain, stream=request.stream.restart(readable))
        written = (await loops.reply(self._model, plain)).but(native=None, calls=())
        if not labelled or written.stop not in (Stop.ANSWER, Stop.CALLS):
            written = written.but(text=without_reasoning(written.text))
            if labelled and written.stop is Stop.TRUNCATED and react.ran_on(written.text):
                return written.but(stop=Stop.UNREADABLE, text="", detail=react.RAN_ON)
            return written
        reading = react.read(written.text)
        calls = (reading.call,) if reading.call else ()
        return written.but(stop=reading.stop, text=reading.text, calls=calls, detail=reading.problem)


def _as_text(messages: Sequence[Message], labelled: bool) -> Iterator[Message]:
    for part in paired(messages, is_own=lambda reply: False):
        if isinstance(part, str):
            yield UserMessage(text=part)
            continue
        yield Reply(text=react.write_reply(part.reply) if labelled or part.reply.calls else part.reply.text)
        if part.results:
            yield UserMessage(text="\n".join(map(react.write_result, part.results)), from_runtime=True)
