"""Any interleaving of proposals, decisions, timers, claims, crashes and resets, against the real store."""

import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, rule

from bramka import Approval, Risk
from bramka.core.base.ids import approval_id
from bramka.core.conversation.transcript import Transcript
from bramka.core.definitions.results import Result
from bramka.core.gate import ledger as rules
from bramka.core.gate.approval_record import ApprovalState
from bramka.core.gate.call_record import CallState
from bramka.core.gate.ledger import Attempt
from bramka.store import approvals, audit, calls, decisions, ledger
from bramka.store.decisions import Signal
from bramka.store.schema import migrate
from bramka.store.sqlite import SQLite
from tests.samples import admit, begin_run, policy_of, proposed_call

POLICY = Approval(timeout=timedelta(seconds=10), start_within=timedelta(seconds=20))
LIMIT = 2


class GateAndLedger(RuleBasedStateMachine):
    proposed = Bundle("proposed")
    attempts = Bundle("attempts")

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.database = SQLite(Path(self.folder.name) / "store.db")
        self.database._connection().execute("PRAGMA synchronous=OFF")  # No power is cut here.
        migrate(self.database)
        self.runs = [self.do(begin_run, name) for name in ("first", "second")]
        self.now, self.numbers = datetime(2100, 1, 1, tzinfo=UTC), count()
        self.branch = set()
        # What the test itself saw: it does not take the store's word for any of this.
        self.deadlines, self.first_timely, self.fenced, self.closed = {}, {}, set(), {}
        self.ran, self.running, self.known = Counter(), {}, {}

    def teardown(self):
        self.database.close()
        self.folder.cleanup()

    def do(self, work, *arguments):
        with self.database.transaction("write") as tx:
            return work(tx, *arguments)

    def run_of(self, call):
        return next(run for run in self.runs if run.id == call.run)

    @initialize(target=proposed)
    def first_call(self):
        return self.propose(0, 0, True)

    @rule(target=proposed, run=st.integers(0, 1), order=st.integers(0, 2), keyed=st.booleans())
    def propose(self, run, order, keyed):
        entry = f"{next(self.numbers)}-entry"
        call = proposed_call(self.runs[run], entry, risk=Risk.CRITICAL, policies=(POLICY,), limit=LIMIT)
        call = call.but(digest=f"order {order} {keyed}", once=f"order {order}" if keyed else None)
        (call,) = self.do(admit, self.runs[run], [call], Transcript(turn_entries=frozenset(self.branch)))
        self.known[call.id] = (call, frozenset(self.branch))
        self.branch.add(entry)
        self.ask(call)
        return call

    @rule()
    def reset(self):
        self.branch = set()

    @rule(call=proposed)
    def ask(self, call):
        for gate in self.do(decisions.ask, self.run_of(call), [call.id], self.now):
            assert self.deadlines.setdefault(call.id, self.now + POLICY.timeout) == gate.shown.expires_at

    @rule(seconds=st.sampled_from([1, 9, 10, 21]), call=proposed, timer_fires=st.booleans())
    def wait(self, seconds, call, timer_fires):
        self.now += timedelta(seconds=seconds)
        if timer_fires and call.id in self.deadlines:
            self.do(decisions.tick, self.run_of(call), [call.id], self.now)

    @rule(
        call=proposed, verdict=st.sampled_from(["approve", "approve", "approve", "deny", "maybe"]), again=st.booleans()
    )
    def decide(self, call, verdict, again):
        sent = {"approval_id": approval_id(call.id), "verdict": verdict, "approver": "lead"}
        signal = Signal(str(next(self.numbers)), "decide", self.now, "", sent)
        receipts = {self.do(decisions.decide, self.run_of(call), signal, lambda _: None) for _ in range(1 + again)}
        timely = call.id in self.deadlines and self.now < self.deadlines[call.id]
        counts = timely and verdict != "maybe" and call.id not in self.first_timely.keys() | self.fenced
        assert [receipt.counted for receipt in receipts] == [counts]
        if counts:
            self.first_timely[call.id] = (verdict, self.now)

    @rule(target=attempts, call=proposed, approve_first=st.booleans())
    def claim(self, call, approve_first):
        if approve_first:
            self.decide(call, "approve", again=False)
        attempt = Attempt(id=str(next(self.numbers)), policy=policy_of(call, risk=Risk.CRITICAL, approvals=(POLICY,)))
        claimed = self.do(ledger.claim, self.run_of(call), call.id, attempt, self.now)
        if claimed.state is CallState.CLAIMED and claimed.attempt_id == attempt.id:
            verdict, at = self.first_timely[call.id]
            assert verdict == "approve" and self.now <= at + POLICY.start_within and call.id not in self.fenced
            self.ran[call.id] += 1
            self.running[attempt.id] = call
        return attempt.id

    @rule(token=attempts, happened=st.booleans())
    def report(self, token, happened):
        if call := self.running.pop(token, None):
            after = self.do(
                ledger.change,
                self.run_of(call),
                call.id,
                lambda now: rules.report(now, token, happened, Result(text="")),
            )
            assert after.state is (CallState.DONE if happened else CallState.FAILED)
            self.ran[call.id] = 1 if happened else 0.5

    @rule(call=proposed, claims_too=st.booleans())
    def abandon(self, call, claims_too):
        self.do(ledger.abandon, self.run_of(call), [call.id], "test", claims_too)
        self.fenced.add(call.id)

    @invariant()
    def nothing_runs_twice(self):
        assert all(times <= 1 for times in self.ran.values())
        assert all(times <= LIMIT for times in Counter(self.known[one][0].run for one in self.ran).values())
        effects = [self.known[one] for one, times in self.ran.items() if times == 1]
        assert all(times == 1 for times in Counter(call.once for call, _ in effects if call.once).values())
        for call, branch in effects:
            for other, other_branch in effects:
                if (call.run, call.digest) == (other.run, other.digest) and call.id != other.id:
                    assert call.entry in other_branch or other.entry in branch

    @invariant()
    def a_verdict_is_written_once_and_everything_is_on_record(self):
        records = [record for run in self.runs for record in self.do(audit.of_run, run.id)]
        events = Counter((record.event, record.details.get("call_id")) for record in records)
        for call_id in self.deadlines:
            gate = self.do(approvals.require, approval_id(call_id))
            assert gate.pending or self.closed.setdefault(call_id, gate.state) is gate.state
            assert (gate.state is ApprovalState.APPROVED) == (self.first_timely.get(call_id, [None])[0] == "approve")
            assert (events["approval.opened", call_id], events["approval.closed", call_id]) == (1, not gate.pending)
            assert events["call.started", call_id] == (call_id in self.ran)
            ended = events["call.finished", call_id] + events["call.unknown", call_id]
            assert bool(ended) != self.do(calls.get, call_id).state.open


TestGateAndLedger = GateAndLedger.TestCase
TestGateAndLedger.settings = settings(max_examples=60, stateful_step_count=30, deadline=None, derandomize=True)
