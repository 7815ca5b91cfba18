"""From what a model or caller proposed to a candidate for admission. Any doubt refuses it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from bramka.activities.live import Unanswered
from bramka.activities.rules import Checked, Rules
from bramka.activities.runtime import ActiveRun
from bramka.core.base import ids
from bramka.core.base.data import (
    JsonObject,
    altered,
    canonical,
    clip,
    clip_bytes,
    json_object,
    readable,
    repair,
    utf8_size,
)
from bramka.core.base.errors import InvalidInput
from bramka.core.base.messages import ProposedCall
from bramka.core.base.risk import Risk
from bramka.core.base.runs import Run
from bramka.core.base.steps import PREVIEW_BYTES, CallKind, PlannedCall, Proposal
from bramka.core.conversation import sources
from bramka.core.definitions.sub_agents import MAX_DEPTH
from bramka.core.definitions.tools import Arguments, Tool
from bramka.core.gate.admission import CallPolicy, Candidate
from bramka.core.gate.call_record import Amendment, CallRecord
from bramka.core.gate.policy import Policy
from bramka.core.gate.unmasking import with_hidden_values
from bramka.core.gate.values import same_values, value_key
from bramka.core.privacy import personal
from bramka.core.privacy.marks import marked, rewrite
from bramka.core.privacy.masking import Masker, obscured, sensitive_values

MAX_CALLS = 100
"""In one step."""
MAX_ARGUMENTS = 1_000_000
MAX_SHOWN_BYTES = 48_000
"""A gated call's arguments. They are never cut short for the approver, so more than this is refused."""
MAX_RATIONALE_BYTES = 8_000
_MAX_SHOWN_ESCAPED = 3 * MAX_SHOWN_BYTES
"""As Temporal is sent them. Only control characters grow more than that."""
_KEPT_BY_AMENDMENT = ("run", "entry", "turn", "position", "provider_id", "agent", "manifest", "on_behalf_of")

PlaceholderLookup = Callable[[Sequence[str]], Awaitable[Mapping[str, str]]]
"""Gives the values behind those placeholders that the run knows."""


Passages = Callable[[], Awaitable[Sequence[sources.Passage]]]
"""Gives what the run has been told so far."""


