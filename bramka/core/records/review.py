"""The review before launch: six questions about an agent, answered from its definition and its recorded runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from enum import StrEnum

from bramka.core.base.data import Frozen, canonical
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About, Credential
from bramka.core.definitions.agent import Agent
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.lock import Pins, changes
from bramka.core.definitions.sub_agents import with_sub_agents
from bramka.core.definitions.toolkits import Listing, Toolkit
from bramka.core.definitions.tools import Tool
from bramka.core.privacy.marks import Sensitive
from bramka.core.records.stats import QuotaLeft, Spread
from bramka.core.records.wording import counted, span_in_words

MAX_TOOLS = 20
REVIEW_EVERY = timedelta(days=365)

TOPICS = {
    "changes": "1. What does each tool change, and whose state is that?",
    "undo": "2. Can it be undone?",
    "steps": "3. Does the step limit fit the recorded runs?",
    "approval": "4. Who approves, how fast, and what if they do not?",
    "credentials": "5. Which credentials does each tool hold?",
    "data": "6. What customer data enters, and where does it stay?",
    "tools": "The tools together",
    "pins": "Pins",
}

_UNDO = {
    Risk.READ: "read: there is nothing to undo",
    Risk.REVERSIBLE: "reversible: it can be undone, so it runs without approval",
    Risk.IRREVERSIBLE: "irreversible: it cannot be undone, so it waits for approval",
    Risk.CRITICAL: "critical: it cannot be undone, so it waits for approval",
}


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    WARNING = "warning"
    UNANSWERED = "unanswered"
    ERROR = "error"

    def fails(self, strict: bool) -> bool:
        return self in (Level.UNANSWERED, Level.ERROR) or (strict and self is Level.WARNING)


class Finding(Frozen):
    agent: str
    topic: str
    level: Level
    tools: list[str]
    text: str


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What the review knows besides the agent's definition."""

    today: date
    store: str
    """In words, without its address."""
    turns: int
    steps: Spread | None
    suggested_steps: int | None
    calls: Mapping[str, int]
    pinned: Pins | None
    quotas: Sequence[QuotaLeft] = ()
    suspended: Sequence[tuple[str, str | None]] = ()
    """The tool and the tenant of each allowance of this agent that a denied sample has suspended."""


_App = Mapping[Agent, Mapping[Toolkit, Listing]]
_Tools = Mapping[Tool, About]
_Answer = tuple[Level, str | None, str]
"""A level, the tool if it is about one, and the text."""


def review(agent: Agent, app: _App, evidence: Evidence) -> list[Finding]:
    """`app` has what each agent's toolkits offer. Tools that have the same answer share one finding."""
    trees = {one: with_sub_agents([one]) for one in {agent, *app}}
    listings, tools = app.get(agent, {}), _tools(agent, app)
    above = [one for one, tree in trees.items() if agent in tree[1:]]
    # An outsider's words travel down in a task, and up in an answer.
    related = dict.fromkeys(one for top in (agent, *above) for one in trees[top] if one is not agent)
    readers = [tool.name for tool, about in tools.items() if about.reads_outside_text]
    for one in sorted(related, key=lambda one: one.name):
        readers += [
            f"{tool.name} of {one.name}" for tool, about in _tools(one, app).items() if about.reads_outside_text
        ]
    answers = {
        "changes": _changes(tools, app),
        "undo": _undo(tools),
        "steps": _steps(agent, evidence),
        "approval": _approval(agent, tools, above, evidence),
        "credentials": _credentials(tools, evidence),
        "data": _data(agent, tools, evidence),
        "tools": _together(tools, readers, listings.values()),
        "pins": _pins(listings.values(), evidence.pinned),
    }
    if not tools:
        answers |= {topic: iter([(Level.OK, None, "it has no tools")]) for topic in ("changes", "undo", "credentials")}
    grouped: dict[tuple[str, Level, str], list[str]] = {}
    for topic, found in answers.items():
        for level, tool, text in found:
            grouped.setdefault((topic, level, text), []).extend([tool] if tool else [])
    return [
        Finding(agent=agent.name, topic=topic, level=level, tools=names, text=text)
        for (topic, level, text), names in grouped.items()
    ]


