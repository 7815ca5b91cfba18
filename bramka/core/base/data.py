"""The JSON and text that cross a boundary: how it is modelled, read, repaired, written, measured and shortened.

Numbers stay exact by one rule: read all JSON that somebody else wrote with `json_value` or `json_object`, and never
with a parser that makes floats, such as `json.loads` or `response.json()`. What they return is plain JSON, which
models, the store, Temporal and `canonical` carry unchanged.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bramka.core.base.errors import DefinitionError, InvalidInput, explain

JsonObject = dict[str, Any]
D = TypeVar("D")

MAX_DEPTH = 64

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_FRACTION = re.compile(r"-?(0|[1-9][0-9]*)(?=[.eE])(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_UNCHANGING = frozenset({str, int, float, bool, type(None), Decimal})
_set_fields, _set_stated, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
)


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, validate_by_name=True, serialize_by_alias=True)

    def but(self, **changes: object) -> Self:
        """A copy with these fields changed. It is `model_copy(update=changes)`, in a third of the time."""
        copy = object.__new__(type(self))
        _set_fields(copy, self.__dict__ | changes)
        _set_stated(copy, {*self.__pydantic_fields_set__, *changes})
        _set_extra(copy, self.__pydantic_extra__)
        _set_private(copy, None)
        return copy

    def overridden(self, other: Self | None) -> Self:
        """A copy in which the fields that `other` states replace these."""
        return self if other is None else self.but(**{name: getattr(other, name) for name in other.model_fields_set})

    @classmethod
    def from_outside(cls, value: object) -> Self:
        """Read JSON that somebody else wrote."""
        if not isinstance(value, dict):
            raise InvalidInput("expected one JSON object")
        try:
            return cls.model_validate(repair(value))
        except ValidationError as error:
            raise InvalidInput(explain(error)) from None


class _RaisesDefinitionError(type(BaseModel)):  # type: ignore[misc]
    """Only code calls a class. An `__init__` would not do: pydantic calls that for nested and stored data too."""

    def __call__(cls, /, *arguments: object, **fields: object) -> Any:
        try:
            return super().__call__(*arguments, **fields)
        except ValidationError as error:
            raise DefinitionError(f"{cls.__name__}: {explain(error).rstrip('.')}.") from None


if TYPE_CHECKING:  # A type checker takes the fields for the constructor's arguments only under pydantic's metaclass.
    _Constructed = Frozen
else:

    class _Constructed(Frozen, metaclass=_RaisesDefinitionError):
        pass


class Strict(_Constructed):
    """Data in which a misspelt field must not pass unnoticed.

    Constructing one wrongly raises `DefinitionError`, and `from_outside` raises `InvalidInput`.
    """

    model_config = ConfigDict(extra="forbid")


def stored_as(name: str) -> Any:
    """Goes in `Annotated[...]`: the field's spelling in stores and histories, which must outlive its renaming."""
    return Field(validation_alias=name, serialization_alias=name)


def altered(value: D, **changes: object) -> D:
    """`dataclasses.replace` for a dataclass that only holds its fields, in a fifth of the time."""
    copy = object.__new__(type(value))
    vars(copy).update(vars(value), **changes)
    return copy


def copied(values: Mapping[str, Any]) -> JsonObject:
    """A deep copy, which is quick where the values are plain."""
    return dict(values) if _UNCHANGING.issuperset(map(type, values.values())) else deepcopy(dict(values))


