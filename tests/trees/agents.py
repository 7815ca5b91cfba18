"""Scripted agents that do what their task says: it is a JSON list of steps, each a list of calls."""

import json

from bramka import Agent, Risk, tool
from bramka.testing import ScriptedModel, call


def task(*steps):
    """Each step is a call or a list of calls."""
    return json.dumps([[[c.name, json.loads(c.arguments)] for c in (s if isinstance(s, list) else [s])] for s in steps])


def to(agent, *steps):
    return call(agent, task=task(*steps))


def obey(request):
    """Its answer is the results of its last step."""
    asked = max(n for n, m in enumerate(request.messages) if m.role == "user" and m.text.startswith("["))
    steps, since = json.loads(request.messages[asked].text), request.messages[asked + 1 :]
    if (taken := sum(message.role == "assistant" for message in since)) < len(steps):
        return [call(name, **arguments) for name, arguments in steps[taken]]
    last = request.messages[-1]
    return " | ".join(result.text for result in last.results) if last.role == "tool" else last.text


def agent(name, *tools, script=obey, **options):
    tools = [one.as_tool() if isinstance(one, Agent) else one for one in tools]
    return Agent(name, model=ScriptedModel(script), tools=tools, **options)


def paying(paid, risk=Risk.CRITICAL, **options):
    @tool(risk, **options)
    async def pay(cents: int) -> str:
        paid.append(cents)
        return f"paid {cents}"

    return pay


def pay(cents):
    return call("pay", cents=cents)
