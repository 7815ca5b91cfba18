"""What a run's guardrails keep from its model, read from the checks that the run froze."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from bramka.core.privacy import personal

_FINDER = re.compile(r"(PersonalData|PrivacyRouter) for (?:([A-Z]{2}) )?(\w+) on (\w+)")


@dataclass(frozen=True)
class Sought:
    """Personal data to look for, as `PersonalData` takes it."""

    kinds: tuple[personal.Kind, ...] = ()
    regions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hidden:
    """What must stay out of previews, records and logs, which are written before any guardrail has seen the text.

    Attributes:
        in_results: The personal data that the model does not get from a tool.
        anywhere: The personal data that is masked in any source.
        whole_results: Whether a guardrail on results can hide any text at all, and only running it would tell which.
    """

    in_results: Sought = Sought()
    anywhere: Sought = Sought()
    whole_results: bool = False


def hidden_by(required_checks: Iterable[str]) -> Hidden:
    """A check on results that is not known here counts as one that can hide anything."""
    return _hidden_by(tuple(required_checks))


@lru_cache(maxsize=256)
def _hidden_by(required_checks: tuple[str, ...]) -> Hidden:
    checks = {check: _FINDER.fullmatch(check) for check in required_checks}
    masking = [found for found in checks.values() if found and found[1] == "PersonalData"]
    return Hidden(
        in_results=_sought([found for found in masking if found[4] == "result"]),
        anywhere=_sought(masking),
        whole_results=any(check.endswith(" on result") and not found for check, found in checks.items()),
    )


def sought_in_results(required_checks: Iterable[str], label: str) -> Sought:
    """What the guardrails with this label look for in results."""
    checks = filter(None, map(_FINDER.fullmatch, required_checks))
    return _sought([found for found in checks if (found[1], found[4]) == (label, "result")])


def _sought(checks: list[re.Match[str]]) -> Sought:
    kinds = {check[3] for check in checks if not check[2]}
    regions = sorted({check[2] for check in checks if check[2]})
    return Sought(tuple(kind for kind in personal.KINDS if kind in kinds), tuple(regions))
