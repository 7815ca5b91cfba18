"""`@tool`: a Python function as a tool, with its schema from type hints and its docstring."""

import dataclasses
import inspect
import json
from collections import abc, deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Generic, ParamSpec, TypeVar, Unpack, get_origin

from pydantic import AliasChoices, BaseModel, RootModel, ValidationError

from bramka.core.base.data import JsonObject, canonical
from bramka.core.base.errors import DefinitionError, InvalidInput, OutcomeUnknown, explain
from bramka.core.base.risk import Risk
from bramka.core.definitions.conversion import MAX_ITEMS
from bramka.core.definitions.schemas import schema_of, sort_sets
from bramka.core.definitions.signatures import Signature, described_by, docstring_of
from bramka.core.definitions.tools import Arguments, Tool, ToolContext, ToolOptions
from bramka.core.privacy.hints import hints_in, is_kind, marks_in, unwrapped

P = ParamSpec("P")
R = TypeVar("R")


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FunctionTool(Tool, Generic[P, R]):
    """What `@tool` makes. It keeps the function's name, docstring and signature."""

    function: Callable[P, R]

    def __post_init__(self) -> None:
        super().__post_init__()
        source = described_by(self.function)
        names = ("__name__", "__qualname__", "__module__")
        vars(self).update({name: getattr(source, name) for name in names if hasattr(source, name)})
        vars(self).update(__doc__=source.__doc__ or docstring_of(self.function) or None, __wrapped__=self.function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, as a unit test would. This passes no gate."""
        return self.function(*args, **kwargs)


def tool(
    risk: Risk | None = None, *, name: str | None = None, **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]:
    """Make a function a tool that an agent can call.

    The schema comes from the type hints, and the descriptions from the docstring. A parameter of type `ToolContext`
    is hidden from the model. The function may be sync or async, a generator, a bound method, a partial or a callable
    object. A rule, below, is a sync or async function of a `Call`.

    The tool gets the validated arguments read back from JSON, so a validator must accept its own output unchanged. An
    unknown tool or invalid arguments go back to the model as an error. Some signatures need care:

    - The model can neither see nor replace what a `functools.partial` has bound.
    - A generator runs to its end within the call, and the result is the list of what it yielded. A parameter of type
      `Iterable` gets a list.
    - A `Decimal` or an `int` gets every digit that the model wrote, and a `float` is rounded before anyone sees it. A
      parameter of type `Any` gets a number with more digits than a float holds as text.
    - A default that its type refuses, as in `note: str = None`, is not shown to the approver, and the tool gets it.
    - A pydantic model is a patch if it has no required field, or has a field whose default is `None`. The fields that
      the model leaves out of a patch stay unset and are not shown, so `model_dump(exclude_unset=True)` gives just the
      changes. In any other model, defaults are filled in and shown.
    - A hint that is imported under `TYPE_CHECKING` is refused, because it could hide a `Sensitive` mark. So is a field
      that could not be read back from JSON, and a `ToolContext` or a lazy iterable inside another type.

    The model gets a returned string as it is. Models, dataclasses, mappings, database rows and iterables become JSON,
    in which a `Decimal` is text. Any other object becomes its `str()`, and its attributes are not read, because they
    can hold credentials.

    A call that times out is left running, and if it returns, that is its outcome. An async one is cancelled five
    minutes after its timeout. A call that was refused, was denied or expired does not count towards `per_turn`.

    Args:
        risk: The tool's class, which decides whether a call needs approval. It must be given.
        name: 1 to 64 ASCII letters, digits, underscores and hyphens. By default, the function's.
        idempotent: Whether a second attempt with the same `idempotency_key` changes nothing more, so that the call may
            be retried. By default, it is not.
        per_turn: How many calls a turn may hold. By default the class decides.
        timeout: For each attempt. It is 60 seconds by default, and at most a day.
        approval: Who may decide, and by when. The fields that it states replace those of the agent's policy. It may
            be a rule that returns one.
        allowance: Which of its small calls run unasked.
        facts: A rule that returns what the approver should see beside the call, by label. If a fact has changed by the
            time that the call would run, a person is asked again. It raises `ToolError` to refuse the call.
        editable: The arguments that an approver may correct.
        offered: A function of the `ToolContext` that says whether the model gets this tool. It is asked once a turn.
            If it raises, the tool is left out. A tool that is not offered cannot be used by a gated call either.
        check: A rule that returns why the call is refused, or `None`. It runs before anyone is asked, and again before
            the call.
        classify: A rule that returns this call's class, which cannot be `READ` for a tool that changes state. The limit
            for a turn follows the declared class.
        summary: A rule that returns one line for the approver. It gets the masked arguments.
        once: A rule that returns a business key. One call of this tool runs for each key, across a tenant's runs.
            A key is text, a whole number, a UUID, or a tuple of those.
        reconcile: Given the `ToolContext` and the `Call` whose outcome is unknown, it asks the outside system. It
            returns the result, or `None` if it cannot tell, or raises `ToolError` if the call never happened.
        polls: Whether the same call with the same result is normal for this tool, and is not circling.
        about: The tool's answers for `bramka check`.

    Returns:
        A decorator. What it makes can still be called as the plain function, which passes no gate.

    Raises:
        DefinitionError: The class is missing, an option is wrong, or the signature cannot be served.

    Example:
        >>> @tool(Risk.CRITICAL, once=lambda call: call.arguments["order_id"])
        ... def refund(order_id: str, cents: int) -> str:
        ...     "Refund an order."
        ...     return "Refunded."
    """

    def define(function: Callable[P, R]) -> FunctionTool[P, R]:
        tool_name = name or described_by(function).__name__
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise DefinitionError(f"Tool {tool_name!r}: there is no option {min(unknown)}=.")
        try:
            signature = Signature(tool_name, function)
        except DefinitionError as problem:
            raise DefinitionError(f"Tool {tool_name!r}: {problem}.") from None
        arguments = ArgumentModel(tool_name, signature.model, keep_unset=True)
        return FunctionTool(
            name=tool_name,
            description=signature.description,
            risk=risk,  # type: ignore[arg-type]  # Tool refuses a missing class by the tool's name.
            schema=arguments.schema,
            parse=arguments.parse,
            run=_runner(function, signature.contexts),
            result_schema=signature.result_schema,
            function=function,
            **options,
        )

    if callable(risk):
        define(risk)  # A bare @tool: this raises.
    return define


class ArgumentModel:
    """Validates a tool's arguments with a pydantic model.

    Args:
        tool_name: For the message of a `DefinitionError`.
        model: Its fields are the arguments.
        keep_unset: Whether the fields that a patch leaves out stay out of the JSON, and so are still unset when it is
            read back. A patch is a model within the arguments that has no required field, or has a default of `None`.
    """

    def __init__(self, tool_name: str, model: type[BaseModel], keep_unset: bool = False) -> None:
        self._model, self._keep_unset = model, keep_unset
        try:
            self.schema = schema_of(model)
            self._fields = list(model.model_fields.items())
            if '"format":"password"' in canonical(self.schema):
                raise DefinitionError("a Secret type loses its value. Use Annotated[str, Sensitive]")
            for hint in hints_in(model):
                _require_reading_back(unwrapped(hint)[0])
        except DefinitionError as problem:
            raise DefinitionError(f"Tool {tool_name!r}: {problem}.") from None

    def parse(self, arguments: JsonObject) -> Arguments:
        try:
            parsed = self._model.model_validate_json(json.dumps(arguments), extra="forbid")
        except ValidationError as error:
            raise InvalidInput(explain(error)) from None
        values: dict[str, Any] = {}
        left_out: dict[Any, Any] = {}
        for field, info in self._fields:
            value = getattr(parsed, field)
            if self._keep_unset and info.validate_default is False and field not in parsed.model_fields_set:
                # The default itself and not pydantic's copy, since a sentinel is told by its identity.
                value, left_out[field] = value if info.default_factory else info.default, True
            elif self._keep_unset and (unset := _unset(value)):
                left_out[field] = unset
            values[info.alias or field] = value
        plain = parsed.model_dump(mode="json", by_alias=True, round_trip=True, warnings=False, exclude=left_out or None)
        return Arguments(sort_sets(self.schema, plain), values)


def _require_reading_back(hint: Any) -> None:
    """A tool gets what is read back from the JSON that was shown, which these would change on every call."""
    if (get_origin(hint) or hint) in (abc.Iterable, abc.Generator):
        raise DefinitionError("a lazy iterable within its arguments would be spent before the tool got it. Use a list")
    if not is_kind(hint, BaseModel):
        return
    by_name = hint.model_config.get("validate_by_name") or hint.model_config.get("populate_by_name")
    for name, info in hint.model_fields.items():
        read = info.validation_alias or name
        accepted = [*(read.choices if isinstance(read, AliasChoices) else [read]), *([name] if by_name else [])]
        # A mark is found under the first name only, which is the one in the schema.
        marked = marks_in(info.rebuild_annotation())
        if (info.serialization_alias or name) not in (accepted[:1] if marked else accepted):
            raise DefinitionError(f"{hint.__name__}.{name} is read and written under different names. Use alias=")
        if info.exclude and info.is_required():
            raise DefinitionError(f"{hint.__name__}.{name} has exclude=True, so it could be neither shown nor stored")


def _unset(value: Any) -> dict[Any, Any]:
    """The unset fields of the patches in `value`, in the form of pydantic's `exclude=`."""
    if type(value) in (str, int, float, bool):
        return {}
    unset: dict[Any, Any] = {}
    children: Any = ()
    if isinstance(value, RootModel):
        return _unset(value.root)
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        if any(f.default is None for f in fields.values()) or not any(f.is_required() for f in fields.values()):
            # What a function such as uuid4 makes is filled in, or each reading would make another.
            fixed = (name for name, f in fields.items() if isinstance(f.default_factory, type | None))
            unset = {name: True for name in fixed if name not in value.model_fields_set}
        children = value
    elif dataclasses.is_dataclass(value):
        children = [(field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping):
        children = value.items()
    elif isinstance(value, list | tuple | deque):
        children = enumerate(value)
    return {key: inner for key, child in children if (inner := _unset(child))} | unset


def _runner(function: Callable[..., Any], contexts: Sequence[str]) -> Callable[[ToolContext, dict[str, Any]], Any]:
    """The body of a generator or coroutine must run within the call, or the call would be `done` without it."""

    def run(ctx: ToolContext, values: dict[str, Any]) -> Any:
        value = function(**values, **dict.fromkeys(contexts, ctx))
        return _finished(value) if inspect.iscoroutine(value) or isinstance(value, AsyncIterator) else _drained(value)

    async def run_async(ctx: ToolContext, values: dict[str, Any]) -> Any:
        return await run(ctx, values)

    return run_async if inspect.iscoroutinefunction(function) else run


async def _finished(value: Any) -> Any:
    while inspect.iscoroutine(value):
        value = await value
    if not isinstance(value, AsyncIterator):
        return _drained(value)
    items = []
    async for item in value:
        items.append(item)
        _require_end(items)
    return items


def _drained(value: Any) -> Any:
    if isinstance(value, Iterator):
        _require_end(value := list(islice(value, MAX_ITEMS + 1)))
    return value


def _require_end(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise OutcomeUnknown(f"the tool was stopped after it yielded {MAX_ITEMS} items")
