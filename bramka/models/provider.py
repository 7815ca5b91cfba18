"""What the models behind an HTTP API share: their options, and what becomes of a rejected request."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from functools import cached_property
from typing import Any

from pydantic_core import to_json

from bramka.core.base.data import JsonObject, clip, repair_text, visible
from bramka.core.base.errors import ContextOverflow, DefinitionError, ModelError, ModelUnavailable, SetupError
from bramka.core.base.messages import Reply, Stop
from bramka.core.base.models import Hosting, Model, Request
from bramka.core.conversation import context
from bramka.core.conversation.pairing import UNREADABLE_CALL
from bramka.core.definitions import prices
from bramka.loops import on_app, on_worker
from bramka.models import images
from bramka.models.omissions import Omissions
from bramka.models.rejections import Cause, Rejection

_ADVICE = {
    401: "Check the API key.",
    403: "Check what the API key may use.",
    404: "Check the model's name and the base URL.",
}


class Provider(Model):
    """A model behind an HTTP API."""

    hosting: Hosting
    streams = True
    _takes_images = True
    _shares_client = False
    """Its client is the app's, and so belongs to the app's event loop."""
    _side_limits: images.SideLimits | None = None

    def __init__(
        self,
        name: str,
        *,
        max_tokens: int,
        options: Mapping[str, Any] | None,
        reserved: Collection[str],
        context_window: int | None,
        sees_personal_data: bool,
        patience: timedelta,
    ) -> None:
        self.name = name
        self.max_tokens = max_tokens
        self.options: JsonObject = dict(options or {})
        self.sees_personal_data = sees_personal_data
        self.patience = checked_duration(self, "patience", patience)
        if not isinstance(name, str) or not name.strip():
            raise self._problem("give the model's name")
        if not isinstance(sees_personal_data, bool):
            raise self._problem("sees_personal_data must be True or False")
        if taken := sorted(self.options.keys() & set(reserved)):
            raise self._problem(f"options= cannot set {', '.join(taken)}")
        try:
            to_json(self.options)
        except ValueError:
            raise self._problem("options= must hold only JSON values") from None
        self._check_tokens("max_tokens", max_tokens)
        if context_window is not None:
            self._check_tokens("context_window", context_window)
            self.context_window = context_window

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    @cached_property
    def context_window(self) -> int | None:  # type: ignore[override]
        """The context window in tokens. It is looked up when first needed, because the catalogue is slow to load."""
        entries = filter(None, (prices.catalogued(name, self.hosting) for name in self._catalogue_names()))
        return next((model.context_window for _, model in entries if model.context_window), None)

    async def reply(self, request: Request) -> Reply:
        """Ask the model. If its server refuses an image or a tool's definition, ask again without that.

        Args:
            request: The instructions, the conversation and the tools.

        Returns:
            The reply, with an estimate for any usage that the server did not report.

        Raises:
            ModelUnavailable: The fault may pass.
            ContextOverflow: The request is too long.
            ModelError: Asking again will not help.
        """
        if request.personal_data and not self.sees_personal_data:
            raise not_for_personal_data(self)
        omissions = Omissions(request, self.name)
        while True:
            sent = omissions.request
            if self._takes_images:
                sent = replace(sent, messages=images.fitted(sent.messages, self._side_limits, omissions.images))
            try:
                reply = await (on_app if self._shares_client else on_worker)(self._send(sent))
            except Rejection as rejection:
                if omissions.widen(rejection):
                    continue
                reply = self._reply_for(rejection)
            if reply is None:
                raise self._unavailable("its reply was cut off")
            return omissions.kept_in(context.with_usage(sent, reply)).but(provider=self.hosting.provider)

    @abstractmethod
    async def _send(self, request: Request) -> Reply | None:
        """One exchange with the server. Gives `None` if its stream was cut, and raises `Rejection` for its errors."""

    def _reply_for(self, rejection: Rejection) -> Reply:
        """The reply that a rejection stands for. Most stand for none, and are raised."""
        said = (f"HTTP {rejection.status}: " if rejection.status else "") + self._quotable(rejection.said)
        match rejection.cause:
            case Cause.FILTER:
                return Reply(stop=Stop.REFUSAL, detail=said, model=self.name)
            case Cause.BAD_CALL:
                # Not the server's words, which quote the call and so may hold a sensitive value.
                return Reply(stop=Stop.UNREADABLE, detail=UNREADABLE_CALL, model=self.name)
            case Cause.OVERFLOW:
                raise ContextOverflow(f"The request is too long for model {self.name}: {said}") from None
        if rejection.passing:
            raise self._unavailable(said, rejection.retry_after) from None
        raise ModelError(
            f"Model {self.name} refused the request ({said}). {self._advice(rejection)}".rstrip()
        ) from None

    def _advice(self, rejection: Rejection) -> str:
        return _ADVICE.get(rejection.status or 0, "")

    def _catalogue_names(self) -> Iterable[str]:
        return [self.name]

    def _secrets(self) -> Iterable[str | None]:
        """What no error message may hold."""
        return ()

    def _problem(self, problem: str) -> DefinitionError:
        return DefinitionError(f"{self!r}: {problem}.")

    def _check_tokens(self, argument: str, count: int) -> None:
        if type(count) is not int or count < 1:
            raise self._problem(f"{argument} must be a whole number, 1 or more")

    def _check_key(self, key: str) -> None:
        # An HTTP library would quote the whole header in its own complaint.
        if not (key.isascii() and key.isprintable()):
            raise SetupError(f"The API key for model {self.name} holds a character that no key has. Copy it again.")

    def _unavailable(self, cause: str, retry_after: timedelta | None = None) -> ModelUnavailable:
        return ModelUnavailable(f"Model {self.name} is unavailable: {self._quotable(cause)}", retry_after)

    def _quotable(self, text: str) -> str:
        """A server's words as one short line. Some servers repeat the key that they reject."""
        for secret in filter(None, self._secrets()):
            text = text.replace(secret, "[key]")
        return visible(clip(" ".join(repair_text(text[:5000]).split()), 500))


def checked_duration(model: Model, argument: str, value: timedelta) -> timedelta:
    if not isinstance(value, timedelta) or value < timedelta(0):
        raise DefinitionError(f"{model!r}: {argument} must be a timedelta, zero or more.")
    return value


def not_for_personal_data(model: Model) -> ModelError:
    return ModelError(
        f"This run holds personal data, which {model!r} may not see. Use a model with sees_personal_data=True."
    )
