"""Closes what a run leaves open when it ends from outside, and asks again about unknown calls.

A run that is terminated, times out or is reset runs no more code, so every worker looks for those. It is safe for
several to do it at once.
"""

import asyncio
import random
from contextlib import suppress
from datetime import datetime, timedelta

from cachetools import LRUCache
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.service import RPCError

from bramka.activities import forwarding, restoring, signals, telemetry
from bramka.activities.not_found import ENDED, describe, unless_not_found
from bramka.activities.reconciling import reconcile
from bramka.activities.runtime import Runtime
from bramka.core.base.data import timestamp
from bramka.core.base.errors import NotFound
from bramka.core.base.ids import child_workflow_id
from bramka.core.base.runs import Run, Status
from bramka.core.base.steps import RECHECK_SIGNAL, STEPS_QUERY
from bramka.core.gate.call_record import CallRecord
from bramka.store import (
    Tx,
    approvals,
    calls,
    chat,
    decisions,
    deployment,
    erased,
    ledger,
    marks,
    rechecks,
    runs,
    secrets,
    transcripts,
    trees,
    versions,
    withdrawals,
)
from bramka.store.current import using_store
from bramka.store.decisions import Signal
from bramka.workers import deploys
from bramka.workers.periodic import every

PERIOD = 3.0
_SWEEP = 10
"""Runs checked each period whatever Temporal's list says, which can lag, and forgets."""
_LISTING_WORKERS = 3
"""How many of a queue's workers list the runs that ended in a period, on average."""
_REPLICATION_LAG = timedelta(minutes=10)
"""A standby cluster may not know of a run this young."""
_LIST_LAG = timedelta(minutes=1)
_UNKNOWN_PERIOD = 15.0
_RECHECK_PERIOD = 0.25
_RPC_TIMEOUT = timedelta(seconds=10)


async def serve(runtime: Runtime, client: Client) -> None:
    reconciler = Reconciler(runtime, client)
    with using_store(runtime.store):
        await asyncio.gather(
            every(PERIOD, reconciler.check_ended, name="reconciler"),
            every(PERIOD, reconciler.check_store, name="reconciler"),
            every(deployment.REPORT_EVERY.total_seconds(), reconciler.report, name="reconciler"),
            every(PERIOD, reconciler.sweep, name="reconciler"),
            every(_RECHECK_PERIOD, reconciler.send_rechecks, name="reconciler"),
            every(versions.REPORT_EVERY.total_seconds(), runtime.report_versions, name="reconciler", wait_first=True),
            every(deploys.PERIOD, deploys.WaitingCalls(runtime, client).check, name="reconciler"),
            every(_UNKNOWN_PERIOD, reconciler.ask_about_unknowns, name="reconciler"),
        )


