"""What a model's reply costs, in US dollars."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from bramka.core.base.data import Strict
from bramka.core.base.messages import Usage
from bramka.core.base.models import Hosting, Model

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

FAST_FACTOR = 2
"""What fast mode multiplies a price by, unless the catalogue has its rates."""

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Strict):
    """What a model charges, in US dollars for a million tokens. A reply in fast mode costs twice these rates.

    Without one, the price comes from the `genai-prices` catalogue, by the model's name and its host. Claude behind a
    gateway that the catalogue does not know has Anthropic's price, and any other model on an unknown host has none. The
    catalogue lags behind new models, and it counts OpenAI's 12-hour cache writes as ordinary writes.

    Attributes:
        input: The rate for input.
        output: The rate for output, reasoning included.
        cache_read: The rate for input that is read from the prompt cache. By default it is `input`.
        cache_write: The rate for input that is written to that cache. By default it is `input`.
        cache_write_1h: The rate for writes that are kept for an hour. By default it is twice `input`, or
            `cache_write` if that is more.

    Example:
        ```python
        thinking = Thinking(prices={"my-model": Price(input=3, output=15, cache_read=0.3)})
        ```
    """

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None

    def of(self, usage: Usage) -> float:
        """Price some tokens.

        Args:
            usage: The tokens.

        Returns:
            Their cost in US dollars.
        """
        hour = max(2 * self.input, self.cache_write or 0) if self.cache_write_1h is None else self.cache_write_1h
        cached = [
            (usage.cache_read_tokens, self.cache_read),
            (usage.cache_write_tokens - usage.cache_write_1h_tokens, self.cache_write),
            (usage.cache_write_1h_tokens, hour),
        ]
        extra = sum(tokens * (rate - self.input) for tokens, rate in cached if rate is not None)
        return (usage.input_tokens * self.input + extra + usage.output_tokens * self.output) / 1_000_000


def cost(model: str | Model, usage: Usage, prices: Mapping[str, Price], tier: str = "") -> float | None:
    """`None` if the model's price is not known."""
    name, hosting = (model, None) if isinstance(model, str) else (model.name, model.hosting)
    # Some servers count cached input apart from the rest.
    written = max(usage.cache_write_tokens, usage.cache_write_1h_tokens)
    usage = usage.but(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + written), cache_write_tokens=written
    )
    if name in prices:
        standard = at_tier = prices[name].of(usage)
    elif entry := catalogued(name, hosting):
        standard = _listed_cost(entry, usage, "")
        at_tier = _listed_cost(entry, usage, tier) if tier else standard
    else:
        return None
    return standard * FAST_FACTOR if tier == "fast" and at_tier == standard else at_tier


def unpriced(models: Iterable[str | Model | None], prices: Mapping[str, Price]) -> list[str]:
    """The names of the models, and of those that they wrap, whose price is not known."""
    members = (one for m in models if m is not None for one in ([m] if isinstance(m, str) else m.members()))
    unknown = (member for member in members if cost(member, Usage(), prices) is None)
    return list(dict.fromkeys(member if isinstance(member, str) else member.name for member in unknown))


def catalogued(name: str, hosting: Hosting | None) -> "tuple[Provider, ModelInfo] | None":
    """What `genai-prices` knows of a model at its host."""
    from genai_prices.data_snapshot import get_snapshot  # Slow to load, and most runs never need it.

    places: list[tuple[str | None, str | None]] = [("aws" if "anthropic." in name else None, None)]
    if hosting:
        places = [place for place in ((None, hosting.url), (hosting.price_list, None)) if any(place)]
    for provider, url in places:
        with suppress(LookupError):
            return get_snapshot().find_provider_model(name, None, provider, url)
    return None


def _listed_cost(entry: "tuple[Provider, ModelInfo]", usage: Usage, tier: str) -> float:
    import genai_prices

    provider, model = entry
    context = {"speed": tier, "service_tier": tier} if tier else None
    return float(
        model.calc_price(genai_prices.Usage(**usage.model_dump()), provider, price_context=context).total_price
    )
