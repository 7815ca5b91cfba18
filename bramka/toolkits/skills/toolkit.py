"""Skills: names and descriptions up front, the rest on demand, and scripts only in the sandbox."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from bramka.core.base.errors import DefinitionError, InvalidInput, SetupError, ToolError
from bramka.core.base.risk import Risk
from bramka.core.definitions.about import About
from bramka.core.definitions.approval import Approval
from bramka.core.definitions.call import Call
from bramka.core.definitions.functions import tool
from bramka.core.definitions.toolkits import Listing, ListOptions, Toolkit
from bramka.core.definitions.tools import Tool, ToolContext
from bramka.core.privacy.logs import logger
from bramka.store import saved_skills, secrets
from bramka.store.current import current_store
from bramka.store.saved_skills import SavedSkill
from bramka.toolkits.sandbox.paths import check_tree, relative_path
from bramka.toolkits.sandbox.toolkit import Sandbox
from bramka.toolkits.skills.folder import SkillFolder
from bramka.toolkits.skills.frontmatter import parse, skill_file
from bramka.toolkits.skills.skill import SKILL_FILE, Description, NewSkillName, Skill, SkillName, as_text, scan

_INTRODUCTION = (
    "You have these skills. When a task matches one, first get its instructions with read_skill. "
    "Get them again if earlier messages are dropped."
)
_SAVED = "These skills were saved by earlier runs, and approved. Get the instructions of one with read_skill."


@dataclass(frozen=True)
class _UsableSkills:
    """The folder as one agent may use it, after one look at it."""

    skills: Mapping[str, Skill]
    withheld: Mapping[str, str]
    saved_too: bool

    def refusal(self, call: Call) -> str | None:
        return self.withheld.get(_pin(call.arguments["name"]))

    async def find(self, ctx: ToolContext, name: str) -> Skill:
        if name in self.skills:
            return self.skills[name]
        if self.saved_too and (saved := await current_store().read(saved_skills.get, ctx.agent, ctx.tenant, name)):
            return parse({path: text.encode() for path, text in saved.files.items()}, name)
        raise ToolError(f"There is no skill named {name}.")


class Skills(Toolkit):
    """A folder of Agent Skills, for an agent's `tools`.

    The model gets each skill's name and description when a run starts, and the rest through `read_skill`. It needs the
    extra `bramka[skills]`.

    An agent can have one `Skills`, so link other skills' folders into its folder. A script that imports packages,
    `argparse` or its neighbours needs the `Bubblewrap` engine, and one that needs the network cannot work. While a
    script runs, its skill's files are in `/skill`.

    `SKILL.md` is UTF-8 or UTF-16, and needs a `description`. A name or a description that bends the format's rules
    loads with a warning. A skill with `disable-model-invocation: true` is hidden from the model. Other fields are
    ignored, so `allowed-tools` approves nothing. Files whose names start with a dot are not part of a skill, and a link
    must point inside its skill. A folder holds at most 200 skills, each of at most 500 files and 20,000,000 bytes. A
    skill that breaks a rule is withheld, and the others still load.

    The approver of a saved skill sees all of it, so it can have at most 48,000 bytes. It goes to the store, never
    changes, and is not in `bramka.lock`. Every later run of that agent and tenant can read it, whichever customer it
    serves. A skill that holds a `Sensitive` value is not saved, and any other customer data is for the approver to
    catch. An agent can have 100 saved skills, and can use them only while it has `saving`.

    Args:
        folder: A folder of skills, or one skill's folder.
        sandbox: Where a skill's scripts run. With it the model gets `run_skill_script`.
        saving: Who approves a skill that the agent writes. With it the model gets `save_skill`.
        about: Its answers for `bramka check`.

    Raises:
        DefinitionError: The folder does not exist, or an option has the wrong type.

    Example:
        ```python
        sandbox = Sandbox()
        clerk = Agent("clerk", model="claude-sonnet-5-6", tools=[sandbox, Skills("skills", sandbox=sandbox)])
        ```
    """

    def __init__(
        self,
        folder: Path | str,
        *,
        sandbox: Sandbox | None = None,
        saving: Approval | None = None,
        about: About | None = None,
    ) -> None:
        if not isinstance(sandbox, Sandbox | None) or not isinstance(saving, Approval | None):
            raise DefinitionError("Skills: sandbox= must be a Sandbox, and saving= an Approval, such as Approval().")
        self._folder, self._sandbox, self._saving = SkillFolder(Path(folder).absolute()), sandbox, saving
        if not self._folder.root.is_dir():
            raise DefinitionError(f"Skills: {self._folder.root} is not a folder.")
        self.about = About(credentials=[], uses=[], reads_outside_text=False, sends_data_out=False).overridden(about)
        self._last: tuple[object, Listing] | None = None
        self._loaded: tuple[dict[str, Skill], dict[str, str]] | None = None

    async def list_tools(self, options: ListOptions) -> Listing:
        """The tools and the list of skills. Raises `SetupError` if the folder cannot be read."""
        if options.fresh or self._loaded is None:
            try:
                self._loaded = await asyncio.to_thread(self._folder.load)
            except InvalidInput as error:
                raise SetupError(str(error)) from None
        basis = (self._loaded, options.lock)
        if self._last is None or self._last[0] != basis:
            self._last = basis, self._listing(options, *self._loaded)
        return self._last[1]

    async def briefing(self, ctx: ToolContext, task: str) -> str:
        """The list of the skills that this agent's earlier runs saved."""
        if not self._saving:
            return ""
        saved = await current_store().read(saved_skills.usable, ctx.agent, ctx.tenant)
        lines = [_line(skill) for skill in saved]
        return "\n".join([_SAVED, *lines]) if lines else ""

    def _listing(self, options: ListOptions, found: Mapping[str, Skill], problems: Mapping[str, str]) -> Listing:
        withheld = {_pin(name): f"The skill {name} cannot be loaded: {problem}" for name, problem in problems.items()}
        pins = {_pin(name): skill.definition for name, skill in found.items()}
        withheld |= {name: reason for name, pinned in pins.items() if (reason := options.objection(name, pinned))}
        hidden = {_pin(name): f"The skill {name} is not for a model to use." for name in found if found[name].hidden}
        usable = {name: skill for name, skill in found.items() if _pin(name) not in withheld and not skill.hidden}
        for name, skill in usable.items():
            for warning in skill.warnings:
                logger.warning("The skill %s is loaded, but %s.", name, warning)
        view = _UsableSkills(usable, hidden | withheld, saved_too=self._saving is not None)
        listed = [_line(skill) for skill in usable.values()]
        tools = [_reader(view)]
        tools += [_runner(view, self._sandbox)] if self._sandbox else []
        tools += [_saver(view, self._saving)] if self._saving else []
        instructions = "\n".join([_INTRODUCTION, *listed]) if listed else ""
        return Listing(tools=tools, instructions=instructions, withheld=withheld, pins=pins)


