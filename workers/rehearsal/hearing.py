"""Putting a recorded run's calls through the validation that workers use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

from bramka.activities import offering
from bramka.activities.live import LiveAgent
from bramka.activities.validation import CallValidator
from bramka.core.base.data import altered
from bramka.core.base.errors import InvalidInput
from bramka.core.base.runs import Run
from bramka.core.conversation.manifest import Manifest
from bramka.core.gate.admission import CallPolicy, Candidate
from bramka.core.gate.call_record import CallRecord
from bramka.core.privacy.masking import WITHHELD_UNCHECKED, Masker
from bramka.core.records.recording import RecordedCall, Recording
from bramka.store import Store
from bramka.workers.rehearsal import agents
from bramka.workers.rehearsal.rules import Hearing, PastRules, PastRun

ERASED = "its run was erased"
NO_FACTS = "its facts were not kept"
_REASON = 2_000
_KNOWING_NOTHING = Masker()


class Heard(NamedTuple):
    """A past call, with what today's code makes of it before the ledger has a say."""

    past: RecordedCall
    candidate: Candidate | None = None
    """`None` if there is nothing to admit."""
    doubt: str = ""
    """Why it cannot be judged, unless it is refused in any case."""
    alerts_unknown: bool = False
    """Its facts let it through, and were not kept. So it cannot be told whether an allowance would."""
    kept_answers: Sequence[str] = ()


Step = Sequence[RecordedCall]


def steps_of(recording: Recording) -> Iterator[Step]:
    return (list(step) for _, step in groupby(recording.calls, lambda call: call.record.entry))


class _PastValidator(CallValidator):
    def _check_context(self) -> None:
        """It was fitted to today's agent when the run was taken up."""


