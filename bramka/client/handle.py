"""One run, from the side of whoever started it."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar, cast

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import ApplicationError, FailureError
from temporalio.service import RPCError, RPCStatusCode

from bramka.activities import binding, restoring
from bramka.activities.not_found import ENDED, describe
from bramka.activities.witness import Witness
from bramka.client import reading, receipts
from bramka.client.reading import After, Reader
from bramka.core.base.data import JsonObject, readable
from bramka.core.base.errors import InvalidInput, NotFound, RunFailed
from bramka.core.base.ids import run_key
from bramka.core.base.runs import Run
from bramka.core.base.wire import (
    CallResult,
    ChatMessage,
    PendingApproval,
    Receipt,
    RunResult,
    RunState,
    Withdrawal,
    check_size,
)
from bramka.core.privacy.masking import MASK
from bramka.core.privacy.personal import PLACEHOLDER
from bramka.core.records.audit import AuditRecord
from bramka.core.records.events import ChatItem, EventType, RunEvent
from bramka.store import (
    Store,
    Tx,
    answers,
    approvals,
    audit,
    chat,
    erased,
    ledger,
    results,
    run_keys,
    runs,
    withdrawals,
)
from bramka.store.decisions import Signal
from bramka.store.transcripts import TASK

R = TypeVar("R", RunResult, CallResult)

A = TypeVar("A", RunResult, RunState)

POLL_SECONDS = 0.1
REFUSED_MESSAGE = "refused the message: it is not an open chat, or has too many unread messages"
_FIRST_PAUSE_SECONDS = 0.01
_WAIT = timedelta(seconds=5)


class RunHandle(Generic[R]):
    """An agent's run or a gated call. `Client` gives them out.

    Attributes:
        id: Its workflow id.
    """

    def __init__(self, temporal: Client, handle: WorkflowHandle[Any, Any], store: Store) -> None:
        self.id = handle.id
        self._temporal, self._handle, self._store = temporal, handle, store

    async def result(self) -> R:
        """Wait for it to end. In its answer, a sensitive value is masked unless the customer gave it.

        Raises:
            RunFailed: It failed, was cancelled, was terminated or timed out. Its `result` says what the run had done.
            NotFound: Temporal has no such run.
        """
        try:
            with self._existing():
                result = _parsed(await self._handle.result())
            return cast(R, await self._readable(result) if isinstance(result, RunResult) else result)
        except WorkflowFailureError as error:
            cause = error.cause
            details = cause.details if isinstance(cause, ApplicationError) else ()
            so_far = _parsed(details[0]) if details else await self._so_far()
            message = cause.message if isinstance(cause, FailureError) else str(cause)
            raise RunFailed(f"Run {self.id} did not finish: {message}", so_far) from error

    async def state(self) -> RunState:
        """Its phase, its turns and its latest answer. This needs a worker.

        Raises:
            NotFound: Temporal has no such run.
        """
        with self._existing():
            return await self._readable(RunState.model_validate(await (await self._working()).query("state")))

    async def pending(self) -> list[PendingApproval]:
        """The approvals that it waits for, in the order of their calls.

        Raises:
            NotFound: Temporal has no such run.
        """
        return [gate.shown for gate in await self._store.read(approvals.pending_in, (await self._describe())[0])]

    async def send(self, text: str, *, key: str | None = None) -> str:
        """Send a chat a message, without waiting for it to be heard.

        Args:
            text: The user's message.
            key: Your own id for it, of up to 256 characters. A chat hears a key once, so a request can be retried.

        Returns:
            Its id, which is `key` if you gave one. Give it to `reply` to wait for the answer.

        Raises:
            InvalidInput: It is blank or too long.
            NotFound: The chat has ended.
        """
        message = message_of(text, key)
        if key is None or not await self._has_heard(key):
            await self._signal("message", message.model_dump())
        return str(message.id)

    async def reply(self, message_id: str = TASK) -> ChatItem:
        """Wait for the end of the turn that answers a message. If its call needs a person, that waits for them too.

        Args:
            message_id: As `send` gave it. By default the task that the run was started with.

        Returns:
            The answer. Look at its `status`: a turn that a limit ended has no text.

        Raises:
            InvalidInput: The chat refused the message.
            NotFound: The run ended without answering it, or does not exist.
            RunFailed: The run failed before it began.
        """
        async with aclosing((await self._reader()).about(message_id)) as events:
            was_heard = False
            async for event in events:
                if message_id in event.answers:
                    return reading.item_of(event)
                was_heard |= event.type is EventType.MESSAGE and event.message_id == message_id
                if event.type is EventType.MESSAGE_IGNORED and event.message_id == message_id and not was_heard:
                    raise InvalidInput(f"Run {self.id} {REFUSED_MESSAGE}.")
        raise NotFound(f"Run {self.id} has ended without answering message {message_id!r}.")

    async def messages(self, after: After = None, *, limit: int = 100) -> list[ChatItem]:
        """One page of the chat as its customer may read it, oldest first, with the runs that it continues.

        It needs no worker, and works after the run has ended.

        Sensitive values are masked unless the customer gave them. An erased chat has no items, and a reset does not
        take back the turns that it undid. In a chat that release 0.1.0 started, the earlier turns have only messages,
        answers and approvals.

        Args:
            after: The last item of the page before, or an event, or the id of either.
            limit: How many to give, up to 1,000. A shorter page is the last for now.

        Raises:
            InvalidInput: `after` is not from this chat.
            NotFound: There is no such run.
        """
        if run := (await self._stored())[0]:
            return await Reader(self._temporal, self._store, run).items(after, limit)
        return []

    async def stream(self, after: After = None) -> AsyncGenerator[RunEvent, None]:
        """Its events as its customer may read them, from its start until it ends.

        An agent with `stream=True` gives text as it is written, and any other gives each answer as one piece.

        Such text goes through the store and not through Temporal's history. Its end is held back while it could be the
        start of a sensitive value, and past 64,000 characters the rest comes when the reply is finished. A run that is
        not a chat gives the text beside its calls only with `stream=True`. A reply comes whole, and the worker's log
        says why, if the agent has any of these:

        - A guardrail on answers other than `PrivacyRouter`. Leave answers out with `on=["input", "result"]`.
        - A reflection with a round left, a confidence threshold, or an `output` type.
        - An offered tool with a `Sensitive` argument, because the text before a call may repeat its value.
        - A model that does not stream.

        On PostgreSQL, each reading process has one more connection, on which it is woken. On SQLite, and behind
        PgBouncer, it polls every 50 ms.

        Args:
            after: The last event that you have seen, or an item of `messages`, or the id of either.

        Raises:
            InvalidInput: `after` is not from this chat.
            NotFound: There is no such run.
            RunFailed: The run failed before it began.
        """
        async with aclosing((await self._reader()).events(after)) as events:
            async for event in events:
                yield event

    async def withdraw(
        self, approval_id: str, *, reason: str | None = None, by: str | None = None, wait: timedelta = _WAIT
    ) -> Receipt:
        """Take back one of its calls that has not started. This needs no right to decide it.

        Keep the receipt's `detail` from the customer, because it can name an approver.

        Args:
            approval_id: The call's approval.
            reason: Why, for the model and the record.
            by: Who withdraws it, for the record.
            wait: How long to wait for a worker to judge it. After that the receipt says `queued`.

        Returns:
            The receipt. Look at its `counted`: it is false if the call has started.

        Raises:
            InvalidInput: An argument is unusable.
            NotFound: This run has no such approval.
        """
        fields = {"approval_id": approval_id, "reason": reason, "by": by, "request_id": uuid.uuid4().hex}
        sent = Withdrawal.from_outside(fields)
        check_size(signal := sent.model_dump(exclude_none=True))
        run = (await self._stored())[0]
        gate = await self._store.read(chat.approval_of, run.id, sent.approval_id) if run else None
        if not gate:
            raise NotFound(f"Run {self.id} has no approval {sent.approval_id!r}.")
        owner = await self._store.read(runs.latest, gate.run)
        if owner.ended_at is None:
            with suppress(NotFound), self._existing():
                await self._temporal.get_workflow_handle(owner.run.workflow_id).signal("withdraw", signal)
                return await receipts.within(self._store, str(sent.request_id), wait.total_seconds()) or receipts.QUEUED
        # No workflow is left to put it on record.
        await binding.check_server(self._temporal, self._store)
        late = Signal(str(sent.request_id), "withdraw", datetime.now(UTC), self._temporal.identity, signal)
        return await restoring.write(
            Witness(self._temporal, self._store), lambda tx: withdrawals.by_signal(tx, owner.run, late)
        )

    async def close(self) -> None:
        """End a chat, once its messages are answered.

        Raises:
            NotFound: The chat has ended.
        """
        await self._signal("close")

    async def cancel(self) -> None:
        """Cancel it and its open approvals. A call that has started is left to finish.

        Raises:
            NotFound: It has ended.
        """
        with self._existing():
            await (await self._working()).cancel()

    async def resume(self) -> None:
        """Have a failed run go on from the step that failed. Nothing that it had done is done again.

        Raises:
            InvalidInput: It has not failed, it failed on its input, or it was erased.
            NotFound: Temporal has no such run.
        """
        latest = self._temporal.get_workflow_handle(self.id)
        with self._existing():
            described = await latest.describe()
        if described.status is not WorkflowExecutionStatus.FAILED:
            status = described.status.name.lower().replace("_", " ") if described.status else "not known"
            raise InvalidInput(f"Run {self.id} is {status}, and only a failed run can be resumed.")
        await self._store.read(erased.refuse, key := (await self._describe())[0])
        if (run := await self._store.read(runs.get, key)) and run.lineage:
            raise InvalidInput(f"Run {self.id} is a sub-agent's, and its parent has been told that it failed.")
        if (
            task := await _task_that_failed(self._temporal.get_workflow_handle(self.id, run_id=described.run_id))
        ) is None:
            raise InvalidInput(f"Run {self.id} failed on its input, and not in a step. Start a new run.")
        request = ResetWorkflowExecutionRequest(
            namespace=self._temporal.namespace,
            identity=self._temporal.identity,
            workflow_execution=WorkflowExecution(workflow_id=self.id, run_id=described.run_id),
            workflow_task_finish_event_id=task,
            # The same for two who resume it at once, so that the second does not undo the first.
            request_id=str(uuid.uuid5(uuid.NAMESPACE_URL, described.run_id)),
            reason="Resumed from the step that failed",
        )
        await self._temporal.workflow_service.reset_workflow_execution(request, retry=True)
        self._handle = latest

    async def follow(self, after: int = 0) -> AsyncIterator[AuditRecord]:
        """Its audit records as they are written, until it ends.

        Args:
            after: The `seq` of the last record that you have seen.

        Raises:
            NotFound: Temporal has no such run.
        """
        key, is_open = await self._describe()
        idle = 0
        while (records := await self._store.read(audit.of_run, key, after)) or is_open:
            for record in records:
                yield record
                after = record.seq
            idle = 0 if records else idle + 1
            if idle % 10 == 1:
                latest, is_open = await self._describe()
                # Until its first record it may turn out to have joined another run. After that, its id was reused.
                key, is_open = (key, is_open and latest == key) if after else (latest, is_open)
            if is_open and not records:
                await asyncio.sleep(POLL_SECONDS)

    async def _describe(self) -> tuple[str, bool]:
        """The key in the store of the run that does its work, and whether it is still going."""
        with self._existing():
            latest = await self._handle.describe()
        is_open = latest.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
        own = run_key(self._temporal.namespace, self.id, latest.raw_info.first_run_id)
        return await self._store.read(run_keys.followed, own), is_open

    async def _stored(self) -> tuple[Run | None, bool]:
        """Its run, if that has begun, and whether it is still going. The store outlasts Temporal's retention."""
        try:
            key, is_open = await self._describe()
        except NotFound:
            if row := await self._store.read(chat.latest, self._temporal.namespace, self.id):
                return row.run, False
            raise
        return await self._store.read(runs.get, key), is_open

    async def _reader(self) -> Reader:
        """Waits for a worker to begin the run."""
        pause = _FIRST_PAUSE_SECONDS
        while (found := await self._stored())[0] is None:
            if not found[1]:
                await self.result()
                raise NotFound(f"Run {self.id} has ended, but is not in this store. Use the workers' BRAMKA_STORE.")
            await asyncio.sleep(pause := min(1.2 * pause, 1))
        return Reader(self._temporal, self._store, found[0])

    async def _has_heard(self, key: str) -> bool:
        """Also by a run that has ended, or that this one continues."""
        run = (await self._stored())[0]
        return run is not None and await self._store.read(chat.has_heard, run, key)

    async def _so_far(self) -> RunResult | CallResult | None:
        """What the store knows of a run that Temporal ended without a result."""
        run = await self._store.read(runs.get, (await self._describe())[0])
        if run is None or (latest := await describe(self._temporal, run)) is None or latest.status not in ENDED:
            return None
        status, witness = ENDED[latest.status], Witness(self._temporal, self._store)
        return await restoring.write(witness, lambda tx: _fenced(tx, run, status, latest.run_id))

    async def _readable(self, answered: A) -> A:
        """History is masked. The store has the answer with what the customer themselves gave."""
        text = readable(answered.output)
        if self._store.closed or not (MASK in text or PLACEHOLDER.search(text)):  # A handle may outlive its client.
            return answered
        run = (await self._describe())[0]
        return answered.but(output=await self._store.read(answers.for_customer, run, answered.output))

    async def _working(self) -> WorkflowHandle[Any, Any]:
        """The workflow that does its work: its own, or that of the run whose key it joined."""
        run = await self._store.read(runs.get, (await self._describe())[0])
        return (
            self._temporal.get_workflow_handle(run.workflow_id) if run and run.workflow_id != self.id else self._handle
        )

    async def _signal(self, name: str, *arguments: object) -> None:
        with self._existing():
            await (await self._working()).signal(name, args=arguments)

    @contextmanager
    def _existing(self) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            raise NotFound(f"Run {self.id} has ended, or never existed.") from None


