"""Hiding sensitive values in the text that Bramka writes."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bramka.core.data import JsonObject, clip, repair_text
from bramka.core.schemas import Sensitive, marked, rewrite

MASK = "[masked]"

_SHORT = 4  # A shorter value is masked only as a whole word, or a CVV would blank out parts of every number.
_LONG_NUMBER = 8  # A shorter number in an unmarked argument stays, or a model could hide an amount from the approver.
_LONGEST_PATTERN = 200
_SEPARATORS = re.compile(r"[ .-]")


def sensitive_values(schema: JsonObject, value: Any) -> frozenset[str]:
    """The text of everything in `value` that `schema` marks as sensitive."""
    return frozenset(text for part in marked(schema, value, Sensitive) for text in _leaves(part) if text.strip())


@dataclass(frozen=True)
class Masker:
    """Knows the sensitive values of one run."""

    secrets: frozenset[str] = frozenset()

    def knowing(self, secrets: Iterable[str]) -> "Masker":
        return Masker(self.secrets.union(secrets))

    def text(self, text: str) -> str:
        text = repair_text(text)
        parts, done = [], 0
        for start, end in sorted(span for secret in self.secrets for span in _spans(secret, text)):
            if start >= done:
                parts += [text[done:start], MASK]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def preview(self, text: str, length: int) -> str:
        """Masks first and cuts second, so that the cut leaves no half of a value showing."""
        margin = 12 * max(map(len, self.secrets), default=0)
        head = self.text(text[: length + margin])
        if len(text) > length + margin and len(head) < length + margin:
            head = self.text(text)
        return clip(head, length)

    def json(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if value == MASK else self.text(value)
        if isinstance(value, dict):
            masked: JsonObject = {}
            for key, item in value.items():
                name = self.text(key)
                masked[f"{name} {len(masked)}" if name in masked else name] = self.json(item)
            return masked
        if isinstance(value, list | tuple):
            return [self.json(item) for item in value]
        return MASK if len(str(value)) >= _LONG_NUMBER and self.text(str(value)) == MASK else value

    def arguments(self, schema: JsonObject, arguments: JsonObject) -> JsonObject:
        masked: JsonObject = self.json(rewrite(schema, arguments, Sensitive.keyword, lambda _: MASK))
        return masked


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not isinstance(value, bool):
        yield repair_text(str(value)).strip()


def _spellings(secret: str) -> set[str]:
    return {secret, json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}


def _spans(secret: str, text: str) -> Iterator[tuple[int, int]]:
    if len(secret) <= _LONGEST_PATTERN:
        yield from (match.span() for match in _pattern(secret).finditer(text))
        return
    for spelling in _spellings(secret):
        start = text.find(spelling)
        while start >= 0:
            yield start, start + len(spelling)
            start = text.find(spelling, start + len(spelling))


@lru_cache(maxsize=20_000)
def _pattern(secret: str) -> re.Pattern[str]:
    """Matches the value in any letter case, escaped as in JSON or Python and, for a long number, however grouped."""
    spellings = [re.escape(spelling) for spelling in sorted(_spellings(secret), key=len, reverse=True)]
    compact = _SEPARATORS.sub("", secret)
    if sum(map(str.isdigit, compact)) >= _LONG_NUMBER:
        spellings.append(f"{_SEPARATORS.pattern}?".join(map(re.escape, compact)))
    pattern = "|".join(spellings)
    return re.compile(rf"(?<!\w)(?:{pattern})(?!\w)" if len(secret) < _SHORT else pattern, re.IGNORECASE)