class Validation:
    """One agent of today, for its recorded runs."""

    def __init__(self, live: LiveAgent, manifests: Mapping[bool, Manifest], rules: PastRules, store: Store) -> None:
        """`manifests` has what it would freeze, by whether the run is a chat."""
        self._live, self._manifests, self._rules, self._store = live, manifests, rules, store
        self._with_facts = {name for name, tool in live.known_tools().items() if tool in rules.with_facts}

    def bounding(self, run: Run, per_turn: Mapping[str, int]) -> dict[str, int]:
        """The limits on each tool that this agent would hand down from a run to its sub-agents."""
        return self._manifests[run.chat].bounding(per_turn)

    def approvals(self, run: Run) -> int:
        """How many decisions a run of this agent could ask for in a turn."""
        return min(run.limits.approvals, self._live.agent.limits.approvals)

    async def hear(self, runs: Sequence[tuple[Recording, Sequence[Step]]]) -> list[list[list[Heard]]]:
        """By run and step. The runs go abreast, which is faster: like steps then follow each other."""
        taken_up = [await self._take_up(recording) for recording, _ in runs]
        heard: list[list[list[Heard]]] = [[] for _ in runs]
        for number, index in sorted((n, index) for index, (_, steps) in enumerate(runs) for n in range(len(steps))):
            (recording, steps), active = runs[index], taken_up[index]
            step = steps[number]
            heard[index].append(
                await self._step(recording, active, step) if isinstance(active, PastRun) else list(map(active, step))
            )
        return heard

    async def _take_up(self, recording: Recording) -> PastRun | Callable[[RecordedCall], Heard]:
        """The run under today's agent, or else what becomes of each of its calls."""
        if recording.erased:
            return partial(Heard, doubt=ERASED)
        try:
            return await self._active(recording)
        except InvalidInput as error:
            refusal = CallPolicy(refusal=recording.masker.for_logs.preview(str(error), _REASON))
            return lambda past: Heard(past, Candidate(_fresh(past), refusal))

    async def _active(self, recording: Recording) -> PastRun:
        """Raises `InvalidInput` if the run would not start."""
        agent, run = self._live.agent, recording.run
        if agent.require_tenant and run.tenant is None:
            raise InvalidInput("the agent requires a tenant, and this run had none.")
        run, manifest = run.but(context=agents.context_of(agent, run.context)), self._manifests[run.chat]
        active = PastRun(run, manifest, self._live, self._store, hearings={}, is_live=self._rules.is_live)
        self._rules.offered_by_deps = active.offered_by_deps
        offered, _ = await offering.for_turn(active, recording.masker, instruct=False)
        return (
            replace(active, turn_manifest=offered) if offered and len(offered.tools) < len(manifest.tools) else active
        )

    async def _step(self, recording: Recording, active: PastRun, step: Step) -> list[Heard]:
        async def placeholders_of(_: Sequence[str]) -> dict[str, str]:
            return dict(recording.placeholders)

        hearings, first = [Hearing(recording, past) for past in step], step[0].record
        active.hearings.update(enumerate(hearings))
        # What is shown of a call is taken from the record, so only a refusal's words need the run's own masker.
        validator = _PastValidator(active, _KNOWING_NOTHING, placeholders_of)
        candidates = await validator.step(first.entry, first.turn, [past.proposed() for past in step], "")
        heard = [self._weighed(active, *pair) for pair in zip(hearings, candidates, strict=True)]
        for position, one in enumerate(heard):
            if one.candidate and (words := one.candidate.policy.refusal or one.candidate.policy.allowance):
                heard[position] = _masked(one, one.candidate, words, recording, validator.masker)
        return heard

    def _weighed(self, active: PastRun, hearing: Hearing, candidate: Candidate) -> Heard:
        """Fill in from the record what the rules could not be asked."""
        past, tool = hearing.past, hearing.past.record.tool
        then, now = hearing.recording.manifest.tools.get(tool), self._manifests[False].tools.get(tool)
        if past.written is None and now:
            if then and past.record.risk and then.shape == now.shape:
                return Heard(past, Candidate(_fresh(past), CallPolicy(refusal="its arguments are not valid.")))
            return Heard(past, doubt="its arguments were not kept")
        if hearing.refusal_in_doubt:
            return Heard(past, doubt=hearing.doubt)
        heard = Heard(past, candidate, hearing.doubt, kept_answers=hearing.kept_answers)
        if candidate.policy.refusal is not None:
            return heard
        if tool in active.offered_by_deps:
            if "offered" not in hearing.rules_then:
                return heard._replace(doubt="its offered rule reads deps, and its answer was not kept")
            hearing.kept_answers.append("offered")
            if past.record.risk is None:
                return _with(heard, candidate, refusal="the tool was not offered.")
        return _with_facts(heard, candidate, hearing) if tool in self._with_facts else heard


def _with_facts(heard: Heard, candidate: Candidate, hearing: Hearing) -> Heard:
    record, rules = hearing.past.record, hearing.rules_then
    if not candidate.call.changes_state:
        return heard
    if record.facts:
        return _with(heard, candidate, facts=record.facts)
    if "facts" in rules and record.changes_state and hearing.passed_then:
        return heard._replace(alerts_unknown=True)
    if "facts" in rules and record.digest and {"check", "classify", "once", "approval"}.isdisjoint(rules):
        return _with(heard, candidate, refusal="its facts rule refused it at the time.")
    return heard._replace(doubt=heard.doubt or NO_FACTS)


def _with(heard: Heard, candidate: Candidate, **policy: object) -> Heard:
    changed = Candidate(candidate.call, altered(candidate.policy, **policy), *candidate[2:])
    return Heard(heard.past, changed, *heard[2:])


def _masked(heard: Heard, candidate: Candidate, words: object, recording: Recording, learnt: Masker) -> Heard:
    """A rule's words can quote a sensitive value, or a result that a guardrail hides."""
    if not isinstance(words, str):
        return heard
    masker = recording.masker.knowing(learnt.secrets)
    said = WITHHELD_UNCHECKED if masker.hidden.whole_results else masker.for_logs.preview(words, _REASON)
    return _with(heard, candidate, **{"refusal" if candidate.policy.refusal else "allowance": said})


def _fresh(past: RecordedCall) -> CallRecord:
    kept = {"id", "run", "entry", "turn", "position", "agent", "tenant", "tool", "risk"}
    return CallRecord(**{name: getattr(past.record, name) for name in kept})
