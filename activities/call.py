"""The tool activity: one call, through the ledger. Temporal may retry it freely."""

import asyncio
import inspect
import re
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from temporalio import activity
from temporalio.service import RPCError

from bramka import loops
from bramka.activities import delegating, redeploying, restoring, results, telemetry
from bramka.activities.boundary import NotYet, execution
from bramka.activities.capacity import Work
from bramka.activities.reconciling import reconcile
from bramka.activities.reviving import revive_if_reset
from bramka.activities.rules import Checked
from bramka.activities.runtime import ActiveRun, Runtime
from bramka.activities.validation import CallValidator, preview
from bramka.core.base.data import clip, repair_text
from bramka.core.base.errors import InvalidInput, OutcomeUnknown, StoreError, ToolError
from bramka.core.base.runs import Run
from bramka.core.base.steps import UNREAD_QUERY, WITHDRAW_TOOL, Called, OneCall
from bramka.core.definitions.results import PAGE, Result, result_of
from bramka.core.gate import ledger as rules
from bramka.core.gate.admission import CallPolicy, LedgerState, admit, concluded
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.ledger import LINGER, MAX_TRIES, Attempt
from bramka.core.gate.marks import Claim, Mark, Withdrawn
from bramka.core.privacy.logs import log_error
from bramka.core.privacy.masking import Masker
from bramka.store import Tx, admissions, approvals, calls, denials, ledger, marks, recovery, runs, secrets, withdrawals
from bramka.store.store import retry_outages
from bramka.toolkits.invoke import invoke

_BACKOFF_SECONDS = 0.25
_WITNESS_SECONDS = 60
_NOT_QUICK = "The read goes on as an ordinary activity."
_NOT_WITNESSED = "Nothing ran: Temporal could not be reached to put the call's start on record."


class StillRunning(OutcomeUnknown):
    """The tool gave up on a request that it had sent, and the outside system may still be working on that."""


class _Held(Exception):
    """The call's chat has an unread message, which may be about it."""


async def call(runtime: Runtime, request: OneCall) -> Called:
    if not activity.info().is_local:
        await runtime.quick_reads.join(request.call)
        return await _call(runtime, request)
    if called := await runtime.quick_reads.attempt(request.call, _call(runtime, request)):
        return called
    raise NotYet(_NOT_QUICK)


async def _call(runtime: Runtime, request: OneCall) -> Called:
    record, masker, known = await runtime.store.read(_load, request.call)
    active = await runtime.active_run(request.run, record.manifest)
    if record.state.open:
        await runtime.give_way(active.live, record.version)
    if record.state is CallState.ABANDONED:
        await revive_if_reset(runtime, active.run, [record.id])
        record = await runtime.store.read(calls.get, record.id)
    if record.state.open:
        runner = _Runner(runtime, active, masker, request.hold)
        if activity.info().is_local and (
            record.changes_state or not runtime.quick_reads.is_quick(record.agent, record.tool)
        ):
            raise NotYet(_NOT_QUICK)
        _wait_for_the_loop(runtime, active, record)
        work = Work.GATED if record.risk and record.risk.gated else Work.TOOL
        with runtime.capacity.taken(work, active.run.tenant), telemetry.tool_call(active.run, record) as finished:
            try:
                record = await (runner.effect(record) if record.changes_state else runner.read(record, known))
            except _Held:
                return Called(outcome=record.state.outcome, held=True)
            finished(record)
    if record.state is CallState.DONE and _is_withdrawal(active, record):
        await _witness_withdrawal(runtime, record.run, str(record.arguments.get("approval_id")))
    if record.state is CallState.PROPOSED:
        return Called(outcome=record.state.outcome, ask_again=True)
    allowed = record.allowed.in_words() if record.allowed and record.started_at else ""
    return Called(outcome=record.state.outcome, allowed=allowed, preview=preview(active, record.preview))


def _is_withdrawal(active: ActiveRun, record: CallRecord) -> bool:
    """An agent may have a tool of its own by that name."""
    return record.tool == WITHDRAW_TOOL and record.tool not in active.live.known_tools()


