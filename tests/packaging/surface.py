"""The public surface, a line for each fact. `python -m tests.packaging.surface` writes it to surface.txt."""

import enum
import importlib
import inspect
import pkgutil
import re
from pathlib import Path
from types import SimpleNamespace

import typer

import bramka
from bramka.core.base import wire
from bramka.core.base.runs import Status
from bramka.core.definitions.tools import ToolOptions
from bramka.core.records.audit import Event
from bramka.toolkits.mcp.server import ServerOptions
from bramka.workers import cli
from bramka.workers.inbox import api, app, pages, signin

SNAPSHOT = Path(__file__).with_name("surface.txt")

PRIVATE = {"core", "loops", "store", "workflows", "activities", "workers"}
WITH_METHODS = {"Client", "RunHandle", "Harness", "Model", "Channel", "SigningKey", "MCPServer"}
"""Of any other class, users construct it and read its fields. Its methods are the runtime's."""
WITH_ONE_METHOD = {"Agent": "as_tool", "Sandbox": "read"}
NOT_CONSTRUCTED = {"Client", "RunHandle", "Tool", "MCPServer", "Model", "Channel"}
WIRE = ["RunInput", "RunResult", "CallInput", "CallResult", "PendingApproval", "RunState", "Decision", "ChatMessage"]


def surface():
    return [*exports(), *commands("bramka", typer.main.get_command(cli.app)), *routes(), *wire_json()]


def public_names():
    """The path, name and object of each export of `bramka`, and of each module or package in it that is not private."""
    facades = [
        f"bramka.{module.name}" for module in pkgutil.iter_modules(bramka.__path__) if module.name not in PRIVATE
    ]
    for facade in ["bramka", *sorted(facades)]:
        module = importlib.import_module(facade)
        yield from ((f"{facade}.{name}", name, getattr(module, name)) for name in sorted(module.__all__))


def public_methods(name, thing):
    if method := WITH_ONE_METHOD.get(name):
        return [(method, getattr(thing, method))]
    inherited = dir(thing.__mro__[1]) if name == "MCPServer" else ()
    members = inspect.getmembers(thing, inspect.isroutine) if name in WITH_METHODS else ()
    return [(method, function) for method, function in members if method[0] != "_" and method not in inherited]


def exports():
    for path, name, thing in public_names():
        yield from describe(path, name, thing)
    for options in (ToolOptions, ServerOptions):
        yield from (f"python {options.__name__} {name}=" for name in sorted(options.__annotations__))


def describe(path, name, thing):
    if isinstance(thing, enum.EnumType):
        yield from (f"python {path}.{member.name} = {member.value!r}" for member in thing)
        return
    is_error = isinstance(thing, type) and issubclass(thing, Exception)
    yield f"python {path}{signature(thing) if callable(thing) and name not in NOT_CONSTRUCTED and not is_error else ''}"
    for method, function in public_methods(name, thing):
        yield f"python {'async ' * inspect.iscoroutinefunction(function)}{path}.{method}{signature(function)}"


def signature(thing):
    """Names, kinds and defaults. Hints print differently from one Python to the next."""

    def bare(parameter):
        default = parameter.default
        plain = default is parameter.empty or not re.search(r"^<(?!\w+\.\w+:)|0x", repr(default))
        return parameter.replace(annotation=parameter.empty, default=default if plain else ...)

    return str(inspect.Signature([bare(p) for p in inspect.signature(thing).parameters.values() if p.name != "self"]))


def commands(path, command):
    yield f"cli {path}"
    for parameter in command.params:
        names = " ".join([*parameter.opts, *parameter.secondary_opts])
        yield f"cli {path} {names}{' (required)' * parameter.required}"
    for name, child in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{path} {name}", child)


def routes():
    inbox = SimpleNamespace(settings=SimpleNamespace(provider=None, url=""), store=SimpleNamespace(key=b""))
    described = app.create(inbox).openapi()
    found = {
        (route.path, method)
        for module in (api, signin, pages)
        for route in module.routes.routes
        for method in route.methods
    }
    yield from (f"http {method} {path}" for path, method in sorted({*found, ("/healthz", "GET")}))
    for path, operations in sorted(described["paths"].items()):
        for method, operation in operations.items():
            queries = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
            yield from (f"http {method.upper()} {path} ?{name}" for name in queries)
    for name, schema in sorted(described["components"]["schemas"].items()):
        yield from fields(f"http {name}", schema)


def wire_json():
    schemas = {name: getattr(wire, name).model_json_schema() for name in WIRE}
    for schema in list(schemas.values()):
        schemas |= schema.get("$defs", {})
    for name, schema in sorted(schemas.items()):
        yield from fields(f"wire {name}", schema)
    yield from (f"wire status {status}" for status in Status)
    yield from (f"wire audit event {event}" for event in Event)
    yield from (f"wire search attribute {name}" for name in wire.SEARCH_ATTRIBUTES)


def fields(prefix, schema):
    def kind(node):
        if "anyOf" in node:
            return " | ".join(map(kind, node["anyOf"]))
        return (
            f"[{kind(node['items'])}]" if "items" in node else node.get("$ref", node.get("type", "any")).split("/")[-1]
        )

    yield from (f"{prefix} {value}" for value in schema.get("enum", ()))
    for name, node in schema.get("properties", {}).items():
        yield f"{prefix}.{name}{'?' * (name not in schema.get('required', ()))}: {kind(node)}"


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(surface()) + "\n")
