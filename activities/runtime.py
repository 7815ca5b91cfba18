"""What a worker's activities share: the store, the live agents, bounded caches, and the effects under way."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from cachetools import LRUCache
from temporalio import activity
from temporalio.client import Client

from bramka import loops
from bramka.activities import binding, restoring
from bramka.activities.binding import Namespace
from bramka.activities.capacity import Capacity
from bramka.activities.earlier import EarlierCalls
from bramka.activities.heartbeats import Heartbeats
from bramka.activities.leases import Lease
from bramka.activities.live import LiveAgent
from bramka.activities.quick_reads import QuickReads
from bramka.activities.thinking.passages import Passages
from bramka.activities.witness import Witness
from bramka.core.base.data import canonical
from bramka.core.base.errors import DefinitionError, InvalidInput, NotFound, StoreError
from bramka.core.base.runs import Run
from bramka.core.conversation.manifest import Manifest
from bramka.core.conversation.transcript import Transcript
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.call import Call
from bramka.core.definitions.sub_agents import with_sub_agents
from bramka.core.definitions.tools import ToolContext
from bramka.core.gate.call_record import CallRecord
from bramka.loops import Loop, Loops
from bramka.models.rate_limited import RateLimited
from bramka.store import Store, deployment, runs, schema, versions

UNSERVED_WAIT = timedelta(hours=24)
"""How long a run waits for a worker that has its agent."""
UPGRADE = timedelta(days=7)
"""How long after a store's migration workers of the first release may still be serving it."""
_TRANSCRIPT_BYTES = 48_000_000
_RUN_BYTES = 8_000_000
_LAST_WAIT_SECONDS = 5


class Outdated(Exception):
    """A newer version of the agent has worked on this, and one of its workers is up."""


class GivenUp(Exception):
    """Temporal gave up on this attempt before the worker came to it."""


class NotServed(NotFound):
    """This worker lacks an agent, and leaves the task to one that has it."""


@dataclass(frozen=True)
class ActiveRun:
    """One run, with its frozen agent and the live one."""

    run: Run
    manifest: Manifest
    live: LiveAgent
    store: Store
    turn_manifest: Manifest | None = None

    @property
    def offered(self) -> Manifest:
        """What the model is given in this turn."""
        return self.turn_manifest or self.manifest

    def tool_context(self, idempotency_key: str) -> ToolContext:
        # A copy, so that no tool can change what later rules and tools trust.
        context = self.run.model_dump(include={"context"})["context"]
        typed = None
        with suppress(InvalidInput):  # No call gets this far with a context that no longer fits.
            typed = self.live.agent.typed_context(context)
        return ToolContext(
            workflow_id=self.run.workflow_id,
            idempotency_key=idempotency_key,
            context=context,
            agent=self.run.agent,
            run=self.run.id,
            tenant=self.run.tenant,
            deps=self.live.deps,
            typed=typed,
        )

    def call(self, record: CallRecord, arguments: Mapping[str, Any]) -> Call:
        """A call as a rule sees it."""
        return Call(
            tool=record.tool,
            arguments=arguments,
            context=self.tool_context("").context,
            tenant=self.run.tenant,
            deps=self.live.deps,
            sources=dict(record.sources),
            earlier=EarlierCalls(self.store, self.run.id),
        )