async def _witness_withdrawal(runtime: Runtime, run: str, approval_id: str) -> None:
    """It is made again with its mark, in case the store has gone back since the tool made it."""
    named = await runtime.store.read(withdrawals.for_witness, run, approval_id)
    one = (named or Withdrawn(run=run, approval_id=approval_id)).but(by_model=True)  # A sub-agent's task has none.
    await restoring.write(runtime.witness, lambda tx: withdrawals.put_back(tx, one), lambda _: Mark(withdrawn=(one,)))


def _wait_for_the_loop(runtime: Runtime, active: ActiveRun, record: CallRecord) -> None:
    """A call that could not start here is neither claimed nor timed, and another worker may take it."""
    if runtime.loops and runtime.loops.app.is_blocked:
        tool = active.live.known_tools().get(record.tool)
        if tool is None or inspect.iscoroutinefunction(tool.run):
            raise NotYet("Another function blocks this worker's event loop. Its log says which.")


def _load(tx: Tx, call_id: str) -> tuple[CallRecord, Masker, LedgerState]:
    record = calls.get(tx, call_id)
    return record, secrets.masker(tx, record.run), LedgerState(denial=denials.stopping(tx, record))


def _claim(
    tx: Tx, run: Run, call_id: str, attempt: Attempt, witnessed: Sequence[str], where: tuple[str, str]
) -> tuple[CallRecord, Mark | None]:
    """Gives a mark for Temporal too, if this attempt holds the claim or a person is asked again."""
    marks.require_current(tx, witnessed)
    record = ledger.claim(tx, run, call_id, attempt, tx.now())
    if record.state is CallState.PROPOSED and (asked := recovery.asked_again(tx, record)):
        marks.add(tx, attempt.id)
        return record, Mark(id=attempt.id, asked_again=asked)
    if record.state is not CallState.CLAIMED or record.attempt_id != attempt.id:
        return record, None
    marks.add(tx, attempt.id)
    root = runs.require(tx, run.root) if run.lineage else None
    values, gate = admissions.values_of(tx, record), approvals.of_call(tx, record)
    claim = Claim.of(run, record, values, gate, where, root, calls.earlier_versions(tx, record))
    return record, Mark(id=attempt.id, claim=claim)


