"""Starting, following and deciding runs from a service."""

import getpass
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import temporalio.client
from temporalio.client import WorkflowHandle
from temporalio.exceptions import WorkflowAlreadyStartedError

from bramka.activities import binding, restoring
from bramka.activities.not_found import describe, unless_not_found
from bramka.activities.witness import Witness
from bramka.client import connection, receipts
from bramka.client.handle import RunHandle, message_of
from bramka.client.sending import OWNER_MEMO, Sender, owner_of
from bramka.core.base.data import JsonObject
from bramka.core.base.errors import InvalidInput, NotFound
from bramka.core.base.limits import Limits
from bramka.core.base.runs import Run
from bramka.core.base.wire import (
    STARTER_MEMO,
    TASK_QUEUE,
    WORKFLOW_TASK_TIMEOUT,
    CallInput,
    CallResult,
    Decision,
    PendingApproval,
    Receipt,
    RunInput,
    RunResult,
    Start,
    Verdict,
    as_json,
    check_size,
)
from bramka.core.gate.people import Viewer
from bramka.core.gate.signing import SigningKey
from bramka.core.gate.values import input_digest
from bramka.store import (
    Store,
    Tx,
    approvals,
    decisions,
    ledger,
    run_keys,
    runs,
    sent_decisions,
    stored_arguments,
    visible,
)
from bramka.store.decisions import Signal
from bramka.workflows.display import run_summary

_INPUT_MEMO = "bramka_input"
_SLOW_SECONDS = 0.5
"""After this, everyone is shown that a decision waits for a worker."""


