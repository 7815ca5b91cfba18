"""An agent as this worker has it now."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack

from bramka.activities.logs import logger
from bramka.activities.toolkits.paging import read_result_page
from bramka.core.agent import Agent
from bramka.core.approvals import Approval
from bramka.core.data import visible
from bramka.core.errors import DefinitionError, InvalidInput, SetupError
from bramka.core.models import Model
from bramka.core.toolkits import Offer, Terms, Toolkit
from bramka.core.tools import Tool


class LiveAgent:
    def __init__(self, agent: Agent, lock: Mapping[str, str] | None) -> None:
        self.agent = agent
        self._lock = lock
        self._model = _model(agent)
        own = [item for item in agent.tools if isinstance(item, Tool)]
        own += [read_result_page] if agent.tools else []
        agent.check_tools(own)
        self._own = {tool.name: tool for tool in own}
        self._last_offered: dict[str, tuple[Toolkit, Tool]] = {}
        self._withheld: Mapping[str, str] = {}

    @property
    def model(self) -> Model:
        if self._model is None:
            raise DefinitionError(f"Agent {self.agent.name!r} has no model, so it serves only GatedCall.")
        return self._model

    def prepare(self) -> None:
        for model in filter(None, [self._model, *self.agent.side_models]):
            model.prepare()

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for part in filter(None, [self._model, *self.agent.side_models, *self.agent.toolkits]):
                stack.push_async_callback(part.aclose)

    async def offer(self) -> Offer:
        """Everything that a new run gets."""
        offers = await asyncio.gather(*(self._ask(toolkit, fresh=True) for toolkit in self.agent.toolkits))
        tools = [*self._own.values(), *(tool for offer in offers for tool in offer.tools)]
        self.agent.check_tools(tools)
        withheld = {name: reason for offer in offers for name, reason in offer.withheld.items()}
        for name in withheld.keys() - self._withheld.keys():  # Once, and not for every run.
            logger.warning("%s", visible(f"Agent {self.agent.name!r} goes without {name}: {withheld[name]}", keep=""))
        self._withheld = withheld
        return Offer(
            tools=tools,
            instructions="\n\n".join(filter(None, [self.agent.instructions, *(o.instructions for o in offers)])),
            withheld=withheld,
        )

    async def tool(self, name: str, fresh: bool = False) -> Tool:
        """Raises `InvalidInput` with the reason why a call to it is refused."""
        if name in self._own:
            return self._own[name]
        reason = "the tool is no longer deployed."
        for toolkit in [self._last_offered[name][0]] if name in self._last_offered else self.agent.toolkits:
            try:
                offer = await self._ask(toolkit, fresh)
                if name in offer.withheld and not fresh:  # It may be back as it was pinned.
                    offer = await self._ask(toolkit, fresh=True)
            except (SetupError, DefinitionError) as error:
                reason = str(error)
                continue
            for tool in offer.tools:
                if tool.name == name:
                    return tool
            reason = offer.withheld.get(name, reason)
        raise InvalidInput(reason)

    def approval(self, name: str) -> Approval | None:
        """A tool's live policy, if it is known without I/O. The claim checks it in any case."""
        tool = self._own.get(name) or self._last_offered.get(name, (None, None))[1]
        return self.agent.approval.overridden(tool.approval) if tool else None

    async def _ask(self, toolkit: Toolkit, fresh: bool) -> Offer:
        offer = await toolkit.offer(Terms(egress=self.agent.egress, lock=self._lock, fresh=fresh))
        self._last_offered.update({tool.name: (toolkit, tool) for tool in offer.tools})
        return offer


def _model(agent: Agent) -> Model | None:
    if not isinstance(agent.model, str):
        return agent.model
    from bramka.activities.models.claude import Claude

    return Claude(agent.model)