def _tools(agent: Agent, app: _App) -> _Tools:
    stated = [(tool, About()) for tool in agent.tools if isinstance(tool, Tool)]
    stated += [(tool, kit.about or About()) for kit, listing in app.get(agent, {}).items() for tool in listing.tools]
    agent.check_tools([tool for tool, _ in stated])
    return {tool: shared.overridden(tool.about) for tool, shared in stated}


def _changes(tools: _Tools, app: _App) -> Iterator[_Answer]:
    for tool, about in tools.items():
        if tool.agent:
            below = ((one, tool) for one in with_sub_agents([tool.agent]) for tool in _tools(one, app))
            acts = [f"{t.name} of {one.name} ({t.risk})" for one, t in below if t.risk is not Risk.READ or t.classify]
            reach = f"through which it can call {', '.join(acts)}" if acts else "which changes nothing"
            yield Level.OK, tool.name, f"delegates to agent {tool.agent.name}, {reach}"
        elif tool.risk is Risk.READ and not about.changes:
            yield Level.OK, tool.name, "changes nothing"
        elif missing := _unstated(about, "changes", "owner"):
            yield Level.UNANSWERED, tool.name, f"state About({missing})"
        else:
            yield Level.OK, tool.name, f"changes {about.changes}; owner: {about.owner}"


def _undo(tools: _Tools) -> Iterator[_Answer]:
    for tool, about in tools.items():
        if tool.agent:
            said = f"each call of agent {tool.agent.name} passes the gate in its own class"
            yield Level.OK, tool.name, f"{said}; at most {tool.per_turn} tasks a turn"
            continue
        if tool.risk is Risk.READ and about.changes and not tool.classify:
            yield Level.ERROR, tool.name, "is Risk.READ, yet states that it changes something. Give it another class"
            continue
        rule = "; a classify rule can give a call another class" if tool.classify else ""
        unless = " unless its allowance covers the call" if tool.allowance else ""
        yield (
            Level.OK,
            tool.name,
            f"{_UNDO[tool.risk]}{unless}; at most {tool.per_turn or tool.risk.per_turn} a turn{rule}",
        )


def _steps(agent: Agent, evidence: Evidence) -> Iterator[_Answer]:
    limit, seen, suggested = agent.limits.steps, evidence.steps, evidence.suggested_steps
    if agent.model is None:
        yield Level.OK, None, "it has no model, so it takes no steps"
    elif seen is None:
        yield Level.NOTE, None, f"the limit is {limit} steps a turn, and there are no recorded runs to compare it with"
    else:
        turns = counted(evidence.turns, "recorded turn")
        text = f"the limit is {limit} steps a turn; in {turns} the median was {seen.p50:g}"
        text += f" and the most {seen.max:g}" + (f"; suggested limit: {suggested}" if suggested else "")
        if seen.p90 >= limit:
            yield Level.WARNING, None, f"{text}. One turn in ten, or more, reaches the limit"
        else:
            yield Level.OK, None, text
    if names := ", ".join(one.name for one in with_sub_agents([agent])[1:]):
        yield Level.NOTE, None, f"the steps of {names} count towards this limit too, so add theirs to its own"


def _approval(agent: Agent, tools: _Tools, above: Sequence[Agent], evidence: Evidence) -> Iterator[_Answer]:
    gated = [tool for tool in tools if tool.risk.gated or tool.classify]
    for tool in gated:
        policy = agent.approval.overridden(tool.stated_approval)
        text = f"{_who(policy)}, within {span_in_words(policy.timeout)}"
        if policy.remind_after:
            text += f"; a reminder after {span_in_words(policy.remind_after)}"
        if policy.escalate_after:
            text += f"; the group {policy.escalate_to} may decide after {span_in_words(policy.escalate_after)}"
        text += "; with no decision the call does not run"
        yield from ((level, tool.name, said) for level, said in _allowance(tool, evidence))
        if callable(tool.approval):
            yield Level.NOTE, tool.name, f"a rule chooses each call's policy; what it leaves unstated is: {text}"
        elif policy.signed:
            yield Level.OK, tool.name, text
        else:
            yield Level.WARNING, tool.name, f"{text}. Name people with Approval(approvers=) or Approval(groups=)"
    if not gated:
        yield Level.OK, None, "no tool waits for approval"
    elif agent.notify:
        yield Level.OK, None, f"notices go to {counted(len(agent.notify), 'channel')}"
    elif notifying := sorted(one.name for one in above if one.notify):
        yield Level.OK, None, f"when it works for {' or '.join(notifying)}, notices go to that agent's channels"
    else:
        yield Level.NOTE, None, "no notice is sent (notify=), so approvers must watch the inbox"


