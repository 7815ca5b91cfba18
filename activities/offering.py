"""What a model is offered in one turn, where the agent's instructions or a tool's `offered` is a function."""

from typing import NamedTuple

from bramka.activities.runtime import ActiveRun
from bramka.core.base.data import repair_text
from bramka.core.base.errors import DefinitionError
from bramka.core.conversation.manifest import Manifest
from bramka.core.privacy.logs import log_error
from bramka.core.privacy.masking import Masker
from bramka.toolkits.invoke import run_rule


class Offering(NamedTuple):
    manifest: Manifest | None
    """`None` if nothing is a function, so that the run's own will do."""
    problems: dict[str, str]
    """Why a tool is left out, for those whose rule gave no answer."""


async def for_turn(active: ActiveRun, masker: Masker, *, instruct: bool = True) -> Offering:
    frozen = active.manifest
    rules = {name: tool.offered for name, tool in active.live.known_tools().items() if name in frozen.tools}
    if not (frozen.instructed_by_turn or any(rules.values())):
        return Offering(None, {})
    tools, problems = dict(frozen.tools), {}
    for name, rule in rules.items():
        try:
            offered = await run_rule(rule, active.tool_context("")) if rule else True
        except Exception as error:
            log_error(masker, f"The offered rule of {name} raised", error)
            offered, problems[name] = False, f"its offered rule raised {type(error).__name__}."
        if not isinstance(offered, bool):
            problems[name] = "its offered rule returned neither True nor False."
        if offered is not True:
            del tools[name]
    own = await _instructions(active, masker) if frozen.instructed_by_turn and instruct else ""
    instructions = "\n\n".join(filter(None, [own, frozen.instructions]))
    if not own and len(tools) == len(frozen.tools):
        return Offering(frozen, problems)
    # Not `dict(frozen)`, which has its cached properties too.
    fields = {name: getattr(frozen, name) for name in Manifest.model_fields} | (frozen.model_extra or {})
    return Offering(Manifest.model_validate(fields | {"instructions": instructions, "tools": tools}), problems)


async def _instructions(active: ActiveRun, masker: Masker) -> str:
    """A model is never asked without its instructions, so a fault here fails the run, which can be resumed."""
    stated = active.live.agent.instructions
    try:
        text = await run_rule(stated, active.tool_context("")) if callable(stated) else stated
    except Exception as error:
        log_error(masker, f"The instructions of agent {active.run.agent} raised", error)
        raise DefinitionError(
            f"The agent's instructions raised {type(error).__name__}. See the worker's log."
        ) from None
    if not isinstance(text, str):
        raise DefinitionError(f"The agent's instructions returned a {type(text).__name__}, and not text.")
    return repair_text(text)
