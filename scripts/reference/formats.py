"""The pages for those who use Bramka from outside Python: the settings, the wire, the audit log and the inbox's API."""

import enum
import inspect
import json
import typing
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from bramka.core.base import wire
from bramka.core.base.limits import Limits
from bramka.core.base.messages import Usage
from bramka.core.base.risk import Risk
from bramka.core.base.runs import ENDS_ONLY_TURN, WITHOUT_RESULT, Status
from bramka.core.records.audit import AuditRecord, Event
from bramka.workers.inbox import api
from bramka.workers.settings import Setting
from scripts.reference.docstrings import described, prose, table, values

ENTRY_POINTS = [
    ("Workflow `AgentRun`", wire.RunInput, wire.RunResult),
    ("Workflow `GatedCall`", wire.CallInput, wire.CallResult),
    ("Query `pending`, which gives a list", None, wire.PendingApproval),
    ("Query `state`", None, wire.RunState),
    ("Signal `decide`", wire.Decision, None),
    ("Signal `withdraw`", wire.Withdrawal, None),
    ("Signal `message`", wire.ChatMessage, None),
    ("Signal `close`, which ends a chat once its messages are answered", None, None),
]
PARTS = [wire.Effect, wire.NotRun, wire.EarlierCall, Limits, Usage]
ENUMS = [wire.Outcome, wire.Verdict, wire.Phase, Risk, wire.ReceiptStatus]


def settings() -> Iterator[str]:
    yield from ["# Settings", prose(Setting.__doc__)]
    meanings = described(Setting)
    for setting in Setting:
        yield from [f"## {setting}", meanings[setting.name]]


def wire_format() -> Iterator[str]:
    yield from ["# Wire format", prose(wire.__doc__)]
    yield f"The task queue is `{wire.TASK_QUEUE}` unless the worker names another."
    yield table(["Entry point", "Takes", "Gives"], [[name, _link(a), _link(b)] for name, a, b in ENTRY_POINTS])
    yield "A decision's `token` is described under [`SigningKey.sign`](client.md#signingkeysign)."
    for model in [*(model for _, *pair in ENTRY_POINTS for model in pair if model), *PARTS]:
        yield from [f"## {model.__name__}", prose(model.__doc__), _fields(model, linked=True)]
    yield from ["## Status", prose(Status.__doc__)]
    meanings = described(Status)
    yield table(["Value", "Meaning", "In a chat"], [[f"`{s}`", meanings[s.name], _in_a_chat(s)] for s in Status])
    without_result = ", ".join(f"`{status}`" for status in Status if status in WITHOUT_RESULT)
    yield f"A workflow that ends as one of {without_result} returns no result, so only the store has those."
    for kind in ENUMS:
        yield from [f"## {kind.__name__}", prose(kind.__doc__), values(kind)]


def audit_records() -> Iterator[str]:
    yield from ["# Audit records", prose(AuditRecord.__doc__), _fields(AuditRecord)]
    yield from ["## Events", prose(Event.__doc__).partition("\n\n")[2]]
    meanings = described(Event)
    yield table(["Event", "Meaning"], [[f"`{event}`", meanings.get(event.name, "")] for event in sorted(Event)])


def inbox_api() -> Iterator[str]:
    yield from ["# Inbox API", prose(api.__doc__)]
    for route in typing.cast(list[Any], api.routes.routes):
        yield from [f"## {min(route.methods)} {route.path_format}", prose(route.endpoint.__doc__)]
        plain = []
        for name, parameter in inspect.signature(route.endpoint).parameters.items():
            kind = getattr(parameter.annotation, "__origin__", parameter.annotation)
            if name in ("who", "viewer", "inbox"):
                continue
            if inspect.isclass(kind) and issubclass(kind, BaseModel):
                yield _fields(kind, "Query parameter" if "GET" in route.methods else "Field of the body")
            elif parameter.default is not parameter.empty:
                plain.append(f"`{name}`")
        yield f"It takes {', '.join(plain)} in the query." if plain else ""


def _in_a_chat(status: Status) -> str:
    if status is Status.RUNNING:
        return ""
    return "Ends the turn" if status in (*ENDS_ONLY_TURN, Status.COMPLETED) else "Ends the chat"


def _link(kind: type[BaseModel] | type[enum.Enum] | None) -> str:
    return f"[{kind.__name__}](#{kind.__name__.lower()})" if kind else ""


def _fields(model: type[BaseModel], head: str = "Field", linked: bool = False) -> str:
    schema, meanings = model.model_json_schema(), described(model)

    def kind(node: dict[str, Any]) -> str:
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            return f"[{name}](#{name.lower()})" if linked else kind(schema["$defs"][name])
        if "anyOf" in node:
            return " or ".join(map(kind, node["anyOf"]))
        if "enum" in node:
            return ", ".join(f"`{value}`" for value in node["enum"])
        return f"list of {kind(node['items'])}" if "items" in node else node.get("format", node.get("type", "any"))

    rows = []
    for name, field in model.model_fields.items():
        default = json.dumps(
            to_jsonable_python(None if field.is_required() else field.get_default(call_default_factory=True))
        )
        meaning = field.description or meanings.get(name, "")
        rows.append(
            [
                f"`{name}`",
                kind(schema["properties"][name]),
                "required" if field.is_required() else f"`{default}`",
                meaning,
            ]
        )
    return table([head, "Type", "Default", "Meaning"], rows)
