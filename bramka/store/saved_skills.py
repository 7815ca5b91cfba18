"""The skills that agents wrote and people approved. One is never changed, so its approval is its pin."""

from datetime import datetime
from operator import not_
from typing import Annotated

from pydantic import Field

from bramka.core.base.errors import NotFound, ToolError
from bramka.core.base.stored import Stored
from bramka.core.gate.people import UNLIMITED, Viewer
from bramka.core.records.audit import Event
from bramka.store import audit, runs
from bramka.store.database import Tx
from bramka.store.tenants import confined, owner

MAX_SAVED = 100
"""For one agent in one tenant."""


class SavedSkill(Stored):
    agent: str
    name: str
    description: str
    files: dict[str, str]
    run: str
    workflow_id: str
    call_id: str
    saved_at: datetime
    tenant: Annotated[str | None, Field(exclude_if=not_)] = None


def get(tx: Tx, agent: str, tenant: str | None, name: str) -> SavedSkill | None:
    return tx.one(SavedSkill, "SELECT body FROM saved_skills WHERE agent = ? AND name = ?", owner(agent, tenant), name)


def usable(tx: Tx, agent: str, tenant: str | None) -> list[SavedSkill]:
    """Those that a run of this agent and tenant gets."""
    return tx.all(SavedSkill, "SELECT body FROM saved_skills WHERE agent = ? ORDER BY name", owner(agent, tenant))


def of_agent(tx: Tx, agent: str | None, viewer: Viewer = UNLIMITED) -> list[SavedSkill]:
    """Across tenants, for a person. `None` is every agent."""
    own, tenants = confined(viewer, "saved_skills.run")
    found = tx.all(SavedSkill, f"SELECT body FROM saved_skills WHERE {own} ORDER BY agent, name", *tenants)
    return [skill for skill in found if agent in (None, skill.agent)]


def add(tx: Tx, skill: SavedSkill) -> None:
    tx.lock(skill.run)
    runs.check_writable(tx, skill.run)
    tx.lock("saved skills")
    whose = owner(skill.agent, skill.tenant)
    if other := get(tx, skill.agent, skill.tenant, skill.name):
        if other.call_id != skill.call_id:
            raise ToolError(f"A skill named {skill.name} is saved already. Choose another name.")
    elif tx.value("SELECT COUNT(*) FROM saved_skills WHERE agent = ?", whose) >= MAX_SAVED:
        raise ToolError(f"This agent has {MAX_SAVED} saved skills, which is the limit.")
    else:
        tx.execute(
            "INSERT INTO saved_skills (agent, name, run, body) VALUES (?, ?, ?, ?)",
            whose,
            skill.name,
            skill.run,
            skill,
        )


def remove(tx: Tx, agent: str, name: str, by: str, tenant: str | None = None) -> None:
    if not tx.execute("DELETE FROM saved_skills WHERE agent = ? AND name = ?", owner(agent, tenant), name):
        among = f"for tenant {tenant!r}" if tenant else "for runs with no tenant"
        raise NotFound(f"Agent {agent!r} has no saved skill named {name!r} {among}. See `bramka skills list`.")
    whose = {"tenant": tenant} if tenant else {}
    audit.append(tx, None, Event.SKILL_REMOVED, agent=agent, **whose, skill=name, by=by)
