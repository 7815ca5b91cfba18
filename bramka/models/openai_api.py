"""What OpenAI's two APIs, and the servers that imitate them, share: the address, the key, the stream and its errors."""

import json
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol
from urllib.parse import SplitResult, parse_qsl, urlsplit

from pydantic_core import to_json

from bramka.core.base.data import JsonObject
from bramka.core.base.errors import InvalidInput, ModelError, SetupError
from bramka.core.base.messages import Message, Reply, Stop
from bramka.core.base.models import Hosting, Model, Request, TextStream
from bramka.core.conversation import context, verbatim
from bramka.core.conversation.pairing import native_part
from bramka.loops import on_worker
from bramka.models import unfinished
from bramka.models.provider import Provider
from bramka.models.rejections import STATUS_OF, Rejection

if TYPE_CHECKING:
    import httpx

MAX_STREAM_BYTES = 128 * 1024 * 1024
MAX_ERROR_BYTES = 64 * 1024
IDLE_SECONDS = 300
SHORTEST_REPLY = 512
"""In tokens. With less room than this the conversation is compacted, and the reply is not made shorter."""

# OpenTelemetry's names, by the end of the host's name. It calls any other server of this kind "openai".
_PROVIDERS = {
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    ".openai.azure.com": "azure.ai.openai",
    ".cognitiveservices.azure.com": "azure.ai.openai",
    ".ai.azure.com": "azure.ai.inference",
    "api.deepseek.com": "deepseek",
    "api.groq.com": "groq",
    ".mistral.ai": "mistral_ai",
    "api.x.ai": "x_ai",
    "api.perplexity.ai": "perplexity",
    "api.cohere.ai": "cohere",
    "api.anthropic.com": "anthropic",
}


class Draft(Protocol):
    """A reply, while its events arrive."""

    def add(self, event: JsonObject, /) -> None: ...

    def end(self) -> None: ...

    def reply(self, model: str, max_tokens: int) -> Reply | None: ...