class CallValidator:
    """Validates the calls of one step, and asks their tools' rules.

    Its masker learns their sensitive values, even from calls that it refuses.
    """

    def __init__(
        self,
        active: ActiveRun,
        masker: Masker,
        placeholders_of: PlaceholderLookup | None = None,
        passages: Passages | None = None,
        untrusted: Sequence[str] = (),
    ) -> None:
        self.masker = masker
        self._placeholders_of, self._passages = placeholders_of, passages
        self._active, self._untrusted = active, untrusted
        self._key = active.store.key

    async def step(
        self, entry: str, turn: int, proposed: Sequence[ProposedCall], rationale: str, manifest: str = ""
    ) -> list[Candidate]:
        """`manifest` names the one that a chat has taken up, if any."""
        run, tools = self._active.run, self._active.offered.tools
        validated = []
        for position, one in enumerate(proposed):
            call = CallRecord(
                id="",  # It follows from the validated arguments.
                run=run.id,
                entry=entry,
                turn=run.lineage.turn if run.lineage else turn,
                position=position,
                provider_id=one.id,
                agent=run.agent,
                tenant=run.tenant,
                tool=one.name,
                risk=tools[one.name].risk if one.name in tools else None,
                delegates=one.name in tools and bool(tools[one.name].agent),
                manifest=manifest,
                on_behalf_of=tuple(run.on_behalf_of),
            )
            validated.append(await self._validate(call, one.arguments))
        # Only now are all of the step's sensitive values known.
        return [await self._show(candidate, checked, rationale) for candidate, checked in validated]

    async def amended(self, original: CallRecord, changes: JsonObject, by: str) -> Candidate:
        """The call that an approver's changes make of `original`."""
        kept = {name: getattr(original, name) for name in _KEPT_BY_AMENDMENT}
        amends = Amendment(call_id=original.id, by=by, was={})
        call = CallRecord(id=original.id, tenant=original.tenant, tool=original.tool, amends=amends, **kept)
        try:
            _, policy = await self._tool(original.tool, fresh=False)
            self._learn(policy.frozen.arguments, changes)
            if fixed := changes.keys() - set(policy.editable) - _unchanged(original, changes):
                raise InvalidInput(f"{min(fixed)} is not editable. These are: {', '.join(policy.editable) or 'none'}.")
            changes = {name: value for name, value in changes.items() if name not in _unchanged(original, changes)}
            changes = with_hidden_values(changes, original.shown, original.arguments)
        except InvalidInput as refusal:
            return Candidate(call, CallPolicy(refusal=str(refusal)))
        traced = {path: source for path, source in original.sources.items() if path.partition(".")[0] not in changes}
        offered = self._active.offered.tools.get(call.tool)
        call = call.but(sources=traced | dict.fromkeys(changes, sources.APPROVER), risk=offered and offered.risk)
        call = call.but(doubtful=original.doubtful)
        candidate, checked = await self._validate(call, readable(original.arguments | changes))
        call, policy_now = candidate.call, replace(candidate.policy, approvals_limit=None)
        differing = [name for name in call.arguments if call.arguments[name] != original.arguments.get(name)]
        if checked and not differing:
            policy_now = CallPolicy(refusal="it changes nothing. Approve the call as it is.")
        elif checked and (derived := set(differing) - set(policy.editable)):
            policy_now = CallPolicy(refusal=f"it would also change {min(derived)}, which is not editable.")
        was = {name: original.shown.get(name) for name in differing} | (original.amends.was if original.amends else {})
        call = call.but(id=ids.call_id(self._key, call.run, original.id, 0, call.digest), amends=amends.but(was=was))
        return await self._show(candidate._replace(call=call, policy=policy_now), checked, original.rationale)

    async def again(self, call: CallRecord, rules: bool = True) -> Checked:
        """Check a recorded call against the live tool, just before it runs. Raises `InvalidInput` to refuse it."""
        tool, policy = await self._tool(call.tool, fresh=True)
        arguments = _read_back(tool, call.arguments)
        intact = self._digest(tool.name, Arguments(call.arguments, {})) == call.digest
        if arguments is None or not (intact and same_values(arguments.json, call.arguments)):
            raise InvalidInput("the tool no longer validates its arguments to the same values.")
        if rules:
            return await Rules(self._active, self.masker, tool, policy, call, arguments).check()
        approvals = () if callable(tool.approval) else policy.approvals()
        return Checked(tool, policy, arguments, CallPolicy(risk=call.risk, approvals=approvals), call.once)

    async def reads_differently(self, call: CallRecord) -> bool:
        """Whether the live tool makes other values of a recorded call's arguments, or none. No rule is asked."""
        try:
            arguments = _read_back(await self._active.live.tool(call.tool), call.arguments)
        except InvalidInput as refusal:
            return not isinstance(refusal, Unanswered)
        return arguments is None or not same_values(arguments.json, call.arguments)

    async def under_new_code(self, call: CallRecord) -> Candidate:
        """What this worker's code makes of a call that waits. Raises `InvalidInput` if it cannot run."""
        tool, policy = await self._tool(call.tool, fresh=False)
        if self._digest(tool.name, Arguments(call.arguments, {})) != call.digest:
            raise InvalidInput("the tool no longer validates its arguments to the same values.")
        arguments = _parse(tool, call.arguments)
        self._learn(tool.schema, arguments.json)
        if not same_values(arguments.json, call.arguments):
            arguments = _as_shown(tool, arguments.json)
            call = call.but(arguments=arguments.json, digest=self._digest(tool.name, arguments))
        checked = await Rules(self._active, self.masker, tool, policy, call, arguments).check()
        self.masker = self.masker.knowing(checked.facts.sensitive if checked.facts else ())
        risk = checked.call_policy.risk
        call = call.but(once=checked.once, editable=policy.editable, risk=risk and risk.stricter(call.risk or risk))
        values = value_key(self._key, tool.name, call.arguments, call.tenant)
        candidate = await self._show(Candidate(call, checked.call_policy, values), checked, call.rationale)
        if candidate.policy.unshowable:
            raise Unanswered(candidate.policy.unshowable)
        return candidate

    def proposal(self, entry: str, said: str, calls: Sequence[CallRecord]) -> Proposal:
        """What Temporal's history gets to hold of a step."""
        open_calls = tuple(planned(self._active, call) for call in calls if call.state.open)
        refused = [preview(self._active, f"{c.tool}: {c.preview}") for c in calls[:MAX_CALLS] if not c.state.open]
        said = preview(self._active, self.masker.preview(said, PREVIEW_BYTES))
        return Proposal(entry=entry, said=said, calls=open_calls, refused=tuple(filter(None, refused)))

    async def _validate(self, call: CallRecord, text: str) -> tuple[Candidate, Checked | None]:
        run, tools = self._active.run, self._active.offered.tools
        try:
            if call.tool not in tools:
                raise InvalidInput(f"there is no such tool. The tools are: {', '.join(tools) or 'none'}.")
            schema, written = tools[call.tool].arguments, _written(text)
            self._learn(schema, written)
            if call.position >= MAX_CALLS:
                raise InvalidInput(f"one step can hold at most {MAX_CALLS} calls.")
            tool, policy = await self._tool(call.tool, fresh=False)
            if tool.agent:
                _check_delegation(run, tool.agent.name)
            raw = await self._restored(schema, written)
            arguments = _parse(tool, raw)
            self._learn(tool.schema, arguments.json)
            if raw is not written:
                self.masker = self.masker.knowing(personal.validated_forms(written, arguments.json))
            digest = self._digest(tool.name, arguments)
            call = call.but(
                id=ids.call_id(self._key, run.id, call.entry, call.position, digest),
                digest=digest,
                arguments=arguments.json,
                is_question=tool.asks,
                version=self._active.live.version,
            )
            if raw != arguments.json:
                arguments = _as_shown(tool, arguments.json)
            if policy.lost_rules:
                raise InvalidInput(f"the tool's {policy.lost_rules[0]} rule is no longer deployed.")
            if self._passages and not tool.asks and (tool.risk.gated or tool.summary or policy.live.rules):
                call = call.but(sources=sources.trace(written, await self._passages()))
            checked = await Rules(self._active, self.masker, tool, policy, call, arguments).check()
        except InvalidInput as refusal:
            call_id = call.id or ids.call_id(self._key, run.id, call.entry, call.position, "")
            return Candidate(call.but(id=call_id, sources={}), CallPolicy(refusal=str(refusal))), None
        if run.lineage and (inherited := run.lineage.per_turn.get(call.tool, policy.limit)) < policy.limit:
            checked = checked._replace(call_policy=replace(checked.call_policy, limit=inherited))
        ruled = {"risk": checked.call_policy.risk, "once": checked.once, "limit": checked.call_policy.limit}
        if checked.call_policy.risk is Risk.READ:
            return Candidate(call.but(**ruled), checked.call_policy), checked
        call = call.but(**ruled, context_digest=context_digest(self._key, run), editable=policy.editable)
        if checked.facts:
            self.masker = self.masker.knowing(checked.facts.sensitive)
        most = min(run.limits.approvals, self._active.live.agent.limits.approvals)
        call_policy = altered(checked.call_policy, approvals_limit=most)
        values = value_key(self._key, tool.name, arguments.json, run.tenant)
        return Candidate(call, call_policy, values, checked.once_without_tenant), checked

    async def _restored(self, schema: JsonObject, raw: JsonObject) -> JsonObject:
        """Placeholders in the arguments marked for it become their values, which are sensitive from here on."""
        parts = marked(schema, raw, personal.Restored) if self._placeholders_of else []
        if not (self._placeholders_of and parts and (wanted := personal.PLACEHOLDER.findall(readable(parts)))):
            return raw
        values = await self._placeholders_of(list(dict.fromkeys(wanted)))
        if unknown := [placeholder for placeholder in wanted if placeholder not in values]:
            raise InvalidInput(f"{unknown[0]} is not a placeholder of this run. Copy it exactly.")
        self.masker = self.masker.knowing(values[placeholder] for placeholder in wanted)
        restored: JsonObject = rewrite(schema, raw, personal.Restored.keyword, lambda v: personal.restored(v, values))
        return restored

    async def _show(self, candidate: Candidate, checked: Checked | None, rationale: str) -> Candidate:
        """Add what a person would be shown. Any call that changes state may be put to one."""
        call, policy = candidate.call, candidate.policy
        if call.sources:
            call = call.but(sources={self.masker.text(path): source for path, source in call.sources.items()})
        if (spec := self._active.manifest.tools.get(call.tool)) is None:
            return candidate._replace(call=call.but(tool=self.masker.preview(call.tool, 128)))
        shown = self.masker.arguments(spec.arguments, call.arguments)
        if checked and checked.tool.shape != spec.shape:  # A deploy may have marked more as sensitive.
            shown = self.masker.arguments(checked.tool.schema, shown)
        escaped = len(canonical(shown))  # It is never less than the size in UTF-8, and is quicker to tell.
        if escaped > _MAX_SHOWN_ESCAPED or (escaped > MAX_SHOWN_BYTES and utf8_size(shown) > MAX_SHOWN_BYTES):
            too_long = f"a person can be shown at most {MAX_SHOWN_BYTES} bytes of arguments."
            call = call.but(shown={"…": clip(readable(shown), 2_000)})
            return candidate._replace(call=call, policy=replace(policy, unshowable=too_long))
        if checked is None or not call.changes_state:
            return Candidate(call.but(shown=shown), *candidate[1:])
        rationale = rationale and clip_bytes(self.masker.preview(rationale, MAX_RATIONALE_BYTES), MAX_RATIONALE_BYTES)
        hidden = tuple(obscured(spec.arguments, call.arguments, shown))
        call = call.but(shown=shown, rationale=rationale, obscured=hidden, doubtful=self._doubtful(call))
        if checked.facts:
            policy = replace(policy, facts=checked.facts.masked(self.masker, self._key))
        rules = Rules(self._active, self.masker, checked.tool, checked.policy, call, checked.arguments)
        try:
            line = await rules.ask("summary", checked.tool.summary, shown)
        except InvalidInput as problem:
            return candidate._replace(call=call, policy=replace(policy, unshowable=str(problem)))
        summary = " ".join(self.masker.preview(str(line or ""), 300).split())
        return Candidate(call.but(summary=summary), policy, *candidate[2:])

    async def _tool(self, name: str, fresh: bool) -> tuple[Tool, Policy]:
        live = self._active.live
        if name not in self._active.manifest.tools:
            raise InvalidInput("the run's record of this tool was lost in a restore.")
        tool = await live.tool(name, fresh)
        if self._active.manifest.tools[name].agent != (tool.agent.name if tool.agent else ""):
            raise InvalidInput("a deploy has put another tool or sub-agent under this name.")
        self._check_context()
        return tool, Policy(self._active.manifest.tools[name], tool.spec(live.agent.approval), live.agent.approval)

    def _check_context(self) -> None:
        self._active.live.agent.typed_context(self._active.run.context)  # A deploy may have changed its model.

    def _doubtful(self, call: CallRecord) -> tuple[str, ...]:
        if not call.sources:
            return ()
        tools = [*self._active.live.reading_outside_text(), *self._untrusted]
        untrusted = {sources.MODEL, *(f"result:{name}" for name in tools)}
        # One that was doubtful stays so through an amendment of other values, or a deploy.
        return tuple(
            path
            for path, source in call.sources.items()
            if source in untrusted or (path in call.doubtful and source != sources.APPROVER)
        )

    def _learn(self, schema: JsonObject, arguments: JsonObject) -> None:
        if values := sensitive_values(schema, arguments):
            self.masker = self.masker.knowing(values)

    def _digest(self, tool: str, arguments: Arguments) -> str:
        return ids.keyed_in(self._active.run.tenant, self._key, tool, arguments.json)


