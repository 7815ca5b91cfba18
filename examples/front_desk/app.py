"""A front desk that delegates to a billing agent. The models are scripted and the tools only print, so it needs no key.

bramka dev examples/front_desk/app.py
bramka run desk "Order A-1001 came broken." --context '{"customer": "customer-7"}'
"""

import re
from typing import Any

from pydantic import BaseModel

from bramka import Agent, Call, Limits, Risk, ToolContext, tool
from bramka.models import Observations, Request, UserMessage
from bramka.testing import ScriptedModel, call


class Customer(BaseModel):
    customer: str


class Settlement(BaseModel):
    """What billing tells the desk."""

    refunded: bool
    note: str


def own_order(call: Call) -> str | None:
    """The context is the first run's, so billing cannot be talked into serving another customer."""
    return None if call.context["customer"] == "customer-7" else "that order is another customer's."


@tool(Risk.READ, check=own_order)
def find_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    return {"id": order_id, "item": "kettle", "cents": 4900}


@tool(Risk.CRITICAL, check=own_order, once=lambda call: call.arguments["order_id"])
def refund(ctx: ToolContext, order_id: str, cents: int) -> str:
    """Refund an order, in whole or in part."""
    print(f"Refunded {cents} cents to {ctx.context['customer']} for {order_id}.", flush=True)
    return "Refunded."


def order_in(request: Request) -> str:
    task = next(message.text for message in request.messages if isinstance(message, UserMessage))
    return found[0] if (found := re.search(r"A-\d+", task)) else "A-1001"


def last_result(request: Request) -> tuple[bool, str]:
    result = next(m for m in reversed(request.messages) if isinstance(m, Observations)).results[0]
    return not result.is_error, result.text


def settle(request: Request) -> str:
    refunded, note = last_result(request)
    return Settlement(refunded=refunded, note=note).model_dump_json()


def tell_the_customer(request: Request) -> str:
    answered, text = last_result(request)
    refunded = answered and Settlement.model_validate_json(text).refunded
    return "Your refund is on its way." if refunded else "I am sorry, I could not arrange a refund."


# For a real model: model="claude-sonnet-5-6".
billing = Agent(
    "billing",
    model=ScriptedModel(
        lambda request: call("find_order", order_id=order_in(request)),
        lambda request: ["It arrived broken.", call("refund", order_id=order_in(request), cents=4900)],
        settle,
    ),
    instructions="Refund an order only if it was faulty.",
    tools=[find_order, refund],
    context=Customer,
    output=Settlement,
)

desk = Agent(
    "desk",
    model=ScriptedModel(
        lambda request: call("billing", task=f"Order {order_in(request)} arrived broken. Refund it."),
        tell_the_customer,
    ),
    instructions="Talk to the customer. Leave anything about money to billing.",
    tools=[billing.as_tool(description="Looks into orders, and refunds those that were faulty.")],
    context=Customer,
    limits=Limits(steps=10),  # Billing's steps count too.
)
