"""A support agent that may refund an order, if a person agrees. Serve it with `bramka dev examples/shop/app.py`."""

from datetime import timedelta

import shop
from shop_model import choose_model

from bramka import About, Agent, Approval, Call, Limits, Risk, ToolError, tool

# Answers for `bramka check`. They change nothing at run time.
OWN_BOOKS = About(credentials=[], reads_outside_text=False, sends_data_out=False)


@tool(Risk.READ, about=OWN_BOOKS.overridden(About(customer_data=["order", "card number"])))
def find_order(order_id: str) -> shop.Order:
    """Look up an order.

    Args:
        order_id: The id on the receipt, such as A-1001.
    """
    if order_id not in shop.ORDERS:
        raise ToolError(f"There is no order {order_id}.")
    return shop.ORDERS[order_id]


def within_total(call: Call) -> str | None:
    """Nobody is asked about a refund that could not be right."""
    order = shop.ORDERS.get(call.arguments["order_id"])
    if order is None:
        return "there is no such order."
    if not 0 < call.arguments["cents"] <= order.cents:
        return f"a refund of this order is 1 to {order.cents} cents."
    return None


@tool(
    Risk.CRITICAL,
    check=within_total,
    summary=lambda call: f"Refund EUR {call.arguments['cents'] / 100:.2f} on order {call.arguments['order_id']}",
    once=lambda call: call.arguments["order_id"],  # One refund for each order, across all runs.
    about=OWN_BOOKS.overridden(About(changes="a payment", owner="the customer", customer_data=["order"])),
)
def refund(order_id: str, cents: int) -> str:
    """Pay money back to the card that an order was paid with.

    Args:
        order_id: The order to refund.
        cents: The amount, at most the order's total.
    """
    return f"Refund {shop.pay_back(order_id, cents)} is on its way."


support = Agent(
    "support",
    model=choose_model(),
    instructions=(
        "You are a shop's support agent. Look up the order first. If goods arrived damaged, say why in one sentence "
        "and call refund for the full amount: a person reviews that call. If it is denied, do not try again."
    ),
    tools=[find_order, refund],
    approval=Approval(timeout=timedelta(minutes=20)),
    limits=Limits(steps=8, approvals=2),
)
