"""Writes docs/reference from the code's docstrings, signatures and schemas. Run it with `make reference`."""

from pathlib import Path

from scripts.reference import commands, formats, python

FOLDER = Path(__file__).parents[2] / "docs/reference"
NOTICE = "<!-- Generated from the code by `make reference`. Edit the docstrings, and not this file. -->"


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    blocks = {
        **python.pages(),
        "errors": python.errors(),
        "commands": commands.page(),
        "settings": formats.settings(),
        "wire": formats.wire_format(),
        "audit": formats.audit_records(),
        "inbox-api": formats.inbox_api(),
    }
    return {f"{name}.md": "\n\n".join([NOTICE, *filter(None, page)]) + "\n" for name, page in blocks.items()}
