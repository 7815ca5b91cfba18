"""The command line. Each module holds a few commands, and imports what they need only when one runs."""

import sys

import typer

from bramka.core.data import visible
from bramka.core.errors import BramkaError
from bramka.workers.cli import access, deciding, inbox, memory, records, review, running, serving

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (serving, running, deciding, access, inbox, records, memory, review):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app(prog_name="bramka")
    except BramkaError as error:
        sys.exit(f"bramka: {visible(str(error), keep='')}")
