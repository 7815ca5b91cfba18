"""An agent as this worker has it now."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from bramka.core.base.data import visible
from bramka.core.base.errors import DefinitionError, InvalidInput, SetupError
from bramka.core.base.models import Model
from bramka.core.base.risk import Risk
from bramka.core.base.steps import WITHDRAW_TOOL
from bramka.core.definitions.about import About
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.lock import Pins, pin_hash
from bramka.core.definitions.toolkits import Listing, ListOptions, Toolkit
from bramka.core.definitions.tools import Tool
from bramka.core.definitions.version import version_of
from bramka.core.privacy.logs import logger
from bramka.loops import on_app
from bramka.store import pins
from bramka.store.current import current_store
from bramka.toolkits.paging import read_result_page
from bramka.toolkits.withdrawing import withdraw_approval


class Unanswered(InvalidInput):
    """A toolkit or a rule gave no answer. That refuses a call which is about to run, but closes no approval."""


class LiveAgent:
    def __init__(self, agent: Agent, lock: Mapping[str, str] | None) -> None:
        self.agent = agent
        self.pins_in_store = lock is None
        """With no lock file, the store pins outside definitions. Only `bramka dev` turns this off."""
        self.version = version_of(agent, lock)
        self._lock = lock
        self._stored_hashes: Mapping[str, str] = {}
        self._model = _model(agent)
        own = [item for item in agent.tools if isinstance(item, Tool)]
        own += [read_result_page] if agent.tools else []
        agent.check_tools(own)
        self._own = {tool.name: tool for tool in own}
        self._for_chats = {} if WITHDRAW_TOOL in self._own else {WITHDRAW_TOOL: withdraw_approval}
        self._last_offered: dict[str, tuple[Toolkit, Tool]] = {}
        self._withheld: Mapping[str, str] = {}
        self.deps: Any = None
        """What its lifespan yielded."""

    @property
    def model(self) -> Model:
        if self._model is None:
            raise DefinitionError(f"Agent {self.agent.name!r} has no model, so it serves only GatedCall.")
        return self._model

    def prepare(self) -> None:
        for model in filter(None, [self._model, *self.agent.auxiliary_models]):
            model.prepare()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for part in filter(None, [self._model, *self.agent.auxiliary_models, *self.agent.toolkits]):
                stack.push_async_callback(part.aclose)

    async def list_tools(self, chat: bool = False, fresh: bool = True) -> Listing:
        """Everything that a new run gets."""
        listings = await asyncio.gather(*(self._list(toolkit, fresh) for toolkit in self.agent.toolkits))
        tools = [*self._own.values(), *(tool for listing in listings for tool in listing.tools)]
        if chat and any(tool.risk is not Risk.READ or tool.agent for tool in tools):
            tools += self._for_chats.values()
        self.agent.check_tools(tools)
        withheld = {name: reason for listing in listings for name, reason in listing.withheld.items()}
        for name in withheld.keys() - self._withheld.keys():  # Once, and not for every run.
            logger.warning("%s", visible(f"Agent {self.agent.name!r} goes without {name}: {withheld[name]}", keep=""))
        self._withheld = withheld
        own = self.agent.instructions if isinstance(self.agent.instructions, str) else ""
        return Listing(
            tools=tools,
            instructions="\n\n".join(filter(None, [own, *(o.instructions for o in listings)])),
            withheld=withheld,
        )

    async def tool(self, name: str, fresh: bool = False) -> Tool:
        """Raises `InvalidInput` with the reason why a call to it is refused."""
        if own := self._own.get(name) or self._for_chats.get(name):
            return own
        refusal = InvalidInput("the tool is no longer deployed.")
        for toolkit in [self._last_offered[name][0]] if name in self._last_offered else self.agent.toolkits:
            try:
                listing = await self._list(toolkit, fresh)
                if name in listing.withheld and not fresh:  # It may be back as it was pinned.
                    listing = await self._list(toolkit, fresh=True)
            except (SetupError, DefinitionError) as error:
                refusal = Unanswered(str(error))
                continue
            for tool in listing.tools:
                if tool.name == name:
                    return tool
            refusal = Unanswered(listing.withheld[name]) if name in listing.withheld else refusal
        raise refusal

    def known_tools(self) -> dict[str, Tool]:
        """Those that are known without I/O."""
        return {name: tool for name, (_, tool) in self._last_offered.items()} | self._own

    def reading_outside_text(self) -> list[str]:
        """The tools that say that their results can hold what a stranger wrote."""
        shared = {name: toolkit.about for name, (toolkit, _) in self._last_offered.items()}
        abouts = {
            name: (shared.get(name) or About()).overridden(tool.about) for name, tool in self.known_tools().items()
        }
        return [name for name, about in abouts.items() if about.reads_outside_text]

    def approval(self, name: str) -> Approval | None:
        """A tool's live policy, if it is known without I/O or a rule. The claim checks it in any case."""
        tool = self.known_tools().get(name)
        return None if tool is None or callable(tool.approval) else self.agent.approval.overridden(tool.approval)

    async def _list(self, toolkit: Toolkit, fresh: bool) -> Listing:
        lock = self._stored_hashes if self.pins_in_store else self._lock
        options = ListOptions(egress=self.agent.egress, lock=lock, lock_in_store=self.pins_in_store, fresh=fresh)
        listing = await on_app(toolkit.list_tools(options))
        if self.pins_in_store and listing.pins and (fresh or listing.pins.keys() - set(lock or ())):
            self._stored_hashes = await self._pin(listing.pins)
            if self._stored_hashes != lock:
                listing = await on_app(toolkit.list_tools(replace(options, lock=self._stored_hashes, fresh=False)))
        self._last_offered.update({tool.name: (toolkit, tool) for tool in listing.tools})
        return listing

    async def _pin(self, offered: Pins) -> dict[str, str]:
        """Show the store what a toolkit offers, and give the hashes to enforce."""
        store, name = current_store(), self.agent.name
        if not await store.read(pins.has_seen, name, {pin: pin_hash(what) for pin, what in offered.items()}):
            await store.write_durably(pins.see, name, offered)
        return await store.read(pins.hashes, name)


def _model(agent: Agent) -> Model | None:
    if not isinstance(agent.model, str):
        return agent.model
    from bramka.models.claude import Claude

    return Claude(agent.model)