class OpenAIAPI(Provider):
    """A model behind one of OpenAI's APIs."""

    _path: ClassVar[str]
    _reserved: ClassVar[Sequence[str]]
    _cap_fields: ClassVar[Sequence[str]]
    """The fields that can limit a reply's length."""

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        api_key: str | None = None,
        max_tokens: int = 8192,
        images: bool = False,
        options: Mapping[str, Any] | None = None,
        context_window: int | None = None,
        sees_personal_data: bool = False,
        patience: timedelta = Model.patience,
    ) -> None:
        super().__init__(
            name,
            max_tokens=max_tokens,
            options=options,
            reserved=self._reserved,
            context_window=context_window,
            sees_personal_data=sees_personal_data,
            patience=patience,
        )
        caps = {field: cap for field in self._cap_fields if (cap := self.options.pop(field, None)) is not None}
        if len(caps) > 1:
            raise self._problem(f"options= can set only one of {' and '.join(caps)}")
        self._cap_field, self.max_tokens = next(iter(caps.items()), ("", max_tokens))
        self._check_tokens(self._cap_field, self.max_tokens)
        self._base = self._checked_url(base_url)
        self._host = self._base.hostname or ""
        self._server = self._base.netloc.rpartition("@")[2].lower()
        self._url = self._base._replace(path=self._base.path.rstrip("/") + self._path).geturl()
        self._key = (api_key or "").strip()
        self._takes_images = images
        self._stated_window = context_window
        self._opens_in_prompt = False
        """Its last reply began with reasoning that had no opening mark, as some chat templates make it."""
        self._client: httpx.AsyncClient | None = None
        # Never by name alone: a model that you serve has no list price, and has the window that you gave it.
        address = f"{self._base.scheme}://{self._server}{self._base.path.rstrip('/')}{self._path}"
        self.hosting = Hosting(provider=_provider_at(self._host), url=address)

    def _checked_url(self, base_url: str) -> SplitResult:
        with suppress(ValueError, AttributeError):
            url = urlsplit(base_url.strip())
            if url.scheme in ("http", "https") and url.hostname and url.port != 0:
                return url
        raise self._problem("base_url must be an http or https URL, such as http://localhost:11434/v1")

    def prepare(self) -> None:
        self._check_key(self._key)

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            await on_worker(client.aclose())

    @abstractmethod
    def _body(self, request: Request, max_tokens: int) -> JsonObject: ...

    @abstractmethod
    def _draft(self, stream: TextStream | None) -> Draft: ...

    async def _send(self, request: Request) -> Reply | None:
        """vLLM and others want the input and `max_tokens` to fit the window together, so the reply gets the rest."""
        request = replace(request, messages=list(map(self._as_received, request.messages)))
        max_tokens = self.max_tokens
        if window := self._stated_window:
            # The estimate errs high, and compaction has left a part of the window free by the server's own count.
            free = max(window - context.request_tokens(request), int(window * (1 - context.FULL_AT)), SHORTEST_REPLY)
            max_tokens = min(max_tokens, free)
        while True:
            try:
                reply = await self._post(request, max_tokens)
                break
            except Rejection as rejection:
                if not rejection.counts_the_reply(max_tokens) or (max_tokens := max_tokens // 2) < SHORTEST_REPLY:
                    raise
        if reply is None:
            return None
        if reply.stop is Stop.TRUNCATED and max_tokens < self.max_tokens:
            reply = reply.but(stop=Stop.CONTEXT_FULL)
        return reply.but(native={**reply.native, "server": self._server})

    def _as_received(self, message: Message) -> Message:
        """Two servers may have a model of one name, and each refuses what the other has signed or added."""
        foreign = isinstance(message, Reply) and native_part(message, "server") not in (None, self._server)
        return message.but(native=None) if foreign else message

    async def _post(self, request: Request, max_tokens: int) -> Reply | None:
        import httpx

        body = {"model": self.name, "stream": True} | self._body(request, max_tokens) | self.options
        content = to_json({name: value for name, value in body.items() if value is not None})
        readable = partial(unfinished.after_reasoning, opened_in_prompt=self._opens_in_prompt)
        stream = request.stream and request.stream.restart(readable)
        try:
            async with self._connected().stream("POST", self._url, content=content) as response:
                reply = await self._read(response, max_tokens, stream)
        except httpx.RequestError as error:
            raise self._unavailable(f"{self._host}: {error!r}") from None
        except SetupError as error:
            raise ModelError(str(error)) from None
        if stream and reply and reply.stop is Stop.ANSWER:
            self._opens_in_prompt = unfinished.was_opened_in_prompt(stream.written)
        return reply

    def _connected(self) -> "httpx.AsyncClient":
        import httpx

        if self._client is None:
            self.prepare()
            key = {"authorization": f"Bearer {self._key}"} if self._key else {}
            self._client = httpx.AsyncClient(
                headers={"content-type": "application/json", **key},
                timeout=httpx.Timeout(IDLE_SECONDS, connect=5),
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=100),
            )
        return self._client

    async def _read(self, response: "httpx.Response", max_tokens: int, stream: TextStream | None) -> Reply | None:
        if not response.is_success:
            raise _rejection(
                (await _start_of(response)).decode(errors="replace"), response.status_code, response.headers
            )
        if "event-stream" not in (kind := response.headers.get("content-type", "nothing")):
            raise ModelError(f"Model {self.name} answered with {self._quotable(kind)}, not a stream. Check base_url.")
        draft = self._draft(stream)
        try:
            async with aclosing(self._events(response)) as events:
                async for data in events:
                    if data == "[DONE]":
                        draft.end()
                    elif _error_in(event := verbatim.read(data)):
                        raise _rejection(data, None, {})
                    else:
                        draft.add(event)
            return draft.reply(self.name, max_tokens)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError, InvalidInput):
            raise self._unavailable("its reply was cut off or garbled") from None

    async def _events(self, response: "httpx.Response") -> AsyncGenerator[str, None]:
        """Each event's data."""
        import httpx
        from httpx_sse import EventSource

        async def bounded() -> AsyncIterator[bytes]:
            size = 0
            async for received in response.aiter_bytes():
                if (size := size + len(received)) > MAX_STREAM_BYTES:
                    raise ModelError(f"Model {self.name} sent more than {MAX_STREAM_BYTES >> 20} MB in one reply.")
                yield received
            yield b"\n\n"  # Some servers do not end their last event. One that was cut is not JSON.

        # httpx-sse has no size limit of its own, and would hold an endless line.
        source = EventSource(httpx.Response(200, headers={"content-type": "text/event-stream"}, content=bounded()))
        async for event in source.aiter_sse():
            if data := event.data.strip():
                yield data

    def _secrets(self) -> Iterable[str | None]:
        in_query = (value for name, value in parse_qsl(self._base.query) if "key" in name.lower())
        return [self._key, self._base.password, *in_query]


def _provider_at(host: str) -> str:
    if host.startswith("bedrock-") and host.endswith((".amazonaws.com", ".api.aws")):
        return "aws.bedrock"
    return next((name for end, name in _PROVIDERS.items() if host.endswith(end)), "openai")


def _error_in(event: JsonObject) -> Any:
    """The error in an event or a response's body, wherever this server puts it."""
    if error := event.get("error") or (event.get("response") or {}).get("error"):
        return error
    return event if "error" in (event.get("type"), event.get("object")) else None


def _rejection(data: str, status: int | None, headers: Mapping[str, str]) -> Rejection:
    said, labels = data, []
    with suppress(ValueError, LookupError, AttributeError, RecursionError):
        parsed = json.loads(data)
        parsed = parsed[0] if isinstance(parsed, list) else parsed  # Gemini sends a list.
        error = _error_in(parsed) or parsed
        if isinstance(error, dict):
            labels = [error.get(name) for name in ("status_code", "code", "type")]
            # OpenRouter wraps the words of the provider behind it, and OpenAI names a refused field apart.
            words = (error["message"], error.get("param"), (error.get("metadata") or {}).get("raw"))
            code = next((label for label in labels if isinstance(label, str) and not label.isdigit()), None)
            said = ": ".join(map(str, filter(None, (code, *words))))
        else:
            said = str(error)
    # An error inside a stream has no status, unless its code or its type stands for one.
    stated = (label if type(label) is int and 400 <= label < 600 else STATUS_OF.get(str(label)) for label in labels)
    return Rejection(status or next(filter(None, stated), None), said, headers)


async def _start_of(response: "httpx.Response") -> bytes:
    data = b""
    async for received in response.aiter_bytes():
        if len(data := data + received) > MAX_ERROR_BYTES:
            break
    return data
