import dataclasses
import inspect
import json
import uuid
from collections.abc import Iterable
from decimal import Decimal
from functools import partial, wraps
from itertools import count
from typing import TYPE_CHECKING, Annotated, NewType, Optional, TypedDict

import pytest
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypeAliasType

from bramka import Agent, DefinitionError, InvalidInput, OutcomeUnknown, Risk, Tool, ToolContext, tool
from bramka.core.base.data import json_object
from bramka.core.definitions import functions
from bramka.core.definitions.tools import ToolOptions
from bramka.toolkits.invoke import invoke

if TYPE_CHECKING:
    from collections.abc import Sequence  # noqa: F401

    import elsewhere

CTX = ToolContext(workflow_id="w", idempotency_key="k")
read = tool(Risk.READ)


def taking(hint, default=inspect.Parameter.empty, returns=None):
    def echo(value):
        return [value]

    echo.__annotations__ = {"value": hint} | ({"return": returns} if returns else {})
    echo.__defaults__ = None if default is inspect.Parameter.empty else (default,)
    return read(echo)


async def run(defined, **arguments):
    """As the runtime does it: the tool gets what is read back from the stored JSON."""
    shown = defined.parse(arguments).json
    again = defined.parse(json.loads(json.dumps(shown)))
    assert again.json == shown
    return await invoke(defined.run, CTX, again.values)


def test_the_options_that_are_typed_are_those_that_a_tool_has_and_that_help_names():
    options = {f.name: f.type for f in dataclasses.fields(Tool) if f.default is not dataclasses.MISSING}
    options = {name: hint for name, hint in options.items() if name not in ("asks", "agent")}
    assert options == ToolOptions.__annotations__
    assert [name for name in options if f" {name}: " not in tool.__doc__] == []


def test_a_tool_keeps_its_functions_name_docstring_and_signature():
    def find(order: str):
        """Find it."""

    renamed = dataclasses.replace(tool(Risk.READ, name="other")(find), polls=True)
    assert (renamed.__name__, renamed.__doc__, str(inspect.signature(renamed))) == ("find", "Find it.", "(order: str)")


@pytest.mark.parametrize(
    "hint",
    [
        ToolContext | None,
        Optional["ToolContext"],
        Annotated[ToolContext, "ours"],
        Annotated[ToolContext | None, "ours"] | None,
        NewType("Ours", ToolContext),
        TypeAliasType("Ours", ToolContext),
        "ToolContext | None",
        "elsewhere.ToolContext[Pool, Shopper]",
    ],
    ids=str,
)
async def test_every_spelling_of_the_context_is_the_runtimes(hint):
    defined = taking(hint, None)
    assert await run(defined) == [CTX]
    with pytest.raises(InvalidInput):
        defined.parse({"value": {"workflow_id": "w", "idempotency_key": "k"}})


class Holder(BaseModel):
    ctx: SkipJsonSchema[ToolContext | None] = None


@dataclasses.dataclass(frozen=True)
class Extended(ToolContext):
    customer: str = ""


@pytest.mark.parametrize("hint", [list[ToolContext], ToolContext | str, Holder, dict[str, Holder], Extended], ids=str)
def test_the_context_is_refused_anywhere_in_a_schema(hint):
    for define in (lambda: taking(hint), lambda: taking(int, returns=hint), lambda: Agent("a", output=Holder)):
        with pytest.raises(DefinitionError, match="holds a ToolContext"):
            define()


async def test_the_body_of_any_kind_of_function_runs_within_the_call():
    def generator(n: int):
        yield n

    async def async_generator(n: int):
        yield n

    async def coroutine(n: int):
        return map(int, [n])

    async def forgot_to_await(n: int):
        return coroutine(n)

    @wraps(async_generator)
    def decorated(**values):
        return async_generator(**values)

    class Object:
        async def __call__(self, n: "int"):
            """Count."""
            return [n]

    for function in (generator, async_generator, coroutine, forgot_to_await, decorated, Object(), Object().__call__):
        assert await run(read(function), n=1) == [1]
    assert (read(Object()).name, read(Object()).description) == ("Object", "Count.")


