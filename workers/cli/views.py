"""How a timeline, an approval and a receipt look in a terminal."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from rich.text import Text

from bramka.core.base.data import clip, readable
from bramka.core.base.wire import Effect, PendingApproval, Receipt
from bramka.core.privacy.masking import MASK
from bramka.core.records.card import Card
from bramka.workers.cli.shell import console, plain
from bramka.workers.timeline import Kind, Moment, Timeline

_LABEL = 14
_GLANCE = 300
_STATES = {
    **dict.fromkeys(["done", "approved", "allowed", "answered", "completed", "accepted", "counted"], "green"),
    **dict.fromkeys(["pending", "queued", "running", "idle"], "yellow"),
}


def state(name: str) -> Text:
    return plain(name.replace("_", " "), _STATES.get(name, "red"))


def field(label: str, *parts: Text | str, margin: str = "", stderr: bool = False) -> None:
    """Every line of the value is indented, so that none of it can pass for a label. A `str` part is our own text."""
    screen = console(stderr)
    for line in Text.assemble(*parts).wrap(screen, max(20, screen.width - _LABEL - len(margin)), overflow="fold"):
        line.rstrip()
        screen.print(Text.assemble((margin, "yellow"), (label.ljust(_LABEL), "cyan"), line), soft_wrap=True)
        label = ""


def moment(shown: Moment, *, live: bool = False, margin: str = "") -> None:
    """Live progress goes to stderr, and is kept to a glance."""
    text = plain(clip(shown.text, _GLANCE), keep="") if live else plain(shown.text)
    parts: list[Text | str] = [text]
    if shown.kind is Kind.PLAN:
        parts = [Text("(the agent's own claim) ", "dim"), text]
    elif shown.kind is Kind.TOOL:
        arguments = readable(shown.arguments)
        risk = plain("  sub-agent" if shown.delegates else f"  {shown.risk}" if shown.risk else "", "dim")
        parts = [plain(shown.tool, "bold", keep=""), " ", plain(clip(arguments, _GLANCE) if live else arguments), risk]
    elif shown.kind in (Kind.APPROVAL, Kind.RESULT):
        parts = [plain(shown.tool, keep=""), " ", state(shown.state), ": " if shown.text else "", text]
    elif shown.kind is Kind.ANSWER and shown.state != "completed":
        parts = [state(shown.state), ": " if shown.text else "", text]
    field(shown.kind, *parts, margin=margin, stderr=live)


def margin_of(run: Timeline, top: Timeline) -> str:
    """What sets a sub-agent's lines apart from those of the run that is being shown."""
    depth = len(run.on_behalf_of) - len(top.on_behalf_of)
    return f"{'  ' * depth}{plain(clip(run.agent, 20), keep='')}: " if depth else ""


def card(shown: Card, margin: str = "", stderr: bool = False) -> None:
    for line in shown.lines():
        field(line.kind, plain(str(line), "bold red" if line.urgent else "", keep=""), margin=margin, stderr=stderr)


def approval(shown: PendingApproval, *, stderr: bool = False) -> None:
    """Nothing is cut. The call comes last, so that a long rationale cannot push it off the screen."""

    def line(label: str, *parts: Text | str) -> None:
        field(label, *parts, margin="│ ", stderr=stderr)

    console(stderr).print(plain(f"╭ {'Question' if shown.question else 'Approval'} {shown.approval_id}", "bold yellow"))
    line("run", plain(f"{shown.workflow_id} (agent {shown.agent})", keep=""))
    if shown.on_behalf_of:
        line("on behalf of", plain(f"{' → '.join(shown.on_behalf_of)} (run {shown.root_workflow_id})", keep=""))
    if shown.tenant:
        line("tenant", plain(shown.tenant, "bold", keep=""))
    line("triggered by", plain(shown.triggered_by, keep=""))
    line("expires", plain(shown.expires_at), f" ({_remaining(shown.expires_at)})")
    if shown.rationale.strip():
        line("rationale", Text("The agent's own claim, which nothing has checked:", "dim"))
        line("", plain(" ".join(shown.rationale.split()), "italic"))
    if shown.question:
        line("question", plain(shown.question, "bold"))
    else:
        line("tool", plain(shown.tool, "bold"), plain(f"  {shown.risk}", "red"))
        if shown.summary:
            line("summary", plain(shown.summary, "bold", keep=""))
        for position, (name, value) in enumerate(shown.arguments.items()):
            line("" if position else "arguments", plain(name, keep=""), ": ", plain(readable(value), "bold"))
    card(Card.model_validate(dict(shown)), "│ ", stderr)
    for text in shown.warnings:
        line("warning", plain(text, "bold red", keep=""))
    for name in shown.obscured:
        warning = plain(f"Part of {name} is hidden because it repeats a sensitive value.", "bold red", keep="")
        line("warning", warning)
    for call in shown.earlier:
        warning = Text("An identical call started at ", "bold red")
        line("earlier", warning, plain(call.started_at), plain(f" in run {call.workflow_id}: {call.outcome}", keep=""))
    if MASK in readable(shown.arguments):
        line("masked", plain(f"To see it, on record: bramka reveal {shown.approval_id}"))
    if shown.question:
        line("to answer", plain(f"bramka answer {shown.approval_id} TEXT"))
    if shown.editable:
        change = " ".join(f"{name}=VALUE" for name in shown.editable)
        line("editable", plain(f"bramka amend {shown.approval_id} {change}", keep=""))
    if shown.signed:
        line("decision", "It must be signed. Use the inbox, or --key with a key from `bramka keys new`.")
    console(stderr).print(Text("╰", "yellow"))


def effects(started: Sequence[Effect]) -> None:
    """What a run had done before it failed."""
    for effect in started:
        arguments = plain(clip(readable(effect.arguments), _GLANCE), keep="")
        field("effect", plain(effect.tool, "bold", keep=""), " ", arguments, " ", state(effect.outcome), stderr=True)


def receipt(given: Receipt, *, stderr: bool = False) -> None:
    detail = plain(f": {given.detail}" if given.detail else "", keep="")
    field("receipt", state(given.status), detail, stderr=stderr)


def _remaining(deadline: datetime) -> str:
    seconds = int((deadline - datetime.now(UTC)).total_seconds())
    return f"in {timedelta(seconds=seconds)}" if seconds > 0 else "too late to decide"
