"""Marks on JSON schemas, and finding the parts of a value that they cover.

Marks live in the schema, so one rule serves Python, HTTP and MCP tools, and arguments that failed validation.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import GetJsonSchemaHandler

from bramka.core.base.caching import by_identity
from bramka.core.base.data import JsonObject

PREFIX = "x-bramka-"

_FIELD_NAME = re.compile(r"[a-z_][A-Za-z_]{0,30}[0-9]?")


class Mark:
    """Goes in `Annotated[...]`, and leaves its keyword in the field's JSON schema."""

    def __init__(self, name: str, doc: str) -> None:
        self.name = name
        self.__doc__ = doc
        self.keyword = PREFIX + name.lower()

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        return {**handler(schema), self.keyword: True}

    def __repr__(self) -> str:
        return self.name


Sensitive = Mark(
    "Sensitive",
    """Marks an argument, or a part of a result, whose value is masked in all text that Bramka writes.

    The value reaches the tool, the model and the store. It is `[masked]` in approvals, history, logs and the audit
    log. A mark that cannot be honoured raises `DefinitionError` when the tool loads.

    A mark holds at any depth, on a dictionary's keys, and under a custom schema or serializer. A returned object's
    marks hold whatever the return hint says. Once a value has been seen, it is masked wherever it is repeated, in any
    letter case and however a long number is grouped. Masking has these limits:

    - Nothing can mask a value before it is marked, and Temporal's history holds a preview of each rationale, argument
      and result. So mark the field where the value enters, or set `Agent(previews=False)`.
    - A value that was encoded, translated or cut up, such as a card's last four digits, is not recognised.
    - A value of under four characters is masked only as a whole word.
    - A marked dictionary's keys are sensitive too. If its values have no type, a key that looks like a field's name,
      such as `street`, is not. Mark the key's type to cover those.
    - A model could pass any value off as sensitive in order to hide it. So a number in an unmarked argument is masked
      only if it has eight digits or more, and the approver is warned wherever an unmarked argument is masked.

    Example:
        >>> from typing import Annotated
        >>> Iban = Annotated[str, Sensitive]
    """,
)


def rewrite(schema: JsonObject, value: Any, keyword: str, change: Callable[[Any], Any]) -> Any:
    """`value`, with each part or key whose schema has `keyword` passed through `change`. It is not changed in place."""
    if not schema or keyword not in _words_in(schema):
        return value

    def visit(declared: list[Any], part: Any) -> Any:
        nodes = alternatives(schema, declared)
        if not nodes:
            return part
        if part is not None and any(node.get(keyword) for node in nodes):
            return change(part)
        if isinstance(part, dict):
            copy: JsonObject = {}
            keys_marked = _keys_marked(schema, nodes, keyword)
            for key, item in part.items():
                name = unused_key(copy, str(change(key))) if keys_marked else key
                copy[name] = visit([s for n in nodes for s in _of_field(n, key)], item)
            return copy
        if isinstance(part, list):
            return [visit([_of_item(n, index) for n in nodes], item) for index, item in enumerate(part)]
        return part

    return visit([schema], value)


def unused_key(taken: JsonObject, key: str) -> str:
    """Masking makes keys equal, and no entry may vanish for that."""
    while key in taken:
        key = f"{key} {len(taken)}"
    return key


def marked_leaves(schema: JsonObject, value: Any, mark: Mark) -> Iterator[Any]:
    """The texts and numbers that the mark covers, with the keys that are data and not the names of fields."""

    def visit(declared: list[Any], part: Any, covered: bool) -> Iterator[Any]:
        nodes = alternatives(schema, declared)
        covered = covered or any(node.get(mark.keyword) for node in nodes)
        if not (nodes or covered):
            return
        if isinstance(part, dict):
            keys_marked = _keys_marked(schema, nodes, mark.keyword)
            for key, item in part.items():
                if keys_marked or (covered and _is_data(key, nodes)):
                    yield key
                yield from visit([s for n in nodes for s in _of_field(n, key)], item, covered)
        elif isinstance(part, list):
            for index, item in enumerate(part):
                yield from visit([_of_item(n, index) for n in nodes], item, covered)
        elif covered and part is not None and not isinstance(part, bool):
            yield part

    return visit([schema], value, False)


def has_mark(schema: JsonObject, mark: Mark) -> bool:
    """`False` if the mark covers no part of any value."""
    return bool(schema) and mark.keyword in _words_in(schema)


def marked(schema: JsonObject, value: Any, mark: Mark) -> list[Any]:
    """The parts of `value` that carry the mark."""
    found: list[Any] = []
    rewrite(schema, value, mark.keyword, found.append)
    return found


def alternatives(root: JsonObject, nodes: list[Any]) -> list[JsonObject]:
    """These schemas, and all that they refer to or offer as branches."""
    return list(_alternatives(root, nodes, set()))


@by_identity
def _words_in(schema: JsonObject) -> frozenset[str]:
    """Its keys, at any depth. Most schemas have no mark, and then no value need be walked."""
    words: set[str] = set()
    nodes: list[Any] = [schema]
    while nodes:
        if isinstance(node := nodes.pop(), dict):
            words.update(node)
            nodes += node.values()
        elif isinstance(node, list | tuple):
            nodes += node
    return frozenset(words)


def _keys_marked(root: JsonObject, nodes: list[JsonObject], keyword: str) -> bool:
    return any(names.get(keyword) for names in alternatives(root, [node.get("propertyNames") for node in nodes]))


def _is_data(key: str, nodes: list[JsonObject]) -> bool:
    if any(key in node.get("properties", ()) for node in nodes):
        return False
    # Where no schema tells, taking "name" for a secret would blank out that word in all that a person reads.
    typed = any(node.get("additionalProperties") not in (None, True, False, {}) for node in nodes)
    return typed or not _FIELD_NAME.fullmatch(key)


def _alternatives(root: JsonObject, nodes: list[Any], seen: set[int]) -> Iterator[JsonObject]:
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
