"""The one grammar of durations and dates that people type."""

import calendar
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from pydantic import TypeAdapter

from bramka.core.base.data import clip
from bramka.core.base.errors import InvalidInput

_MONTH, _YEAR = timedelta(days=30), timedelta(days=365)
_UNITS = {
    name: length
    for length, names in {
        timedelta(milliseconds=1): "ms millisecond milliseconds",
        timedelta(seconds=1): "s sec secs second seconds",
        timedelta(minutes=1): "m min mins minute minutes",
        timedelta(hours=1): "h hr hrs hour hours",
        timedelta(days=1): "d day days",
        timedelta(weeks=1): "w wk wks week weeks",
        _MONTH: "mo mos month months",
        _YEAR: "y yr yrs year years",
    }.items()
    for name in names.split()
}
_MAX_LENGTH = 100
_TERM = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+) ?([a-z]+)(?:,? and |, | )?", re.IGNORECASE)
_ISO_OR_CLOCK = re.compile(r"[-+]?P.+|([0-9]+ ?d(ays?)?,? )?[0-9]+:[0-9]{2}:[0-9]{2}(\.[0-9]+)?", re.IGNORECASE)
_DATE = re.compile(r"([0-9]{4})([-/.])([0-9]{1,2})(?:\2([0-9]{1,2})(?:[T ]([0-9]{1,2})(.*))?)?")
_TIMEDELTA = TypeAdapter(timedelta)


@lru_cache(maxsize=256)  # Each stored run and policy has the same few.
def parse_duration(text: str, *, bare_m: bool = True) -> timedelta:
    """Read a duration: `10m`, `1h 30m`, `1.5 hours`, `90 days`, `6 months`, `10:00:00` or ISO 8601's `PT10M`.

    Args:
        text: What was typed. A month is 30 days and a year 365.
        bare_m: Whether `m` is minutes. Pass `False` where taking months for minutes would destroy something.

    Raises:
        InvalidInput: It is no duration, or could be two, as `10:00` and `1M` could.
    """
    text = _tidy(text)
    with suppress(ValueError, OverflowError):
        if terms := _terms(text, bare_m):
            return sum((unit * count for count, unit in terms), timedelta())
        if _ISO_OR_CLOCK.fullmatch(text):
            return _TIMEDELTA.validate_python(text.upper().replace(" DAY", " day").replace("dayS", "days"))
    raise InvalidInput(f"{text!r} is not a duration, such as 30s, 10min, 12h, 90 days or 6 months")


def parse_moment(text: str, now: datetime, *, bare_m: bool = True) -> datetime:
    """Read a date or time, such as `2026-03`, `2026/03/01` or `2026-03-01 09:00+01:00`, or an age, such as `7d`.

    Args:
        text: What was typed. A month or a day means its start. A time is in UTC unless it says otherwise.
        now: What an age counts back from. Whole months and years count back on the calendar.
        bare_m: As for `parse_duration`.

    Returns:
        The moment, in UTC.

    Raises:
        InvalidInput: It is neither, or could be two, as `01/03/2026` could.
    """
    text = _tidy(text)
    age = re.sub(r" ago$", "", text, flags=re.IGNORECASE)
    if re.match(r"[0-9]{1,2}([-/.])[0-9]{1,2}\1[0-9]{2}", text):
        raise InvalidInput(f"in {text!r} the day or the month could be first. Begin with the year, as in 2026-03-01")
    with suppress(ValueError, OverflowError):
        if terms := _terms(age, bare_m):
            for count, unit in terms:
                now = _earlier(now, count, unit)
            return now.astimezone(UTC)
        if _ISO_OR_CLOCK.fullmatch(age) and ":" not in age:  # Here, 10:00:00 could be a time of day.
            return (now - parse_duration(age)).astimezone(UTC)
        moment = datetime.fromisoformat(_as_iso(text.upper()))
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    raise InvalidInput(f"{text!r} is neither an age, such as 12h, 90 days or 6 months, nor a time, such as 2026-03-01")


def _tidy(text: str) -> str:
    text = clip(" ".join(text.split()), _MAX_LENGTH)
    if re.fullmatch(r"([0-9]+ ?d(ays?)?,? )?[0-9]+:[0-9]{2}", text, re.IGNORECASE):
        raise InvalidInput(f"{text!r} is ambiguous: it could begin with hours or minutes. Write units, as in 1h 30min")
    return text


def _terms(text: str, bare_m: bool) -> list[tuple[float, timedelta]]:
    """Each count with its unit, or nothing unless the whole text is such terms."""
    terms = _TERM.findall(text)
    if _TERM.sub("", text) or not all(unit.lower() in _UNITS for _, unit in terms):
        return []
    if any(unit == "M" or (unit == "m" and not bare_m) for _, unit in terms):
        raise InvalidInput(f"{text!r} could be minutes or months. Write min or months")
    return [(float(count), _UNITS[unit.lower()]) for count, unit in terms]


def _earlier(moment: datetime, count: float, unit: timedelta) -> datetime:
    if unit not in (_MONTH, _YEAR) or not count.is_integer():
        return moment - unit * count
    year, month = divmod(moment.year * 12 + moment.month - 1 - int(count) * (12 if unit == _YEAR else 1), 12)
    first = moment.replace(year=year, month=month + 1, day=1)
    return first.replace(day=min(moment.day, calendar.monthrange(year, month + 1)[1]))


def _as_iso(text: str) -> str:
    if not (date := _DATE.fullmatch(text)):
        return text
    year, _, month, day, hour, rest = date.groups()
    time = f"T{hour:0>2}{re.sub(r' ?(UTC|GMT|Z)$', 'Z', rest)}" if hour else ""
    return f"{year}-{month:0>2}-{day or 1:0>2}{re.sub(r' (?=[-+])', '', time)}"
