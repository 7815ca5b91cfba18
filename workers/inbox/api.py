"""The JSON API. It takes personal tokens and never cookies, so no other site can make a browser call it.

Send a token as `Authorization: Bearer TOKEN`. The OpenAPI description, with every answer's fields, is at
`/api/openapi.json`. A list is `{"items", "next"}` with up to 50 items, and you pass `next` as `after` until it is
`null`. An error is `{"detail"}`. A request can have 256 kB, and a comment 10,000 characters. After a 503, send a
decision again, because a repeat changes nothing.

Lists come from an index that the inbox keeps in the store. After an upgrade or a long stop, the history, the runs and
the overview answer 503 until it has caught up. One inbox sends decisions to one Temporal namespace. `GET /healthz`
needs no token, and answers 200 if the store does.
"""

from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Field, StrictBool

from bramka.core.base.data import Frozen, JsonObject, Strict, json_object
from bramka.core.base.errors import InvalidInput
from bramka.core.base.names import Name
from bramka.core.base.wire import PendingApproval, Receipt, ReceiptStatus, Verdict
from bramka.core.gate.call_record import Denial
from bramka.core.gate.people import Person, Viewer
from bramka.core.records.oversight import Overview
from bramka.core.records.search import HistorySearch, RunSearch, WaitingSearch
from bramka.store import credentials, daily_counts
from bramka.store.credentials import SignedInPerson
from bramka.store.decisions import MAX_COMMENT
from bramka.workers import timeline
from bramka.workers.inbox import lists, periods, views
from bramka.workers.inbox.lists import FoundRun, ListedApproval
from bramka.workers.inbox.paging import Page
from bramka.workers.inbox.service import InboxDep
from bramka.workers.inbox.views import Card, ShownCall

_CODES = {
    ReceiptStatus.ACCEPTED: 200,
    ReceiptStatus.COUNTED: 200,
    ReceiptStatus.QUEUED: 202,
    ReceiptStatus.UNAUTHORISED: 403,
}

_bearer = HTTPBearer(auto_error=False, description="A personal token, from `bramka inbox tokens issue`.")


class Problem(Frozen):
    detail: str


class NewDecision(Strict):
    verdict: Verdict
    comment: str = Field(default="", max_length=MAX_COMMENT)
    arguments: JsonObject | None = None
    """For `amend`, the changed ones."""


class Resolution(Strict):
    happened: StrictBool
    note: str = Field(default="", max_length=MAX_COMMENT)


class Revealed(Frozen):
    arguments: JsonObject


class Lifting(Strict):
    agent: Name
    tool: Name
    tenant: str | None = Field(default=None, max_length=256)
    reason: str = Field(default="", max_length=MAX_COMMENT)


class Whose(Strict):
    name: Name