def _allowance(tool: Tool, evidence: Evidence) -> Iterator[tuple[Level, str]]:
    if (allowance := tool.allowance) is None:
        return
    limits = {name: f"{limit:f}" for name, limit in allowance.stated().items()}
    text = f"runs unasked up to {limits.get('each', 'what a rule says')} each" + " where its when rule agrees" * bool(
        allowance.when
    )
    for quota in allowance.quotas:
        total = limits.get(f"quota:{quota.name}", "what a rule says")
        text += f"; the quota {quota.name} is {total} in {span_in_words(quota.per)}" + " for each key" * bool(quota.by)
    text += f"; {allowance.sample:.0%} are asked about as a sample" if allowance.sample else "; none is sampled"
    yield Level.OK, text
    if all(quota.by for quota in allowance.quotas):
        yield Level.WARNING, "nothing limits the sum of its unasked calls. Add a Quota without by="
    for quota in allowance.quotas:
        if used := [one for one in evidence.quotas if one.name == quota.name]:
            least = min(used, key=lambda one: one.left)
            whose = f", for tenant {least.tenant}" if least.tenant else ""
            yield (
                Level.NOTE,
                f"the least that is left of the quota {quota.name} is {least.left:f} of {least.total:f}{whose}",
            )
    for tenant in (tenant for name, tenant in evidence.suspended if name == tool.name):
        whose = f" for tenant {tenant}" if tenant else ""
        yield Level.NOTE, f"a denied sample has suspended its allowance{whose}. See `bramka allowances list`"


def _who(policy: Approval) -> str:
    if not policy.signed:
        named = "anyone who can signal the namespace"
    else:
        named = " or ".join([*policy.approvers, *(f"the group {group}" for group in policy.groups)])
    quorum = f" ({policy.quorum} people)" if policy.quorum > 1 else ""
    return f"{named}{quorum}" + ("" if policy.self_approval else ", but not whoever triggered the run")


def _credentials(tools: _Tools, evidence: Evidence) -> Iterator[_Answer]:
    holders: dict[str, tuple[Credential, list[Tool]]] = {}
    for tool, about in tools.items():
        if about.credentials is None:
            yield Level.UNANSWERED, tool.name, "state About(credentials=), which is [] for none"
        elif not about.credentials:
            yield Level.OK, tool.name, "holds none"
        elif about.uses is None:
            yield Level.UNANSWERED, tool.name, "state which grants it needs with About(uses=)"
        elif all(credential.grants is not None for credential in about.credentials):
            held = {grant for credential in about.credentials for grant in credential.grants or ()}
            if lacking := [grant for grant in about.uses if grant not in held]:
                yield Level.WARNING, tool.name, f"uses {', '.join(lacking)}, which none of its credentials grants"
        for credential in about.credentials or ():
            holders.setdefault(credential.model_dump_json(), (credential, []))[1].append(tool)
    for credential, holding in holders.values():
        for level, text in _credential(credential, {tool: tools[tool] for tool in holding}, evidence):
            yield from ((level, tool.name, f"{credential.name}: {text}") for tool in holding)


