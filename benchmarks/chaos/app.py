"""What the chaos workers serve. The model is scripted, and the bank is a file that Bramka knows nothing about."""

import asyncio
import json
import os
import random
import re
import time
from datetime import timedelta
from pathlib import Path

from bramka import Agent, Allowance, Approval, Limits, Quota, Risk, ToolContext, tool
from bramka.testing import ScriptedModel, call

BANK = Path(os.environ["TEST_FOLDER"]) / "bank.jsonl"
ORDERS = Path(os.environ["TEST_FOLDER"]) / "orders"
TERMS = json.loads(os.environ["ALLOWANCE"])
CLOCK_AHEAD = float(os.environ.get("FAKETIME", 0))
"""The bank keeps true time, whatever its worker's clock says."""


async def transfer(ctx, payment, cents, **more):
    luck = random.Random(f"{payment} {cents}")
    await asyncio.sleep(luck.uniform(0, 0.4))
    with BANK.open("a") as bank:
        line = {
            "payment": payment,
            "cents": cents,
            **more,
            "key": ctx.idempotency_key,
            "run": ctx.workflow_id.partition("-c_")[0],
        }
        bank.write(json.dumps({**line, "at": time.time() - CLOCK_AHEAD}) + "\n")
    await asyncio.sleep(luck.uniform(0, 0.4))
    if luck.random() < 0.03:
        raise ConnectionError("The bank's response was lost.")
    return "paid"


@tool(Risk.CRITICAL, per_turn=10)
async def pay(ctx: ToolContext, payment: str, cents: int) -> str:
    return await transfer(ctx, payment, cents)


@tool(Risk.CRITICAL, per_turn=10, idempotent=True)
async def pay_with_key(ctx: ToolContext, payment: str, cents: int) -> str:
    return await transfer(ctx, payment, cents)


@tool(Risk.CRITICAL, per_turn=10, once=lambda call: call.arguments["payment"])
async def pay_once(ctx: ToolContext, payment: str, cents: int) -> str:
    return await transfer(ctx, payment, cents)


def order_facts(call):
    """Each change to an order adds a byte to its file."""
    changes = ORDERS / call.arguments["payment"].replace("/", "-")
    return {"Version": changes.stat().st_size if changes.exists() else 0}


def quota(name):
    return Quota(name, total=TERMS[name], per=timedelta(days=1), by=lambda call: call.arguments[name])


small = Allowance(
    amount=lambda call: call.arguments["cents"],
    each=TERMS["each"],
    quotas=[quota("customer"), quota("shop")],
    sample=0.1,
)


@tool(Risk.CRITICAL, per_turn=10, allowance=small, facts=order_facts, editable=["cents"])
async def refund(ctx: ToolContext, payment: str, cents: int, customer: str, shop: str) -> str:
    return await transfer(ctx, payment, cents, customer=customer, shop=shop)


def script(request):
    steps = json.loads(request.messages[0].text)
    if request.step == len(steps):
        return "Done."
    return [call(one.pop("tool"), **one) for one in steps[request.step]]


def chat_script(request):
    """It proposes the payment in the first message, and takes it back if the customer changes their mind."""
    last, told = request.messages[-1], " ".join(r.text for m in request.messages if m.role == "tool" for r in m.results)
    if len(request.messages) == 1:
        return call((first := json.loads(last.text)).pop("tool"), **first)
    if last.role == "user" and "Never mind" in last.text and (pending := re.findall(r"approval_id (a_\w+)", told)):
        return call("withdraw_approval", approval_id=pending[-1])  # Of a delegation, that is the whole task.
    return "Noted."


approval = Approval(timeout=timedelta(seconds=float(os.environ["APPROVAL_SECONDS"])))
tools = [pay, pay_with_key, pay_once, refund]
payments = Agent("payments", model=ScriptedModel(script), tools=tools, approval=approval)
back_office = Agent("back_office", model=ScriptedModel(script), tools=[*tools, payments.as_tool()], approval=approval)
front = Agent(
    "front", model=ScriptedModel(script), tools=[*tools, back_office.as_tool(), payments.as_tool()], approval=approval
)
desk = Agent(
    "desk", model=ScriptedModel(chat_script), tools=[pay, payments.as_tool()], approval=approval, limits=Limits(idle=3)
)