def planned(active: ActiveRun, call: CallRecord) -> PlannedCall:
    """An open call, as the workflow knows it."""
    kind = CallKind.GATED if call.asked else CallKind.EFFECT if call.changes_state else CallKind.READ
    return PlannedCall(
        id=call.id,
        tool=call.tool,
        kind=CallKind.DELEGATION if call.delegates else kind,
        allowed=call.allowed is not None,
        seconds=active.manifest.tools[call.tool].timeout.total_seconds(),
        # Only the sub-agent's tools may show which parts of a task are sensitive.
        preview="" if call.delegates else preview(active, readable(call.shown)),
    )


def context_digest(key: bytes, run: Run) -> str:
    return run.lineage.context_digest if run.lineage else ids.keyed(key, run.context)


def _check_delegation(run: Run, agent: str) -> None:
    """Loading an app checks its tree, but a run's ancestors may have begun under other code."""
    if run.workflow_type == "GatedCall":
        raise InvalidInput("a sub-agent is no tool to call by itself. Start a run of it.")
    if len(run.ancestors) >= MAX_DEPTH or agent in (run.agent, *run.on_behalf_of):
        raise InvalidInput(f"sub-agents go at most {MAX_DEPTH} deep, and never in a cycle.")


def preview(active: ActiveRun, masked: str) -> str:
    return clip_bytes(masked, PREVIEW_BYTES) if active.run.previews and active.live.agent.previews else ""


