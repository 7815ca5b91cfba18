"""Searching approvals and runs: what can be asked for, and the text that it is looked for in."""

import unicodedata
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from bramka.core.base.data import JsonObject, Strict, readable
from bramka.core.base.errors import InvalidInput
from bramka.core.base.risk import Risk
from bramka.core.base.runs import Status
from bramka.core.base.times import parse_moment
from bramka.core.base.wire import PendingApproval
from bramka.core.privacy.masking import MASK

MAX_SEARCHED = 8_000
"""Characters of one approval or run. Its shortest values come first, so only the end of a long text is left out."""
MAX_TERMS = 10

NEEDS_PERSON = ("waiting", "unknown")
"""Found as statuses too: the runs with an open approval, and those with an unknown outcome."""


def _moment(given: object) -> object:
    try:
        return parse_moment(given, datetime.now(UTC)) if isinstance(given, str) else given
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _few_terms(query: str) -> str:
    if len(terms(query)) > MAX_TERMS:
        raise ValueError(f"give at most {MAX_TERMS} words")
    return query


def _pair(text: str) -> str:
    name, _, value = text.partition("=")
    if not (name.strip() and value.strip()):
        raise ValueError("give a field of the context and its value, as in customer=42")
    return text


def _status(text: str) -> str:
    if text not in (*NEEDS_PERSON, *Status):
        raise ValueError(f"choose from {', '.join([*NEEDS_PERSON, *Status])}")
    return text


_Name = Annotated[str, StringConstraints(max_length=256)]
_Moment = Annotated[datetime, BeforeValidator(_moment)]
_Pair = Annotated[str, StringConstraints(max_length=600), AfterValidator(_pair)]


class Search(Strict):
    """Everything that is stated must match."""

    q: Annotated[str, StringConstraints(max_length=500), AfterValidator(_few_terms)] = ""
    """Up to 10 words, all of which must occur, ignoring case and accents. It looks in the first 8,000 characters of
    ids, triggers, an approval's summary and arguments, and a run's context. Masked values are not searched.
    """
    agent: _Name | None = None
    """Only this agent's."""
    tool: _Name | None = None
    """Only those with this tool."""
    tenant: _Name | None = None
    """Only this tenant's."""
    after: Annotated[str, StringConstraints(max_length=300)] = ""
    """The `next` of the page before."""


class WaitingSearch(Search):
    risk: Risk | None = None
    """Only calls of this class."""
    mine: bool = Field(default=False, description="Only those that still lack your approval, and may have it.")
    within: Annotated[int, Field(ge=1, le=10**6)] | None = Field(default=None, description="Minutes to the deadline.")
    order: Literal["deadline", "newest"] = "deadline"
    """Which come first."""


class HistorySearch(Search):
    risk: Risk | None = None
    """Only calls of this class."""
    mine: bool = Field(default=False, description="Only those that you decided on.")
    state: Literal["approved", "denied", "amended", "answered", "expired", "withdrawn", "cancelled"] | None = None
    """Only those that closed in this way."""
    since: _Moment | None = None
    """Only those closed from this date in UTC, time or age, such as `7d`."""
    until: _Moment | None = None
    """Only those closed before this date, time or age."""


class RunSearch(Search):
    under: list[_Pair] = Field(default=[], max_length=MAX_TERMS, description="KEY=VALUE in the context, exactly.")
    status: Annotated[str, AfterValidator(_status)] | None = None
    """A run's status, or `waiting` for an open approval, or `unknown` for an unknown outcome."""
    since: _Moment | None = None
    """Only those started from this date in UTC, time or age, such as `7d`."""
    until: _Moment | None = None
    """Only those started before this date, time or age."""


def terms(query: str) -> list[str]:
    """Each of these must be somewhere in the text."""
    return list(dict.fromkeys(_folded(query).split()))


def approval_words(shown: PendingApproval) -> str:
    """Only what its card shows, so no masked value."""
    about = [shown.summary, shown.tool, shown.triggered_by, shown.workflow_id, shown.approval_id]
    return _words([*about, *(text for _, text in _leaves("", shown.arguments))])


def run_words(names: list[str], context: JsonObject) -> str:
    """`names` are its ids and its trigger. They and the context must be masked."""
    return _words([*names, *(f"{path[1:]}={text}" for path, text in _leaves("", context))])


def _words(texts: list[str]) -> str:
    whole = "\n".join(sorted((text.replace(MASK, "\n") for text in texts), key=len))
    return _folded(whole[:MAX_SEARCHED])


def _leaves(path: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(f"{path}.{name}", part)
    elif value is not None:
        yield path, value if isinstance(value, str) else readable(value)


def _folded(text: str) -> str:
    """Without letter case, accents or invisible characters."""
    if text.isascii():
        return text.lower().replace("\0", " ")
    spread = unicodedata.normalize("NFKD", text).casefold().replace("ł", "l").replace("\0", " ")
    return "".join(c for c in spread if unicodedata.category(c) not in ("Mn", "Cf"))
