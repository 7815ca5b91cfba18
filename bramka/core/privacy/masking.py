"""Hiding sensitive values in the text that Bramka writes."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bramka.core.base.data import JsonObject, clip, repair_text
from bramka.core.privacy import personal
from bramka.core.privacy.hidden import Hidden, Sought
from bramka.core.privacy.marks import Sensitive, has_mark, marked_leaves, rewrite, unused_key
from bramka.core.privacy.matching import LONG_NUMBER, Matcher, digits

MASK = "[masked]"
WITHHELD_UNCHECKED = "[Withheld here, because a guardrail may hide it.]"

_LONGEST_PERSONAL = 2_000  # Characters of an e-mail address, with every one of them escaped.
_AMOUNT = re.compile(r"[-+]?\d+([.,]\d+)?")


def sensitive_values(schema: JsonObject, value: Any) -> frozenset[str]:
    """The text of everything in `value` that `schema` marks as sensitive."""
    if not has_mark(schema, Sensitive):
        return frozenset()
    leaves = marked_leaves(schema, value, Sensitive)
    return frozenset(filter(None, (repair_text(str(leaf)).strip() for leaf in leaves)))


@dataclass(frozen=True)
class Masker:
    """Knows the sensitive values of one run, and what its guardrails hide.

    It masks only the values, since an approver must see what the model wrote. `for_results` and `for_logs` mask both.
    """

    secrets: frozenset[str] = frozenset()
    hidden: Hidden = Hidden()  # noqa: RUF009  It is frozen.

    @property
    def for_results(self) -> "Masker":
        """For what a tool returned. Look at `hidden.whole_results` first."""
        return self._finding(self.hidden.in_results)

    @property
    def for_logs(self) -> "Masker":
        """For text that could quote any source, such as an error's."""
        return self._finding(self.hidden.anywhere)

    def _finding(self, sought: Sought) -> "Masker":
        return _FindingMasker(self.secrets, self.hidden, known=self, sought=sought) if sought.kinds else self

    @property
    def _is_idle(self) -> bool:
        """Whether there is nothing to look for."""
        return not self.secrets

    @property
    def _margin(self) -> int:
        """How far from its end a text that was cut can show a part of a value, once it is masked."""
        return len(MASK) * self._matcher.reach

    @property
    def _matcher(self) -> Matcher:
        # In Python 3.11 a `cached_property` has one lock for all instances, so a large run would hold up the others.
        if not self.is_prepared:
            vars(self)["matcher"] = Matcher(map(repair_text, self.secrets))
        matcher: Matcher = vars(self)["matcher"]
        return matcher

    @property
    def is_prepared(self) -> bool:
        return "matcher" in vars(self)

    @cached_property
    def size(self) -> int:
        """Characters in all of its values. Its memory grows with this, so it is what bounds a cache of them."""
        return sum(map(len, self.secrets))

    def prepare(self) -> None:
        """Index its values, which its first use would do otherwise."""
        if self.secrets:
            _ = self._matcher

    def knowing(self, secrets: Iterable[str]) -> "Masker":
        new = frozenset(secrets) - self.secrets
        return replace(self, secrets=self.secrets | new) if new else self

    def spans(self, text: str) -> Iterable[tuple[int, int]]:
        """Where its values stand in `text`, in order and without overlaps."""
        return self._matcher.spans(text) if self.secrets and text else ()

    def text(self, text: str) -> str:
        text = repair_text(text)
        if self._is_idle:
            return text
        parts, done = [], 0
        for start, end in self.spans(text):
            parts += [text[done:start], MASK]
            done = end
        return "".join([*parts, text[done:]])

    def so_far(self, text: str) -> str:
        """Of a text that is still being written, the masked start that nothing to come can change."""
        text = repair_text(text)
        settled = self._matcher.unfinished(text) if self.secrets else len(text)
        parts, done = [], 0
        for start, end in self.spans(text):
            if end > settled:
                settled = min(start, settled)
                break
            parts += [text[done:start], MASK]
            done = end
        return "".join([*parts, text[done:settled]])

    def preview(self, text: str, length: int) -> str:
        """Masks first and cuts second, so that the cut leaves no half of a value showing."""
        if self._is_idle:
            return clip(repair_text(text[: 2 * length + 2]), length)
        window = needed = length + 1 + self._margin
        while len(head := self.text(text[:window])) < needed and window < len(text):
            window *= 2
        return clip(head, length)

    def json(self, value: Any) -> Any:
        return self._each_leaf(value, self._leaf)

    def arguments(self, schema: JsonObject, arguments: JsonObject) -> JsonObject:
        """As an approver sees them. Any value can be passed off as sensitive, so an amount is not masked in part."""
        if self._is_idle:
            plain: JsonObject = self._each_leaf(_without_marked(schema, arguments), _repaired)
            return plain

        def leaf(value: Any) -> Any:
            if not _AMOUNT.fullmatch(text := str(value)):
                return self._leaf(value)
            return MASK if digits(text) >= LONG_NUMBER and self.text(text) == MASK else value

        masked: JsonObject = self._each_leaf(_without_marked(schema, arguments), leaf)
        return masked

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if value == MASK else self.text(value)
        return MASK if isinstance(value, int | float) and self.text(str(value)) == MASK else value

    def _each_leaf(self, value: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(value, dict):
            masked: JsonObject = {}
            for key, item in value.items():
                masked[unused_key(masked, self.text(key))] = self._each_leaf(item, change)
            return masked
        return [self._each_leaf(item, change) for item in value] if isinstance(value, list | tuple) else change(value)


@dataclass(frozen=True, kw_only=True)
class _FindingMasker(Masker):
    """Masks personal data too. Both are sought in the text as it came: either, once masked, could break the other."""

    known: Masker
    sought: Sought

    def knowing(self, secrets: Iterable[str]) -> Masker:
        return self.known.knowing(secrets)._finding(self.sought)

    @property
    def _is_idle(self) -> bool:
        return False

    @property
    def _margin(self) -> int:
        return self.known._margin + _LONGEST_PERSONAL

    def spans(self, text: str) -> Iterable[tuple[int, int]]:
        try:
            found = [(one.start, one.end) for one in personal.find(text, self.sought.kinds, self.sought.regions)]
        except ImportError:  # A command can run where the workers' extras are not installed.
            return [(0, len(text))] if text else []
        joined: list[tuple[int, int]] = []
        for start, end in sorted([*found, *self.known.spans(text)]):
            if joined and start < joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined


def obscured(schema: JsonObject, arguments: JsonObject, shown: JsonObject) -> list[str]:
    """The arguments in which masking hides more than their tool has marked. A model could hide a recipient that way."""
    unmarked = _without_marked(schema, arguments)
    return [name for name, value in shown.items() if name not in unmarked or unmarked[name] != value]


def _repaired(value: Any) -> Any:
    return repair_text(value) if isinstance(value, str) else value


def _without_marked(schema: JsonObject, arguments: JsonObject) -> JsonObject:
    unmarked: JsonObject = rewrite(schema, arguments, Sensitive.keyword, lambda _: MASK)
    return unmarked
