"""Testing an agent through the real loop, gate and ledger, with no key and nothing to set up."""

import asyncio
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

import temporalio.client
from temporalio.service import RPCError

from bramka.activities import binding
from bramka.activities.witness import Witness
from bramka.client import Client, RunHandle
from bramka.core.base.errors import InvalidInput, NotFound
from bramka.core.base.wire import PendingApproval, Receipt, Verdict
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.sub_agents import substituted
from bramka.core.gate.signing import ANYONE, ApproverKey, SigningKey
from bramka.store import keys, quotas
from bramka.workers import worker
from bramka.workers.devserver import dev_server

_PATIENCE = timedelta(seconds=60)


class Harness:
    """A Temporal dev server, a worker in this process and a temporary store, for the length of an `async with`.

    It uses the `temporal` program as `bramka dev` does, and may download it the first time. Harnesses that share a
    server do not meet, because each has its own task queue and store. `approval` waits for up to 60 seconds.

    Args:
        agents: The agents to serve. Each also stands in for any sub-agent of its name, so that can be scripted too.
        temporal: A Temporal client, to share one server between tests.
        store: A store's URL, in place of a temporary one.
        lock: The path of a `bramka.lock` to enforce.
        deps: What tools and rules get as `deps`, in place of what any agent's `lifespan` would yield.

    Attributes:
        client: Starts runs on its worker.
        task_queue: The queue that its worker serves, which is its own.

    Example:
        >>> async def test_a_refund_waits(agent):
        ...     async with Harness(agent) as test:
        ...         run = await test.client.start(agent.name, "Refund order A1.")
        ...         await test.approve(await test.approval(run))
    """

    client: Client

    def __init__(
        self,
        *agents: Agent,
        temporal: temporalio.client.Client | None = None,
        store: str | None = None,
        lock: Path | None = None,
        deps: object = ...,
    ) -> None:
        agents = tuple(substituted(agents, **({} if deps is ... else {"lifespan": lambda: nullcontext(deps)})))
        self._key: SigningKey | None = None
        self._agents, self._temporal, self._store = agents, temporal, store
        self._lock = lock
        self._stack = AsyncExitStack()
        self.task_queue = f"bramka-test-{uuid.uuid4().hex[:12]}"

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            temporal = self._temporal or (await stack.enter_async_context(dev_server())).client
            store = self._store or f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/store.db"
            if self._temporal:
                stack.push_async_callback(
                    self._end_markers, temporal, markers := [binding.workflow_id(self.task_queue)]
                )
            await stack.enter_async_context(
                worker.running(
                    temporal,
                    self._agents,
                    task_queue=self.task_queue,
                    store=store,
                    lock=self._lock,
                    grace=timedelta(0),
                    alone=True,
                )
            )
            self.client = await Client.connect(temporal, store=store, task_queue=self.task_queue)
            stack.push_async_callback(self.client.close)
            if self._temporal and not self._store:
                markers.append(Witness(temporal, self.client._store).id)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @staticmethod
    async def _end_markers(temporal: temporalio.client.Client, workflow_ids: list[str]) -> None:
        """A shared server is not left with workflows for a queue and a store that are gone."""
        for workflow_id in workflow_ids:
            with suppress(RPCError):
                await temporal.get_workflow_handle(workflow_id).terminate(reason="The test has ended")

    async def approval(self, run: RunHandle[Any]) -> PendingApproval:
        """Wait for a run's next approval.

        Args:
            run: The run.

        Raises:
            NotFound: The run ended without asking.
        """
        async with asyncio.timeout(_PATIENCE.total_seconds()):
            async for _ in run.follow():
                if pending := await run.pending():
                    return pending[0]
        raise NotFound(f"Run {run.id} ended without asking for an approval: {await run.result()!r}")

    async def approve(
        self, approval: PendingApproval, approver: str = "tester", *, groups: Sequence[str] = ()
    ) -> Receipt:
        """Approve a call, and wait for the receipt. Where the policy lists people, the decision is really signed.

        Args:
            approval: What to approve.
            approver: Who approves.
            groups: The groups that they are in.

        Raises:
            InvalidInput: The decision did not count.
        """
        return await self._decide(approval, Verdict.APPROVE, approver, groups)

    async def deny(
        self,
        approval: PendingApproval,
        comment: str | None = None,
        approver: str = "tester",
        *,
        groups: Sequence[str] = (),
    ) -> Receipt:
        """Deny a call, and wait for the receipt.

        Args:
            approval: What to deny.
            comment: Why, for the model.
            approver: Who denies.
            groups: The groups that they are in.

        Raises:
            InvalidInput: The decision did not count.
        """
        return await self._decide(approval, Verdict.DENY, approver, groups, comment=comment)

    async def amend(
        self,
        approval: PendingApproval,
        arguments: Mapping[str, Any],
        approver: str = "tester",
        *,
        groups: Sequence[str] = (),
    ) -> Receipt:
        """Correct a call and approve it, and wait for the receipt. If others must approve too, a new approval waits.

        Args:
            approval: What to amend.
            arguments: The changed ones.
            approver: Who amends.
            groups: The groups that they are in.

        Raises:
            InvalidInput: The amendment was refused, or did not count.
        """
        return await self._decide(approval, Verdict.AMEND, approver, groups, arguments=arguments)

    async def answer(
        self, approval: PendingApproval, text: str, approver: str = "tester", *, groups: Sequence[str] = ()
    ) -> Receipt:
        """Answer a question from `AskPerson`, and wait for the receipt.

        Args:
            approval: The question.
            text: The answer.
            approver: Who answers.
            groups: The groups that they are in.

        Raises:
            InvalidInput: The answer did not count.
        """
        return await self._decide(approval, Verdict.ANSWER, approver, groups, comment=text)

    async def advance(self, by: timedelta) -> None:
        """Move the time that quotas see. Deadlines keep to the real time.

        Args:
            by: How far forward.

        Raises:
            InvalidInput: It is backward.
        """
        if by < timedelta(0):
            raise InvalidInput("The time that quotas see only moves forward.")
        await self.client._store.write(quotas.advance, by)

    async def _decide(
        self, approval: PendingApproval, verdict: Verdict, approver: str, groups: Sequence[str], **more: Any
    ) -> Receipt:
        # An amendment may come under a policy that lists people, though its original did not.
        key = await self._signing_key() if approval.signed or verdict is Verdict.AMEND else None
        receipt = await self.client.decide(
            approval.approval_id, verdict, approver, key=key, groups=groups, wait=_PATIENCE, **more
        )
        if not receipt.counted:
            raise InvalidInput(f"The decision of {approver} did not count. It is {receipt.status}: {receipt.detail}")
        return receipt

    async def _signing_key(self) -> SigningKey:
        """A service's key, which may name anyone, for as long as the harness lasts."""
        if self._key is None:
            key, store = SigningKey(SigningKey.new_pem()), self.client._store
            await store.write(keys.add, ApproverKey.from_pem(key.public_pem, ANYONE, [ANYONE]), "harness")
            self._stack.push_async_callback(store.write, keys.revoke, key.id, "harness")
            self._key = key
        return self._key
