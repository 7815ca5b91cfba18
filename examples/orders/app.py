"""The agent that the order workflow starts. Its model is scripted, so it needs no key, and its tools only print.

bramka dev examples/orders/app.py
"""

import re
from typing import Any

from bramka import Agent, Call, Risk, ToolContext, ToolError, tool
from bramka.models import Request, UserMessage
from bramka.testing import ScriptedModel, call


def order(order_id: str) -> dict[str, Any]:
    """Stands in for your order system, in which every order here is one customer's kettle."""
    return {"id": order_id, "customer": "customer-7", "item": "kettle", "cents": 4900}


def own_order(call: Call) -> str | None:
    """The customer comes from the caller's `context`, which the model cannot set."""
    mine = order(call.arguments["order_id"])["customer"] == call.context.get("customer")
    return None if mine else "that order is another customer's."


def order_id(call: Call) -> str:
    """As `once=`: a retry of the order workflow starts a new run, and must not pay again."""
    return str(call.arguments["order_id"])


@tool(Risk.READ, check=own_order)
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    return order(order_id)


@tool(Risk.CRITICAL, check=own_order, once=order_id)
def refund(ctx: ToolContext, order_id: str, cents: int) -> str:
    """Refund an order, in whole or in part."""
    if not 0 < cents <= order(order_id)["cents"]:
        raise ToolError("A refund is above zero, and at most the order's price.")
    print(f"Refunded {cents} cents to {ctx.context['customer']} for {order_id}.", flush=True)
    return "Refunded."


@tool(Risk.IRREVERSIBLE, check=own_order, once=order_id)
def send_voucher(ctx: ToolContext, order_id: str, percent: int = 10) -> dict[str, str]:
    """E-mail the customer a voucher."""
    print(f"Sent {ctx.context['customer']} a voucher for {percent}%.", flush=True)
    return {"code": f"SORRY-{order_id}"}


def named(request: Request) -> str:
    task = next(message.text for message in request.messages if isinstance(message, UserMessage))
    return found[1] if (found := re.match(r"Order (\S+):", task)) else "A-1001"


# For a real model: model="claude-sonnet-5-6".
scripted = ScriptedModel(
    lambda request: call("find_order", order_id=named(request)),
    lambda request: [
        "The kettle arrived broken, so I propose a full refund.",
        call("refund", order_id=named(request), cents=4900),
    ],
    "I have dealt with the complaint.",
)

orders = Agent(
    "orders",
    model=scripted,
    instructions="Resolve the customer's complaint. Refund an order only if it was faulty.",
    tools=[find_order, refund, send_voucher],
)
