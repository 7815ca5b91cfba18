"""The command line's page, from the same help that `--help` prints."""

import inspect
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import typer

from bramka.workers import cli
from scripts.reference.docstrings import table

INTRODUCTION = """\
`bramka COMMAND --help` prints the same text. Commands take their store and their Temporal server from the
[settings](settings.md). A command exits with 1 and one line for a fault, and with 2 for a wrong command line. It warns
if no worker is using its store, and fails if none ever has. Text from a user, a model or a tool is printed with its
escape codes and invisible characters spelt out."""


def page() -> Iterator[str]:
    found = dict(_commands("bramka", typer.main.get_command(cli.app)))
    yield from ["# Commands", INTRODUCTION]
    summaries = {path: _help(command).partition("\n\n")[0] for path, command in found.items()}
    yield table(["Command", "Does"], [[f"[{p}](#{p.replace(' ', '-')})", text] for p, text in summaries.items()])
    for path, command in found.items():
        arguments = [_argument(one) for one in command.params if one.param_type_name == "argument"]
        usage = " ".join([path, *arguments, *["[OPTIONS]"] * (len(command.params) > len(arguments))])
        yield from [f"## {path}", f"```text\n{usage}\n```", _help(command)]
        yield table(["Argument or option", "Meaning", "Default"], map(_row, command.params))


def _commands(path: str, group: Any) -> Iterator[tuple[str, Any]]:
    for name in group.list_commands(None):
        command = group.commands[name]
        if not hasattr(command, "commands") or command.invoke_without_command:
            yield f"{path} {name}", command
        if hasattr(command, "commands"):
            yield from _commands(f"{path} {name}", command)


def _help(command: Any) -> str:
    return inspect.cleandoc(command.help)


def _argument(parameter: Any) -> str:
    name = (parameter.metavar or parameter.name.upper()).strip("[].") + "..." * (parameter.nargs == -1)
    return name if parameter.required else f"[{name}]"


def _row(parameter: Any) -> list[str]:
    if parameter.param_type_name == "argument":
        return [f"`{_argument(parameter)}`", parameter.help or "", ""]
    kind = parameter.type_descriptor.annotation
    choices = "/".join(get_args(kind)) if get_origin(kind) is Literal else ""
    value = "" if parameter.is_flag else f" {parameter.metavar or choices or parameter.opts[0][2:].upper()}"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    stated = parameter.default not in (None, "") and not parameter.is_flag
    defaults = [f"`${parameter.envvar}`"] * bool(parameter.envvar) + [f"`{parameter.default}`"] * stated
    return [
        f"`{flags}{value}`",
        parameter.help or "",
        "required" if parameter.required else ", or else ".join(defaults),
    ]
