"""An HTTP endpoint as a tool."""

import asyncio
import base64
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Unpack
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from bramka.core.base.data import JsonObject, clip, readable
from bramka.core.base.errors import DefinitionError, OutcomeUnknown, ToolError, explain
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About, Credential
from bramka.core.definitions.egress import Egress
from bramka.core.definitions.functions import ArgumentModel
from bramka.core.definitions.toolkits import Listing, ListOptions, Toolkit
from bramka.core.definitions.tools import Arguments, Tool, ToolContext, ToolOptions
from bramka.core.privacy.masking import Masker
from bramka.toolkits.http.content import content_of, media_type
from bramka.toolkits.http.exchange import Exchange, ExchangeFailed
from bramka.toolkits.http.template import Body, Template
from bramka.toolkits.invoke import invoke

REFUSALS = frozenset({400, 401, 402, 403, 404, 405, 406, 410, 411, 412, 413, 414, 415, 422, 428, 429, 431})
"""The statuses by which a server says that it did nothing. Not 408 or 409, which it may send with the work begun."""

Secret = str | Callable[[ToolContext], Any]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]+")
_RESERVED = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")
_ERROR_LENGTH = 2_000


class HTTPTool(Toolkit):
    """One HTTP endpoint as a tool. The agent that holds it must list its host in `egress`.

    The request holds the values that the approver saw, and the tool's rules get them as JSON. `None` is `null` in JSON,
    and is left out of a query or a form. A `PATCH`, or a nested model, sends a `null` only if the call asked for it. A
    form writes nested values as `a[b]=1`. A `Decimal` is sent as text, and so is a fraction in an answer that has more
    digits than a float holds.

    A value in the path cannot be blank or only dots, or hold a slash, a backslash, a semicolon or a control character,
    because many servers decode a path before they route it. Such a call is refused, as is a URL over 16,000 characters.

    The model gets JSON or text, decoded by the answer's byte-order mark or stated charset, and otherwise as UTF-8. It
    gets only the size and type of a binary answer, and 2,000 characters of an error, which `result` does not filter.
    Only gzip is accepted as compression. A read follows redirects, and any failure of it is an error result. A call
    that changes state follows none, because the approval was for this URL, and it has these outcomes:

    - It is `failed` if nothing was sent, or if the status is among `refusals`. If your server can act and then answer
      4xx, pass a smaller set.
    - It is `done` after a 2xx, unless there is a `result` and the body does not fit it.
    - It is `unknown` after any other status, or if no answer comes once the request has begun to leave.

    Credentials are added after the gate and are in no record. They go only to the origin of the tool's URL. If the
    server repeats one, even in JSON or URL encoding, the model gets `[masked]`, but a shortened or transformed one is
    not recognised.

    Proxy variables, `.netrc` and cookies are ignored, so the tool does not work where a proxy is the only way out. Each
    request opens a new connection, because a kept one can die unseen and make the next outcome unknown.

    Args:
        name: The name for the model, approvers and the audit.
        risk: The tool's class. Only GET and POST can be `Risk.READ`.
        method: GET, POST, PUT, PATCH or DELETE.
        url: A template in which `{field}` can stand in the path or the query.
        arguments: A pydantic model of what the model fills in. Fields that the URL does not name go in the query for
            GET and DELETE, and otherwise in the body.
        description: What the model is told of the tool. By default it is the docstring of `arguments`.
        result: A pydantic model of a successful answer. Other fields are dropped, and `Sensitive` ones are masked.
            If the answer to a call that changes state does not fit it, the outcome is unknown.
        body: How the body is written, as "json" or as "form".
        headers: Fixed headers that are not secret.
        credentials: Secret headers. Each is text, or a function of the `ToolContext`, sync or async.
        idempotency_header: The header that carries the call's idempotency key, unless the tool is a read.
        refusals: The statuses with which this endpoint says that nothing happened.
        **options: The options of `bramka.tool`, such as `check` and `once`.

    Raises:
        DefinitionError: The method, the URL, a header or an option cannot be used.

    Example:
        ```python
        refund = HTTPTool(
            "refund",
            Risk.CRITICAL,
            "POST",
            "https://pay.example.com/v1/payments/{payment_id}/refunds",
            Refund,
            credentials={"Authorization": lambda ctx: f"Bearer {os.environ['PAY_KEY']}"},
        )
        ```
    """

    def __init__(
        self,
        name: str,
        risk: Risk,
        method: str,
        url: str,
        arguments: type[BaseModel],
        *,
        description: str | None = None,
        result: type[BaseModel] | None = None,
        body: Body = "json",
        headers: Mapping[str, str] | None = None,
        credentials: Mapping[str, Secret] | None = None,
        idempotency_header: str = "Idempotency-Key",
        refusals: Collection[int] = REFUSALS,
        **options: Unpack[ToolOptions],
    ) -> None:
        self._name, self._result, self._refusals = name, result, frozenset(refusals)
        self._headers, self._credentials = dict(headers or {}), dict(credentials or {})
        self._idempotency_header = idempotency_header
        self._changes_state = risk is not Risk.READ or options.get("classify") is not None
        try:
            if not all(isinstance(m, type) and issubclass(m, BaseModel) for m in (arguments, result or arguments)):
                raise ValueError("its arguments, and result=, must be pydantic models")
            if unknown := options.keys() - ToolOptions.__optional_keys__:
                raise ValueError(f"there is no option {min(unknown)}=")
            self._arguments = ArgumentModel(name, arguments, keep_unset=True)
            fields = [info.serialization_alias or field for field, info in arguments.model_fields.items()]
            self._template = Template(method, url, fields, body)
            self._check_definition(body)
        except ValueError as problem:
            raise DefinitionError(f"Tool {name!r}: {problem}.") from None
        held = [Credential(name=f"{header} for {self._template.origin}") for header in self._credentials]
        known = About(reads_outside_text=True, sends_data_out=bool(arguments.model_fields), credentials=held)
        options["about"] = known.overridden(options.get("about"))
        self._tool = Tool(
            name=name,
            description=description or self._arguments.schema.get("description", ""),
            risk=risk,
            schema=self._arguments.schema,
            parse=self._parse,
            run=partial(self._run, Egress()),
            **options,
        )

    async def list_tools(self, options: ListOptions) -> Listing:
        """The tool, bound to the agent's egress policy. It is withheld if the policy does not list its host."""
        if reason := options.egress.refusal(self._template.origin):
            return Listing(withheld={self._name: f"{reason}. Add it to Agent(egress=Egress(hosts=[…]))."})
        return Listing(tools=[replace(self._tool, run=partial(self._run, options.egress))])

    def _check_definition(self, body: Body) -> None:
        if not self._changes_state and self._template.method not in ("GET", "POST"):
            raise ValueError(f"{self._template.method} changes state, so its class cannot be Risk.READ")
        for header, value in [*self._headers.items(), *self._credentials.items(), (self._idempotency_header, "key")]:
            if not _HEADER_NAME.fullmatch(header) or header.lower() in _RESERVED:
                raise ValueError(f"it cannot set a header named {header!r}")
            if not (_is_header_value(value) or (callable(value) and header in self._credentials)):
                raise ValueError(f"the value of its header {header} must be one line of ASCII, and not blank")
        if secret := [header for header in self._headers if header.lower() in ("authorization", "cookie")]:
            raise ValueError(f"put {secret[0]} in credentials=, not in headers=, so that it stays hidden")
        names = [*self._headers, *self._credentials, *([self._idempotency_header] if self._changes_state else [])]
        for header, count in Counter(map(str.lower, names)).items():
            if count > 1:
                raise ValueError(f"headers=, credentials= and idempotency_header= name {header} more than once")
        for header, value in self._headers.items():
            if header.lower() == "content-type" and self._template.has_body:
                _check_content_type(value, body)

    def _parse(self, raw: JsonObject) -> Arguments:
        shown = self._arguments.parse(raw).json
        if self._template.method == "PATCH":  # Here a null clears a field, so only one that was asked for is sent.
            shown = {name: value for name, value in shown.items() if value is not None or name in raw}
        self._template.request(shown)  # Refused now, before anyone is asked to approve it.
        return Arguments(shown, shown)  # What is sent is what was shown.

    async def _run(self, egress: Egress, ctx: ToolContext, arguments: JsonObject) -> Any:
        credentials = {header: await _credential(header, source, ctx) for header, source in self._credentials.items()}
        masker = Masker(frozenset(part for value in credentials.values() for part in _secret_parts(value)))
        key = {self._idempotency_header: ctx.idempotency_key} if self._changes_state else {}
        # What a person approved was a request to this URL, so one that changes state follows no redirect.
        headers = {header: value.strip() for header, value in {**self._headers, **credentials, **key}.items()}
        exchange = Exchange(egress, headers, follow=not self._changes_state)
        try:
            response = await exchange.fetch(self._template.request(arguments))
            content = await asyncio.to_thread(content_of, response, masker)
            location = masker.preview(response.headers["location"], _ERROR_LENGTH)
            if response.is_success:
                return self._value(response.status_code, location, content)
            detail = clip(content if isinstance(content, str) else readable(content), _ERROR_LENGTH)
            trouble = f"the server answered {response.status_code}"
            trouble += (f", and points to {location}" if location else "") + (f": {detail}" if detail else "")
        except ExchangeFailed as failure:
            trouble = masker.text(str(failure))
        if not exchange.sent:
            raise ToolError(f"Nothing was sent: {trouble}.")
        if not self._changes_state or exchange.status in self._refusals:
            raise ToolError(f"The request failed: {trouble}")
        if exchange.status not in range(200, 300):  # 303 too: it leads to a sign-in page as often as to a receipt.
            raise OutcomeUnknown(trouble.rstrip("."))
        if self._result:  # The user has said what a success looks like. Many servers send their errors with a 200.
            raise OutcomeUnknown(f"the server answered {exchange.status}, but {trouble}")
        return f"Done: the server answered {exchange.status}. But {trouble}. Do not repeat the call."

    def _value(self, status: int, location: str, content: Any) -> Any:
        if self._result:
            try:
                return self._result.model_validate_json(json.dumps(content))
            except ValidationError as error:
                # Not the body instead: it has the fields that the model leaves out or marks.
                raise ExchangeFailed(f"the answer does not fit {self._result.__name__} ({explain(error)})") from None
        if content == "":
            return {"status": status} | ({"location": location} if location else {})
        return content


