"""The command line. Each module holds a few commands, and imports what they need only when one runs."""

import sys

import typer

from bramka.workers.cli import deciding, inbox, memory, records, review, running, serving

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for module in (serving, running, deciding, inbox, records, review, memory):
    app.add_typer(module.commands)


def main() -> None:
    try:
        app()
    except Exception as error:
        from bramka.core.data import visible
        from bramka.core.errors import BramkaError

        if not isinstance(error, BramkaError):
            raise
        sys.exit(f"bramka: {visible(str(error), keep='')}")