class Client:
    """Starts runs, lists approvals and sends decisions. Make one with `Client.connect`, and close it when done.

    Signals go through Temporal. Lists, progress and receipts come from the store, so they need no worker.

    Attributes:
        temporal: Its Temporal client.
        user: The `starter` of the runs for which none is given.

    Example:
        >>> async def main():
        ...     async with await Client.connect() as client:
        ...         run = await client.start("support", "Order A1 came broken.")
        ...         print((await run.result()).output)
    """

    def __init__(self, temporal: temporalio.client.Client, store: Store, task_queue: str) -> None:
        self.temporal = temporal
        self.user = _login_name()
        self._store = store
        self._task_queue = task_queue

    @classmethod
    async def connect(
        cls, temporal: temporalio.client.Client | None = None, *, store: str | None = None, task_queue: str = TASK_QUEUE
    ) -> Self:
        """Connect to Temporal, and open the store.

        Args:
            temporal: Your own Temporal client. By default one is made from the `TEMPORAL_*` settings and
                `BRAMKA_CODEC`.
            store: The URL of the store that the workers use. By default `BRAMKA_STORE`.
            task_queue: The queue that the workers serve.

        Raises:
            SetupError: Temporal cannot be reached.
            StoreError: The store cannot be reached, does not exist, or needs `bramka migrate`.
        """
        return cls(temporal or await connection.connect(), await Store.open(store), task_queue)

    async def close(self) -> None:
        """Close the store. Runs go on."""
        await self._store.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(
        self,
        agent: str,
        task: str,
        *,
        id: str | None = None,
        tenant: str | None = None,
        triggered_by: str | None = None,
        starter: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        chat: bool = False,
        continue_from: str | None = None,
    ) -> RunHandle[RunResult]:
        """Start a run of an agent, without waiting for it.

        Args:
            agent: The agent's name.
            task: What it is to do. A chat may start with none.
            id: Its workflow id. By default a new one.
            tenant: Whose it is. One tenant's memories, keys, denials and records are apart from another's.
            triggered_by: Who or what it is for, as approvers will read it.
            starter: The person behind it, who may not approve its calls unless the policy says so. By default
                `BRAMKA_USER`, or else this process's login name.
            key: A later start with this agent, tenant and key joins the first, even a finished one.
            context: Trusted data for tools and rules. The model does not see it.
            limits: Tighter limits for this run.
            chat: Whether it waits for another message after each answer.
            continue_from: The id of an ended run of this agent, tenant and context, whose conversation it starts with.

        Raises:
            InvalidInput: The input is unusable, or a run with this `id` is still going.
        """
        fields = as_json(agent=agent, task=task, triggered_by=triggered_by, starter=starter, key=key, context=context)
        fields |= {"limits": limits, "chat": chat, "tenant": tenant, "continue_from": continue_from}
        return RunHandle(self.temporal, await self._start("AgentRun", RunInput.from_outside(fields), id), self._store)

    async def send(
        self,
        agent: str,
        text: str,
        *,
        id: str,
        key: str | None = None,
        tenant: str | None = None,
        triggered_by: str | None = None,
        starter: str | None = None,
        context: Mapping[str, Any] | None = None,
        limits: Limits | None = None,
        wait: timedelta = timedelta(seconds=5),
    ) -> str:
        """Send a message to a chat. One that does not exist is started, and one that was closed or went idle goes on.

        Args:
            agent: The agent's name.
            text: The user's message.
            id: The chat's workflow id. `run(id)` gives its handle.
            key: Your own id for the message. A chat hears a key once, so a request can be retried.
            tenant: Whose chat it is.
            triggered_by: Who or what it is for, as approvers will read it.
            starter: The person behind it, as in `start`.
            context: Trusted data for tools and rules. It must be the same for each of a chat's messages.
            limits: Tighter limits, if this starts a run.
            wait: How long to wait for a worker to hear it. After that Temporal keeps it for one.

        Returns:
            The message's id, which is `key` if you gave one.

        Raises:
            InvalidInput: The input is unusable, the chat refused the message, or `id` is not a chat with this agent,
                tenant and context.
            NotFound: The chat was stopped by its budget, a guardrail, a failure or a person.
            RunFailed: The chat could not begin.
        """
        fields = as_json(agent=agent, task="", triggered_by=triggered_by, starter=starter, context=context)
        start = RunInput.from_outside(fields | {"limits": limits, "chat": True, "tenant": tenant})
        if not (isinstance(id, str) and id.strip()):
            raise InvalidInput("id= is the chat's workflow id, and cannot be blank.")
        sender = Sender(self.temporal, self._store, self.run(id), lambda start: self._start("AgentRun", start, id))
        return await sender.send(start, message_of(text, key), wait)

    async def start_call(
        self,
        agent: str,
        tool: str,
        arguments: Mapping[str, Any],
        *,
        id: str | None = None,
        tenant: str | None = None,
        triggered_by: str | None = None,
        starter: str | None = None,
        key: str | None = None,
        context: Mapping[str, Any] | None = None,
        rationale: str | None = None,
    ) -> RunHandle[CallResult]:
        """Start one call of an agent's tool, through its gate and with no model, without waiting for it.

        Args:
            agent: The name of the agent whose tool and policy to use.
            tool: The tool's name.
            arguments: The tool's arguments. Those marked `Sensitive` go to the store, and not to Temporal's history.
            id: Its workflow id. By default a new one.
            tenant: Whose it is. One tenant's memories, keys, denials and records are apart from another's.
            triggered_by: Who or what it is for, as approvers will read it.
            starter: The person behind it, who may not approve its calls unless the policy says so. By default
                `BRAMKA_USER`, or else this process's login name.
            key: A later start with this agent, tenant and key joins the first, even a finished one.
            context: Trusted data for tools and rules. The model does not see it.
            rationale: Why you want the call, for the approver. Nothing checks it, and no rule gets it.

        Raises:
            InvalidInput: The input is unusable, or a call with this `id` is still going.
        """
        fields = as_json(agent=agent, tool=tool, triggered_by=triggered_by, starter=starter, key=key, context=context)
        start = CallInput.from_outside(fields | as_json(arguments=arguments, tenant=tenant, rationale=rationale))
        check_size(start.as_sent())
        if await self._store.read(stored_arguments.sensitive, start.agent, start.tool, start.arguments):
            start = await self._store.write_durably(stored_arguments.take_from, start)
        try:
            handle = await self._start("GatedCall", start, id)
        except InvalidInput:
            await self._discard(start)
            raise
        if handle.first_execution_run_id is None:  # It joined one that is going, and started nothing.
            await self._discard(start)
        return RunHandle(self.temporal, handle, self._store)

    def run(self, workflow_id: str) -> RunHandle[RunResult]:
        """Pick up an agent's run that is already started.

        Args:
            workflow_id: Its id. Nothing is looked up until the handle is used.
        """
        return RunHandle(self.temporal, self.temporal.get_workflow_handle(workflow_id), self._store)

    def call(self, workflow_id: str) -> RunHandle[CallResult]:
        """Pick up a gated call that is already started.

        Args:
            workflow_id: Its id. Nothing is looked up until the handle is used.
        """
        return RunHandle(self.temporal, self.temporal.get_workflow_handle(workflow_id), self._store)

    async def pending(
        self, limit: int = 100, after: PendingApproval | None = None, *, tenant: str | None = None
    ) -> list[PendingApproval]:
        """One page of all runs' approvals, by deadline.

        Args:
            limit: How many to give.
            after: The last one of the page before.
            tenant: Only this tenant's.
        """
        viewer = Viewer(tenants=None if tenant is None else (tenant,))
        gates = await self._store.read(
            visible.pending, viewer, limit, (after.expires_at, after.approval_id) if after else None
        )
        return [gate.shown for gate in gates]

    async def decide(
        self,
        approval_id: str,
        verdict: Verdict | str,
        approver: str,
        *,
        comment: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        key: SigningKey | None = None,
        groups: Sequence[str] = (),
        wait: timedelta = timedelta(seconds=5),
        request_id: str | None = None,
    ) -> Receipt:
        """Send a decision, and wait for its receipt.

        Args:
            approval_id: The approval, as `pending` gives it.
            verdict: `approve`, `deny`, `deny_always`, `amend` or `answer`.
            approver: Who decides.
            comment: Why. The model gets it too.
            arguments: For `amend`, the changed ones. Those marked `Sensitive` go to the store, and not to history.
            key: Signs the decision, which a policy that lists approvers or groups needs.
            groups: The approver's groups. They count only with the key of a service.
            wait: How long to wait for a worker to judge it. After that the receipt says `queued`.
            request_id: Your own name for this decision, under which its receipt is stored. By default a random one.

        Returns:
            The receipt. Look at its `counted`: a decision that is ignored raises nothing.

        Raises:
            InvalidInput: The verdict or the name is unusable.
            NotFound: The store has no such approval, or it is in another namespace.
            SetupError: Its run is on another Temporal server.
        """
        fields = {"approval_id": approval_id, "verdict": verdict, "approver": approver, "comment": comment}
        request_id = request_id or uuid.uuid4().hex
        decision = Decision.from_outside({**fields, "request_id": request_id} | as_json(arguments=arguments))
        gate = await self._store.read(approvals.require, decision.approval_id)
        row = await self._store.read(runs.latest, gate.run)
        if row.run.namespace != self.temporal.namespace:
            raise NotFound(f"That approval is in the namespace {row.run.namespace!r}. Set TEMPORAL_NAMESPACE.")
        if decision.verdict is Verdict.AMEND and decision.arguments and gate.pending:
            decision = await self._store.write_durably(stored_arguments.take_from_amendment, gate.shown, decision)
        if key:
            decision = decision.but(
                token=key.sign(
                    gate.shown,
                    decision.verdict,
                    decision.approver,
                    groups,
                    arguments=decision.arguments,
                    stored_arguments=decision.stored_arguments,
                )
            )
        sent, sent_at = (
            {name: v for name, v in decision.model_dump(mode="json").items() if v is not None},
            datetime.now(UTC),
        )
        if not ((gate.pending or row.ended_at is None) and await unless_not_found(self._signal(row.run, sent))):
            return await self._record_late(row.run, decision, sent)
        at_first = min(wait.total_seconds(), _SLOW_SECONDS)
        if (receipt := await receipts.within(self._store, request_id, at_first)) is None:
            await self._store.write(sent_decisions.note, decision, sent_at)
            receipt = await receipts.within(self._store, request_id, wait.total_seconds() - at_first)
        return receipt or gate.closed_receipt(sent_at) or receipts.QUEUED

    async def answer(
        self,
        approval_id: str,
        text: str,
        approver: str,
        *,
        key: SigningKey | None = None,
        groups: Sequence[str] = (),
        wait: timedelta = timedelta(seconds=5),
    ) -> Receipt:
        """Answer a question that a model has asked with `AskPerson`, and wait for the receipt.

        Args:
            approval_id: The question, as `pending` gives it.
            text: The answer, which the model gets as the tool's result.
            approver: Who answers.
            key: Signs the answer, which a policy that lists approvers or groups needs.
            groups: The approver's groups. They count only with the key of a service.
            wait: How long to wait for a worker to judge it. After that the receipt says `queued`.

        Raises:
            InvalidInput: The name is unusable.
            NotFound: The store has no such approval.
        """
        return await self.decide(approval_id, Verdict.ANSWER, approver, comment=text, key=key, groups=groups, wait=wait)

    async def _discard(self, start: CallInput) -> None:
        if start.stored_arguments:
            await self._store.write(stored_arguments.discard, start.stored_arguments)

    async def _signal(self, run: Run, sent: JsonObject) -> bool:
        await self.temporal.get_workflow_handle(run.workflow_id).signal("decide", sent)
        return True

    async def _record_late(self, run: Run, decision: Decision, sent: JsonObject) -> Receipt:
        """No workflow is left to put this decision on record, so the client does. It cannot approve anything."""
        await binding.check_server(self.temporal, self._store)
        await restoring.check(witness := Witness(self.temporal, self._store))
        if (await self._store.read(approvals.require, decision.approval_id)).pending and not await self._has_ended(run):
            raise NotFound(f"Temporal does not know of run {run.workflow_id} yet, so nothing was decided. Try again.")
        signal = Signal(decision.request_id or "", "decide", datetime.now(UTC), self.temporal.identity, sent)
        return await restoring.write(witness, lambda tx: _record_late(tx, run, decision.approval_id, signal))

    async def _has_ended(self, run: Run) -> bool:
        """A standby cluster that lags has not heard of a run that is going."""
        return bool(await describe(self.temporal, run)) or not (await binding.namespace_of(self.temporal)).replicated

    async def _start(self, workflow: str, start: Start, workflow_id: str | None) -> WorkflowHandle[Any, Any]:
        check_size(sent := start.as_sent())
        memo = {} if start.starter else {STARTER_MEMO: self.user}
        if isinstance(start, RunInput) and start.chat:
            memo[OWNER_MEMO] = owner_of(self._store, start)
        if start.key:
            key = run_keys.hashed(self._store.key, start.agent, start.tenant, start.key, input_digest(start))
            memo[_INPUT_MEMO] = f"{key.id[:16]}{key.input[:16]}"
            first = await self._store.read(run_keys.holder, key)
            if first and first.same_input and (await self._store.read(runs.latest, first.run.id)).ended_at is None:
                return self.temporal.get_workflow_handle(first.run.workflow_id)
        workflow_id = workflow_id or f"{start.agent.replace(' ', '-')}-{uuid.uuid4().hex[:12]}"
        try:
            return await self.temporal.start_workflow(
                workflow,
                sent,
                id=workflow_id,
                task_queue=self._task_queue,
                static_summary=run_summary(start),
                memo=memo,
                task_timeout=WORKFLOW_TASK_TIMEOUT,
            )
        except WorkflowAlreadyStartedError:
            going = self.temporal.get_workflow_handle(workflow_id)
            if start.key and await (await going.describe()).memo_value(_INPUT_MEMO, "") == memo[_INPUT_MEMO]:
                return going
            raise InvalidInput(f"A run with the id {workflow_id!r} is still going. Choose another id.") from None


def _login_name() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("BRAMKA_USER", "").strip() or getpass.getuser()
    return ""


def _record_late(tx: Tx, run: Run, approval_id: str, signal: Signal) -> Receipt:
    gate = approvals.require(tx, approval_id)
    if gate.pending:
        ledger.abandon(tx, run, [gate.call_id], "the run has ended")
    return decisions.decide(tx, run, signal, lambda _: None)
