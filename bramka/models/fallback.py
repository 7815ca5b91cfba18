"""A model that hands over to the next when it stays unavailable."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from bramka import loops
from bramka.core.base.errors import DefinitionError, ModelUnavailable
from bramka.core.base.messages import Reply
from bramka.core.base.models import Model, Request
from bramka.models.claude import Claude
from bramka.models.provider import checked_duration, not_for_personal_data

REST_SECONDS = 60.0
"""How long a model that was given up on is left alone, so that not every step waits for it."""


@dataclass
class _Outage:
    """What this worker knows of a model's trouble, by the monotonic clock."""

    since: float = math.inf
    asked_until: float = -math.inf
    """The end of the wait that its server asked for."""
    rests_until: float = -math.inf


def as_model(model: str | Model) -> Model:
    """A string names a Claude model, as it does in `Agent`."""
    if not isinstance(model, str | Model):
        raise DefinitionError(f"A model is a Claude model's name or a Model, and this is a {type(model).__name__}.")
    return Claude(model) if isinstance(model, str) else model


class Fallback(Model):
    """A chain of models, in which each takes over when the one before it stays unavailable.

    The next model is asked at once if a server asks for a longer wait than `after`. Each worker then leaves the failed
    model alone for a minute, or for as long as it asked. Models can take turns within one run, across providers. An
    error that will not pass, such as a rejected key, fails the run and does not move on to the next model. The context
    window is the smallest that is known.

    Args:
        *models: Two or more, in order of preference. A string names a Claude model.
        after: How long a model may be unavailable before the next is asked.
        patience: How long all of them may be unavailable before the run fails. By default it is the longest of theirs.

    Raises:
        DefinitionError: There are fewer than two models, or an argument has the wrong type.

    Example:
        ```python
        model = Fallback("claude-sonnet-5-6", OpenAICompatible("granite4", base_url="http://localhost:11434/v1"))
        ```
    """

    streams = True

    def __init__(
        self, *models: str | Model, after: timedelta = timedelta(seconds=10), patience: timedelta | None = None
    ) -> None:
        if len(models) < 2:
            raise DefinitionError("Fallback needs two models or more.")
        self._models = [as_model(model) for model in models]
        self.name = self._models[0].name
        self.sees_personal_data = any(model.sees_personal_data for model in self._models)
        longest = max(model.patience for model in self._models)
        self.patience = checked_duration(self, "patience", longest if patience is None else patience)
        # Or the run would fail before the second model was asked.
        self._after = min(checked_duration(self, "after", after), self.patience / (2 * len(models))).total_seconds()
        self._outages = [_Outage() for _ in models]

    def __repr__(self) -> str:
        return f"Fallback({', '.join(model.name for model in self._models)})"

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        """The smallest context window that is known, since any of the models may get the conversation."""
        return min(filter(None, (model.context_window for model in self._models)), default=None)

    def members(self) -> Sequence[Model]:
        return [member for model in self._models for member in model.members()]

    def prepare(self) -> None:
        for model in self._models:
            model.prepare()

    async def aclose(self) -> None:
        for model in self._models:
            await model.aclose()

    async def reply(self, request: Request) -> Reply:
        allowed = [i for i, model in enumerate(self._models) if model.sees_personal_data or not request.personal_data]
        if not allowed:
            raise not_for_personal_data(self)
        failures = []
        for i in self._worth_asking(allowed):
            asked = time.monotonic()
            stream = request.stream and request.stream.restart()
            try:
                reply = await loops.reply(
                    self._models[i], replace(request, stream=stream if self._models[i].streams else None)
                )
            except ModelUnavailable as failure:
                if not self._gives_up(self._outages[i], asked, failure):
                    raise
                failures.append(str(failure))
            else:
                self._outages[i] = _Outage()
                return reply if reply.model else reply.but(model=self._models[i].name)
        wait = min(self._outages[i].asked_until for i in allowed) - time.monotonic()
        raise ModelUnavailable("; ".join(failures), timedelta(seconds=wait) if wait > 0 else None)

    def _worth_asking(self, allowed: list[int]) -> list[int]:
        now = time.monotonic()
        willing = [i for i in allowed if self._outages[i].asked_until <= now]
        return [i for i in willing if self._outages[i].rests_until <= now] or willing or allowed

    def _gives_up(self, outage: _Outage, asked: float, failure: ModelUnavailable) -> bool:
        now = time.monotonic()
        outage.since = min(outage.since, asked)
        free_at = now + (failure.retry_after or timedelta(0)).total_seconds()
        if free_at - outage.since < self._after:
            return False
        outage.asked_until, outage.rests_until = free_at, now + REST_SECONDS
        return True
