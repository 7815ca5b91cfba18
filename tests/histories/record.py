"""Records a history of each workflow path that has none yet: `python -m tests.histories.record`.

A recorded history stands for runs that users have going, so it is never recorded again. A new path gets a new name.
"""

import asyncio
import itertools
import json
from contextlib import suppress
from pathlib import Path

from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from bramka import Agent, Approval, Limits, Risk, ToolError, tool
from bramka.testing import Harness, ScriptedModel, call
from bramka.toolkits import activity_tool
from bramka.workers.devserver import SETTINGS, dev_server
from tests.processes import eventually
from tests.records import audit_of, before_first, histories, reset

FOLDER = Path(__file__).parent
PATHS = []
looks = itertools.count()
in_effect, released, sold_out = asyncio.Event(), asyncio.Event(), asyncio.Event()


@tool(Risk.READ, polls=True)
async def read() -> str:
    return "found"


@tool(Risk.REVERSIBLE)
async def note(fail: bool = False, slow: bool = False) -> str:
    if fail:
        raise ToolError("No.")
    if slow:
        in_effect.set()
        await released.wait()
    return "noted"


@tool(Risk.IRREVERSIBLE)
async def send(n: int = 0) -> str:
    return "sent"


@tool(Risk.IRREVERSIBLE, check=lambda call: "Sold out." if sold_out.is_set() else None)
async def sell() -> str:
    return "sold"


# Its facts change once, after the proposal and the two looks that an amendment takes.
@tool(Risk.IRREVERSIBLE, editable=["seats"], facts=lambda call: {"Full": next(looks) > 2})
async def book(seats: int = 1) -> str:
    return "booked"


@tool(Risk.READ)
async def page(n: int) -> str:
    await asyncio.sleep(1 if n < 0 else 0)
    return "found"


@activity.defn
async def ship() -> str:
    return "shipped"


class Walk:
    """One run on its way through a path."""

    def __init__(self, test, temporal, name):
        self.test, self.temporal, self.name = test, temporal, name
        self.run, self.handle = test.client.run(name), temporal.get_workflow_handle(name)

    async def approve(self):
        await self.test.approve(await self.test.approval(self.run))

    async def idle(self):
        async def is_idle():
            return (await self.run.state()).phase == "idle"

        await eventually(is_idle)


def path(*script, workflow="AgentRun", start=None, **agent):
    def register(drive):
        tools = [read, page, note, send, sell, book, activity_tool(ship, Risk.REVERSIBLE, task_queue="shipping")]
        tools.append(Agent("billing", model=ScriptedModel(call("send"), "Sent."), tools=[send]).as_tool())
        served = Agent("shop", model=ScriptedModel(*script), tools=tools, **agent)
        PATHS.append((drive, served, workflow, {"agent": "shop", **({"task": "go"} if start is None else start)}))

    return register


CHAT = {"task": "go", "chat": True}


@path([call("read"), call("read"), call("note"), call("missing"), call("read")], call("ship"), "Done.")
async def ungated_calls(path): ...


@path([call("send", n=1), call("send", n=2), call("read")], "Done.")
async def approved_and_denied(path):
    await path.test.approval(path.run)
    first, second = await path.run.pending()
    await path.handle.signal("decide", "malformed")
    await path.test.deny(second)
    await path.test.approve(first)


@path(
    call("send"), "Done.", approval=Approval(timeout=3, remind_after=1, escalate_after=2, escalate_to="a", groups=["b"])
)
async def reminded_escalated_and_expired(path): ...


@path([call("note", fail=True), call("send"), call("read")], "Done.")
async def skipped_siblings(path): ...


@path(call("read"), limits=Limits(steps=1))
async def step_limit(path): ...


@path(call("send"), "One.", "Two.", "Three.", start=CHAT)
async def chat(path):
    await path.test.approval(path.run)
    await path.run.send("in mid-turn")
    await path.approve()
    await path.idle()
    await path.run.send("when idle")
    await path.run.close()


@path("One.", start=CHAT, limits=Limits(idle=0.5))
async def idle_chat(path): ...


@path(*[call("read")] * 9, call("send"), "Done.", start=CHAT)
async def continued_as_new(path):
    await path.test.approval(path.run)
    for stray in range(16):
        if stray == 8:
            await path.approve()
            await path.idle()
        await path.handle.signal("decide", stray)
        await path.handle.signal("decide", stray)
        await eventually(lambda n=stray: judged(path, 2 * n + 2))
    await path.run.close()


async def judged(path, count):
    return len(await audit_of(path.test.client, path.run, "decision.ignored")) >= count


@path(call("send"))
async def cancelled_while_waiting(path):
    await path.test.approval(path.run)
    await path.run.cancel()


@path([call("note", slow=True), call("send")])
async def cancelled_in_an_effect(path):
    await in_effect.wait()
    await path.run.cancel()
    await eventually(lambda: audit_of(path.test.client, path.run, "approval.closed"))
    released.set()