class _Runner:
    def __init__(self, runtime: Runtime, active: ActiveRun, masker: Masker, hold: bool) -> None:
        self._runtime, self._active, self._masker, self._hold = runtime, active, masker, hold
        self._store, self._run = runtime.store, active.run
        self._validator = CallValidator(active, masker)

    async def effect(self, record: CallRecord) -> CallRecord:
        record = await self._rejoin(record)
        if record.asked and record.state is CallState.PROPOSED and await self._validator.reads_differently(record):
            record = await self._brought_up_to_date(record)
        trouble: OutcomeUnknown | None = None
        while record.state.open:
            attempt, checked = await self._attempt(record)
            unmet = any(policy not in record.policies for policy in attempt.policy.approvals)
            if unmet and record.asked and record.state is CallState.PROPOSED:
                record = await self._brought_up_to_date(record)
            if trouble:
                attempt = replace(attempt, trouble=str(trouble))
            record, mark = await retry_outages(partial(self._claim, record, attempt))
            if mark and mark.asked_again:
                await self._runtime.witness.record(mark)
            if checked is None or mark is None or mark.claim is None:
                break
            try:
                return await self._perform(record, checked, mark)
            except OutcomeUnknown as error:
                trouble = error
                if attempt.idempotent and record.tries < MAX_TRIES:
                    await asyncio.sleep(_BACKOFF_SECONDS * 2**record.tries)
        return await reconcile(self._runtime, self._active, record)

    async def read(self, record: CallRecord, known: LedgerState) -> CallRecord:
        if activity.info().attempt > 1:
            # Counted before it runs, so that a read which kills its worker is not tried for ever.
            record = await self._change(record, lambda now: now.but(tries=now.tries + 1), None)
        started, found = time.monotonic(), frozenset[str]()
        try:
            checked = await self._validator.again(record)
            if checked.call_policy.risk is not record.risk:
                raise InvalidInput("the tool's class has changed since the call was proposed. Propose it again.")
            outcome = concluded(admit(record, checked.call_policy, known), record, known)
            if outcome.state.open:
                outcome, found = await self._read(record, checked)
        except InvalidInput as refusal:
            outcome = record.refused(str(refusal))
        outcome = outcome.but(seconds=(seconds := time.monotonic() - started))
        self._runtime.quick_reads.took(record.agent, record.tool, seconds)
        return await self._change(
            record, lambda now: outcome if now.state.open else now, outcome.result, found, durably=False
        )

    async def _read(self, record: CallRecord, checked: Checked) -> tuple[CallRecord, frozenset[str]]:
        trouble = "the worker stopped while it was running"
        for tries in range(record.tries, MAX_TRIES):
            if tries > record.tries:
                await asyncio.sleep(_BACKOFF_SECONDS * tries)
            try:
                async with loops.timeout(checked.policy.timeout.total_seconds()):
                    happened, result, found = await self._invoke(record, checked)
                return record.but(state=CallState.DONE if happened else CallState.FAILED, result=result), found
            except (TimeoutError, OutcomeUnknown) as error:
                trouble = str(error) or _timed_out(checked)
        return record.ended(CallState.FAILED, f"Failed {MAX_TRIES} times: {trouble}."), frozenset()

    async def _brought_up_to_date(self, record: CallRecord) -> CallRecord:
        """Where a deploy has outdated its approval, a person is asked again and the claim comes to nothing."""
        await redeploying.bring_up_to_date(self._runtime, record)
        return await self._store.read(calls.get, record.id)

    async def _rejoin(self, record: CallRecord) -> CallRecord:
        """If Temporal lost sight of an attempt that this process is still running, wait for it."""
        running = [task for task, call_id in self._runtime.effects.items() if call_id == record.id]
        if not running or record.quiet_at is None:
            return record
        await asyncio.wait(running, timeout=(record.quiet_at - LINGER - self._store.now()).total_seconds())
        return await self._store.read(calls.get, record.id)

    async def _attempt(self, record: CallRecord) -> tuple[Attempt, Checked | None]:
        attempt_id = uuid.uuid4().hex
        try:
            # Rules are not asked again for a retry: they might object to the first attempt's own effect.
            checked = await self._validator.again(record, rules=record.state is CallState.PROPOSED)
        except InvalidInput as refusal:
            return Attempt(id=attempt_id, policy=CallPolicy(refusal=str(refusal))), None
        policy = checked.policy
        attempt = Attempt(
            id=attempt_id,
            policy=checked.call_policy,
            digest=record.digest,
            idempotent=policy.idempotent,
            timeout=policy.timeout,
            once=checked.once,
            once_without_tenant=checked.once_without_tenant,
        )
        return attempt, checked

    async def _claim(self, record: CallRecord, attempt: Attempt) -> tuple[CallRecord, Mark | None]:
        """If the commit's answer is lost, the retry finds its own id, and knows that the tool has not run."""
        witness = self._runtime.witness
        try:
            witnessed = await witness.latest()
            # Temporal answers a query only once the workflow has seen every signal that was recorded before it.
            chat = activity.client().get_workflow_handle(self._run.workflow_id)
            if self._hold and record.state is CallState.PROPOSED and await chat.query(UNREAD_QUERY):
                raise _Held
            if self._run.lineage and record.state is CallState.PROPOSED:
                await delegating.check_awaited(self._runtime, self._run)
            where = (execution(), activity.info().activity_id)
            return await self._store.write_durably(_claim, self._run, record.id, attempt, witnessed, where)
        except marks.WentBack:
            await restoring.check(witness)
            raise

    async def _perform(self, record: CallRecord, checked: Checked, mark: Mark) -> CallRecord:
        """The attempt is a task of its own: it outlives its timeout and this activity, to record a late result."""

        async def attempt() -> CallRecord:
            started = time.monotonic()
            if await self._witnessed(mark):
                happened, result, found = await self._invoke_effect(record, checked, started)
            else:
                happened, result, found = False, Result(text=_NOT_WITNESSED), frozenset()
            answered.set()
            seconds = time.monotonic() - started

            def rule(now: CallRecord) -> CallRecord:
                reported = rules.report(now, record.attempt_id, happened, result)
                return now if reported is now else reported.but(seconds=seconds)

            return await self._change(record, rule, result, found)

        def forget(done: asyncio.Task[CallRecord]) -> None:
            del self._runtime.effects[done]
            _ = done.cancelled() or done.exception()

        answered = asyncio.Event()
        task = asyncio.create_task(attempt())
        self._runtime.effects[task] = record.id
        task.add_done_callback(forget)
        with suppress(TimeoutError):
            async with loops.timeout(checked.policy.timeout.total_seconds()):
                await asyncio.wait([task])
        if not task.done() and not answered.is_set():
            raise OutcomeUnknown(_timed_out(checked))
        return await asyncio.shield(task)

    async def _witnessed(self, mark: Mark) -> bool:
        """Have Temporal acknowledge that the tool is about to start."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_WITNESS_SECONDS):
                while True:
                    with suppress(RPCError):
                        await self._runtime.witness.record(mark)
                        break
                    await asyncio.sleep(1)
            # If the store has lost the claim meanwhile, another call may have found both witnesses clear.
            await retry_outages(lambda: self._store.read(marks.require, [mark.id]))
            return True
        return False

    async def _invoke_effect(
        self, record: CallRecord, checked: Checked, started: float
    ) -> tuple[bool, Result, frozenset[str]]:
        """An async tool is cancelled in the end. A thread cannot be, so its call is not quiet while it runs."""
        tool = asyncio.create_task(self._invoke(record, checked))
        timeout = checked.policy.timeout.total_seconds() - (time.monotonic() - started)
        try:
            if inspect.iscoroutinefunction(checked.tool.run):
                return await asyncio.wait_for(tool, timeout + LINGER.total_seconds())
            while not (await asyncio.wait([tool], timeout=max(timeout, 0) + LINGER.total_seconds() / 2))[0]:
                timeout = 0
                await self._note(record, lambda now: now.but(quiet_at=self._store.now() + rules.LINGER))
            return tool.result()
        except OutcomeUnknown as error:
            if not isinstance(error, StillRunning):
                await self._note(record, lambda now: now.but(tries_ended=now.tries_ended + 1))
            raise
        finally:
            tool.cancel()

    async def _note(self, record: CallRecord, rule: Callable[[CallRecord], CallRecord]) -> None:
        await retry_outages(lambda: self._store.write(ledger.note, self._run, record.id, rule))

    async def _invoke(self, record: CallRecord, checked: Checked) -> tuple[bool, Result, frozenset[str]]:
        tool = checked.tool
        try:
            with loops.naming(f"tool {tool.name}"):
                value = await invoke(tool.run, self._active.tool_context(record.id), checked.arguments.values)
        except ToolError as error:
            return False, Result(text=clip(repair_text(str(error)), PAGE) or "The tool failed."), frozenset()
        except OutcomeUnknown as error:
            raise StillRunning(clip(repair_text(str(error)), 1_000).rstrip(".")) from None
        except Exception as error:
            if isinstance(error, StoreError) and not record.changes_state:
                raise
            log_error(self._masker, f"Tool {tool.name} raised in call {record.id}", error)
            # Only its type: an exception's text can hold credentials that the model must not see.
            kind = StillRunning if _is_timeout(error) else OutcomeUnknown
            raise kind(f"the tool raised {type(error).__name__}") from None
        return True, *result_of(value, tool.result_schema)

    async def _change(
        self,
        record: CallRecord,
        rule: Callable[[CallRecord], CallRecord],
        result: Result | None,
        found: frozenset[str] = frozenset(),
        durably: bool = True,
    ) -> CallRecord:
        text = result.text if result else ""
        return await results.record(
            self._store, self._run, record.id, rule, text=text, found=found, known=self._masker, durably=durably
        )


def _timed_out(checked: Checked) -> str:
    return f"the tool gave no answer in {checked.policy.timeout.total_seconds():g} seconds"


def _is_timeout(error: BaseException | None) -> bool:
    """Libraries share no base class for it, and wrap it in their own errors and in groups."""
    if error is None:
        return False
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    said = f"{type(error).__name__} {str(error)[:500]}"
    return bool(re.search("time[d ]*out|deadline", said, re.IGNORECASE)) or any(
        map(_is_timeout, [error.__context__, *inner])
    )
