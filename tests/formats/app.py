"""The app whose runs every recorded format holds. Its model is scripted. It must keep loading, so it is not edited."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from bramka import Agent, Approval, Limits, Risk, Sensitive, tool
from bramka.guardrails import PersonalData
from bramka.testing import ScriptedModel, call
from bramka.toolkits import Memory, Skills

CENTURY = timedelta(days=36_500)


@tool(Risk.CRITICAL, once=lambda call: call.arguments["order"])
def refund(order: str, card: Annotated[str, Sensitive], cents: int = 500) -> str:
    """Refund an order."""
    if order == "lost":
        raise ConnectionError
    with (Path(os.environ["TEST_FOLDER"]) / "paid.txt").open("a") as paid:
        paid.write(f"{order} {cents} {card}\n")
    return f"Refunded to {card}."


def script(request):
    task = next(m.text for m in request.messages if m.role == "user" and not m.from_runtime)
    results = [result.text for m in request.messages if m.role == "tool" for result in m.results]
    lines = [
        [call("read_skill", name="refunds"), call("remember", text="Prefers refunds to vouchers.")],
        ["It came broken.", call("refund", order=task.split()[0], card="test-card-7")],
    ]
    return lines[request.step] if request.step < len(lines) else f"{results[0][:200]} {results[-1]}"


shop = Agent(
    "shop",
    model=ScriptedModel(script),
    tools=[refund, Memory(key="customer"), Skills(Path(__file__).parent / "skills")],
    guardrails=[PersonalData()],
    approval=Approval(timeout=CENTURY),
    limits=Limits(idle=CENTURY),
)
