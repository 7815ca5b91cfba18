"""Has the calls that wait follow a deploy at once, and not only when somebody has approved them."""

from contextlib import suppress

from cachetools import LRUCache
from temporalio.client import Client

from bramka.activities import redeploying
from bramka.activities.live import LiveAgent
from bramka.activities.not_found import describe
from bramka.activities.runtime import Outdated, Runtime
from bramka.activities.validation import CallValidator
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.privacy.masking import Masker
from bramka.store import approvals, calls, redeploys
from bramka.workers.periodic import logging_failure

PERIOD = 5.0
_CALLS_A_PERIOD = 2_000
"""A round reads every waiting call, so each time this many wait, a period is left out. The cost then stays flat."""


class WaitingCalls:
    def __init__(self, runtime: Runtime, client: Client) -> None:
        self._runtime, self._client = runtime, client
        self._queues: LRUCache[str, str] = LRUCache(20_000)
        self._first_round = True
        self._periods_off = 0

    async def check(self) -> None:
        """Those that another version validated. A version does not cover validators, so the first round takes all."""
        if self._periods_off:
            self._periods_off -= 1
            return
        store, namespace = self._runtime.store, self._client.namespace
        put_off = False
        for name, live in self._runtime.agents.items():
            version = None if self._first_round else live.version
            for call_id in await store.read(redeploys.unchecked, namespace, name, version):
                call = await store.read(calls.find, call_id)
                if call and call.asked and call.state is CallState.PROPOSED:
                    with logging_failure("check of a waiting call"), suppress(Outdated):
                        if await self._is_outdated(live, call) and await self._serves(call.run):
                            put_off |= not await redeploying.bring_up_to_date(self._runtime, call)
        self._first_round &= put_off
        self._periods_off = await store.read(approvals.count_waiting) // _CALLS_A_PERIOD

    async def _is_outdated(self, live: LiveAgent, call: CallRecord) -> bool:
        if call.version != live.version:
            return True
        active = await self._runtime.active_run(call.run, call.manifest)
        return await CallValidator(active, Masker()).reads_differently(call)

    async def _serves(self, run_id: str) -> bool:
        """Another task queue may have other code under the same agent's name."""
        if run_id not in self._queues:
            latest = await describe(self._client, await self._runtime.run(run_id))
            self._queues[run_id] = latest.task_queue if latest else ""
        return self._queues[run_id] == self._runtime.task_queue
