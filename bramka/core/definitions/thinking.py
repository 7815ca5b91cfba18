"""The options for how an agent thinks: what it keeps in its context, how it checks its answer, and when it stops."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Protocol, runtime_checkable

from bramka.core.base.errors import require
from bramka.core.base.messages import Usage
from bramka.core.base.models import Model
from bramka.core.definitions.call import FinishedCall
from bramka.core.definitions.prices import Price
from bramka.core.definitions.tools import ToolContext


@dataclass(frozen=True, kw_only=True)
class Situation:
    """What a stop rule sees. The agent's rationale is not here, by design.

    Attributes:
        steps: How many steps the whole run has taken.
        usage: The whole run's tokens.
        working_time: The whole run's time in models, guardrails and tools.
        calls: The calls that have finished since the rule was last asked.
        context: The context that the caller gave the run.
    """

    steps: int
    usage: Usage
    working_time: timedelta
    calls: Sequence[FinishedCall]
    context: Mapping[str, Any]


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 1


@runtime_checkable
class Learner(Protocol):
    """A toolkit that keeps a reflection's lessons."""

    async def learn(self, ctx: ToolContext, lesson: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Compaction:
    """Replaces the conversation so far with a summary when it gets long.

    It happens before a request that would pass the limit, even in the middle of a turn. It also happens when the
    provider says that a request is too long, or cuts a reply off at the end of the context. A request's size is the
    provider's count for the step before, plus one token for every three bytes added since.

    A compaction makes one extra model request. The model then gets a note with the summary, the latest steps as quoted
    text, the task, the message that began the turn, and counts of the effects and denials so far. Up to 50 of the
    latest effects and denials are listed too. Old replies are not sent as replies, because providers sign their
    reasoning over all that came before it.

    A result that takes more than about a third of the room is cut in the middle, and images are dropped. If the summary
    is refused, or its model stays unavailable for two minutes, the run goes on with the summary before. If the request
    is still too long, the note is halved up to three times, and then the run ends as `context_full`.

    Attributes:
        tokens: The size of request at which it does so, if that comes before four fifths of the context window.
        model: Writes the summary. By default the agent's own model does.

    Raises:
        DefinitionError: An option has the wrong type, or is out of range.
    """

    tokens: int | None = None
    model: Model | None = None

    def __post_init__(self) -> None:
        require(self, self.tokens is None or _is_count(self.tokens), "tokens must be a whole number, 1 or more")
        require(self, isinstance(self.model, Model | None), "model must be a Model, such as Claude(name)")


@dataclass(frozen=True, kw_only=True)
class Reflection:
    """Has a model judge each draft answer against the task and the results, and send it back if it falls short.

    After a critique the agent may call more tools, through the same gate. Reflection guarantees nothing: a draft also
    stands unjudged when no budget is left to redo it, and when the judge fails or gives no verdict. For a check that
    must hold, use a guardrail.

    Attributes:
        rounds: How many drafts can go back in a turn. The next one stands unjudged.
        criteria: What else the judge should check, in your own words.
        model: The judge. By default it is the agent's own model.
        remember: Save the judge's lesson in the agent's long-term memory.

    Raises:
        DefinitionError: An option has the wrong type, or is out of range.
    """

    rounds: int = 1
    criteria: str = ""
    model: Model | None = None
    remember: bool = False

    def __post_init__(self) -> None:
        require(self, _is_count(self.rounds), "rounds must be a whole number, 1 or more")
        require(self, isinstance(self.criteria, str), "criteria must be text")
        require(self, isinstance(self.model, Model | None), "model must be a Model, such as Claude(name)")


@dataclass(frozen=True, kw_only=True)
class Thinking:
    """How an agent keeps its context, checks its answer and stops. With the defaults, a step is one model request.

    A `window` moves only when a turn starts and drops whole turns, so it does not bound one long turn. It makes no
    model request, but each move misses the provider's prompt cache, and the kept turns lose their signed reasoning.

    `confidence` tells the model to end each answer with a line such as `Confidence: 0.9`, which is taken off. An answer
    without that line goes back as an invalid one does. The number is the model's own claim, is not calibrated, and has
    no bearing on the gate.

    A `stop` rule gets a `Situation`, and never the model's text. One that raises, or takes over 20 seconds, stops the
    run.

    Attributes:
        window: The model gets only this many of a chat's latest turns, the current one included.
        compaction: When and how a long conversation is summarised. `None` turns that off.
        reflection: Has a judge read each draft answer.
        confidence: An answer that the model itself rates lower, from 0 to 1, ends the run as `low_confidence`.
        stop: A function, sync or async, that is asked before each step. It returns why the run must stop, or `None`.
        prices: Prices by model name, for a money budget. They override the catalogue's.

    Raises:
        DefinitionError: An option has the wrong type, or is out of range.

    Example:
        ```python
        thinking = Thinking(window=10, compaction=Compaction(tokens=60_000), confidence=0.8)
        support = Agent("support", model="claude-sonnet-5-6", thinking=thinking)
        ```
    """

    window: int | None = None
    compaction: Compaction | None = Compaction()
    reflection: Reflection | None = None
    confidence: float | None = None
    stop: Callable[[Situation], str | Awaitable[str | None] | None] | None = None
    prices: Mapping[str, Price] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self, self.window is None or _is_count(self.window), "window must be a number of turns, 1 or more")
        require(self, isinstance(self.compaction, Compaction | None), "compaction must be a Compaction, or None")
        require(self, isinstance(self.reflection, Reflection | None), "reflection must be a Reflection, or None")
        rated = self.confidence is None or (type(self.confidence) in (int, float) and 0 < self.confidence <= 1)
        require(self, rated, "confidence must be above 0 and at most 1")
        require(self, self.stop is None or callable(self.stop), "stop must be a function")
        priced = isinstance(self.prices, Mapping) and all(isinstance(p, Price) for p in self.prices.values())
        require(self, priced, "prices must map each model's name to a Price")
