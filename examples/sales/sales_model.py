"""Claude if there is a key. Otherwise a script: its four calls are fixed, and the sandbox really runs them."""

import os
from pathlib import Path

from bramka.models import Model, Request
from bramka.testing import ScriptedModel, call

CALLS = [
    call("read_skill", name="sales-export"),
    call("run_skill_script", name="sales-export", path="scripts/load.py", arguments=["/inputs/sales.csv"]),
    call("run_code", code=Path(__file__).with_name("analysis.py").read_text(encoding="utf-8")),
    call("hand_out_file", path="chart.svg"),
]


def choose_model() -> str | Model:
    return "claude-sonnet-5-6" if os.environ.get("ANTHROPIC_API_KEY", "").strip() else ScriptedModel(_script)


def _script(request: Request):
    results = [result for message in request.messages if message.role == "tool" for result in message.results]
    if results and results[-1].is_error:
        return f"[Scripted model] I could not finish:\n{results[-1].text}"
    if len(results) < len(CALLS):
        return CALLS[len(results)]
    figures = results[2].text.partition("\n[Files written")[0]
    return f"[Scripted model] {figures}\n{results[3].text}"
