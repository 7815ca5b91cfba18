"""A model that hands over to the next when it stays unavailable."""

import time
from collections.abc import Sequence
from datetime import timedelta

from bramka.activities.models.claude import Claude
from bramka.activities.models.provider import checked_duration, not_for_personal_data
from bramka.core.errors import DefinitionError, ModelUnavailable
from bramka.core.messages import Reply
from bramka.core.models import Model, Request

REST_SECONDS = 60.0
"""How long a model that was given up on is left alone, so that not every step waits for it."""


def as_model(model: str | Model) -> Model:
    """A string names a Claude model, as it does in `Agent`."""
    if not isinstance(model, str | Model):
        raise DefinitionError(f"A model is a Claude model's name or a Model, and this is a {type(model).__name__}.")
    return Claude(model) if isinstance(model, str) else model


class Fallback(Model):
    """Asks the first model. Once that has been unavailable for `after`, asks the next, and so on."""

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
        self._down_since: dict[int, float] = {}
        self._rests_until: dict[int, float] = {}

    def __repr__(self) -> str:
        return f"Fallback({', '.join(model.name for model in self._models)})"

    @property
    def context_window(self) -> int | None:  # type: ignore[override]
        """The smallest known, since any of the models may get the conversation."""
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
        rested = [i for i in allowed if self._rests_until.get(i, 0) <= time.monotonic()]
        failures = []
        for i in rested or allowed:
            asked = time.monotonic()
            try:
                reply = await self._models[i].reply(request)
            except ModelUnavailable as failure:
                if not self._gives_up_on(i, asked, failure):
                    raise
                failures.append(failure)
            else:
                self._down_since.pop(i, None)
                self._rests_until.pop(i, None)
                return reply if reply.model else reply.but(model=self._models[i].name)
        soonest = min(failure.retry_after or timedelta(0) for failure in failures)
        raise ModelUnavailable("; ".join(map(str, failures)), soonest or None)

    def _gives_up_on(self, i: int, asked: float, failure: ModelUnavailable) -> bool:
        now, wait = time.monotonic(), (failure.retry_after or timedelta(0)).total_seconds()
        if now + wait - self._down_since.setdefault(i, asked) < self._after:
            return False
        self._rests_until[i] = now + max(wait, REST_SECONDS)
        return True
