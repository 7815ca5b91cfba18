"""Settling an unknown call by asking the tool's `reconcile` function."""

from functools import partial

from bramka.activities import results
from bramka.activities.runtime import ActiveRun, Runtime
from bramka.activities.validation import CallValidator
from bramka.core.base.errors import InvalidInput, ToolError
from bramka.core.definitions.results import result_of
from bramka.core.gate import ledger as rules
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.logs import log_error
from bramka.store import erased, secrets
from bramka.toolkits.invoke import run_rule


async def reconcile(runtime: Runtime, active: ActiveRun, call: CallRecord) -> CallRecord:
    """The call, settled if it was unknown and the outside system can tell."""
    store = runtime.store
    # An erased run has lost its arguments and context, so the question would be about another call.
    if call.state is not CallState.UNKNOWN or await store.read(erased.is_erased, call.run):
        return call
    masker = await store.read(secrets.masker, call.run)
    try:
        if (await active.live.tool(call.tool)).reconcile is None:
            return call
        checked = await CallValidator(active, masker).again(call, rules=False)
    except InvalidInput:
        return call
    tool, ctx = checked.tool, active.tool_context(call.id)
    # "It never happened" is worth nothing while our attempt, or a request that it sent, could still make it happen.
    quiet = call.quiet_at is not None and store.now() >= call.quiet_at and call.id not in runtime.effects.values()
    question = active.call(call, checked.arguments.values)
    try:
        seconds = checked.policy.timeout.total_seconds()
        happened, value = True, tool.reconcile and await run_rule(tool.reconcile, ctx, question, seconds=seconds)
    except ToolError as error:
        happened, value = False, f"It did not happen. {error}" if quiet else None
    except Exception as error:
        log_error(masker, f"The reconcile function of {tool.name} raised for call {call.id}", error)
        return call
    if value is None:
        return call
    if isinstance(value, bool):
        # False could mean "it did not happen" as well as be the result of a call that did.
        log_error(masker, f"The reconcile function of {tool.name}", TypeError("Return a result, not True or False."))
        return call
    result, found = result_of(value, tool.result_schema)
    rule = partial(rules.resolve, happened=happened, result=result, by="reconcile")
    return await results.record(store, active.run, call.id, rule, text=result.text, found=found, known=masker)