class Runtime:
    store: Store
    witness: Witness
    namespace: Namespace
    task_queue: str
    heartbeats: Heartbeats

    def __init__(self, agents: Sequence[Agent], store_url: str | None, lock: Mapping[str, str] | None = None) -> None:
        self.unserved_wait, agents = UNSERVED_WAIT, with_sub_agents(agents)
        self.capacity, self.quick_reads = Capacity(), QuickReads()
        self.turn: Callable[[str | None, RateLimited], Awaitable[None]] | None = None
        """Waits for a tenant's turn at a model."""
        self.heartbeat_throttle = timedelta(0)
        """The worker's `max_heartbeat_throttle_interval`."""
        self._upgraded_at: datetime | None = None
        self.loops: Loops | None = None
        self.app_loop: Loop | None = None
        """Where the app's code runs, if not on the worker's own loop."""
        for name, count in Counter(agent.name for agent in agents).items():
            if count > 1:
                raise DefinitionError(f"{count} agents are named {name!r}. Rename one.")
        self.agents = {agent.name: LiveAgent(agent, lock) for agent in agents}
        self.effects: dict[asyncio.Task[Any], str] = {}
        """The attempts that this process is still running, with their calls' ids."""
        self._id, self._store_url = uuid.uuid4().hex, store_url
        self._runs: LRUCache[str, Run] = LRUCache(_RUN_BYTES, lambda run: 4_000 + len(canonical(run.context)))
        self._manifests: LRUCache[str, Manifest] = LRUCache(64)
        self.passages = Passages()
        self.transcripts: LRUCache[str, Transcript] = LRUCache(
            _TRANSCRIPT_BYTES, lambda transcript: min(transcript.size + 4_000, _TRANSCRIPT_BYTES)
        )

    @asynccontextmanager
    async def open(self, client: Client, task_queue: str) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            own = Loop()
            self.loops = Loops(app=self.app_loop or own, worker=own)
            stack.enter_context(loops.using(self.loops))
            for live in self.agents.values():
                await stack.enter_async_context(self.loops.app.entered(_prepared(live)))
            self.store = await stack.enter_async_context(await Store.open(self._store_url, migrate=True))
            self.witness, self.task_queue = Witness(client, self.store), task_queue
            self.namespace = await binding.bind(client, self.store, task_queue)
            await self.check_store()
            await self.witness.set_clock()
            self._upgraded_at = await self.store.read(schema.upgraded_at)
            await self.enter_lifespans(stack)
            await self.report()
            await self.report_versions()
            self.heartbeats = Heartbeats(client, self.loops, self.heartbeat_throttle)
            lease = Lease(self._id, self.namespace.id, client, self.store, self.heartbeats)
            apart = await stack.enter_async_context(Loop.in_thread("bramka-heartbeats"))
            await stack.enter_async_context(apart.entered(_alive(self.heartbeats, lease)))
            try:
                yield
            finally:
                with suppress(StoreError):
                    await self.store.write(deployment.withdraw, task_queue, list(self.agents))
                    await self.store.write(versions.withdraw, self._id)
                self.quick_reads.cancel()
                if self.effects:
                    await asyncio.wait(self.effects, timeout=_LAST_WAIT_SECONDS)
                for effect in list(self.effects):
                    effect.cancel()

    @property
    def is_upgraded(self) -> bool:
        """Whether a history may hold what the first release cannot replay. Its workers leave no sign of themselves."""
        return self._upgraded_at is None or self.store.now() > self._upgraded_at + UPGRADE

    @asynccontextmanager
    async def attending(self) -> AsyncIterator[None]:
        """Keep the current activity alive. Raises `GivenUp` if it has waited so long that another attempt has it."""
        info = activity.info()
        if info.is_local:  # It has no heartbeats, and its times are this machine's.
            yield
            return
        self.store.clock.observe(info.started_time)
        with self.heartbeats.kept_alive((self.store.now() - info.started_time).total_seconds()) as running:
            if running.due <= time.monotonic() and await self.heartbeats.is_given_up(running):
                raise GivenUp("The worker came to this attempt too late.")
            yield

    async def enter_lifespans(self, stack: AsyncExitStack) -> None:
        """Agents that name the same function share what it yields."""
        entered: dict[object, Any] = {}
        for live in self.agents.values():
            if (lifespan := live.agent.lifespan) is not None:
                if lifespan not in entered:
                    manager = self.loops.app.entered(_called(lifespan)) if self.loops else lifespan()
                    entered[lifespan] = await stack.enter_async_context(manager)
                live.deps = entered[lifespan]

    async def check_store(self) -> None:
        """Make the store's record true, if it has gone back."""
        await restoring.check(self.witness)

    async def report(self) -> None:
        """Tell the store that this worker is up, and what it serves."""
        tools = {
            name: {tool.name: tool.schema for tool in live.known_tools().values()} for name, live in self.agents.items()
        }
        await self.store.write(deployment.report, self.task_queue, tools)

    async def report_versions(self) -> None:
        mine = {name: live.version for name, live in self.agents.items()}
        await self.store.write(versions.report, self._id, self.task_queue, mine)

    async def give_way(self, live: LiveAgent, version: str) -> None:
        """Raise `Outdated` if `version` is newer than this worker's, so that nothing flaps in a rollout."""
        if version in ("", live.version) or not self.unserved_wait:
            return
        if version in await self.store.read(versions.newer_than, self.task_queue, live.agent.name, live.version):
            raise Outdated(f"Left to a worker with the newer version of agent {live.agent.name!r}.")

    def agent(self, name: str) -> LiveAgent:
        if name not in self.agents:
            raise NotServed(f"Unknown agent {name!r}. This worker serves: {', '.join(self.agents) or 'none'}.")
        return self.agents[name]

    async def run(self, run_id: str) -> Run:
        if (run := self._runs.get(run_id)) is None:
            run = await self.store.read(runs.require, run_id)
            run.check_supported()
            self.remember(run)
        return run

    def remember(self, run: Run) -> None:
        self._runs[run.id] = run

    async def active_run(self, run_id: str, manifest_id: str = "") -> ActiveRun:
        """`manifest_id` names the one that a chat has taken up, if any."""
        run = await self.run(run_id)
        return ActiveRun(run, await self.manifest(manifest_id or run.manifest), self.agent(run.agent), self.store)

    async def manifest(self, manifest_id: str) -> Manifest:
        if (manifest := self._manifests.get(manifest_id)) is None:
            manifest = self._manifests[manifest_id] = await self.store.read(runs.manifest, manifest_id)
        return manifest


@asynccontextmanager
async def _prepared(live: LiveAgent) -> AsyncIterator[None]:
    live.prepare()
    try:
        yield
    finally:
        await live.aclose()


@asynccontextmanager
async def _called(lifespan: Callable[[], AbstractAsyncContextManager[Any]]) -> AsyncIterator[Any]:
    """The call itself may make a pool, so it too belongs on the app's loop."""
    async with lifespan() as deps:
        yield deps


@asynccontextmanager
async def _alive(heartbeats: Heartbeats, lease: Lease) -> AsyncIterator[None]:
    tasks = [asyncio.create_task(heartbeats.serve()), asyncio.create_task(lease.serve())]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await lease.end()