def message_of(text: str, key: str | None) -> ChatMessage:
    message = ChatMessage.from_outside({"text": text, "id": uuid.uuid4().hex if key is None else key})
    check_size(message.model_dump())
    return message


def _parsed(result: JsonObject) -> RunResult | CallResult:
    return CallResult.model_validate(result) if "outcome" in result else RunResult.model_validate(result)


def _fenced(tx: Tx, run: Run, ended: str, execution: str) -> RunResult | CallResult:
    """No worker may have noticed the end yet, and a call that is reported as not run must not start afterwards."""
    ledger.abandon(tx, run, None, f"the run ended ({ended})", claims_too=True)
    runs.note_fenced(tx, run.id, execution)
    return results.of_run(tx, run, ended, runs.latest(tx, run.id).head)


async def _task_that_failed(execution: WorkflowHandle[Any, Any]) -> int | None:
    """The workflow task that scheduled the first activity to fail for good."""
    tasks: dict[int, int] = {}
    async for event in execution.fetch_history_events():
        if event.HasField("activity_task_scheduled_event_attributes"):
            tasks[event.event_id] = event.activity_task_scheduled_event_attributes.workflow_task_completed_event_id
        elif scheduled := event.activity_task_failed_event_attributes.scheduled_event_id:
            return tasks[scheduled]
    return None
