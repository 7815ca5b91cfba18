"""A page for each public module, and one for the errors."""

import enum
import importlib
import inspect
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from bramka import BramkaError
from bramka.core.privacy.marks import Mark
from scripts.reference.docstrings import after_the_table, described, prose, sections, source, table
from tests.packaging.surface import NOT_CONSTRUCTED, public_methods, public_names


def pages() -> dict[str, Iterator[str]]:
    modules = groupby(public_names(), key=lambda entry: entry[0].rpartition(".")[0])
    return {module.rpartition(".")[2]: _module(module, list(entries)) for module, entries in modules}


def errors() -> Iterator[str]:
    yield "# Errors"
    yield (
        "Every exception that Bramka raises is a `BramkaError`. A denial, an expiry or a limit raises nothing. It\n"
        "is an [outcome](wire.md#outcome) or a [status](wire.md#status)."
    )
    paths = {thing: path for path, _, thing in reversed(list(public_names())) if _is_error(thing)}

    def family(error: type) -> Iterator[type]:
        yield error
        for child in sorted(paths.keys() & set(error.__subclasses__()), key=lambda child: child.__name__):
            yield from family(child)

    for error in family(BramkaError):
        yield f"## {error.__name__}"
        yield f"`{paths[error]}`, a kind of `{error.__mro__[1].__name__}`."
        yield from _body(error)


def _is_error(thing: object) -> bool:
    return inspect.isclass(thing) and issubclass(thing, Exception)


def _module(module: str, entries: list[tuple[str, str, Any]]) -> Iterator[str]:
    yield f"# {module}"
    yield prose(importlib.import_module(module).__doc__)
    entries = sorted(entries, key=lambda entry: entry[1].lower())
    links = [
        f"[{name}]({'errors.md' * _is_error(thing)}#{name.lower()}{'-function' * inspect.isfunction(thing)})"
        for _, name, thing in entries
    ]
    yield " · ".join(links)
    for path, name, thing in entries:
        if not _is_error(thing):
            yield f"## {name}{' (function)' * inspect.isfunction(thing)}"
            yield from _entry(source(path), name, thing)


def _entry(written: Any, name: str, thing: Any) -> Iterator[str]:
    if isinstance(thing, enum.EnumType):
        meanings = described(thing)
        yield prose(thing.__doc__)
        rows = [[f"`{key}`", f"`{one.value}`", meanings.get(key, "")] for key, one in thing.__members__.items()]
        yield table(["Member", "Value", "Meaning"], rows)
    elif isinstance(thing, Mark):
        yield from [prose(thing.__doc__), *after_the_table(thing.__doc__)]
    elif written.is_attribute:
        yield from [f"```python\n{name} = {written.value}\n```", written.docstring.value]
    elif written.is_function:
        yield from _callable(name, written, thing)
    elif name in NOT_CONSTRUCTED:
        yield from _body(thing)
    else:
        yield from _callable(name, written, thing)
    for method, function in public_methods(name, thing):
        yield f"### {name}.{method}"
        yield from _callable(method, written.all_members[method], function)


def _callable(name: str, written: Any, thing: Any) -> Iterator[str]:
    """Its signature has the types and defaults as they are written, with a line for each parameter."""
    parameters = _parameters(written, thing)
    listed = "".join(f"\n    {parameter}," for parameter in parameters) + "\n" * bool(parameters)
    kind = "class" if inspect.isclass(thing) else "async def" if inspect.iscoroutinefunction(thing) else "def"
    returns = "" if inspect.isclass(thing) else f" -> {written.returns}"
    yield f"```python\n{kind} {name}({listed}){returns}\n```"
    yield from _body(thing)


def _parameters(written: Any, thing: Any) -> list[str]:
    fields = getattr(thing, "model_fields", {})
    as_written = written.all_members if fields else {parameter.name: parameter for parameter in written.parameters}
    lines: list[str] = []
    for name, parameter in inspect.signature(thing).parameters.items():
        if name in ("self", "extra_data") or name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(line.startswith("*") for line in lines):
            lines.append("*")
        one = as_written[name] if name in as_written else written.all_members[name]
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f" = {_default(one, parameter.default)}"
        lines.append(f"{stars}{name}: {one.annotation}{default}")
    return lines


def _default(written: Any, value: object) -> str:
    """A constant's name would tell the reader nothing, and nor would the call to `Field` around a default."""
    text = str(written.value if hasattr(written, "value") else written.default)
    if factory := re.search(r"default_factory=(\w+)", text):
        return {"list": "[]", "dict": "{}"}.get(factory[1], f"{factory[1]}()")
    if re.match(r"[fF]ield\(|[A-Z_]+$|\w+\.\w+$", text) and not isinstance(value, enum.Enum):
        return str(sorted(value)) if isinstance(value, frozenset) else repr(value).removeprefix("datetime.")
    return "..." if text.startswith("lambda") else text


def _body(thing: Any) -> Iterator[str]:
    text = inspect.getdoc(thing)
    yield prose(text)
    for section in sections(text):
        if head := {"parameters": "Argument", "attributes": "Attribute"}.get(section.kind.value):
            yield table([head, "Meaning"], [[f"`{entry.name}`", entry.description] for entry in section.value])
    yield from after_the_table(text)