async def test_an_endless_generator_is_stopped(monkeypatch):
    monkeypatch.setattr(functions, "MAX_ITEMS", 10)
    with pytest.raises(OutcomeUnknown, match="yielded 10 items"):
        await run(tool(Risk.READ, name="n")(lambda: count()))


async def test_what_a_partial_binds_is_hidden_from_the_model():
    def pay(pool: "elsewhere.Pool", cents: int, account: str, log):
        """Pay."""
        return [pool, cents, account]

    defined = read(partial(pay, "pool", account="ours", log=print))
    assert (defined.name, defined.description, list(defined.schema["properties"])) == ("pay", "Pay.", ["cents"])
    assert await run(defined, cents=5) == ["pool", 5, "ours"]


class Lazy(BaseModel):
    desks: Iterable[str]


class Renamed(BaseModel):
    cents: int = Field(serialization_alias="amount")


class Excluded(BaseModel):
    cents: int = Field(exclude=True)


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (Lazy, "lazy iterable"),
        (Iterable[str] | None, "lazy iterable"),
        (Renamed, "different names"),
        (Excluded, "exclude=True"),
        ("elsewhere.Order", "'value' cannot be resolved.*elsewhere.*TYPE_CHECKING"),
    ],
)
def test_a_type_that_could_not_reach_the_tool_as_shown_is_refused_with_the_cause(hint, cause):
    with pytest.raises(DefinitionError, match=cause):
        taking(hint)


async def test_an_iterable_arrives_with_its_items():
    assert await run(taking(Iterable[str]), value=["north", "south"]) == [["north", "south"]]


@pytest.mark.filterwarnings("ignore:Default value")
@pytest.mark.parametrize("default", [None, object()], ids=["None", "a sentinel"])
async def test_a_default_that_only_means_not_given_reaches_the_tool(default):
    assert (await run(taking(str, default)))[0] is default
    assert await run(taking(str, default), value="a") == ["a"]


class Order(TypedDict):
    id: str


@pytest.mark.parametrize("returns", ["Sequence[str]", Order, list[inspect.Parameter]], ids=str)
def test_a_return_hint_with_no_mark_needs_no_schema(returns):
    assert taking(int, returns=returns).result_schema == {}


class Patch(BaseModel):
    id: str
    phone: str | None = None
    active: bool = True
    tags: list[str] = Field(default_factory=list)
    stamp: uuid.UUID = Field(default_factory=uuid.uuid4)


async def test_what_a_patch_leaves_out_stays_unset_and_is_not_shown():
    defined = taking(dict[str, list[Patch]])
    written = {"a": [{"id": "1"}, {"id": "2", "phone": None}]}
    [got] = await run(defined, value=written)
    assert [patch.model_dump(exclude_unset=True, exclude={"stamp"}) for patch in got["a"]] == written["a"]
    assert list(defined.parse({"value": written}).json["value"]["a"][0]) == ["id", "stamp"]


@pytest.mark.parametrize("number", ["2.999999999999999999", "9007199254740993123", "0.1", "12345678901234567890.12"])
async def test_a_decimal_arrives_with_every_digit(number):
    assert await run(taking(Decimal), **json_object(f'{{"value": {number}}}')) == [Decimal(number)]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    ctx: Ours.\n    cents (int): How\n        much.",
        "Parameters\n----------\nctx\n    Ours.\ncents : int\n    How\n    much.",
        ":param ctx: Ours.\n:param int cents: How\n    much.\n:type cents: int",
    ],
    ids=["Google", "NumPy", "Sphinx"],
)
def test_the_model_is_told_all_of_a_docstring(section):
    def refund(ctx: ToolContext, cents: int): ...

    refund.__doc__ = f"Refund an\norder.\n\n{section}\n\nNever an old one.\n\nNote:\n    cents: no fractions."
    assert read(refund).description == "Refund an\norder.\n\nNever an old one.\n\nNote:\n    cents: no fractions."
    assert read(refund).schema["properties"]["cents"]["description"] == "How\nmuch."