def _check_content_type(content_type: str, body: Body) -> None:
    """The header must be true of the body. A server that believed a false one would read other values."""
    kind = media_type(content_type)
    other = "json" in kind if body == "form" else kind == "application/x-www-form-urlencoded"
    if other or kind.startswith("multipart/"):
        raise ValueError(f'its Content-Type is {kind}, but its body is written as body="{body}"')
    if re.search(r"charset\s*=(?![\s\"]*utf-?8)", content_type, re.IGNORECASE):
        raise ValueError("its body is written in UTF-8, so its Content-Type cannot name another charset")


async def _credential(header: str, source: Secret, ctx: ToolContext) -> str:
    try:
        value = source if isinstance(source, str) else await invoke(source, ctx)
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"Nothing was sent: getting the {header} credential raised {type(error).__name__}.") from None
    if not _is_header_value(value):
        raise ToolError(f"Nothing was sent: the {header} credential is blank, or is not one line of ASCII.")
    return str(value).strip()  # A token read from a file ends in a line break.


def _is_header_value(value: object) -> bool:
    return isinstance(value, str) and bool(_HEADER_VALUE.fullmatch(value.strip()))


def _secret_parts(value: str) -> Iterator[str]:
    """The forms in which a server may repeat a credential: without its scheme, decoded, or in a URL."""
    scheme, _, token = value.partition(" ")
    parts = [value, token.strip(), *re.findall(r"=\"?([^\s;,\"]{8,})", value)]
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            parts.append(password or user)
    for part in filter(None, parts):
        yield from (part, quote(part, safe=""), part.replace("/", "\\/"))
