"""Claude, through the `anthropic` SDK. The SDK takes a second to import, so that waits until it is needed."""

import importlib.util
import os
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from bramka.core.base.data import JsonObject
from bramka.core.base.errors import InvalidInput, ModelError, SetupError
from bramka.core.base.messages import Reply
from bramka.core.base.models import Hosting, Model, Request
from bramka.core.conversation import verbatim
from bramka.loops import on_worker
from bramka.models import claude_format, images, unfinished
from bramka.models.provider import Provider
from bramka.models.rejections import STATUS_OF, Rejection

if TYPE_CHECKING:
    from anthropic import APIStatusError, AsyncAnthropic

_RESERVED = ("model", "messages", "system", "tools", "stream", "max_tokens", "temperature", "tool_choice")
_CACHE_MARKS: dict[str | None, JsonObject | None] = {
    "5m": {"type": "ephemeral"},
    "1h": {"type": "ephemeral", "ttl": "1h"},
    None: None,
}
_FIXED_CREDENTIALS = ("api_key", "auth_token", "access_token", "aws_secret_key")


class _Cloud(NamedTuple):
    provider: str
    price_list: str
    extra: str = ""
    """The SDK's extra for it."""
    signs_in_with: str = ""
    """The package that the SDK imports at its first request, unless it was given a key."""
    streams_with: str = ""


# By the name of the client's class.
_CLOUDS = {
    "AsyncAnthropicBedrock": _Cloud("aws.bedrock", "aws", "bedrock", "boto3", streams_with="botocore"),
    "AsyncAnthropicBedrockMantle": _Cloud("aws.bedrock", "aws", "bedrock", "boto3"),
    "AsyncAnthropicAWS": _Cloud("anthropic", "anthropic", "aws", "boto3"),
    "AsyncAnthropicVertex": _Cloud("gcp.vertex_ai", "google", "vertex", "google.auth"),
    "AsyncAnthropicGoogleCloud": _Cloud("anthropic", "anthropic", "google-cloud", "google.auth"),
    "AsyncAnthropicFoundry": _Cloud("azure.ai.inference", "azure"),
}


