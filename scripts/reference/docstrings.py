"""Reading docstrings with griffe, and writing them as Markdown."""

import enum
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import griffe


@cache
def _package() -> Any:
    return griffe.load("bramka", search_paths=[Path(__file__).parents[2]], allow_inspection=False)


def source(path: str) -> Any:
    """What has this dotted path, as it is written in its file."""
    found = _package()[path.removeprefix("bramka.")] if "." in path else _package()
    return found.final_target if found.is_alias else found


def source_of(thing: Any) -> Any:
    return source(f"{thing.__module__}.{thing.__qualname__}")


def sections(text: str | None) -> list[Any]:
    return griffe.Docstring(inspect.cleandoc(text or "")).parse("google", warnings=False, returns_named_value=False)


def prose(text: str | None) -> str:
    """A docstring without its sections."""
    return "\n\n".join(section.value for section in sections(text) if section.kind.value == "text")


def described(thing: Any) -> dict[str, str]:
    """What a class or a function says of each attribute or argument, in its docstring or under the attribute."""
    found: dict[str, str] = {}
    for owner in reversed(getattr(thing, "__mro__", [thing])):
        if not owner.__module__.startswith("bramka.") or "[" in owner.__qualname__:
            continue
        if inspect.isclass(owner):
            attributes = [member for member in source_of(owner).members.values() if member.is_attribute]
            found |= {member.name: member.docstring.value for member in attributes if member.docstring}
        for section in sections(owner.__doc__):
            if section.kind.value in ("attributes", "parameters"):
                found |= {entry.name: entry.description for entry in section.value}
    return found


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns that no row fills are left out, and so is a table with no rows."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    kept = [n for n in range(len(head)) if any(row[n] for row in cells)]
    lines = [head, ["---"] * len(head), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line[n] for n in kept)} |" for line in lines)


def values(kind: type[enum.Enum]) -> str:
    meanings = described(kind)
    return table(["Value", "Meaning"], [[f"`{member.value}`", meanings.get(member.name, "")] for member in kind])


def after_the_table(text: str | None) -> Iterator[str]:
    """What a docstring says is returned and raised, and its example."""
    for section in sections(text):
        if section.kind.value == "returns":
            yield "**Returns:** " + " ".join(entry.description for entry in section.value)
        elif section.kind.value == "raises":
            yield table(["Raises", "When"], [[f"`{entry.annotation}`", entry.description] for entry in section.value])
        elif section.kind.value == "admonition":
            example = re.sub(r"^(>>>|\.\.\.) ?", "", section.value.description, flags=re.MULTILINE)
            yield f"{section.title}:\n\n" + (example if example.startswith("```") else f"```python\n{example}\n```")
