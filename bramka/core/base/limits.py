"""How much an agent may do."""

from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from bramka.core.base.data import Strict
from bramka.core.base.errors import InvalidInput
from bramka.core.base.times import parse_duration


def _typed(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a duration cannot be true or false")
    try:
        return parse_duration(value) if isinstance(value, str) else value
    except InvalidInput as error:
        raise ValueError(str(error)) from None


Duration = Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=36_500)), BeforeValidator(_typed)]
"""A `timedelta`, a number of seconds, or text that `parse_duration` reads."""


class Limits(Strict):
    """An agent's limits. A caller can tighten them for one run, and never loosen them.

    A duration is a `timedelta`, a number of seconds, or text such as `"10m"` or `"2 days"`.

    Budgets are checked before each step. The step that crosses one is finished and its calls are carried out, so a run
    can go over by one step. Summaries, reflections and classifiers count towards every budget but `steps`. A request
    that failed is not counted, and one with no reported usage is estimated at a token for every three bytes. Reads that
    run side by side count once in `working_time`. After a reset, the counts are those of the point that the run was
    reset to.

    Attributes:
        steps: Model calls in a turn.
        approvals: Requests for a person's decision in a turn.
        idle: How long a chat waits for the next message.
        tokens: Input and output tokens, in the whole run.
        cost: US dollars spent on models, in the whole run.
        working_time: Time spent by models and tools, in the whole run. Waiting for a person does not count.

    Raises:
        DefinitionError: A limit is unknown or out of range.

    Example:
        >>> limits = Limits(steps=10, cost=0.50)
    """

    steps: int = Field(default=25, ge=1, strict=True)
    approvals: int = Field(default=10, ge=0, strict=True)
    idle: Duration = timedelta(hours=24)
    tokens: int | None = Field(default=None, ge=1, strict=True)
    cost: float | None = Field(default=None, gt=0, allow_inf_nan=False, strict=True)
    working_time: Duration | None = None

    def tightened(self, other: "Limits") -> "Limits":
        """The lower of each limit. Only the limits that `other` states count; `None` is no limit."""
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in other.model_fields_set}
        return self.but(**{name: min((v for v in pair if v is not None), default=None) for name, pair in pairs.items()})

    def stated(self) -> "Limits":
        """These limits with the defaults counted as stated."""
        return Limits(**dict(self))