class Claude(Provider):
    """A Claude model, reached through the `anthropic` SDK and its settings, such as `ANTHROPIC_API_KEY`.

    A worker with no credentials does not start. The prompt cache lasts 5 minutes, which a wait for approval can
    outlast, and `cache="1h"` costs more for writes. `options` cannot set `temperature` or `tool_choice`, which current
    models refuse. Claude takes no image with a side over 8,000 pixels, and more than 20 images only if no side is over
    2,000. Anthropic's own compaction is not used.

    For Bedrock or Vertex, install `anthropic[bedrock]` or `anthropic[vertex]`, and pass a client such as
    `AsyncAnthropicVertex(project_id="shop", region="europe-west1")`. Bramka uses a copy of it with the SDK's retries
    and spans turned off. Give a beta header, as fast mode may need, in the client's `default_headers`.

    Through those clouds' clients, a fraction that is too long for a float goes back to the model as a string. Behind a
    gateway that sends a call's input whole, and not in pieces as Anthropic does, the SDK reads fractions as floats.

    Args:
        name: The model's name, as its host spells it.
        client: Any of the SDK's async clients, such as Bedrock's or Vertex's. It is left open.
        max_tokens: The longest reply, thinking included.
        cache: How long the provider's prompt cache keeps the conversation. `None` caches nothing.
        options: More fields for each request's body.
        context_window: In tokens. By default it is looked up, which works for hosted models only.
        sees_personal_data: Whether the model may get a run that a guardrail has marked as holding personal data.
        patience: How long the model may stay unavailable before the run fails.

    Raises:
        DefinitionError: An argument has the wrong type, or `options` names a field that Bramka must set.

    Example:
        ```python
        model = Claude("claude-opus-5-6", cache="1h", options={"output_config": {"effort": "high"}})
        ```
    """

    _side_limits = images.SideLimits(always=8_000, among_many=2_000, few=20)

    def __init__(
        self,
        name: str,
        *,
        client: Any = None,
        max_tokens: int = 16_000,
        cache: Literal["5m", "1h"] | None = "5m",
        options: Mapping[str, Any] | None = None,
        context_window: int | None = None,
        sees_personal_data: bool = False,
        patience: timedelta = Model.patience,
    ) -> None:
        super().__init__(
            name,
            max_tokens=max_tokens,
            options=options,
            reserved=_RESERVED,
            context_window=context_window,
            sees_personal_data=sees_personal_data,
            patience=patience,
        )
        if cache not in _CACHE_MARKS:
            raise self._problem('cache must be "5m", "1h" or None')
        if client is not None and not (hasattr(client, "__aenter__") and hasattr(client, "messages")):
            raise self._problem("client must be an async client of the anthropic SDK, such as AsyncAnthropicBedrock")
        self._cache = _CACHE_MARKS[cache]
        self._given, self._shares_client = client, client is not None
        self._cloud = next((_CLOUDS[c.__name__] for c in type(client).__mro__ if c.__name__ in _CLOUDS), None)
        self._client: AsyncAnthropic | None = None

    @cached_property
    def hosting(self) -> Hosting:  # type: ignore[override]
        """Where the model is served. An address that the catalogue does not know is taken for a gateway to Claude."""
        if self._cloud:
            return Hosting(provider=self._cloud.provider, price_list=self._cloud.price_list)
        url = str(self._given.base_url) if self._given else os.environ.get("ANTHROPIC_BASE_URL")
        return Hosting(provider="anthropic", url=url, price_list="aws" if "anthropic." in self.name else "anthropic")

    def prepare(self) -> None:
        self._connected()

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client is not None and self._given is None:
            await on_worker(client.close())

    async def _send(self, request: Request) -> Reply | None:
        import anthropic

        try:
            return await self._stream(request)
        except anthropic.APIStatusError as error:
            raise self._rejection(error) from None
        except (anthropic.APIConnectionError, anthropic.RetryableError, anthropic.IdentityTokenFileError) as error:
            raise self._unavailable(repr(error.__cause__ or error)) from None
        except (anthropic.AnthropicError, SetupError) as error:
            # A failed exchange of credentials has the token endpoint's status.
            if (status := getattr(error, "status_code", None)) and Rejection(status, "").passing:
                raise self._unavailable(str(error)) from None
            raise ModelError(f"Model {self.name} cannot be used: {self._quotable(str(error))}") from None

    async def _stream(self, request: Request) -> Reply | None:
        from anthropic import AsyncStream

        body = {"model": self.name, "max_tokens": self.max_tokens, "stream": True}
        body |= claude_format.body(request, self._cache, exact=not self._cloud) | self.options
        # `messages.create` copies the whole conversation in Python at every step, and builds an object for every
        # event. `post` with bytes does neither. A cloud's client rewrites the body, so it has to get the JSON.
        payload: JsonObject = {"body": body} if self._cloud else {"content": verbatim.encoded(body)}
        stream = await self._connected().post(
            "/v1/messages", cast_to=object, stream=True, stream_cls=AsyncStream[object], **payload
        )
        text = request.stream and request.stream.restart(partial(unfinished.after_reasoning, at_start_only=True))
        draft = claude_format.Draft(caches_for_an_hour="ttl" in (self._cache or {}), stream=text)
        async with stream:
            if "html" in stream.response.headers.get("content-type", ""):
                raise SetupError("its server answered with a web page. Check ANTHROPIC_BASE_URL.")
            try:
                async for event in stream:
                    draft.add(cast(JsonObject, event))
                return draft.reply(self.name)
            except (ValueError, LookupError, TypeError, AttributeError, InvalidInput):
                raise self._unavailable("its reply was cut off or garbled") from None

    def _connected(self) -> "AsyncAnthropic":
        # Retries are Temporal's, and the runtime traces the step: the SDK's own would count each twice.
        if self._client is None and self._given is not None:
            self._check_packages()
            self._client = self._given.with_options(max_retries=0, open_telemetry=False)
        if self._client is None:
            self._client = self._client_from_settings()
        return self._client

    def _check_packages(self) -> None:
        if cloud := self._cloud:
            keys = ("api_key", "auth_token", "access_token", "token_provider", "skip_auth")
            signs_in = not any(getattr(self._given, name, None) for name in keys)
            for package in filter(None, (cloud.streams_with, cloud.signs_in_with if signs_in else "")):
                if not _is_installed(package):
                    raise SetupError(f"Model {self.name} needs {package}: install anthropic[{cloud.extra}].")

    def _client_from_settings(self) -> "AsyncAnthropic":
        import anthropic

        try:
            key = os.environ.get("ANTHROPIC_API_KEY", "").strip() or None
            # The worker limits the requests in flight. The SDK's 1,000 connections would leave the rest to time out.
            limits = type(anthropic.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=100)
            http = anthropic.DefaultAsyncHttpxClient(limits=limits)
            client = anthropic.AsyncAnthropic(api_key=key, max_retries=0, open_telemetry=False, http_client=http)
        except anthropic.AnthropicError as error:
            raise SetupError(f"Model {self.name} cannot load its credentials: {self._quotable(str(error))}") from None
        key = (client.api_key or client.auth_token or "").strip()
        if not (key or client.credentials):
            raise SetupError(f"Model {self.name} needs a key: set ANTHROPIC_API_KEY.")
        if client.base_url.scheme not in ("http", "https"):
            raise SetupError("ANTHROPIC_BASE_URL must start with http:// or https://.")
        self._check_key(key)
        return client

    def _rejection(self, error: "APIStatusError") -> Rejection:
        status = error.status_code if error.status_code != 200 else STATUS_OF.get(str(error.type))
        said = ": ".join(map(str, filter(None, (error.error_code or error.type, error.api_message or error.message))))
        # A client without a fixed key fetches short-lived ones, and the next attempt has a fresh one.
        stale = status == 401 or (status == 403 and "expired" in said.lower())
        renews = not any(getattr(self._client, name, None) for name in _FIXED_CREDENTIALS)
        return Rejection(status, said, error.response.headers, may_pass=stale and renews)

    def _secrets(self) -> Iterable[str | None]:
        return [getattr(self._client, name, None) for name in (*_FIXED_CREDENTIALS, "aws_session_token")]

    def _catalogue_names(self) -> Iterable[str]:
        # The catalogue lags behind releases, so a point release that it lacks gets its major version's window.
        return [self.name, re.sub(r"(claude-[a-z]+-\d+)-\d.*", r"\1", self.name)]


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:  # Not even its parent is.
        return False