class Reconciler:
    def __init__(self, runtime: Runtime, client: Client) -> None:
        self._runtime, self._store, self._client = runtime, runtime.store, client
        self._listed_until = self._store.now() - timedelta(hours=1)
        self._checked: LRUCache[str, bool] = LRUCache(20_000)
        self._workers = 1
        self._swept_to = ""
        self._asked_to: tuple[datetime, str] | None = None

    async def check_store(self) -> None:
        """Look whether the store has gone back, and tell Temporal how far it has come."""
        witness = self._runtime.witness
        await restoring.check(witness)
        await witness.mark(await self._store.read(marks.progress))
        await witness.renew_if_long()

    async def report(self) -> None:
        secrets.drop_unused()
        await self._runtime.report()
        # All workers of a namespace share one small allowance of visibility calls.
        queue = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=self._runtime.task_queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        self._workers = len(
            (await self._client.workflow_service.describe_task_queue(queue, timeout=_RPC_TIMEOUT)).pollers
        )

    async def check_ended(self) -> None:
        if random.random() * self._workers > _LISTING_WORKERS:
            return
        now = self._store.now()
        query = (
            "WorkflowType IN ('AgentRun', 'GatedCall')"
            " AND ExecutionStatus IN ('Terminated', 'TimedOut', 'Canceled', 'Failed')"
            f" AND CloseTime > '{timestamp(self._listed_until - _LIST_LAG)}'"
        )
        async for ended in self._client.list_workflows(query, rpc_timeout=_RPC_TIMEOUT):
            if ended.run_id not in self._checked:
                found = await self._store.read(runs.running_as, ended.id)
                if ended.parent_id and not found:  # A sub-agent that never began cannot tell its parent.
                    await self._store.write(_recheck_parents, ended.parent_id, ended.id)
                if not found:
                    await self._judge_last_signals(ended.id)
                if all([await self._check(row.run, reset=True) for row in found]):
                    self._checked[ended.run_id] = True
        self._listed_until = now

    async def sweep(self) -> None:
        found = await self._store.read(runs.running, _SWEEP, self._swept_to)
        self._swept_to = found[-1].run.id if len(found) == _SWEEP else ""
        for row in found:
            await self._check(row.run, reset=await self._store.read(_left_behind, row.run.id, row.head))

    async def send_rechecks(self) -> None:
        while await self._store.read(rechecks.any_due) and (due := await self._store.write(rechecks.take, 50)):
            await asyncio.gather(*map(self._recheck, set(due.values())))
            await self._store.write(rechecks.done, due)

    async def _recheck(self, run_id: str) -> None:
        if (run := await self._store.read(runs.get, run_id)) is None:  # A restore has lost it.
            return
        is_here = run.namespace == self._client.namespace and await describe(self._client, run)
        if is_here and not await self._cancel_if_stopped(run):
            await unless_not_found(self._client.get_workflow_handle(run.workflow_id).signal(RECHECK_SIGNAL))

    async def _cancel_if_stopped(self, run: Run) -> bool:
        """Say whether it is a sub-agent's run that nothing waits for any more."""
        if stopped := bool(run.lineage) and await self._store.read(_is_orphan, run):
            await unless_not_found(self._client.get_workflow_handle(run.workflow_id).cancel())
        return stopped

    async def ask_about_unknowns(self) -> None:
        found = await self._store.read(calls.unknown, 50, self._asked_to)
        self._asked_to = (found[-1].started_at, found[-1].id) if len(found) == 50 and found[-1].started_at else None
        for call in found:
            with suppress(NotFound):  # Another worker's agent.
                await reconcile(self._runtime, await self._runtime.active_run(call.run, call.manifest), call)

    async def _check(self, run: Run, reset: bool) -> bool:
        """Say whether the check was conclusive."""
        if run.namespace != self._client.namespace:
            return True
        latest = await describe(self._client, run)
        lagging = self._runtime.namespace.replicated and self._store.now() - run.started_at < _REPLICATION_LAG
        if latest is None and (lagging or not await self._is_ours()):
            return False
        if latest is None or latest.status in ENDED:
            await self._close(run, latest)
            return True
        return await self._cancel_if_stopped(run) or not reset or await self._close_other_branches(run)

    async def _is_ours(self) -> bool:
        """Whether the store's runs are on this worker's Temporal server."""
        namespace = self._runtime.namespace
        return await self._store.read(deployment.namespace_id, namespace.name) == namespace.id

    async def _close(self, run: Run, latest: WorkflowExecutionDescription | None) -> None:
        status = ENDED[latest.status] if latest and latest.status else Status.TERMINATED
        execution = latest.run_id if latest else run.first_execution
        unread = await self._last_signals(run, latest)
        if await restoring.write(self._runtime.witness, lambda tx: _close(tx, run, status, execution, unread)):
            telemetry.run_ended(run, status)

    async def _last_signals(self, run: Run, latest: WorkflowExecutionDescription | None) -> list[Signal]:
        """Those of the execution before it too, which may have continued as new with some unread."""
        execution, since = (latest.run_id, latest.start_time) if latest else (run.first_execution, run.started_at)
        return await signals.read_since(self._client, run.workflow_id, execution, since)

    async def _judge_last_signals(self, workflow_id: str) -> None:
        """A workflow that is stopped just after it has closed its record may have signals that it never read."""
        row = await self._store.read(chat.latest, self._client.namespace, workflow_id)
        if row is None or (latest := await describe(self._client, row.run)) is None or latest.status not in ENDED:
            return
        if row.ended_at and (sent := await self._last_signals(row.run, latest)):
            await restoring.write(self._runtime.witness, lambda tx: _judge_if_ended(tx, row.run, sent))

    async def _close_other_branches(self, run: Run) -> bool:
        """After a reset, close the approvals and claims of steps that the workflow is no longer on."""
        # The store first and the workflow second. An approval or a claim exists only once a workflow has its step,
        # so if the workflow is on another step afterwards, it is not coming back to this one.
        asked = await self._store.read(_asked_or_claimed, run.id)
        if not asked or run.workflow_type == "GatedCall":  # A GatedCall comes back to the same call.
            return True
        try:
            steps = await self._client.get_workflow_handle(run.workflow_id).query(STEPS_QUERY, rpc_timeout=_RPC_TIMEOUT)
        except (RPCError, WorkflowQueryFailedError):
            return False
        stale = [call.id for call in asked if call.entry not in steps]
        await restoring.write(
            self._runtime.witness, lambda tx: ledger.abandon(tx, run, stale, "the run was reset", claims_too=True)
        )
        return True


def _asked_or_claimed(tx: Tx, run: str) -> list[CallRecord]:
    unfinished = calls.unfinished(tx, run)
    return [
        call for call in unfinished if call.started_at or approvals.of_call(tx, call) or trees.child_of(tx, call.id)
    ]


def _is_orphan(tx: Tx, run: Run) -> bool:
    return bool(trees.stopped(tx, run)) and runs.latest(tx, run.id).ended_at is None


def _recheck_parents(tx: Tx, parent: str, child: str) -> None:
    waiting = (call for row in runs.running_as(tx, parent) for call in calls.unfinished(tx, row.run.id))
    rechecks.add(tx, [call.run for call in waiting if child_workflow_id(parent, call.id) == child])


def _left_behind(tx: Tx, run: str, head: str) -> bool:
    if not (elsewhere := [call for call in _asked_or_claimed(tx, run) if call.entry != head]):
        return False
    branch = transcripts.Ancestors(tx, run, head)  # A chat's parked steps are on it.
    return any(call.entry not in branch for call in elsewhere)


def _close(tx: Tx, run: Run, status: str, execution: str, unread: list[Signal]) -> bool:
    ledger.abandon(tx, run, None, f"the run ended ({status})", claims_too=True)
    _judge(tx, run, unread)
    return ledger.end_run(tx, run, status, execution)


def _judge_if_ended(tx: Tx, run: Run, sent: list[Signal]) -> None:
    """A reset may have brought it back meanwhile, to judge them itself. An erased run takes no more content."""
    trees.lock(tx, run)
    if runs.latest(tx, run.id).ended_at and not erased.is_erased(tx, run.id):
        _judge(tx, run, sent)


def _judge(tx: Tx, run: Run, unread: list[Signal]) -> None:
    if restores := marks.restores(tx):  # An earlier one may have counted, and would go on record as ignored.
        unread = [signal for signal in unread if signal.at > restores[-1].detected_at]
    for owner, sent in forwarding.by_owner(tx, run, unread).items():
        for signal in sent:
            if signal.name == "withdraw":
                withdrawals.by_signal(tx, runs.require(tx, owner), signal)
            else:
                decisions.decide(tx, runs.require(tx, owner), signal, lambda _: None)
