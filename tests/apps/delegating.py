"""An agent whose tool is an activity that another worker serves."""

import os

from temporalio import activity

from bramka import Agent, Risk
from bramka.toolkits import activity_tool


@activity.defn(name="chargeCard")
async def charge(cents: int) -> str:
    raise NotImplementedError("A stub, as for an activity in another language.")


billing = Agent("billing", tools=[activity_tool(charge, Risk.CRITICAL, task_queue=os.environ["TEST_QUEUE"])])
