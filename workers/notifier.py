"""Delivers notices, at least once each. Every worker runs it, and leases keep them from sending the same one.

It shares nothing with the gate but the store, and holds no transaction while it sends.
"""

import asyncio
import os
from datetime import timedelta

from temporalio.client import Client

from bramka import loops
from bramka.activities.runtime import Runtime
from bramka.core.base.data import visible
from bramka.core.definitions.channels import Channel, ChannelGone, PartlyDelivered, RetryLater
from bramka.core.privacy.logs import logger
from bramka.core.records.notices import GIVE_UP_AFTER, INBOX_PORT, Notice, pause_after
from bramka.store import Store, channels, notices
from bramka.workers.periodic import every, logging_failure, safe_cause

POLL_SECONDS = 1.0
SEND_SECONDS = 15.0
LEASE = timedelta(seconds=30)
_AT_ONCE = 4
"""Deliveries under way for one channel, in one worker."""
_SWEEP_SECONDS = 3600


async def serve(runtime: Runtime, client: Client) -> None:
    store = runtime.store
    senders = {
        (name, channel.id): ChannelSender(store, name, channel)
        for name, live in runtime.agents.items()
        for whole in live.agent.notify
        for channel in (whole, *whole.parts)
    }

    async def wake_senders() -> None:
        for key in await store.read(notices.due, store.now()) & senders.keys():
            senders[key].wake.set()

    async def sweep() -> None:
        if dropped := await store.write(notices.drop_unclaimed, store.now() - GIVE_UP_AFTER):
            logger.warning("Dropped %d notices for channels that no worker has any more.", dropped)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(every(_SWEEP_SECONDS, sweep, name="notifier", wait_first=True))
        if senders:
            tasks.create_task(every(POLL_SECONDS, wake_senders, name="notifier"))
        for sender in list(senders.values()) * _AT_ONCE:
            tasks.create_task(sender.serve())


class ChannelSender:
    """One agent's channel. Each has its own tasks, so a dead endpoint holds up no other."""

    def __init__(self, store: Store, agent: str, channel: Channel) -> None:
        self._store, self._agent, self._channel = store, agent, channel
        self._gone = False
        self.wake = asyncio.Event()

    async def serve(self) -> None:
        while True:
            await self.wake.wait()
            self.wake.clear()
            with logging_failure("notifier"):
                # A failure ends the round, so a dead endpoint costs a few attempts a second, whatever its backlog.
                while await self._deliver_next():
                    pass

    async def _deliver_next(self) -> bool:
        leasing = asyncio.ensure_future(self._lease())
        try:
            held = await asyncio.shield(leasing)
            return held is not None and await self._deliver(held)
        except asyncio.CancelledError:
            # The worker is stopping. The next one need not wait for the lease to run out.
            with logging_failure("notifier"):
                if held := await leasing:
                    await self._store.write(notices.postpone, held, self._store.now())
            raise

    async def _lease(self) -> notices.Lease | None:
        if self._gone:
            return None  # Its notices wait, in case a deploy gives the channel a new URL.
        now = self._store.now()
        return await self._store.write(channels.lease_unless_paused, self._agent, self._channel.id, now, now + LEASE)

    async def _deliver(self, held: notices.Lease) -> bool:
        inbox_url = os.environ.get("BRAMKA_INBOX_URL", "").strip() or f"http://127.0.0.1:{INBOX_PORT}"
        try:
            async with loops.timeout(SEND_SECONDS):
                approval = await self._store.read(notices.waiting_approval, held.record)
                await loops.on_app(self._channel.send(Notice.of(held.record, inbox_url, approval)))
        except Exception as error:
            await self._failed(held, error)
            return isinstance(error, PartlyDelivered)
        await self._store.write(notices.finish, held)
        return True

    async def _failed(self, held: notices.Lease, error: Exception) -> None:
        now, pause = self._store.now(), pause_after(held.failures + 1)
        if isinstance(error, RetryLater):
            pause = max(pause, error.retry_after)
            await self._store.write(channels.pause, held.channel, now + error.retry_after)
        then = f"Trying again in {pause.total_seconds():.0f} s"
        if isinstance(error, ChannelGone):
            self._gone = True
            await self._store.write(notices.finish, held)
            then = "This worker sends it nothing more until it restarts"
        elif now - held.record.at > GIVE_UP_AFTER:
            await self._store.write(notices.finish, held)
            then = "Giving up"
        elif isinstance(error, PartlyDelivered):
            await self._store.write(channels.narrow, held, error.remaining, now + pause)
        else:
            await self._store.write(notices.postpone, held, now + pause)
        what = f"{held.record.event} of run {visible(held.record.workflow_id, keep='')}"
        logger.warning("Could not send %s to %s: %s. %s.", what, held.channel, safe_cause(error), then)
