"""A scripted model, for tests and demos. It is not a real model, and its name says so."""

import asyncio
import inspect
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import timedelta

from pydantic_core import to_jsonable_python

from bramka.core.base.errors import ModelError
from bramka.core.base.messages import ProposedCall, Reply, Stop, Usage
from bramka.core.base.models import Model, Request
from bramka.loops import on_app

Line = str | Reply | ProposedCall | Sequence[str | ProposedCall]
"""An answer, a call, or a list of a rationale and calls."""
Script = Callable[[Request], Line | Awaitable[Line] | AsyncIterator[str | ProposedCall]]


def call(tool: str, /, **arguments: object) -> ProposedCall:
    """Write a call for a scripted model to propose.

    Args:
        tool: The tool's name.
        **arguments: Its arguments, as JSON values. A `Decimal`, a date or a pydantic model is written as its JSON.

    Returns:
        A line for `ScriptedModel`.

    Example:
        ```python
        call("refund", order_id="A-17", cents=4900)
        ```
    """
    return ProposedCall(id="", name=tool, arguments=json.dumps(arguments, default=to_jsonable_python))


class ScriptedModel(Model):
    """A stand-in for a model, which gives each run the same lines, one for each step.

    Args:
        *script: The lines. Each is an answer, a `call`, a list of a rationale and calls, a whole `Reply`, or a
            function, sync or async, from the `Request` to one of those. A function that stands alone gets every
            request. An async generator yields pieces of text, which are streamed as they come, and calls.
        pace: How long each word takes to write, for an agent that streams.

    Attributes:
        requests: The latest thousand requests that it has had in this process.

    Example:
        ```python
        model = ScriptedModel(["The parcel was lost.", call("refund", order_id="A-17", cents=4900)], "Refunded.")
        ```
    """

    name = "scripted"
    streams = True

    def __init__(self, *script: Line | Script, pace: timedelta = timedelta(0)) -> None:
        self._script, self._pace = script, pace
        self.requests: list[Request] = []

    async def reply(self, request: Request) -> Reply:
        """Give the line for the request's step.

        Args:
            request: It is added to `requests`.

        Returns:
            The line, as a reply.

        Raises:
            ModelError: The script has run out of lines.
        """
        self.requests = [*self.requests[-999:], request]
        position = 0 if len(self._script) == 1 and callable(self._script[0]) else request.step
        if position >= len(self._script):
            raise ModelError(f"The script has no line for step {request.step + 1}.")
        line = self._script[position]
        said = line(request) if callable(line) else line
        if isinstance(said, AsyncIterator):
            return self._as_reply(await on_app(_gathered(said, request)), request)
        reply = self._as_reply(await on_app(_awaited(said)) if inspect.isawaitable(said) else said, request)
        if request.stream and self._pace:
            for word in re.split(r"(?<=\S)(?=\s)", reply.text):
                request.stream.write(word)
                await asyncio.sleep(self._pace.total_seconds())
        return reply

    def _as_reply(self, said: Line, request: Request) -> Reply:
        if isinstance(said, Reply):
            return said
        parts = [said] if isinstance(said, str | ProposedCall) else said
        calls = [part for part in parts if isinstance(part, ProposedCall)]
        return Reply.model_construct(
            text="\n".join(part for part in parts if isinstance(part, str)),
            calls=tuple(c.but(id=c.id or f"call_{request.step}_{n}") for n, c in enumerate(calls)),
            stop=Stop.CALLS if calls else Stop.ANSWER,
            usage=Usage(),
            model=self.name,
        )


async def _awaited(line: Awaitable[Line]) -> Line:
    return await line


async def _gathered(parts: AsyncIterator[str | ProposedCall], request: Request) -> Line:
    pieces, calls = [], []
    async for part in parts:
        if isinstance(part, ProposedCall):
            calls.append(part)
            continue
        pieces.append(part)
        if request.stream:
            request.stream.write(part)
    return ["".join(pieces), *calls]
