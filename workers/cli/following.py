"""Staying with a run in the terminal: showing its progress, and asking for its approvals."""

import asyncio
import re
from typing import Any

from bramka.client import Client, RunHandle
from bramka.core.base.errors import NotFound
from bramka.core.base.wire import PendingApproval, ReceiptStatus, RunResult, Verdict
from bramka.store import Store, Tx, approvals, audit, runs, trees
from bramka.workers import timeline
from bramka.workers.cli import shell, views
from bramka.workers.cli.approver import Approver
from bramka.workers.cli.keyboard import Keyboard
from bramka.workers.timeline import Kind, Moment, Timeline

POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 5


class Follower:
    def __init__(self, client: Client, store: Store, run: RunHandle[RunResult], approver: Approver) -> None:
        self.keyboard = Keyboard()
        self.shows_plans = True
        self._client, self._store, self._run, self._approver = client, store, run, approver
        self._key = self._head = ""
        self._seq = 0
        self._below: list[str] = []
        self._shown: set[tuple[Kind, str]] = set()
        self._put: set[str] = set()
        self._asked: set[str] = set()
        self._answers: list[Moment] = []
        self.result = asyncio.create_task(run.result())

    async def begun(self) -> None:
        """Wait for a worker to take the run. Raises `RunFailed` if it cannot work."""
        first = asyncio.ensure_future(anext(self._run.follow(), None))
        if not (await asyncio.wait([first], timeout=_PATIENCE_SECONDS))[0]:
            hint = "Waiting for a worker. Does one serve this agent, on this task queue and with this BRAMKA_STORE?"
            described = await self._client.temporal.get_workflow_handle(self._run.id).describe()
            said = [activity.last_failure.message for activity in described.raw_description.pending_activities]
            shell.say(next(filter(None, said), hint), "yellow", stderr=True)
        if record := await first:
            self._key = record.run
        else:
            await self.result
            raise NotFound(f"Run {self._run.id} has ended, but is not in this store. Use the worker's BRAMKA_STORE.")

    async def turn(self) -> Moment | None:
        """Follow the run to its next answer, or to its end."""
        while True:
            ended = self.result.done()
            waiting = await self.catch_up()
            if self._answers:
                return self._answers.pop(0)
            if ended:
                return None
            if approval := self.to_ask(waiting):
                await self.ask(approval)
            else:
                await asyncio.wait([self.result], timeout=POLL_SECONDS)

    async def catch_up(self) -> list[PendingApproval]:
        """Show what is new, and give the approvals that wait."""
        news, waiting = await self._store.read(self._news)
        for run, moment in timeline.flattened(news) if news else ():
            if (moment.kind, moment.id) in self._shown or moment.kind is Kind.OBSERVATION or moment.state == "pending":
                continue
            self._shown.add((moment.kind, moment.id))
            if moment.kind is Kind.ANSWER:  # A sub-agent's is shown as its call's result.
                self._answers = [moment] if run is news else self._answers
            elif news and (self.shows_plans or moment.kind is not Kind.PLAN):
                views.moment(moment, live=True, margin=views.margin_of(run, news))
        return waiting

    def _news(self, tx: Tx) -> tuple[Timeline | None, list[PendingApproval]]:
        # Read in this order, nothing is missed even where each statement sees a later state of the store.
        waiting = [gate.shown for gate in approvals.pending_in(tx, self._key)]
        records = audit.of_run(tx, self._key, self._seq)
        below = [runs.latest(tx, one).head for one in trees.at_work(tx, self._key)]
        if not records and (runs.latest(tx, self._key).head, below) == (self._head, self._below):
            return None, waiting
        news = timeline.read(tx, self._key, since=self._head)
        self._head, self._below, self._seq = news.head, below, records[-1].seq if records else self._seq
        return news, waiting

    def to_ask(self, waiting: list[PendingApproval]) -> PendingApproval | None:
        return next((one for one in waiting if one.approval_id not in self._asked), None)

    def is_new(self, approval: PendingApproval) -> bool:
        return approval.approval_id not in self._put

    async def ask(self, approval: PendingApproval, *, takes_message: bool = False) -> str | None:
        """Put an approval to the person. If they write a message instead, it is given back and the approval stays."""
        if self.is_new(approval):
            views.approval(approval, stderr=True)
        self._put.add(approval.approval_id)
        self._asked.add(approval.approval_id)
        if self._approver.key or not approval.signed:
            closed = asyncio.create_task(self._closed(approval))
            try:
                decision = await self._decision(approval, closed, takes_message)
            finally:
                closed.cancel()
            if isinstance(decision, str):
                self._asked.discard(approval.approval_id)
                return decision
            if decision:
                receipt = await self._approver.decide(self._client, approval.approval_id, *decision)
                if receipt.status is not ReceiptStatus.ACCEPTED:
                    views.receipt(receipt, stderr=True)
                if receipt.status is ReceiptStatus.QUEUED:
                    return None
        if (await self._store.read(approvals.require, approval.approval_id)).pending and not self.result.done():
            command = f"bramka {'answer' if approval.question else 'approve'} {approval.approval_id}"
            command += " --key KEY" * approval.signed
            shell.say(f"Waiting for a decision from elsewhere: {command}", "yellow", stderr=True)
        return None

    async def _decision(
        self, approval: PendingApproval, closed: asyncio.Future[None], takes_message: bool
    ) -> tuple[Verdict, str] | str | None:
        if not (approval.question or takes_message):
            return await ask_verdict(self.keyboard, approval.tool, closed)
        prompt = f"Approve {approval.tool}? [y, n, n and a comment, or a message] "
        while (text := await self.keyboard.answer("Your answer: " if approval.question else prompt, closed)) == "":
            pass
        return text and ((Verdict.ANSWER, text) if approval.question else _verdict_in(text) or text)

    async def _closed(self, approval: PendingApproval) -> None:
        while not self.result.done() and (await self._store.read(approvals.require, approval.approval_id)).pending:
            await asyncio.sleep(POLL_SECONDS)


async def ask_verdict(keyboard: Keyboard, tool: str, unless: asyncio.Future[Any]) -> tuple[Verdict, str] | None:
    """A verdict and its comment. Only a bare yes approves, so "yes, but less" does not."""
    while (text := await keyboard.answer(f"Approve {tool}? [y, n, or n and a comment] ", unless)) is not None:
        if decision := _verdict_in(text):
            return decision
        if text and not keyboard.is_terminal:
            # The script is out of step, so its next "y" may be meant for another call.
            shell.say("That is neither y nor n, so the rest of the input is ignored.", "yellow", stderr=True)
            keyboard.ended = True
    return None


def _verdict_in(text: str) -> tuple[Verdict, str] | None:
    if text.lower() in ("y", "yes"):
        return Verdict.APPROVE, ""
    denial = re.fullmatch(r"no?(?:[\s,:.]+(.*))?", text, re.IGNORECASE)
    return (Verdict.DENY, denial[1] or "") if denial else None
