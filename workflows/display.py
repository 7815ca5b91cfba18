"""What the Temporal UI shows of a run. It renders Markdown, so text from a user, a model or a tool is fenced."""

import json
import re
import shlex
import textwrap
from collections.abc import Sequence
from datetime import datetime

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from bramka.core.base.data import clip, clip_bytes, visible
from bramka.core.base.ids import child_workflow_id
from bramka.core.base.steps import PlannedCall
from bramka.core.base.wire import SEARCH_ATTRIBUTES, TENANT_ATTRIBUTE, CallInput, PendingApproval, Phase, Start
from bramka.workflows.progress import Progress

AGENT, PHASE, WAITING_TOOL = map(SearchAttributeKey.for_keyword, SEARCH_ATTRIBUTES)

TENANT = SearchAttributeKey.for_keyword(TENANT_ATTRIBUTE)

_DETAILS_BYTES = 19_000
_COLUMNS = 56


class Display:
    def __init__(self) -> None:
        self._indexed: tuple[Phase, str | None] | None = None

    def show(self, progress: Progress, phase: Phase) -> None:
        workflow.set_current_details(_details(progress, phase))
        tool = next((approval.tool for approval in progress.all_open), None)
        if progress.searchable and self._indexed != (phase, tool):
            self._indexed = (phase, tool)
            waiting = WAITING_TOOL.value_set(tool) if tool else WAITING_TOOL.value_unset()
            updates = [AGENT.value_set(progress.agent), PHASE.value_set(phase.value), waiting]
            if progress.tenant and progress.tenant_searchable:
                updates.append(TENANT.value_set(progress.tenant))
            workflow.upsert_search_attributes(updates)


def run_summary(start: Start) -> str:
    if isinstance(start, CallInput):
        return f"Gated call to {_code(start.tool)}{_for(start.tenant)}"
    return f"Agent {_code(start.agent)}{_for(start.tenant)}"


def call_summary(call: PlannedCall) -> str:
    return "Allowed: " * call.allowed + _code(f"{call.tool} {call.preview}".strip())


def delegation_summary(calls: Sequence[PlannedCall]) -> str:
    return f"Delegate to {_code(', '.join(call.tool for call in calls))}"


def timer_summary(progress: Progress, at: datetime) -> str:
    approval = next((progress.open[call] for call, wake in progress.wake_at.items() if wake == at), None)
    # A timer that was cancelled keeps its summary, so this must not read as if the approval had expired.
    wait = f"Wait for a decision on {approval.tool}" if approval else "Wait for a decision"
    return wait if approval and approval.expires_at == at else f"{wait}, then remind or escalate"


def _details(progress: Progress, phase: Phase) -> str:
    if phase is Phase.IDLE and not progress.chat:
        return "The run has ended."
    if phase is Phase.IDLE:
        send = _signal("message", {"text": "YOUR MESSAGE"})
        return f"Agent {_code(progress.agent)} waits for a message. The signal `close` ends the chat.\n\n{send}"
    text = f"Agent {_code(progress.agent)}{_for(progress.tenant)} is {phase}."
    for call in (call for call in progress.all_calls if call.id in progress.at_work):
        child = child_workflow_id(workflow.info().workflow_id, call.id)
        text += f"\n\nIt waits for the sub-agent {_code(call.tool)}, in the workflow {_code(child)}."
    for count, approval in enumerate(progress.all_open):
        section = _approval(approval)
        if len(json.dumps(text + section)) > _DETAILS_BYTES:
            return f"{text}\n\n{len(progress.all_open) - count} more wait: see the `pending` query."
        text += section
    return text


def _approval(approval: PendingApproval) -> str:
    decision = {"approval_id": approval.approval_id, "verdict": "approve", "approver": "YOUR NAME"}
    if approval.question:
        decision |= {"verdict": "answer", "comment": "YOUR ANSWER"}
    if approval.signed:
        decision["token"] = "YOUR SIGNED TOKEN"
    arguments = json.dumps(approval.arguments, ensure_ascii=False, indent=2)
    shown = clip_bytes(arguments, 6_000)
    parts = [
        f"### {_code(approval.tool)} waits for approval until {approval.expires_at:%Y-%m-%d %H:%M:%S} UTC",
        approval.on_behalf_of
        and f"Agent {_code(approval.agent)} asks, on behalf of {_code(' → '.join(approval.on_behalf_of))}.",
        approval.summary and _code(approval.summary),
        _block(_wrapped(shown)),
        shown != arguments and "**These arguments are cut short.** Read them whole in the `pending` query.",
        *(
            f"**Part of {_code(name)} is hidden because it repeats a sensitive value.** "
            "Approve only if you do not need to see it."
            for name in approval.obscured
        ),
        *(f"**{warning}**" for warning in approval.warnings),
        *(f"**An identical call is {e.outcome}** in {_code(e.workflow_id)}." for e in approval.earlier),
        *(
            f"**The value of {_code(path)} is doubtful.** Its source: {_code(approval.sources[path])}."
            for path in approval.doubtful[:10]
        ),
        approval.why_asked and _code(approval.why_asked),
        f"Class: {approval.risk}. Triggered by {_code(approval.triggered_by)}.",
        approval.rationale and "The agent's own claim, which nothing has checked:",
        approval.rationale and _block(_wrapped(clip_bytes(approval.rationale, 2_000))),
        f"To decide, send the signal `decide`, with the verdict `{decision['verdict']}`, `deny` or `deny_always`:",
        _signal("decide", decision),
    ]
    return "".join(f"\n\n{part}" for part in parts if part)


def _signal(name: str, value: dict[str, str]) -> str:
    """A command to paste. Its JSON stands apart, to paste into the UI's own form."""
    info = workflow.info()
    lines = [
        f"temporal workflow signal --name {name}",
        f"--namespace={shlex.quote(info.namespace)}",
        f"--workflow-id={shlex.quote(info.workflow_id)}",
        f"--input '{json.dumps(value, indent=2)}'",
    ]
    return _block(" \\\n  ".join(lines))


def _for(tenant: str | None) -> str:
    return f" for tenant {_code(clip_bytes(tenant, 60))}" if tenant else ""


def _wrapped(text: str) -> str:
    """The UI does not wrap a block, and would hide the end of a long line from the approver."""
    lines = visible(text).split("\n")
    return "\n".join(textwrap.fill(line, _COLUMNS, drop_whitespace=False, break_on_hyphens=False) for line in lines)


def _code(text: str) -> str:
    line = clip(visible(text, keep=""), 240).replace("`", "'")
    return f"`{clip_bytes(line, 300)}`"


def _block(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
    return f"{fence}\n{visible(text)}\n{fence}"
