"""A made-up shop: the outside system that the agent's tools reach."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from bramka import Sensitive


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    cents: int
    card: Annotated[str, Sensitive]


ORDERS = {
    order.id: order
    for order in [
        Order("A-1001", "Glass teapot", 4900, "4242 4242 4242 4242"),
        Order("A-1002", "Desk lamp", 12500, "5555 5555 5555 4444"),
        Order("A-1003", "Six mugs", 3600, "4111 1111 1111 1111"),
    ]
}


def pay_back(order_id: str, cents: int) -> str:
    """Pays whenever it is asked to, with no check for repeats. So the file shows how often that was."""
    _file().parent.mkdir(parents=True, exist_ok=True)
    with _file().open("a") as paid:
        print(json.dumps({"order_id": order_id, "cents": cents}), file=paid)
    return f"R-{len(refunds())}"


def refunds() -> list[str]:
    return _file().read_text().splitlines() if _file().exists() else []


def _file() -> Path:
    return Path(os.environ.get("SHOP_REFUNDS") or ".bramka/shop-refunds.jsonl")
