"""Admitting recorded calls again, in the order of their recorded times, with a ledger that is thrown away."""

import heapq
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count

from pydantic import computed_field

from bramka.activities.live import LiveAgent
from bramka.core.base.caching import LazyMapping
from bramka.core.base.data import Frozen, JsonObject
from bramka.core.base.runs import Run
from bramka.core.definitions.agent import Agent
from bramka.core.gate.admission import (
    TOO_MANY_AT_WORK,
    Action,
    Admission,
    Candidate,
    LedgerState,
    Rule,
    admit,
    applied,
    refuse,
)
from bramka.core.gate.allowing import AllowanceTerms
from bramka.core.gate.approval_record import ApprovalState
from bramka.core.gate.call_record import CallRecord, CallState
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.recording import Label, RecordedCall, Recording
from bramka.store import Store, recordings, scratch
from bramka.workers.rehearsal import agents
from bramka.workers.rehearsal.bars import Bars
from bramka.workers.rehearsal.hearing import NO_FACTS, Heard, Step, Validation, steps_of
from bramka.workers.rehearsal.rules import PastRules
from bramka.workers.rehearsal.tree_ledger import Fate, TreeLedger

_OF_HISTORY = (Rule.RECORDED, Rule.UNKNOWN_OUTCOME, Rule.SETTLED_LATE, Rule.BEFORE_TENANTS)
"""These come of resets and lost answers, in which no policy has a say."""
_NOTHING = LedgerState()
_UNSTARTED = refuse(Rule.SKIPPED, "the call that started its sub-agent would be refused.")
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