def repair_text(text: str) -> str:
    """Replace lone surrogates, which no database or wire accepts."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def repair(value: Any, depth: int = 0) -> Any:
    """Repair all text in a JSON value. Refuse what JSON cannot carry, and endless nesting."""
    if depth > MAX_DEPTH:
        raise InvalidInput(f"JSON is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, str):
        return value if value.isascii() else repair_text(value)
    if isinstance(value, dict):
        return {repair(key): repair(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [repair(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInput("NaN and infinity are not JSON numbers")
    return value


def json_value(text: str | bytes) -> Any:
    """Read JSON that somebody else wrote, with its text repaired and no number changed.

    A whole number is an `int` of any length. A fraction is a `float` if that float is written back with the same
    value, as `10.10` and `1e3` are. Any other, such as `2.999999999999999999`, becomes the text of its digits, which is
    how JSON carries a `Decimal`. A `Decimal` field reads it exactly, and a schema that takes only a number refuses it:
    `is_long_number` tells that this is the cause.

    Raises:
        InvalidInput: It is not JSON, or is nested too deep. The message gives the cause and quotes none of the text.
    """
    try:
        return repair(_EXACT.decode(text) if isinstance(text, str) else json.loads(text, parse_float=_exact))
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except UnicodeDecodeError:
        cause = "it is not Unicode text"
    except ValueError:
        cause = "a number has too many digits"
    except RecursionError:
        cause = f"it is nested more than {MAX_DEPTH} levels deep"
    except InvalidInput as error:
        cause = str(error)
    raise InvalidInput(f"not valid JSON ({cause})")


def json_object(text: str | bytes) -> JsonObject:
    """Read exactly one JSON object, as `json_value` does. Where blank means `{}`, pass `text.strip() or "{}"`.

    Raises:
        InvalidInput: It is anything else. The message begins with "not", so it can follow "the arguments are".
    """
    if not isinstance(value := json_value(text), dict):
        raise InvalidInput("not a JSON object")
    return value


def is_long_number(value: object) -> bool:
    """Whether this is a fraction that `json_value` keeps as text, because a float would change it."""
    if isinstance(value, str) and _FRACTION.fullmatch(value):
        return isinstance(_exact(value), str)
    return False


def _exact(digits: str) -> float | str:
    number = float(digits)
    with suppress(InvalidOperation):  # An exponent too large even for a Decimal.
        if repr(number) == digits or Decimal(repr(number)) == Decimal(digits):
            return number
    return digits


def _writer(options: json.JSONEncoder) -> Callable[[object, int], Iterable[str]]:
    """What `options.encode` sets up again for each value, in more time than a short one takes to write."""
    quote = json.encoder.encode_basestring_ascii if options.ensure_ascii else json.encoder.encode_basestring
    if make := getattr(json.encoder, "c_make_encoder", None):
        separators = options.key_separator, options.item_separator
        return make(None, options.default, quote, None, *separators, options.sort_keys, False, True)  # type: ignore[no-any-return]
    return lambda value, _: options.iterencode(value)


_EXACT = json.JSONDecoder(parse_float=_exact)
_canonical = _writer(json.JSONEncoder(sort_keys=True, separators=(",", ":")))
_readable = _writer(json.JSONEncoder(ensure_ascii=False))


def canonical(value: object) -> str:
    """One spelling for each JSON value, for hashing. It is ASCII, so its length is also its size on the wire."""
    return "".join(_canonical(value, 0))


def readable(value: object) -> str:
    return "".join(_readable(value, 0))


def utf8_size(value: object) -> int:
    """The bytes that a size limit counts: text in UTF-8, or a JSON value written compactly and with no escapes.

    What Temporal is sent is `len(canonical(value))`: up to three times this for letters, and six times for control
    characters. A limit that is near Temporal's own must check that too.
    """
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode("utf-8", "surrogatepass"))
    if isinstance(value, dict):
        return max(2, 1 + sum(_size_in_json(key) + _size_in_json(item) + 2 for key, item in value.items()))
    if isinstance(value, list | tuple):
        return max(2, 1 + sum(_size_in_json(item) + 1 for item in value))
    return len(json.dumps(value))


def _size_in_json(value: object) -> int:
    return utf8_size(value) + (2 if isinstance(value, str) else 0)


def clip_utf8(text: str, size: int) -> str:
    """Shorten text to `size` bytes of UTF-8, the ellipsis included. `clip_bytes` counts as Temporal does."""
    if len(text) <= size and utf8_size(text) <= size:
        return text
    return repair_text(text[:size]).encode()[: max(0, size - 3)].decode(errors="ignore") + "…"


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def clip_bytes(text: str, size: int) -> str:
    """Shorten text to `size` bytes as Temporal counts them: in JSON, where one character can take twelve."""
    text = clip(text, size)
    while (excess := len(json.dumps(text)) - size) > 0 and len(text) > 1:
        text = clip(text, max(1, len(text) - 1 - excess // 12))
    return text


def visible(text: str, keep: str = "\n") -> str:
    """Spell out control, invisible and direction-changing characters, so that a person reads what is there."""
    if text.isascii() and text.isprintable():
        return text
    return "".join(c if _shows(c) or c in keep else c.encode("unicode_escape").decode() for c in text)


def _shows(character: str) -> bool:
    code = ord(character)
    blank = code in (0x034F, 0x115F, 0x1160, 0x2800, 0x3164, 0xFFA0) or 0xE0100 <= code <= 0xE01EF
    return character.isprintable() and not blank and not 0xFE00 <= code <= 0xFE0E


def timestamp(moment: datetime) -> str:
    """RFC 3339 in UTC, at a fixed width so that text order is time order."""
    return moment.astimezone(UTC).isoformat("T", "microseconds")[:-6] + "Z"
