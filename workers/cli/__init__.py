"""The command line. Each module holds a few commands, and imports what they need only when one runs."""

import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup

from bramka.core.base.data import visible
from bramka.core.base.errors import BramkaError
from bramka.workers.cli import (
    access,
    allowances,
    deciding,
    erasing,
    inbox,
    memory,
    records,
    replaying,
    review,
    running,
    serving,
    shell,
    showing,
    simulating,
    skills,
    store,
)

_TYPED = "bramka.typed"


class _Commands(TyperGroup):
    def get_help_option(self, ctx: Any) -> Any:
        """It would take a panel of its own."""
        if option := super().get_help_option(ctx):
            option.hidden = True
        return option

    def invoke(self, ctx: Any) -> Any:
        _refuse_repeats(self, ctx, ctx.meta[_TYPED])
        return super().invoke(ctx)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = list(args)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: Any) -> list[str]:
        """Panels come in the order of their first commands."""
        panels = {panel: rank for rank, panel in enumerate([shell.RUN, shell.DECIDE, shell.RECORDS, shell.REVIEW])}
        return sorted(
            self.commands, key=lambda name: panels.get(vars(self.commands[name]).get("rich_help_panel", ""), 0)
        )


def _refuse_repeats(command: Any, ctx: Any, args: list[str]) -> None:
    """Of an option that takes one value and is given several, the parser would keep the last and say nothing."""
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, count in Counter(given).items():
        if count > 1 and not (option.multiple or option.is_flag):
            raise typer.BadParameter(f"it takes one value, and was given {count} times.", ctx, option)
    if rest and (child := getattr(command, "commands", {}).get(rest[0])):
        _refuse_repeats(child, typer.Context(child, ctx, rest[0]), rest[1:])


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    rich_markup_mode="markdown",  # So that a paragraph is wrapped to the terminal, and not where its docstring is.
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (
    *(serving, running),
    *(deciding, access, allowances, inbox),
    *(showing, records, erasing, memory),
    *(review, simulating, replaying, skills, store),
):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app(prog_name="bramka")
    except BramkaError as error:
        sys.exit(f"bramka: {visible(str(error), keep='')}")
