"""Runs and decisions, many at once. The seed fixes what is tried; the machine decides how it interleaves."""

import asyncio
import json
import random
import time
import uuid
from contextlib import suppress
from datetime import timedelta
from itertools import count, takewhile

from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError, WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from benchmarks.chaos.judge import ALLOWANCE, MESSAGES, Sent
from bramka.core.base.errors import StoreUnavailable


class Storm:
    def __init__(self, seed, deployment):
        self._seed, self._deployment, self._temporal = seed, deployment, deployment.temporal
        self.started, self.going, self.sent = [], set(), []
        self.approvals, self.queries = set(), 0
        self.sub_agents = []
        """The workflow id behind each approval that a sub-agent has asked for."""
        self.repeats = {}
        """The runs that were started with the key of another, each with the name of that one."""
        self._payments, self._bank_read = set(), 0
        self._orders = deployment.folder / "orders"
        self._orders.mkdir()
        self._deciding, self._numbers = set(), count()

    def gated_calls(self):
        """How many different payments have been put to a person or have reached the bank."""
        with suppress(FileNotFoundError), (self._deployment.folder / "bank.jsonl").open("rb") as bank:
            bank.seek(self._bank_read)
            for line in takewhile(lambda line: line.endswith(b"\n"), bank):
                self._payments.add(json.loads(line)["payment"])
                self._bank_read += len(line)
        return len(self._payments)

    async def drive(self, enough):
        """Start one run after another until `enough()`, and see each to its end."""
        while not enough():
            number = next(self._numbers)
            name = f"run-{number}"
            if number % 4 == 0:  # Its caller starts it again while it is going, and once more when it has ended.
                self.repeats |= {f"{name}-again": name, f"{name}-later": name}
                await asyncio.gather(self._run(name, number), self._run(f"{name}-again", number))
                await self._run(f"{name}-later", number)
            else:
                await self._run(name, number)

    async def _run(self, name, number):
        self.started.append(name)
        self.going.add(name)
        while not await self._start(name, number):
            await asyncio.sleep(1)
        while await self.is_open(name):
            await asyncio.sleep(0.2)
            with suppress(RPCError, WorkflowFailureError):
                await self._temporal.get_workflow_handle(name).result()
        self.going.discard(name)

    async def ending(self, name):
        """Whether a run that has ended completed, when it ended, and the result that its caller gets, if any."""
        handle = self._temporal.get_workflow_handle(name)
        described = await handle.describe()
        # A later start reads the first run's result at once, and a reset may revive that run before this one closes.
        at = described.start_time if name.endswith("-later") else described.close_time
        try:
            return True, at, await handle.result()
        except WorkflowFailureError as error:
            return False, at, next(iter(getattr(error.cause, "details", ())), None)

    async def is_open(self, name):
        try:
            return (await self._temporal.get_workflow_handle(name).describe()).status == WorkflowExecutionStatus.RUNNING
        except RPCError:
            return True

    async def decide(self):
        while True:
            with suppress(StoreUnavailable):
                for approval in await self._deployment.client.pending(limit=1_000):
                    if approval.approval_id not in self.approvals:
                        self.approvals.add(approval.approval_id)
                        self._payments.add(approval.arguments["payment"])
                        self.sub_agents += [approval.workflow_id] * bool(approval.on_behalf_of)
                        self._deciding.add(asyncio.create_task(self._answer(approval)))
            await asyncio.sleep(0.2)

    async def query(self, number):
        """Ask after one run after another, as a caller's page or the Temporal UI does."""
        luck = random.Random(f"{self._seed} queries {number}")
        while True:
            await asyncio.sleep(luck.uniform(0, 4))
            if names := sorted(self.going):
                with suppress(RPCError, WorkflowQueryFailedError):
                    handle = self._temporal.get_workflow_handle(luck.choice(names))
                    await handle.query("state", rpc_timeout=timedelta(seconds=10))
                    self.queries += 1

    async def decided(self):
        await asyncio.gather(*self._deciding)

    async def _start(self, name, number):
        luck, numbers = random.Random(f"{self._seed} {number}"), count()

        def payment():
            keyed = luck.random() < 0.25
            payment = f"{number}/{next(numbers)}{'k' * keyed}"
            return {"tool": "pay_with_key" if keyed else "pay", "payment": payment, "cents": luck.randrange(1, 10_000)}

        def refund():
            """Neighbouring runs race for one customer's quota and one shop's, and want more than either has."""
            whose = {"customer": f"customer-{number // 2}", "shop": f"shop-{number // 6}"}
            cents = luck.randrange(ALLOWANCE["each"] // 4, ALLOWANCE["each"] * 5 // 4)
            return {"tool": "refund", "payment": f"{number}/{next(numbers)}", "cents": cents, **whose}

        def to(agent, *steps):
            return {"tool": agent, "task": json.dumps(steps)}

        steps = [[refund(), refund()], [payment()], [payment(), payment()], [refund()]]
        # Three runs in a row want to pay one order.
        steps.append([{"tool": "pay_once", "payment": f"order-{number // 3}", "cents": luck.randrange(1, 10_000)}])
        start = {"agent": "payments", "task": json.dumps(steps), "key": f"ticket-{number}"}
        if number % 3 == 1:
            first = {"tool": "pay", "payment": f"{number}/chat", "cents": luck.randrange(1, 10_000)}
            start |= {
                "agent": "desk",
                "task": json.dumps(first if number % 2 else to("payments", [first])),
                "chat": True,
            }
        elif number % 3 == 2:  # The same steps in a tree, of which two sub-agents work at once.
            below = [to("payments", steps[0], steps[1]), to("back_office", steps[2], [to("payments", steps[3])])]
            start |= {"agent": "front", "task": json.dumps([below, steps[4]])}
        with suppress(RPCError):
            with suppress(WorkflowAlreadyStartedError):  # The answer to an earlier try was lost.
                await self._temporal.start_workflow("AgentRun", start, id=name, task_queue=self._deployment.task_queue)
            return True
        return False

    async def _answer(self, approval):
        luck = random.Random(f"{self._seed} {approval.arguments} {approval.facts}")
        left = approval.expires_at.timestamp() - time.time()
        plans = {
            "approve": (60, [(luck.uniform(0, 1), "approve")]),
            "approve three times": (15, [(0, "approve"), (0, "approve"), (luck.uniform(0, 3), "approve")]),
            "approve, then deny": (5, [(0, "approve"), (0, "deny")]),
            "deny, then approve": (8, [(0, "deny"), (0, "approve")]),
            "approve near the deadline": (6, [(left + luck.uniform(-0.3, 0.3), "approve")]),
            "approve too late": (4, [(left + luck.uniform(0.3, 3), "approve")]),
            "never answer": (2, []),
            "withdraw, then approve": (4, [(0, "withdraw"), (0, "approve")]),
            "approve, then withdraw": (4, [(0, "approve"), (luck.uniform(0, 0.1), "withdraw")]),
        }
        if "desk" in (approval.agent, *approval.on_behalf_of):
            plans |= {
                "the customer takes it back, then approve": (120, [(0, "never mind"), (0, "approve")]),
                "approve, then the customer takes it back": (40, [(0, "approve"), (0, "never mind")]),
                "the customer asks for news, then approve": (60, [(0, "any news"), (0, "approve")]),
            }
        if approval.editable:
            plans |= {
                "amend": (25, [(luck.uniform(0, 1), "amend")]),
                "amend, then approve the original": (15, [(0, "amend"), (0, "approve")]),
                "the order changes, then approve": (35, [(0, "change"), (luck.uniform(0, 1), "approve")]),
                "the order changes, then amend": (15, [(0, "change"), (0, "amend")]),
            }
        order = self._orders / approval.arguments["payment"].replace("/", "-")
        ((_, plan),) = luck.choices(list(plans.values()), [weight for weight, _ in plans.values()])
        for delay, verdict in plan:
            await asyncio.sleep(delay)
            if verdict == "change":
                with order.open("a") as changes:
                    changes.write(".")
                continue
            sent = Sent(approval, verdict, uuid.uuid4().hex, time.time())
            sent.stale = order.exists() and order.stat().st_size != approval.facts["Version"]
            self.sent.append(sent)
            if verdict == "amend":
                sent.changes = {"cents": approval.arguments["cents"] + luck.choice([-7, 900])}
            through_root = verdict in MESSAGES or luck.random() < 0.5
            with suppress(RPCError):
                await self._temporal.get_workflow_handle(sent.run if through_root else approval.workflow_id).signal(
                    *_signal(sent)
                )
                sent.acknowledged = True


def _signal(sent):
    if sent.verdict in MESSAGES:
        return "message", {"text": sent.verdict.capitalize(), "id": sent.request_id}
    about = {"approval_id": sent.approval.approval_id, "request_id": sent.request_id}
    if sent.verdict == "withdraw":
        return "withdraw", about
    changes = {"arguments": sent.changes} if sent.changes else {}
    return "decide", {**about, "verdict": sent.verdict, "approver": "chaos", **changes}
