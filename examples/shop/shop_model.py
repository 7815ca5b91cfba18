"""The shop's model: Claude if there is a key, else a local model if one is named, else a script."""

import json
import os
import re

from bramka.models import Claude, Model, Observations, OpenAICompatible, ProposedCall, Request, UserMessage
from bramka.testing import ScriptedModel, call


def choose_model() -> Model:
    if os.environ.get("ANTHROPIC_API_KEY", "").strip():
        return Claude("claude-sonnet-5-6")
    if name := os.environ.get("SHOP_MODEL", "").strip():
        url = os.environ.get("SHOP_MODEL_URL") or "http://localhost:11434/v1"
        return OpenAICompatible(name, base_url=url, api_key=os.environ.get("SHOP_MODEL_KEY"))
    return ScriptedModel(script)


def script(request: Request) -> str | list[str | ProposedCall]:
    """Not a real model: it proposes a full refund of whichever order the message names."""
    match request.messages[-1]:
        case UserMessage(text=text) if named := re.search(r"A-\d+", text.upper()):
            return ["I will look up the order.", call("find_order", order_id=named[0])]
        case Observations(results=[result]) if result.is_error:
            return f"I made no refund. {result.text}"
        case Observations(results=[result]) if result.tool == "find_order":
            order = json.loads(result.text)
            why = f"The customer reports damage ({order['item']}), so I propose a full refund to card {order['card']}."
            return [why, call("refund", order_id=order["id"], cents=order["cents"])]
        case Observations(results=[result]):
            return f"I am sorry about the damage. {result.text}"
    return "I am a scripted model. Name an order, such as A-1001, and I will propose a refund."
