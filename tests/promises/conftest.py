import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from temporalio.client import Client as TemporalClient

from bramka import Agent, Risk, tool
from bramka.client import Client
from bramka.testing import ScriptedModel, call
from bramka.workers import worker
from tests.processes import create_store, eventually

WAIT = timedelta(seconds=60)


@pytest.fixture
async def site(temporal, tmp_path):
    """One queue and one store, on which one deploy replaces another."""

    class Site:
        store, queue = f"sqlite:///{tmp_path}/store.db", uuid.uuid4().hex
        model = ScriptedModel(call("refund", order="a"), call("note"), "Done.")

        def __init__(self):
            self.ran = []

        def agent(
            self,
            *,
            name="refund",
            hint=str,
            extra=...,
            doc="Refund.",
            note=(Risk.REVERSIBLE, {}),
            agent=None,
            **options,
        ):
            def refund(order):
                self.ran.append(order)

            if extra is not ...:

                def refund(order, currency=extra):
                    self.ran.append((order, currency))

            def write_note() -> None:
                self.ran.append("note")

            refund.__annotations__, refund.__doc__ = {"order": hint, "currency": str | None}, doc
            tools = [
                tool(Risk.CRITICAL, name=name, **options)(refund),
                tool(note[0], name="note", **note[1])(write_note),
            ]
            return Agent("shop", model=self.model, tools=tools, **(agent or {}))

        @asynccontextmanager
        async def deploy(self, *agents, store=None):
            own = await TemporalClient.connect(temporal.service_client.config.target_host)
            async with worker.running(own, agents, task_queue=self.queue, store=store or self.store):
                yield

        async def waiting(self, agent):
            async with self.deploy(agent):
                self.run = await self.client.start("shop", "go")
                (self.approval,) = await eventually(self.run.pending)

        async def approve(self, approval=None, wait=WAIT):
            return await self.client.decide((approval or self.approval).approval_id, "approve", "lead", wait=wait)

    site = Site()
    async with await Client.connect(
        temporal, store=await create_store(site.store), task_queue=site.queue
    ) as site.client:
        yield site


@pytest.fixture
def url(tmp_path, monkeypatch):
    """A store whose restore the reconciler does not find: a write must notice it."""
    monkeypatch.setattr("bramka.workers.reconciler.PERIOD", 3600)
    return f"sqlite:///{tmp_path}/store.db"