def _credential(credential: Credential, holders: _Tools, evidence: Evidence) -> Iterator[tuple[Level, str]]:
    if missing := _unstated(credential, "issuer", "reviewed", "grants"):
        yield Level.UNANSWERED, f"state Credential({missing})"
    else:
        grants = ", ".join(credential.grants or ["nothing"])
        yield Level.OK, f"issued by {credential.issuer}; last reviewed {credential.reviewed}; grants {grants}"
    if credential.reviewed and evidence.today - credential.reviewed > REVIEW_EVERY:
        yield Level.WARNING, "its last review was over a year ago"
    if any(about.uses is None for about in holders.values()):
        return
    needed = {grant for about in holders.values() for grant in about.uses or ()}
    called = {grant for tool, about in holders.items() if evidence.calls.get(tool.name) for grant in about.uses or ()}
    if unused := [grant for grant in credential.grants or () if grant not in needed]:
        yield Level.WARNING, f"no tool of this agent needs {', '.join(unused)}"
    if evidence.turns and (idle := [grant for grant in credential.grants or () if grant in needed - called]):
        yield Level.NOTE, f"no recorded call has needed {', '.join(idle)}"


def _data(agent: Agent, tools: _Tools, evidence: Evidence) -> Iterator[_Answer]:
    for tool, about in tools.items():
        flows = ["reads_outside_text", *["sends_data_out"] * _can_run_ungated(tool)]
        if missing := _unstated(about, "customer_data", *flows):
            yield Level.UNANSWERED, tool.name, f"state About({missing})"
        if about.customer_data:
            parts = {"arguments": tool.schema, "results": tool.result_schema}
            marked = " and ".join(part for part, schema in parts.items() if Sensitive.keyword in canonical(schema))
            masking = f"its {marked} have Sensitive fields" if marked else "no field is declared Sensitive"
            yield Level.OK if marked else Level.NOTE, tool.name, f"handles {', '.join(about.customer_data)}; {masking}"
        elif about.customer_data is not None:
            yield Level.OK, tool.name, "handles none"
    if agent.model is not None:
        models = dict.fromkeys(m if isinstance(m, str) else m.name for m in [agent.model, *agent.auxiliary_models])
        yield Level.OK, None, f"the task and the tools' results go to a model: {', '.join(models)}"
    yield Level.OK, None, f"{evidence.store} keeps transcripts, arguments and results unmasked, until a run is erased"
    yield Level.OK, None, "the audit log keeps masked arguments until then, and who decided what after erasure too"
    previews = "masked previews of arguments and results" if agent.previews else "no previews"
    yield Level.OK, None, f"Temporal's history keeps the task and context as sent, the masked answer, and {previews}"


def _together(tools: _Tools, readers: Sequence[str], listings: Iterable[Listing]) -> Iterator[_Answer]:
    for listing in listings:
        yield from ((Level.ERROR, name, reason.rstrip(".")) for name, reason in listing.withheld.items())
    if len(tools) > MAX_TOOLS:
        yield Level.WARNING, None, f"it has {len(tools)} tools, which is more than {MAX_TOOLS}. Split the agent"
    if readers:
        text = f"can send data out without approval, and a stranger's text from {', '.join(readers)} could ask for that"
        for tool, about in tools.items():
            if about.sends_data_out and _can_run_ungated(tool):
                yield Level.WARNING, tool.name, text


def _pins(listings: Iterable[Listing], pinned: Pins | None) -> Iterator[_Answer]:
    current = {name: definition for listing in listings for name, definition in listing.pins.items()}
    if not current:
        return
    if any(name.startswith("skill/") for name in current):
        yield Level.NOTE, None, "`bramka skills scan FOLDER` reports what its skills appear to do"
    if pinned is None:
        text = "there is no bramka.lock, so workers trust each outside definition as they first see it, unreviewed"
        yield Level.WARNING, None, f"{text}. Run `bramka pin`"
    elif stale := [change.name for change in changes(pinned, current) if change.change != "removed"]:
        yield Level.ERROR, None, f"changed or not pinned, so withheld: {', '.join(stale)}. See `bramka pin --check`"
    else:
        yield Level.OK, None, f"bramka.lock matches its {counted(len(current), 'outside definition')}"


def _can_run_ungated(tool: Tool) -> bool:
    return not tool.risk.gated or tool.classify is not None or tool.allowance is not None


def _unstated(answers: About | Credential, *fields: str) -> str:
    return ", ".join(f"{field}=" for field in fields if getattr(answers, field) is None)
