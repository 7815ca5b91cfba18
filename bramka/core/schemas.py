"""Marks on JSON schemas, and finding the parts of a value that they cover.

Marks live in the schema, so one rule serves Python, HTTP and MCP tools, and arguments that failed validation.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import GetJsonSchemaHandler

from bramka.core.data import JsonObject, canonical

_PREFIX = "x-bramka-"
_NAMED_CHILDREN = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LITERALS = ("default", "const", "enum")


class Mark:
    """Goes in `Annotated[...]`, and leaves its keyword in the field's JSON schema."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.keyword = _PREFIX + name.lower()

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        return {**handler(schema), self.keyword: True}

    def __repr__(self) -> str:
        return self.name


Sensitive = Mark("Sensitive")
"""Marks an argument, or a field of a result, whose value is masked in all text that Bramka writes."""


def rewrite(schema: JsonObject, value: Any, keyword: str, change: Callable[[Any], Any]) -> Any:
    """Copy `value`, passing each part whose schema has `keyword` through `change`."""

    def visit(declared: list[Any], part: Any) -> Any:
        nodes = list(_alternatives(schema, declared, set()))
        if not nodes:
            return part
        if part is not None and any(node.get(keyword) for node in nodes):
            return change(part)
        if isinstance(part, dict):
            return {key: visit([s for n in nodes for s in _of_field(n, key)], item) for key, item in part.items()}
        if isinstance(part, list):
            return [visit([_of_item(n, index) for n in nodes], item) for index, item in enumerate(part)]
        return part

    return visit([schema], value)


def marked(schema: JsonObject, value: Any, mark: Mark) -> list[Any]:
    """The parts of `value` that carry the mark."""
    found: list[Any] = []
    rewrite(schema, value, mark.keyword, found.append)
    return found


def sort_sets(schema: JsonObject, value: Any) -> Any:
    """Python orders a set differently in each process, which would change a call's digest."""
    return rewrite(schema, value, "uniqueItems", lambda s: sorted(s, key=canonical) if isinstance(s, list) else s)


def without_marks(schema: JsonObject) -> JsonObject:
    """The schema for a model: providers refuse keywords that they do not know."""
    result: JsonObject = _without(schema, lambda keyword: keyword.startswith(_PREFIX) or keyword == "title")
    return result


def shape(schema: JsonObject) -> str:
    """What a schema accepts and marks, without its prose. Equal shapes are the same definition."""
    return canonical(_without(schema, lambda keyword: keyword in ("title", "description", "examples")))


def _without(node: Any, drop: Callable[[str], bool]) -> Any:
    if isinstance(node, list):
        return [_without(item, drop) for item in node]
    if not isinstance(node, dict):
        return node
    kept = {keyword: item for keyword, item in node.items() if not drop(keyword)}
    for keyword, item in kept.items():
        if keyword in _NAMED_CHILDREN and isinstance(item, dict):
            kept[keyword] = {name: _without(child, drop) for name, child in item.items()}
        elif keyword not in _LITERALS:
            kept[keyword] = _without(item, drop)
    return kept


def _alternatives(root: JsonObject, nodes: list[Any], seen: set[int]) -> Iterator[Mapping[str, Any]]:
    for node in nodes:
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            branches = [branch for keyword in ("anyOf", "oneOf", "allOf") for branch in node.get(keyword, ())]
            yield from _alternatives(root, [*branches, _referenced(root, node.get("$ref"))], seen)


def _referenced(root: JsonObject, reference: object) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    node: Any = root
    for name in reference.split("/")[1:]:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _of_field(node: Mapping[str, Any], name: str) -> list[Any]:
    if name in node.get("properties", ()):
        return [node["properties"][name]]
    return [node.get("additionalProperties"), *node.get("patternProperties", {}).values()]


def _of_item(node: Mapping[str, Any], index: int) -> Any:
    leading = node.get("prefixItems", ())
    return leading[index] if index < len(leading) else node.get("items")
