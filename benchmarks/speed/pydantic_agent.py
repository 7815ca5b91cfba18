"""The same agent in pydantic-ai, with the capability and the retry setting that its Temporal guide gives."""

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability

from benchmarks.speed import script


async def read(number: int, pages: int, size: int, pay: bool) -> str:
    """Read one page."""
    return script.page(number, pages, size, pay)


reader = Agent(
    f"anthropic:{script.MODEL}",
    name="reader",
    instructions=script.INSTRUCTIONS,
    tools=[read],
    model_settings={"max_retries": 0},
    capabilities=[TemporalDurability()],
)