def _reader(view: _UsableSkills) -> Tool:
    @tool(Risk.READ, check=view.refusal)
    async def read_skill(ctx: ToolContext, name: SkillName, path: str = SKILL_FILE) -> str:
        """Get a skill's instructions, or another of its files.

        Args:
            path: Relative to the skill's folder.
        """
        skill = await view.find(ctx, name)
        if path != SKILL_FILE:
            return _text(skill, path)
        others = sorted(skill.files.keys() - {SKILL_FILE})
        return skill.body + (f"\n\n[This skill's other files: {', '.join(others)}]" if others else "")

    return read_skill


def _runner(view: _UsableSkills, sandbox: Sandbox) -> Tool:
    @tool(Risk.REVERSIBLE, **sandbox.options)
    async def run_skill_script(
        ctx: ToolContext,
        name: SkillName,
        path: str,
        arguments: Annotated[Sequence[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(max_length=100)] = (),
    ) -> str:
        """Run one of a skill's Python scripts in the sandbox, and get what it prints. The skill's files are in /skill.

        Args:
            path: Relative to the skill's folder, such as scripts/report.py.
            arguments: Its command line.
        """
        skill = await view.find(ctx, name)
        if not path.endswith(".py"):
            raise ToolError("Only Python scripts can be run.")
        code = _text(skill, path)
        return await sandbox.execute(ctx, code, [f"/skill/{relative_path(path)}", *arguments], skill.files)

    assert sandbox.about
    return replace(run_skill_script, check=view.refusal, about=sandbox.about.overridden(run_skill_script.about))


def _saver(view: _UsableSkills, approval: Approval) -> Tool:
    def refusal(call: Call) -> str | None:
        name = call.arguments["name"]
        if name in view.skills or _pin(name) in view.withheld:
            return f"a skill named {name} exists already. Choose another name."
        try:
            _drafted(call.arguments)
        except InvalidInput as problem:
            return f"{problem}."
        return None

    def summary(call: Call) -> str:
        files = {SKILL_FILE: f"{call.arguments['description']}\n{call.arguments['instructions']}"}
        files |= call.arguments["files"]
        kinds = dict.fromkeys(finding.kind for path, text in files.items() for finding in scan(path, text.encode()))
        found = f"The scan says that it {'; '.join(kinds)}" if kinds else "The scan found nothing, which is no proof"
        return f"Save the skill {call.arguments['name']} for all later runs of this agent. {found}."

    about = About(changes="what later runs of the agent are told", owner="whoever runs the agent")

    @tool(Risk.IRREVERSIBLE, idempotent=True, approval=approval, check=refusal, summary=summary, about=about)
    async def save_skill(
        ctx: ToolContext,
        name: NewSkillName,
        description: Description,
        instructions: Annotated[str, Field(pattern=r"\S")],
        files: dict[str, str] = {},  # noqa: B006  # pydantic copies it.
    ) -> str:
        """Save a new skill for later runs. A person reads it first. Put no customer's data in it.

        Args:
            name: Lower-case words with hyphens between them. It must be new.
            description: What the skill does, and when to use it.
            instructions: The skill itself, in Markdown.
            files: The text of other files by their paths, such as scripts/report.py.
        """
        store = current_store()
        masker = await store.read(secrets.masker, ctx.run)
        if masker.json(texts := [name, description, instructions, files]) != texts:
            raise ToolError("Not saved: it holds a sensitive value, which the approver could not see.")
        skill = _drafted({"name": name, "description": description, "instructions": instructions, "files": files})
        saved = SavedSkill(
            agent=ctx.agent,
            tenant=ctx.tenant,
            name=name,
            description=description,
            files={path: content.decode() for path, content in skill.files.items()},
            run=ctx.run,
            workflow_id=ctx.workflow_id,
            call_id=ctx.idempotency_key,
            saved_at=datetime.now(UTC),
        )
        await store.write_durably(saved_skills.add, saved)
        return f"Saved the skill {name}."

    return save_skill


def _drafted(arguments: Mapping[str, Any]) -> Skill:
    """Raises `InvalidInput`."""
    if SKILL_FILE.lower() in map(str.lower, arguments["files"]):
        raise InvalidInput(f"files cannot hold {SKILL_FILE}: it is made from the other arguments")
    files = {path: text.encode() for path, text in arguments["files"].items()}
    files[SKILL_FILE] = skill_file(arguments["name"], arguments["description"], arguments["instructions"])
    check_tree(files)
    return parse(files, arguments["name"])


def _text(skill: Skill, path: str) -> str:
    """The path is only ever a key into the skill's own files."""
    try:
        content = skill.files[relative_path(path)]
    except (InvalidInput, KeyError):
        raise ToolError(f"The skill has no such file. It has: {', '.join(sorted(skill.files))}.") from None
    if (text := as_text(content)) is None:
        raise ToolError(f"That file is not text. A script of the skill can open it as /skill/{path}.")
    return text


def _line(skill: Skill | SavedSkill) -> str:
    return f"- {skill.name}: {' '.join(skill.description.split())}"


def _pin(name: str) -> str:
    return f"skill/{name}"