@path(call("send"), "Done.")
async def reset_after_an_effect(path):
    await path.approve()
    await path.run.result()
    await reset(path.temporal, path.name, before_first("settle"))


@path(call("read"))
async def model_failed(path): ...


@path(start={"agent": "other", "task": "go"})
async def unknown_agent(path): ...


@path(start={})
async def bad_input(path): ...


@path(workflow="GatedCall", start={"tool": "send", "arguments": {}})
async def gated_call(path):
    await path.approve()


@path(workflow="GatedCall", start={"tool": "send", "arguments": {"n": "many"}})
async def gated_call_refused(path): ...


async def start_again(path, **changes):
    """Start the path's workflow once more, which is then the one that is recorded."""
    await path.run.result()
    first = (await path.handle.fetch_history()).events[0].workflow_execution_started_event_attributes
    (start,) = await path.temporal.data_converter.decode(first.input.payloads)
    await path.temporal.start_workflow(
        first.workflow_type.name, start | changes, id=path.name, task_queue=path.test.task_queue
    )


KEYED_CALL = {"workflow": "GatedCall", "start": {"tool": "note", "arguments": {}, "key": "k"}}


@path("Done.", start={"task": "go", "key": "k"})
async def joined(path):
    await start_again(path)


@path("Done.", start={"task": "go", "key": "k"})
async def key_conflict(path):
    await start_again(path, task="something else")


@path(**KEYED_CALL)
async def gated_call_key_conflict(path):
    await start_again(path, arguments={"fail": True})


@path(call("send"), "Done.")
async def settled_after_a_reset(path):
    await path.test.approval(path.run)
    await eventually(lambda: path.handle.query("pending"))
    await path.handle.terminate()
    await eventually(lambda: audit_of(path.test.client, path.run, "run.ended"))
    await reset(path.temporal, path.name, lambda tasks: tasks[-1])
    await path.approve()


@path([call("sell"), call("send")], "Done.")
async def skipped_after_a_refusal(path):
    await path.test.approval(path.run)
    first, _ = await path.run.pending()
    sold_out.set()
    await path.test.approve(first)


@path(call("send"), "Waiting.", call("send", n=1), "Both wait.", "Sent.", "Withdrawn.", start=CHAT)
async def listening_chat(path):
    first = await path.test.approval(path.run)
    await path.run.send("any news?")
    await path.run.send("and another")

    async def second():
        return (await path.run.pending())[1:]

    (other,) = await eventually(second)
    await path.test.approve(first)
    await eventually(lambda: audit_of(path.test.client, path.run, "call.finished"))
    await path.handle.signal("withdraw", {"approval_id": other.approval_id})
    await path.run.close()


@path(call("read"), "Two.", start=CHAT, limits=Limits(steps=1))
async def chat_after_a_limit(path):
    await path.run.send("again")
    await path.run.close()


@path(call("book"), "Done.")
async def amended_and_asked_again(path):
    approval = await path.test.approval(path.run)
    await path.test.amend(approval, {"seats": 2})
    await path.approve()


@path([call("page", n=n) for n in range(3)], call("page", n=3), call("page", n=-1), "Done.")
async def local_reads(path): ...


@path([call("billing", task="a"), call("billing", task="b")], call("billing", task="c"), "Done.")
async def delegated_and_cancelled(path):
    for _ in range(2):
        await path.approve()
    await path.test.approval(path.run)
    await path.run.cancel()


@path(call("billing", task="a"), "It waits.", "Done.", start=CHAT)
async def chat_while_a_sub_agent_waits(path):
    await path.test.approval(path.run)
    await path.run.reply(await path.run.send("Any news?"))
    await path.approve()
    await path.run.close()


def save(name, history):
    def portable(node):
        return {key: value for key, value in node.items() if key != "stackTrace"}

    events = json.loads(history.to_json(), object_hook=portable)["events"]
    (FOLDER / f"{name}.json").write_text('{"events": [\n' + ",\n".join(map(json.dumps, events)) + "\n]}\n")


async def main():
    async with dev_server(settings=[*SETTINGS, "limit.historyCount.suggestContinueAsNew=100"]) as server:
        temporal = await Client.connect(server.client.service_client.config.target_host, identity="worker")
        async with Worker(temporal, task_queue="shipping", activities=[ship]):
            for drive, agent, workflow, start in PATHS:
                name = drive.__name__
                if (FOLDER / f"{name}.1.json").exists():
                    continue
                async with Harness(agent, temporal=temporal) as test:
                    await temporal.start_workflow(workflow, start, id=name, task_queue=test.task_queue)
                    await drive(Walk(test, temporal, name))
                    with suppress(WorkflowFailureError):
                        await temporal.get_workflow_handle(name).result()
                for number, history in enumerate(await histories(temporal, name), 1):
                    save(f"{name}.{number}", history)
        async for started in temporal.list_workflows("WorkflowType = 'BramkaActivityCall'"):
            if not (FOLDER / "activity_call.1.json").exists():
                save("activity_call.1", await temporal.get_workflow_handle(started.id).fetch_history())


if __name__ == "__main__":
    asyncio.run(main())