async def _bearer_of(inbox: InboxDep, sent: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Person:
    if sent and (token := await inbox.store.read(credentials.valid_token, sent.credentials)):
        return token.person
    if sent:
        await inbox.refusals.record_token("api", sent.credentials)
    raise HTTPException(401, "Send a valid personal token as a bearer token.", {"WWW-Authenticate": "Bearer"})


Bearer = Annotated[Person, Depends(_bearer_of)]


async def _viewer_of(inbox: InboxDep, who: Bearer) -> Viewer:
    return inbox.viewer(who)


Viewing = Annotated[Viewer, Depends(_viewer_of)]


async def _searching(inbox: InboxDep, viewer: Viewing) -> Viewer:
    """A program would take a list that is short for the whole."""
    if not await inbox.indexer.catch_up():
        raise HTTPException(503, "The inbox is still indexing the store. Try again shortly.", {"Retry-After": "10"})
    return viewer


Searching = Annotated[Viewer, Depends(_searching)]

routes = APIRouter(
    prefix="/api",
    dependencies=[Depends(_bearer_of)],
    responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
    generate_unique_id_function=lambda route: route.name,
)


@routes.get("/approvals")
async def list_approvals(
    inbox: InboxDep, who: Bearer, viewer: Viewing, search: Annotated[WaitingSearch, Query()]
) -> Page[PendingApproval]:
    """The approvals that wait for a decision, by deadline."""
    await inbox.indexer.catch_up_waiting()
    found = await inbox.store.read(lists.waiting, viewer, inbox.decider(who), search)
    return Page(items=[row.approval for row in found.items], next=found.next)


@routes.get("/history")
async def list_history(
    inbox: InboxDep, who: Bearer, viewer: Searching, search: Annotated[HistorySearch, Query()]
) -> Page[ListedApproval]:
    """The approvals that have closed, newest first, each with its votes and what came of it."""
    return await inbox.store.read(lists.closed, viewer, who, search)


@routes.get("/approvals/{approval_id}")
async def get_approval(inbox: InboxDep, viewer: Viewing, approval_id: str) -> Card:
    """One approval, open or closed, with its decisions and its call's result."""
    return (await inbox.store.read(views.card, viewer, approval_id))[0]


@routes.post("/approvals/{approval_id}/decision", responses={code: {"model": Receipt} for code in (202, 403, 409)})
async def decide(
    inbox: InboxDep, who: Bearer, approval_id: str, decision: NewDecision, request: Request, response: Response
) -> Receipt:
    """Decide as the token's owner. 200: it counted. 202: no worker has judged it yet. 403, 409: it did not count."""
    if decision.verdict is Verdict.AMEND and not decision.arguments:
        raise InvalidInput("arguments: an amendment needs the changed ones")
    # FastAPI's parser would round a long fraction.
    arguments = json_object(await request.body()).get("arguments")
    _, receipt = await inbox.decide(who, approval_id, decision.verdict, decision.comment, arguments)
    response.status_code = _CODES.get(receipt.status, 409)
    return receipt


@routes.post("/approvals/{approval_id}/reveal")
async def reveal(inbox: InboxDep, who: Bearer, approval_id: str) -> Revealed:
    """The true values of the masked arguments, for someone who may decide. It goes in the audit log."""
    return Revealed(arguments=await inbox.reveal(who, approval_id))


@routes.get("/unknowns")
async def list_unknowns(inbox: InboxDep, viewer: Viewing, after: str = "") -> Page[ShownCall]:
    """The calls that may or may not have happened, oldest first."""
    await inbox.indexer.catch_up()
    return await inbox.store.read(views.unknowns, viewer, after)


@routes.post("/unknowns/{call_id}/resolution")
async def resolve_unknown(inbox: InboxDep, who: Bearer, call_id: str, resolution: Resolution) -> ShownCall:
    """Record what you found out. For operators."""
    await inbox.resolve(who, call_id, resolution.happened, resolution.note)
    return await inbox.store.read(views.call, inbox.viewer(who), call_id)


@routes.get("/denials")
async def list_denials(inbox: InboxDep, viewer: Viewing, after: str = "") -> Page[Denial]:
    """The standing denials, oldest first."""
    return await inbox.store.read(views.standing_denials, viewer, after)


@routes.post("/denials/lift", status_code=204)
async def lift_denial(inbox: InboxDep, who: Bearer, lifting: Lifting) -> None:
    """Lift a standing denial. For operators."""
    await inbox.lift(who, lifting.agent, lifting.tool, lifting.tenant, lifting.reason)


@routes.get("/overview")
async def get_overview(
    inbox: InboxDep,
    who: Bearer,
    viewer: Searching,
    days: int = periods.DEFAULT,
    first: str = "",
    last: str = "",
    agent: str | None = None,
    tenant: str | None = None,
) -> Overview:
    """The figures of a period, in days of UTC. For operators and auditors."""
    inbox.require_oversight(who)
    return await inbox.store.read(daily_counts.overview, viewer, *periods.chosen(days, first, last), agent, tenant)


@routes.get("/sessions")
async def list_sessions(inbox: InboxDep, who: Bearer, viewer: Viewing) -> Page[SignedInPerson]:
    """Everyone who is signed in, in one page. For operators and auditors."""
    inbox.require_oversight(who)
    return Page(items=await inbox.store.read(credentials.signed_in, viewer), next=None)


@routes.post("/sessions/end", status_code=204)
async def end_sessions(inbox: InboxDep, who: Bearer, whose: Whose) -> None:
    """Sign a person out of every browser. Their tokens stay valid. For operators."""
    await inbox.end_sessions(who, whose.name)


@routes.get("/runs")
async def list_runs(inbox: InboxDep, viewer: Searching, search: Annotated[RunSearch, Query()]) -> Page[FoundRun]:
    """Runs, newest first."""
    return await inbox.store.read(lists.runs, viewer, search)


@routes.get("/runs/{run:path}")
async def get_run(inbox: InboxDep, viewer: Viewing, run: str) -> timeline.Timeline:
    """The masked timeline of the run with this workflow id or key."""
    return await inbox.store.read(views.run, viewer, run)