def _unchanged(original: CallRecord, changes: JsonObject) -> set[str]:
    return {name for name, value in changes.items() if name in original.shown and original.shown[name] == value}


def _written(text: str) -> JsonObject:
    if utf8_size(text) > MAX_ARGUMENTS:
        raise InvalidInput(f"the arguments are over {MAX_ARGUMENTS} bytes.")
    try:
        return json_object(text.strip() or "{}")
    except InvalidInput as error:
        raise InvalidInput(f"the arguments are {error}.") from None


def _parse(tool: Tool, raw: JsonObject) -> Arguments:
    try:
        arguments = tool.parse(raw)
        return arguments._replace(json=repair(arguments.json))
    except InvalidInput as error:
        raise InvalidInput(f"invalid arguments: {error}.") from None
    except Exception as error:
        raise InvalidInput(f"validating the arguments raised {type(error).__name__}.") from None


def _read_back(tool: Tool, recorded: JsonObject) -> Arguments | None:
    try:
        return _parse(tool, recorded)
    except InvalidInput:
        return None


def _as_shown(tool: Tool, shown: JsonObject) -> Arguments:
    """The tool gets what is made of the recorded arguments, so its rules must too, and it must be what is shown."""
    arguments = _read_back(tool, shown)
    if arguments is None or arguments.json != shown:
        raise InvalidInput(
            "the tool's arguments do not read back as they are shown: "
            "a validator, serializer or excluded field changes them."
        )
    return arguments
