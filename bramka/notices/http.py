"""Notices over HTTP: signed webhooks, and Slack's incoming webhooks."""

import html
import logging
import ssl
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import cache

import httpx

from bramka.core.base.data import canonical, clip
from bramka.core.base.errors import DefinitionError, SetupError, needs_extra
from bramka.core.base.ids import fingerprint
from bramka.core.definitions.channels import Channel, ChannelGone, RetryLater
from bramka.core.records.notices import Notice

_SHORTEST_SECRET = 32  # In base64. Standard Webhooks asks for at least 24 bytes.
_SLACK_SECTION = 3000

# httpx logs each request's URL, and a webhook's URL is often its password.
_posting: ContextVar[bool] = ContextVar("posting", default=False)
logging.getLogger("httpx").addFilter(lambda _: not _posting.get())


class _Endpoint(Channel):
    def __init__(self, url: str, *, name: str | None = None) -> None:
        kind = type(self).__name__
        try:
            self._url = httpx.URL(url.strip())
        except httpx.InvalidURL:
            self._url = httpx.URL()
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise DefinitionError(f"{kind} needs a URL that starts with https:// or http://.")
        self._id = f"{kind.lower()}:{name or f'{self._url.host}:{fingerprint(str(self._url))[:8]}'}"

    @property
    def id(self) -> str:
        return self._id

    async def _post(self, body: str, headers: dict[str, str]) -> None:
        headers = {"content-type": "application/json", **headers}
        quiet = _posting.set(True)
        try:
            # The notifier sets the time limit. The answer's body is never read, and a redirect never followed.
            async with (
                httpx.AsyncClient(verify=_tls(), timeout=None) as client,
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                if not response.is_success:
                    raise _refusal(response)
        finally:
            _posting.reset(quiet)


class Webhook(_Endpoint):
    """A channel that posts each notice as JSON, signed as Standard Webhooks says. It needs `bramka[notices]`.

    Make a secret with `echo whsec_$(openssl rand -base64 32)`, and verify each post with any Standard Webhooks library.
    The body has the event's `type`, its `timestamp`, a `title` and a `text` for people, the `link` to the inbox, and
    the whole audit record as `data`. Its text comes from models and tools, so escape it before you show it.

    Args:
        url: Where to post. It is kept out of logs.
        secret: `whsec_` and at least 24 random bytes in base64. The receiver verifies each post with it.
        name: Keeps the channel's identity, and so its waiting notices, when the URL changes.

    Raises:
        DefinitionError: The URL is not HTTP's, or the secret is too short or not base64.
    """

    def __init__(self, url: str, *, secret: str, name: str | None = None) -> None:
        super().__init__(url, name=name)
        with needs_extra("notices"):
            import standardwebhooks

        try:
            if len(secret.strip().removeprefix("whsec_")) < _SHORTEST_SECRET:
                raise ValueError
            self._signer = standardwebhooks.Webhook(secret.strip())
        except (ValueError, standardwebhooks.webhooks.EmptyWebhookSecretError):
            raise DefinitionError(
                "Webhook needs a secret of at least 24 bytes in base64. Make one: echo whsec_$(openssl rand -base64 32)"
            ) from None

    async def send(self, notice: Notice) -> None:
        record, now = notice.record.model_dump(mode="json"), datetime.now(UTC)
        about = {"type": record["event"], "timestamp": record["at"], "title": notice.title, "link": notice.link}
        body = canonical({**about, "text": notice.text, "data": record})
        headers = {"webhook-id": notice.id, "webhook-timestamp": str(int(now.timestamp()))}
        await self._post(body, {**headers, "webhook-signature": self._signer.sign(notice.id, now, body)})


class Slack(_Endpoint):
    """A channel that posts each notice to a Slack incoming webhook, as plain text with a link to the inbox.

    Args:
        url: The webhook's URL. It is a secret, and is kept out of logs.
        name: Keeps the channel's identity, and so its waiting notices, when the URL changes.

    Raises:
        DefinitionError: The URL is not HTTP's.

    Example:
        >>> finance = Slack("https://hooks.slack.com/services/T0/B0/secret", name="finance")
    """

    async def send(self, notice: Notice) -> None:
        # Only our own link is markup. Everything else is plain text, so it cannot mention, format or link.
        texts = [
            *(
                {"type": "plain_text", "text": clip(_escaped(text), _SLACK_SECTION), "emoji": False}
                for text in (notice.title, *_sections(notice.text))
            ),
            {"type": "mrkdwn", "text": f"<{_escaped(notice.link)}|Open in the inbox>", "verbatim": True},
        ]
        blocks = [{"type": "section", "text": text} for text in texts]
        inert = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        await self._post(canonical({"text": _escaped(notice.title), "blocks": blocks, **inert}), {})


def _sections(text: str) -> list[str]:
    """Whole lines, as many to a section as Slack takes."""
    sections: list[str] = []
    for line in text.split("\n"):
        if sections and len(_escaped(f"{sections[-1]}\n{line}")) <= _SLACK_SECTION:
            sections[-1] += f"\n{line}"
        else:
            sections.append(line)
    return sections


def _refusal(response: httpx.Response) -> SetupError:
    answer = f"it answered HTTP {response.status_code}"
    if response.status_code == httpx.codes.GONE:
        return ChannelGone(answer)
    asked = response.headers.get("retry-after", "")
    try:
        wait = timedelta(seconds=float(asked)) if asked[:1].isdigit() else _time_until(asked)
    except (ValueError, OverflowError):
        return SetupError(answer)
    return RetryLater(answer, wait)


def _time_until(date: str) -> timedelta:
    when = parsedate_to_datetime(date)
    return when.replace(tzinfo=when.tzinfo or UTC) - datetime.now(UTC)


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
