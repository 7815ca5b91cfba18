"""Run the analyst once, on a temporary Temporal server and store. The chart lands in ./reports."""

import asyncio

from app import analyst

from bramka.testing import Harness, ScriptedModel

TASK = "Analyse last quarter's sales and draw a chart."


async def main() -> None:
    if isinstance(analyst.model, ScriptedModel):
        print("No ANTHROPIC_API_KEY is set, so the model is a script. The tools and the figures are real.\n")
    async with Harness(analyst) as harness:
        result = await (await harness.client.start("analyst", TASK)).result()
    print(result.output)


if __name__ == "__main__":
    asyncio.run(main())
