"""A desk that delegates to billing, for worker processes. Both models are scripted."""

import os
from pathlib import Path

from bramka import Agent, Approval, Risk, tool
from bramka.testing import ScriptedModel, call


@tool(Risk.CRITICAL)
def refund(cents: int) -> str:
    with (Path(os.environ["TEST_FOLDER"]) / "bank.jsonl").open("a") as bank:
        bank.write(f"{cents}\n")
    return "paid"


def billing_script(request):
    return request.messages[-1].results[0].text if request.step else call("refund", cents=int(request.messages[0].text))


def desk_script(request):
    return request.messages[-1].results[0].text if request.step else call("billing", task=request.messages[0].text)


def make_desk():
    approval = Approval(timeout=float(os.environ.get("APPROVAL_SECONDS", 600)))
    billing = Agent("billing", model=ScriptedModel(billing_script), tools=[refund], approval=approval)
    return Agent("desk", model=ScriptedModel(desk_script), tools=[billing.as_tool()])


desk = make_desk()