class Simulated(Frozen):
    """What today's policy makes of one recorded call."""

    call_id: str
    workflow_id: str
    agent: str
    tenant: str | None
    tool: str
    at: datetime
    arguments: JsonObject
    """Masked."""
    recorded: Action
    verdict: Label | None
    action: Action | None
    """`None` if it cannot be judged."""
    reason: str
    kept_answers: Sequence[str]
    """The rules that read `deps`, for which their recorded answers stood in."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def allowed_but_denied(self) -> bool:
        return self.action is Action.ALLOW and bool(self.verdict and self.verdict.overrules)


@dataclass(frozen=True, kw_only=True)
class Period:
    """Which calls are counted."""

    viewer: Viewer = UNLIMITED
    agent: str | None = None
    since: datetime | None = None
    until: datetime | None = None


class Simulation:
    """Puts the calls of a period through the policy of `agents`.

    Attributes:
        total: How many calls it will read, some of which only fill the quotas.
        read: How many it has read.
        strangers: The calls in the period of agents that are not among `agents`, by agent.
    """

    def __init__(self, store: Store, app: Sequence[Agent], period: Period, *, live: bool = False) -> None:
        self._store, self._app, self._period, self._is_live = store, app, period, live
        self._validations: dict[str, Validation] = {}
        self._due: list[tuple[datetime, int, Callable[[], list[Simulated] | None]]] = []
        self._order = count()
        self.total = self.read = 0
        self.strangers: Counter[str] = Counter()

    async def calls(self) -> AsyncIterator[Simulated]:
        """Each call of the period, oldest first."""
        period, rules = self._period, PastRules(self._is_live)
        async with AsyncExitStack() as stack:
            longest = await self._prepare(rules, stack)
            # Calls from before the period are admitted too, and not counted, so that it begins with quotas as full.
            self._start = period.since and _before(period.since, longest)
            self._ledger = stack.enter_context(closing(scratch.Ledger()))
            if self._start:
                await self._ledger.carry_over(self._store, period.viewer, self._start, _before(self._start, longest))
            self._bars = await self._store.read(Bars, period.viewer)
            selection = recordings.Selection(
                viewer=period.viewer, open_since=self._start, until=period.until, trees=True
            )
            self.total = await self._store.read(recordings.count_calls, selection)
            stack.enter_context(rules.watching())
            async for page in recordings.pages(self._store, selection):
                await self._schedule(page)
                for call in self._until(page[-1].run.started_at):
                    yield call
            for call in self._until(_END_OF_TIME):
                yield call

    async def _prepare(self, rules: PastRules, stack: AsyncExitStack) -> timedelta:
        """Gives the longest period of any quota."""
        deps = await stack.enter_async_context(agents.lifespans(self._app if self._is_live else ()))
        periods = [timedelta(0)]
        for agent in await agents.disarmed(self._app, rules.fitted, {}):
            live = LiveAgent(replace(agent, model=None, limits=agent.limits.but(cost=None)), {})
            live.deps = deps.get(agent.lifespan)
            manifests = {chat: await agents.frozen(live, chat) for chat in (False, True)}
            self._validations[agent.name] = Validation(live, manifests, rules, self._store)
            allowances = filter(None, (tool.allowance for tool in live.known_tools().values()))
            periods += [quota.per for allowance in allowances for quota in allowance.quotas]
        return max(periods)

    async def _schedule(self, page: Sequence[Recording]) -> None:
        """Validation needs no other run, so it is done at once, and only its results wait for their time."""
        until, heard = self._period.until or _END_OF_TIME, {}
        to_hear: dict[Validation, list[tuple[Recording, list[Step]]]] = defaultdict(list)
        ledgers = {root.run.id: self._take_up(root.tree or [root]) for root in page}
        page = [recording for root in page for recording in root.tree or [root]]
        for recording in page:
            steps = [step for step in steps_of(recording) if step[0].at < until]
            validation = self._validations.get(recording.run.agent)
            early = [step for step in steps if validation is None or (self._start and step[0].at < self._start)]
            heard[recording.run.id] = [[Heard(past) for past in step] for step in early]
            if validation and len(early) < len(steps):
                to_hear[validation].append((recording, [s for s in steps if not self._start or s[0].at >= self._start]))
        for validation, runs in to_hear.items():
            for (recording, _), later in zip(runs, await validation.hear(runs), strict=True):
                heard[recording.run.id] += later
        for recording in page:
            for calls in heard[recording.run.id]:
                self._at(calls[0].past.at, partial(self._admit, recording.run, ledgers[recording.run.root], calls))
            self.read += len(recording.records)

    def _take_up(self, tree: Sequence[Recording]) -> TreeLedger:
        """Give each sub-agent's run the limits that today's agents above it would hand down."""
        runs, approvals = {recording.run.id: recording.run for recording in tree}, {}
        for recording in tree:
            run, validation = recording.run, self._validations.get(recording.run.agent)
            approvals[run.id] = validation.approvals(run) if validation else run.limits.approvals
            above = [runs.get(ancestor.run) for ancestor in run.ancestors]
            approvals |= {one.run: run.limits.approvals for one in run.ancestors if one.run not in runs}
            if run.lineage and all(one and one.agent in self._validations for one in above):
                per_turn: dict[str, int] = {}
                for one in filter(None, above):
                    per_turn = self._validations[one.agent].bounding(one, per_turn)
                recording.run = run.but(lineage=run.lineage.but(per_turn=per_turn))
        return TreeLedger(approvals)

    def _at(self, moment: datetime, work: Callable[[], list[Simulated] | None]) -> None:
        heapq.heappush(self._due, (moment, next(self._order), work))

    def _until(self, moment: datetime) -> Iterator[Simulated]:
        while self._due and self._due[0][0] < moment:
            yield from heapq.heappop(self._due)[2]() or ()

    def _admit(self, run: Run, tree: TreeLedger, step: Sequence[Heard]) -> list[Simulated]:
        admitted: list[CallRecord] = []
        decisions = []
        for heard in step:
            call, decided, doubt = self._decide(run, tree, heard, admitted)
            admitted.append(call)
            decisions.append((decided, doubt))
            if call.allowed and call.state.open:
                self._ledger.follow(None, call, heard.past.at)
        for heard, call, (decided, _) in zip(step, admitted, decisions, strict=True):
            self._follow(run, tree, heard, call, decided)
        first, period = step[0].past, self._period
        if (period.since and first.at < period.since) or period.agent not in (None, first.record.agent):
            return []
        if first.record.agent not in self._validations:
            self.strangers[first.record.agent] += len(step)
            return []
        return [_simulated(run.workflow_id, heard, *decision) for heard, decision in zip(step, decisions, strict=True)]

    def _decide(
        self, run: Run, tree: TreeLedger, heard: Heard, earlier: Sequence[CallRecord]
    ) -> tuple[CallRecord, Admission | None, str]:
        """The call as it is admitted. One that cannot be judged is taken as it was, and has a doubt for a verdict."""
        past, doubt = heard.past, heard.doubt
        if any(ancestor.call in tree.unstarted for ancestor in run.ancestors):
            return past.record.refused(_UNSTARTED.reason), _UNSTARTED, ""
        if candidate := heard.candidate:
            call, policy, state = candidate.call, candidate.policy, _NOTHING
            if policy.refusal is None:
                state = self._state(run, tree, candidate, past, earlier)
                call = call.but(twins=tuple(other.id for other in state.identical)) if state.identical else call
            decided = admit(call, policy, state)
            history = _of_history(past) if policy.refusal is None else None
            if history and (decided.action is not Action.REFUSE or history.rule is Rule.RECORDED):
                decided = history
            doubt = doubt or (NO_FACTS if heard.alerts_unknown and decided.terms else "")
            if decided.action is Action.REFUSE or not doubt:
                return applied(decided, call, policy, state), decided, ""
        return past.record if past.action is Action.REFUSE else past.record.but(state=CallState.PROPOSED), None, doubt

    def _state(
        self, run: Run, tree: TreeLedger, candidate: Candidate, past: RecordedCall, earlier: Sequence[CallRecord]
    ) -> LedgerState:
        """What `bramka.store.ledger` would have found."""
        call, terms, at = candidate.call, candidate.policy.allowance, past.at
        denial, used = self._bars.denial(call, at), sum(o.tool == call.tool and o.state.open for o in earlier)
        if not call.changes_state:
            used += tree.reads(call)
            if call.delegates:
                return LedgerState(denial=denial, used=used, earlier_in_step=tuple(earlier))
            return LedgerState(denial=denial, used=used) if denial or used else _NOTHING
        settled = [fate for fate in tree.effects[call.turn, call.tool] if fate.settled_at <= at]
        same = [fate.call for fate in settled if fate.values == candidate.value_key]
        pending = (*past.carried, *(run.lineage.carried if run.lineage else ()))
        carried = (fate for one in pending for fate in tree.carried(one, call.turn))
        allows = isinstance(terms, AllowanceTerms)
        return LedgerState(
            denial=denial,
            used=used + sum(fate.call.started_at is not None for fate in settled),
            earlier_in_step=tuple(earlier),
            identical=tuple(other for other in same if other.run == call.run),
            beside=tuple(other for other in same if other.run != call.run),
            carried=tuple(fate.as_of(at) for fate in carried if fate.values == candidate.value_key),
            key_holder=self._ledger.key_holder(call, at),
            asked=tree.asked(run, call.turn),
            spent=LazyMapping(partial(self._ledger.spent, call, terms, at))
            if isinstance(terms, AllowanceTerms)
            else {},
            suspended=allows and self._bars.suspended(call, at),
            turned_down=allows and tree.turned_down.get(call.tool, _END_OF_TIME) <= at,
        )

    def _follow(self, run: Run, tree: TreeLedger, heard: Heard, call: CallRecord, decided: Admission | None) -> None:
        """Put in the ledger what would have come of an admitted call."""
        past = heard.past
        if call.delegates and not call.state.open:
            tree.unstarted.add(past.record.id)
        if not call.state.open or (decided and decided.rule is Rule.RECORDED):
            return
        action = decided.action if decided else past.action
        state, settled_at = _outcome(past, action)
        if not call.changes_state:
            if state in (CallState.DONE, CallState.FAILED) or call.delegates:
                tree.add_read(call)
            return
        if action is Action.ASK:
            opened = sum(one.state is not ApprovalState.CANCELLED for one in past.approvals)
            tree.add_asked(run, call.turn, opened if past.action is Action.ASK else 1)
        values = heard.candidate.value_key if heard.candidate else ""
        if settled_at is None:
            tree.add_effect(run, past.ids, Fate(call, values, _END_OF_TIME))
            return
        if action is Action.ASK and past.turned_down:
            tree.turned_down.setdefault(call.tool, settled_at)
        started = state in (CallState.CLAIMED, CallState.DONE, CallState.FAILED, CallState.UNKNOWN)
        ended = call.but(state=state, started_at=settled_at if started else None)
        if action is Action.ASK and call.once == past.record.once != past.final.once:
            ended = ended.but(once=past.final.once)  # An amendment changed its key.
        tree.effects[call.turn, call.tool].append(fate := Fate(ended, values, settled_at))
        tree.add_effect(run, past.ids, fate)
        if started and ended.once:
            self._ledger.hold(ended, settled_at, settled_at + past.took)
        if call.allowed:
            self._at(ended_at := settled_at + past.took, partial(self._ledger.follow, call, ended, ended_at))


def _outcome(past: RecordedCall, action: Action) -> tuple[CallState, datetime | None]:
    """How a call would have ended, and when it would have started or been found not to run."""
    if action is past.action:
        return past.final.state, past.settled_at
    ran = past.record.started_at is not None
    if action is Action.ALLOW:  # One that never ran is taken to succeed, so that it spends its quota.
        return past.record.state if ran else CallState.DONE, past.at
    # Nobody was asked. What ran is taken to be approved, and what was refused to be left alone.
    return past.record.state if ran else CallState.ABANDONED, past.settled_at


def _of_history(past: RecordedCall) -> Admission | None:
    if past.admission:
        of_timing = past.admission.reason == TOO_MANY_AT_WORK
        return past.admission if of_timing or past.admission.rule in _OF_HISTORY else None
    said = past.record.result.text if past.record.result and past.action is Action.REFUSE else ""
    if said.endswith("unknown. Do not repeat it."):  # The first release kept only these words.
        return Admission(
            action=Action.REFUSE, rule=Rule.UNKNOWN_OUTCOME, reason="an identical call's outcome is unknown."
        )
    return None


def _simulated(workflow_id: str, heard: Heard, decided: Admission | None, doubt: str) -> Simulated:
    past, record = heard.past, heard.past.record
    return Simulated(
        call_id=record.id,
        workflow_id=workflow_id,
        agent=record.agent,
        tenant=record.tenant,
        tool=record.tool,
        at=past.at,
        arguments=record.shown,
        recorded=past.action,
        verdict=past.label,
        action=decided.action if decided else None,
        reason=decided.reason if decided else doubt,
        kept_answers=heard.kept_answers if decided else (),
    )


def _before(moment: datetime, span: timedelta) -> datetime:
    return max(moment, datetime(2000, 1, 1, tzinfo=UTC)) - span
